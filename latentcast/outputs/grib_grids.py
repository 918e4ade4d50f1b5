"""GRIB2's description of a grid. Its flags say that winds point east and north."""

import math

from latentcast.grids import Grid, LatLonGrid, ProjectedGrid
from latentcast.projection import Projection

Keys = dict[str, int | float]

_EARTH_RELATIVE = 48  # Flag table 3.3: both increments are given, and winds do not follow the grid.
_NORTHWARD = 64  # Flag table 3.4.


def runs_upward(grid: Grid) -> bool:
    """Whether the last row is written first. Many decoders assume so for a map in metres."""
    return isinstance(grid, ProjectedGrid) and not grid.projection.is_rotated


def grid_keys(grid: Grid) -> Keys:
    """In the order in which they must be set."""
    if isinstance(grid, LatLonGrid):
        ends = grid.north, grid.latitudes[-1], grid.west, grid.longitudes[-1]
        return {"shapeOfTheEarth": 6} | _in_degrees(grid, *ends, *grid.spacing)
    if runs_upward(grid):
        return _in_metres(grid)
    return {
        "gridDefinitionTemplateNumber": 1,
        **_earth(grid.projection),
        **_in_degrees(grid, grid.top, grid.y[-1], grid.left, grid.x[-1], grid.y_step, grid.x_step),
        "resolutionAndComponentFlags": _EARTH_RELATIVE,
        "latitudeOfSouthernPole": _micro(-grid.projection.latitude),
        "longitudeOfSouthernPole": _micro((grid.projection.longitude + 180) % 360),
    }


def _in_degrees(
    grid: Grid, top: float, bottom: float, left: float, right: float, down: float, along: float
) -> Keys:
    return {
        "Ni": grid.columns,
        "Nj": grid.rows,
        "latitudeOfFirstGridPoint": _micro(top),
        "latitudeOfLastGridPoint": _micro(bottom),
        "longitudeOfFirstGridPoint": _micro(left % 360),
        "longitudeOfLastGridPoint": _micro(right % 360),
        "iDirectionIncrement": _micro(along),
        "jDirectionIncrement": _micro(down),
    }


def _in_metres(grid: ProjectedGrid) -> Keys:
    """Templates 3.30 and 3.20, whose steps are in millimetres at the latitude `LaD`."""
    projection = grid.projection
    latitude, longitude = map(float, grid.place(grid.rows - 1, 0))
    true_at = (*projection.parallels, projection.latitude)[0]
    pole = math.copysign(90, sum(projection.parallels) or projection.latitude)
    keys: Keys = {
        "gridDefinitionTemplateNumber": 30 if projection.is_conic else 20,
        **_earth(projection),
        "Nx": grid.columns,
        "Ny": grid.rows,
        "latitudeOfFirstGridPoint": _micro(latitude),
        "longitudeOfFirstGridPoint": _micro(longitude % 360),
        "resolutionAndComponentFlags": _EARTH_RELATIVE,
        "LaD": _micro(true_at),
        "LoV" if projection.is_conic else "orientationOfTheGrid": _micro(
            projection.longitude % 360
        ),
        "Dx": round(1e3 * grid.x_step / projection.scale),
        "Dy": round(1e3 * grid.y_step / projection.scale),
        "projectionCentreFlag": 0 if pole > 0 else 128,
        "scanningMode": _NORTHWARD,
    }
    if projection.is_conic:
        keys |= zip(("Latin1", "Latin2"), map(_micro, projection.parallels), strict=True)
        keys |= {"latitudeOfSouthernPole": _micro(-90), "longitudeOfSouthernPole": 0}
    return keys


def _earth(projection: Projection) -> Keys:
    """Code table 3.2, with lengths in centimetres."""
    major, minor = projection.semi_major_axis, projection.semi_minor_axis
    lengths = {"EarthMajorAxis": major, "EarthMinorAxis": minor}
    if major == minor:
        lengths = {"RadiusOfSphericalEarth": major}
    keys: Keys = {"shapeOfTheEarth": 1 if major == minor else 7}
    for name, metres in lengths.items():
        keys |= {f"scaleFactorOf{name}": 2, f"scaledValueOf{name}": round(100 * metres)}
    return keys


def _micro(degrees: float) -> int:
    return round(degrees * 1e6)
