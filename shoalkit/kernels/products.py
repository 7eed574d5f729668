"""Dot products of 8-bit and 16-bit integers on vectors."""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from shoalkit.kernels.jit import CPU_NAME, Emitter, lowering
from shoalkit.kernels.vector import FEATURES, call_llvm, lane_indices, lanewise, spread

# The register's bits, and by lane width the instructions that multiply and add neighbouring lanes.
_PAIR_PRODUCTS = (
    (512, {8: "llvm.x86.avx512.pmaddubs.w.512", 16: "llvm.x86.avx512.pmaddw.d.512"})
    if "+avx512bw" in FEATURES
    else (256, {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx2.pmadd.wd"})
    if "+avx2" in FEATURES
    else None
)

# Whether int16 products outrun float32's. Each takes two instructions, so this needs more than the
# two vector ports that Intel CPUs have for AVX-512.
FAST_INT16 = "+avx2" in FEATURES and ("+avx512f" not in FEATURES or CPU_NAME.startswith("znver"))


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
        pair = [builder.shuffle_vector(v, v, lane_indices(range(at, at + step))) for v in (a, b)]
        parts.append(
            call_llvm(builder, names[width], ir.VectorType(wide.element, step // 2), *pair)
        )
    while len(parts) > 1:
        both = lane_indices(range(2 * parts[0].type.count))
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

    return lanewise(sums, (sums, unsigned, signed), emit)


@intrinsic
def to_int16_pairs(_: Any, low: Any, high: Any) -> Any:
    """Round two float32 vectors to int16, and keep both in the bits of one."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        # Adding 1.5 * 2^23 rounds to a whole number, which lands in the lowest bits.
        a, b = (_as_integers(builder, builder.fadd(v, v.type(1.5 * 2**23)), 32) for v in (a, b))
        both = builder.or_(builder.and_(a, a.type(0xFFFF)), builder.shl(b, b.type(16)))
        return builder.bitcast(both, ir.VectorType(ir.FloatType(), low.count))

    return lanewise(low, (low, high), emit)


@intrinsic
def add_int16_products(_: Any, sums: Any, pairs: Any, pair: Any) -> Any:
    """Add to each int32 the dot product of its lane of `to_int16_pairs` with one such `pair`."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        products = _pair_products(code.builder, args[1], spread(code, args[2], pair, pairs), 16)
        return code.builder.add(args[0], products)

    return sums(sums, pairs, pair), lower


@intrinsic
def add_halves(_: Any, sums: Any) -> Any:
    """The total of the two int16 sums in each int32 lane."""
    return lanewise(
        sums, (sums,), lambda builder, v: _pair_products(builder, v, v.type(0x10001), 16)
    )
