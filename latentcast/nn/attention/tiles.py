"""Cuts a token grid into tiles of queries, and finds the keys that each tile sees."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Triple = tuple[int, int, int]


class Axis(NamedTuple):
    """The tiles along one axis. The last one repeats its last position where the axis runs out."""

    own: np.ndarray  # (tiles, tile) positions
    halo: np.ndarray  # (tiles, halo) positions, each at most once in a tile
    visible: np.ndarray  # (tiles, tile, halo): whether the key is in the query's window


def clip_window(shape: Triple, window: Triple) -> Triple:
    """A window larger than an axis means the whole axis, each key once."""
    depth, height, width = map(min, shape, window)
    return depth, height, width


def window_start(queries: np.ndarray, size: int, window: int, wrap: bool) -> np.ndarray:
    """Each query's first key; it sees those with `(key - start) % size < window`."""
    starts = queries - window // 2
    return starts if wrap else starts.clip(0, size - window)


def _cut_axis(size: int, window: int, tile: int, wrap: bool, by_keys: bool) -> Axis:
    own = np.arange(math.ceil(size / tile) * tile).clip(max=size - 1).reshape(-1, tile)
    if by_keys:
        first, last = own[:, :1] - (window - 1), own[:, -1:] + (window - 1)
    else:
        starts = window_start(own, size, window, wrap)
        first, last = starts[:, :1], starts[:, -1:] + (window - 1)
    length = min(size, int((last - first).max()) + 1)
    halo = ((first if wrap else first.clip(0, size - length)) + np.arange(length)) % size
    queries, keys = own[:, :, None], halo[:, None]
    if by_keys:
        queries, keys = keys, queries
    return Axis(own, halo, (keys - window_start(queries, size, window, wrap)) % size < window)


def cut_grid(
    shape: Triple, window: Triple, tile: Sequence[int], wrap_longitude: bool, by_keys: bool = False
) -> list[Axis]:
    """Tiles of queries with halos of keys or, if `by_keys`, the other way round."""
    axes = zip(shape, clip_window(shape, window), tile, (False, False, wrap_longitude), strict=True)
    return [_cut_axis(*axis, by_keys) for axis in axes]


def cheapest_cut(
    shape: Triple, window: Triple, tokens: int, wrap_longitude: bool, by_keys: bool = False
) -> list[Axis]:
    """Of all tiles of `tokens` tokens, a power of two, the one whose halos are least in sum."""
    sides = (1, 2, 4, 8, 16)  # No longer, so that a bit for each place on each side fits a word.
    tiles = (tile for tile in itertools.product(sides, repeat=3) if math.prod(tile) == tokens)
    return min(
        (cut_grid(shape, window, tile, wrap_longitude, by_keys) for tile in tiles),
        key=lambda axes: math.prod(int(axis.visible.any(1).sum()) for axis in axes),
    )


def compact(
    halo: np.ndarray, bits: np.ndarray, block: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move the entries with no bits set to the end of each row, and pad to whole blocks.

    Returns both tables, and how much of each row is in use, in whole blocks too.
    """
    counts = -(-np.count_nonzero(bits, axis=1) // block) * block
    order = np.argsort(bits == 0, axis=1, kind="stable")[:, : counts.max()]
    padding = (0, 0), (0, counts.max() - order.shape[1])
    return (
        np.pad(np.take_along_axis(halo, order, 1), padding, "edge").astype(np.int32),
        np.pad(np.take_along_axis(bits, order, 1), padding),
        counts.astype(np.int32),
    )


def combine(join: np.ufunc, depth: np.ndarray, height: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Join three axes' tables of one rank into the grid's table of that rank.

    Each dimension of the result runs over latitude, then longitude, then depth.
    """
    tables = (height, width, depth)
    spread = [
        table.reshape([n if slot == axis else 1 for n in table.shape for slot in range(3)])
        for axis, table in enumerate(tables)
    ]
    joined = join(join(spread[0], spread[1]), spread[2])
    return joined.reshape(
        [math.prod(sizes) for sizes in zip(*(t.shape for t in tables), strict=True)]
    )


def token_numbers(shape: Triple, positions: Sequence[np.ndarray]) -> np.ndarray:
    """Positions on each axis as indices into the flattened `(D, H, W)` grid."""
    depth, height, width = positions
    return combine(np.add, depth * shape[1] * shape[2], height * shape[2], width)
