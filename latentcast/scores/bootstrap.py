"""Confidence intervals for scores of forecasts whose errors are correlated in time."""

from collections.abc import Callable
from math import ceil, sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 1000


def block_bootstrap(
    statistic: Callable[[NDArray[np.float64]], NDArray[np.float64]],
    per_start: NDArray[np.float64],
    block: int,
    confidence: float = 0.95,
    seed: int = 0,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The `(low, high)` ends of an interval for `statistic(per_start)`.

    `per_start` is `(starts, ...)` in time order, and `statistic` reduces its first axis. Runs of
    `block` neighbouring starts are drawn whole, wrapping round so that every start is equally
    likely. With fewer than two blocks nothing can be said, and both ends are NaN.
    """
    starts, estimate = len(per_start), statistic(per_start)
    if starts < 2 * block:
        return estimate * np.nan, estimate * np.nan
    firsts = np.random.default_rng(seed).integers(starts, size=(RESAMPLES, ceil(starts / block), 1))
    draws = (firsts + np.arange(block)).reshape(RESAMPLES, -1)[:, :starts] % starts
    values = np.stack([statistic(per_start[draw]) for draw in draws])
    ends = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    low, high = estimate + (ends - estimate) * _widening(starts / block, confidence)
    return low, high


def _widening(blocks: float, confidence: float) -> float:
    """Percentiles from a few blocks are too narrow, as a normal interval is beside Student's.

    This is Bessel's correction, times the ratio of Student's quantile to the normal one from
    Fisher's series.
    """
    z2 = NormalDist().inv_cdf((1 + confidence) / 2) ** 2
    freedom = blocks - 1
    ratio = 1 + (z2 + 1) / (4 * freedom) + (5 * z2**2 + 16 * z2 + 3) / (96 * freedom**2)
    return ratio * sqrt(blocks / freedom)
