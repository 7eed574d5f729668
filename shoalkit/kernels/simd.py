"""Loads, stores and arithmetic on the vectors of `vector.py`, for kernels to call.

Memory is addressed by the flat position in a C-ordered array, unchecked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shoalkit.kernels.jit import Emitter, lowering
from shoalkit.kernels.vector import (
    FEATURES,
    I32,
    Vector,
    call_llvm,
    fused,
    lane_indices,
    lanewise,
    spread,
    type_suffix,
)

# float32 values in one register.
LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx" in FEATURES else 4
# Rows in a tile. Their scores for four centres fill half the registers of AVX2, AVX-512 or NEON.
TILE = 64 if "+avx512f" in FEATURES else 16
# float64 values handled at once. The same on every CPU, so that sums round alike everywhere.
WIDE = 8

_sized = intrinsic(prefer_literal=True)  # the number of lanes must be a constant


def _address(code: Emitter, array_type: Any, array: Any, at: Any, count: int) -> Any:
    assert array_type.layout == "C", "vectors address memory by flat position"
    start = code.builder.gep(code.data(array_type, array), [at])
    vector = ir.VectorType(code.llvm_type(array_type.dtype), count)
    return code.builder.bitcast(start, vector.as_pointer())


@_sized
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane."""
    vector = Vector(types.unliteral(value), lanes.literal_value)
    return lanewise(vector, (value, lanes), lambda builder, repeated, _: repeated)


