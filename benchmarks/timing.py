"""What every benchmark shares: the row that it reports, the clock and the matrix rate."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from latentcast.nn.linear import onednn_linear, onednn_multiplies

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Row:
    """One measurement beside what it is compared with, both in `unit`.

    `ratio` defaults to `baseline / ours`, the speed-up of a time. `target` bounds the ratio, or
    `ours` where there is no baseline: from below, unless `at_most`.
    """

    case: str
    ours: float
    unit: str = "s"
    baseline: float | None = None
    against: str = ""
    ratio: float | None = None
    target: float | None = None
    at_most: bool = False
    note: str = ""

    def __post_init__(self) -> None:
        if self.ratio is None and self.baseline is not None:
            object.__setattr__(self, "ratio", self.baseline / self.ours)

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        figure = self.ours if self.ratio is None else self.ratio
        return bool(figure <= self.target if self.at_most else figure >= self.target)


def side_by_side(*jobs: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each job's median wall-clock seconds, after one run to warm up.

    The jobs take turns, so that a change in the machine's load or clock touches them all.
    """
    times = [[seconds(job) for job in jobs] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def seconds(job: Callable[[], object]) -> float:
    synchronize = torch.get_device_module(DEVICE).synchronize
    synchronize()
    start = time.perf_counter()
    job()
    synchronize()
    return time.perf_counter() - start


def check_agreement(case: str, ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> float:
    """The relative RMS difference. Raises if rounding to `dtype` cannot explain it."""
    error = float((ours.float() - theirs.float()).norm() / theirs.float().norm())
    if not error <= (1e-5 if dtype == torch.float32 else 2e-2):
        raise AssertionError(f"{case}: ours and the baseline differ by {error:.1e} (relative RMS).")
    return error


def precision(dtype: torch.dtype) -> AbstractContextManager[object]:
    """Runs modules with fp32 parameters in `dtype`."""
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def fast_precisions() -> dict[str, torch.dtype]:
    """The precisions that this machine has arithmetic for."""
    if DEVICE.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)
    return PRECISIONS if has_bf16 else {"fp32": torch.float32}


@cache
def fastest_product(dtype: torch.dtype) -> tuple[Callable[[], object], int]:
    """The fastest large matrix product here, by any of PyTorch's routes, and its FLOPs."""
    shapes = [(2048, 896, 3584), (2048, 3584, 896), (2048, 2048, 2048)]
    if DEVICE.type == "cuda":
        shapes = [(131072, 896, 3584), (131072, 3584, 896), (8192, 8192, 8192)]
    products: list[tuple[Callable[[], object], int]] = []
    for rows, inputs, outputs in shapes:
        x, weight = (torch.randn(n, inputs, device=DEVICE).to(dtype) for n in (rows, outputs))
        jobs = [partial(F.linear, x, weight)]
        if DEVICE.type == "cpu" and onednn_multiplies(dtype):
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
            jobs += [partial(onednn_linear, x, weight), partial(onednn_linear, x, packed)]
        products += [(job, 2 * rows * inputs * outputs) for job in jobs]
    times = side_by_side(*(job for job, _ in products), rounds=3)
    return max(zip(products, times, strict=True), key=lambda pair: pair[0][1] / pair[1])[0]


def matrix_rate(dtype: torch.dtype) -> float:
    """FLOP/s of the fastest product."""
    product, work = fastest_product(dtype)
    return work / side_by_side(product)[0]
