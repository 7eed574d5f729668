"""A vector type for numba, lowered to portable LLVM vector instructions.

Vectors take `+ - * /` and `< <= > ==`, with each other or with a scalar on the right. A vector may
be wider than a register; LLVM then spreads it over several. Memory is addressed by the flat
position in a C-ordered array, unchecked.
"""

import itertools
import math
import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from shoalkit.kernels.jit import CPU_FEATURES, CPU_NAME, Emitter, lowering

_FEATURES = set(CPU_FEATURES.split(","))
HAS_FMA = "+fma" in _FEATURES or platform.machine().lower() not in ("x86_64", "amd64")
# float32 values in one register.
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# Rows in a tile. Their scores for four centres fill half the registers of AVX2, AVX-512 or NEON.
TILE = 64 if "+avx512f" in _FEATURES else 16
# float64 values handled at once. The same on every CPU, so that sums round alike everywhere.
WIDE = 8

# The register's bits, and by lane width the instructions that multiply and add neighbouring lanes.
_PAIR_PRODUCTS = (
    (512, {8: "llvm.x86.avx512.pmaddubs.w.512", 16: "llvm.x86.avx512.pmaddw.d.512"})
    if "+avx512bw" in _FEATURES
    else (256, {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx2.pmadd.wd"})
    if "+avx2" in _FEATURES
    else None
)

# Whether int16 products outrun float32's. Each takes two instructions, so this needs more than the
# two vector ports that Intel CPUs have for AVX-512.
FAST_INT16 = "+avx2" in _FEATURES and ("+avx512f" not in _FEATURES or CPU_NAME.startswith("znver"))

_I32 = ir.IntType(32)
_sized = intrinsic(prefer_literal=True)  # the number of lanes must be a constant


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        item = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.count))


def _numbers(values: Any) -> ir.Constant:
    return ir.Constant(ir.VectorType(_I32, len(values)), list(values))


def _spread(code: Emitter, value: Any, given: Any, vector: Vector) -> Any:
    """`value` as a vector: a scalar is cast and repeated."""
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(code.llvm_type(vector), ir.Undefined)
    first = code.builder.insert_element(blank, code.convert(value, given, vector.dtype), _I32(0))
    return code.builder.shuffle_vector(first, blank, _numbers([0] * vector.count))


def _address(code: Emitter, array_type: Any, array: Any, at: Any, count: int) -> Any:
    assert array_type.layout == "C", "vectors address memory by flat position"
    start = code.builder.gep(code.data(array_type, array), [at])
    vector = ir.VectorType(code.llvm_type(array_type.dtype), count)
    return code.builder.bitcast(start, vector.as_pointer())


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.module.declare_intrinsic(name, fnty=signature), args)


def _suffix(vector: Vector) -> str:
    kind = "f" if isinstance(vector.dtype, types.Float) else "i"
    return f"v{vector.count}{kind}{vector.dtype.bitwidth}"


