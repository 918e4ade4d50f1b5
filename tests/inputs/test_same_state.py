"""One state gives one array, however it is saved."""

import bz2
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from latentcast.inputs import Archive, open_analysis
from latentcast.times import HOUR
from latentcast.variables import GRAVITY
from tests.inputs.builders import (
    FIELDS,
    GRID,
    LEVELS,
    T0,
    expected,
    message,
    messages,
    read,
    regular_keys,
    saved,
    state,
    truth,
)

NAMES = [
    {},
    {"time": "valid_time", "level": "pressure_level"},
    {"msl": "mean_sea_level_pressure", "t2m": "2m_temperature", "z": "geopotential"},
    {"msl": "PRMSL", "t2m": "T2M", "t": "temperature", "latitude": "lat", "longitude": "lon"},
    {"msl": "psl", "t2m": "tas", "t": "ta", "z": "zg", "level": "plev"},
]


def in_other_units(dataset):
    return dataset.assign(
        msl=(dataset.msl / 100).assign_attrs(units="hPa"),
        t2m=(dataset.t2m * 1.8 - 459.67).assign_attrs(units="degF"),
        t=(dataset.t - 273.15).assign_attrs(units="°C"),
        z=(dataset.z / GRAVITY).assign_attrs(units="gpm"),
    ).assign_coords(level=("level", dataset.level.values * 100, {"units": "Pa"}))


@settings(max_examples=15, deadline=None)
@given(
    form=st.sampled_from(["dataset", "NETCDF4", "NETCDF3_64BIT", "zarr2", "zarr3"]),
    names=st.sampled_from(NAMES),
    convert=st.booleans(),
    order=st.permutations(["time", "level", "latitude", "longitude"]),
    levels=st.permutations(LEVELS),
    flipped=st.sets(st.sampled_from(["time", "latitude", "longitude"])),
    west=st.sampled_from([0, -180, 15, -345]),
    split=st.sampled_from([None, "time", "level", "variable"]),
)
def test_any_dataset(form, names, convert, order, levels, flipped, west, split):
    dataset = state((T0 - 6 * HOUR, T0)).sel(level=list(levels))
    dataset = in_other_units(dataset) if convert else dataset
    dataset["longitude"] = (dataset.longitude - west) % 360 + west
    dataset = dataset.sortby("longitude").isel(dict.fromkeys(flipped, slice(None, None, -1)))
    dataset = dataset.transpose(*order)
    if split == "variable":
        parts = [dataset[[name]] for name in dataset]
    else:
        parts = (
            [dataset.isel({split: i}) for i in range(dataset.sizes[split])] if split else [dataset]
        )
    parts = [part.rename({k: v for k, v in names.items() if k in part.variables}) for part in parts]
    with tempfile.TemporaryDirectory() as folder:
        for index, part in enumerate(parts):
            if form.startswith("zarr"):
                part.to_zarr(
                    f"{folder}/{index}.zarr", zarr_format=int(form[-1]), consolidated=False
                )
            elif form != "dataset":
                part.to_netcdf(f"{folder}/{index}.nc", format=form)
        inputs = parts if form == "dataset" else [folder]
        with Archive.open(inputs) as archive:
            assert archive.default_start(FIELDS) == T0
            assert archive.grid(FIELDS[0]) == GRID
            assert_allclose(archive.read(FIELDS, T0, GRID), expected(), rtol=1e-6, atol=1e-3)
        assert_allclose(read(open_analysis(*inputs)), expected(), rtol=1e-6, atol=1e-3)


@settings(max_examples=15, deadline=None)
@given(
    sample=st.sampled_from(["GRIB1", "GRIB2"]),
    fields=st.permutations(FIELDS),
    down=st.sampled_from([1, -1]),
    along=st.sampled_from([1, -1]),
    shift=st.sampled_from([0, 1, 12]),
    by_column=st.booleans(),
    heights=st.booleans(),
    cut=st.integers(1, len(FIELDS) - 1),
)
def test_any_grib(sample, fields, down, along, shift, by_column, heights, cut):
    grid = regular_keys(GRID.latitudes[::down], np.roll(GRID.longitudes, shift)[::along])
    grid["jPointsAreConsecutive"] = int(by_column)
    parts = []
    for field in fields:
        name = {"t2m": "2t", "z": "gh" if heights else "z"}.get(field.variable, field.variable)
        values = np.roll(truth(field), shift, 1)[::down, ::along] / (GRAVITY if name == "gh" else 1)
        where = {"typeOfLevel": "surface"} if sample == "GRIB1" and not field.level else {}
        values = values.T if by_column else values
        parts.append(message(name, values, field.level, sample=sample, grid=grid, **where))
    with tempfile.TemporaryDirectory() as folder:
        saved(Path(folder, "a.grib"), *parts[:cut])
        saved(Path(folder, "b"), *parts[cut:])
        assert_allclose(read(f"{folder}/*"), expected(), rtol=1e-6, atol=1e-2)


@pytest.mark.parametrize(
    "packing", ["grid_ccsds", "grid_jpeg", "grid_complex_spatial_differencing"]
)
def test_packings(tmp_path, packing):
    path = saved(tmp_path / "a.grib2", *messages(FIELDS[:2], packingType=packing, bitsPerValue=16))
    assert_allclose(read(path, FIELDS[:2]), expected(FIELDS[:2]), rtol=1e-5)


def test_as_downloaded(tmp_path):
    """A zip from the CDS, and compressed GRIB with bulletin headings, beside other files."""
    with zipfile.ZipFile(tmp_path / "download.nc", "w") as bundle:
        bundle.writestr("data_stream-oper.nc", bytes(state()[["z", "t"]].to_netcdf()))
    headed = b"".join(
        b"HPXA89 ECMF 031200\r\r\n" + each + b"\0" * 99 for each in messages(FIELDS[:2])
    )
    saved(tmp_path / "surface.grib2.bz2", bz2.compress(headed))
    saved(tmp_path / "surface.grib2.idx", b"1:0:d=2024060312:PRMSL:mean sea level:anl:")
    saved(tmp_path / "README.txt", b"Two GRIB files")
    assert_allclose(read(tmp_path), expected(), rtol=1e-6)


def test_a_column_that_repeats_the_first_is_dropped():
    dataset = state()
    closed = xr.concat(
        [dataset, dataset.isel(longitude=[0]).assign_coords(longitude=[360])], "longitude"
    )
    assert Archive.open([closed]).grid(FIELDS[0]) == GRID
    assert_allclose(read(closed), expected(), rtol=1e-6)
