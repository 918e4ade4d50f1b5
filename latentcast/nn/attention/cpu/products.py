"""The three matrix products of attention over one tile of 16 queries, blocked for registers.

`keys` lists the rows of `table` that the tile sees, `count` of them, a multiple of 8. `weights`
has a row of 16 fp32 lanes for each. Channels come in multiples of 32. Sums are fp32. With bf16
operands a step of a sum takes two terms, which share the 32 bits of a lane.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from latentcast.nn.attention.cpu.lanes import (
    F32,
    FLOATS,
    HALVES,
    HAS_AVX512,
    I16,
    I32,
    LANES,
    Matrix,
    broadcast,
    emitter,
    interleave,
    multiply_add,
    multiply_add_pairs,
    to_bf16,
)

# Sums must stay in registers: AVX-512 has room for 32 vectors, AVX2 and NEON for 8.
_ROWS, _VECTORS = (8, 2) if HAS_AVX512 else (4, 1)

_index = cgutils.intp_t


@contextmanager
def _loop(b: Any, stop: Any, step: int) -> Iterator[Any]:
    with cgutils.for_range_slice(b, _index(0), stop, _index(step)) as (index, _):
        yield index


def _key(b: Any, keys: Matrix, position: Any, step: int = 0) -> Any:
    return b.sext(keys.read(I32, 0, position, step), _index)


def _sum_products(
    b: Any, terms: Any, step: int, bf16: bool, factors: Callable[[Any, int, int], tuple[Any, Any]]
) -> list[list[Any]]:
    """`_ROWS` by `_VECTORS` sums of `factors(term, row, vector)`: a scalar times a vector."""
    accumulate = multiply_add_pairs if bf16 else multiply_add
    sums = [
        [cgutils.alloca_once_value(b, FLOATS(None)) for _ in range(_VECTORS)] for _ in range(_ROWS)
    ]
    with _loop(b, terms, step) as term:
        for row, totals in enumerate(sums):
            for vector, total in enumerate(totals):
                left, right = factors(term, row, vector)  # LLVM merges the repeated loads.
                b.store(accumulate(b, broadcast(b, left), right, b.load(total)), total)
    return [[b.load(total) for total in totals] for totals in sums]


def _channels(b: Any, array: Matrix, row: Callable[[int], Any], channel: Any, vector: int) -> Any:
    """16 channels of `row(0)`; in bf16, each paired with that of `row(1)`."""
    if not array.bf16:
        return array.read(FLOATS, row(0), channel, vector * LANES)
    even, odd = (array.read(ir.VectorType(I16, 2 * LANES), row(i), channel) for i in range(2))
    return interleave(b, even, odd, vector * LANES, 2 * LANES)


@emitter(types.void)
def score(
    b: Any, table: Matrix, keys: Matrix, count: Any, columns: Matrix, weights: Matrix
) -> None:
    """`weights = table[keys] @ columns`"""
    with _loop(b, count, _ROWS) as first:
        rows = [_key(b, keys, first, row) for row in range(_ROWS)]

        # The channels take turns among several sums, so that no sum waits for its last term.
        def factors(channel: Any, row: int, turn: int) -> tuple[Any, Any]:
            return (
                table.read(F32, rows[row], channel, turn * table.per_lane),
                columns.read(
                    FLOATS, 0, b.mul(channel, _index(LANES // table.per_lane)), turn * LANES
                ),
            )

        sums = _sum_products(b, table.columns, _VECTORS * table.per_lane, table.bf16, factors)
        for row, totals in enumerate(sums):
            weights.write(reduce(b.fadd, totals), first, 0, row * LANES)


@emitter(types.void)
def collect(b: Any, table: Matrix, keys: Matrix, count: Any, weights: Matrix, rows: Matrix) -> None:
    """`rows = weights.T @ table[keys]`. It may overwrite `weights`."""
    if table.bf16:
        with _loop(b, count, 2) as key:
            even, odd = (to_bf16(b, weights.read(FLOATS, key, 0, i * LANES)) for i in range(2))
            weights.write(interleave(b, even, odd, 0, 2 * LANES), key, 0)

    with (
        _loop(b, table.columns, _VECTORS * LANES) as channel,
        _loop(b, _index(LANES), _ROWS) as first,
    ):

        def factors(position: Any, row: int, vector: int) -> tuple[Any, Any]:
            return (
                weights.read(F32, position, first, row),
                _channels(b, table, lambda i: _key(b, keys, position, i), channel, vector),
            )

        for row, totals in enumerate(_sum_products(b, count, table.per_lane, table.bf16, factors)):
            for vector, total in enumerate(totals):
                rows.write(total, b.add(first, _index(row)), channel, vector * LANES)


@emitter(types.void)
def scatter(b: Any, table: Matrix, keys: Matrix, count: Any, weights: Matrix, rows: Matrix) -> None:
    """`table[keys] += weights @ rows`"""
    rounded = cgutils.alloca_once(b, HALVES, _ROWS)
    with _loop(b, count, _ROWS) as first:
        if rows.bf16:
            for row in range(_ROWS):
                halves = to_bf16(b, weights.read(FLOATS, first, 0, row * LANES))
                b.store(halves, b.gep(rounded, [_index(row)]))

        with _loop(b, table.columns, _VECTORS * LANES) as channel:

            def factors(query: Any, row: int, vector: int) -> tuple[Any, Any]:
                if rows.bf16:
                    pair = b.gep(
                        b.bitcast(b.gep(rounded, [_index(row)]), I16.as_pointer()), [query]
                    )
                    left = b.load(b.bitcast(pair, F32.as_pointer()))
                else:
                    left = weights.read(F32, first, query, row * LANES)
                return left, _channels(b, rows, lambda i: b.add(query, _index(i)), channel, vector)

            sums = _sum_products(b, weights.columns, rows.per_lane, rows.bf16, factors)
            for row, totals in enumerate(sums):
                key = _key(b, keys, first, row)
                for vector, total in enumerate(totals):
                    place = key, channel, vector * LANES
                    table.write(b.fadd(table.read(FLOATS, *place), total), *place)
