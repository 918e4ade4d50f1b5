from datetime import datetime

import numpy as np
import pytest
import torch

from latentcast.contract.space import Channel
from latentcast.errors import InputError, NotFoundError
from latentcast.grids import LatLonGrid
from latentcast.models import family
from latentcast.nn.forcings import Clock, Surroundings
from latentcast.nn.resample import Lattice, Resample
from tests.support import tiny

CLOCK = Clock((tiny.START,))
AREA = LatLonGrid(north=60, west=-10, latitude_step=1, longitude_step=1, rows=21, columns=31)
LEVELS = tuple(tiny.T850.model_copy(update={"level": p}) for p in (250.0, 500.0, 850.0, 1000.0))


def networks(**options):
    parts = tiny.blueprints(hours=(6,), **options).values()
    return [tiny.random_network(part, seed).eval() for seed, part in enumerate(parts)]


def state(encoder, batch=1):
    blueprint, generator = encoder.blueprint, torch.Generator().manual_seed(0)
    shape = (batch, len(blueprint.fields), *blueprint.grid.shape)
    return encoder.scaler.restore(torch.randn(shape, generator=generator))


@torch.no_grad()
def forecast(parts, values, clock=CLOCK):
    encoder, processor, decoder = parts
    return decoder(processor(encoder(values, clock), clock), clock)


@pytest.mark.parametrize(
    ("grid", "fields", "settings", "latent"),
    [
        (LatLonGrid.globe(13, 24), (tiny.MSL, *LEVELS), {"slabs": (300, 700, 1000)}, (4, 4, 6)),
        (LatLonGrid.globe(19, 30), (tiny.MSL,), {"slabs": ()}, (1, 5, 8)),
        (LatLonGrid.globe(9, 16), LEVELS, {"forcings": (), "anchor": False}, (2, 3, 4)),
        (AREA, (tiny.MSL, tiny.T850), {"conv_widths": (8,)}, (2, 11, 16)),
        (LatLonGrid.globe(721, 16), (tiny.MSL,), {"conv_widths": (4, 4, 4)}, (2, 91, 2)),
    ],
)
def test_any_grid_comes_back_whole_and_every_input_matters(grid, fields, settings, latent):
    encoder, processor, decoder = networks(grid=grid, fields=fields, **settings)
    values = state(encoder).requires_grad_()
    stepped = processor(encoder(values, CLOCK), CLOCK)
    assert stepped["state"].shape == (1, *latent, 16)
    assert decoder(stepped, CLOCK).shape == values.shape
    (gradient,) = torch.autograd.grad(stepped["state"][..., 0].sum(), values)
    assert gradient.abs().amax((0, 3)).min() > 0, "a field or a row was dropped"


def test_the_seam_is_invisible():
    parts = networks(forcings=("latitude",))
    values = state(parts[0])
    torch.testing.assert_close(
        forecast(parts, values.roll(8, -1)),
        forecast(parts, values).roll(8, -1),
        rtol=1e-6,
        atol=0.02,
    )


def test_a_spun_batch_takes_its_geography_along():
    parts = networks(forcings=("longitude", "solar", "time_of_day"))
    values = state(parts[0])
    spun = forecast(parts, values.roll(4, -1), Clock((tiny.START,), spin=60))
    torch.testing.assert_close(spun, forecast(parts, values).roll(4, -1), rtol=1e-6, atol=0.02)


def test_a_limited_area_does_not_wrap():
    wide = AREA.model_copy(update={"columns": 120})
    parts = networks(grid=wide)
    values = state(parts[0])
    nudged = values.clone()
    nudged[..., 0] += 5
    change = (forecast(parts, nudged) - forecast(parts, values)).abs().amax((0, 1, 2))
    assert change[0] > 0
    assert change[-1] == 0


