"""Gathers each tile's halo and calls PyTorch's own attention. Runs anywhere, with no wait."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from latentcast.nn.attention.tiles import Triple, combine, cut_grid, token_numbers

# Halos overlap, so gathering all of them would take several times the memory of the keys.
_GATHERED_VALUES = 2**26


@lru_cache(maxsize=16)
def _tables(
    shape: Triple, window: Triple, wrap: bool, device: torch.device, dtype: torch.dtype
) -> list[Tensor]:
    """Each tile's queries and keys, each token's place among the queries, and the masks."""
    tile = (min(shape[0], 4), 4, 4) if shape[0] > 1 else (1, 5, 6)
    own, halo, visible = zip(*cut_grid(shape, window, tile, wrap), strict=True)
    queries, keys = token_numbers(shape, own), token_numbers(shape, halo)
    mask = combine(np.logical_and, *visible)[:, None]
    places = np.unique(queries, return_index=True)[1]
    with torch.inference_mode(False):  # A later call may save them for its backward pass.
        indices = (torch.from_numpy(table).to(device) for table in (queries, keys, places))
        return [*indices, torch.from_numpy(mask).to(device, dtype).log()]


def attend(q: Tensor, k: Tensor, v: Tensor, window: Triple, wrap_longitude: bool) -> Tensor:
    batch, depth, height, width, heads, channels = shape = q.shape
    queries, keys, places, mask = _tables(
        (depth, height, width), window, wrap_longitude, q.device, q.dtype
    )
    # Samples join the heads, so that one mask serves them all.
    q, k, v = (x.flatten(1, 3).transpose(0, 1).flatten(1, 2) for x in (q, k, v))

    def gather(x: Tensor, tokens: Tensor) -> Tensor:
        return x.index_select(0, tokens.flatten()).unflatten(0, tokens.shape).transpose(1, 2)

    step = max(1, _GATHERED_VALUES // (keys.shape[1] * batch * heads * channels))
    with torch.autocast(q.device.type, enabled=False):
        parts = [
            F.scaled_dot_product_attention(gather(q, own), gather(k, halo), gather(v, halo), seen)
            for own, halo, seen in zip(*(t.split(step) for t in (queries, keys, mask)), strict=True)
        ]
    parts = [part.transpose(1, 2).flatten(0, 1) for part in parts]
    out = (torch.cat(parts) if len(parts) > 1 else parts[0]).index_select(0, places)
    return out.unflatten(1, (batch, heads)).transpose(0, 1).reshape(shape)
