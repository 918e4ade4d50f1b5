"""Vorticity and divergence of a wind, by centred differences on the grid that it came on."""

import numpy as np

from latentcast.errors import InputError
from latentcast.regrid import regridder
from latentcast.regrid.axes import TOLERANCE, Degrees, Values
from latentcast.regrid.curvilinear import Curvilinear
from latentcast.regrid.rows import Rectilinear, Reduced
from latentcast.regrid.source import SourceGrid

EARTH_RADIUS = 6_371_229.0


def vorticity(grid: SourceGrid, u: Values, v: Values) -> tuple[SourceGrid, Values]:
    """Relative vorticity in s-1 from east and north winds in m s-1, and the grid that it is on."""
    if isinstance(grid, Reduced):
        filled = grid.filled()
        move = regridder(grid, filled)[0]
        grid = Rectilinear(filled.latitudes, filled.longitudes)
        u, v = move(u, "vector"), move(v, "vector")
    if len(grid.shape) != 2 or min(grid.shape) < 3:
        raise InputError(f"Cannot take the wind's derivatives on {grid}. Give a larger area.")
    if isinstance(grid, Curvilinear):
        # Stokes' theorem: the circulation around a cell, over its area.
        along_east, along_north, down_east, down_north = grid.steps
        circulation = _difference(u * down_east + v * down_north, 1) - _difference(
            u * along_east + v * along_north, 0
        )
        curl = circulation / (along_east * down_north - along_north * down_east)
    else:
        assert isinstance(grid, Rectilinear)
        curl = _spherical_curl(grid, u, v)
    return grid, (curl / EARTH_RADIUS).astype(np.float32)


def divergence(grid: SourceGrid, u: Values, v: Values) -> tuple[SourceGrid, Values]:
    """It is the vorticity of the same wind turned left by a right angle."""
    return vorticity(grid, -v, u)


def _difference(values: Degrees, axis: int) -> Degrees:
    return np.gradient(values, axis=axis, edge_order=2)


def _spherical_curl(grid: Rectilinear, u: Values, v: Values) -> Degrees:
    """(∂v/∂λ − ∂(u cos φ)/∂φ) / cos φ on the unit sphere."""
    north, east = np.deg2rad(grid.latitudes), np.deg2rad(grid.longitudes)
    cosine = np.cos(north)[:, None]
    if grid.wraps:
        by_east = (np.roll(v, -1, 1) - np.roll(v, 1, 1)) * (len(east) / (4 * np.pi))
    else:
        by_east = np.gradient(v, east, axis=1, edge_order=2)
    # By the product rule a wind that blows straight across a pole has no false vorticity near it.
    by_north = np.gradient(u, north, axis=0, edge_order=2) * cosine - u * np.sin(north)[:, None]
    curl = (by_east - by_north) / cosine
    for row, ring in ((0, 1), (-1, -2)):
        if abs(grid.latitudes[row]) > 90 - TOLERANCE:
            cap = np.sign(north[row]) * (1 - abs(np.sin(north[ring])))
            curl[row] = u[ring].mean() * cosine[ring] / cap if grid.wraps else curl[ring].mean()
    return curl
