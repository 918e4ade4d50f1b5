"""Anything that has values to compare: a forecast, an analysis, observations, a climatology."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import xarray as xr

from latentcast.errors import InputError, NotFoundError
from latentcast.fields import Field, Quantity
from latentcast.frames import Stations
from latentcast.grids import LatLonGrid
from latentcast.inputs import Archive
from latentcast.sampling import Interpolation
from latentcast.scores.tally import Values
from latentcast.variables import WINDS

Input = str | os.PathLike[str] | xr.Dataset
Domain = LatLonGrid | Stations

_ENGINES = {".zarr": "zarr", ".nc": "netcdf4", ".nc4": "netcdf4"}


class Source(ABC):
    """Values on the domain that is being scored. A wind speed may come from its components."""

    @abstractmethod
    def stores(self, quantity: Quantity) -> bool: ...

    @abstractmethod
    def field(self, quantity: Quantity, time: datetime) -> Values | None:
        """`(point,)`, or None if there is nothing at that time."""

    def holds(self, quantity: Quantity) -> bool:
        parts = wind_components(quantity)
        return self.stores(quantity) or (bool(parts) and all(map(self.stores, parts)))

    def read(self, quantities: Sequence[Quantity], time: datetime, points: int) -> Values:
        """`(field, point)`, with NaN where there is no value."""
        values = np.full((len(quantities), points), np.nan)
        for row, quantity in zip(values, quantities, strict=True):
            if self.stores(quantity):
                if (found := self.field(quantity, time)) is not None:
                    row[:] = found
            elif self.holds(quantity):
                row[:] = np.hypot(*self.read(wind_components(quantity), time, points))
        return values


def wind_components(speed: Quantity) -> list[Quantity]:
    names = [(wind.u, wind.v) for wind in WINDS if wind.speed == speed.variable]
    return [speed.model_copy(update={"variable": name}) for pair in names for name in pair]


class Analyses(Source):
    """An archive's fields by valid time."""

    def __init__(self, archive: Archive, domain: Domain) -> None:
        self._archive, self._sampler = archive, Sampler(archive, domain)
        self._fields = set(archive.fields)
        self._timeline = cache(self._find_timeline)
        # Fields mostly have the same times, and a long archive has very many.
        self._shared = cache(lambda times: times)

    def stores(self, quantity: Quantity) -> bool:
        return quantity.field in self._fields

    def times(self, quantities: Sequence[Quantity]) -> frozenset[datetime]:
        """When any of them may have a value."""
        parts = [part for one in quantities for part in (one, *wind_components(one))]
        return frozenset().union(
            *(self._timeline(one.field)[0] for one in parts if self.stores(one))
        )

    def field(self, quantity: Quantity, time: datetime) -> Values | None:
        times, step = self._timeline(quantity.field)
        parts = max(quantity.window // step, 1) if quantity.window else 1
        if any(time - part * step not in times for part in range(parts)):
            return None
        return self._sampler.read(quantity, time)

    def _find_timeline(self, field: Field) -> tuple[frozenset[datetime], timedelta]:
        times = self._archive.times([field])
        step = min((later - time for time, later in pairwise(times)), default=timedelta.max)
        return self._shared(frozenset(times)), step


class Sampler:
    """Reads an archive on a grid or at stations."""

    def __init__(self, archive: Archive, domain: Domain) -> None:
        self._archive, self._domain = archive, domain
        self._interpolation = cache(lambda grid: Interpolation(grid, domain))

    def read(
        self,
        quantity: Quantity,
        time: datetime,
        start: datetime | None = None,
        member: int | None = None,
    ) -> Values:
        on_grid = isinstance(self._domain, LatLonGrid)
        grid = self._domain if on_grid else self._archive.grid(quantity.field)
        values = self._archive.read(
            [quantity], time, grid, init_time=start, member=member, allow_missing=True
        )
        return (values if on_grid else self._interpolation(grid)(values)).ravel()


def listed(inputs: Input | Sequence[Input]) -> list[Input]:
    return [inputs] if isinstance(inputs, str | os.PathLike | xr.Dataset) else list(inputs)


def suffix_of(one: Input) -> str:
    return "" if isinstance(one, xr.Dataset) else Path(one).suffix.lower()


def peek(one: Input) -> xr.Dataset | None:
    """A NetCDF file or Zarr store, opened lazily for what an `Archive` does not tell."""
    if isinstance(one, xr.Dataset):
        return one.copy()
    if suffix_of(one) not in _ENGINES or "*" in (name := os.fspath(one)):
        return None
    if "://" not in name and not Path(name).expanduser().exists():
        raise NotFoundError(f"There is no file {name}.")
    try:
        return xr.open_dataset(
            name, engine=_ENGINES[suffix_of(one)], decode_timedelta=True, cache=False
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot open {name}: {error}") from None
