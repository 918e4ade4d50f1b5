import subprocess
import sys

import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

from latentcast.errors import InputError
from latentcast.fields import Quantity
from latentcast.selection import Selection
from tests.outputs.builders import EUROPE, EVERYTHING, GLOBE, MSL, T2M, WIND

FROM_THE_DATE_LINE = GLOBE.model_copy(update={"west": -180})


def names(quantities):
    return " ".join(str(quantity.field) for quantity in quantities)


def positions(grid):
    """Two fields that hold their own latitude and longitude."""
    fields = np.meshgrid(grid.latitudes, grid.longitudes % 360, indexing="ij")
    return np.array([fields], np.float32)


def test_selecting_nothing_copies_nothing():
    bound = Selection().bind(EVERYTHING, GLOBE)
    values = np.zeros((1, len(EVERYTHING), *GLOBE.shape), np.float32)
    assert bound.apply(values) is values
    assert (bound.needed, bound.quantities, bound.domain) == (EVERYTHING, EVERYTHING, GLOBE)


@pytest.mark.parametrize(
    ("variables", "levels", "expected"),
    [
        ("t2m,msl", None, "t2m msl"),
        (" 2T; MSLP msl,", None, "t2m msl"),
        ("2m temperature, total_precipitation", None, "t2m tp"),
        (["t", "msl"], "500 hPa", "t@500 msl"),
        ("t500,vo@850hPa", None, "t@500 vo@850"),
        ("t", np.array([500, 850]), "t@500 t@850"),
        (None, 500, "msl t@500 t2m tp"),
    ],
)
def test_fields_come_out_under_their_own_labels(variables, levels, expected):
    bound = Selection.parse(variables, levels).bind(EVERYTHING, GLOBE)
    assert names(bound.quantities) == expected
    assert set(bound.needed) == set(bound.quantities)
    decoded = np.array([[np.full(GLOBE.shape, EVERYTHING.index(q)) for q in bound.needed]], "f4")
    assert [EVERYTHING[int(i)] for i in bound.apply(decoded)[0, :, 0, 0]] == list(bound.quantities)


def test_a_variable_that_the_table_lacks_can_be_chosen():
    own = Quantity(variable="PM2p5", units="kg m-3")
    assert Selection.parse("pm2p5").bind([MSL, own], GLOBE).quantities == (own,)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"variables": "si10"}, r"no variable 'si10'.*msl, t \(850 500 hPa\)"),
        ({"variables": "t,vo", "levels": "500"}, "no vo on 500 hPa"),
        ({"variables": "msl@500"}, "no msl on 500 hPa"),
        ({"variables": "msl", "levels": "500"}, "No chosen variable is on 500 hPa"),
        ({"levels": "85000"}, "85000 hPa"),
        ({"levels": "high"}, "Cannot read the level 'high'"),
        ({"variables": ","}, "at least 1"),
        ({"area": "70,0,50,10"}, "reaches outside"),
        ({"area": "55,10,45,30"}, "reaches outside"),
        ({"area": "global"}, "reaches outside"),
        ({"area": "51.5,0.5,50.5,1.5"}, "holds no point"),
        ({"points": "Oslo=60.1,10;50,21"}, "'Oslo' at 60.1N 10E is outside.*1 more"),
        ({"points": "50,-10.5"}, "outside"),
        ({"points": "50,0", "area": "europe"}, "not both"),
    ],
)
def test_what_the_decoder_lacks_is_refused(asked, cause):
    with pytest.raises(InputError, match=cause):
        Selection.parse(**asked).bind(EVERYTHING, EUROPE)


