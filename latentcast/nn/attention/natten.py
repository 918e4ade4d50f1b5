"""Adapts NATTEN, which cannot wrap an axis and takes no window of size 1."""

import natten
import torch
from torch import Tensor

from latentcast.nn.attention import sdpa
from latentcast.nn.attention.tiles import Triple


def has_fused_kernel(q: Tensor) -> bool:
    """Without its compiled library NATTEN scores every pair of tokens."""
    return natten.HAS_LIBNATTEN and q.is_cuda and q.dtype != torch.float64 and q.shape[-1] % 8 == 0


def attend(q: Tensor, k: Tensor, v: Tensor, window: Triple, wrap_longitude: bool) -> Tensor:
    width = q.shape[3]
    if wrap_longitude and 1 < window[2] < width:
        before, after = window[2] // 2, (window[2] - 1) // 2
        q, k, v = (torch.cat([x[:, :, :, -before:], x, x[:, :, :, :after]], 3) for x in (q, k, v))
        return attend(q, k, v, window, False).narrow(3, before, width)

    sizes = tuple(size for size in window if size > 1)
    if not sizes:
        return sdpa.attend(q, k, v, window, False)
    # Tokens never meet along an axis with a window of 1, so it joins the batch.
    apart = tuple(axis for axis, size in enumerate(window, 1) if size == 1)
    front = tuple(range(1, len(apart) + 1))
    q, k, v = (x.movedim(apart, front) for x in (q, k, v))
    function = (natten.na1d, natten.na2d, natten.na3d)[len(sizes) - 1]
    out = function(*(x.flatten(0, len(apart)).contiguous() for x in (q, k, v)), sizes)
    return out.reshape(q.shape).movedim(front, apart)
