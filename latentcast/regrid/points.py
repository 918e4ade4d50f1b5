"""Values at stations, which say nothing about the places between them."""

import numpy as np
from numpy.typing import NDArray

from latentcast.errors import InputError
from latentcast.grids import LatLonGrid
from latentcast.regrid.axes import TOLERANCE, Degrees
from latentcast.regrid.source import Mover, SourceGrid, unit_vectors


class Points(SourceGrid):
    """Values are `(points,)`."""

    def _match(self, latitudes: Degrees, longitudes: Degrees) -> tuple[Degrees, NDArray[np.intp]]:
        from scipy.spatial import KDTree

        tree = KDTree(unit_vectors(self.latitudes, self.longitudes))
        return tree.query(unit_vectors(latitudes, longitudes))

    def covers(self, latitudes: Degrees, longitudes: Degrees) -> NDArray[np.bool_]:
        return self._match(latitudes, longitudes)[0] <= np.deg2rad(TOLERANCE)

    def at(self, latitudes: Degrees, longitudes: Degrees) -> Mover:
        indices = self._match(latitudes, longitudes)[1]
        return lambda values, nature: values[indices]

    def onto(self, target: LatLonGrid) -> tuple[Mover, str]:
        raise InputError(f"The input holds {self}, which cannot fill a grid. Give gridded fields.")

    def __str__(self) -> str:
        return f"{self.shape[0]} separate points"
