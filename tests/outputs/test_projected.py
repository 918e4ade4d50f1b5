"""Projected grids: written, read back, regridded, selected, resampled and sent."""

from datetime import datetime, timedelta

import eccodes
import numpy as np
import pytest
import torch
import xarray as xr

import latentcast
from latentcast.errors import InputError
from latentcast.fields import Field, Quantity
from latentcast.frames import Frame, Layout
from latentcast.grids import LatLonGrid, ProjectedGrid
from latentcast.inputs import Archive
from latentcast.nn.resample import Lattice, Resample
from latentcast.outputs import open_output, to_dataset
from latentcast.regrid.source import east_and_north, unit_vectors
from latentcast.selection import Selection
from tests.support import maps
from tests.support.maps import GRIDS, LAMBERT

START, LEAD = datetime(2024, 1, 1), timedelta(hours=6)
UNITS = {"msl": "Pa", "u10": "m s-1", "v10": "m s-1"}
FIELDS = tuple(Quantity(variable=name, units=units) for name, units in UNITS.items())
every_grid = pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)


def weather(grid):
    """Smooth over the poles, where its wind blows straight across."""
    places = np.broadcast_arrays(*grid.coordinates())
    at = unit_vectors(*places)
    wind = [(np.cross([12, 9, 4], at) * axis).sum(-1) for axis in east_and_north(*places)]
    return np.array([100_000 + at @ [900, -700, 500], *wind], np.float32)


def forecast(grid):
    layout = Layout(
        init_times=(START,), leads=(LEAD,), quantities=FIELDS, domain=grid, provenance={}
    )
    return layout, [Frame(START, LEAD, weather(grid)[None])]


def written(path, grid):
    layout, (frame,) = forecast(grid)
    with open_output(str(path), layout) as output:
        output.write(frame)
    return path


@every_grid
def test_points_lie_where_the_cf_mapping_puts_them(grid):
    np.testing.assert_allclose(
        unit_vectors(*grid.coordinates()), unit_vectors(*maps.points(grid)), atol=1e-9
    )
    np.testing.assert_allclose(grid.locate(*grid.coordinates()), np.indices(grid.shape), atol=1e-6)


def test_cells_are_weighted_by_their_area_on_the_earth():
    grid = GRIDS["arctic"]
    area = (1 + np.sin(np.deg2rad(grid.latitudes))) ** 2
    np.testing.assert_allclose(grid.cell_weights(), area / area.mean(), rtol=1e-3)


def test_a_manifest_cannot_pass_text_to_proj():
    document = LAMBERT.model_dump()
    assert ProjectedGrid.model_validate_json(LAMBERT.model_dump_json()) == LAMBERT
    for change in ({"name": "lcc +init=/tmp/x:1"}, {"longitude": "5 +nadgrids=x.tif"}):
        with pytest.raises(InputError, match="projection"):
            ProjectedGrid.checked(document | {"projection": document["projection"] | change}, "It")


@every_grid
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_cf_files_are_read_back_onto_the_same_grid(tmp_path, grid, suffix):
    path = written(tmp_path / f"out.{suffix}", grid)
    with xr.open_dataset(path) as data:
        assert list(data) == list(UNITS) and data.latitude.dims == ("y", "x")
        assert data[data.u10.grid_mapping].grid_mapping_name == grid.projection.name
        assert data.u10.standard_name == "eastward_wind"
    for source in (path, latentcast.open_analysis(path)):
        with Archive.open([source]) as archive:
            assert archive.grid(Field("msl")) == grid
            read = archive.read(FIELDS, START + LEAD, grid, init_time=START)
            np.testing.assert_allclose(read, weather(grid), rtol=0, atol=1e-5)
            assert archive.conversions == []


@every_grid
def test_grib_places_every_value_and_says_that_winds_follow_the_compass(tmp_path, grid):
    path = written(tmp_path / "out.grib2", grid)
    with Archive.open([path]) as archive:
        np.testing.assert_allclose(
            archive.read(FIELDS, START + LEAD, grid, init_time=START), weather(grid), atol=0.01
        )
        assert archive.conversions == [] and archive.grid(Field("msl")).shape == grid.shape
    with path.open("rb") as file:
        message = eccodes.codes_grib_new_from_file(file)
    north, east, values = (
        eccodes.codes_get_array(message, key) for key in ("latitudes", "longitudes", "values")
    )
    assert not eccodes.codes_get(message, "resolutionAndComponentFlags") & 8
    eccodes.codes_release(message)
    expected = 100_000 + unit_vectors(north, east) @ [900, -700, 500]
    np.testing.assert_allclose(values, expected, atol=0.05)


