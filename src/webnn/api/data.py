"""Turns what a caller gives into an array that nobody else holds."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from webnn.api.descriptor import as_data_type, as_shape, check_limits, descriptor_type, is_descriptor, is_integer
from webnn.ir import Array, DataType, TensorType
from webnn.ir.arrays import has_data_type, read_array
from webnn.ir.scalars import cast_number
from webnn.ir.types import NIBBLES, float16, float32, int32, unpack_bits

Buffer = bytes | bytearray | memoryview
Data: TypeAlias = "ArrayLike | Buffer"


def _real_array(given: Any, what: str, wanted: DataType | None = None) -> Array:
    array = read_array(given, what, wanted)
    if array.dtype.kind == "O" and all(isinstance(item, numbers.Real) for item in array.flat):
        return array
    if not np.can_cast(array.dtype, np.longdouble):
        raise TypeError(f"{what} must hold real numbers, not {array.dtype if array.ndim else repr(given)}")
    return array


def converted(given: Any, dtype: DataType, what: str, *, exactly: bool = False) -> Array:
    """A copy in `dtype`. An integer type saturates and drops fractions; with `exactly`, that is an error."""
    array = _real_array(given, what, dtype)
    cast = np.frompyfunc(lambda number: cast_number(number, dtype), 1, 1)
    with np.errstate(all="ignore"):
        result = np.array(cast(array) if array.dtype.kind == "O" else array).astype(dtype.numpy, order="C", copy=False)
        if dtype.is_integer and array.dtype != dtype.numpy:
            changed = (result.astype(np.int8) if dtype in NIBBLES else result) != array
            if exactly and changed.any():
                raise TypeError(f"{what} holds {array[changed][0]}, which is not a value of {dtype}")
            result[changed] = cast(array[changed]).astype(dtype.numpy)
    return result


def from_buffer(buffer: Buffer, type: TensorType, what: str) -> Array:
    """A copy of raw bytes, in which two 4-bit elements share a byte, the first in its low half."""
    shape = fixed_shape(type)
    view, count = memoryview(buffer), math.prod(shape)
    held = np.asarray(view).dtype.name
    if held not in ("uint8", type.dtype) and (held, type.dtype) != ("uint16", float16):
        raise TypeError(f"{what} is a view of {held}, but must hold bytes or {type.dtype}")
    if view.nbytes != (needed := (count * type.dtype.bits + 7) // 8):
        raise TypeError(f"{what} has {view.nbytes} bytes, but {type} takes {needed}")
    raw = np.frombuffer(view.tobytes(), np.uint8)
    if type.dtype in NIBBLES:
        raw = unpack_bits(raw, 4)[:count]
    return raw.view(type.dtype.numpy).reshape(shape)


def fixed_shape(type: TensorType) -> tuple[int, ...]:
    return tuple(size for size in type.shape if isinstance(size, int))


def reshaped(array: Array, type: TensorType, what: str) -> Array:
    """`array`, which has the shape of `type` or is flat."""
    shape = fixed_shape(type)
    if array.shape not in (shape, (type.size,)):
        raise TypeError(f"{what} has the shape {list(array.shape)}, but must be {type}")
    return array.reshape(shape)


def fitted(given: Any, type: TensorType, what: str) -> Array:
    """A copy of data that has `type` already, or is raw bytes or plain numbers."""
    if isinstance(given, Buffer):
        return from_buffer(given, type, what)
    if has_data_type(given) and (held := _real_array(given, what).dtype.name) != type.dtype:
        raise TypeError(f'{what} is {held}, but must be {type.dtype}; convert it with .astype("{type.dtype}")')
    return reshaped(converted(given, type.dtype, what, exactly=True), type, what)


def constant_array(first: Any, second: Any, shape: Sequence[int] | None) -> Array:
    """The data of a constant, from the arguments of `MLGraphBuilder.constant` in any of their forms."""
    if is_descriptor(first):
        if second is None or shape is not None:
            raise TypeError("a descriptor must be followed by the data, and by nothing else")
        return fitted(second, descriptor_type(first), "the data")
    if is_descriptor(second):
        raise TypeError("the descriptor must come first, and the data second")
    if isinstance(first, str) and isinstance(second, numbers.Real):
        return _array_of(second, first, shape)
    return _array_of(first, second, shape)


def _array_of(value: Any, data_type: DTypeLike | None, shape: Sequence[int] | None) -> Array:
    sizes = None if shape is None else as_shape(shape, "shape")
    if isinstance(value, Buffer):
        if data_type is None or sizes is None:
            raise TypeError("raw bytes need a data_type and a shape")
        type = TensorType(as_data_type(data_type, "data_type"), sizes)
        return from_buffer(value, check_limits(type, "the tensor"), "the buffer")
    dtype = _own_data_type(value) if data_type is None else as_data_type(data_type, "data_type")
    if dtype in NIBBLES and isinstance(value, int | float):
        raise TypeError(f"a single number cannot be {dtype}; give an array")
    array = converted(value, dtype, "the value", exactly=data_type is None)
    return array if sizes is None else reshaped(array, TensorType(dtype, sizes), "the value")


def _own_data_type(value: Any) -> DataType:
    array = _real_array(value, "the value")
    if not has_data_type(value):
        is_whole = all(map(is_integer, array.flat)) if array.dtype.kind == "O" else array.dtype.kind != "f"
        return int32 if is_whole else float32
    try:
        return as_data_type(array.dtype, "the array's data type")
    except TypeError as error:
        raise TypeError(f'{error}; to convert it, pass a data type, as in constant(array, "float32")') from None
