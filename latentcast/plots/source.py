"""A written forecast, read back one field at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from latentcast.errors import InputError, NotFoundError
from latentcast.fields import Quantity
from latentcast.frames import Layout, Stations
from latentcast.grids import LatLonGrid

_REDUCTIONS = {"sum": "sum", "mean": "mean", "minimum": "min", "maximum": "max"}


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
    engine = {".zarr": "zarr", ".nc": "netcdf4"}.get(Path(name).suffix.lower())
    if engine is None:
        raise InputError(f"Cannot plot {name}. Give a forecast that ends in .zarr or .nc.")
    try:
        dataset = xr.open_dataset(name, engine=engine, decode_timedelta=True, cache=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot open {name} as a finished forecast: {error}") from None
    return _from_dataset(dataset, name)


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
        return array.transpose(*place).values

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
