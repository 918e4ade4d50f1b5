"""The series in an xarray dataset, whether it came from NetCDF, Zarr or the user."""

import re
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from itertools import product

import numpy as np
import xarray as xr

from latentcast.errors import InputError
from latentcast.fields import Field, Reduction
from latentcast.inputs.cf_axes import Horizontal, horizontal, pressures, role_of
from latentcast.inputs.cf_chunks import ChunkCache, MapReader
from latentcast.inputs.cf_times import Clock, clock
from latentcast.inputs.naming import field_of, our_name
from latentcast.inputs.series import UNSTATED, Series, Timeline
from latentcast.regrid.axes import Values
from latentcast.variables import VARIABLES

_REDUCTIONS: dict[str, Reduction] = {
    **dict.fromkeys(("sum", "accum"), "sum"),
    **dict.fromkeys(("mean", "avg"), "mean"),
    **dict.fromkeys(("minimum", "min"), "min"),
    **dict.fromkeys(("maximum", "max"), "max"),
}
_TIME_ROLES = ("time", "init", "lead", "valid")
Position = dict[Hashable, int]


class DatasetReader:
    """`owned` says that the dataset is a file which may be closed between reads."""

    def __init__(self, dataset: xr.Dataset, name: str, cache: ChunkCache, owned: bool) -> None:
        self._dataset, self._name, self._cache, self._owned = dataset, name, cache, owned
        self._roles = {
            key: role
            for key, variable in dataset.variables.items()
            if (role := role_of(key, variable))
            and (key in dataset.coords or role in ("latitude", "longitude"))
        }
        # Variables on the same coordinates share these, which may be a million times long.
        self._planes: dict[Hashable, Horizontal] = {}
        self._clocks: dict[Hashable, Clock | None] = {}
        self._timelines: dict[Hashable, Timeline] = {}

    def read(self) -> tuple[list[Series], dict[str, str]]:
        """The series, and why each variable that gave none was left out."""
        series, skipped = [], {}
        for key in self._dataset.data_vars:
            variable = self._dataset.variables[key]
            if key in self._roles or variable.dtype.kind not in "fiub" or not variable.size:
                continue
            try:
                series += list(self._series(str(key), variable))
            except InputError as error:
                skipped[our_name(str(key), None) or str(key)] = f"{key} in {self._name}: {error}"
        return series, skipped

    def _coordinates(self, variable: xr.Variable) -> dict[str, Hashable]:
        """The name of the variable's coordinate in each role."""
        own = str(variable.encoding.get("coordinates", variable.attrs.get("coordinates"))).split()
        fitting = [
            key for key in self._roles if {*self._dataset.variables[key].dims} <= {*variable.dims}
        ]
        # xarray hangs every scalar coordinate on every variable, so its own ones come last and win.
        fitting.sort(key=lambda key: (key in variable.dims, key in own))
        return {self._roles[key]: key for key in fitting}

    def _series(self, key: str, variable: xr.Variable) -> Iterator[Series]:
        names = self._coordinates(variable)
        roles = {role: self._dataset.variables[name] for role, name in names.items()}
        if "latitude" not in roles or "longitude" not in roles:
            if our_name(key, None):
                raise InputError("it has no latitudes and longitudes")
            return
        place = (names["latitude"], names["longitude"])
        if place not in self._planes:
            self._planes[place] = horizontal(roles["latitude"], roles["longitude"])
        plane = self._planes[place]
        when = tuple(names.get(role) for role in _TIME_ROLES)
        if when not in self._clocks:
            self._clocks[when] = clock(self._dataset, roles)
        times = self._clocks[when]

        units = str(variable.attrs.get("units", "")).strip() or None
        name, surface, window = _parse_name(key, variable.attrs, units)
        fields = _fields(name, units, surface, variable, roles)
        members = _members(roles.get("member"))
        # The old CDS spreads final and preliminary ERA5 over `expver`, each NaN where the other is.
        versions = variable.sizes.get("expver", 1)
        understood = {*plane.dims, *fields[0][1], *members[0][1], *(times.dims if times else ())}
        for dim, size in variable.sizes.items():
            if size > 1 and dim not in understood and dim != "expver":
                raise InputError(f"its dimension {dim} is not a time, a level or a member")

        reduction = _reduction(fields[0][0], variable.attrs)
        assumption = None
        if window is None and not (reduction and times and times.bounds is not None):
            window = UNSTATED if reduction else 0
            if reduction and self._is_era5(plane, members, times):
                window, assumption = 3600, "taken to cover one hour, as in ERA5"
        if times and (when, window) not in self._timelines:
            self._timelines[when, window] = times.timeline(window)
        file = self._dataset if self._owned else None
        reader = MapReader(variable, plane, self._cache, file, f"{key} in {self._name}")
        sizes = {dim: variable.sizes[dim] for dim in times.dims} if times else {}
        for (field, level), (member, number) in product(fields, members):
            yield Series(
                field,
                member,
                units,
                reduction,
                plane.grid,
                self._timelines.get((when, window)),
                partial(_load, reader, level | number, sizes, times, versions),
                assumption=assumption,
            )

    def _is_era5(self, plane: Horizontal, members: list, times: Clock | None) -> bool:
        """Whether this is hourly ERA5 from the CDS or ARCO, whose files state no windows.

        ERA5-Land (at 0.1°), the ensemble and the monthly means look alike, but sum differently.
        """
        attrs, grid = self._dataset.attrs, plane.grid.regular
        history = str(attrs.get("history", ""))
        marked = "expver" in self._dataset.variables or "valid_time_start" in attrs
        return bool(
            (marked or "adaptor.mars" in history)
            and not re.search(r"mod[ae]|mnth|enda", history)
            and len(members) == 1
            and grid
            and grid.latitude_step > 0.2
            and times
            and not times.lead.any()
            and not (len(times.valid) > 1 and np.diff(times.valid).min() >= 28 * 86400)
        )


