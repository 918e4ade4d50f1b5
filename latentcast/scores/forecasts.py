"""A forecast to be scored, on a grid or at points: what it holds, and what it trained on."""

import glob
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from latentcast.errors import InputError
from latentcast.fields import Field, Quantity
from latentcast.frames import Stations
from latentcast.inputs import Archive
from latentcast.outputs.writer import PROVENANCE_SUFFIX
from latentcast.scores.point_files import read_points, stations_of
from latentcast.scores.sites import Sites
from latentcast.scores.sources import Domain, Input, Sampler, Source, listed, peek, suffix_of
from latentcast.scores.tally import Values
from latentcast.times import parse_duration, parse_time
from latentcast.variables import variable

Runs = dict[datetime, frozenset[timedelta]]
"""The leads of each start."""

_PARTS = (".nc", ".nc4", ".zarr", ".grib2", ".grb2", ".grib", ".csv")


class Forecast(ABC):
    name: str
    domain: Domain
    members: Sequence[int | None]
    runs: dict[Quantity, Runs]
    seen_periods: list[tuple[datetime, datetime]] | None
    """The valid times that its components trained or tuned on; None if it does not say."""

    @abstractmethod
    def move_to(self, domain: Domain) -> None:
        """Read on `domain` from now on."""

    @abstractmethod
    def field(
        self, quantity: Quantity, start: datetime, lead: timedelta, member: int | None
    ) -> Values: ...

    def leads(self, start: datetime) -> frozenset[timedelta]:
        return frozenset().union(*(runs.get(start, ()) for runs in self.runs.values()))

    def starts(self) -> list[datetime]:
        return sorted(set().union(*self.runs.values()))

    def has_seen(self, start: datetime) -> bool:
        end = start + max(self.leads(start))
        return any(start <= last and end >= first for first, last in self.seen_periods or ())


class Run(Source):
    """One member of one start."""

    def __init__(self, forecast: Forecast, start: datetime, member: int | None) -> None:
        self._forecast, self._start, self._member = forecast, start, member

    def stores(self, quantity: Quantity) -> bool:
        return quantity in self._forecast.runs

    def field(self, quantity: Quantity, time: datetime) -> Values | None:
        lead = time - self._start
        if lead not in self._forecast.runs[quantity].get(self._start, ()):
            return None
        return self._forecast.field(quantity, self._start, lead, self._member)


def open_forecast(inputs: Input | Sequence[Input]) -> Forecast:
    parts = [part for one in listed(inputs) for part in _expanded(one)]
    attributes, windows, at_points = [], {}, []
    for part in parts:
        dataset = read_points(Path(os.fspath(part))) if suffix_of(part) == ".csv" else peek(part)  # type: ignore[arg-type]
        if dataset is None:
            attributes.append(_beside(part))
            continue
        attributes.append(dataset.attrs or _beside(part))
        windows |= {name: array.attrs.get("window") for name, array in dataset.data_vars.items()}
        if "station" in dataset.coords:
            at_points.append(dataset)
        elif not isinstance(part, xr.Dataset):
            dataset.close()
    forecast: Forecast
    if at_points:
        names = ["a dataset" if isinstance(one, xr.Dataset) else Path(one).name for one in parts]
        name = names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
        if len(at_points) < len(parts):
            raise InputError(f"{name} mixes grids and points. Verify each kind on its own.")
        forecast = _AtPoints(at_points, name)
    else:
        forecast = _OnGrid(Archive.open(parts), windows)
    forecast.seen_periods = _seen_periods(attributes, forecast.name)
    return forecast


def _expanded(one: Input) -> list[Input]:
    """The files of a folder or a pattern, since each may have trained on other dates."""
    if isinstance(one, xr.Dataset) or "://" in os.fspath(one):
        return [one]
    path = Path(one).expanduser()
    if path.is_dir() and suffix_of(path) != ".zarr":
        found = [part for part in path.iterdir() if suffix_of(part) in _PARTS]
    else:
        found = [] if path.exists() else list(map(Path, glob.glob(str(path))))  # noqa: PTH207
    found = [part for part in found if not part.name.endswith(PROVENANCE_SUFFIX)]
    return [*sorted(found)] or [path]


def _beside(part: Input) -> Mapping[str, Any]:
    """The attributes of a GRIB or CSV output, which are in a file of their own."""
    if isinstance(part, xr.Dataset) or not (path := Path(f"{part}{PROVENANCE_SUFFIX}")).exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{path} is not a forecast's record. Restore or remove it.") from None


def _seen_periods(
    attributes: Sequence[Mapping[str, Any]], name: str
) -> list[tuple[datetime, datetime]] | None:
    stated = {str(one["seen_periods"]) for one in attributes if "seen_periods" in one}
    try:
        periods = [period for text in stated for period in json.loads(text)]
        seen = [(parse_time(first), parse_time(last)) for first, last in periods]
    except (ValueError, TypeError, InputError):
        raise InputError(
            f"The attribute seen_periods of {name} is not a JSON list of [first, last] times."
        ) from None
    return seen if stated else None


