"""Faults that give plausible numbers and no error in a careless reader."""

import gc
import tracemalloc

import numpy as np
import psutil
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from latentcast.errors import InputError
from latentcast.fields import Field, Quantity
from latentcast.grids import LatLonGrid
from latentcast.inputs import Archive, open_analysis
from latentcast.times import HOUR
from latentcast.variables import GRAVITY
from tests.inputs.builders import (
    FIELDS,
    GRID,
    LAMBERT,
    MSL,
    T0,
    area,
    message,
    messages,
    rain,
    read,
    saved,
    single,
    state,
)

SIX_HOURS = Quantity(variable="tp", units="m", window="6h", reduction="sum")


def on_level(dataset, level=500):
    return dataset.expand_dims(level=[level])


def test_a_height_is_converted_once_and_recorded():
    archive = Archive.open([on_level(single("gh", 5500, units="gpm"))])
    assert_allclose(archive.read([Field("z", 500)], T0, GRID), 5500 * GRAVITY)
    assert archive.units(Field("z", 500)) == "m2 s-2"
    assert archive.conversions == ["z converted from gpm to m2 s-2"]


@pytest.mark.parametrize(("amount", "units"), [(0.006, "m"), (6, "kg m**-2"), (6, "mm")])
def test_rain_as_a_depth_or_a_mass(amount, units):
    assert_allclose(read(single("tp", amount, units=units, window="6h"), [SIX_HOURS]), 0.006, 1e-6)


def test_vertical_velocity_in_metres_a_second_is_not_omega():
    rising = on_level(single("w", 0.1, units="m/s"))
    with pytest.raises(InputError, match="no w@500"):
        read(rising, [Field("w", 500)])
    # The air's density at 500 hPa and 250 K is 0.6967 kg m-3.
    omega = read([rising, on_level(single("t", 250, units="K"))], [Field("w", 500)])
    assert_allclose(omega, -0.6967 * GRAVITY * 0.1, rtol=1e-3)


def test_units_that_cannot_be_converted_are_refused():
    with pytest.raises(InputError, match="'kg m-2 s-1', which cannot be converted to m"):
        read(single("tp", 1e-4, units="kg m-2 s-1", window="6h"), [SIX_HOURS])


def test_a_near_synonym_is_never_substituted(tmp_path):
    eta = message(None, 101_000, centre="kwbc", parameterCategory=3, parameterNumber=192,
                  typeOfFirstFixedSurface=101)  # fmt: skip
    for source in (
        saved(tmp_path / "nam.grib2", eta),
        single("MSLET", 101_000, units="Pa", standard_name="air_pressure_at_mean_sea_level"),
    ):
        with pytest.raises(InputError, match=r"(?i)no msl at .* holds mslet"):
            read(source, [MSL])


def test_a_mean_over_time_is_not_the_instant():
    daily = single("msl", 101_000, units="Pa", cell_methods="time: mean")
    assert Archive.open([daily]).fields == (Field("avg_msl"),)


def test_levels_are_matched_by_value():
    levels = xr.DataArray([850, 50, 1000, 500], dims="level")
    dataset = (single("t", 200) + levels.assign_coords(level=levels) / 10).assign_attrs(units="K")
    values = read(dataset, [Field("t", level) for level in (50, 500, 850, 1000)])
    assert values[:, 0, 0].tolist() == [205, 250, 285, 300]


@pytest.mark.parametrize("direction", [1, -1])
def test_rows_run_north_to_south_with_both_poles(direction):
    dataset = single("u10", GRID.latitudes[:, None]).isel(latitude=slice(None, None, direction))
    assert_array_equal(read(dataset, [Field("u10")])[0, :, 5], np.arange(90, -91, -15))


def test_each_file_has_its_own_longitude_origin(tmp_path):
    grid, times = LatLonGrid.globe(19, 36), (T0, T0 + 6 * HOUR)
    for time, west in zip(times, (0, -180), strict=True):
        own = grid.model_copy(update={"west": west})
        single("u10", own.longitudes == 10, [time], own).to_netcdf(tmp_path / f"{west}.nc")
    for time in times:
        assert grid.longitudes[read(tmp_path, [Field("u10")], time, grid)[0, 4] > 0] == [10]


def test_a_cut_out_is_refused_for_the_globe_naming_both_grids():
    with pytest.raises(InputError, match=r"5 x 9 points, latitude 60 to 40.*13 x 24 points"):
        read(state(grid=area(60, -10, 5, 9, 5)))


