"""Explicit float32 vectors for kernels: the loop vectorizer cannot keep sums in registers.

These functions exist only in compiled code, as do `+`, `-` and `*` on their results.
Offsets count elements from the start of a C-contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import codegen, types
from numba.extending import models, overload, register_model

_CPU_FEATURES = numba.config.CPU_FEATURES or codegen.get_host_cpu_features()
LANE_COUNT = 16 if "+avx512f" in _CPU_FEATURES else 8

type Vector = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType(f"float32x{LANE_COUNT}")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


intrinsic: Callable[[Any], Callable[..., Any]] = numba.extending.intrinsic


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    """LANE_COUNT consecutive float32 or int16 elements."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(context.get_data_type(array.dtype), LANE_COUNT)
        pointer = _get_pointer(context, builder, signature, arguments)
        vector = builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)
        return vector if array.dtype == types.float32 else builder.sitofp(vector, _FLOATS)

    return _VECTOR(array, types.intp), generate


@intrinsic
def gather(typing_context: Any, array: Any, offset: Any, stride: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, vector = _get_pointer(context, builder, signature, arguments), _FLOATS(None)
        for lane in range(LANE_COUNT):
            vector = builder.insert_element(vector, builder.load(pointer), _INDEX(lane))
            pointer = builder.gep(pointer, [arguments[2]])
        return vector

    return _VECTOR(array, types.intp, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(pointer, _FLOATS.as_pointer()), align=1)

    return types.void(array, types.intp, _VECTOR), generate


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.insert_element(_FLOATS(None), arguments[0], _INDEX(0))
        return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, LANE_COUNT)(None))

    return _VECTOR(types.float32), generate


@intrinsic
def rectify(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_positive = builder.fcmp_ordered(">", arguments[0], _FLOATS(None))
        return builder.select(is_positive, arguments[0], _FLOATS(None))

    return _VECTOR(_VECTOR), generate


def _define_operator(function: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])  # allows FMA

        return _VECTOR(_VECTOR, _VECTOR), generate

    overload(function)(
        lambda left, right: (lambda left, right: apply(left, right)) if left == _VECTOR else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
