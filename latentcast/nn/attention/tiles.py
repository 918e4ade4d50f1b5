"""Cuts a token grid into tiles of queries, and finds the keys that each tile sees."""

import math
from typing import NamedTuple

import numpy as np

Triple = tuple[int, int, int]


class Axis(NamedTuple):
    """The tiles along one axis. The last one repeats its last query where the axis runs out."""

    queries: np.ndarray  # (tiles, tile) positions
    keys: np.ndarray  # (tiles, halo) positions, each at most once in a tile
    visible: np.ndarray  # (tiles, tile, halo): whether the key is in the query's window


def clip_window(shape: Triple, window: Triple) -> Triple:
    """A window larger than an axis means the whole axis, each key once."""
    depth, height, width = map(min, shape, window)
    return depth, height, width


def cut_axis(size: int, window: int, tile: int, wrap: bool) -> Axis:
    queries = np.arange(math.ceil(size / tile) * tile).clip(max=size - 1).reshape(-1, tile)
    starts = queries - window // 2
    if not wrap:
        starts = starts.clip(0, size - window)
    halo = min(size, int((starts[:, -1] - starts[:, 0]).max()) + window)
    first = starts[:, :1] if wrap else starts[:, :1].clip(max=size - halo)
    keys = (first + np.arange(halo)) % size
    return Axis(queries, keys, (keys[:, None] - starts[:, :, None]) % size < window)


def cut_grid(shape: Triple, window: Triple, tile: Triple, wrap_longitude: bool) -> list[Axis]:
    wraps = (False, False, wrap_longitude)
    return list(map(cut_axis, shape, clip_window(shape, window), tile, wraps))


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


def token_numbers(shape: Triple, positions: list[np.ndarray]) -> np.ndarray:
    """Positions on each axis as indices into the flattened `(D, H, W)` grid."""
    depth, height, width = positions
    return combine(np.add, depth * shape[1] * shape[2], height * shape[2], width)
