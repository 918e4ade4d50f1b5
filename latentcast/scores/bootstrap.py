"""Confidence intervals for scores of forecasts whose errors are correlated in time."""

from collections.abc import Callable
from math import ceil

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
    starts = len(per_start)
    if starts < 2 * block:
        unknown = np.full(np.shape(statistic(per_start)), np.nan)
        return unknown, unknown.copy()
    firsts = np.random.default_rng(seed).integers(starts, size=(RESAMPLES, ceil(starts / block), 1))
    draws = (firsts + np.arange(block)).reshape(RESAMPLES, -1)[:, :starts] % starts
    values = np.stack([statistic(per_start[draw]) for draw in draws])
    low, high = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    return low, high