def _lanewise(result: Vector, given: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """The signature and code of an operation whose scalar arguments are spread first."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        pairs = zip(args, given, strict=True)
        return emit(code.builder, *[_spread(code, *pair, result) for pair in pairs])

    return result(*given), lower


def _define(operation: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @type_callable(operation)
    def infer(_: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            if isinstance(left, Vector) and (left == right or isinstance(right, types.Number)):
                return Vector(types.boolean, left.count) if compares else left
            return None

        return typer

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.Number)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        return emit(builder, args[0], _spread(Emitter(context, builder), args[1], right, left))


def _either(whole: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return (whole if isinstance(a.type.element, ir.IntType) else real)(builder, a, b)

    return emit


_define(operator.add, _either(ir.IRBuilder.add, ir.IRBuilder.fadd))
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, _either(ir.IRBuilder.mul, ir.IRBuilder.fmul))
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), compares=True)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)


@_sized
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane."""
    vector = Vector(types.unliteral(value), lanes.literal_value)
    return _lanewise(vector, (value, lanes), lambda builder, spread, _: spread)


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
        limit = _spread(code, args[2], types.intp, Vector(types.int32, vector.count))
        wanted = builder.icmp_signed("<", _numbers(range(vector.count)), limit)
        zeros = ir.Constant(code.llvm_type(vector), None)
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        return _call(builder, name, zeros.type, address, _I32(1), wanted, zeros)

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
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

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
        square = _address(code, lines, args[0], _I32(0), LANES)
        rows = [builder.load(builder.gep(square, [_I32(i)]), align=1) for i in range(LANES)]
        # Swap the off-diagonal corners of ever larger sub-squares.
        for size in (1 << bit for bit in range(LANES.bit_length() - 1)):
            top = _numbers([i + LANES - size if i & size else i for i in range(LANES)])
            bottom = _numbers([i + LANES if i & size else i + size for i in range(LANES)])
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


def _add_to_odd(builder: Any, a: Any, b: Any) -> Any:
    """The float64 sum, rounded to the neighbour with an odd last bit unless it is exact."""
    rounded, lost = _two_sum(builder, a, b)
    whole = ir.VectorType(ir.IntType(64), a.type.count)
    raw = builder.bitcast(rounded, whole)
    towards_zero = builder.ashr(builder.xor(raw, builder.bitcast(lost, whole)), whole(63))
    odd = builder.bitcast(builder.or_(builder.add(raw, towards_zero), whole(1)), a.type)
    return builder.select(builder.fcmp_ordered("!=", lost, a.type(0.0)), odd, rounded)


def _two_sum(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    rounded = builder.fadd(a, b)
    part = builder.fsub(rounded, a)
    return rounded, builder.fadd(
        builder.fsub(a, builder.fsub(rounded, part)), builder.fsub(b, part)
    )


def _fused(builder: Any, vector: Vector, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, by Boldo and Melquiond's method where the CPU cannot."""
    if HAS_FMA:
        return _call(builder, f"llvm.fma.{_suffix(vector)}", a.type, a, b, c)
    if vector.dtype == types.float32:
        wide = [builder.fpext(v, ir.VectorType(ir.DoubleType(), vector.count)) for v in (a, b, c)]
        return builder.fptrunc(_add_to_odd(builder, builder.fmul(*wide[:2]), wide[2]), a.type)
    halves = []
    for value in (a, b):  # Dekker's exact product, from halves of 26 bits
        scaled = builder.fmul(value, a.type(2.0**27 + 1))
        high = builder.fsub(scaled, builder.fsub(scaled, value))
        halves.append((high, builder.fsub(value, high)))
    product = builder.fmul(a, b)
    rest = builder.fneg(product)
    for x, y in itertools.product(*halves):
        rest = builder.fadd(rest, builder.fmul(x, y))
    rounded, lost = _two_sum(builder, c, product)
    exact = builder.fadd(rounded, _add_to_odd(builder, lost, rest))
    return builder.select(builder.fcmp_ordered("ord", exact, exact), exact, rounded)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, so the same on every CPU. Slow on those without FMA."""
    return _lanewise(a, (a, b, c), lambda builder, *v: _fused(builder, a, *v))


@intrinsic
def quick_fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused only where the CPU can: for values whose error is allowed for."""
    name = f"llvm.fmuladd.{_suffix(a)}"
    return _lanewise(a, (a, b, c), lambda builder, *v: _call(builder, name, v[0].type, *v))


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    name = f"llvm.sqrt.{_suffix(a)}"
    return _lanewise(a, (a,), lambda builder, v: _call(builder, name, v.type, v))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return _lanewise(a if isinstance(a, Vector) else b, (mask, a, b), ir.IRBuilder.select)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller; `b` if either is NaN."""
    return _lanewise(a, (a, b), _smaller)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger; `b` if either is NaN."""
    return _lanewise(a, (a, b), _larger)


def _reduction(vector: Vector, combine: Callable[..., Any]) -> Any:
    """Combine the upper half of the lanes with the lower, until one lane is left."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        builder = code.builder
        value = args[0]
        while half := value.type.count // 2:
            low = builder.shuffle_vector(value, value, _numbers(range(half)))
            high = builder.shuffle_vector(value, value, _numbers(range(half, 2 * half)))
            value = combine(builder, low, high)
        return builder.extract_element(value, _I32(0))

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
        return code.builder.shuffle_vector(args[0], args[0], _numbers(partners))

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
        raw = code.builder.bitcast(args[0], ir.VectorType(_I32, vector.count))
        return code.builder.trunc(raw, code.llvm_type(result))

    return result(vector), lower


@intrinsic
def to_bfloat(_: Any, vector: Any) -> Any:
    """The upper 16 bits of each float32, which round it towards 0."""
    result = Vector(types.uint16, vector.count)

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        raw = code.builder.bitcast(args[0], ir.VectorType(_I32, vector.count))
        return code.builder.trunc(code.builder.lshr(raw, raw.type(16)), code.llvm_type(result))

    return result(vector), lower


@intrinsic
def from_bfloat(_: Any, vector: Any) -> Any:
    result = Vector(types.float32, vector.count)

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        raw = code.builder.zext(args[0], ir.VectorType(_I32, vector.count))
        return code.builder.bitcast(code.builder.shl(raw, raw.type(16)), code.llvm_type(result))

    return result(vector), lower


def _as_integers(builder: Any, value: Any, width: int) -> Any:
    """The bits of integers or float32, in lanes of `width` bits."""
    count = value.type.count * getattr(value.type.element, "width", 32) // width
    return builder.bitcast(value, ir.VectorType(ir.IntType(width), count))


def _pair_products(builder: Any, a: Any, b: Any, width: int) -> Any:
    """Multiply lanes of `width` bits and add neighbours, into lanes of twice that width.

    Lanes are signed, except that the bytes of `a` are not. x86 has one instruction for this.
    """
    wide = _as_integers(builder, a, 2 * width).type
    if _PAIR_PRODUCTS is None:
        a, b, half = builder.bitcast(a, wide), builder.bitcast(b, wide), wide(width)
        down = builder.lshr if width == 8 else builder.ashr
        low = builder.mul(
            down(builder.shl(a, half), half), builder.ashr(builder.shl(b, half), half)
        )
        return builder.add(low, builder.mul(down(a, half), builder.ashr(b, half)))
    register, names = _PAIR_PRODUCTS
    a, b, step = _as_integers(builder, a, width), _as_integers(builder, b, width), register // width
    parts = []
    for at in range(0, a.type.count, step):
        pair = [builder.shuffle_vector(v, v, _numbers(range(at, at + step))) for v in (a, b)]
        parts.append(_call(builder, names[width], ir.VectorType(wide.element, step // 2), *pair))
    while len(parts) > 1:
        both = _numbers(range(2 * parts[0].type.count))
        parts = [builder.shuffle_vector(*parts[i : i + 2], both) for i in range(0, len(parts), 2)]
    return parts[0]


@intrinsic
def add_byte_products(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add the products of four pairs of bytes to each int32 lane, which holds two int16 sums.

    Each sum takes two products, whose total must fit in an int16. The sums themselves wrap round.
    """

    def emit(builder: Any, sums: Any, a: Any, b: Any) -> Any:
        added = builder.add(_as_integers(builder, sums, 16), _pair_products(builder, a, b, 8))
        return builder.bitcast(added, sums.type)

    return _lanewise(sums, (sums, unsigned, signed), emit)


@intrinsic
def evens(_: Any, vector: Any) -> Any:
    """Lanes 0, 2, 4 and so on."""
    lanes = _numbers(range(0, vector.count, 2))
    lower = lowering(lambda code, value: code.builder.shuffle_vector(value, value, lanes))
    return Vector(vector.dtype, vector.count // 2)(vector), lower


@intrinsic
def to_int16_pairs(_: Any, low: Any, high: Any) -> Any:
    """Round two float32 vectors to int16, and keep both in the bits of one."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        # Adding 1.5 * 2^23 rounds to a whole number, which lands in the lowest bits.
        a, b = (_as_integers(builder, builder.fadd(v, v.type(1.5 * 2**23)), 32) for v in (a, b))
        both = builder.or_(builder.and_(a, a.type(0xFFFF)), builder.shl(b, b.type(16)))
        return builder.bitcast(both, ir.VectorType(ir.FloatType(), low.count))

    return _lanewise(low, (low, high), emit)


@intrinsic
def add_int16_products(_: Any, sums: Any, pairs: Any, pair: Any) -> Any:
    """Add to each int32 the dot product of its lane of `to_int16_pairs` with one such `pair`."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        products = _pair_products(code.builder, args[1], _spread(code, args[2], pair, pairs), 16)
        return code.builder.add(args[0], products)

    return sums(sums, pairs, pair), lower


@intrinsic
def add_halves(_: Any, sums: Any) -> Any:
    """The total of the two int16 sums in each int32 lane."""
    return _lanewise(sums, (sums,), lambda ir, v: _pair_products(ir, v, v.type(0x10001), 16))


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
        for lane in map(_I32, range(result.count)):
            index = builder.extract_element(args[1], lane)
            if isinstance(table, Vector):
                value = builder.extract_element(args[0], index)
            else:
                data = code.data(table, args[0])
                value = builder.load(builder.gep(data, [index]))
            values = builder.insert_element(values, value, lane)
        return values

    return result(table, indices), lower


def _series(builder: Any, vector: Vector, x: Any, terms: list[float]) -> Any:
    """A polynomial by Horner's rule, given the constant term first."""
    value = x.type(terms[-1])
    for term in terms[-2::-1]:
        value = _fused(builder, vector, value, x, x.type(term))
    return value


def _bit_layout(vector: Vector) -> tuple[Any, int]:
    """The integer vector of the same size, and the number of bits in a mantissa."""
    width = vector.dtype.bitwidth
    return ir.VectorType(ir.IntType(width), vector.count), 23 if width == 32 else 52


@intrinsic
def log2(_: Any, a: Any) -> Any:
    """Of positive normal numbers, to about the type's precision."""
    whole, places = _bit_layout(a)
    terms = [2 / math.log(2) / (2 * i + 1) for i in range(places // 5)]

    def emit(builder: Any, x: Any) -> Any:
        # x = f 2^e with f within a factor of sqrt(2) of 1, where the series of atanh is short.
        raw, low = builder.bitcast(x, whole), builder.bitcast(x.type(0.5**0.5), whole)
        e = builder.ashr(builder.sub(raw, low), whole(places))
        f = builder.bitcast(builder.sub(raw, builder.shl(e, whole(places))), x.type)
        s = builder.fdiv(builder.fsub(f, x.type(1.0)), builder.fadd(f, x.type(1.0)))
        rest = builder.fmul(s, _series(builder, a, builder.fmul(s, s), terms))
        e = builder.trunc(e, ir.VectorType(_I32, a.count))
        return builder.fadd(builder.sitofp(e, x.type), rest)

    return _lanewise(a, (a,), emit)


@intrinsic
def exp2(_: Any, a: Any) -> Any:
    """Where the result is a normal number, to about the type's precision."""
    whole, places = _bit_layout(a)
    terms = [math.log(2) ** i / math.factorial(i) for i in range(places // 5 + 3)]

    def emit(builder: Any, x: Any) -> Any:
        # Adding 1.5 * 2^places rounds x to a whole number, which lands in the lowest bits.
        large = x.type(1.5 * 2.0**places)
        rounded = builder.fadd(x, large)
        rest = _series(builder, a, builder.fsub(x, builder.fsub(rounded, large)), terms)
        e = builder.shl(builder.bitcast(rounded, whole), whole(places))
        return builder.bitcast(builder.add(builder.bitcast(rest, whole), e), x.type)

    return _lanewise(a, (a,), emit)
