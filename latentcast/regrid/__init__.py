"""The grids that files come on, and moving fields from them to a model's grid or to points."""

from functools import lru_cache

import numpy as np

from latentcast.errors import InputError
from latentcast.grids import Grid, ProjectedGrid
from latentcast.regrid.axes import TOLERANCE, Nature, Values, at_pole
from latentcast.regrid.onto_map import onto_map
from latentcast.regrid.source import Mover, SourceGrid

__all__ = ["Mover", "Nature", "SourceGrid", "regridder"]


@lru_cache(maxsize=8)
def regridder(source: SourceGrid, target: Grid) -> tuple[Mover, str | None]:
    """How to move fields to `target`, and the method's name, or None if they lie on it already.

    Conservative when coarsening and bilinear when refining. It never extrapolates.
    """
    if source.regular == target:
        return lambda values, nature: values, None
    if not source.covers(*target.coordinates()).all():
        raise InputError(
            f"The input's grid ({source}) does not cover the grid that is needed ({target}). "
            "Give an input for the whole area, or use a model of a smaller one."
        )
    if isinstance(target, ProjectedGrid):
        return onto_map(source, target)
    move, method = source.onto(target)
    poles = np.flatnonzero(np.abs(target.latitudes) > 90 - TOLERANCE)
    if method in (None, "bilinear") or not target.wraps:
        return move, method

    def move_and_close(values: Values, nature: Nature) -> Values:
        moved = move(values, nature)
        if nature != "category":
            for row in poles:  # The cells that meet at a pole are one cap, with one mean.
                moved[row] = at_pole(moved[row], nature == "vector")
        return moved

    return move_and_close, method
