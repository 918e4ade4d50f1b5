"""Anything that has values to compare: a forecast, an analysis, observations, a climatology."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from latentcast.fields import Quantity
from latentcast.frames import Stations
from latentcast.grids import Grid
from latentcast.inputs import Archive
from latentcast.inputs.files import short_name
from latentcast.inputs.refusals import listed
from latentcast.scores.tally import Values
from latentcast.variables import WINDS

Input = str | os.PathLike[str] | xr.Dataset
Domain = Grid | Stations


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
        self._sampler = Sampler(archive, domain)
        self._availability = cache(archive.availability)
        # Fields mostly have the same times, and a long archive has very many.
        shared = cache(lambda times: times)
        self.times = cache(lambda quantity: shared(frozenset(archive.times([quantity]))))

    def stores(self, quantity: Quantity) -> bool:
        return self._availability(quantity.field) is not None

    def field(self, quantity: Quantity, time: datetime) -> Values | None:
        return self._sampler.read(quantity, time) if time in self.times(quantity) else None


class Sampler:
    """Reads an archive on a grid, or at stations, of which those beyond its reach get NaN."""

    def __init__(self, archive: Archive, domain: Domain) -> None:
        self._archive, self._domain = archive, domain
        self._places = places = np.array(domain.latitudes), np.array(domain.longitudes)
        self._covered = cache(lambda field: archive.source_grid(field).covers(*places))

    def read(self, quantity: Quantity, time: datetime, **run: Any) -> Values:
        """`run` names a forecast's `init_time` and `member`."""
        archive, options = self._archive, {"allow_missing": True, **run}
        if isinstance(self._domain, Grid):
            return archive.read([quantity], time, self._domain, **options).ravel()
        values, covered = np.full(self._domain.shape, np.nan), self._covered(quantity.field)
        if covered.any():
            north, east = (axis[covered] for axis in self._places)
            values[covered] = archive.sample([quantity], time, north, east, **options)[0]
        return values


def as_list(inputs: Input | Sequence[Input]) -> list[Input]:
    return [inputs] if isinstance(inputs, str | os.PathLike | xr.Dataset) else list(inputs)


def suffix_of(one: Input) -> str:
    return "" if isinstance(one, xr.Dataset) else Path(short_name(os.fspath(one))).suffix.lower()


def name_of(parts: Sequence[Input]) -> str:
    """With no folder or credentials."""
    return listed(
        "the dataset" if isinstance(one, xr.Dataset) else short_name(os.fspath(one))
        for one in parts
    )
