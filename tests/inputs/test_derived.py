import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentcast.fields import Field, Quantity
from latentcast.grids import LatLonGrid
from latentcast.inputs import Archive
from latentcast.times import HOUR
from tests.inputs.builders import LAMBERT, T0, area, message, read, regular_keys, saved, single

RADIUS, SPEED, TILT = 6_371_229, 40, 1.0
GLOBE = LatLonGrid.globe(73, 144)


def rotation(latitudes, longitudes):
    """A rigid turn about a tilted axis: u, v and the exact vorticity. It has no divergence."""
    north, east = np.broadcast_arrays(np.deg2rad(latitudes), np.deg2rad(longitudes))
    u = np.cos(north) * np.cos(TILT) + np.sin(north) * np.cos(east) * np.sin(TILT)
    spin = np.sin(north) * np.cos(TILT) - np.cos(north) * np.cos(east) * np.sin(TILT)
    return SPEED * u, -SPEED * np.sin(east) * np.sin(TILT), 2 * SPEED / RADIUS * spin


@pytest.mark.parametrize(
    ("keys", "target", "error"),
    [
        ({"grid": regular_keys(GLOBE.latitudes, GLOBE.longitudes)}, GLOBE, 0.02),
        ({"sample": "reduced_gg_pl_48_grib2", "grid": {}}, area(70, 0, 57, 144, 2.5), 0.03),
        ({"grid": LAMBERT | {"uvRelativeToGrid": 0}}, area(45, -115, 20, 30, 0.5), 0.01),
    ],
    ids=["regular", "reduced", "lambert"],
)
def test_vorticity_and_divergence_from_winds(tmp_path, keys, target, error):
    u = message("u", lambda *place: rotation(*place)[0], 850, **keys)
    v = message("v", lambda *place: rotation(*place)[1], 850, **keys)
    archive = Archive.open([saved(tmp_path / "a.grib2", u, v)])
    fields = [Field("vo", 850), Field("d", 850)]
    vorticity, divergence = archive.read(fields, T0, target)
    exact, scale = rotation(target.latitudes[:, None], target.longitudes)[2], 2 * SPEED / RADIUS
    assert_allclose(vorticity, exact, atol=error * scale)
    assert_allclose(divergence, 0, atol=error * scale)
    assert [archive.availability(Field(x, 850)) for x in ("u", "vo", "t")] == [
        "stored",
        "derived",
        None,
    ]
    assert archive.times(fields) == [T0]
    assert "vo derived from u and v" in archive.conversions


def test_a_wind_that_spreads_from_the_pole_diverges():
    north = np.deg2rad(GLOBE.latitudes)[:, None]
    parts = [single("u", 0, grid=GLOBE), single("v", -SPEED * np.cos(north), grid=GLOBE)]
    spread = read([x.expand_dims(level=[850]) for x in parts], [Field("d", 850)], grid=GLOBE)
    assert_allclose(spread[0, :, :1], 2 * SPEED / RADIUS * np.sin(north), atol=2e-8)


@pytest.mark.parametrize(
    ("given", "wanted", "value"),
    [
        # Water's saturation vapour pressure is 2339 Pa at 20 °C, and ice's 38.0 Pa at -30 °C.
        ({"r@1000": 100, "t@1000": 293.15}, "q@1000", 0.01468),
        ({"r@500": 50, "t@500": 243.15}, "q@500", 0.000236),
        ({"q@1000": 0.01468, "t@1000": 293.15}, "r@1000", 100),
        ({"r2": 50, "t2m": 293.15}, "d2m", 282.42),
        ({"d2m": 282.42, "t2m": 293.15}, "r2", 50),
        ({"u10": 3, "v10": 4}, "si10", 5),
        ({"u100": 5, "v100": 0}, "wdir100", 270),
        ({"u@850": -3, "v@850": -3}, "wdir@850", 45),
        ({"si10": 5, "wdir10": 180}, "v10", 5),
        ({"absv@500": 2e-4}, "vo@500", 2e-4 - 7.292e-5),
    ],
)
def test_formulas(given, wanted, value):
    parts = []
    for text, amount in given.items():
        name, level = Field.parse(text)
        parts.append(single(name, amount).assign_coords({"level": level} if level else {}))
    at_30_north = read(parts, [Field.parse(wanted)])[0, 4, 0]
    assert at_30_north == pytest.approx(value, rel=2e-4 if wanted == "d2m" else 3e-3)


def test_extremes_and_means_over_several_steps():
    times, hourly = (
        [T0 + hour * HOUR for hour in (-2, -1, 0)],
        np.array([290, 281, 284])[:, None, None],
    )
    for name, reduction, value in (
        ("mx2t", "max", 290),
        ("mn2t", "min", 281),
        ("t2m", "mean", 285),
    ):
        source = single(name, hourly, times, units="K", window="1h", cell_methods="time: mean")
        wanted = Quantity(variable=name, units="K", window="3h", reduction=reduction)
        assert_allclose(read(source, [wanted]), value, rtol=1e-6)
