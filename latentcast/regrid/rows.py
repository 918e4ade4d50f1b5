"""Grids whose points lie on circles of latitude: regular, Gaussian and reduced."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from latentcast.errors import InputError
from latentcast.grids import LatLonGrid
from latentcast.regrid.axes import (
    TOLERANCE,
    Degrees,
    Values,
    Weights,
    at_pole,
    coarsens,
    east_of,
    latitude_weights,
    longitude_weights,
)
from latentcast.regrid.source import Mover, Nature, SourceGrid


class _Rows(SourceGrid):
    """Rows run north to south, and longitudes rise along each."""

    rows: Degrees
    starts: NDArray[np.intp]
    """The flat index at which each row starts, and then the number of points."""

    @abstractmethod
    def _meridians(self, row: int) -> Degrees: ...

    @cached_property
    def wraps(self) -> bool:
        return all(_wraps(self._meridians(row)) for row in range(len(self.rows)))

    @property
    def step(self) -> float:
        return float(np.ptp(self.rows)) / (len(self.rows) - 1)

    @cached_property
    def _caps(self) -> dict[float, int]:
        """Each pole that the grid closes around without a row on it, and the row next to it."""
        if not self.wraps or len(self.rows) < 2:
            return {}
        step = float(np.abs(np.diff(self.rows)).max()) + TOLERANCE
        ends = {90.0: 0, -90.0: len(self.rows) - 1}
        return {
            pole: row for pole, row in ends.items() if TOLERANCE < abs(pole - self.rows[row]) < step
        }

    def _ring(self, flat: Values, row: int, nature: Nature) -> Values:
        ring = flat[self.starts[row] : self.starts[row + 1]]
        return ring if nature == "category" else at_pole(ring, nature == "vector")

    def covers(self, latitudes: Degrees, longitudes: Degrees) -> NDArray[np.bool_]:
        reach = [self.rows[0], self.rows[-1], *self._caps]
        inside = (latitudes <= max(reach) + TOLERANCE) & (latitudes >= min(reach) - TOLERANCE)
        if self.wraps:
            return inside & np.isfinite(longitudes)
        west, east = self._span
        return inside & (east_of(west, longitudes) <= east + TOLERANCE)

    @cached_property
    def _span(self) -> tuple[float, float]:
        """The longitudes that every row reaches."""
        ends = np.array([self._meridians(row)[[0, -1]] for row in range(len(self.rows))])
        return ends[:, 0].max(), ends[:, 1].min()

    def at(self, latitudes: Degrees, longitudes: Degrees) -> Mover:
        down = latitude_weights(self.rows, latitudes, 0, np.array(list(self._caps)))
        rows = [*range(len(self.rows)), *self._caps.values()]
        starts = np.cumsum([0, *np.diff(self.starts)[rows]])
        indices = np.zeros((*down.indices.shape, 2), np.intp)
        weights = np.zeros(indices.shape)
        for row in np.unique(down.indices):
            points, side = np.nonzero(down.indices == row)
            along = longitude_weights(self._meridians(rows[row]), self.wraps, longitudes[points], 0)
            used = along.indices.shape[1]
            indices[points, side, :used] = starts[row] + along.indices
            weights[points, side, :used] = along.weights * down.weights[points, side, None]
        both = Weights.of(indices.reshape(len(latitudes), -1), weights.reshape(len(latitudes), -1))

        def move(values: Values, nature: Nature) -> Values:
            flat = values.ravel()
            if self._caps:
                poles = [self._ring(flat, row, nature) for row in self._caps.values()]
                flat = np.concatenate([flat, *poles])
            return both.for_nature(nature).apply(flat)

        return move

    def onto(self, target: LatLonGrid) -> tuple[Mover, str | None]:
        caps = np.array(list(self._caps))
        down = latitude_weights(self.rows, target.latitudes, target.latitude_step, caps)
        move = self._mover(down, target)
        longest = int(np.diff(self.starts).argmax())
        if coarsens(self.rows, target.latitude_step) or coarsens(
            self._meridians(longest), target.longitude_step
        ):
            return move, "conservative"
        picks = down.indices.shape[1] == self._along(longest, target).indices.shape[1] == 1
        return move, None if picks and isinstance(self, Rectilinear) else "bilinear"

    @abstractmethod
    def _mover(self, down: Weights, target: LatLonGrid) -> Mover: ...

    def _along(self, row: int, target: LatLonGrid) -> Weights:
        return longitude_weights(
            self._meridians(row), self.wraps, target.longitudes, target.longitude_step
        )


class Rectilinear(_Rows):
    """Every row has the same longitudes. Values are `(rows, columns)`."""

    def __init__(self, latitudes: Degrees, longitudes: Degrees) -> None:
        super().__init__(latitudes, longitudes)
        self.rows = latitudes
        self.starts = np.arange(len(latitudes) + 1) * len(longitudes)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.latitudes), len(self.longitudes)

    @cached_property
    def wraps(self) -> bool:
        return _wraps(self.longitudes)

    @cached_property
    def regular(self) -> LatLonGrid | None:
        down, along = _even_step(-self.latitudes), _even_step(self.longitudes)
        if down is None or along is None:
            return None
        return LatLonGrid(
            north=self.latitudes[0],
            west=self.longitudes[0],
            latitude_step=down,
            longitude_step=along,
            rows=self.shape[0],
            columns=self.shape[1],
        )

    def coordinates(self) -> tuple[Degrees, Degrees]:
        latitudes, longitudes = np.broadcast_arrays(self.latitudes[:, None], self.longitudes)
        return latitudes, longitudes

    def _meridians(self, row: int) -> Degrees:
        return self.longitudes

    def _mover(self, down: Weights, target: LatLonGrid) -> Mover:
        along = self._along(0, target)

        def move(values: Values, nature: Nature) -> Values:
            if down.indices.max() >= len(values):
                poles = [self._ring(values.ravel(), row, nature) for row in self._caps.values()]
                values = np.vstack([values, *poles])
            return along.for_nature(nature).apply(down.for_nature(nature).apply(values), axis=1)

        return move

    def __str__(self) -> str:
        return str(self.regular or f"{self.shape[0]} x {self.shape[1]} {_extent(self)}")


class Reduced(_Rows):
    """Rows are shorter towards the poles. Values are `(points,)`, row after row."""

    def __init__(self, latitudes: Degrees, longitudes: Degrees) -> None:
        super().__init__(latitudes, longitudes)
        self.starts = np.flatnonzero(np.diff(latitudes, prepend=np.inf, append=-np.inf))
        self.rows = latitudes[self.starts[:-1]]

    def _meridians(self, row: int) -> Degrees:
        return self.longitudes[self.starts[row] : self.starts[row + 1]]

    def _mover(self, down: Weights, target: LatLonGrid) -> Mover:
        rows = [*range(len(self.rows)), *self._caps.values()]
        needed, places = np.unique(down.indices, return_inverse=True)
        down = Weights(places.reshape(down.indices.shape), down.weights)
        along = [self._along(rows[index], target) for index in needed]

        def move(values: Values, nature: Nature) -> Values:
            lines = np.split(values, self.starts[1:-1])
            lines += [self._ring(values, row, nature) for row in self._caps.values()]
            even = [
                w.for_nature(nature).apply(lines[i]) for w, i in zip(along, needed, strict=True)
            ]
            return down.for_nature(nature).apply(np.stack(even))

        return move

    def filled(self) -> LatLonGrid:
        """A regular grid of the same area, at least as fine."""
        longest = self._meridians(int(np.diff(self.starts).argmax()))
        if self.wraps and len(self._caps) == 2:
            return LatLonGrid.globe(len(self.rows) + 1, len(longest))
        (west, east), step = self._span, float(np.diff(longest).min())
        return LatLonGrid(
            north=self.rows[0],
            west=west,
            latitude_step=(self.rows[0] - self.rows[-1]) / (len(self.rows) - 1),
            longitude_step=step,
            rows=len(self.rows),
            columns=len(longest) if self.wraps else int((east - west) / step) + 1,
        )

    def __str__(self) -> str:
        return f"reduced grid of {len(self.rows)} rows and {self.shape[0]} {_extent(self)}"


def _extent(grid: _Rows) -> str:
    return (
        f"points, latitude {grid.rows[0]:g} to {grid.rows[-1]:g}, "
        f"longitude {grid.longitudes.min():g} to {grid.longitudes.max():g}"
    )


def _wraps(longitudes: Degrees) -> bool:
    if len(longitudes) < 3:
        return False
    return bool(longitudes[0] + 360 - longitudes[-1] < 1.5 * np.diff(longitudes).max())


def _even_step(axis: Degrees) -> float | None:
    if len(axis) == 1:
        return 1.0
    step = (axis[-1] - axis[0]) / (len(axis) - 1)
    even = np.abs(axis - axis[0] - step * np.arange(len(axis))).max() < min(TOLERANCE, step / 10)
    return round(float(step), 12) if even else None


def rectilinear(
    latitudes: Degrees, longitudes: Degrees
) -> tuple[Rectilinear, Callable[[Values], Values]]:
    """The grid of a file's axes, and how to put the file's rows and columns in its order.

    A global grid starts at Greenwich. A last column that repeats the first is dropped.
    """
    latitudes, longitudes = _decimal(latitudes), _decimal(longitudes)
    if not (np.all(np.abs(latitudes) <= 90 + TOLERANCE) and np.all(np.abs(longitudes) <= 720)):
        raise InputError("its latitudes or longitudes are not degrees on the earth")
    rows = np.argsort(-latitudes)
    turned, columns = np.unique(east_of(0, longitudes).round(6), return_index=True)
    if len(np.unique(latitudes)) < len(rows) or len(np.unique(longitudes)) < len(longitudes):
        raise InputError("it lists a latitude or a longitude twice")
    gaps = np.diff(turned, prepend=turned[-1] - 360)
    if len(turned) > 1 and gaps.max() > 1.5 * np.sort(gaps)[-2]:
        first = int(gaps.argmax())
        turned, columns = np.roll(turned, -first), np.roll(columns, -first)
        turned = east_of(turned[0], turned)
        # A western edge past the date line, or an area across Greenwich, starts below zero.
        turned = turned - 360 if turned[0] >= 180 or turned[-1] >= 360 else turned
    for axis in (-latitudes[rows], turned):
        steps = np.diff(axis)
        if len(steps) > 1 and np.any(np.abs(np.log(steps[1:] / steps[:-1])) > np.log(3.5)):
            raise InputError("its latitudes or longitudes have a gap")
    down, along = _as_slice(rows), _as_slice(columns)
    grid = Rectilinear(latitudes[rows].clip(-90, 90), turned.round(6) + 0.0)
    return grid, lambda values: values[down][:, along]


def _as_slice(order: NDArray[np.intp]) -> slice | NDArray[np.intp]:
    """A slice takes a view, where a list of indices would copy."""
    if np.array_equal(order, np.arange(len(order))):
        return slice(len(order))
    return order


def reduced(latitudes: Degrees, longitudes: Degrees) -> tuple[Reduced, NDArray[np.intp]] | None:
    """The grid of a list of points, and the points in its order, if they lie in even rows."""
    latitudes, longitudes = _decimal(latitudes), _decimal(longitudes)
    # The rows of an area across Greenwich are even only when counted from the date line.
    for west in (0.0, -180.0):
        turned = east_of(west, longitudes)
        order = np.lexsort((turned, -latitudes))
        grid = Reduced(latitudes[order], turned[order])
        lines = np.split(grid.longitudes, grid.starts[1:-1])
        if len(lines) > 1 and all(len(line) > 1 and _even_step(line) for line in lines):
            return grid, order
    return None


def _decimal(axis: NDArray[np.floating]) -> Degrees:
    """Single precision stores 50.05 as 50.049999; its shortest text is what was meant."""
    return (axis.astype(str) if axis.dtype == np.float32 else axis).astype(np.float64)
