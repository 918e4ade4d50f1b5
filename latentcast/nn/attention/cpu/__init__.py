"""The compiled CPU back end. Importing it imports Numba."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from latentcast.errors import InputError
from latentcast.nn.attention.cpu import kernels
from latentcast.nn.attention.cpu.plan import plan
from latentcast.nn.attention.tiles import Triple

_CHANNEL_BLOCK = 32


def attend(q: Tensor, k: Tensor, v: Tensor, window: Triple, wrap_longitude: bool) -> Tensor:
    return _attend((q, k, v), None, window, wrap_longitude, overwrite=False)


def attend_rotary(
    qkv: Tensor, turns: Tensor, window: Triple, wrap_longitude: bool, overwrite: bool
) -> Tensor:
    """Rotates queries and keys as it reads them, and gives their gradients in one tensor."""
    return _attend((qkv,), torch.view_as_real(turns).flatten(-2), window, wrap_longitude, overwrite)


def _attend(
    inputs: Sequence[Tensor], turns: Tensor | None, window: Triple, wrap: bool, overwrite: bool
) -> Tensor:
    channels, dtype, device = inputs[0].shape[-1], inputs[0].dtype, inputs[0].device
    if device.type != "cpu" or dtype not in (torch.float32, torch.bfloat16):
        raise InputError(
            f"The numba back end takes fp32 or bf16 on the CPU, not {dtype} on {device}."
        )
    if turns is None:
        turns = torch.empty(0, channels, dtype=torch.float32)
    if padding := -channels % _CHANNEL_BLOCK:
        turns, *inputs = (F.pad(x, (0, padding)) for x in (turns, *inputs))
    settings = window, wrap, turns, channels**-0.5
    if overwrite:
        out, k, v = _split([x.contiguous() for x in inputs])
        _launch(kernels.forward, (out, k, v, out), *settings)
    else:
        out = _Attention.apply(settings, *inputs)
    return out[..., :channels] if padding else out


def _split(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    return inputs[0].unbind(-3) if len(inputs) == 1 else inputs


class _Attention(torch.autograd.Function):
    """Takes `q`, `k` and `v`, or one tensor that stacks them before the heads."""

    @staticmethod
    def forward(ctx: Any, settings: tuple[Any, ...], *inputs: Tensor) -> Tensor:
        ctx.settings = settings
        ctx.save_for_backward(*inputs)
        q, k, v = _split(inputs)
        out = q.new_empty(q.shape)
        _launch(kernels.forward, (q, k, v, out), *settings)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        gradients = [x.new_empty(x.shape) for x in inputs]
        _launch(kernels.backward, (*_split(inputs), d_out, *_split(gradients)), *ctx.settings)
        return None, *gradients


def _as_array(x: Tensor) -> np.ndarray:
    """`(B, tokens, heads, channels)`. It shares memory unless `x` has an unusual layout."""
    x = x.detach().flatten(1, 3)
    if x.stride(-1) != 1:
        x = x.contiguous()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


def _launch(
    kernel: Callable[..., None],
    tensors: Sequence[Tensor],
    window: Triple,
    wrap: bool,
    turns: Tensor,
    scale: float,
) -> None:
    batch, depth, height, width, heads, channels = tensors[0].shape
    # No two jobs write to one place, so the result does not depend on the threads.
    bands = plan((depth, height, width), window, wrap, whole=kernel is kernels.backward)
    jobs = list(itertools.product(range(batch), bands, range(heads)))
    arrays = [_as_array(x) for x in tensors]
    rotations = turns.reshape(-1, channels).contiguous().numpy()
    run = kernels.compiled(kernel, arrays[0].dtype)
    pending = iter(jobs)

    def work() -> None:
        for sample, band, head in pending:
            run(*band, rotations, scale, *(array[sample, :, head] for array in arrays))

    # Numba's own pool is process-wide, and on some systems aborts if two threads call at once.
    threads = max(1, min(torch.get_num_threads(), len(jobs)))
    with ThreadPoolExecutor(threads) as pool:
        helpers = [pool.submit(work) for _ in range(threads - 1)]
        work()
        for helper in helpers:
            helper.result()
