"""One processor layer against the matrix rate and against the published recipe."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.baseline import BaselineTransformer, existing_attention
from benchmarks.timing import (
    DEVICE,
    Row,
    check_agreement,
    fast_precisions,
    fastest_product,
    precision,
    side_by_side,
)
from latentcast.nn.attention.tiles import Triple
from latentcast.nn.transformer import NeighborhoodTransformer

_WIDTH, _HEADS, _WINDOW = 896, 14, (5, 7, 7)
_CPU_TARGETS = {"fp32": 0.85, "bf16": 0.70}


def run(quick: bool) -> Iterator[Row]:
    # A CPU crops the grid, never the width. Nothing was tuned on the second crop.
    shapes = [(8, 24, 48), (8, 27, 50)] if DEVICE.type == "cpu" else [(8, 91, 180), (8, 61, 121)]
    for name, dtype in fast_precisions().items():
        for shape in shapes[:1] if quick else shapes:
            yield from _inference(shape, name, dtype)
        yield _training(name, dtype)


def _inference(shape: Triple, name: str, dtype: torch.dtype) -> Iterator[Row]:
    torch.manual_seed(0)
    layer = NeighborhoodTransformer(1, _WIDTH, _HEADS, shape, _WINDOW, True).to(DEVICE)
    x = torch.randn(1, *shape, _WIDTH, device=DEVICE)

    @torch.inference_mode()
    def infer(module: nn.Module) -> Tensor:
        with precision(dtype):
            return module(x)

    case = f"layer of width {_WIDTH} on {shape}, {name}"
    ours, theirs = partial(infer, layer), partial(infer, BaselineTransformer(layer))
    # Without the input, which would hide a fault in the layer's own share.
    error = check_agreement(case, ours() - x, theirs() - x, dtype)

    # Only the products that the definition needs count, not those with masked keys.
    work = x.numel() * (24 * _WIDTH + 4 * math.prod(_WINDOW))
    product, product_work = fastest_product(dtype)
    repeats = math.ceil(work / product_work / 2)  # Long enough to feel the same load and clock.

    def products() -> None:
        for _ in range(repeats):
            product()

    our_time, product_time, their_time = side_by_side(ours, products, theirs, rounds=3)
    rate, best_rate = work / our_time / 1e9, repeats * product_work / product_time / 1e9
    target = _CPU_TARGETS[name] if DEVICE.type == "cpu" else None
    yield Row(case, rate, "GFLOP/s", best_rate, "matrix rate", rate / best_rate, target)
    yield _speed_up(case, our_time, their_time, error, dtype)


def _training(name: str, dtype: torch.dtype) -> Row:
    """At the size of the models that ship."""
    torch.manual_seed(0)
    shape = (1, 37, 72)
    layer = NeighborhoodTransformer(1, 128, 4, shape, (1, 7, 7), True).to(DEVICE)
    x, d_out = (torch.randn(4, *shape, 128, device=DEVICE) for _ in range(2))

    def step(module: nn.Module) -> tuple[Tensor, ...]:
        with precision(dtype):
            out = module(x.requires_grad_())
        return torch.autograd.grad(out, (x, *module.parameters()), d_out)

    case = f"layer of width 128 on 4 x {shape}, {name}, forward + backward"
    ours, theirs = partial(step, layer), partial(step, BaselineTransformer(layer))
    error = max(check_agreement(case, *pair, dtype) for pair in zip(ours(), theirs(), strict=True))
    our_time, their_time = side_by_side(ours, theirs)
    return _speed_up(case, our_time, their_time, error, dtype)


def _speed_up(case: str, ours: float, theirs: float, error: float, dtype: torch.dtype) -> Row:
    attention, _ = existing_attention(torch.empty(_WIDTH // _HEADS, device=DEVICE, dtype=dtype))
    against = f"eager PyTorch with {attention}"
    return Row(case, ours, baseline=theirs, against=against, note=f"differ by {error:.0e}")
