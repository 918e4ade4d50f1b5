"""Differentiable resampling between latitude-longitude grids, for tensors inside a network."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from latentcast.grids import LatLonGrid


class Lattice(NamedTuple):
    """Centres of a grid's blocks, in degrees. A padded last row may lie past the pole."""

    latitudes: NDArray[np.float64]
    longitudes: NDArray[np.float64]
    steps: tuple[float, float]

    @classmethod
    def of(cls, grid: LatLonGrid, block: int = 1) -> Self:
        rows, columns = (np.arange(0, size, block) + (block - 1) / 2 for size in grid.shape)
        return cls(
            grid.north - rows * grid.latitude_step,
            grid.west + columns * grid.longitude_step,
            (block * grid.latitude_step, block * grid.longitude_step),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.latitudes), len(self.longitudes)


class Resample(nn.Module):
    """Bilinear when refining and a tent average when coarsening, on `(B, rows, columns, C)`."""

    rows: Tensor
    columns: Tensor

    def __init__(self, source: Lattice, target: Lattice) -> None:
        super().__init__()
        self.same = np.array_equal(source.latitudes, target.latitudes) and np.array_equal(
            source.longitudes, target.longitudes
        )
        if self.same:
            return
        north = target.latitudes[:, None] - source.latitudes
        east = (target.longitudes[:, None] - source.longitudes + 180) % 360 - 180
        for axis, (name, offset) in enumerate((("rows", north), ("columns", east))):
            distance = np.abs(offset)
            tent = (1 - distance / max(source.steps[axis], target.steps[axis])).clip(0)
            # Padding can put a block's centre beyond every source point; it takes the nearest.
            tent[np.arange(len(tent)), distance.argmin(1)] += 1e-9
            weights = torch.tensor(tent / tent.sum(1, keepdims=True), dtype=torch.float32)
            self.register_buffer(name, weights, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.same:
            return x
        with torch.autocast(x.device.type, enabled=False):
            return self.columns @ (self.rows @ x.float().flatten(2)).unflatten(2, x.shape[2:])
