"""Differentiable resampling between grids, for tensors inside a network."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from latentcast.grids import Grid, LatLonGrid
from latentcast.projection import Pair


class Lattice(NamedTuple):
    """Centres of a grid's blocks, in degrees. A padded last row may lie past the pole.

    They are two axes on a latitude-longitude grid, and two maps on a projected one.
    """

    latitudes: NDArray[np.float64]
    longitudes: NDArray[np.float64]
    steps: tuple[float, float]
    grid: Grid
    block: int

    @classmethod
    def of(cls, grid: Grid, block: int = 1) -> Self:
        rows, columns = (np.arange(0, size, block) + (block - 1) / 2 for size in grid.shape)
        centres = grid.place(rows if isinstance(grid, LatLonGrid) else rows[:, None], columns)
        down, along = grid.spacing
        return cls(*centres, (block * down, block * along), grid, block)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.latitudes), self.longitudes.shape[-1]

    def within(self, rows: NDArray[np.float64], columns: NDArray[np.float64]) -> Pair:
        """The latitudes and longitudes at fractional rows and columns of blocks."""
        middle = (self.block - 1) / 2
        north, east = self.grid.place(rows * self.block + middle, columns * self.block + middle)
        return north.clip(-90, 90), east

    def around(self, points: Pair) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The four centres around each point, or the nearest, and their weights; both flat."""
        places = np.broadcast_arrays(*self.grid.locate(*points))
        indices, weights = [], []
        for axis, size in enumerate(self.shape):
            at = np.nan_to_num((places[axis].ravel() - (self.block - 1) / 2) / self.block)
            if axis and self.grid.wraps:
                turn = self.grid.columns / self.block
                at = np.interp(at % turn, [*range(size), turn], range(size + 1))
            else:
                at = at.clip(0, size - 1)
            pair = np.floor(at).astype(np.intp)[:, None] + [0, 1]
            weights.append(1 - np.abs(pair - at[:, None]))
            indices.append(pair % size)
        flat = indices[0][:, :, None] * self.shape[1] + indices[1][:, None]
        return flat.ravel(), (weights[0][:, :, None] * weights[1][:, None]).ravel()


class Resample(nn.Module):
    """Bilinear when refining and an average when coarsening, on `(B, rows, columns, C)`."""

    rows: Tensor
    columns: Tensor
    sources: Tensor
    starts: Tensor
    weights: Tensor

    def __init__(self, source: Lattice, target: Lattice) -> None:
        super().__init__()
        self.same = np.array_equal(source.latitudes, target.latitudes) and np.array_equal(
            source.longitudes, target.longitudes
        )
        self.shape = target.shape
        self.by_axis = source.latitudes.ndim == target.latitudes.ndim == 1
        if not self.same:
            (self._weigh_axes if self.by_axis else self._weigh_points)(source, target)

    def _weigh_axes(self, source: Lattice, target: Lattice) -> None:
        north = target.latitudes[:, None] - source.latitudes
        east = (target.longitudes[:, None] - source.longitudes + 180) % 360 - 180
        for axis, (name, offset) in enumerate((("rows", north), ("columns", east))):
            distance = np.abs(offset)
            tent = (1 - distance / max(source.steps[axis], target.steps[axis])).clip(0)
            # Padding can put a block's centre beyond every source point; it takes the nearest.
            tent[np.arange(len(tent)), distance.argmin(1)] += 1e-9
            weights = torch.tensor(tent / tent.sum(1, keepdims=True), dtype=torch.float32)
            self.register_buffer(name, weights, persistent=False)

    def _weigh_points(self, source: Lattice, target: Lattice) -> None:
        """A list of weighted sources for each target, since the grids share no axis."""
        rows, columns = np.indices(target.shape, np.float64).reshape(2, -1)
        ratio = target.steps[0] / source.steps[0]
        parts = math.ceil(ratio) if ratio > 1.2 else 1
        # A coarse cell is the mean of samples in it. One far outside the source needs only one.
        near = source.grid.contains(*target.within(rows, columns), slack=parts * source.block)
        down, along = (np.indices((parts, parts)).reshape(2, -1) + 0.5) / parts - 0.5
        inner = source.around(target.within(rows[near, None] + down, columns[near, None] + along))
        outer = source.around(target.within(rows[~near], columns[~near]))
        sources, weights = map(np.concatenate, zip(inner, outer, strict=True))
        targets = np.r_[np.flatnonzero(near).repeat(4 * parts**2), np.flatnonzero(~near).repeat(4)]
        # Samples share their sources, so each pair is listed once, in the order of the targets.
        size, used = math.prod(source.shape), weights > 0
        pairs, which = np.unique((targets * size + sources)[used], return_inverse=True)
        targets, sources = np.divmod(pairs, size)
        weights = np.bincount(which, weights[used])
        for name, values in (
            ("sources", sources),
            ("starts", np.flatnonzero(np.diff(targets, prepend=-1))),
            ("weights", (weights / np.bincount(targets, weights)[targets]).astype(np.float32)),
        ):
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.same:
            return x
        with torch.autocast(x.device.type, enabled=False):
            if self.by_axis:
                return self.columns @ (self.rows @ x.float().flatten(2)).unflatten(2, x.shape[2:])
            points = x.float().permute(1, 2, 0, 3).reshape(x.shape[1] * x.shape[2], -1)
            moved = F.embedding_bag(
                self.sources, points, self.starts, mode="sum", per_sample_weights=self.weights
            )
            return moved.view(*self.shape, len(x), -1).permute(2, 0, 1, 3).contiguous()
