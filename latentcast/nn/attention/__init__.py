"""Three-dimensional neighbourhood attention."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor


@cache
def _axis(size: int, window: int, tile: int, wrap: bool) -> tuple[Tensor, Tensor, Tensor]:
    window, tile = min(window, size), min(tile, size)
    halo = min(tile + window - 1, size)
    queries = torch.arange(-(-size // tile) * tile).clamp(max=size - 1).view(-1, tile)
    start = queries - window // 2
    if not wrap:
        start = start.clamp(0, size - window)
    first = start[:, :1] if wrap else start[:, :1].clamp(max=size - halo)
    keys = (first + torch.arange(halo)) % size
    return queries, keys, (keys[:, None] - start[:, :, None]) % size < window


@cache
def _tiles(
    shape: tuple[int, ...], window: tuple[int, ...], wrap: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    tile = (8, 4, 4) if shape[0] > 1 else (1, 5, 6)
    d, h, w = map(_axis, shape, window, tile, (False, False, wrap))

    def flat(i: int) -> Tensor:
        index = (
            d[i][:, None, None, :, None, None] * shape[1] + h[i][None, :, None, None, :, None]
        ) * shape[2] + w[i][None, None, :, None, None, :]
        return index.flatten(3).flatten(0, 2)

    mask = torch.einsum("aqk,brl,csm->abcqrsklm", d[2].float(), h[2].float(), w[2].float())
    queries = flat(0)
    back = torch.empty(shape, dtype=torch.long).flatten()
    back[queries.flatten()] = torch.arange(queries.numel())
    return queries, flat(1), mask.flatten(6).flatten(3, 5).flatten(0, 2) > 0, back


def neighborhood_attention(
    q: Tensor, k: Tensor, v: Tensor, window: tuple[int, int, int], wrap_longitude: bool = True
) -> Tensor:
    """Attend over a window round each token. All tensors are `(B, D, H, W, heads, head_dim)`."""
    with torch.inference_mode(False):
        queries, keys, mask, back = _tiles(tuple(q.shape[1:4]), tuple(window), wrap_longitude)

    def gather(x: Tensor, index: Tensor) -> Tensor:
        x = x.flatten(1, 3).index_select(1, index.flatten())
        return x.view(-1, index.shape[1], *x.shape[2:]).transpose(1, 2)

    out = F.scaled_dot_product_attention(
        gather(q, queries), gather(k, keys), gather(v, keys), mask.repeat(len(q), 1, 1)[:, None]
    )
    out = out.transpose(1, 2).reshape(len(q), -1, *q.shape[4:])
    return out.index_select(1, back).view(q.shape)