class _OnGrid(Forecast):
    def __init__(self, archive: Archive, windows: Mapping[Any, str | None]) -> None:
        self._archive, self.name = archive, archive.describe()
        self.members = archive.members or (None,)
        # A long back-test has the same leads thousands of times over.
        shared = cache(lambda leads: leads)
        self.runs = {}
        for field in archive.fields:
            runs = {
                start: shared(later)
                for start, leads in archive.runs([field]).items()
                if (later := frozenset(lead for lead in leads if lead > timedelta(0)))
            }
            if runs:
                quantity = Quantity(
                    variable=field.variable, level=field.level, units=archive.units(field)
                )
                self.runs[_with_window(quantity, windows.get(field.variable), runs)] = runs
        if not self.runs:
            raise InputError(
                f"{self.name} holds no forecast: nothing in it has a start and a later lead. "
                "Give the forecast first, and the analyses after --truth."
            )
        self.move_to(archive.grid(next(iter(self.runs)).field))

    def move_to(self, domain: Domain) -> None:
        self.domain, self._sampler = domain, Sampler(self._archive, domain)

    def field(
        self, quantity: Quantity, start: datetime, lead: timedelta, member: int | None
    ) -> Values:
        return self._sampler.read(quantity, start + lead, start, member)


class _AtPoints(Forecast):
    def __init__(self, datasets: Sequence[xr.Dataset], name: str) -> None:
        self.name, self.runs = name, {}
        self._arrays: dict[tuple[Quantity, datetime], xr.DataArray] = {}
        self._stations = stations_of(datasets[0], name)
        for dataset in datasets:
            if stations_of(dataset, name) != self._stations:
                raise InputError(
                    f"The files of {name} are for different points. Verify each alone."
                )
            # Selecting one start or one station leaves a coordinate with no dimension.
            scalar = [
                axis for axis in ("init_time", "lead_time", "station") if axis not in dataset.dims
            ]
            self._add(dataset.expand_dims(scalar) if scalar else dataset)
        self.members = (
            datasets[0].member.values.ravel().tolist() if "member" in datasets[0] else [None]
        )
        self.move_to(self._stations)

    def _add(self, dataset: xr.Dataset) -> None:
        leads = frozenset(dataset.lead_time.values.astype("m8[s]").tolist())
        runs = dict.fromkeys(dataset.init_time.values.astype("M8[s]").tolist(), leads)
        for name, array in dataset.data_vars.items():
            if "station" not in array.dims or array.dtype.kind != "f":
                continue
            field = Field.parse(str(name))
            units = variable(field.variable, array.attrs.get("units", "1")).units
            if array.attrs.get("units", units) != units:
                raise InputError(f"{name} in {self.name} is not in {units}. Convert it back.")
            on_levels = "level" in array.coords and variable(field.variable, units).on_levels
            for level in (
                array.level.values.ravel().tolist()
                if on_levels or "level" in array.dims
                else [field.level]
            ):
                quantity = Quantity(variable=field.variable, level=level, units=units)
                quantity = _with_window(quantity, array.attrs.get("window"), runs)
                if runs.keys() & self.runs.setdefault(quantity, {}):
                    raise InputError(f"{self.name} holds a start twice. Give each only once.")
                self.runs[quantity] |= runs
                self._arrays |= {(quantity, start): array for start in runs}

    def move_to(self, domain: Domain) -> None:
        if not isinstance(domain, Stations):
            raise InputError(f"{self.name} is at points, so it cannot be compared on a grid.")
        self.domain, self._order = domain, Sites(self._stations).positions(domain)

    def field(
        self, quantity: Quantity, start: datetime, lead: timedelta, member: int | None
    ) -> Values:
        array = self._arrays[quantity, start]
        labels = {"init_time": start, "lead_time": lead, "level": quantity.level, "member": member}
        values = array.sel({dim: labels[str(dim)] for dim in array.dims if dim != "station"}).values
        return np.append(values, np.nan)[self._order]


def _with_window(quantity: Quantity, window: str | None, runs: Runs) -> Quantity:
    """Where the file states no window, a total or an extreme covers the time between leads."""
    reduction = variable(quantity.variable, quantity.units).reduction
    if not reduction:
        return quantity
    steps: Iterator[timedelta] = (
        later - lead for leads in set(runs.values()) for lead, later in pairwise(sorted(leads))
    )
    length = (
        parse_duration(window) if window else max(steps, default=min(next(iter(runs.values()))))
    )
    return quantity.model_copy(update={"window": length, "reduction": reduction})
