import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import xarray as xr

from latentcast import Forecaster
from latentcast.contract.pipeline import Source
from latentcast.contract.routes import Check, all_routes
from latentcast.contract.space import Channel
from latentcast.contract.start import Start
from latentcast.errors import DivergedError, IncompatibleError, InputError
from latentcast.nn.roles import Processor
from latentcast.runtime.engine import Engine
from tests.support import tiny


@pytest.fixture
def forecaster(store):
    tiny.publish_pipeline(store)
    return Forecaster("tiny")


def with_second_encoder(store, source, fields=(tiny.MSL,), weight=1.0):
    base = tiny.publish_pipeline(store)
    (first,) = base.encoders("analysis")
    others = [part for part in base.manifests.values() if part.role != "encoder"]
    blueprint = first.model_copy(update={"fields": fields})
    second = tiny.publish_part(store, "second", blueprint, "later", frozen=others, seed=7)
    sources = dict(base.record.sources)
    siblings = sources[source].encoders if source in sources else ()
    sources[source] = Source(weight=weight, encoders=(*siblings, second.part))
    return store.publish_pipeline("two", base.record.model_copy(update={"sources": sources}))


def test_a_forecast_has_its_coordinates_and_says_what_made_it(forecaster):
    forecast = forecaster.forecast(tiny.analysis(times=3), "12h")
    assert forecast.t.dims == ("init_time", "lead_time", "level", "latitude", "longitude")
    assert forecast.init_time.values == np.datetime64("2024-01-01T12")
    assert forecast.valid_time.values[0, -1] == np.datetime64("2024-01-02T00")
    assert forecast.attrs["encoder"] == "tiny-encoder@1"
    assert forecaster.describe().decoders[0].digest in forecast.attrs["components"]


def test_hourly_output_does_not_change_the_six_hourly(forecaster):
    hourly = forecaster.forecast(tiny.analysis(), "12h", every="1h")
    coarse = forecaster.forecast(tiny.analysis(), "12h")
    xr.testing.assert_equal(hourly.sel(lead_time=coarse.lead_time), coarse)
    assert len(np.unique(hourly.msl[0], axis=0)) == 12


def test_streaming_and_ranges_equal_single_forecasts(forecaster):
    series = tiny.analysis(times=3)
    whole = forecaster.forecast(series, "12h", init="2024-01-01T00/2024-01-01T12/12h")
    leads = list(forecaster.stream(series, "12h", init="2024-01-01T12"))
    assert len(leads) == 2
    for index, lead in enumerate(leads):
        np.testing.assert_array_equal(lead.msl[0, 0], whole.msl[1, index])


def test_forecasts_at_once_do_not_affect_each_other(forecaster):
    series = tiny.analysis(times=4)

    def run(index):
        return forecaster.forecast(series.isel(valid_time=[index]), "1d").msl.values

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(run, range(4))), [run(n) for n in range(4)])


def test_a_long_rollout_holds_no_more_states_than_a_short_one(forecaster):
    states = []

    def watch(module, _, latent):
        if isinstance(module, Processor):
            states.append(weakref.ref(latent["state"]))

    with torch.nn.modules.module.register_module_forward_hook(watch):
        stream = forecaster.stream(tiny.analysis(), "2d", every="1h")
        alive = [sum(state() is not None for state in states) for _ in stream]
    assert len(states) == 48
    assert max(alive) <= 3


def test_a_selection_equals_that_part_of_the_whole(forecaster):
    whole = forecaster.forecast(tiny.analysis(), "6h")
    part = forecaster.forecast(tiny.analysis(), "6h", variables="t", area="60,30,15,90")
    assert "msl" not in part
    xr.testing.assert_equal(part.t, whole.t.sel(latitude=slice(60, 15), longitude=slice(30, 90)))


