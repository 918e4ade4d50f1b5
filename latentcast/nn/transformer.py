"""Pre-norm transformer layers with neighbourhood attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentcast.nn.attention import rotary_attention
from latentcast.nn.linear import Linear
from latentcast.nn.rotary import rotary_angles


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
        for layer in self.layers:
            x = layer(x, self.turns)
        return x
