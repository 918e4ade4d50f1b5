"""Rotary positions along depth, latitude and longitude."""

import math

import torch
from torch import Tensor

# Radians per token of the fastest and the slowest pair of channels on an axis.
_FASTEST, _SLOWEST = math.pi / 2, math.pi / 32


def rotary_angles(shape: tuple[int, int, int], head_dim: int, wrap_longitude: bool) -> Tensor:
    """The angle of each pair of channels at each token: `(D, H, W, head_dim // 2)`, fp32.

    Depth takes a quarter of the pairs, if there is depth, and the other axes share the rest.
    Where longitude wraps, its frequencies are whole turns per circuit, so the seam is invisible.
    """
    pairs = head_dim // 2
    in_depth = pairs // 4 if shape[0] > 1 else 0
    in_latitude = (pairs - in_depth) // 2
    parts = []
    for axis, count in enumerate((in_depth, in_latitude, pairs - in_depth - in_latitude)):
        rate = torch.logspace(
            math.log2(_FASTEST), math.log2(_SLOWEST), count, base=2, dtype=torch.float64
        )
        if axis == 2 and wrap_longitude:
            turn = 2 * math.pi / shape[2]
            rate = (rate / turn).round() * turn
        angles = (torch.arange(shape[axis])[:, None] * rate) % (2 * math.pi)
        view = [size if index == axis else 1 for index, size in enumerate(shape)]
        parts.append(angles.float().view(*view, count).expand(*shape, count))
    return torch.cat(parts, -1)


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    """Turn adjacent channel pairs of `(B, D, H, W, heads, head_dim)` by complex `turns`."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns[..., None, :]).flatten(-2).to(x.dtype)
