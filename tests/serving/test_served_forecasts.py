"""A served forecast is the in-process one, and a fault is the same error."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from latentcast import Client, Forecaster
from latentcast.contract.start import Start
from latentcast.errors import (
    DamagedError,
    IncompatibleError,
    InputError,
    LatentcastError,
    NotFoundError,
)
from latentcast.grids import LatLonGrid
from latentcast.plan import Plan, Request
from tests.serving import calls
from tests.support import tiny

ANALYSIS = tiny.analysis(times=4)
LATER = tiny.analysis(times=5).shift(valid_time=-1).isel(valid_time=slice(4))
CASES = {
    "plain": ("tiny", ANALYSIS, "48h", {}),
    "hourly": ("tiny", ANALYSIS, "14h", {"every": "1h"}),
    "sparse": ("tiny", ANALYSIS, "26h", {"every": "13h"}),
    "bf16": ("half", ANALYSIS, "12h", {}),
    "accumulated": ("rain", ANALYSIS, "48h", {"every": "24h"}),
    "area": ("tiny", ANALYSIS, "12h", {"variables": "t", "levels": 850, "area": "60,-30,0,30"}),
    "points": ("tiny", ANALYSIS, "12h", {"variables": "msl", "points": "Köln=50.9,7;0,0"}),
    "starts": ("tiny", ANALYSIS, "6h", {"init": "2024-01-01T00/2024-01-01T18/6h"}),
    "blend": ("blend", {"gfs": ANALYSIS, "ifs": LATER}, "12h", {}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_served_forecast_equals_the_local_one_bit_for_bit(anywhere, case):
    name, inputs, lead, options = CASES[case]
    expected = Forecaster(name, store=anywhere.store.url).forecast(inputs, lead, **options)
    with Client(anywhere.address, name) as client:
        xr.testing.assert_identical(client.forecast(inputs, lead, **options), expected)


def test_a_boundary_travels_with_the_latent(split):
    grid = LatLonGrid(north=60, west=0, latitude_step=1, longitude_step=1, rows=16, columns=24)
    base = tiny.publish_pipeline(split.store, "area", grid=grid)
    (encoder,) = base.encoders("analysis")
    blueprint = encoder.model_copy(update={"rim": 4})
    rim = tiny.publish_part(split.store, "area-rim", blueprint, encoder.training.run, seed=3)
    record = base.record.model_copy(update={"boundaries": (rim.part,)})
    plan = Plan.make(split.store.publish_pipeline("area", record), Request(lead="12h", every="3h"))
    free = calls.start_of(base)
    edge = 1.01 * free.values[encoder.digest][..., grid.rim(4)]
    driven = Start(free.init_time, {**free.values, rim.digest: np.stack([edge, edge], 1)})

    def values(forecaster, start):
        return [frame.values.tobytes() for frame in forecaster._run(plan, [start])]

    local = Forecaster("area", store=split.store.url)
    with Client(split.address, "area") as client:
        assert values(client, driven) == values(local, driven) != values(local, free)


def test_forecasts_at_once_do_not_mix(anywhere):
    def forecast(forecaster, index):
        return forecaster.forecast(ANALYSIS.isel(valid_time=[index % 4]), "24h")

    local = Forecaster("tiny", store=anywhere.store.url)
    # More than a replica takes at once, so some wait for a lease.
    with Client(anywhere.address) as client, ThreadPoolExecutor(20) as pool:
        results = list(pool.map(forecast, [client] * 20, range(20)))
    for index, result in enumerate(results):
        xr.testing.assert_identical(result, forecast(local, index))


def test_abandoned_forecasts_give_their_places_back(anywhere):
    with Client(anywhere.address) as client:
        for _ in range(20):
            leads = client.stream(ANALYSIS, "100d", init=["2024-01-01", "2024-01-01T06"])
            assert next(leads).lead_time == np.timedelta64(6, "h")
            leads.close()


def test_a_forecast_keeps_the_version_that_it_described(split):
    tiny.publish_pipeline(split.store, "moving")
    expected = Forecaster("moving", store=split.store.url).forecast(ANALYSIS, "6h")
    with Client(split.address, "moving") as client:
        leads = client.stream(ANALYSIS, "6h")
        tiny.publish_pipeline(split.store, "moving", seed=7)
        xr.testing.assert_equal(next(leads), expected)
        assert client.describe().record.name == "moving@2"


def test_nan_is_refused_by_the_encoder_after_the_good_start_is_delivered(anywhere):
    pipeline = anywhere.store.named("tiny")
    plan = Plan.make(pipeline, Request(lead="12h"))
    starts = [calls.start_of(pipeline, tiny.START + timedelta(days=day)) for day in range(3)]
    next(iter(starts[1].values.values()))[0, 0, 3, 4] = np.nan
    outcomes = []
    for forecaster in Forecaster("tiny", store=anywhere.store.url), Client(anywhere.address):
        leads = []
        with pytest.raises(
            InputError, match=r"msl .*2024-01-02.* missing \(NaN\) at 1 of"
        ) as caught:
            leads.extend(frame.lead for frame in forecaster._run(plan, starts))
        outcomes.append((leads, str(caught.value)))
    assert outcomes[0] == outcomes[1]
    assert outcomes[1][0] == list(plan.leads)


def test_an_unreadable_start_does_not_cost_the_ones_before_it(split):
    analysis = ANALYSIS.copy(deep=True)
    analysis["msl"][2, 3, 4] = np.nan
    delivered = []
    with Client(split.address) as client, pytest.raises(InputError, match="NaN"):
        delivered.extend(client.stream(analysis, "6h", init="2024-01-01T00/2024-01-01T18/6h"))
    assert len(delivered) == 2


@pytest.mark.parametrize("role", ["encoder", "processor-6h", "decoder"])
def test_a_damaged_component_is_named(anywhere, role, tmp_path_factory):
    name = tmp_path_factory.mktemp("damaged").name
    tiny.publish_pipeline(anywhere.store, name)
    weights = Path(anywhere.store.url, "components", f"{name}-{role}@1", "weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1])
    assert_same_error(anywhere, name, ANALYSIS, DamagedError, f"{name}-{role}@1 is damaged")


def test_an_unchecked_blend_is_refused(anywhere):
    inputs = {"gfs": ANALYSIS, "ifs": LATER}
    assert_same_error(anywhere, "unchecked", inputs, IncompatibleError, "not been shown to work")


def test_an_unknown_pipeline_is_named(split):
    assert_same_error(split, "nothing", ANALYSIS, NotFoundError, "no pipeline nothing")


def assert_same_error(stack, name, inputs, kind, text):
    with pytest.raises(kind, match=text) as local:
        Forecaster(name, store=stack.store.url).forecast(inputs, "12h")
    with pytest.raises(kind) as remote, Client(stack.address, name) as client:
        client.forecast(inputs, "12h")
    assert str(remote.value) == str(local.value)


def test_a_fault_in_a_service_goes_to_its_log_and_not_to_the_caller(split, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("private detail")

    monkeypatch.setattr(split.engines["processor"].networks, "get", fail)
    with pytest.raises(LatentcastError) as caught, Client(split.address) as client:
        client.forecast(ANALYSIS, "6h")
    assert str(caught.value) == "The server failed with RuntimeError. See its log."
    assert "private detail" in caplog.text
