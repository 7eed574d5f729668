"""Logarithms and powers of two on vectors, with the same bits on every CPU."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from shoalkit.kernels.vector import (
    I32,
    Vector,
    fused,
    lanewise,
)


def _series(builder: Any, vector: Vector, x: Any, terms: list[float]) -> Any:
    """A polynomial by Horner's rule, given the constant term first."""
    value = x.type(terms[-1])
    for term in terms[-2::-1]:
        value = fused(builder, vector, value, x, x.type(term))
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
        e = builder.trunc(e, ir.VectorType(I32, a.count))
        return builder.fadd(builder.sitofp(e, x.type), rest)

    return lanewise(a, (a,), emit)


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

    return lanewise(a, (a,), emit)
