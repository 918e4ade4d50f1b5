"""A forecast to be scored, on a grid or at points: what it holds, and what it trained on."""

import glob
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

import xarray as xr

from latentcast.errors import InputError
from latentcast.fields import Quantity
from latentcast.frames import Stations
from latentcast.inputs import Archive
from latentcast.inputs.cf_files import open_dataset
from latentcast.inputs.files import Finder
from latentcast.outputs.cf import stations_of
from latentcast.outputs.csv_reader import read_csv
from latentcast.outputs.writer import PROVENANCE_SUFFIX
from latentcast.scores.sources import Domain, Input, Sampler, Source, as_list, name_of, suffix_of
from latentcast.scores.tally import Values
from latentcast.times import parse_time


class Forecast:
    runs: dict[Quantity, dict[datetime, frozenset[timedelta]]]
    """The leads of each start."""

    def __init__(self, inputs: Input | Sequence[Input]) -> None:
        self.name = name_of(given := as_list(inputs))
        parts: list[Input] = []
        attributes, stations = [], set()
        for one in given:
            tables = _tables(one)
            for table in tables:
                columns = _columns(table)
                parts += columns
                attributes.append(_beside(table))
                stations.add(stations_of(columns[0]))
            if not tables:
                parts.append(one)
                for attrs, points in _described(one):
                    attributes.append(attrs)
                    stations.add(points)
        if len(stations) > 1:
            raise InputError(f"The files of {self.name} differ in their points. Verify each alone.")
        self._seen = self._seen_periods(attributes)
        self.states_seen = all("seen_periods" in one for one in attributes)
        self._archive = archive = Archive.open(parts)
        self.members: Sequence[int | None] = archive.members or (None,)
        self.runs = dict(self._runs())
        if not self.runs:
            raise InputError(
                f"{self.name} holds no forecast: nothing in it has a start and a later lead. "
                "Give the forecast first, and the analyses after --truth."
            )
        self._points = stations.pop()
        self.move_to(self._points or archive.grid(next(iter(self.runs)).field))

    def _runs(self) -> Iterator[tuple[Quantity, dict[datetime, frozenset[timedelta]]]]:
        # A long back-test has the same leads thousands of times over.
        shared = cache(lambda leads: leads)
        for quantity in map(self._archive.quantity, self._archive.fields):
            runs = {
                start: shared(later)
                for start, leads in self._archive.runs([quantity]).items()
                if (later := frozenset(lead for lead in leads if lead > timedelta(0)))
            }
            if runs:
                yield quantity, runs

    def _seen_periods(
        self, attributes: Sequence[Mapping[str, Any]]
    ) -> list[tuple[datetime, datetime]]:
        """The valid times that its components trained or tuned on."""
        stated = {str(one["seen_periods"]) for one in attributes if "seen_periods" in one}
        try:
            periods = [period for text in stated for period in json.loads(text)]
            return [(parse_time(first), parse_time(last)) for first, last in periods]
        except (ValueError, TypeError, InputError):
            raise InputError(
                f"The attribute seen_periods of {self.name} is not a JSON list of time pairs."
            ) from None

    def is_in(self, archive: Archive) -> bool:
        return self._archive.shares_files(archive)

    def move_to(self, domain: Domain) -> None:
        """Read on `domain` from now on."""
        if self._points and not isinstance(domain, Stations):
            raise InputError(f"{self.name} is at points, so it cannot be compared on a grid.")
        self.domain, self.sampler = domain, Sampler(self._archive, domain)

    def starts(self) -> list[datetime]:
        return sorted(set().union(*self.runs.values()))

    def leads(self, start: datetime) -> frozenset[timedelta]:
        return frozenset().union(*(runs.get(start, ()) for runs in self.runs.values()))

    def has_seen(self, start: datetime) -> bool:
        end = start + max(self.leads(start))
        return any(start <= last and end >= first for first, last in self._seen)


class Run(Source):
    """One member of one start."""

    def __init__(self, forecast: Forecast, start: datetime, member: int | None) -> None:
        self._forecast, self._start, self._member = forecast, start, member

    def stores(self, quantity: Quantity) -> bool:
        return quantity in self._forecast.runs

    def field(self, quantity: Quantity, time: datetime) -> Values | None:
        if time - self._start not in self._forecast.runs[quantity].get(self._start, ()):
            return None
        sampler = self._forecast.sampler
        return sampler.read(quantity, time, init_time=self._start, member=self._member)


def _tables(one: Input) -> list[Path]:
    """The CSV files that a path or a pattern names."""
    if isinstance(one, xr.Dataset) or suffix_of(one) != ".csv":
        return []
    path = Path(one).expanduser()
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path)))) or [path]  # noqa: PTH207


def _columns(path: Path) -> list[xr.Dataset]:
    try:
        return [array.sortby("station").to_dataset() for array in read_csv(path)]
    except (KeyError, ValueError):
        raise InputError(
            f"{path} is not a forecast as `latentcast forecast` wrote it. Give the original file, "
            "and any observations after --truth."
        ) from None


def _described(one: Input) -> Iterator[tuple[Mapping[str, Any], Stations | None]]:
    """The attributes and points of each file, since each may have trained on other dates."""
    if isinstance(one, xr.Dataset):
        yield one.attrs, stations_of(one)
        return
    finder = Finder()
    for file in finder.find(os.fspath(one)):
        if file.format == "grib":
            yield _beside(Path(file.path)) if file.is_local else {}, None
        else:
            with open_dataset(file) as dataset:
                yield dataset.attrs, stations_of(dataset)


def _beside(output: Path) -> Mapping[str, Any]:
    """The attributes of a GRIB or CSV output, which are in a file of their own."""
    if not (path := Path(f"{output}{PROVENANCE_SUFFIX}")).exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{path} is not a forecast's record. Restore or remove it.") from None
