"""Projected and rotated grids, known by the latitude and longitude of each point."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentcast.errors import InputError
from latentcast.grids import LatLonGrid, ProjectedGrid
from latentcast.projection import Projection
from latentcast.regrid.axes import TOLERANCE, Degrees, Values, Weights, bracket
from latentcast.regrid.source import Mover, Nature, SourceGrid, east_and_north, unit_vectors

_NEWTON_STEPS = 5


class Curvilinear(SourceGrid):
    """Values are `(rows, columns)`, and the grid's x rises along each row."""

    def __init__(
        self, latitudes: Degrees, longitudes: Degrees, regular: ProjectedGrid | None = None
    ) -> None:
        super().__init__(latitudes, longitudes)
        self._regular = regular

    @property
    def regular(self) -> ProjectedGrid | None:
        return self._regular

    @cached_property
    def _points(self) -> NDArray[np.float64]:
        return unit_vectors(self.latitudes, self.longitudes)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._points.reshape(-1, 3), balanced_tree=False, compact_nodes=False)

    @cached_property
    def steps(self) -> tuple[Degrees, Degrees, Degrees, Degrees]:
        """The east and north parts of a step along a row, then down a column, in radians."""
        east, north = east_and_north(self.latitudes, self.longitudes)
        order = 2 if min(self.shape) > 2 else 1
        along, down = (np.gradient(self._points, axis=axis, edge_order=order) for axis in (1, 0))  # type: ignore[call-overload]
        return _dot(along, east), _dot(along, north), _dot(down, east), _dot(down, north)

    @property
    def step(self) -> float:
        return float(np.rad2deg(np.median(self._spacing)))

    @cached_property
    def _spacing(self) -> Degrees:
        return np.hypot(*self.steps[:2])

    def to_earth(self, x: Values, y: Values) -> tuple[Values, Values]:
        """Turn a vector's parts along the grid's axes into east and north."""
        cosine, sine = ((part / self._spacing).astype(np.float32) for part in self.steps[:2])
        return x * cosine - y * sine, x * sine + y * cosine

    def _locate(
        self, latitudes: Degrees, longitudes: Degrees
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The fractional row and column of each point, `(2, n)`, and whether it is inside."""
        reach = self._spacing.max() + np.hypot(*self.steps[2:]).max()
        distance, nearest = self._tree.query(
            unit_vectors(latitudes, longitudes), distance_upper_bound=reach
        )
        near = np.isfinite(distance)
        plane = np.stack(east_and_north(latitudes[near], longitudes[near]), 1)
        last = np.array(self.shape)[:, None] - 1
        place = np.stack(np.unravel_index(nearest[near], self.shape)).astype(np.float64)
        # Seek the place in a cell that lies neither east nor north of the point.
        for _ in range(_NEWTON_STEPS):
            row, column = cell = np.floor(place).astype(np.intp).clip(0, last - 1)
            s, t = place - cell
            a, b, c, d = (
                np.einsum("nij,nj->in", plane, self._points[row + down, column + along])
                for down, along in ((0, 0), (0, 1), (1, 0), (1, 1))
            )
            by_row, by_column = (c - a) * (1 - t) + (d - b) * t, (b - a) * (1 - s) + (d - c) * s
            miss = a + (b - a) * t + by_row * s
            step = np.stack([_cross(miss, by_column), _cross(by_row, miss)])
            step /= _cross(by_row, by_column)
            place -= step
            if not step.size or np.abs(step).max() < 1e-5:
                break
        slack = np.deg2rad(TOLERANCE) / np.median(self._spacing)
        places, inside = np.zeros((2, len(near))), near.copy()
        places[:, near] = place.clip(0, last)
        inside[near] = ((place >= -slack) & (place <= last + slack)).all(0)
        return places, inside

    def _stencils(self, places: NDArray[np.float64]) -> tuple[NDArray[np.intp], Degrees]:
        (rows, down), (columns, along) = (
            bracket(np.arange(size, dtype=np.float64), place)
            for size, place in zip(self.shape, places, strict=True)
        )
        indices = rows[:, :, None] * self.shape[1] + columns[:, None]
        return indices.reshape(-1, 4), (down[:, :, None] * along[:, None]).reshape(-1, 4)

    def covers(self, latitudes: Degrees, longitudes: Degrees) -> NDArray[np.bool_]:
        latitudes, longitudes = np.broadcast_arrays(latitudes, longitudes)
        return self._locate(latitudes.ravel(), longitudes.ravel())[1].reshape(latitudes.shape)

    def has_points(self, latitudes: Degrees, longitudes: Degrees) -> bool:
        """Whether points that it covers are all its own."""
        places = self._locate(latitudes, longitudes)[0]
        return bool(np.abs(places - places.round()).max() <= TOLERANCE)

    def at(self, latitudes: Degrees, longitudes: Degrees) -> Mover:
        weights = Weights.of(*self._stencils(self._locate(latitudes, longitudes)[0]))
        return lambda values, nature: weights.for_nature(nature).apply(values.ravel())

    def onto(self, target: LatLonGrid) -> tuple[Mover, str]:
        ratio = np.deg2rad(target.latitude_step) / np.median(self._spacing)
        parts = math.ceil(ratio) | 1 if ratio > 1.01 else 1
        # A coarse cell's mean is taken over a lattice inside it that is finer than the source.
        offsets = (np.arange(parts) + 0.5) / parts - 0.5
        latitudes = target.latitudes[:, None] + offsets * target.latitude_step
        longitudes = target.longitudes[:, None] + offsets * target.longitude_step
        rows = []
        for band in latitudes.clip(-90, 90):
            north, east = np.broadcast_arrays(band[:, None], longitudes[:, None])
            places, inside = self._locate(north.ravel(), east.ravel())
            indices, weights = self._stencils(places)
            weights *= (inside * np.cos(np.deg2rad(north.ravel())))[:, None]
            cells = target.columns, -1
            rows.append(Weights.of(indices.reshape(cells), weights.reshape(cells)))

        def move(values: Values, nature: Nature) -> Values:
            flat = values.ravel()
            return np.stack([row.for_nature(nature).apply(flat) for row in rows])

        return move, "bilinear" if parts == 1 else "area-mean"

    def __str__(self) -> str:
        corners = ", ".join(
            f"{self.latitudes[at]:.4g},{(self.longitudes[at] + 180) % 360 - 180:.4g}"
            for at in ((0, 0), (0, -1), (-1, -1), (-1, 0))
        )
        return f"projected grid of {self.shape[0]} x {self.shape[1]} points with corners {corners}"


def curvilinear(
    latitudes: Degrees, longitudes: Degrees, regular: ProjectedGrid | None = None
) -> Curvilinear:
    if min(latitudes.shape) < 2 or not np.all((np.abs(latitudes) <= 90) & np.isfinite(longitudes)):
        raise InputError("its latitudes and longitudes do not make a grid on the earth")
    return Curvilinear(latitudes.astype(np.float64), longitudes.astype(np.float64), regular)


def projected(crs: Any, y: NDArray[np.float64], x: NDArray[np.float64]) -> Curvilinear:
    """The grid with the axes `y` and `x` in a `pyproj.CRS`."""
    import pyproj

    earth = crs.source_crs if crs.is_derived else crs.geodetic_crs
    to_earth = pyproj.Transformer.from_crs(crs, earth, always_xy=True)
    longitudes, latitudes = to_earth.transform(*np.meshgrid(x, y))
    projection = Projection.from_cf(crs.to_cf())
    regular = ProjectedGrid.of(projection, y, x) if projection else None
    # A CRS can say more than a `Projection` keeps, such as that its axes are in feet.
    if regular and not lies_at(regular, latitudes, longitudes):
        regular = None
    return curvilinear(latitudes, longitudes, regular)


def lies_at(grid: ProjectedGrid, latitudes: Degrees, longitudes: Degrees) -> bool:
    """Whether these maps give the grid's points, judging by its corners and some between."""
    some = np.ix_(*(np.linspace(0, size - 1, 5).astype(np.intp) for size in grid.shape))
    found = grid.locate(latitudes[some], longitudes[some])
    return all((np.abs(at - index) < 0.05).all() for at, index in zip(found, some, strict=True))


def _dot(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.einsum("...i,...i->...", a, b)


def _cross(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    return a[0] * b[1] - a[1] * b[0]
