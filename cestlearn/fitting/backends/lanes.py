"""A Numba type that holds one float32 for each of `WIDTH` voxels.

Arithmetic on it compiles to LLVM vector instructions, so the kernel reads like scalar code, keeps
its sums in registers, and does not depend on the compiler choosing to vectorise a loop. LLVM
splits the vectors on processors with narrower registers. The functions work in compiled code only.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8
"""Without AVX-512, the sums of sixteen lanes would not fit in the registers."""
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"lanes{WIDTH}")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _LANES:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    empty = ir.Constant(_VECTOR, ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None)
    return builder.shuffle_vector(first, empty, zeros)


def _elementwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that broadcasts scalar arguments and hands all of them to `emit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return generate


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


@intrinsic
def load(_: Any, rows: Any, index: Any) -> Any:
    """Read row `index` of a C-contiguous float32 array of shape (n, WIDTH)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments), align=4)

    return _LANES(rows, index), generate


@intrinsic
def store(_: Any, rows: Any, index: Any, value: Any) -> Any:
    """Write `value` to row `index` of such an array. A scalar goes into every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _as_vector(context, builder, arguments[2], value)
        builder.store(vector, _row_pointer(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(rows, index, value), generate


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """Put one scalar into every lane."""
    return _LANES(value), _elementwise(lambda builder, vector: vector)


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Choose `then` in the lanes where left < right, and `otherwise` in the rest, NaN included."""

    def emit(builder: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), x, y)

    return _LANES(left, right, then, otherwise), _elementwise(emit)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Take the square root of each lane."""

    def emit(builder: Any, vector: Any) -> Any:
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{WIDTH}f32"
        )
        return builder.call(function, [vector])

    return _LANES(value), _elementwise(emit)


def _define_operator(instruction: str, *operators: Callable[..., Any]) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        # "contract" allows fused multiply-add and nothing else: NaN must stay NaN.
        return getattr(builder, instruction)(a, b, flags=["contract"])

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _LANES(left, right), _elementwise(emit)

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda.
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None

    for python_operator in operators:
        overload(python_operator)(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
