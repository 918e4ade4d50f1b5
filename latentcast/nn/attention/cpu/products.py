"""The three matrix products of attention over one tile of 16 queries, blocked for registers.

`keys` lists the rows of `table` that the tile sees, `count` of them, a multiple of 8. `weights`
has a row of 16 lanes for each. Channels come in multiples of 32. Keys are read where they lie.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from latentcast.nn.attention.cpu.lanes import (
    F32,
    FLOATS,
    I32,
    LANES,
    Matrix,
    broadcast,
    emitter,
    multiply_add,
)

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")

# Accumulators must stay in registers: AVX-512 has room for 32 vectors, AVX2 and NEON for 8.
_ROWS, _VECTORS = (8, 2) if "+avx512f" in _FEATURES else (4, 1)

_index = cgutils.intp_t


@contextmanager
def _loop(b: Any, stop: Any, step: int) -> Iterator[Any]:
    with cgutils.for_range_slice(b, _index(0), stop, _index(step)) as (index, _):
        yield index


def _key(b: Any, keys: Matrix, position: Any, step: int = 0) -> Any:
    return b.sext(keys.read(I32, 0, position, step), _index)


def _outer_products(
    b: Any, steps: Any, vectors: int, operands: Callable[[Any], tuple[list[Any], list[Any]]]
) -> Iterator[tuple[int, int, Any]]:
    """Sum the outer products of `operands(step)`: `_ROWS` scalars by `vectors` vectors.

    Yields each sum with its row and first column.
    """
    sums = {
        (row, vector): cgutils.alloca_once_value(b, FLOATS(None))
        for row in range(_ROWS)
        for vector in range(vectors)
    }
    with _loop(b, steps, 1) as step:
        left, right = operands(step)
        for (row, vector), total in sums.items():
            b.store(multiply_add(b, broadcast(b, left[row]), right[vector], b.load(total)), total)
    for (row, vector), total in sums.items():
        yield row, vector * LANES, b.load(total)


@emitter(types.void)
def score(
    b: Any, table: Matrix, keys: Matrix, count: Any, columns: Matrix, weights: Matrix
) -> None:
    """`weights = table[keys] @ columns`"""
    with _loop(b, count, _ROWS) as first:
        rows = [_key(b, keys, first, row) for row in range(_ROWS)]

        def operands(channel: Any) -> tuple[list[Any], list[Any]]:
            left = [table.read(F32, row, channel) for row in rows]
            return left, [columns.read(FLOATS, 0, b.mul(channel, _index(LANES)))]

        for row, _, total in _outer_products(b, table.columns, 1, operands):
            weights.write(total, first, 0, row * LANES)


@emitter(types.void)
def collect(b: Any, table: Matrix, keys: Matrix, count: Any, weights: Matrix, rows: Matrix) -> None:
    """`rows = weights.T @ table[keys]`"""
    with (
        _loop(b, table.columns, _VECTORS * LANES) as channel,
        _loop(b, _index(LANES), _ROWS) as first,
    ):

        def operands(position: Any) -> tuple[list[Any], list[Any]]:
            key = _key(b, keys, position)
            left = [weights.read(F32, position, first, row) for row in range(_ROWS)]
            return left, [table.read(FLOATS, key, channel, i * LANES) for i in range(_VECTORS)]

        for row, column, total in _outer_products(b, count, _VECTORS, operands):
            rows.write(total, b.add(first, _index(row)), channel, column)


@emitter(types.void)
def scatter(b: Any, table: Matrix, keys: Matrix, count: Any, weights: Matrix, rows: Matrix) -> None:
    """`table[keys] += weights @ rows`"""
    with _loop(b, count, _ROWS) as first, _loop(b, table.columns, _VECTORS * LANES) as channel:

        def operands(query: Any) -> tuple[list[Any], list[Any]]:
            left = [weights.read(F32, first, query, row * LANES) for row in range(_ROWS)]
            return left, [rows.read(FLOATS, query, channel, i * LANES) for i in range(_VECTORS)]

        for row, column, total in _outer_products(b, weights.columns, _VECTORS, operands):
            key = _key(b, keys, first, row)
            table.write(
                b.fadd(table.read(FLOATS, key, channel, column), total), key, channel, column
            )
