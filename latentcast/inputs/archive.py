"""One source of weather fields, read from any mix of files and datasets."""

import glob
import os
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import reduce
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from latentcast.errors import InputError, NotFoundError
from latentcast.fields import Field, Quantity
from latentcast.grids import LatLonGrid
from latentcast.inputs.catalogue import Catalogue
from latentcast.inputs.series import to_seconds, to_time
from latentcast.regrid import regridder
from latentcast.variables import check_values, variable
from latentcast.variables.units import conversion


class Archive:
    def __init__(self, catalogue: Catalogue, name: str) -> None:
        self._catalogue, self._name = catalogue, name
        self.fields = tuple(catalogue.series)
        self.members = catalogue.members
        self.conversions: list[str] = []

    @classmethod
    def open(cls, inputs: Sequence[Any]) -> Self:
        import xarray as xr

        from latentcast.inputs.cf import DatasetReader
        from latentcast.inputs.cf_chunks import ChunkCache

        cache, series = ChunkCache(), []
        for one in inputs:
            if isinstance(one, xr.Dataset):
                series += DatasetReader(one, "a dataset", cache, False).read()[0]
                continue
            pattern = os.fspath(one) + ("/*.nc" if Path(one).is_dir() else "")
            if not (paths := sorted(glob.glob(pattern))):  # noqa: PTH207
                raise NotFoundError(f"There is no file {one}.")
            for path in paths:
                dataset = xr.open_dataset(path, decode_times=False, cache=False)
                series += DatasetReader(dataset, Path(path).name, cache, True).read()[0]
        names = [Path(one).name for one in inputs if not isinstance(one, xr.Dataset)]
        return cls(Catalogue(series), ", ".join(names) or "a dataset")

    def describe(self) -> str:
        return self._name

    def units(self, field: Field) -> str:
        return variable(field.variable, self._catalogue.series[field][0].units or "1").units

    def grid(self, field: Field) -> LatLonGrid:
        grid = self._catalogue.series[field][0].grid
        if grid.regular is None:
            raise InputError(f"{field} is not on a regular grid: {grid}.")
        return grid.regular

    def times(self, fields: Sequence[Field]) -> list[datetime]:
        times = reduce(np.intersect1d, [self._catalogue.times(field, None) for field in fields])
        return times.astype("M8[s]").tolist()

    def default_start(self, fields: Sequence[Field]) -> datetime:
        return self.times(fields)[-1]

    def availability(self, field: Field, time: datetime | None = None) -> Literal["stored"] | None:
        if time is None:
            return "stored" if field in self.fields else None
        return "stored" if self._catalogue.records(field, None, to_seconds(time)) else None

    def runs(self, fields: Sequence[Field]) -> dict[datetime, list[timedelta]]:
        line = self._catalogue.timeline(fields[0], None)
        runs: dict[datetime, list[timedelta]] = {}
        for valid, lead in zip(line.valid.tolist(), line.lead.tolist(), strict=True):
            runs.setdefault(to_time(valid - lead), []).append(timedelta(seconds=lead))
        return runs

    def read(
        self,
        quantities: Sequence[Quantity | Field],
        time: datetime,
        grid: LatLonGrid,
        *,
        init_time: datetime | None = None,
        member: int | None = None,
        allow_missing: bool = False,
    ) -> NDArray[np.float32]:
        out = np.empty((len(quantities), *grid.shape), np.float32)
        for index, quantity in enumerate(quantities):
            field = Field(quantity.variable, quantity.level)
            found = self._catalogue.records(field, member, to_seconds(time))
            found = [one for one in found if not init_time or one.init == to_seconds(init_time)]
            if len(found) != 1:
                raise InputError(f"{self._name} has {len(found)} maps of {field} at {time}.")
            series = found[0].series
            entry = variable(field.variable, series.units or "1")
            change = conversion(series.units or entry.units, entry)
            if change is None:
                raise InputError(f"Cannot convert {field} from {series.units}.")
            values = series.load(found[0].place) * change.scale + change.offset
            out[index] = regridder(series.grid, grid)[0](values, "scalar")
            check_values(field, out[index], self._name, allow_missing)
        return out
