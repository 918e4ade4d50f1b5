"""The grids that files come on, and moving fields from them to a model's grid or to points."""

from functools import lru_cache

from latentcast.errors import InputError
from latentcast.grids import LatLonGrid
from latentcast.regrid.source import Mover, Nature, SourceGrid

__all__ = ["Mover", "Nature", "SourceGrid", "regridder"]


@lru_cache(maxsize=8)
def regridder(source: SourceGrid, target: LatLonGrid) -> tuple[Mover, str | None]:
    """How to move fields to `target`, and the method's name, or None if they lie on it already.

    Conservative when coarsening and bilinear when refining. It never extrapolates.
    """
    if source.regular == target:
        return lambda values, nature: values, None
    if not source.covers(target.latitudes[:, None], target.longitudes).all():
        raise InputError(
            f"The input's grid ({source}) does not cover the grid that is needed ({target}). "
            "Give an input for the whole area, or use a model of a smaller one."
        )
    return source.onto(target)
