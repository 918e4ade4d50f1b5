"""The grids that models read and write."""

from abc import abstractmethod
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pydantic
from numpy.typing import ArrayLike, NDArray

from latentcast.projection import Pair, Projection
from latentcast.schema import Schema


class _Grid(Schema):
    """What every grid can do. Angles are in degrees, and pairs of arrays broadcast."""

    if TYPE_CHECKING:  # Declared here, they would change the order of the stored keys.
        rows: int
        columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    @abstractmethod
    def wraps(self) -> bool:
        """Whether the last column neighbours the first."""

    @property
    @abstractmethod
    def spacing(self) -> tuple[float, float]:
        """The angle from row to row, and from column to column."""

    @abstractmethod
    def coordinates(self) -> Pair:
        """The latitude and longitude of every point. They broadcast to `shape`."""

    @abstractmethod
    def cell_weights(self) -> NDArray[np.float64]:
        """Each cell's area, scaled to a mean of 1. It broadcasts to `shape`."""

    @abstractmethod
    def place(self, rows: ArrayLike, columns: ArrayLike) -> Pair:
        """The latitudes and longitudes at fractional rows and columns."""

    @abstractmethod
    def locate(self, latitudes: ArrayLike, longitudes: ArrayLike) -> Pair:
        """The fractional rows and columns of points, or NaN where the grid's map has none."""

    @abstractmethod
    def contains(
        self, latitudes: NDArray[np.float64], longitudes: NDArray[np.float64], slack: float = 1e-3
    ) -> NDArray[np.bool_]:
        """Which points lie in the grid's area, give or take `slack` steps."""

    @abstractmethod
    def window(self, row: int, column: int, rows: int, columns: int) -> Self:
        """The part that starts at `row` and `column`."""

    def points_in(self, other: "_Grid", slack: float = 1e-3) -> NDArray[np.bool_]:
        """Which of this grid's points, `(rows, columns)`, lie in the area of `other`."""
        if self == other:
            return np.ones(self.shape, bool)
        return other.contains(*self.coordinates(), slack)

    def spans(self, other: "_Grid") -> bool:
        """Whether it reaches to within a step of all of `other`, as a globe without poles does."""
        return bool(other.points_in(self, slack=1).all())

    def rim(self, width: int) -> NDArray[np.bool_]:
        """The points, `(rows, columns)`, that are within `width` of an edge."""
        rim = np.ones(self.shape, bool)
        rim[width:-width, slice(None) if self.wraps else slice(width, -width)] = False
        return rim


class LatLonGrid(_Grid):
    """A regular grid in degrees. Rows run north to south, and columns west to east.

    Longitudes only ever rise, so a grid across Greenwich has a negative `west`, and one across
    the date line runs past 180.
    """

    kind: Literal["latlon"] = "latlon"
    north: float
    west: float
    latitude_step: pydantic.PositiveFloat
    longitude_step: pydantic.PositiveFloat
    rows: pydantic.PositiveInt
    columns: pydantic.PositiveInt

    @classmethod
    def globe(cls, rows: int, columns: int) -> Self:
        """The whole earth with both poles, starting at Greenwich."""
        return cls(
            north=90,
            west=0,
            latitude_step=180 / (rows - 1),
            longitude_step=360 / columns,
            rows=rows,
            columns=columns,
        )

    @property
    def latitudes(self) -> NDArray[np.float64]:
        return (self.north - self.latitude_step * np.arange(self.rows)).round(9)

    @property
    def longitudes(self) -> NDArray[np.float64]:
        return (self.west + self.longitude_step * np.arange(self.columns)).round(9)

    @property
    def wraps(self) -> bool:
        return abs(self.columns * self.longitude_step - 360) < 0.01 * self.longitude_step

    def area_weights(self) -> NDArray[np.float64]:
        """Each row's cell area, `(rows,)`, scaled to a mean of 1."""
        edges = self.latitudes[:, None] + np.array([-0.5, 0.5]) * self.latitude_step
        area = np.diff(np.sin(np.deg2rad(edges.clip(-90, 90))))[:, 0]
        return area / area.mean()

    def cell_weights(self) -> NDArray[np.float64]:
        return self.area_weights()[:, None]

    @property
    def spacing(self) -> tuple[float, float]:
        return self.latitude_step, self.longitude_step

    def coordinates(self) -> Pair:
        return self.latitudes[:, None], self.longitudes

    def place(self, rows: ArrayLike, columns: ArrayLike) -> Pair:
        return (
            self.north - np.asarray(rows, np.float64) * self.latitude_step,
            self.west + np.asarray(columns, np.float64) * self.longitude_step,
        )

    def locate(self, latitudes: ArrayLike, longitudes: ArrayLike) -> Pair:
        east = _near_middle(np.subtract(longitudes, self.west), self.columns, self.longitude_step)
        return np.subtract(self.north, latitudes) / self.latitude_step, east / self.longitude_step

    def contains(
        self, latitudes: NDArray[np.float64], longitudes: NDArray[np.float64], slack: float = 1e-3
    ) -> NDArray[np.bool_]:
        row = (self.north - latitudes) / self.latitude_step + slack
        column = ((longitudes - self.west) / self.longitude_step + slack) % (
            360 / self.longitude_step
        )
        across = self.wraps | (column <= self.columns - 1 + 2 * slack)
        return (row >= 0) & (row <= self.rows - 1 + 2 * slack) & across

    def window(self, row: int, column: int, rows: int, columns: int) -> Self:
        west = float(self.longitudes[column]) - 360 * (column + columns > self.columns)
        corner = {"north": float(self.latitudes[row]), "west": west}
        return self.model_copy(update=corner | {"rows": rows, "columns": columns})

    def __str__(self) -> str:
        return (
            f"{self.rows} x {self.columns} points, latitude {self.north:g} to "
            f"{self.latitudes[-1]:g}, longitude {self.west:g} to {self.longitudes[-1]:g}"
        )