@pytest.mark.parametrize("grid", [GLOBE, FROM_THE_DATE_LINE])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(west=st.integers(-180, 359), width=st.integers(10, 360), north=st.integers(-70, 90))
def test_an_area_holds_exactly_the_points_inside_it(grid, west, width, north):
    box = {"north": north, "south": north - 20, "west": west, "east": west + width}
    bound = Selection(area=box).bind([MSL, T2M], grid)
    np.testing.assert_array_equal(bound.apply(positions(grid)), positions(bound.domain))
    inside = {x for x in grid.longitudes % 360 if (x - west) % 360 <= width}
    assert sorted(bound.domain.longitudes % 360) == sorted(inside)
    assert list(bound.domain.latitudes) == [y for y in grid.latitudes if north - 20 <= y <= north]


def test_an_area_in_either_convention_fits_a_regional_grid():
    for typed in ("60,-10,40,20", "60,350,40,20"):
        assert Selection.parse(area=typed).bind([MSL], EUROPE).domain == EUROPE


def test_points_are_bilinear_across_the_seam_and_at_the_poles():
    random = np.random.default_rng(0)
    values = random.normal(size=(2, 1, *GLOBE.shape)).astype(np.float32)
    points = np.array(
        [*random.uniform((-90, -180), (90, 360), (200, 2)), (90, 355), (-90, -0.1), (0, 360)]
    )
    closed = np.concatenate([values, values[..., :1]], axis=-1)[:, 0].transpose(1, 2, 0)
    reference = RegularGridInterpolator(
        (GLOBE.latitudes, np.arange(0, 361, 10)), closed.astype(float)
    )
    result = Selection.parse(points=points).bind([MSL], GLOBE).apply(values)
    assert result.dtype == np.float32
    expected = reference((points[:, 0], points[:, 1] % 360)).T
    np.testing.assert_allclose(result[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("u", "v", "direction"), [(0, -5, 360), (-5, 0, 90), (0, 5, 180), (5, 0, 270), (0, 0, 0)]
)
def test_wind_direction_is_where_it_comes_from(u, v, direction):
    bound = Selection.parse("wdir10,si10").bind([MSL, *WIND], GLOBE)
    assert bound.needed == WIND
    assert [quantity.units for quantity in bound.quantities] == ["degree", "m s-1"]
    values = np.array([[np.full(GLOBE.shape, u), np.full(GLOBE.shape, v)]], np.float32)
    np.testing.assert_allclose(bound.apply(values)[0, :, 3, 3], [direction, np.hypot(u, v)])


def test_wind_at_a_point_comes_from_interpolated_components():
    values = np.zeros((1, 2, *GLOBE.shape), np.float32)
    values[0, 0, :, :2], values[0, 1] = (4, -4), -3
    result = Selection.parse("si10,wdir10", points="0,5").bind(WIND, GLOBE).apply(values)
    np.testing.assert_allclose(result.ravel(), [3, 360])


def test_a_decoded_direction_is_interpolated_the_short_way_round():
    values = np.zeros((1, 1, *GLOBE.shape), np.float32)
    values[..., :2] = 340, 40
    bound = Selection.parse(points="0,5").bind([Quantity(variable="wdir10", units="degree")], GLOBE)
    np.testing.assert_allclose(bound.apply(values), 10, atol=1e-3)


def test_json_carries_the_points_and_never_a_path(tmp_path):
    (path := tmp_path / "stations.csv").write_text("name,lat,lon\nOslo,59.9,10.7\n")
    selection = Selection.parse("t", "500", points=str(path))
    assert Selection.model_validate_json(selection.model_dump_json()) == selection
    assert str(tmp_path) not in selection.model_dump_json()
    uneven = {"names": ["a", "b"], "latitudes": [1], "longitudes": [1]}
    for document in ({"points": str(path)}, {"points": uneven}, {"levels": [1] * 1001}):
        with pytest.raises(pydantic.ValidationError):
            Selection.model_validate(document)


def test_selecting_and_opening_an_output_import_no_heavy_library():
    heavy = {"torch", "ray", "xarray", "scipy", "zarr", "fsspec", "netCDF4", "eccodes", "pandas"}
    code = "import sys, latentcast.selection, latentcast.outputs.zarr_writer; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not heavy & set(loaded.stdout.split())
