"""The grid of a GRIB message, and the order of its values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import eccodes
import numpy as np

from latentcast.errors import InputError
from latentcast.regrid import SourceGrid
from latentcast.regrid.axes import Degrees, Values
from latentcast.regrid.curvilinear import projected
from latentcast.regrid.rows import rectilinear, reduced

MAX_POINTS = 200_000_000
_PROJECTIONS = ("lambert", "polar_stereographic", "mercator", "lambert_azimuthal_equal_area")


class GribGrid(NamedTuple):
    """`arrange` takes a message's values to the order of `grid`."""

    grid: SourceGrid
    arrange: Callable[[Values], Values]
    grid_relative: bool = False


def grib_grid(handle: Any) -> GribGrid:
    def get(key: str) -> Any:
        return eccodes.codes_get(handle, key)

    def points() -> list[Degrees]:
        return [eccodes.codes_get_array(handle, key) for key in ("latitudes", "longitudes")]

    kind = get("gridType")
    if kind == "sh":
        raise InputError("it is in spherical harmonics; retrieve it on a grid")
    if get("numberOfDataPoints") > MAX_POINTS:
        raise InputError(f"its grid has more than {MAX_POINTS:,} points")
    if kind == "reduced_gg" and (found := reduced(*points())):
        return GribGrid(found[0], lambda values: values[found[1]])
    if kind not in ("regular_ll", "regular_gg", "rotated_ll", *_PROJECTIONS):
        raise InputError(f"its kind of grid, {kind}, is not supported")

    rows, columns = get("Nj"), get("Ni")
    if rows * columns != get("numberOfDataPoints"):
        raise InputError("its grid's rows and columns do not match its number of points")
    westward, northward = get("iScansNegatively"), get("jScansPositively")
    by_column, alternating = get("jPointsAreConsecutive"), get("alternativeRowScanning")

    def unfold(values: Values) -> Values:
        lines = values.reshape((columns, rows) if by_column else (rows, columns))
        if alternating:
            lines[1::2] = lines[1::2, ::-1]
        return lines.T if by_column else lines

    first = get("latitudeOfFirstGridPointInDegrees"), get("longitudeOfFirstGridPointInDegrees")
    if kind in _PROJECTIONS:
        import pyproj

        crs = pyproj.CRS(get("projString"))
        x, y = pyproj.Proj(crs)(first[1], first[0])
        steps = ("DiInMetres", "DjInMetres") if kind == "mercator" else ("DxInMetres", "DyInMetres")
        x += np.arange(columns) * get(steps[0]) * (-1 if westward else 1)
        y += np.arange(rows) * get(steps[1]) * (1 if northward else -1)
    else:
        last = get("latitudeOfLastGridPointInDegrees")
        if rows > 1 and (last > first[0]) != bool(northward):
            raise InputError("its first and last latitudes contradict its scanning direction")
        y = np.linspace(first[0], last, rows)
        if kind == "regular_gg":
            gaussian = np.array(list(eccodes.codes_get_gaussian_latitudes(get("N"))))
            top = int(np.abs(gaussian - max(first[0], last)).argmin())
            y = gaussian[top : top + rows][:: -1 if northward else 1]
        sign = -1 if westward else 1
        span = sign * (get("longitudeOfLastGridPointInDegrees") - first[1]) % 360 or 360
        if abs(span * columns / max(columns - 1, 1) - 360) < 0.01:  # GRIB 1 rounds the last.
            span = 360 - 360 / columns
        x = first[1] + sign * np.linspace(0, span, columns)
        if kind != "rotated_ll":
            grid, pick = rectilinear(y, x)
            return GribGrid(grid, lambda values: pick(unfold(values)))
        import pyproj

        if get("angleOfRotationInDegrees"):
            raise InputError("its rotated grid is also turned about its pole")
        crs = pyproj.CRS.from_cf(
            {
                "grid_mapping_name": "rotated_latitude_longitude",
                "grid_north_pole_latitude": -get("latitudeOfSouthernPoleInDegrees"),
                "grid_north_pole_longitude": get("longitudeOfSouthernPoleInDegrees") - 180,
            }
        )
    down, along = (
        slice(None, None, -1 if northward else 1),
        slice(None, None, -1 if westward else 1),
    )
    return GribGrid(
        projected(crs, y[down], x[along]),
        lambda values: unfold(values)[down, along],
        bool(get("resolutionAndComponentFlags") & 8),  # Not every grid has `uvRelativeToGrid`.
    )
