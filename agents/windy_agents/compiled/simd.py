"""A numba type for 16 float32 values, with `+`, `*`, `/` and the usual SIMD intrinsics.

Numba vectorizes only long loops, and a small network has none. LLVM maps this type to the CPU's SIMD registers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

SIMD_WIDTH = 16
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_ZERO_VECTOR = _LLVM_VECTOR(None)


class SimdVector(types.Type):
    def __init__(self) -> None:
        super().__init__("windy_simd_vector")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: SimdVector) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def round_up_to_simd_width(count: int) -> int:
    return -(-count // SIMD_WIDTH) * SIMD_WIDTH


def _get_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _LLVM_VECTOR.as_pointer())


def _call_intrinsic(builder: Any, name: str, return_type: Any, *args: Any, **flags: Any) -> Any:
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}.v16f32", fnty=function_type), args, **flags)


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """Return `array[index : index + 16]`, without a bounds check."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, args), align=4)

    return SimdVector()(array, types.intp), generate_code


@intrinsic
def store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Assign `vector` to `array[index : index + 16]`, without a bounds check."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_vector_pointer(context, builder, signature, args), align=4)

    return types.none(array, types.intp, vector), generate_code


@intrinsic
def splat(typing_context: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.insert_element(_ZERO_VECTOR, args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), SIMD_WIDTH)(None))

    return SimdVector()(types.float32), generate_code


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`."""
    return a(a, b, c), lambda _, builder, __, args: _call_intrinsic(builder, "fmuladd", _LLVM_VECTOR, *args)


@intrinsic
def sqrt(typing_context: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: _call_intrinsic(builder, "sqrt", _LLVM_VECTOR, *args)


@intrinsic
def flush_to_zero(typing_context: Any, vector: Any, threshold: Any) -> Any:
    """Return `vector` with 0 in each lane whose magnitude is below `threshold`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_large = builder.fcmp_unordered(">=", _call_intrinsic(builder, "fabs", _LLVM_VECTOR, args[0]), args[1])
        return builder.select(is_large, args[0], _ZERO_VECTOR)

    return vector(vector, threshold), generate_code


@intrinsic
def mask_positive(typing_context: Any, vector: Any) -> Any:
    """Return 1 in each lane where `vector` is above 0, and 0 in the others."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.uitofp(builder.fcmp_ordered(">", args[0], _ZERO_VECTOR), _LLVM_VECTOR)

    return vector(vector), generate_code


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar_type = ir.FloatType()
        return _call_intrinsic(builder, "vector.reduce.fadd", scalar_type, scalar_type(0), *args, fastmath=["reassoc"])

    return types.float32(vector), generate_code


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: a if isinstance(a, SimdVector) and a == b else None)
    lower_builtin(operation, SimdVector, SimdVector)(lambda _, builder, __, args: getattr(builder, instruction)(*args))


_define_operator(operator.add, "fadd")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