@_sized
def zeros(_: Any, array: Any, n_bytes: Any) -> Any:
    """A vector of this size, with lanes of the array's type."""
    vector = Vector(array.dtype, 8 * n_bytes.literal_value // array.dtype.bitwidth)
    return vector(array, n_bytes), lowering(lambda code, *_: code.llvm_type(vector)(None))


@intrinsic
def n_lanes(_: Any, vector: Any) -> Any:
    return types.intp(vector), lowering(lambda *_: ir.IntType(64)(vector.count))


@_sized
def load(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """`lanes` is a number, or a vector of that many."""
    vector = Vector(array.dtype, lanes.count if isinstance(lanes, Vector) else lanes.literal_value)

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        return builder.load(_address(code, array, args[0], args[1], vector.count), align=1)

    return vector(array, types.intp, lanes), lower


@_sized
def load_first(_: Any, array: Any, at: Any, count: Any, lanes: Any) -> Any:
    """Like `load`, but lanes from `count` on are 0 and their memory is not touched."""
    vector = Vector(array.dtype, lanes.literal_value)

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        address = _address(code, array, args[0], args[1], vector.count)
        limit = spread(code, args[2], types.intp, Vector(types.int32, vector.count))
        wanted = builder.icmp_signed("<", lane_indices(range(vector.count)), limit)
        zeros = ir.Constant(code.llvm_type(vector), None)
        name = f"llvm.masked.load.{type_suffix(vector)}.p0"
        return call_llvm(builder, name, zeros.type, address, I32(1), wanted, zeros)

    return vector(array, types.intp, types.intp, lanes), lower


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        builder.store(args[2], _address(code, array, args[0], args[1], vector.count), align=1)

    return (types.void(array, types.intp, vector), lower) if array.dtype == vector.dtype else None


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start fetching a cache line. Harmless outside the array."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        address = _address(code, array, args[0], args[1], 1)
        address = builder.bitcast(address, ir.IntType(8).as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(array, types.intp), lower


@intrinsic
def line_items(_: Any, array: Any) -> Any:
    """An array's items in a cache line. Unlike `itemsize`, it is a constant when compiling."""
    return types.intp(array), lowering(lambda *_: ir.IntType(64)(512 // array.dtype.bitwidth))


@intrinsic
def transpose(_: Any, lines: Any, target: Any, at: Any, stride: Any) -> Any:
    """Write the columns of a LANES x LANES square to `target`, `stride` values apart."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        square = _address(code, lines, args[0], I32(0), LANES)
        rows = [builder.load(builder.gep(square, [I32(i)]), align=1) for i in range(LANES)]
        # Swap the off-diagonal corners of ever larger sub-squares.
        for size in (1 << bit for bit in range(LANES.bit_length() - 1)):
            top = lane_indices([i + LANES - size if i & size else i for i in range(LANES)])
            bottom = lane_indices([i + LANES if i & size else i + size for i in range(LANES)])
            for i in (i for i in range(LANES) if not i & size):
                pair = rows[i], rows[i + size]
                rows[i] = builder.shuffle_vector(*pair, top)
                rows[i + size] = builder.shuffle_vector(*pair, bottom)
        place = args[2]
        for row in rows:
            builder.store(row, _address(code, target, args[1], place, LANES), align=1)
            place = builder.add(place, args[3])

    return types.void(lines, target, types.intp, types.intp), lower


@intrinsic
def cast(_: Any, vector: Any, kind: Any) -> Any:
    """Floats or integers as `np.float32`, `np.float64` or the type of an array."""
    result = Vector(kind.dtype, vector.count)

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        if isinstance(vector.dtype, types.Integer):
            return builder.sitofp(args[0], code.llvm_type(result))
        resize = builder.fpext if result.dtype > vector.dtype else builder.fptrunc
        return args[0] if result == vector else resize(args[0], code.llvm_type(result))

    return result(vector, kind), lower


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, so the same on every CPU. Slow on those without FMA."""
    return lanewise(a, (a, b, c), lambda builder, *v: fused(builder, a, *v))


@intrinsic
def quick_fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused only where the CPU can: for values whose error is allowed for."""
    name = f"llvm.fmuladd.{type_suffix(a)}"
    return lanewise(a, (a, b, c), lambda builder, *v: call_llvm(builder, name, v[0].type, *v))


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    name = f"llvm.sqrt.{type_suffix(a)}"
    return lanewise(a, (a,), lambda builder, v: call_llvm(builder, name, v.type, v))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return lanewise(a if isinstance(a, Vector) else b, (mask, a, b), ir.IRBuilder.select)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller; `b` if either is NaN."""
    return lanewise(a, (a, b), _smaller)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger; `b` if either is NaN."""
    return lanewise(a, (a, b), _larger)


def _reduction(vector: Vector, combine: Callable[..., Any]) -> Any:
    """Combine the upper half of the lanes with the lower, until one lane is left."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        value = args[0]
        while half := value.type.count // 2:
            low = builder.shuffle_vector(value, value, lane_indices(range(half)))
            high = builder.shuffle_vector(value, value, lane_indices(range(half, 2 * half)))
            value = combine(builder, low, high)
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), lower


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return _reduction(vector, ir.IRBuilder.fadd)


@intrinsic
def smallest(_: Any, vector: Any) -> Any:
    return _reduction(vector, _smaller)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return _reduction(vector, _larger)


@_sized
def swap(_: Any, vector: Any, distance: Any) -> Any:
    """Lane i takes the value of lane `i ^ distance`, which is its own if there is no such lane."""
    partners = [(lane ^ distance.literal_value) % vector.count for lane in range(vector.count)]

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        return code.builder.shuffle_vector(args[0], args[0], lane_indices(partners))

    return vector(vector, distance), lower


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """The position of the lowest set bit of an integer; 64 if there is none."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        return code.builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), lower


@intrinsic
def low_bytes(_: Any, vector: Any) -> Any:
    """The lowest byte of each float32's bits."""
    result = Vector(types.uint8, vector.count)

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        raw = code.builder.bitcast(args[0], ir.VectorType(I32, vector.count))
        return code.builder.trunc(raw, code.llvm_type(result))

    return result(vector), lower


@intrinsic
def to_bfloat(_: Any, vector: Any) -> Any:
    """The upper 16 bits of each float32, which round it towards 0."""
    result = Vector(types.uint16, vector.count)

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        raw = code.builder.bitcast(args[0], ir.VectorType(I32, vector.count))
        return code.builder.trunc(code.builder.lshr(raw, raw.type(16)), code.llvm_type(result))

    return result(vector), lower


@intrinsic
def from_bfloat(_: Any, vector: Any) -> Any:
    result = Vector(types.float32, vector.count)

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        raw = code.builder.zext(args[0], ir.VectorType(I32, vector.count))
        return code.builder.bitcast(code.builder.shl(raw, raw.type(16)), code.llvm_type(result))

    return result(vector), lower


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with the first lane lowest."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), lower


@intrinsic
def lookup(_: Any, table: Any, indices: Any) -> Any:
    """`table[indices]`, from an array or, with a single shuffle on most CPUs, from a vector."""
    result = Vector(table.dtype, indices.count)

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        values = ir.Constant(code.llvm_type(result), ir.Undefined)
        for lane in map(I32, range(result.count)):
            index = builder.extract_element(args[1], lane)
            if isinstance(table, Vector):
                value = builder.extract_element(args[0], index)
            else:
                data = code.data(table, args[0])
                value = builder.load(builder.gep(data, [index]))
            values = builder.insert_element(values, value, lane)
        return values

    return result(table, indices), lower


@intrinsic
def evens(_: Any, vector: Any) -> Any:
    """Lanes 0, 2, 4 and so on."""
    lanes = lane_indices(range(0, vector.count, 2))
    lower = lowering(lambda code, value: code.builder.shuffle_vector(value, value, lanes))
    return Vector(vector.dtype, vector.count // 2)(vector), lower
