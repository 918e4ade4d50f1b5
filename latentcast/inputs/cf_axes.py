"""What the dimensions of a variable in a NetCDF file, a Zarr store or a dataset mean."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from latentcast.errors import InputError
from latentcast.regrid import SourceGrid
from latentcast.regrid.axes import Values
from latentcast.regrid.rows import rectilinear
from latentcast.variables.units import scale_between

# Each role's usual names, then its CF standard name.
_ROLES = {
    "latitude": ("latitude", "lat", "lats", "xlat", "nav_lat"),
    "longitude": ("longitude", "lon", "lons", "long", "xlong", "nav_lon"),
    "member": ("member", "number", "realization", "ensemble", "ens", "ensemble_member"),
    "level": (
        *("level", "pressure_level", "isobaricinhpa", "isobaricinpa", "plev", "lev", "levels"),
        *("levelist", "isobaric", "pressure", "air_pressure"),
    ),
    "height": ("height", "heightaboveground", "height_above_ground"),
    "hybrid": ("hybrid", "model_level", "model_level_number"),
    "lead": ("lead_time", "prediction_timedelta", "step", "leadtime", "lead", "forecast_period"),
    "init": ("init_time", "reftime", "reference_time", "forecast_reference_time"),
    "valid": ("valid_time",),
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names}
_COMPASS = {"degrees_north": "latitude", "degrees_east": "longitude"}


def role_of(name: Hashable, coordinate: xr.Variable) -> str | None:
    """What a coordinate measures. `time` is any date that is neither a start nor `valid_time`."""
    attrs = coordinate.attrs
    units = str(attrs.get("units", ""))
    standard = str(attrs.get("standard_name"))
    if standard.startswith("grid_"):
        return None
    if str(attrs.get("long_name")) == "model_level_number":
        return "hybrid"
    role = _ROLE_OF.get(str(name).lower()) or _ROLE_OF.get(standard) or _COMPASS.get(units)
    if role:
        return role
    if coordinate.dtype.kind == "M" or " since " in units or str(name).lower() == "time":
        return "time"
    return "level" if units and scale_between(units, "hPa") else None


class Horizontal(NamedTuple):
    """`arrange` takes an array whose last axes are `dims` to the order of `grid`."""

    grid: SourceGrid
    dims: tuple[Hashable, ...]
    arrange: Callable[[Values], Values]


def horizontal(latitude: xr.Variable, longitude: xr.Variable) -> Horizontal:
    if latitude.ndim == longitude.ndim == 1 and latitude.dims != longitude.dims:
        grid, rows, columns = rectilinear(latitude.values, longitude.values)
        return Horizontal(grid, latitude.dims + longitude.dims, _picker(rows, columns))
    raise InputError("its grid is not one of latitudes and longitudes")


def _picker(rows: np.ndarray, columns: np.ndarray) -> Callable[[Values], Values]:
    down, along = (
        slice(len(order)) if np.array_equal(order, np.arange(len(order))) else order
        for order in (rows, columns)
    )
    return lambda values: values[..., down, :][..., along]


def pressures(coordinate: xr.Variable) -> list[float]:
    """Levels in hPa. With no units, values above any surface pressure in hPa are in Pa."""
    values = np.atleast_1d(coordinate.values).astype(np.float64)
    units = coordinate.attrs.get("units") or ("Pa" if values.max() > 1100 else "hPa")
    scale = scale_between(str(units), "hPa")
    if scale is None:
        raise InputError(f"its levels are in {units!r}, which is not a pressure")
    if not np.all((values > 0) & (values * scale <= 1100)):
        raise InputError(f"its levels, up to {values.max():g} {units}, are not air pressures")
    return list(values * scale)
