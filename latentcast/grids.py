"""The grids that models read and write."""

from typing import Literal, Self

import numpy as np
import pydantic
from numpy.typing import NDArray

from latentcast.schema import Schema


class LatLonGrid(Schema):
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
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def latitudes(self) -> NDArray[np.float64]:
        return (self.north - self.latitude_step * np.arange(self.rows)).round(9)

    @property
    def longitudes(self) -> NDArray[np.float64]:
        return (self.west + self.longitude_step * np.arange(self.columns)).round(9)

    @property
    def wraps(self) -> bool:
        """Whether the last column neighbours the first."""
        return abs(self.columns * self.longitude_step - 360) < 0.01 * self.longitude_step

    def area_weights(self) -> NDArray[np.float64]:
        """Each row's cell area, `(rows,)`, scaled to a mean of 1."""
        edges = self.latitudes[:, None] + np.array([-0.5, 0.5]) * self.latitude_step
        area = np.diff(np.sin(np.deg2rad(edges.clip(-90, 90))))[:, 0]
        return area / area.mean()

    def contains(
        self, latitudes: NDArray[np.float64], longitudes: NDArray[np.float64], slack: float = 1e-3
    ) -> NDArray[np.bool_]:
        """Which points lie in the grid's area, give or take `slack` steps. The arrays broadcast."""
        row = (self.north - latitudes) / self.latitude_step + slack
        column = ((longitudes - self.west) / self.longitude_step + slack) % (
            360 / self.longitude_step
        )
        across = self.wraps | (column <= self.columns - 1 + 2 * slack)
        return (row >= 0) & (row <= self.rows - 1 + 2 * slack) & across

    def points_in(self, other: "LatLonGrid", slack: float = 1e-3) -> NDArray[np.bool_]:
        """Which of this grid's points, `(rows, columns)`, lie in the area of `other`."""
        return other.contains(self.latitudes[:, None], self.longitudes, slack)

    def spans(self, other: "LatLonGrid") -> bool:
        """Whether it reaches to within a step of all of `other`, as a globe without poles does."""
        return bool(other.points_in(self, slack=1).all())

    def rim(self, width: int) -> NDArray[np.bool_]:
        """The points, `(rows, columns)`, that are within `width` of an edge."""
        rim = np.ones(self.shape, bool)
        rim[width:-width, slice(None) if self.wraps else slice(width, -width)] = False
        return rim

    def __str__(self) -> str:
        return (
            f"{self.rows} x {self.columns} points, latitude {self.north:g} to "
            f"{self.latitudes[-1]:g}, longitude {self.west:g} to {self.longitudes[-1]:g}"
        )
