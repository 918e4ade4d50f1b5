"""Attention for one head of one sample, forward and backward, compiled by Numba.

A tile's 16 queries are the lanes of a vector, so the softmax needs no sums across lanes. All of
its keys are scored at once, so the backward pass needs nothing from the forward one.
`q`, `k`, `v`, `turns` and the results are `(tokens, channels)`; `plan.py` describes the tables.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, njit, types

from latentcast.nn.attention.cpu.lanes import (
    HAS_BF16,
    LANES,
    exp2,
    load,
    maximum,
    splat,
    store,
    transpose,
    turn,
    where,
)
from latentcast.nn.attention.cpu.products import collect, scatter, score

Array = np.ndarray

_LOG2_E = math.log2(math.e)


@njit
def _aligned(rows: int, columns: int, dtype: Any) -> Array:
    """Uninitialised memory whose vectors do not straddle cache lines."""
    block = np.empty(rows * columns + 2 * LANES, dtype)
    skip = -np.intp(block.ctypes.data) % 64 // block.itemsize
    return block[skip : skip + rows * columns].reshape(rows, columns)


@njit
def _read(source: Array, tokens: Array, turns: Array, rows: Array) -> None:
    """`rows = source[tokens]`, rotated unless `turns` is empty. Token -1 is zeros."""
    for row in range(len(tokens)):
        token = tokens[row]
        for channel in range(0, rows.shape[1], LANES):
            x = splat(0.0)
            if token >= 0:
                x = load(source, token, channel)
                if len(turns):
                    x = turn(x, load(turns, token, channel), 1.0)
            store(rows, row, channel, x)


@njit
def _write(target: Array, tokens: Array, turns: Array, scale: float, rows: Array) -> None:
    """`target[tokens] = scale * rows`, rotated back unless `turns` is empty."""
    for row in range(len(tokens)):
        token = tokens[row]
        if token >= 0:
            for channel in range(0, rows.shape[1], LANES):
                x = load(rows, row, channel) * splat(scale)
                if len(turns):
                    x = turn(x, load(turns, token, channel), -1.0)
                store(target, token, channel, x)


@njit
def _softmax(weights: Array, visible: Array, count: int, scale: float) -> None:
    """Turn scores into probabilities, in place."""
    hidden = splat(-np.inf)
    top = hidden
    for key in range(0, count, 2):
        even = where(visible[key], load(weights, key, 0), hidden)
        odd = where(visible[key + 1], load(weights, key + 1, 0), hidden)
        store(weights, key, 0, even)
        store(weights, key + 1, 0, odd)
        top = maximum(top, maximum(even, odd))
    total = splat(0.0)
    for key in range(count):
        weight = exp2((load(weights, key, 0) - top) * splat(scale * _LOG2_E))
        store(weights, key, 0, weight)
        total = total + weight
    share = splat(1.0) / total
    for key in range(count):
        store(weights, key, 0, load(weights, key, 0) * share)


@njit
def _softmax_backward(weights: Array, slopes: Array, count: int) -> None:
    """Turn the gradients of probabilities into those of scores, in place."""
    mean = splat(0.0)
    for key in range(count):
        mean = mean + load(weights, key, 0) * load(slopes, key, 0)
    for key in range(count):
        store(slopes, key, 0, load(weights, key, 0) * (load(slopes, key, 0) - mean))


def forward(
    tokens: Array,
    queries: Array,
    keys: Array,
    visible: Array,
    counts: Array,
    turns: Array,
    scale: float,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
) -> None:
    """`out` may be `q`: a tile reads its queries before it writes."""
    channels, unturned = q.shape[1], turns[:0]
    operand = q.dtype if HAS_BF16 else np.float32
    k_table = _aligned(len(tokens), channels, operand)
    v_table = _aligned(len(tokens), channels, operand)
    q_rows, rows = _aligned(LANES, channels, operand), _aligned(LANES, channels, np.float32)
    columns = _aligned(channels, LANES, np.float32)
    weights = _aligned(keys.shape[1], LANES, np.float32)
    _read(k, tokens, turns, k_table)
    _read(v, tokens, unturned, v_table)
    for tile in range(len(queries)):
        seen, count = keys[tile], counts[tile]
        _read(q, queries[tile], turns, q_rows)
        transpose(q_rows, columns)
        score(k_table, seen, count, columns, weights)
        _softmax(weights, visible[tile], count, scale)
        collect(v_table, seen, count, weights, rows)
        _write(out, queries[tile], unturned, 1.0, rows)


def backward(
    tokens: Array,
    queries: Array,
    keys: Array,
    visible: Array,
    counts: Array,
    turns: Array,
    scale: float,
    q: Array,
    k: Array,
    v: Array,
    d_out: Array,
    d_q: Array,
    d_k: Array,
    d_v: Array,
) -> None:
    channels, unturned = q.shape[1], turns[:0]
    operand = q.dtype if HAS_BF16 else np.float32
    k_table = _aligned(len(tokens), channels, operand)
    v_table = _aligned(len(tokens), channels, operand)
    k_sums = _aligned(len(tokens), channels, np.float32)
    v_sums = _aligned(len(tokens), channels, np.float32)
    q_rows, d_rows = _aligned(LANES, channels, operand), _aligned(LANES, channels, operand)
    rows, columns = _aligned(LANES, channels, np.float32), _aligned(channels, LANES, np.float32)
    weights = _aligned(keys.shape[1], LANES, np.float32)
    slopes = _aligned(keys.shape[1], LANES, np.float32)
    _read(k, tokens, turns, k_table)
    _read(v, tokens, unturned, v_table)
    k_sums.fill(0)
    v_sums.fill(0)
    for tile in range(len(queries)):
        seen, count = keys[tile], counts[tile]
        _read(q, queries[tile], turns, q_rows)
        transpose(q_rows, columns)
        score(k_table, seen, count, columns, weights)
        _softmax(weights, visible[tile], count, scale)

        _read(d_out, queries[tile], unturned, d_rows)
        transpose(d_rows, columns)
        score(v_table, seen, count, columns, slopes)
        _softmax_backward(weights, slopes, count)

        scatter(v_sums, seen, count, weights, d_rows)
        scatter(k_sums, seen, count, slopes, q_rows)
        collect(k_table, seen, count, slopes, rows)
        _write(d_q, queries[tile], turns, scale, rows)
    _write(d_k, tokens, turns, scale, k_sums)
    _write(d_v, tokens, unturned, 1.0, v_sums)


@cache
def compiled(kernel: Callable[..., None], dtype: np.dtype) -> Any:
    """One build serves every shape and stride, and is kept on disk."""
    tables = types.int32[::1], types.int32[:, ::1], types.int32[:, ::1], types.uint16[:, ::1]
    fixed = (*tables, types.int32[::1], types.float32[:, ::1], types.float64)
    tensors = [from_dtype(dtype)[:, :]] * (kernel.__code__.co_argcount - len(fixed))
    dispatcher = njit(nogil=True)(kernel)
    with suppress(RuntimeError):  # Where no folder is writable, each process compiles anew.
        dispatcher.enable_caching()
    dispatcher.compile(types.void(*fixed, *tensors))
    dispatcher.disable_compile()
    return dispatcher
