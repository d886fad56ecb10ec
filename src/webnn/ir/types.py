"""Data types and tensor types."""

from __future__ import annotations

import math
import string
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from webnn.ir import dims
from webnn.ir.dims import Dim, Shape

Array: TypeAlias = NDArray[Any]


def extension_dtype(name: str) -> np.dtype[Any]:
    """A type that NumPy lacks."""
    import ml_dtypes  # This takes longer than all other imports together, and most models never need it.

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


class DataType(StrEnum):
    """An element type. Arrays hold a 4-bit element in the low half of a byte of its own, as `ml_dtypes` does."""

    float64 = "float64"
    float32 = "float32"
    float16 = "float16"
    bfloat16 = "bfloat16"
    int64 = "int64"
    uint64 = "uint64"
    int32 = "int32"
    uint32 = "uint32"
    int16 = "int16"
    uint16 = "uint16"
    int8 = "int8"
    uint8 = "uint8"
    int4 = "int4"
    uint4 = "uint4"
    boolean = "bool"

    @staticmethod
    def of(dtype: DTypeLike) -> DataType:
        name = np.dtype(dtype).name
        if name not in _NAMES:
            raise TypeError(f"the data type {name} is not supported; use one of {', '.join(DataType)}")
        return DataType(name)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return extension_dtype(self.value) if self.value in ("bfloat16", "int4", "uint4") else np.dtype(self.value)

    @cached_property
    def itemsize(self) -> int:
        return (self.bits + 7) // 8

    @cached_property
    def bits(self) -> int:
        return 8 if self.value == "bool" else int(self.value.lstrip(string.ascii_lowercase))

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self.value

    @cached_property
    def is_signed(self) -> bool:
        return self.is_float or self.value.startswith("int")

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest values: infinities for a float, exact integers otherwise."""
        if self.is_float:
            return -np.inf, np.inf
        if self.is_signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1 if self.is_integer else 1

    def __repr__(self) -> str:
        return self.value


_NAMES = frozenset(DataType)

float64, float32, float16, bfloat16 = DataType.float64, DataType.float32, DataType.float16, DataType.bfloat16
int64, int32, int16, int8, int4 = DataType.int64, DataType.int32, DataType.int16, DataType.int8, DataType.int4
uint64, uint32, uint16, uint8, uint4 = DataType.uint64, DataType.uint32, DataType.uint16, DataType.uint8, DataType.uint4
boolean = DataType.boolean

ANY = frozenset(DataType)
FLOATS = frozenset({float64, float32, float16, bfloat16})
NIBBLES = frozenset({int4, uint4})
INTEGERS = frozenset(t for t in DataType if t.is_integer) - NIBBLES
NUMBERS = FLOATS | INTEGERS
SIGNED = frozenset(t for t in NUMBERS if t.is_signed)
INDICES = frozenset({int32, uint32, int64})
WEBNN = frozenset({float32, float16, int64, uint64, int32, uint32, int8, uint8})


def unpack_bits(packed: Array, bits: int) -> Array:
    """A flat array with a byte for each field of `bits` bits, the lowest first. A field may span two bytes."""
    group_bytes, group_fields = bits // math.gcd(bits, 8), 8 // math.gcd(bits, 8)
    flat, count = packed.reshape(-1), packed.size * 8 // bits
    groups = (np.pad(flat, (0, -flat.size % group_bytes)) if flat.size % group_bytes else flat).reshape(-1, group_bytes)
    fields = np.empty((len(groups), group_fields), np.uint8)
    for position, field in enumerate(fields.T):  # A table may be huge, so this works in place.
        byte, shift = divmod(position * bits, 8)
        np.right_shift(groups[:, byte], shift, out=field)
        if shift + bits > 8:
            field |= groups[:, byte + 1] << 8 - shift
    fields &= (1 << bits) - 1
    return fields.reshape(-1)[:count]


@dataclass(frozen=True, slots=True, init=False)
class TensorType:
    dtype: DataType
    shape: Shape

    def __init__(self, dtype: DataType, shape: Iterable[Dim]) -> None:
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "shape", tuple(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"
