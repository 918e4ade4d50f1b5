"""The published recipe, plainly: eager PyTorch on the fastest attention that others provide.

That is NATTEN's fused kernel on a copy padded in longitude, else compiled FlexAttention, else
(on a CPU) tiled SDPA. The last two copy their keys anyway, and wrap longitude in that same copy.
Tables and masks are built once, outside the timed runs.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentcast.nn.attention import installed, load_backend
from latentcast.nn.attention.tiles import (
    Triple,
    clip_window,
    combine,
    cut_grid,
    token_numbers,
    window_start,
)
from latentcast.nn.rotary import rotate
from latentcast.nn.transformer import NeighborhoodTransformer

Attention = Callable[[Tensor, Tensor, Tensor, Triple, bool], Tensor]


def existing_attention(q: Tensor) -> tuple[str, Attention]:
    """The baseline's attention for queries like `q`, and its name."""
    if not q.is_cuda:
        return "tiled SDPA", tiled_sdpa
    if installed("natten") and load_backend("natten").has_fused_kernel(q):
        return "NATTEN", load_backend("natten").attend
    return "FlexAttention", flex


def _tile(shape: Triple) -> Triple:
    return (min(8, shape[0]), 4, 4) if shape[0] > 1 else (1, 5, 6)


@cache
@torch.inference_mode(False)
def _halos(
    shape: Triple, window: Triple, wrap: bool, device: torch.device, dtype: torch.dtype
) -> list[Tensor]:
    own, halo, visible = zip(*cut_grid(shape, window, _tile(shape), wrap), strict=True)
    queries, keys = token_numbers(shape, own), token_numbers(shape, halo)
    places = np.unique(queries, return_index=True)[1]
    mask = torch.from_numpy(combine(np.logical_and, *visible)).to(device, dtype).log()[:, None]
    return [*(torch.from_numpy(table).to(device) for table in (queries, keys, places)), mask]


def tiled_sdpa(q: Tensor, k: Tensor, v: Tensor, window: Triple, wrap_longitude: bool) -> Tensor:
    """Gathers each 8 x 4 x 4 tile's halo, and calls SDPA with a mask."""
    queries, keys, places, mask = _halos(q.shape[1:4], window, wrap_longitude, q.device, q.dtype)

    def gather(x: Tensor, tokens: Tensor) -> Tensor:
        rows = x.flatten(1, 3).transpose(0, 1).index_select(0, tokens.flatten())
        return rows.view(*tokens.shape, -1, x.shape[-1]).transpose(1, 2)  # (tiles, B * heads, ...)

    out = F.scaled_dot_product_attention(gather(q, queries), gather(k, keys), gather(v, keys), mask)
    out = out.transpose(1, 2).flatten(0, 1).index_select(0, places)
    return out.unflatten(1, (len(q), -1)).transpose(0, 1).reshape(q.shape)


@cache
@torch.inference_mode(False)
def _flex_parts(shape: Triple, window: Triple, wrap: bool, device: torch.device) -> tuple[Any, ...]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    # In the order of tiles a block of queries meets few blocks of keys; row by row it meets many.
    positions = np.indices(shape).reshape(3, -1)
    order = np.lexsort(positions // np.array(_tile(shape))[:, None])
    axes = []
    for place, size, span, wraps in zip(
        positions[:, order], shape, clip_window(shape, window), (False, False, wrap), strict=True
    ):
        tables = place, window_start(place, size, span, wraps)
        axes.append(
            (*(torch.tensor(t, dtype=torch.int32, device=device) for t in tables), size, span)
        )

    def visible(_sample: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        depth, height, width = (
            (place[key] - start[query]) % size < span for place, start, size, span in axes
        )
        return depth & height & width

    def fused(function: Any) -> Any:
        return torch.compile(function, dynamic=False) if device.type == "cuda" else function

    mask = fused(create_block_mask)(visible, None, None, len(order), len(order), device)
    there = torch.from_numpy(order).to(device)
    return fused(flex_attention), mask, there, there.argsort()


def flex(q: Tensor, k: Tensor, v: Tensor, window: Triple, wrap_longitude: bool) -> Tensor:
    attention, mask, there, back = _flex_parts(q.shape[1:4], window, wrap_longitude, q.device)
    tiled = [x.flatten(1, 3).index_select(1, there).transpose(1, 2) for x in (q, k, v)]
    # Past its limit of shapes, the compiler would quietly run the dense, unfused version.
    with torch._dynamo.config.patch(recompile_limit=64):
        out = attention(*tiled, block_mask=mask)
    return out.transpose(1, 2).index_select(1, back).reshape(q.shape)


class BaselineTransformer(nn.Module):
    """Stands in for `transformer`, sharing its parameters under the same names."""

    turns: Tensor

    def __init__(self, transformer: NeighborhoodTransformer) -> None:
        super().__init__()
        self.layers = transformer.layers
        self.register_buffer("turns", transformer.turns, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = self._layer(layer, x)
        return x

    def _layer(self, layer: Any, x: Tensor) -> Tensor:
        linear = nn.Linear.forward
        qkv = linear(layer.qkv, layer.attention_norm(x))
        q, k, v = qkv.unflatten(-1, (3, layer.heads, -1)).unbind(-3)
        _, attention = existing_attention(q)
        window = clip_window(x.shape[1:4], layer.window)
        attended = attention(
            rotate(q, self.turns), rotate(k, self.turns), v, window, layer.wrap_longitude
        )
        x = x + linear(layer.project, attended.flatten(-2))
        return x + linear(layer.contract, F.gelu(linear(layer.expand, layer.mlp_norm(x))))