class ProjectedGrid(_Grid):
    """A regular grid on a map. `y` falls from row to row, and `x` rises along each.

    Winds on it point east and north, as on any grid, and not along its axes.
    """

    kind: Literal["projected"] = "projected"
    projection: Projection
    top: float
    left: float
    y_step: pydantic.PositiveFloat
    x_step: pydantic.PositiveFloat
    rows: pydantic.PositiveInt
    columns: pydantic.PositiveInt

    @classmethod
    def of(cls, projection: Projection, y: ArrayLike, x: ArrayLike) -> Self | None:
        """The grid with these axes, if they are even, and `y` falls and `x` rises."""
        y, x = np.asarray(y, np.float64), np.asarray(x, np.float64)
        steps = []
        for axis in (-y, x):
            step = (axis[-1] - axis[0]) / max(len(axis) - 1, 1)
            if not np.abs(axis - axis[0] - step * np.arange(len(axis))).max() < step / 100:
                return None
            steps.append(step)
        left = (x[0] + 180) % 360 - 180 if projection.is_rotated else x[0]
        top, left, y_step, x_step = _rounded(projection, y[0], left, *steps)
        return cls(
            projection=projection,
            top=top,
            left=left,
            y_step=y_step,
            x_step=x_step,
            rows=len(y),
            columns=len(x),
        )

    @property
    def y(self) -> NDArray[np.float64]:
        return self.top - self.y_step * np.arange(self.rows)

    @property
    def x(self) -> NDArray[np.float64]:
        return self.left + self.x_step * np.arange(self.columns)

    @property
    def latitudes(self) -> NDArray[np.float64]:
        """`(rows, columns)`, as `longitudes` is."""
        return self.coordinates()[0]

    @property
    def longitudes(self) -> NDArray[np.float64]:
        return self.coordinates()[1]

    @property
    def wraps(self) -> bool:
        return False

    @property
    def spacing(self) -> tuple[float, float]:
        down, along = self._sides((self.rows - 1) / 2, (self.columns - 1) / 2)
        return float(np.rad2deg(down)), float(np.rad2deg(along))

    def coordinates(self) -> Pair:
        return _coordinates(self)

    def cell_weights(self) -> NDArray[np.float64]:
        return _cell_weights(self)

    def _sides(self, rows: ArrayLike, columns: ArrayLike) -> Pair:
        """The height and width of cells, in radians. Their sides meet at right angles."""

        def across(down: float, along: float) -> NDArray[np.float64]:
            (north, east), (south, west) = (
                np.deg2rad(self.place(np.add(rows, half * down), np.add(columns, half * along)))
                for half in (-0.5, 0.5)
            )
            eastward = np.sqrt(np.cos(north) * np.cos(south)) * np.sin((east - west) / 2)
            return 2 * np.hypot(np.sin((north - south) / 2), eastward)

        return across(1, 0), across(0, 1)

    def place(self, rows: ArrayLike, columns: ArrayLike) -> Pair:
        y = self.top - np.multiply(rows, self.y_step)
        return self.projection.to_earth(y, self.left + np.multiply(columns, self.x_step))

    def locate(self, latitudes: ArrayLike, longitudes: ArrayLike) -> Pair:
        y, x = self.projection.to_plane(latitudes, longitudes)
        x = x - self.left
        if self.projection.is_rotated:
            x = _near_middle(x, self.columns, self.x_step)
        return (self.top - y) / self.y_step, x / self.x_step

    def contains(
        self, latitudes: NDArray[np.float64], longitudes: NDArray[np.float64], slack: float = 1e-3
    ) -> NDArray[np.bool_]:
        row, column = self.locate(latitudes, longitudes)
        across = (column >= -slack) & (column <= self.columns - 1 + slack)
        return (row >= -slack) & (row <= self.rows - 1 + slack) & across

    def window(self, row: int, column: int, rows: int, columns: int) -> Self:
        top, left = _rounded(self.projection, self.y[row], self.x[column])
        return self.model_copy(update={"top": top, "left": left, "rows": rows, "columns": columns})

    def __str__(self) -> str:
        corners = self.place([0, self.rows - 1], [0, self.columns - 1])
        first, last = (f"{north:.4g},{east:.4g}" for north, east in zip(*corners, strict=True))
        step = f"{self.x_step:g}°" if self.projection.is_rotated else f"{self.x_step / 1e3:.4g} km"
        return f"{self.rows} x {self.columns} points, {self.projection}, {step}, {first} to {last}"


Grid = LatLonGrid | ProjectedGrid


def _near_middle(east: NDArray[np.float64], columns: int, step: float) -> NDArray[np.float64]:
    """Degrees from the first column, on the turn round the earth nearest to the grid's middle."""
    middle = (columns - 1) * step / 2
    return (east - middle + 180) % 360 - 180 + middle


def _rounded(projection: Projection, *lengths: float) -> list[float]:
    """Without the noise of arithmetic, so that a grid read back from its axes equals itself."""
    return [round(float(length), 10 if projection.is_rotated else 5) for length in lengths]


@lru_cache(maxsize=4)
def _coordinates(grid: ProjectedGrid) -> Pair:
    latitudes, longitudes = grid.place(*np.indices(grid.shape, sparse=True))
    latitudes.flags.writeable = longitudes.flags.writeable = False
    return latitudes, longitudes


@lru_cache(maxsize=4)
def _cell_weights(grid: ProjectedGrid) -> NDArray[np.float64]:
    area = np.multiply(*grid._sides(*np.indices(grid.shape, sparse=True)))
    area /= area.mean()
    area.flags.writeable = False
    return area
