"""Moving fields from any grid to a projected one."""

import math

import numpy as np

from latentcast.grids import ProjectedGrid
from latentcast.regrid.axes import Nature, Values
from latentcast.regrid.curvilinear import Curvilinear
from latentcast.regrid.source import Mover, SourceGrid


def onto_map(source: SourceGrid, target: ProjectedGrid) -> tuple[Mover, str | None]:
    """As `SourceGrid.onto`."""
    centres = target.latitudes.ravel(), target.longitudes.ravel()
    at_centres = source.at(*centres)

    def interpolate(values: Values, nature: Nature) -> Values:
        return at_centres(values, nature).reshape(target.shape)

    ratio = target.spacing[0] / source.step
    if ratio < 1.5 and isinstance(source, Curvilinear) and source.has_points(*centres):
        return interpolate, None
    if ratio < 1.2:  # A map's scale varies, so grids of one resolution differ by some percent.
        return interpolate, "bilinear"

    # A coarse cell's mean is taken over a lattice inside it that is finer than the source.
    parts = math.ceil(ratio) | 1
    offsets = (np.arange(parts) + 0.5) / parts - 0.5
    rows, columns = np.indices((*target.shape, 1), sparse=True)[:2]
    lines = []
    for offset in offsets:
        north, east = target.place(rows + offset, columns + offsets)
        if (inside := source.covers(north, east)).any():
            lines.append((inside, source.at(north[inside], east[inside])))
    counts = sum(inside.sum(-1) for inside, _ in lines)

    def average(values: Values, nature: Nature) -> Values:
        if nature == "category":
            return interpolate(values, nature)
        samples = np.zeros((*target.shape, parts))
        for inside, move in lines:
            samples[inside] += move(values, nature)
        return (samples.sum(-1) / counts).astype(np.float32)

    return average, "area-mean"
