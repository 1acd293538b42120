"""Explicit float32 vectors for compiled loops, which LLVM maps to the registers of any CPU.

numba's own vectorizer keeps no block of sums in registers, and leaves short loops scalar. These
functions exist only inside `jit_compile` functions. Vectors support `+`, `-` and `*`, also with a
number. An `offset` counts elements from the start of a C-contiguous array of any shape, and is not
checked against its bounds. A `width` is the number of lanes, and must be a constant.
"""

# mypy: allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core import cgutils

from kineme.arrays import Floats

_CACHE_LINE_BYTES = 64
_FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)


def allocate_aligned(*shape: int) -> Floats:
    """Return float32 zeros of `shape` that start on a cache line. A straddling load costs twice."""
    byte_count = 4 * int(np.prod(shape))
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.__array_interface__["data"][0] % _CACHE_LINE_BYTES
    return buffer[offset : offset + byte_count].view(np.float32).reshape(shape)


class _VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, ir.VectorType(_FLOAT, vector_type.width))


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Register a function that maps argument types to a signature and a generator of LLVM IR."""
    return cast(Callable[..., Any], extending.intrinsic(prefer_literal=True)(definition))


@_define_intrinsic
def load_vector(typing_context: Any, array: Any, offset: Any, width: Any) -> Any:
    """Return `width` elements of a float32 or integer `array`, from `offset`."""
    vector_type = _VectorType(width.literal_value)

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, array, arguments, vector_type.width)
        values = builder.load(pointer, align=1)
        if array.dtype == types.float32:
            return values
        convert = builder.sitofp if array.dtype.signed else builder.uitofp
        return convert(values, context.get_value_type(vector_type))

    return vector_type(array, types.intp, width), generate_ir


@_define_intrinsic
def store_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` to `array` at `offset`. For an integer array, the values are truncated."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, arguments, vector.width)
        values = arguments[2]
        if array.dtype != types.float32:
            integers = builder.fptosi(values, ir.VectorType(_INT32, vector.width))
            values = builder.trunc(integers, pointer.type.pointee)
        builder.store(values, pointer, align=1)

    return types.none(array, types.intp, vector), generate_ir


@_define_intrinsic
def add_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Add `vector` to the float32 `array` at `offset`."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, arguments, vector.width)
        builder.store(builder.fadd(builder.load(pointer, align=1), arguments[2]), pointer, align=1)

    return types.none(array, types.intp, vector), generate_ir


@_define_intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Start to load the cache line of `array` at `offset`, which may be out of bounds."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, arguments, 1)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[_INT32] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The constants select a read, into every cache level, of data.
        builder.call(
            function, [builder.bitcast(pointer, cgutils.voidptr_t), *map(_INT32, (0, 3, 1))]
        )

    return types.none(array, types.intp), generate_ir


@_define_intrinsic
def make_zero_vector(typing_context: Any, width: Any) -> Any:
    """Return `width` zeros."""
    vector_type = _VectorType(width.literal_value)

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_value_type(vector_type)(None)

    return vector_type(width), generate_ir


@_define_intrinsic
def rectify_vector(typing_context: Any, vector: Any) -> Any:
    """Return `vector` with its negative lanes set to zero."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        [values] = arguments
        zeros = values.type(None)
        return builder.select(builder.fcmp_ordered("<", values, zeros), zeros, values)

    return vector(vector), generate_ir


@_define_intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        [values] = arguments
        function_type = ir.FunctionType(_FLOAT, [_FLOAT, values.type])
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [_FLOAT(0), values], fastmath=("reassoc", "nsz"))

    return types.float32(vector), generate_ir


def _get_pointer(context: Any, builder: Any, array_type: Any, arguments: Any, width: int) -> Any:
    """Return the address of `width` elements, from the first two `arguments`: array, offset."""
    array, offset = arguments[:2]
    if array_type.layout != "C":
        raise TypeError(f"vectors need a C-contiguous array, not {array_type}")
    data = context.make_array(array_type)(context, builder, array).data
    element_type = context.get_data_type(array_type.dtype)
    pointer_type = ir.VectorType(element_type, width).as_pointer()
    return builder.bitcast(builder.gep(data, [offset]), pointer_type)


def _infer_result_type(typing_context: Any) -> Callable[[Any, Any], Any]:
    def infer_type(left: Any, right: Any) -> Any:
        is_valid = right == left or isinstance(right, types.Number)
        return left if isinstance(left, _VectorType) and is_valid else None

    return infer_type


def _generate_arithmetic(
    instruction: str, context: Any, builder: Any, signature: Any, arguments: Any
) -> Any:
    left, right = arguments
    if not isinstance(right_type := signature.args[1], _VectorType):
        number = context.cast(builder, right, right_type, types.float32)
        first_lane = builder.insert_element(left.type(None), number, _INT32(0))
        lane_indices = ir.VectorType(_INT32, left.type.count)(None)
        right = builder.shuffle_vector(first_lane, first_lane, lane_indices)
    return getattr(builder, instruction)(left, right)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul")):
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        extending.type_callable(_operator)(_infer_result_type)
        extending.lower_builtin(_operator, _VectorType, types.Any)(
            partial(_generate_arithmetic, _instruction)
        )
