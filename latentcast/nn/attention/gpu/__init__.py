"""The Triton back end. Importing it imports Triton."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from latentcast.errors import InputError
from latentcast.nn.attention.gpu import kernels
from latentcast.nn.attention.tiles import Triple, cheapest_cut, combine, compact, token_numbers

_TILE, _BLOCK = 64, 64
_LARGEST_HEAD = 128


def attend(q: Tensor, k: Tensor, v: Tensor, window: Triple, wrap_longitude: bool) -> Tensor:
    channels = q.shape[-1]
    runnable = q.is_cuda or triton.knobs.runtime.interpret
    if not runnable or q.dtype == torch.float64 or channels > _LARGEST_HEAD:
        raise InputError(
            f"The triton back end takes fp32, bf16 or fp16 heads of up to {_LARGEST_HEAD} on CUDA, "
            f"not {q.dtype} heads of {channels} on {q.device}."
        )
    if padding := max(16, triton.next_power_of_2(channels)) - channels:
        q, k, v = (F.pad(x, (0, padding)) for x in (q, k, v))
    return _Attention.apply(q, k, v, (window, wrap_longitude, channels**-0.5))[..., :channels]


def launch_options(channels: int, dtype: torch.dtype) -> dict[str, int]:
    """Wide rows get smaller blocks and a shorter pipeline, to fit registers and shared memory."""
    wide = channels * dtype.itemsize > 128
    return {
        "CHANNELS": channels,
        "TILE": _TILE,
        "BLOCK": _BLOCK // 2 if wide else _BLOCK,
        "num_warps": 8 if dtype == torch.float32 else 4,
        "num_stages": 3,
    }


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, settings: tuple[Any, ...]) -> Tensor:
        out, log_totals = q.new_empty(q.shape), q.new_empty(q.shape[:-1], dtype=torch.float32)
        _launch(kernels.forward, (q, k, v), (out, log_totals), *settings)
        ctx.settings = settings
        ctx.save_for_backward(q, k, v, out, log_totals)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        *qkv, out, log_totals = ctx.saved_tensors
        d_q, d_k, d_v = (torch.empty_like(out) for _ in range(3))
        shared = d_out.contiguous(), log_totals, torch.empty_like(log_totals)
        _launch(kernels.backward_queries, qkv, (out, *shared, d_q), *ctx.settings)
        _launch(kernels.backward_keys, qkv, (*shared, d_k, d_v), *ctx.settings)
        return d_q, d_k, d_v, None


@lru_cache(maxsize=16)
def _tables(
    shape: Triple, window: Triple, wrap: bool, by_keys: bool, device: torch.device
) -> list[Tensor]:
    """`own`, `own_bits`, `halo`, `halo_bits` and `counts`, as the kernels describe them."""
    axes = cheapest_cut(shape, window, _TILE, wrap, by_keys)
    sides = [axis.own.shape[1] for axis in axes]
    places = np.split(1 << np.arange(sum(sides), dtype=np.int32), np.cumsum(sides)[:-1])
    met = [
        np.einsum("tlh,l->th", axis.visible, bits) for axis, bits in zip(axes, places, strict=True)
    ]
    used = combine(np.logical_and, *met)
    halo = token_numbers(shape, [axis.halo for axis in axes])
    tables = (
        token_numbers(shape, [axis.own for axis in axes]),
        combine(np.bitwise_or, *places),
        *compact(halo, combine(np.bitwise_or, *met) * used, _BLOCK),
    )
    return [torch.from_numpy(table).to(device, torch.int32).contiguous() for table in tables]


def _launch(
    kernel: Any,
    qkv: Sequence[Tensor],
    others: Sequence[Tensor],
    window: Triple,
    wrap: bool,
    scale: float,
) -> None:
    batch, depth, height, width, heads, channels = qkv[0].shape
    device, by_keys = qkv[0].device, kernel is kernels.backward_keys
    tables = _tables((depth, height, width), window, wrap, by_keys, device)
    tiles, halo_size = tables[2].shape
    # Slices of one projection are read where they lie.
    rows = [x.reshape(-1, heads * channels) for x in qkv]
    rows = [x if x.stride(1) == 1 else x.contiguous() for x in rows]
    sizes = *(x.stride(0) for x in rows), tiles, halo_size, depth * height * width, heads
    with torch.cuda.device_of(qkv[0]):
        kernel[(batch * heads * tiles,)](
            *rows, *others, *tables, *sizes, scale, **launch_options(channels, qkv[0].dtype)
        )
