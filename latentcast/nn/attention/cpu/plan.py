"""The tables that tell the CPU kernels which keys each tile of 16 queries sees."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from latentcast.nn.attention.cpu.lanes import LANES
from latentcast.nn.attention.tiles import (
    Axis,
    Triple,
    cheapest_cut,
    combine,
    compact,
    token_numbers,
)

_KEY_BLOCK = 8
# A band copies its keys and their halo, so a thin one would mostly copy.
_BAND_ROWS, _BAND_TOKENS = 16, 16384


class Band(NamedTuple):
    """The tiles of some rows of latitude."""

    tokens: np.ndarray  # (keys,): the tokens that the band sees
    queries: np.ndarray  # (tiles, 16): tokens, or -1 in a lane past the edge of the grid
    keys: np.ndarray  # (tiles, halo): indices into `tokens`
    visible: np.ndarray  # (tiles, halo): a bit for each lane that sees the key
    counts: np.ndarray  # (tiles,): how much of the halo is in use, rounded up to a block


@lru_cache(maxsize=16)
def plan(shape: Triple, window: Triple, wrap_longitude: bool, whole: bool) -> list[Band]:
    """Bands that can run side by side or, if `whole`, one band for the grid."""
    depth, height, width = cheapest_cut(shape, window, LANES, wrap_longitude)
    rows = max(_BAND_ROWS, _BAND_TOKENS // (shape[0] * shape[2]))
    bands = 1 if whole else min(math.ceil(shape[1] / rows), len(height.halo))
    parts = zip(*(np.array_split(table, bands) for table in height), strict=True)
    return [_band(shape, [depth, Axis(*part), width]) for part in parts]


def _band(shape: Triple, axes: list[Axis]) -> Band:
    depth, height, width = axes
    first, last = height.halo.min(), height.halo.max()
    spans = np.arange(shape[0]), np.arange(first, last + 1), np.arange(shape[2])
    # With depth fastest and latitude slowest, a halo is a few long runs of memory.
    keys = combine(
        np.add, depth.halo, (height.halo - first) * shape[2] * shape[0], width.halo * shape[0]
    )

    queries = token_numbers(shape, [axis.own for axis in axes])
    fresh = combine(np.logical_and, *(np.diff(axis.own, prepend=-1) > 0 for axis in axes))
    lanes = combine(np.logical_and, *(axis.visible for axis in axes))
    visible = np.einsum("tlk,l->tk", lanes, 1 << np.arange(LANES, dtype=np.uint16))

    return Band(
        token_numbers(shape, spans).astype(np.int32),
        np.where(fresh, queries, -1).astype(np.int32),
        *compact(keys, visible, _KEY_BLOCK),
    )
