"""An input as one lazy xarray dataset, under our names, units and axis order."""

from collections.abc import Hashable, Sequence
from datetime import timedelta
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.core import indexing

from latentcast.errors import InputError
from latentcast.fields import Field
from latentcast.grids import ProjectedGrid
from latentcast.inputs.archive import Archive
from latentcast.inputs.cf_names import CELL_METHODS
from latentcast.inputs.moment import Moment
from latentcast.inputs.naming import wind_pair
from latentcast.inputs.opening import Input
from latentcast.inputs.series import UNSTATED, Seconds
from latentcast.projection import GRID_MAPPING
from latentcast.regrid import SourceGrid
from latentcast.regrid.points import Points
from latentcast.regrid.rows import Rectilinear
from latentcast.times import format_duration

_NO_MAP = np.iinfo(np.int64).min
_MAX_STEPS = 50_000_000


def open_analysis(*inputs: Input) -> xr.Dataset:
    """Open paths, globs, folders, URLs and datasets as one dataset. Values are read on demand.

    Analyses lie along `time`, and forecasts along `init_time` and `lead_time`; then come `member`,
    `level` in hPa, and the input's own grid. Winds point east and north. Where a variable lacks a
    time or a level that another has, it is NaN.
    """
    pieces = [each for one in inputs for each in (one if isinstance(one, list | tuple) else [one])]
    return _Builder(Archive.open(pieces)).dataset()


class _Steps(NamedTuple):
    """The dataset's time axes. With no `leads`, `times` are valid times, and otherwise starts."""

    times: Seconds
    leads: Seconds | None

    @property
    def axes(self) -> dict[str, Seconds]:
        if self.leads is None:
            return {"time": self.times}
        return {"init_time": self.times, "lead_time": self.leads}


