"""Regridding from every kind of grid, against fields whose values are known everywhere."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from latentcast.errors import InputError
from latentcast.fields import Field
from latentcast.grids import LatLonGrid
from latentcast.inputs import Archive, open_analysis
from tests.inputs.builders import (
    GRID,
    LAMBERT,
    T0,
    T2M,
    area,
    message,
    pattern,
    read,
    regular_keys,
    saved,
    single,
)

U10, V10 = Field("u10"), Field("v10")
SIZE = {"shapeOfTheEarth": 6, "Ni": 60, "Nj": 40, "jScansPositively": 1}
SIZE["resolutionAndComponentFlags"] = 8  # Winds follow the grid.
STEPS = {"DxInMetres": 100_000, "DyInMetres": 100_000}
POLAR = {"gridDefinitionTemplateNumber": 20, **SIZE, **STEPS, "orientationOfTheGridInDegrees": 0.0}
ROTATED = {
    "gridDefinitionTemplateNumber": 1,
    **regular_keys(np.arange(-20, 20.0), np.arange(-30, 30.0)),
    "latitudeOfSouthernPoleInDegrees": -40.0,
    "longitudeOfSouthernPoleInDegrees": 10.0,
    "uvRelativeToGrid": 1,
}


def corner(latitude, longitude):
    keys = "latitudeOfFirstGridPointInDegrees", "longitudeOfFirstGridPointInDegrees"
    return dict(zip(keys, (latitude, longitude), strict=True))


# Each GRIB grid, and an area inside it as north, west and its height and width in degrees.
SOURCES = {
    "gaussian": ({"sample": "regular_gg_pl_grib2", "grid": {}}, (90, -180, 180, 360)),
    "reduced": ({"sample": "reduced_gg_pl_48_grib2", "grid": {}}, (90, -180, 180, 360)),
    "lambert": ({"grid": LAMBERT}, (46, -114, 16, 32)),
    "north polar": (
        {"grid": POLAR | corner(56.0, 305.0) | {"LaDInDegrees": 60.0}},
        (90, 0, 8, 360),
    ),
    "south polar": (
        {
            "grid": POLAR
            | corner(-56.0, 235.0)
            | {"LaDInDegrees": -60.0, "projectionCentreFlag": 128}
        },
        (-82, 0, 8, 360),
    ),
    "rotated": ({"grid": ROTATED}, (58, -10, 16, 32)),
}


def warmth(latitudes, longitudes):
    return 280 + 10 * pattern(latitudes, longitudes)


def on(grid, function=warmth):
    return function(grid.latitudes[:, None], grid.longitudes) * np.ones(grid.shape)


@pytest.mark.parametrize("kind", SOURCES)
def test_any_grib_grid_gives_the_field_where_eccodes_puts_it(tmp_path, kind):
    keys, (north, west, height, width) = SOURCES[kind]
    path = saved(tmp_path / "a.grib", message("t", warmth, 850, **keys))
    archive, field = Archive.open([path]), [Field("t", 850)]
    for step, error in ((0.5, 0.01), (4, 0.15)):
        target = area(north, west, int(height / step) + 1, int(width / step), step)
        values = archive.read(field, T0, target)
        assert_allclose(values[0], on(target), atol=error)
        assert_allclose(read(open_analysis(path), field, grid=target), values, atol=1e-4)
    latitudes, longitudes = np.array([north, north - height / 3]), np.array([west, west + 11.1])
    points = archive.sample(field, T0, latitudes, longitudes)
    assert_allclose(points[0], warmth(latitudes, longitudes), atol=0.01)
    if kind in ("gaussian", "reduced", "mercator"):
        with pytest.raises(InputError, match="not on a regular grid"):
            archive.grid(field[0])
    else:
        own = archive.grid(field[0])
        assert_allclose(archive.read(field, T0, own)[0], warmth(*own.coordinates()), atol=0.01)


@pytest.mark.parametrize("kind", ["lambert", "north polar", "rotated"])
def test_nothing_is_extrapolated_from_a_projected_grid(tmp_path, kind):
    archive = Archive.open([saved(tmp_path / "a.grib2", message("2t", warmth, **SOURCES[kind][0]))])
    with pytest.raises(InputError, match="projected grid of 40 x 60"):
        archive.read([T2M], T0, GRID)
    latitudes, longitudes = archive.source_grid(T2M).coordinates()
    edge, inward = (np.array([latitudes[row, 9], longitudes[row, 9]]) for row in (0, 1))
    assert archive.sample([T2M], T0, *edge)[0, 0] == pytest.approx(warmth(*edge), abs=1e-3)
    with pytest.raises(InputError, match="does not cover"):
        archive.sample([T2M], T0, *(edge - 0.1 * (inward - edge)))


def test_a_wind_across_the_pole_of_a_polar_grid(tmp_path):
    """The grid's y runs up the Greenwich meridian, and its x towards 90° east."""
    keys = SOURCES["north polar"][0]
    path = saved(tmp_path / "a.grib2", message("10u", 10, **keys), message("10v", 0, **keys))
    target = area(90, 0, 5, 720, 0.5)
    u, v = read(path, [U10, V10], grid=target)
    east = np.deg2rad(target.longitudes) * np.ones(target.shape)
    assert_allclose(u, 10 * np.cos(east), atol=0.02)
    assert_allclose(v, -10 * np.sin(east), atol=0.02)


