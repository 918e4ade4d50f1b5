"""A Numba type for 16 fp32 values in vector registers.

This is generic LLVM, which maps it to AVX-512, AVX2 or NEON, but for two bf16 instructions that
are used where they exist. Arrays have contiguous rows, and hold fp32 or, as uint16, bf16.
No bounds are checked.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

# Numba compiles for this processor, and keeps a build for each set of features.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
HAS_AVX512, HAS_BF16 = "+avx512f" in _FEATURES, "+avx512bf16" in _FEATURES

I16, I32, F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()
FLOATS, WORDS, HALVES = (ir.VectorType(kind, LANES) for kind in (F32, I32, I16))

# 2 ** x on [-1/2, 1/2], highest power first; a Chebyshev fit, good to fp32's rounding.
_EXP2 = (1.5461444e-4, 1.3400428e-3, 9.6180567e-3, 5.5503272e-2, 0.24022651, 0.69314721, 1.0)


class _BFloat(ir.Type):
    """LLVM's `bfloat`, which llvmlite does not name."""

    def _to_string(self) -> str:
        return "bfloat"


_BF16 = _BFloat()


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


lanes = _Lanes()


class Matrix:
    """Emits accesses to an array argument."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder, self.bf16 = builder, kind.dtype == types.uint16
        self.data = builder.bitcast(array.data, ir.IntType(8).as_pointer())
        self.stride = builder.extract_value(array.strides, 0)
        self.columns = builder.extract_value(array.shape, kind.ndim - 1)
        self.itemsize = kind.dtype.bitwidth // 8
        self.per_lane = 4 // self.itemsize

    def pointer(self, kind: Any, row: Any, column: Any, step: int = 0) -> Any:
        """The address of `[row, column + step]`."""
        b = self.builder
        row, column = (cgutils.intp_t(i) if isinstance(i, int) else i for i in (row, column))
        address = b.gep(self.data, [b.mul(row, self.stride)])
        address = b.gep(address, [b.mul(column, cgutils.intp_t(self.itemsize))])
        return b.bitcast(b.gep(address, [cgutils.intp_t(step * self.itemsize)]), kind.as_pointer())

    def read(self, kind: Any, row: Any, column: Any, step: int = 0) -> Any:
        return self.builder.load(self.pointer(kind, row, column, step), align=self.itemsize)

    def write(self, value: Any, row: Any, column: Any, step: int = 0) -> None:
        self.builder.store(value, self.pointer(value.type, row, column, step), align=self.itemsize)


def emitter(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *arguments)` callable from Numba code, where it is inlined.

    Arrays arrive as `Matrix`, integers as `intp` and floats as fp32.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return Matrix(context, builder, kind, value)
            if kind == lanes:
                return value
            wanted = types.float32 if isinstance(kind, types.Float) else types.intp
            return context.cast(builder, value, kind, wanted)

        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            arguments = zip(
                signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True
            )
            value = emit(builder, *(convert(context, builder, *pair) for pair in arguments))
            return context.get_dummy_value() if value is None else value

        def typer(_context: Any, *kinds: Any) -> Any:
            return result(types.StarArgTuple.from_types(kinds)), generate

        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typer)

    return define


def _call(b: Any, result: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return b.call(cgutils.get_or_insert_function(b.module, kind, name), arguments)


def multiply_add(b: Any, x: Any, y: Any, z: Any) -> Any:
    return _call(b, FLOATS, "llvm.fmuladd.v16f32", x, y, z)


def multiply_add_pairs(b: Any, x: Any, y: Any, z: Any) -> Any:
    """Each lane of `x` and of `y` holds two bf16 values; add their dot product to `z`."""
    pairs = (b.bitcast(vector, ir.VectorType(_BF16, 2 * LANES)) for vector in (x, y))
    return _call(b, FLOATS, "llvm.x86.avx512bf16.dpbf16ps.512", z, *pairs)


def shuffle(b: Any, x: Any, y: Any, order: Iterable[int]) -> Any:
    indices = list(order)
    return b.shuffle_vector(x, y, ir.Constant(ir.VectorType(I32, len(indices)), indices))


def broadcast(b: Any, scalar: Any) -> Any:
    single = b.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
    return shuffle(b, single, single, [0] * LANES)


def _floats(value: float) -> Any:
    return FLOATS([value] * LANES)


def _words(value: int) -> Any:
    return WORDS([value] * LANES)


def _overload(function: Any, instruction: str) -> None:
    type_callable(function)(lambda _: lambda x, y: lanes if x == y == lanes else None)
    lower_builtin(function, lanes, lanes)(lambda _c, b, _s, pair: getattr(b, instruction)(*pair))


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")


@emitter(lanes)
def splat(b: Any, value: Any) -> Any:
    return broadcast(b, value)


@emitter(lanes)
def load(b: Any, array: Matrix, row: Any, column: Any) -> Any:
    if not array.bf16:
        return array.read(FLOATS, row, column)
    return b.bitcast(b.shl(b.zext(array.read(HALVES, row, column), WORDS), _words(16)), FLOATS)


@emitter(types.void)
def store(b: Any, array: Matrix, row: Any, column: Any, x: Any) -> None:
    array.write(to_bf16(b, x) if array.bf16 else x, row, column)


def to_bf16(b: Any, x: Any) -> Any:
    """Round to nearest, ties to even. The carry must not turn a NaN into a number."""
    if HAS_BF16:
        name = "llvm.x86.avx512bf16.cvtneps2bf16.512"
        return b.bitcast(_call(b, ir.VectorType(_BF16, LANES), name, x), HALVES)
    bits = b.bitcast(x, WORDS)
    odd = b.and_(b.lshr(bits, _words(16)), _words(1))
    rounded = b.lshr(b.add(b.add(bits, _words(0x7FFF)), odd), _words(16))
    return b.trunc(b.select(b.fcmp_unordered("uno", x, x), _words(0x7FC0), rounded), HALVES)


@emitter(lanes)
def maximum(b: Any, x: Any, y: Any) -> Any:
    return b.select(b.fcmp_ordered(">", x, y), x, y)


@emitter(lanes)
def where(b: Any, bits: Any, x: Any, y: Any) -> Any:
    """`x` in the lanes whose bit is set, `y` in the others."""
    return b.select(b.bitcast(b.trunc(bits, I16), ir.VectorType(ir.IntType(1), LANES)), x, y)


@emitter(lanes)
def exp2(b: Any, x: Any) -> Any:
    """`2 ** x` for `x <= 0`. NaN stays NaN; tiny results become 0, as subnormals are slow."""
    # Adding this leaves round(x) + 127, which is the exponent field, in the lowest bits.
    magic = _floats(1.5 * 2**23 + 127)
    shifted = b.fadd(x, magic)
    fraction = b.fsub(x, b.fsub(shifted, magic))
    power = _floats(_EXP2[0])
    for coefficient in _EXP2[1:]:
        power = multiply_add(b, power, fraction, _floats(coefficient))
    whole = b.bitcast(b.shl(b.bitcast(shifted, WORDS), _words(23)), FLOATS)
    return b.select(b.fcmp_ordered("<", x, _floats(-80)), _floats(0), b.fmul(power, whole))


@emitter(lanes)
def turn(b: Any, x: Any, turns: Any, direction: Any) -> Any:
    """Multiply 8 complex numbers by `turns`, or by their conjugates if `direction` is -1."""
    cosines = shuffle(b, turns, turns, (i & ~1 for i in range(LANES)))
    sines = shuffle(b, turns, turns, (i | 1 for i in range(LANES)))
    signs = b.fmul(FLOATS([-1.0, 1.0] * (LANES // 2)), broadcast(b, direction))
    swapped = shuffle(b, x, x, (i ^ 1 for i in range(LANES)))
    return multiply_add(b, swapped, b.fmul(sines, signs), b.fmul(x, cosines))


def interleave(b: Any, x: Any, y: Any, first: int, length: int) -> Any:
    """`x[first], y[first], x[first + 1], ...`"""
    count = x.type.count
    return shuffle(b, x, y, (first + i // 2 + i % 2 * count for i in range(length)))


@emitter(types.void)
def transpose(b: Any, source: Matrix, target: Matrix) -> None:
    """Copy 16 rows into 16 columns, moving 32 bits at a time."""
    blocks = b.udiv(source.columns, cgutils.intp_t(LANES * source.per_lane))
    with cgutils.for_range(b, blocks) as block:
        first = b.mul(block.index, cgutils.intp_t(LANES))
        column = b.mul(first, cgutils.intp_t(source.per_lane))
        rows = [source.read(FLOATS, row, column) for row in range(LANES)]
        half = LANES // 2
        for _ in range(4):
            rows = [
                interleave(b, rows[i], rows[i + half], at, LANES)
                for i in range(half)
                for at in (0, half)
            ]
        for offset, row in enumerate(rows):
            target.write(row, b.add(first, cgutils.intp_t(offset)), 0)