@every_grid
@pytest.mark.parametrize(("rows", "method"), [(61, "bilinear"), (361, "area-mean")])
def test_a_global_source_is_regridded_onto_it(grid, rows, method):
    archive = Archive.open([to_dataset(*forecast(LatLonGrid.globe(rows, 2 * rows - 2)))])
    error = np.abs(archive.read(FIELDS, START + LEAD, grid, init_time=START) - weather(grid)).max(
        (1, 2)
    )
    assert (error < [1.5, 0.03, 0.03]).all()
    assert archive.conversions[0].startswith(method)


def test_a_projected_source_is_cropped_and_never_extrapolated():
    archive = Archive.open([to_dataset(*forecast(LAMBERT))])
    part = archive.read(FIELDS[:1], START + LEAD, LAMBERT.window(2, 3, 8, 9), init_time=START)
    np.testing.assert_array_equal(part, weather(LAMBERT)[:1, 2:10, 3:12])
    assert archive.conversions == []
    with pytest.raises(InputError, match="does not cover"):
        archive.read(FIELDS, START + LEAD, LAMBERT.window(1, 0, *LAMBERT.shape))


def test_a_mapping_that_contradicts_the_stated_points_is_not_believed():
    data = to_dataset(*forecast(LAMBERT))
    data.crs.attrs["longitude_of_central_meridian"] = 9.0
    with pytest.raises(InputError, match="grid mapping that fits its coordinates"):
        Archive.open([data]).grid(Field("msl"))


def test_a_single_parallel_need_not_be_the_origin():
    grid = GRIDS["southern cone"]
    data = to_dataset(*forecast(grid)).drop_vars(["latitude", "longitude"])
    data.crs.attrs["standard_parallel"] = -35.0
    assert Archive.open([data]).grid(Field("msl")) == grid


def test_an_area_is_the_least_window_around_it_and_points_are_interpolated():
    values = weather(LAMBERT)[None]
    crop = Selection.parse(area="56,-8,44,15").bind(FIELDS, LAMBERT)
    np.testing.assert_allclose(crop.apply(values)[0], weather(crop.domain), atol=1e-5)
    whole, kept = (
        (np.abs(grid.latitudes - 50) <= 6) & (np.abs(grid.longitudes - 3.5) <= 11.5)
        for grid in (LAMBERT, crop.domain)
    )
    assert kept.sum() == whole.sum()
    assert all(edge.any() for edge in (kept[0], kept[-1], kept[:, 0], kept[:, -1]))
    berlin = Selection.parse(points="52.5,13.4").bind(FIELDS, LAMBERT).apply(values)[0, 0]
    expected = 100_000 + unit_vectors(np.array(52.5), np.array(13.4)) @ [900, -700, 500]
    np.testing.assert_allclose(berlin, expected, atol=0.5)
    for place in ({"area": "global"}, {"points": "-90,0"}, {"points": "13.4,52.5"}):
        with pytest.raises(InputError, match="outside"):
            Selection.parse(**place).bind(FIELDS, LAMBERT)


def test_a_wind_is_right_at_a_point_beside_the_pole():
    grid = GRIDS["arctic"]
    bound = Selection.parse("v10", points="89.7,20").bind(FIELDS, grid)
    needed = weather(grid)[[FIELDS.index(each) for each in bound.needed]]
    there = LatLonGrid(north=89.7, west=20, latitude_step=1, longitude_step=1, rows=1, columns=1)
    np.testing.assert_allclose(bound.apply(needed[None]), weather(there)[2:], atol=0.02)


@every_grid
def test_networks_resample_between_it_and_a_globe(grid):
    def moved(source, target):
        fields = torch.tensor(weather(source)[0] - 100_000)[None, ..., None]
        both = Resample(Lattice.of(source), Lattice.of(target))(torch.cat([fields, -fields]))
        torch.testing.assert_close(both[0], -both[1])
        return np.abs(both[0, ..., 0].numpy() - (weather(target)[0] - 100_000))

    for rows in (46, 241):
        assert moved(LatLonGrid.globe(rows, 2 * rows - 2), grid).max() < 4
    globe = LatLonGrid.globe(61, 120)
    error = moved(grid, globe)
    assert np.isfinite(error).all() and error[globe.points_in(grid, slack=-3)].max() < 15


def test_coarsening_in_a_network_averages():
    stripes = torch.tensor(np.indices(LAMBERT.shape)[1] % 2).float()[None, ..., None]
    coarse = Resample(Lattice.of(LAMBERT), Lattice.of(LAMBERT, 2))(stripes)
    assert (coarse - 0.5).abs().max() < 0.1


def test_the_real_nam_grid_survives_every_format(real_data, tmp_path):
    with Archive.open([real_data / "files/nam_lambert211_2018091700_f000.grib2"]) as archive:
        grid = archive.grid(Field("u10"))
    assert grid.shape == (65, 93) and grid.projection.parallels == (25, 25)
    for name in ("out.nc", "out.grib2"):
        with Archive.open([written(tmp_path / name, grid)]) as archive:
            assert archive.grid(Field("msl")) == grid
