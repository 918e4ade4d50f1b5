"""Flash attention over a tile and its halo, in Triton.

A program owns one tile of one head. Tables name the halo's tokens, so longitude wraps with no
copy. Each token of a tile has one bit per axis, for its place in the tile; each token of the halo
has the bits of all the places that it meets. So the mask costs one AND and one comparison.

The backward pass runs twice, over tiles of queries and over tiles of keys. Nothing is added
atomically, so gradients are the same from run to run.

`q`, `k` and `v` are `(B * tokens, heads, CHANNELS)` with a stride between tokens; all else is
contiguous. Scores are in base 2.
"""

# Triton gives annotations a meaning of its own.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: allow-untyped-defs

import triton
import triton.language as tl

_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _place(own, own_bits, tiles, tokens, heads, TILE: tl.constexpr):
    """This program's tile and head, its sample's first row, and its own rows and bits."""
    program = tl.program_id(0)
    tile, head = program % tiles, program // tiles % heads
    origin = (program // tiles // heads).to(tl.int64) * tokens
    lanes = tl.arange(0, TILE)
    return (
        tile,
        head,
        origin,
        origin + tl.load(own + tile * TILE + lanes),
        tl.load(own_bits + lanes),
    )


@triton.jit
def _block(halo, halo_bits, first, origin, bits, BLOCK: tl.constexpr):
    """The rows of a block of the halo, and which of the tile's tokens meet which of them."""
    entries = first + tl.arange(0, BLOCK)
    visible = (tl.load(halo_bits + entries)[None, :] & bits[:, None]) == bits[:, None]
    return origin + tl.load(halo + entries), visible


@triton.jit
def _load(x, rows, stride, head, CHANNELS: tl.constexpr):
    return tl.load(x + rows[:, None] * stride + (head * CHANNELS + tl.arange(0, CHANNELS))[None, :])


@triton.jit
def _store(x, rows, heads, head, values, CHANNELS: tl.constexpr):
    # A tile past the edge repeats its last token, and writes the same values again.
    pointers = x + (rows[:, None] * heads + head) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    tl.store(pointers, values.to(x.dtype.element_ty))


@triton.jit
def _dot(x, y):
    """fp32 stays fp32; Triton would round it to TF32."""
    return tl.dot(x.to(y.dtype), y, input_precision="ieee")


@triton.jit
def forward(
    q, k, v, out, log_totals,
    own, own_bits, halo, halo_bits, counts,
    q_stride, k_stride, v_stride, tiles, halo_size, tokens, heads, scale,
    CHANNELS: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    tile, head, origin, rows, bits = _place(own, own_bits, tiles, tokens, heads, TILE)
    queries = _load(q, rows, q_stride, head, CHANNELS)
    top = tl.full([TILE], -1e30, tl.float32)  # Finite, since a query may see none of a block.
    total = tl.zeros([TILE], tl.float32)
    result = tl.zeros([TILE, CHANNELS], tl.float32)
    for first in range(0, tl.load(counts + tile), BLOCK):
        others, visible = _block(halo, halo_bits, tile * halo_size + first, origin, bits, BLOCK)
        scores = _dot(queries, tl.trans(_load(k, others, k_stride, head, CHANNELS)))
        scores = tl.where(visible, scores * (scale * _LOG2_E), -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights = tl.exp2(scores - new_top[:, None])
        decay = tl.exp2(top - new_top)
        total = total * decay + tl.sum(weights, 1)
        result = result * decay[:, None] + _dot(weights, _load(v, others, v_stride, head, CHANNELS))
        top = new_top
    _store(out, rows, heads, head, result / total[:, None], CHANNELS)
    tl.store(log_totals + rows * heads + head, top + tl.log2(total))


@triton.jit
def backward_queries(
    q, k, v, out, d_out, log_totals, means, d_q,
    own, own_bits, halo, halo_bits, counts,
    q_stride, k_stride, v_stride, tiles, halo_size, tokens, heads, scale,
    CHANNELS: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Also writes `means`: each query's mean gradient of its weights, for `backward_keys`."""
    tile, head, origin, rows, bits = _place(own, own_bits, tiles, tokens, heads, TILE)
    queries = _load(q, rows, q_stride, head, CHANNELS)
    d_result = _load(d_out, rows, heads * CHANNELS, head, CHANNELS)
    result = _load(out, rows, heads * CHANNELS, head, CHANNELS)
    mean = tl.sum(result.to(tl.float32) * d_result.to(tl.float32), 1)
    tl.store(means + rows * heads + head, mean)
    log_total = tl.load(log_totals + rows * heads + head)
    d_queries = tl.zeros([TILE, CHANNELS], tl.float32)
    for first in range(0, tl.load(counts + tile), BLOCK):
        others, visible = _block(halo, halo_bits, tile * halo_size + first, origin, bits, BLOCK)
        keys = _load(k, others, k_stride, head, CHANNELS)
        scores = _dot(queries, tl.trans(keys)) * (scale * _LOG2_E)
        weights = tl.where(visible, tl.exp2(scores - log_total[:, None]), 0.0)
        d_weights = _dot(d_result, tl.trans(_load(v, others, v_stride, head, CHANNELS)))
        d_queries += _dot(weights * (d_weights - mean[:, None]), keys)
    _store(d_q, rows, heads, head, d_queries * scale, CHANNELS)


@triton.jit
def backward_keys(
    q, k, v, d_out, log_totals, means, d_k, d_v,
    own, own_bits, halo, halo_bits, counts,
    q_stride, k_stride, v_stride, tiles, halo_size, tokens, heads, scale,
    CHANNELS: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    tile, head, origin, rows, bits = _place(own, own_bits, tiles, tokens, heads, TILE)
    keys = _load(k, rows, k_stride, head, CHANNELS)
    values = _load(v, rows, v_stride, head, CHANNELS)
    d_keys = tl.zeros([TILE, CHANNELS], tl.float32)
    d_values = tl.zeros([TILE, CHANNELS], tl.float32)
    for first in range(0, tl.load(counts + tile), BLOCK):
        others, visible = _block(halo, halo_bits, tile * halo_size + first, origin, bits, BLOCK)
        queries = _load(q, others, q_stride, head, CHANNELS)
        d_result = _load(d_out, others, heads * CHANNELS, head, CHANNELS)
        log_total = tl.load(log_totals + others * heads + head)
        mean = tl.load(means + others * heads + head)
        scores = _dot(keys, tl.trans(queries)) * (scale * _LOG2_E)
        weights = tl.where(visible, tl.exp2(scores - log_total[None, :]), 0.0)
        d_values += _dot(weights, d_result)
        d_weights = _dot(values, tl.trans(d_result))
        d_keys += _dot(weights * (d_weights - mean[None, :]), queries)
    _store(d_k, rows, heads, head, d_keys * scale, CHANNELS)
    _store(d_v, rows, heads, head, d_values, CHANNELS)