def projected_dataset(**standard_names):
    crs = pyproj.CRS("+proj=lcc +lat_0=40 +lat_1=40 +lat_2=40 +lon_0=-95 +R=6371229")
    axis = np.arange(-2500.0, 2501, 100)
    winds = {
        name: (("x", "y"), np.full((51, 51), speed), {"grid_mapping": "crs", "units": "m/s"})
        for name, speed in (("u10", 10.0), ("v10", 0.0))
    }
    axes = {"x": ("x", axis[::-1], {"units": "km"}), "y": ("y", axis, {"units": "km"})}
    dataset = xr.Dataset(winds | {"crs": ((), 0, crs.to_cf())}, axes | {"time": T0})
    for name, standard in standard_names.items():
        dataset[name].attrs["standard_name"] = standard
    return dataset


def test_a_cf_grid_mapping_says_which_way_its_winds_point():
    place = area(40, -115, 1, 1, 0.1)
    turned = read(projected_dataset(u10="x_wind", v10="y_wind"), [V10], grid=place)
    assert turned.item() == pytest.approx(10 * np.sin(np.deg2rad(20 * 0.6428)), abs=1e-2)
    unturned = projected_dataset(u10="eastward_wind", v10="northward_wind")
    assert_allclose(read(unturned, [U10, V10], grid=place).ravel(), [10, 0], atol=1e-2)
    with pytest.raises(InputError, match="does not say whether v10 follows its projected grid"):
        read(projected_dataset(), [V10], grid=place)


@pytest.mark.parametrize("target", [GRID, area(84.375, -180, 16, 32, 11.25)])
def test_coarsening_keeps_the_global_mean_and_every_shower(target):
    fine = LatLonGrid.globe(91, 180)
    showers = np.random.default_rng(0).random(fine.shape) ** 20
    archive = Archive.open([single("tcc", showers, grid=fine, units="1")])
    coarse = archive.read([Field("tcc")], T0, target)[0]
    mean = (showers.mean(1) * fine.area_weights()).mean()
    assert (coarse.mean(1) * target.area_weights()).mean() == pytest.approx(mean, rel=1e-5)
    assert coarse.max() < 0.2
    assert archive.conversions == [f"conservative regridding from {fine}"]


@pytest.mark.parametrize("target", [LatLonGrid.globe(61, 120), GRID])
def test_a_pole_has_one_value_and_one_wind(target):
    source = area(87.5, 2.5, 36, 72, 5)

    def wind(grid):  # It turns about an axis through the equator, so it crosses both poles.
        north, east = np.deg2rad(grid.latitudes)[:, None], np.deg2rad(grid.longitudes)
        return 10 * np.sin(north) * np.cos(east), -10 * np.sin(east) * np.ones(grid.shape)

    fields = zip(("t2m", "u10", "v10"), (on(source), *wind(source)), strict=True)
    parts = [single(name, values, grid=source) for name, values in fields]
    t2m, *winds = read(parts, [T2M, U10, V10], grid=target)
    assert np.ptp(t2m[[0, -1]], axis=1).tolist() == [0, 0]
    assert_allclose(t2m, on(target), atol=0.02 * target.latitude_step)
    assert_allclose(winds, wind(target), atol=0.01 * target.latitude_step)


@pytest.mark.parametrize("west", [-20, 160])
@pytest.mark.parametrize("convention", [0, -180])
def test_an_area_across_either_seam(west, convention):
    source, target = area(60, west, 11, 21, 2), area(55, west + 15, 11, 11, 1)
    dataset = single("t2m", on(source), grid=source)
    dataset["longitude"] = (dataset.longitude - convention) % 360 + convention
    archive = Archive.open([dataset.sortby("longitude")])
    assert archive.grid(T2M) == source
    assert_allclose(archive.read([T2M], T0, target)[0], on(target), atol=0.01)
    with pytest.raises(InputError, match="does not cover"):
        archive.read([T2M], T0, area(55, west + 31, 11, 11, 1))


def test_a_crop_is_exact():
    archive = Archive.open([single("t2m", on(GRID))])
    crop = area(60, -30, 3, 5, 15)
    assert_array_equal(archive.read([T2M], T0, crop)[0], on(crop).astype(np.float32))
    assert archive.conversions == ["t2m has no units, and is taken to be in K"]


def test_directions_and_categories_are_not_averaged():
    fine, stripes = LatLonGrid.globe(25, 48), np.arange(24) % 2
    north = read(single("wdir10", 350 - 340 * stripes), [Field("wdir10")], grid=fine)[0]
    assert np.all(np.minimum(north, 360 - north) <= 10.001)
    assert set(read(single("slt", 1 + 5 * stripes), [Field("slt")], grid=fine).flat) == {1, 6}
    soils = single("slt", np.arange(72) % 7, grid=LatLonGrid.globe(37, 72))
    assert_array_equal(read(soils, [Field("slt")])[0, 4], np.arange(0, 72, 3) % 7)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.isel(latitude=[0, 1, 2, 9, 10]), "have a gap"),
        (lambda x: x.isel(latitude=[0, 1, 1, 2]), "twice"),
        (lambda x: x.assign_coords(latitude=x.latitude * 2), "not degrees"),
        (lambda x: x.drop_vars("latitude"), "no latitudes"),
        (lambda x: x.sel(latitude=slice(40, 60)), "empty"),
    ],
)
def test_impossible_axes_are_refused(change, cause):
    with pytest.raises(InputError, match=f"Cannot read t2m in the dataset: .*{cause}"):
        Archive.open([change(single("t2m", 280))])
