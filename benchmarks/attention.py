"""Neighbourhood attention against tiled gather + SDPA, with other back ends beside it."""

from collections.abc import Callable, Iterator
from itertools import product

import torch
from torch import Tensor

from benchmarks.baseline import Attention, existing_attention, tiled_sdpa
from benchmarks.timing import DEVICE, Row, check_agreement, fast_precisions, side_by_side
from latentcast.nn.attention import choose_backend, installed, load_backend, neighborhood_attention
from latentcast.nn.attention.tiles import Triple

# (B, D, H, W, heads, head_dim), the window, and whether longitude wraps.
Case = tuple[tuple[int, ...], Triple, bool]

_HEAD_SIZES: list[Case] = [
    ((1, 8, 16, 32, 256 // size, size), (5, 7, 7), True) for size in (32, 64, 128)
]
# Nothing was tuned on these.
_OTHER_GRIDS: list[Case] = [
    ((1, 7, 19, 37, 2, 96), (5, 7, 7), True),
    ((2, 5, 21, 31, 4, 48), (3, 5, 9), False),
    ((6, 1, 45, 90, 3, 32), (1, 7, 7), True),
]
_FULL_SIZE: Case = ((1, 8, 91, 180, 14, 64), (5, 7, 7), True)
# On a CPU, NATTEN scores every pair of tokens.
_SMALL: Case = ((1, 8, 16, 32, 4, 32), (5, 7, 7), True)


def run(quick: bool) -> Iterator[Row]:
    cases = _HEAD_SIZES[:1] if quick else _HEAD_SIZES + _OTHER_GRIDS
    on_cpu = DEVICE.type == "cpu"
    if not (on_cpu or quick):
        cases = [*cases, _FULL_SIZE]
    tiled = "tiled SDPA", tiled_sdpa
    for case, precision, backward in product(cases, fast_precisions(), (False, True)):
        yield _compare(case, precision, backward, tiled, target=2 if on_cpu else 1)
        if not on_cpu and precision == "bf16":
            like = torch.empty(case[0][-1], device=DEVICE, dtype=torch.bfloat16)
            rival = existing_attention(like)
            yield _compare(case, precision, backward, rival, target=1)
            if installed("triton"):
                yield _compare(case, precision, backward, rival, backend="triton")
    if on_cpu and not quick and installed("natten"):
        yield _compare(_SMALL, "fp32", False, ("NATTEN", load_backend("natten").attend), rounds=1)


def _compare(
    case: Case,
    precision: str,
    backward: bool,
    rival: tuple[str, Attention],
    *,
    target: float | None = None,
    backend: str | None = None,
    rounds: int = 7,
) -> Row:
    """Times the default back end, or the one named, against `rival`."""
    shape, window, wrap = case
    dtype = fast_precisions()[precision]
    torch.manual_seed(0)
    *qkv, d_out = (torch.randn(shape, device=DEVICE, dtype=dtype) for _ in range(4))
    qkv = [x.requires_grad_(backward) for x in qkv]

    def job(attention: Attention) -> Callable[[], tuple[Tensor, ...]]:
        def call() -> tuple[Tensor, ...]:
            out = attention(qkv[0], qkv[1], qkv[2], window, wrap)
            return (out.detach(), *torch.autograd.grad(out, qkv, d_out)) if backward else (out,)

        return call

    ours = job(load_backend(backend).attend if backend else neighborhood_attention)
    theirs = job(rival[1])
    name = (
        f"{shape[0]} x {shape[1:4]}, {shape[4]} heads of {shape[5]}, window {window}"
        f"{'' if wrap else ', no wrap'}, {precision}, forward{' + backward' if backward else ''}"
    )
    error = max(check_agreement(name, *pair, dtype) for pair in zip(ours(), theirs(), strict=True))
    our_time, their_time = side_by_side(ours, theirs, rounds=rounds)
    note = f"{backend or choose_backend(qkv[0], window, backward)}; differ by {error:.0e}"
    return Row(name, our_time, baseline=their_time, against=rival[0], target=target, note=note)