def _load(
    reader: MapReader,
    position: Position,
    sizes: Mapping[Hashable, int],
    times: Clock | None,
    versions: int,
    place: int,
) -> Values:
    if times and sizes:
        indices = np.unravel_index(times.places[place], tuple(sizes.values()))
        position = position | dict(zip(sizes, map(int, indices), strict=True))
    values = reader.read(position)
    for version in range(1, versions):
        values = np.where(np.isnan(values), reader.read(position | {"expver": version}), values)
    return values


def _parse_name(key: str, attrs: Mapping, units: str | None) -> tuple[str, str | None, int | None]:
    """A variable's own name, and the surface and window in seconds that its metadata give."""
    if "short_name" in attrs and isinstance(attrs.get("level"), str) and "_" in key:
        return key.partition("_")[0], _wgrib2_surface(attrs["level"]), None
    # WeatherBench 2 writes total_precipitation_6hr.
    match = re.fullmatch(r"(.+)_(\d{1,4})hr?", key)
    if match and (ours := our_name(match[1], units)) and VARIABLES[ours].reduction:
        return ours, None, int(match[2]) * 3600
    standard = str(attrs.get("standard_name"))
    # A standard name does not tell one reduction to sea level from another.
    if not our_name(key, units) and our_name(standard, units) and "mslet" not in key.lower():
        return standard, None, None
    return key, None, None


def _wgrib2_surface(level: str) -> str:
    if match := re.fullmatch(r"([\d.]+) (m above ground|mb|hybrid level)", level):
        return {"m above ground": "{}m", "mb": "{}mb", "hybrid level": "hybrid{}"}[match[2]].format(
            match[1]
        )
    if level.startswith("entire atmosphere"):
        return "atmosphere"
    return "meanSea" if level == "mean sea level" else re.sub(r"\W", "", level)


def _fields(
    name: str,
    units: str | None,
    surface: str | None,
    variable: xr.Variable,
    roles: Mapping[str, xr.Variable],
) -> list[tuple[Field, Position]]:
    """The variable's fields, and where along its vertical dimension each lies."""
    if surface and (match := re.fullmatch(r"([\d.]+)mb", surface)):
        return [(field_of(name, units, float(match[1]), None), {})]
    ours = our_name(name, units)
    kind = str(variable.attrs.get("GRIB_typeOfLevel", ""))
    single = (ours and not VARIABLES[ours].on_levels) or "surface" in name.lower() or "orog" in name
    vertical = [role for role in ("level", "hybrid", "height") if role in roles]
    for role in sorted(vertical, key=lambda role: not roles[role].ndim):
        axis = roles[role]
        # A scalar level may be left over from a selection among the dataset's other variables.
        if not axis.ndim and (single or kind == "surface" or (role == "height" and not ours)):
            continue
        if axis.ndim > 1:
            raise InputError("its levels differ from place to place")
        if role == "level":
            found = [field_of(name, units, level, None) for level in pressures(axis)]
        else:
            label = "hybrid{:g}" if role == "hybrid" else "{:g}m"
            found = [field_of(name, units, None, label.format(x)) for x in np.ravel(axis.values)]
        return [(field, dict.fromkeys(axis.dims, index)) for index, field in enumerate(found)]
    if kind and ours and VARIABLES[ours].on_levels and not kind.startswith("isobaric"):
        surface = kind
    return [(field_of(name, units, None, surface), {})]


def _members(axis: xr.Variable | None) -> list[tuple[int | None, Position]]:
    # The CDS labels ERA5, which is no ensemble, with a scalar member 0.
    if axis is None or (not axis.ndim and axis.values == 0):
        return [(None, {})]
    numbers = np.ravel(axis.values) if axis.dtype.kind in "fiu" else range(axis.size)
    return [(int(number), dict.fromkeys(axis.dims, i)) for i, number in enumerate(numbers)]


def _reduction(field: Field, attrs: Mapping) -> Reduction | None:
    if field.variable in VARIABLES:
        return VARIABLES[field.variable].reduction
    method = re.search(r"time: (\w+)", str(attrs.get("cell_methods")))
    return _REDUCTIONS.get(method[1] if method else str(attrs.get("GRIB_stepType")))
