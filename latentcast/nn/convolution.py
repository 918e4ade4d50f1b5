"""Convolutional ResNets between a grid and its tokens. Tensors are `(B, rows, columns, C)`."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentcast.nn.linear import Linear


def pad_to_multiple(x: Tensor, multiple: int, wrap: bool) -> Tensor:
    """Grow to the south and east by repeating the edge, or by going round the earth."""
    for axis, circular in ((1, False), (2, wrap)):
        size = x.shape[axis]
        if extra := -size % multiple:
            index = torch.arange(size + extra, device=x.device)
            x = x.index_select(axis, index % size if circular else index.clamp(max=size - 1))
    return x


def fold(x: Tensor, size: int) -> Tensor:
    """Move each `size` x `size` block into channels. A channel's points stay together."""
    blocks = x.unflatten(2, (-1, size)).unflatten(1, (-1, size))
    return blocks.permute(0, 1, 3, 5, 2, 4).flatten(3)


def unfold(x: Tensor, size: int) -> Tensor:
    """The inverse of `fold`."""
    blocks = x.unflatten(3, (-1, size, size)).permute(0, 1, 4, 2, 5, 3)
    return blocks.flatten(3, 4).flatten(1, 2)


class Conv(nn.Conv2d):
    """3 x 3, and continuous across the seam where longitude wraps."""

    def __init__(self, inputs: int, outputs: int, wrap: bool) -> None:
        super().__init__(inputs, outputs, 3, padding=(1, 0 if wrap else 1))
        self.wrap = wrap

    def forward(self, x: Tensor) -> Tensor:
        if self.wrap:
            x = torch.cat([x[:, :, -1:], x, x[:, :, :1]], 2)
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class ResBlock(nn.Module):
    """The norm is over channels alone, so weather in one place does not rescale another."""

    def __init__(self, width: int, wrap: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.first = Conv(width, width, wrap)
        self.second = Conv(width, width, wrap)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.silu(self.first(self.norm(x))))


def _stage(width: int, blocks: int, wrap: bool) -> nn.Sequential:
    return nn.Sequential(*(ResBlock(width, wrap) for _ in range(blocks)))


class DownPath(nn.Module):
    """A stage for each of `widths`, halving the grid between them, and then on to `outputs`."""

    def __init__(self, widths: Sequence[int], blocks: int, outputs: int, wrap: bool) -> None:
        super().__init__()
        self.stages = nn.ModuleList(_stage(width, blocks, wrap) for width in widths)
        self.halvings = nn.ModuleList(Linear(4 * a, b) for a, b in pairwise(widths))
        self.exit = Linear(widths[-1], outputs)

    def forward(self, x: Tensor) -> Tensor:
        for index, stage in enumerate(self.stages):
            x = stage(self.halvings[index - 1](fold(x, 2)) if index else x)
        return self.exit(x)


class UpPath(nn.Module):
    """The mirror of `DownPath`. `detail` joins at the finest stage."""

    def __init__(self, widths: Sequence[int], blocks: int, inputs: int, wrap: bool) -> None:
        super().__init__()
        self.entry = Linear(inputs, widths[-1])
        self.doublings = nn.ModuleList(Linear(b, 4 * a) for a, b in pairwise(widths))
        self.stages = nn.ModuleList(_stage(width, blocks, wrap) for width in widths)

    def forward(self, x: Tensor, detail: Tensor | None) -> Tensor:
        x = self.entry(x)
        for index in reversed(range(len(self.doublings))):
            x = unfold(self.doublings[index](self.stages[index + 1](x)), 2)
        return self.stages[0](x if detail is None else x + detail)