def test_grid_relative_winds_are_turned_exactly_once(tmp_path):
    parts = (message(name, speed, grid=LAMBERT) for name, speed in (("10u", 10), ("10v", 0)))
    path, target = saved(tmp_path / "a.grib2", *parts), area(45, -120, 12, 15, 0.5)
    fields = [Field("u10"), Field("v10"), Field("si10")]
    # On a tangent cone the grid's north turns by the sine of the latitude of contact.
    turn = np.sin(np.deg2rad(40)) * np.deg2rad(target.longitudes + 95)
    open_analysis(path).to_netcdf(tmp_path / "copy.nc")
    for source in (path, open_analysis(path), open_analysis(open_analysis(tmp_path / "copy.nc"))):
        u, v, speed = read(source, fields, grid=target)
        assert_allclose(u[3], 10 * np.cos(turn), atol=1e-3)
        assert_allclose(v[3], -10 * np.sin(turn), atol=1e-3)
        assert_allclose(speed, 10, atol=1e-3)
    assert v.min() > 1


@pytest.mark.parametrize(
    "windows",
    [
        [(hour - 1, hour) for hour in range(1, 13)],
        [(0, hour) for hour in range(13)],
        [((hour - 1) // 6 * 6, hour) for hour in range(1, 13)],
        [(0, 3), (0, 6), (0, 6), (6, 9), (0, 9), (6, 12), (0, 12)],
    ],
    ids=["hourly", "running", "buckets", "buckets and running"],
)
def test_steady_rain_is_six_millimetres_in_six_hours(tmp_path, windows):
    path = saved(tmp_path / "rain.grib2", *(rain(*window) for window in windows))
    for source in (path, open_analysis(path)):
        for hour in (6, 9, 12):
            assert_allclose(read(source, [SIX_HOURS], T0 + hour * HOUR), 0.006, rtol=1e-5)
        assert Archive.open([source]).times([SIX_HOURS])[0] == T0 + 6 * HOUR


def test_hourly_totals_sampled_every_sixth_hour_are_refused(tmp_path):
    path = saved(tmp_path / "rain.grib2", rain(5, 6), rain(11, 12))
    assert Archive.open([path]).times([SIX_HOURS]) == []
    with pytest.raises(InputError, match=r"covers 1h, .* do not make up the sum over 6h"):
        read(path, [SIX_HOURS], T0 + 12 * HOUR)


def test_an_absent_message_is_named(tmp_path):
    path = saved(tmp_path / "a.grib2", *messages([x for x in FIELDS if x != Field("t", 850)]))
    with pytest.raises(InputError, match=r"a\.grib2 has no t@850 at 2024-06-03T12:00.*t@500"):
        read(path)


def test_a_day_that_a_store_lists_but_never_wrote(tmp_path):
    store = tmp_path / "a.zarr"
    dataset = state((T0, T0 + 24 * HOUR))[["msl"]]
    dataset.to_zarr(store, zarr_format=2, encoding={"msl": {"chunks": (1, *GRID.shape)}})
    (store / "msl" / "1.0.0").unlink()
    assert np.isfinite(read(store, [MSL])).all()
    with pytest.raises(InputError, match=r"msl in a\.zarr at 2024-06-04T12:00 is missing"):
        read(store, [MSL], T0 + 24 * HOUR)


def test_a_level_masked_under_mountains(tmp_path):
    values = np.full(GRID.shape, 280.0)
    values[4, 6] = np.nan
    path, field = saved(tmp_path / "a.grib2", message("t", values, 1000)), [Field("t", 1000)]
    with pytest.raises(InputError, match=r"t@1000 .* missing \(NaN\) at 1 of 312 points"):
        read(path, field)
    assert_array_equal(read(path, field, allow_missing=True)[0], values)
    assert_array_equal(read(path, field, grid=area(15, 0, 5, 30, 5)), 280)


@pytest.mark.parametrize("suffix", [".grib2", ".nc"])
def test_opening_a_file_many_times_keeps_nothing(tmp_path, suffix):
    path = saved(tmp_path / "a.grib2", *messages(FIELDS[:1]))
    if suffix == ".nc":
        state()[["msl"]].to_netcdf(path := tmp_path / "a.nc")

    def cost(opens):
        for _ in range(opens):
            Archive.open([path]).read([MSL], T0, GRID)
        gc.collect()
        return psutil.Process().num_fds(), tracemalloc.get_traced_memory()[0]

    cost(1)
    tracemalloc.start()
    try:
        (files, memory), (more_files, more_memory) = cost(3), cost(30)
    finally:
        tracemalloc.stop()
    assert more_files <= files
    assert more_memory < memory + 100_000