class _Maps(xr.backends.BackendArray):
    """One variable. `axes` gives the values along each dimension before the grid's."""

    def __init__(
        self, archive: Archive, name: str, axes: dict[str, Any], grid: SourceGrid, any_time: int
    ) -> None:
        self._archive, self._name, self._axes, self._any_time = archive, name, axes, any_time
        self.shape = (*map(len, axes.values()), *grid.shape)
        self.dtype = np.dtype(np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Maps":
        return self  # It never changes, and open files cannot be copied.

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        picks = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        out = np.full([pick.size for pick in picks], np.nan, np.float32)
        count = len(self._axes)
        for index in np.ndindex(out.shape[:count]):
            along = zip(self._axes.items(), picks, index, strict=False)
            values = self._map({dim: axis[pick.flat[i]] for (dim, axis), pick, i in along})
            if values is not None:
                out[index] = values[np.ix_(*map(np.ravel, picks[count:]))]
        return out.reshape([size for pick in picks for size in pick.shape])

    def _map(self, at: dict[str, Any]) -> np.ndarray | None:
        init = int(at["init_time"]) if "init_time" in at else None
        valid = int(at.get("time", self._any_time) if init is None else init + at["lead_time"])
        moment = Moment(self._archive.catalogue, valid, init, at.get("member"))
        field = Field(self._name, at.get("level"))
        return moment.stored(field).values if moment.candidates(field) else None


class _Builder:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._catalogue = archive, archive.catalogue
        self._member = archive.members[0] if archive.members else None
        self._levels = sorted({field.level for field in archive.fields if field.level is not None})
        self._steps = self._find_steps()
        self._grids: dict[SourceGrid, tuple[str, ...]] = {}
        self._coordinates: dict[Hashable, Any] = {}

    def _find_steps(self) -> _Steps:
        changing = [each for each in self._archive.fields if not self._catalogue.is_static(each)]
        # Fields that share their times give the very same arrays.
        lines = {
            id(line.valid): line
            for field, member in product(changing, self._archive.members or (None,))
            if len((line := self._catalogue.timeline(field, member)).valid)
        }.values()

        def union(arrays: list[Seconds]) -> Seconds:
            return np.unique(np.concatenate([np.zeros(0, np.int64), *arrays]))

        # Totals beside an analysis come from short forecasts, and do not make it one.
        ahead = np.concatenate([[], *(line.lead[line.window == 0] for line in lines)])
        if not (ahead.any() if len(ahead) else any(line.lead.any() for line in lines)):
            return _Steps(union([line.valid for line in lines]), None)
        starts, leads = union([x.valid - x.lead for x in lines]), union([x.lead for x in lines])
        if len(starts) * len(leads) > _MAX_STEPS:
            raise InputError(f"{self._catalogue.name} has too many starts and leads. Open fewer.")
        return _Steps(starts, leads)

    def dataset(self) -> xr.Dataset:
        groups: dict[tuple[str, bool], list[Field]] = {}
        for field in self._archive.fields:
            groups.setdefault((field.variable, field.level is not None), []).append(field)
        variables = {}
        for (name, on_levels), fields in groups.items():
            shares_name = not on_levels and (name, True) in groups
            key = "geopotential_at_surface" if name == "z" else f"{name}_single_level"
            key = key if shares_name else name
            variables[key] = self._variable(key, fields)
        return xr.Dataset(variables, self._coordinates, {"source": self._archive.describe()})

    def _variable(self, key: str, fields: Sequence[Field]) -> xr.Variable:
        stored = [one for field in fields for one in self._catalogue.series[field]]
        first, grid = fields[0], stored[0].grid
        if any(one.grid != grid for one in stored):
            raise InputError(f"{self._catalogue.name} has {key} on two grids. Open them apart.")
        about = self._catalogue.variable(first)
        attrs: dict[str, Any] = {"long_name": about.long_name, "units": about.units}
        if pair := wind_pair(first):
            attrs["standard_name"] = "eastward_wind" if first == pair[0] else "northward_wind"
        elif about.standard_name:
            attrs["standard_name"] = about.standard_name
        if reduction := stored[0].reduction:
            method = next(word for word, each in CELL_METHODS.items() if each == reduction)
            attrs["cell_methods"] = f"time: {method}"

        axes: dict[str, Any] = {}
        if not self._catalogue.is_static(first):
            if not stored[0].timeline:
                raise InputError(f"{key} in {self._catalogue.name} has no time. Give it one.")
            axes |= self._time_axes()
            if (window := self._windows(key, fields)) != "0h":
                attrs["window"] = window
            if any(one.member is not None for one in stored):
                axes["member"] = self._coordinates["member"] = list(self._archive.members)
        if first.level is not None:
            axes["level"] = self._levels
            self._coordinates["level"] = ("level", self._levels, {"units": "hPa"})
            if len(fields) < len(self._levels):
                attrs["stored_levels"] = [field.level for field in fields]
        any_time = int(self._steps.times[-1]) if len(self._steps.times) else 0
        maps = _Maps(self._archive, first.variable, axes, grid, any_time)
        # As `xarray.open_dataset` does, so that values are kept once loaded, and can be changed.
        lazy: Any = indexing.LazilyIndexedArray(maps)
        lazy = indexing.CopyOnWriteArray(lazy)
        lazy = indexing.MemoryCachedArray(lazy)
        plane = self._plane(grid)
        if isinstance(grid.regular, ProjectedGrid):
            attrs["grid_mapping"] = self._projection(grid.regular, plane)
        return xr.Variable((*axes, *plane), lazy, attrs)

    def _projection(self, grid: ProjectedGrid, dims: tuple[str, ...]) -> str:
        """Add the grid's axes and mapping to the coordinates, and give the mapping's name."""
        for dim, values in zip(dims, (grid.y, grid.x), strict=True):
            self._coordinates[dim] = (dim, values, grid.projection.cf_axis(dim[0]))
        name = GRID_MAPPING + dims[0].removeprefix("y")
        self._coordinates[name] = ((), np.int32(0), grid.projection.to_cf())
        return name

    def _time_axes(self) -> dict[str, Seconds]:
        times, leads = self._steps
        if leads is None:
            self._coordinates["time"] = times.view("M8[s]")
        elif "valid_time" not in self._coordinates:
            self._coordinates |= {
                "init_time": times.view("M8[s]"),
                "lead_time": leads.view("m8[s]"),
                "valid_time": (tuple(self._steps.axes), (times[:, None] + leads).view("M8[s]")),
            }
        return self._steps.axes

    def _windows(self, key: str, fields: Sequence[Field]) -> str:
        """The period that each map covers or, if that varies, the name of a coordinate of them."""
        axes = self._steps.axes
        windows = np.full([len(axis) for axis in axes.values()], np.iinfo(np.int64).max)
        lines = (self._catalogue.timeline(field, self._member) for field in fields)
        is_total = any(one.reduction for one in self._catalogue.series[fields[0]])
        for line in {id(line.valid): line for line in lines}.values():
            places = (line.valid,) if len(axes) == 1 else (line.valid - line.lead, line.lead)
            real = (line.window != 0) | (not is_total)
            at = tuple(x.searchsorted(y[real]) for x, y in zip(axes.values(), places, strict=True))
            np.minimum.at(windows, at, line.window[real])
        windows[windows == np.iinfo(np.int64).max] = _NO_MAP
        if windows.min() == windows.max() > UNSTATED:
            return format_duration(timedelta(seconds=int(windows.min())))
        self._coordinates[f"{key}_window"] = (tuple(axes), windows.view("m8[s]"))
        return f"{key}_window"

    def _plane(self, grid: SourceGrid) -> tuple[str, ...]:
        """The grid's dimensions. Those of a second grid end in `_2`."""
        if grid not in self._grids:
            end = f"_{len(self._grids) + 1}" if self._grids else ""
            if isinstance(grid, Rectilinear):
                names = ["latitude", "longitude"]
            else:
                names = ["station"] if isinstance(grid, Points) else ["y", "x"]
                names = ["point"] if len(grid.shape) < len(names) else names
            dims = self._grids[grid] = tuple(name + end for name in names)
            for name, values, units in (
                ("latitude", grid.latitudes, "degrees_north"),
                ("longitude", grid.longitudes, "degrees_east"),
            ):
                own = (name + end,) if isinstance(grid, Rectilinear) else dims
                self._coordinates[name + end] = (
                    own,
                    values,
                    {"standard_name": name, "units": units},
                )
        return self._grids[grid]
