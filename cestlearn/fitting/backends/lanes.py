"""A Numba type that holds one float32 for each of `WIDTH` voxels.

Arithmetic on it compiles to LLVM vector instructions, so the kernel reads like scalar code, keeps
its sums in registers, and does not depend on the compiler choosing to vectorise a loop. LLVM
splits the vectors on processors with narrower registers. The functions work in compiled code only.
Rows of a float64 array give lanes of float64, of which a register holds half as many.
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


class _LanesType(types.Type):
    def __init__(self, scalar: Any) -> None:
        self.scalar, self.width = scalar, WIDTH * 32 // scalar.bitwidth
        super().__init__(name=f"lanes{self.width}x{scalar}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        scalar = manager.lookup(numba_type.scalar).get_value_type()
        super().__init__(manager, numba_type, ir.VectorType(scalar, numba_type.width))


def _lanes_among(*numba_types: Any) -> Any:
    return next((one for one in numba_types if isinstance(one, _LanesType)), None)


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any, lanes: Any) -> Any:
    if value_type == lanes:
        return value
    scalar = context.cast(builder, value, value_type, lanes.scalar)
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), lanes.width), None)
    return builder.shuffle_vector(first, empty, zeros)


def _elementwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that broadcasts scalar arguments and hands all of them to `emit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        lanes = _lanes_among(signature.return_type, *signature.args)
        return emit(builder, *(_as_vector(context, builder, *pair, lanes) for pair in pairs))

    return generate


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    vector = context.get_value_type(_LanesType(signature.args[0].dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


@intrinsic
def load(_: Any, rows: Any, index: Any) -> Any:
    """Read row `index` of a C-contiguous array: float32 (n, WIDTH), or float64 (n, WIDTH / 2)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments), align=4)

    return _LanesType(rows.dtype)(rows, index), generate


@intrinsic
def store(_: Any, rows: Any, index: Any, value: Any) -> Any:
    """Write `value` to row `index` of such an array. A scalar goes into every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _as_vector(context, builder, arguments[2], value, _LanesType(rows.dtype))
        builder.store(vector, _row_pointer(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(rows, index, value), generate


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """Put one scalar into every lane, as float32."""
    return _LanesType(types.float32)(value), _elementwise(lambda builder, vector: vector)


@intrinsic
def zero_like(_: Any, value: Any) -> Any:
    """Return lanes of 0 in the precision of the lanes `value`."""
    return value(value), _elementwise(lambda builder, vector: ir.Constant(vector.type, None))


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Choose `then` in the lanes where left < right, and `otherwise` in the rest, NaN included."""

    def emit(builder: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), x, y)

    lanes = _lanes_among(left, right, then, otherwise)
    return lanes(left, right, then, otherwise), _elementwise(emit)


@intrinsic
def any_less(_: Any, left: Any, right: Any) -> Any:
    """Tell whether left < right in any lane."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(a.type.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(left, right), _elementwise(emit)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Take the square root of each lane."""

    def emit(builder: Any, vector: Any) -> Any:
        name = f"llvm.sqrt.v{value.width}f{value.scalar.bitwidth}"
        kind = ir.FunctionType(vector.type, [vector.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [vector])

    return value(value), _elementwise(emit)


def _define_operator(instruction: str, *operators: Callable[..., Any]) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        # "contract" allows fused multiply-add and nothing else: NaN must stay NaN.
        return getattr(builder, instruction)(a, b, flags=["contract"])

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanes_among(left, right)(left, right), _elementwise(emit)

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda.
        return (lambda left, right: apply(left, right)) if _lanes_among(left, right) else None

    for python_operator in operators:
        overload(python_operator)(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
