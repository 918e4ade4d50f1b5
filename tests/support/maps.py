"""Small projected grids, and weather on them as a weather service would store it."""

import numpy as np
import pyproj
import xarray as xr

from latentcast.grids import ProjectedGrid
from latentcast.projection import Projection
from tests.support import tiny

_WGS84 = {"semi_major_axis": 6378137.0, "semi_minor_axis": 6356752.314245}


def _grid(step, top=8.5, left=-11.5, **projection):
    return ProjectedGrid(
        projection=Projection(**projection),
        top=top * step,
        left=left * step,
        y_step=step,
        x_step=step,
        rows=18,
        columns=24,
    )


_CONE, _POLAR = {"name": "lambert_conformal_conic"}, {"name": "polar_stereographic"}
LAMBERT = _grid(2e5, **_CONE, latitude=50, longitude=5, parallels=(40, 60))
GRIDS = {
    "lambert": LAMBERT,
    "southern cone": _grid(
        1e5, **_CONE, latitude=-41, longitude=173, parallels=(-35, -35), false_easting=3e5, **_WGS84
    ),
    "arctic": _grid(2e5, **_POLAR, latitude=90, longitude=-45, parallels=(70,)),
    "antarctic": _grid(1e5, top=25, **_POLAR, latitude=-90, longitude=100, scale=0.97),
    "rotated": _grid(1.5, name="rotated_latitude_longitude", latitude=40, longitude=-170),
}


def points(grid):
    """Latitudes and longitudes by pyproj's reading of the CF attributes, not by our own."""
    crs = pyproj.CRS.from_cf(grid.projection.to_cf())
    earth = crs.source_crs if crs.is_derived else crs.geodetic_crs
    to_earth = pyproj.Transformer.from_crs(crs, earth, always_xy=True)
    return to_earth.transform(*np.meshgrid(grid.x, grid.y))[::-1]


def low(latitudes, longitudes, centre):
    """Pressure in Pa with one deep low."""
    east = ((longitudes - centre[1] + 180) % 360 - 180) * np.cos(np.deg2rad(centre[0]))
    return 101_500 - 4000 * np.exp(-((latitudes - centre[0]) ** 2 + east**2) / 30)


def stored(grid, fields, times):
    """`fields` are `(time, y, x)` with their attributes. The file's y rises, and is in km."""
    attrs = {axis: grid.projection.cf_axis(axis) | {"units": "km"} for axis in "yx"}
    steps = np.datetime64(tiny.START, "ns") + np.arange(times) * np.timedelta64(6, "h")
    variables = {
        name: (("time", "y", "x"), np.float32(values), own | {"grid_mapping": "map"})
        for name, (values, own) in fields.items()
    }
    axes = {"y": ("y", grid.y / 1e3, attrs["y"]), "x": ("x", grid.x / 1e3, attrs["x"])}
    data = xr.Dataset(
        variables | {"map": ((), 0, grid.projection.to_cf())}, {"time": steps, **axes}
    )
    return data.isel(y=slice(None, None, -1))
