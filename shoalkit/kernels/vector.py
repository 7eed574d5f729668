"""A vector type for numba, and the helpers that lower its operations to portable LLVM code.

Vectors take `+ - * /` and `< <= > ==`, with each other or with a scalar on the right. A vector may
be wider than a register; LLVM then spreads it over several.
"""

import itertools
import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from shoalkit.kernels.jit import CPU_FEATURES, Emitter, lowering

FEATURES = set(CPU_FEATURES.split(","))
HAS_FMA = "+fma" in FEATURES or platform.machine().lower() not in ("x86_64", "amd64")
I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        item = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.count))


def lane_indices(values: Any) -> ir.Constant:
    return ir.Constant(ir.VectorType(I32, len(values)), list(values))


def spread(code: Emitter, value: Any, given: Any, vector: Vector) -> Any:
    """`value` as a vector: a scalar is cast and repeated."""
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(code.llvm_type(vector), ir.Undefined)
    first = code.builder.insert_element(blank, code.convert(value, given, vector.dtype), I32(0))
    return code.builder.shuffle_vector(first, blank, lane_indices([0] * vector.count))


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.module.declare_intrinsic(name, fnty=signature), args)


def type_suffix(vector: Vector) -> str:
    kind = "f" if isinstance(vector.dtype, types.Float) else "i"
    return f"v{vector.count}{kind}{vector.dtype.bitwidth}"


def lanewise(result: Vector, given: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """The signature and code of an operation whose scalar arguments are spread first."""

    @lowering
    def lower(code: Emitter, *args: Any) -> Any:
        pairs = zip(args, given, strict=True)
        return emit(code.builder, *[spread(code, *pair, result) for pair in pairs])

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
        return emit(builder, args[0], spread(Emitter(context, builder), args[1], right, left))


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


def fused(builder: Any, vector: Vector, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, by Boldo and Melquiond's method where the CPU cannot."""
    if HAS_FMA:
        return call_llvm(builder, f"llvm.fma.{type_suffix(vector)}", a.type, a, b, c)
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
