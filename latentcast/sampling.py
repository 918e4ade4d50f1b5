"""Taking an area or points from fields on a regular grid."""

import numpy as np
from numpy.typing import NDArray

from latentcast.errors import InputError
from latentcast.frames import Stations
from latentcast.grids import LatLonGrid
from latentcast.places import Area, format_point

# Coordinates that differ by less than this share of a grid step are the same.
_SLACK = 1e-4


class Crop:
    """The grid points inside an area, edges included, with longitudes as the area gives them."""

    def __init__(self, grid: LatLonGrid, area: Area) -> None:
        top, bottom = _row(grid, np.array([area.north, area.south]))
        left = float(_column(grid, np.array(area.west)))
        right = left + (area.east - area.west) / grid.longitude_step
        first_row, last_row = int(np.ceil(top - _SLACK)), int(np.floor(bottom + _SLACK))
        first, last = int(np.ceil(left - _SLACK)), int(np.floor(right + _SLACK))
        inside = first_row >= 0 and last_row < grid.rows
        if not inside or not (grid.wraps or (first >= 0 and last < grid.columns)):
            raise InputError(
                f"The area ({area}) reaches outside the forecast's grid ({grid}). "
                "Choose one inside it."
            )
        if last_row < first_row or last < first:
            raise InputError(
                f"The area ({area}) holds no point of the forecast's grid ({grid}). "
                "Widen it, or ask for points."
            )
        columns = min(last - first + 1, grid.columns)
        self._rows = slice(first_row, last_row + 1)
        self._columns = np.arange(first, first + columns) % grid.columns
        self.domain = grid.model_copy(
            update={
                "north": float(grid.latitudes[first_row]),
                "west": _west(area.west + (first - left) * grid.longitude_step, grid, columns),
                "rows": last_row - first_row + 1,
                "columns": columns,
            }
        )

    def __call__(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return values[..., self._rows, :].take(self._columns, axis=-1)


class Interpolation:
    """Bilinear values at points."""

    def __init__(self, grid: LatLonGrid, points: Stations) -> None:
        row = _row(grid, np.array(points.latitudes))
        column = _column(grid, np.array(points.longitudes))
        outside = (row < -_SLACK) | (row > grid.rows - 1 + _SLACK)
        if not grid.wraps:
            outside |= (column < -_SLACK) | (column > grid.columns - 1 + _SLACK)
        if outside.any():
            index, others = int(outside.argmax()), int(outside.sum()) - 1
            place = format_point(points.latitudes[index], points.longitudes[index])
            name = points.names[index]
            raise InputError(
                f"The point {place if name == place else f'{name!r} at {place}'} is outside the "
                f"forecast's grid ({grid}){f', as are {others} more' if others else ''}. "
                "Check that latitude comes first, or leave it out."
            )
        rows, row_weights = _neighbours(row, grid.rows, wraps=False)
        columns, column_weights = _neighbours(column, grid.columns, grid.wraps)
        self._corners = (rows[:, None] * grid.columns + columns).reshape(4, -1)
        self._weights = (row_weights[:, None] * column_weights).reshape(4, -1)
        self.domain = points

    def __call__(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        flat = values.reshape(*values.shape[:-2], -1)
        total = np.zeros((*flat.shape[:-1], *self.domain.shape))
        for corner, weight in zip(self._corners, self._weights, strict=True):
            total += flat.take(corner, axis=-1) * weight
        return total.astype(np.float32)


def _row(grid: LatLonGrid, latitude: NDArray[np.float64]) -> NDArray[np.float64]:
    return (grid.north - latitude) / grid.latitude_step


def _column(grid: LatLonGrid, longitude: NDArray[np.float64]) -> NDArray[np.float64]:
    """The fractional column, on the turn round the earth that is nearest to the grid's middle."""
    middle = (grid.columns - 1) * grid.longitude_step / 2
    return ((longitude - grid.west - middle + 180) % 360 - 180 + middle) / grid.longitude_step


def _west(west: float, grid: LatLonGrid, columns: int) -> float:
    """Keep longitudes within -180 to 360, so that 350 to 370 becomes -10 to 10."""
    if west + (columns - 1) * grid.longitude_step > 360:
        west -= 360
    elif west < -180:
        west += 360
    return round(west, 9)


def _neighbours(
    position: NDArray[np.float64], size: int, wraps: bool
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The indices on either side of each position and their weights, both `(2, points)`."""
    if not wraps:
        position = position.clip(0, size - 1)
    # A point on a grid line takes nothing from its neighbour, which may be masked.
    indices = np.stack([np.floor(position), np.ceil(position)]).astype(np.int64)
    share = position - indices[0]
    return indices % size, np.stack([1 - share, share])
