"""A written forecast, read back one field at a time."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from latentcast.errors import DamagedError, InputError, NotFoundError
from latentcast.fields import Field, Quantity
from latentcast.frames import Layout, Stations
from latentcast.grids import LatLonGrid
from latentcast.outputs.cf import CELL_METHODS
from latentcast.outputs.writer import PROVENANCE_SUFFIX

_REDUCTIONS = {method: reduction for reduction, method in CELL_METHODS.items()}


@dataclass(frozen=True)
class Source:
    layout: Layout
    read: Callable[[Quantity, datetime, timedelta, int], NDArray[np.float32]]
    """One field, by start, lead and the member's position."""


def open_source(forecast: str | xr.Dataset) -> Source:
    if isinstance(forecast, xr.Dataset):
        return _from_dataset(forecast, "The dataset")
    name = forecast.rstrip("/")
    if "://" not in name and not Path(name).exists():
        raise NotFoundError(f"There is no forecast at {name}.")
    suffix = Path(name).suffix.lower()
    if suffix == ".grib2":
        return _from_grib(name)
    if suffix not in (".zarr", ".nc", ".csv"):
        raise InputError(f"Cannot plot {name}. A forecast ends in .zarr, .nc, .grib2 or .csv.")
    try:
        dataset = _read_csv(name) if suffix == ".csv" else _open_cf(name, suffix)
    except (OSError, ValueError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot open {name} as a finished forecast: {cause}") from None
    return _from_dataset(dataset, name)


def _open_cf(name: str, suffix: str) -> xr.Dataset:
    if suffix == ".nc" and "://" in name:
        name = fsspec.open_local(f"simplecache::{name}")
    engine = "zarr" if suffix == ".zarr" else "netcdf4"
    return xr.open_dataset(name, engine=engine, decode_timedelta=True, cache=False)


def _provenance_beside(name: str) -> dict[str, str]:
    with suppress(OSError, ValueError), fsspec.open(name + PROVENANCE_SUFFIX) as file:
        return dict(json.load(file))
    return {}


def _from_grib(name: str) -> Source:
    from latentcast.inputs import Archive

    archive = Archive.open([name])
    runs, grid = archive.runs(archive.fields), archive.grid(archive.fields[0])
    if not runs:
        raise InputError(f"The fields of {name} have no time in common, so it is not one forecast.")
    layout = Layout(
        init_times=tuple(sorted(runs)),
        leads=tuple(sorted(runs[max(runs)])),
        members=tuple(archive.members or ()) or None,
        quantities=tuple(archive.quantity(field) for field in archive.fields),
        domain=grid,
        provenance=_provenance_beside(name),
    )

    def read(quantity: Quantity, time: datetime, lead: timedelta, member: int) -> NDArray:
        number = layout.members[member] if layout.members else None
        options: dict[str, Any] = {"init_time": time, "member": number, "allow_missing": True}
        return archive.read([quantity], time + lead, grid, **options)[0]

    return Source(layout, read)


def _read_csv(name: str) -> xr.Dataset:
    """The table that `CsvWriter` writes, with each column as a variable of its own."""
    table = pd.read_csv(name, converters={"station": partial(re.sub, r"^'(?=[-+=@])", "")})
    table["init_time"] = pd.to_datetime(table["init_time"]).dt.tz_localize(None)
    table["lead_time"] = pd.to_timedelta(table["lead_hours"], unit="h").dt.round("min")
    places = table.groupby("station", sort=False)[["latitude", "longitude"]].first().to_xarray()
    axes = [axis for axis in ("init_time", "lead_time", "member", "station") if axis in table]
    columns = table.set_index(axes).to_xarray().sel(station=places.station)
    arrays = []
    for heading in table:
        if match := re.fullmatch(r"(\S+) \((.*?)(?:, (\S+) (sum|mean|min|max))?\)", heading):
            field, array = Field.parse(match[1]), columns[heading].assign_attrs(units=match[2])
            if match[3]:
                array.attrs |= {"window": match[3], "cell_methods": CELL_METHODS[match[4]]}
            if field.level is not None:
                array = array.expand_dims(level=[field.level])
            arrays.append(array.rename(field.variable))
    dataset = xr.merge(arrays, join="outer", compat="no_conflicts")
    for key, variable in dataset.data_vars.items():
        held = [
            array.level.item() for array in arrays if array.name == key and "level" in array.dims
        ]
        if held:
            variable.attrs["levels"] = " ".join(map(str, held))
    dataset.attrs = _provenance_beside(name)
    return dataset.assign_coords(places.data_vars)


def _from_dataset(dataset: xr.Dataset, name: str) -> Source:
    axes = ("init_time", "lead_time", "latitude", "longitude")
    if missing := [axis for axis in axes if axis not in dataset.coords]:
        raise InputError(
            f"{name} is not a Latentcast forecast: it has no {' or '.join(missing)}. "
            "Make one with `latentcast forecast`."
        )
    # A user's `sel` leaves scalar coordinates.
    for axis in ("init_time", "lead_time", "member", "station"):
        if axis in dataset.coords and axis not in dataset.dims:
            dataset = dataset.expand_dims(axis)
    place = ("station",) if "station" in dataset.dims else ("latitude", "longitude")
    if "station" not in dataset.dims:
        dataset = dataset.sortby("latitude", ascending=False)
    fields = [array for array in dataset.data_vars.values() if set(place) <= set(array.dims)]
    layout = Layout(
        init_times=dataset.init_time.values.astype("datetime64[s]").tolist(),
        leads=dataset.lead_time.values.astype("timedelta64[s]").tolist(),
        members=dataset.member.values.tolist() if "member" in dataset.dims else None,
        quantities=tuple(quantity for array in fields for quantity in _quantities(array)),
        domain=_stations(dataset) if "station" in dataset.dims else _grid(dataset, name),
        provenance={str(key): str(value) for key, value in dataset.attrs.items()},
    )

    def read(quantity: Quantity, time: datetime, lead: timedelta, member: int) -> NDArray:
        array = dataset[quantity.variable].isel(member=member, missing_dims="ignore")
        labels: dict[str, Any] = {"init_time": time, "lead_time": lead, "level": quantity.level}
        array = array.sel({axis: label for axis, label in labels.items() if axis in array.dims})
        try:
            return array.transpose(*place).values
        except (OSError, RuntimeError, ValueError) as error:
            raise DamagedError(f"{quantity.field} in {name} cannot be read: {error}") from None

    return Source(layout, read)


def _quantities(array: xr.DataArray) -> list[Quantity]:
    levels = array.level.values.tolist() if "level" in array.dims else [None]
    if "levels" in array.attrs:
        held = [float(level) for level in array.attrs["levels"].split()]
        levels = [level for level in levels if level in held] or levels
    method = array.attrs.get("cell_methods", "").rpartition(" ")[2]
    common = {
        "variable": str(array.name),
        "units": array.attrs.get("units", ""),
        "window": array.attrs.get("window"),
        "reduction": _REDUCTIONS.get(method),
    }
    return [Quantity(level=level, **common) for level in levels]


def _stations(dataset: xr.Dataset) -> Stations:
    return Stations(
        names=tuple(map(str, dataset.station.values)),
        latitudes=dataset.latitude.values.reshape(-1).tolist(),
        longitudes=dataset.longitude.values.reshape(-1).tolist(),
    )


def _grid(dataset: xr.Dataset, name: str) -> LatLonGrid:
    latitudes, longitudes = dataset.latitude.values, dataset.longitude.values
    steps = -np.diff(latitudes), np.diff(longitudes)
    if not all(step.size and step[0] > 0 and np.allclose(step, step[0], 1e-3) for step in steps):
        raise InputError(f"{name} is not on a regular grid of at least 2 x 2 points.")
    return LatLonGrid(
        north=latitudes[0],
        west=longitudes[0],
        latitude_step=steps[0].mean(),
        longitude_step=steps[1].mean(),
        rows=len(latitudes),
        columns=len(longitudes),
    )