@pytest.mark.parametrize(("variable", "reduction"), [("tp", "sum"), ("mx2t", "max"), ("x", "mean")])
def test_windows_between_coarser_leads_are_reduced(store, variable, reduction):
    windowed = Channel(
        variable=variable, units="1", mean=1, std=1, window="6h", reduction=reduction
    )
    tiny.publish_pipeline(store, outputs=(tiny.MSL, windowed))
    forecaster = Forecaster("tiny")
    fine, daily = (forecaster.forecast(tiny.analysis(), "2d", every=e) for e in ("6h", "1d"))
    expected = getattr(fine[variable].coarsen(lead_time=4), reduction)()
    np.testing.assert_allclose(daily[variable], expected, rtol=1e-6)
    np.testing.assert_array_equal(daily.msl, fine.msl[:, 3::4])
    with pytest.raises(InputError, match=f"{variable} covers 6h"):
        forecaster.forecast(tiny.analysis(), "6h", every="1h")


def test_the_first_encoder_whose_fields_are_held_is_chosen(store):
    with_second_encoder(store, "analysis")
    forecaster, full = Forecaster("two"), tiny.analysis()
    assert forecaster.forecast(full, "6h").attrs["encoder"] == "tiny-encoder@1"
    chosen = forecaster.forecast(full[["msl"]], "6h")
    assert chosen.attrs["encoder"] == "second@1"
    xr.testing.assert_equal(forecaster.forecast(full, "6h", encoder="second"), chosen)
    with pytest.raises(InputError, match="tiny-encoder@1 needs t@850"):
        forecaster.forecast(full[["msl"]], "6h", encoder="tiny-encoder")


def test_the_latest_analysis_wins_over_the_preferred_encoder(store):
    with_second_encoder(store, "analysis")
    series = tiny.analysis(times=2)
    forecast = Forecaster("two").forecast(
        [series[["msl"]], series[["t"]].isel(valid_time=[0])], "6h"
    )
    assert forecast.init_time.values == series.valid_time.values[-1]
    assert forecast.attrs["encoder"] == "second@1"


def test_a_blend_is_the_weighted_mean_and_needs_a_check(store):
    pipeline = with_second_encoder(store, "other", weight=1e-4)
    forecaster, state = Forecaster("two"), tiny.analysis()
    inputs = {"analysis": state, "other": state.assign(msl=state.msl.copy(data=state.msl + 900))}
    with pytest.raises(InputError, match="SOURCE=PATH"):
        forecaster.forecast(state, "6h")
    with pytest.raises(IncompatibleError, match=r"tiny-encoder@1 \+ second@1"):
        forecaster.forecast(inputs, "6h")
    for route in all_routes(pipeline):
        store.save_check(Check(route=route, margin=0, data="", period=[tiny.START] * 2, scores=()))
    blended = forecaster.forecast(inputs, "6h").msl
    heavy, light = (forecaster.forecast({s: inputs[s]}, "6h").msl for s in inputs)
    assert 0 < abs(blended - heavy).max() < 1e-3 * abs(blended - light).max()


def test_a_forecast_that_stops_being_finite_is_an_error(store):
    huge = tiny.MSL.model_copy(update={"std": 3e38, "mean": 3e38})
    tiny.publish_pipeline(store, outputs=(huge,), anchor=False)
    with pytest.raises(DivergedError, match="no longer finite at 6h"):
        Forecaster("tiny").forecast(tiny.analysis(), "6h")


def test_an_estimated_start_field_gives_way_in_a_blend(store):
    pipeline, state = with_second_encoder(store, "other"), tiny.analysis()
    full, partial = (pipeline.encoders(source)[0].digest for source in ("analysis", "other"))
    values = np.stack([state.msl[0], state.t[0, 0]])[None]
    engine = Engine(store)
    alone, both = (
        engine.encode(pipeline, Start(tiny.START, given)).tensors["anchor"][0]
        for given in ({full: values}, {full: values, partial: values[:, :1] + 1000})
    )
    assert float((both[0] - alone[0]).mean()) == pytest.approx(500, abs=100)
    assert (both[1] - alone[1]).abs().max() < 0.01