def test_entries_of_a_batch_keep_their_own_time():
    parts, times = networks(), (tiny.START, datetime(2024, 7, 1, 9))
    values = state(parts[0], batch=1).repeat(2, 1, 1, 1)
    together = forecast(parts, values, Clock(times))
    assert (together[0] - together[1]).abs().max() > 1
    for index, time in enumerate(times):
        alone = forecast(parts, values[:1], Clock((time,)))
        torch.testing.assert_close(together[index], alone[0], rtol=1e-6, atol=0.02)


@torch.no_grad()
def test_chosen_fields_equal_those_of_a_whole_decode():
    encoder, _, decoder = networks(fields=(tiny.MSL, *LEVELS), slabs=(600, 1000))
    latent = encoder(state(encoder), CLOCK)
    assert torch.equal(decoder(latent, CLOCK, [3, 0]), decoder(latent, CLOCK)[:, [3, 0]])


@torch.no_grad()
def test_bf16_leaves_physical_values_in_fp32():
    parts = networks()
    values = state(parts[0])
    exact = forecast(parts, values)
    for part in parts:
        part.bf16 = True
    reduced = forecast(parts, values)
    assert reduced.dtype == torch.float32
    assert 0 < (reduced - exact)[:, 0].abs().max() < 40, "bf16 itself steps by 512 Pa here"


@torch.no_grad()
def test_an_encoder_on_its_own_grid_emits_the_whole_anchor():
    own = tiny.blueprints()["encoder"].model_copy(
        update={"grid": LatLonGrid.globe(37, 72), "fields": (tiny.MSL,)}
    )
    encoder = family("weathermesh").networks["encoder"](own)
    latent = encoder(torch.tensor(tiny.analysis(own.grid).msl.values[None]), CLOCK)
    assert {k: v.shape[1:] for k, v in latent.items()} == {
        k: spec.shape for k, spec in own.space.tensors.items()
    }
    np.testing.assert_allclose(latent["anchor"][0, 0], tiny.analysis().msl[0], atol=120)
    assert (latent["anchor"][0, 1] == tiny.T850.mean).all()


def test_rain_is_never_negative_and_still_learns_where_it_is_dry():
    rain = Channel(
        variable="tp", units="m", mean=0, std=1, non_negative=True, window="6h", reduction="sum"
    )
    encoder, _, decoder = networks(outputs=(rain,))
    values = decoder(encoder(state(encoder), CLOCK), CLOCK)
    assert values.min() == 0 < values.max()
    values[values == 0].sum().backward()
    assert any(weight.grad is not None and weight.grad.any() for weight in decoder.parameters())


@pytest.mark.parametrize(
    ("time", "latitude", "longitude", "expected"),
    [
        # Overhead at the June solstice, 1.016 AU away; and on 3 November, 16 minutes early.
        (datetime(2024, 6, 20, 12, 2), 23.44, 0.0, 1 / 1.0162**2),
        (datetime(2023, 11, 3, 5, 44), -15.0, 90.0, 1 / 0.9921**2),
        (datetime(2024, 6, 20, 12), -70.0, 0.0, 0),
        (datetime(2024, 3, 20, 0), 0.0, 0.0, 0),
    ],
)
def test_solar_radiation(time, latitude, longitude, expected):
    solar = Surroundings(np.array([latitude]), np.array([longitude]), ["solar"], 0)(Clock((time,)))
    assert solar.item() == pytest.approx(expected, abs=5e-4)


def test_resampling_goes_by_coordinates():
    source = LatLonGrid.globe(37, 72).model_copy(update={"west": -180})
    resample = Resample(Lattice.of(source), Lattice.of(AREA))
    planes = torch.tensor(np.stack(np.meshgrid(source.longitudes, source.latitudes), -1))
    expected = np.stack(np.meshgrid(AREA.longitudes, AREA.latitudes), -1)
    np.testing.assert_allclose(resample(planes[None])[0], expected, atol=1e-4)


def test_bad_settings_and_unknown_architectures_are_named():
    with pytest.raises(InputError, match="window"):
        tiny.blueprints(window=(3, 4, 3))
    with pytest.raises(NotFoundError, match=r"'os.system' is not installed.*weathermesh"):
        family("os.system")
