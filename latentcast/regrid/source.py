"""What every kind of source grid can do."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from latentcast.grids import Grid, LatLonGrid
from latentcast.regrid.axes import Degrees, Nature, Values

Mover = Callable[[Values, Nature], Values]
"""Takes a field on the source grid to other points."""


class SourceGrid(ABC):
    """Where a file's values lie. Grids with the same points are equal."""

    def __init__(self, latitudes: Degrees, longitudes: Degrees) -> None:
        self.latitudes, self.longitudes = latitudes, longitudes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.latitudes.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def regular(self) -> Grid | None:
        """The same grid, if it is evenly spaced in latitude and longitude, or on a known map."""
        return None

    @property
    def step(self) -> float:
        """The usual distance between neighbours, in degrees of latitude."""
        return math.inf

    @cached_property
    def compass(self) -> Values:
        """The unit vectors that point east and north, `(2, 3, *shape)`."""
        both = np.array(east_and_north(*self.coordinates()), np.float32)
        return np.moveaxis(both, -1, 1).copy()

    def coordinates(self) -> tuple[Degrees, Degrees]:
        """The latitude and longitude of every point, each of `shape`."""
        return self.latitudes, self.longitudes

    @abstractmethod
    def covers(self, latitudes: Degrees, longitudes: Degrees) -> NDArray[np.bool_]:
        """Which points lie in the grid's area. The two arrays broadcast."""

    @abstractmethod
    def onto(self, target: LatLonGrid) -> tuple[Mover, str | None]:
        """How to reach a grid that this one covers, and the method, unless it only picks points."""

    @abstractmethod
    def at(self, latitudes: Degrees, longitudes: Degrees) -> Mover:
        """Bilinear interpolation to points that this grid covers."""

    def nearest(self, latitude: float, longitude: float) -> int:
        """The flat index of the closest point."""
        point = unit_vectors(np.array(latitude), np.array(longitude))
        return int((unit_vectors(*self.coordinates()) @ point).argmax())

    @cached_property
    def _identity(self) -> bytes:
        digest = hashlib.sha256(f"{type(self).__name__}{self.shape}".encode())
        for axis in (self.latitudes, self.longitudes):
            digest.update((axis * 1e4).round().astype(np.int64).tobytes())
        return digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SourceGrid) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def unit_vectors(latitudes: Degrees, longitudes: Degrees) -> NDArray[np.float64]:
    """Points on the unit sphere, `(..., 3)`."""
    north, east = np.deg2rad(latitudes), np.deg2rad(longitudes)
    parts = np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)
    return np.stack(np.broadcast_arrays(*parts), -1)


def east_and_north(latitudes: Degrees, longitudes: Degrees) -> tuple[Degrees, Degrees]:
    """The unit vectors that point east and north from each point, `(..., 3)`."""
    east = unit_vectors(np.zeros_like(latitudes), longitudes + 90)
    return east, unit_vectors(latitudes + 90, longitudes)
