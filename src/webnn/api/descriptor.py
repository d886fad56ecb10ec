"""Shapes and data types as users write and read them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from webnn.ir import DataType, Dim, Symbolic, TensorType, dims
from webnn.ir.types import NIBBLES, WEBNN, float32

MAX_RANK = 8
MAX_BYTES = 2**31 - 1
DATA_TYPES = WEBNN | NIBBLES
DEFAULT_TYPE: DTypeLike = float32
"""Equal to "float32", but distinct from a caller's own string."""

Size: TypeAlias = "int | MLDimension"


def _arithmetic(function: Callable[[Any, Any], Dim], reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: MLDimension, other: object) -> Any:
        if not isinstance(other, MLDimension | int | np.integer):
            return NotImplemented
        dim = other.dim if isinstance(other, MLDimension) else int(other)
        return shown(function(dim, self.dim) if reflected else function(self.dim, dim))

    return method


class MLDimension(str):
    """A size that is known only at run time. It equals its name or formula, and `+ - * // %` give other sizes."""

    dim: Symbolic

    def __new__(cls, dim: Symbolic) -> MLDimension:
        self = super().__new__(cls, repr(dim))
        self.dim = dim
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return MLDimension, (self.dim,)

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, reflected=True)

    def __neg__(self) -> Size:
        return shown(-self.dim)


def shown(dim: Dim) -> Size:
    return MLDimension(dim) if isinstance(dim, Symbolic) else dim


@dataclass(frozen=True)
class MLOperandDescriptor:
    """The data type and shape of an input or output."""

    data_type: str
    shape: tuple[Size, ...]

    @staticmethod
    def of(type: TensorType) -> MLOperandDescriptor:
        return MLOperandDescriptor(type.dtype.value, tuple(map(shown, type.shape)))

    def __repr__(self) -> str:
        return f"{self.data_type}[{', '.join(map(str, self.shape))}]"


Descriptor: TypeAlias = MLOperandDescriptor | Mapping[str, Any]
"""WebNN's `MLOperandDescriptor` or `MLTensorDescriptor`."""

_MEMBERS = ("dataType", "data_type", "shape", "readable", "writable")


def is_descriptor(given: object) -> TypeGuard[Descriptor]:
    return isinstance(given, MLOperandDescriptor | Mapping)


def descriptor_type(descriptor: Descriptor, *, names: bool = False) -> TensorType:
    """Checks a descriptor. With `names`, a string in its shape names a dimension."""
    members = vars(descriptor) if isinstance(descriptor, MLOperandDescriptor) else descriptor
    if unknown := [name for name in members if name not in _MEMBERS]:
        raise TypeError(f"a descriptor has no member {unknown[0]!r}; its members are {', '.join(_MEMBERS)}")
    if "dataType" in members and "data_type" in members:
        raise TypeError("the descriptor has both dataType and data_type; give one of them")
    type_member = "data_type" if "data_type" in members else "dataType"
    for name in type_member, "shape":
        if name not in members:
            raise TypeError(f"the descriptor lacks the member {name}")
    dtype = as_data_type(members[type_member], f"the descriptor's {type_member}")
    shape = as_shape(members["shape"], "the descriptor's shape", names=names)
    return check_limits(TensorType(dtype, shape), "the tensor")


def as_tensor_type(shape: object, data_type: DTypeLike, *, names: bool = False) -> TensorType:
    """Checks a shape and a data type, or a descriptor in place of the shape."""
    if not is_descriptor(shape):
        type = TensorType(as_data_type(data_type, "data_type"), as_shape(shape, "shape", names=names))
        return check_limits(type, "the tensor")
    if data_type is not DEFAULT_TYPE:
        raise TypeError("a descriptor has its own data type, so data_type must be left out")
    return descriptor_type(shape, names=names)


def is_integer(given: object) -> bool:
    return isinstance(given, int | np.integer) and not isinstance(given, bool)


def is_sequence(given: object) -> bool:
    if type(given) is list:  # Asking abstract classes would show in each step of a small decoder.
        return True
    ordered = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | Set)
    return ordered and getattr(given, "ndim", 1) == 1


def as_size(given: Any, what: str, least: int = 1) -> int:
    if not is_integer(given) or not least <= given <= dims.MAX_SIZE:
        raise TypeError(f"{what} is {given!r}, but a size must be an integer from {least} to {dims.MAX_SIZE}")
    return int(given)


def as_shape(given: Any, what: str, *, names: bool = False, least: int = 1) -> tuple[Dim, ...]:
    """Checks a shape. With `names`, a string in it names a dimension."""
    if not is_sequence(given):
        raise TypeError(f"{what} must be a list of sizes, not {given!r}")

    def dimension(axis: int, size: object) -> Dim:
        if names and isinstance(size, str) and size != "":
            return size.dim if isinstance(size, MLDimension) else dims.named(size)
        try:
            return as_size(size, f"{what}[{axis}]", least)
        except TypeError as error:
            hint = '; a size that varies has a name, such as "batch"' if names else ""
            raise TypeError(f"{error}{hint}") from None

    return tuple(dimension(axis, size) for axis, size in enumerate(given))


def as_named_sizes(given: object) -> dict[str, int]:
    """Checks the `dimensions` argument of `load` and `export`."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"dimensions must be a dictionary from name to size, not {given!r:.80}")
    return {name: as_size(size, f'the dimension "{name}"', least=0) for name, size in (given or {}).items()}


def as_data_type(given: DTypeLike, what: str, allowed: frozenset[DataType] = DATA_TYPES) -> DataType:
    name = np.dtype(given).name if isinstance(given, np.dtype | type) else given
    if not isinstance(name, str) or name not in allowed:
        raise TypeError(f"{what} is {name!r}, but must be one of {', '.join(sorted(allowed))}")
    return DataType(name)


def check_limits(type: TensorType, what: str) -> TensorType:
    """Holds a tensor to WebNN's limits, as far as its sizes are fixed."""
    if type.rank > MAX_RANK:
        raise TypeError(f"{what} has rank {type.rank}, but the limit is {MAX_RANK}")
    fixed = [as_size(size, f"axis {axis} of {what}") for axis, size in enumerate(type.shape) if isinstance(size, int)]
    if (count := math.prod(fixed)) > dims.MAX_SIZE:
        raise TypeError(f"{what}, {type}, has {count} elements, but the limit is {dims.MAX_SIZE}")
    if (length := count * type.dtype.bits // 8) > MAX_BYTES:
        raise TypeError(f"{what}, {type}, takes {length} bytes, but the limit is {MAX_BYTES}")
    return type
