"""Pre-norm transformer layers with neighbourhood attention."""

import math
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentcast.nn.attention import needs_gradient, rotary_attention
from latentcast.nn.linear import Linear, compute_dtype
from latentcast.nn.rotary import rotary_angles

# On a CPU, inference on more values than this goes chunk by chunk.
_LARGE_INPUT = 2**21
# Values in a chunk. Its activations stay in cache, and the allocator reuses them.
_CHUNK = 2**20


class NeighborhoodLayer(nn.Module):
    def __init__(
        self, width: int, heads: int, window: tuple[int, int, int], wrap_longitude: bool
    ) -> None:
        super().__init__()
        self.heads, self.window, self.wrap_longitude = heads, window, wrap_longitude
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = Linear(width, 3 * width)
        self.project = Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = Linear(width, 4 * width)
        self.contract = Linear(4 * width, width)

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        attended = rotary_attention(qkv, turns, self.window, self.wrap_longitude)
        x = x + self.project(attended.flatten(-2))
        return x + self.contract(F.gelu(self.expand(self.mlp_norm(x))))

    def update(self, x: Tensor, turns: Tensor, qkv: Tensor) -> None:
        """`forward` in place, on a CPU and with no gradient. `qkv` is working space."""
        width = x.shape[-1]
        rows = max(1, _CHUNK // width // 64) * 64
        chunks = x.view(-1, width).split(rows)

        to_qkv = self.qkv.snapshot(rows)
        for chunk, target in zip(chunks, qkv.view(-1, 3 * width).split(rows), strict=True):
            target.copy_(to_qkv(self.attention_norm(chunk)))
        qkv = qkv.unflatten(-1, (3, self.heads, -1))
        attended = rotary_attention(qkv, turns, self.window, self.wrap_longitude, overwrite=True)

        project, contract = self.project.snapshot(rows), self.contract.snapshot(rows)
        expand = self.expand.snapshot(rows, gelu=True)
        for chunk, mixed in zip(chunks, attended.reshape(-1, width).split(rows), strict=True):
            chunk += project(mixed)
            chunk += contract(expand(self.mlp_norm(chunk)))


class NeighborhoodTransformer(nn.Module):
    """Layers over `(B, D, H, W, C)` tokens, where `shape` is `(D, H, W)`."""

    turns: Tensor

    def __init__(
        self,
        layers: int,
        width: int,
        heads: int,
        shape: tuple[int, int, int],
        window: tuple[int, int, int],
        wrap_longitude: bool,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            NeighborhoodLayer(width, heads, window, wrap_longitude) for _ in range(layers)
        )
        angles = rotary_angles(shape, width // heads, wrap_longitude)
        self.register_buffer("turns", torch.polar(torch.ones(()), angles), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.numel() > _LARGE_INPUT and not needs_gradient(x, *self.parameters()):
            return self._infer_in_chunks(x)
        for layer in self.layers:
            x = layer(x, self.turns)
        return x

    def _infer_in_chunks(self, x: Tensor) -> Tensor:
        """Holds only the state and one `qkv`, which belong to this call and serve every layer."""
        layers = cast(list[NeighborhoodLayer], list(self.layers))
        if not layers:
            return x
        dtype = compute_dtype(layers[0].qkv.weight)
        state = _empty(x.shape, torch.promote_types(x.dtype, dtype)).copy_(x)
        qkv = _empty((*x.shape[:-1], 3 * x.shape[-1]), dtype)
        for layer in layers:
            layer.update(state, self.turns, qkv)
        return state


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """NumPy asks the system for huge pages, which are several times quicker to touch first."""
    block = torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8))
    skip = -block.data_ptr() % 64
    return block[skip : skip - 64].view(dtype).view(shape)
