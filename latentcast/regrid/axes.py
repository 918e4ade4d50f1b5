"""Weights along one axis of a grid."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Degrees = NDArray[np.float64]
Values = NDArray[np.float32]

Nature = Literal["scalar", "vector", "category"]
"""How a field behaves between points. A vector is a wind's east or north part."""

TOLERANCE = 1e-3
"""Degrees within which two coordinates are the same. GRIB 1 stores thousandths."""


class Weights(NamedTuple):
    """Output `i` is the sum of `weights[i]` times the inputs at `indices[i]`; both are `(n, k)`."""

    indices: NDArray[np.intp]
    weights: Values

    @classmethod
    def of(cls, indices: NDArray[np.intp], weights: NDArray[np.float64]) -> "Weights":
        """Scale each row to a sum of 1."""
        # An unused slot points at a used input, so that a NaN beside the stencil stays out.
        heaviest = np.take_along_axis(indices, weights.argmax(1)[:, None], 1)
        indices = np.where(weights > 0, indices, heaviest)
        used = weights.any(0)
        weights = weights / weights.sum(1, keepdims=True)
        return cls(indices[:, used], weights[:, used].astype(np.float32))

    def apply(self, values: Values, axis: int = 0) -> Values:
        first = values.take(self.indices[:, 0], axis)
        if self.indices.shape[1] == 1:
            return first
        # Summing differences keeps a constant field exact, and the digits of a large one.
        others = values.take(self.indices[:, 1:].T, axis)
        others -= np.expand_dims(first, axis)
        others *= self.weights[:, 1:].T[(..., *[None] * (values.ndim - axis - 1))]
        return first + others.sum(axis)

    def for_nature(self, nature: Nature) -> "Weights":
        """Categories have no mean, so they take the heaviest input alone."""
        if nature != "category":
            return self
        # Of inputs that weigh about the same, the middle one is the nearest.
        off_centre = np.abs(self.weights.cumsum(1) - self.weights / 2 - 0.5)
        best = (self.weights * (1 - off_centre / 2)).argmax(1)
        indices = np.take_along_axis(self.indices, best[:, None], 1)
        return Weights(indices, np.ones(indices.shape, np.float32))


def bracket(source: Degrees, target: Degrees) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The two neighbours of each target on a rising axis, and their weights; both `(n, 2)`."""
    below = (np.searchsorted(source, target, "right") - 1).clip(0, max(len(source) - 2, 0))
    above = np.minimum(below + 1, len(source) - 1)
    past, short = target - source[below], source[above] - target
    near = np.minimum(TOLERANCE, 0.01 * (past + short))
    share = np.where(past <= near, 0, np.where(short <= near, 1, past / (past + short + 1e-30)))
    return np.stack([below, above], 1), np.stack([1 - share, share], 1)


def overlap(edges: Degrees, lows: Degrees, highs: Degrees) -> tuple[NDArray[np.intp], Degrees]:
    """The cells between rising `edges` that each interval meets, and by how much."""
    last = len(edges) - 2
    first = (np.searchsorted(edges, lows, "right") - 1).clip(0, last)
    count = int((np.searchsorted(edges, highs, "left") - first).max())
    cells = first[:, None] + np.arange(max(count, 1))
    inside = np.minimum(cells, last)
    length = np.minimum(edges[inside + 1], highs[:, None]) - np.maximum(
        edges[inside], lows[:, None]
    )
    return inside, np.where((cells <= last) & (length > 1e-6 * (highs - lows)[:, None]), length, 0)


def cell_edges(centres: Degrees) -> Degrees:
    ends = 2 * centres[[0, -1]] - centres[[1, -2]]
    padded = np.concatenate([ends[:1], centres, ends[1:]])
    return (padded[1:] + padded[:-1]) / 2


def coarsens(source: Degrees, step: float) -> bool:
    return len(source) > 1 and step > 1.01 * float(np.median(np.abs(np.diff(source))))


def east_of(west: float, longitudes: Degrees) -> Degrees:
    """The same meridians, within the turn that starts at `west`."""
    return (longitudes - west + TOLERANCE) % 360 + west - TOLERANCE


def latitude_weights(source: Degrees, target: Degrees, step: float, caps: Degrees) -> Weights:
    """Weights on the rows `source`, followed by extra rows at the poles in `caps`.

    Both axes run north to south. Target rows that are `step` apart get area means if that is
    coarser than the source, and are otherwise interpolated.
    """
    if coarsens(source, step):
        edges = cell_edges(-source).clip(-90, 90)
        edges[0], edges[-1] = -90 if 90 in caps else edges[0], 90 if -90 in caps else edges[-1]
        lows, highs = ((-target + half).clip(-90, 90) for half in (-step / 2, step / 2))
        return Weights.of(*overlap(*(np.sin(np.deg2rad(x)) for x in (edges, lows, highs))))
    rows = np.concatenate([source, caps])
    order = np.argsort(-rows)
    indices, weights = bracket(-rows[order], -target)
    return Weights.of(order[indices], weights)


def longitude_weights(source: Degrees, wraps: bool, target: Degrees, step: float) -> Weights:
    """As `latitude_weights`, for rising longitudes under any convention."""
    target = east_of(source[0], target)
    turns = np.concatenate([source - 360, source, source + 360, source + 720]) if wraps else source
    if coarsens(source, step):
        indices, weights = overlap(cell_edges(turns), target - step / 2, target + step / 2)
    else:
        indices, weights = bracket(turns, target)
    return Weights.of(indices % len(source), weights)


def at_pole(ring: Values, vector: bool) -> Values:
    """The values at a pole, along the meridians of an evenly spaced ring of points around it.

    A scalar has one value there. One vector's east and north parts vary as a single wave.
    """
    if not vector:
        return np.full_like(ring, ring.mean(dtype=np.float64))
    wave = np.exp(2j * np.pi * np.arange(len(ring)) / len(ring))
    return (2 * (ring * wave.conj()).mean() * wave).real.astype(np.float32)
