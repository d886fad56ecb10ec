"""float8, float6, float4 and 2-bit tensors. ONNX has no arithmetic for them, so the graph holds just their bits.

An element is a code in a uint8. It moves as any byte does, and casts are spelled in operators that exist anyway.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from webnn import ops
from webnn.importers.shaping import gathered
from webnn.ir import Array, Constant, DataType, Value
from webnn.ir.types import extension_dtype, float32, float64, int8, int32, int64, uint8

Rounding: TypeAlias = Literal["up", "down", "nearest"]


@dataclass(frozen=True)
class Encoding:
    name: str
    """As `ml_dtypes` has it."""
    bits: int

    @property
    def numpy(self) -> np.dtype[Any]:
        return extension_dtype(self.name)

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def limits(self) -> tuple[int, int]:
        """Of an integer type."""
        return int(self.numbers.min()), int(self.numbers.max())

    @cached_property
    def numbers(self) -> Array:
        """What each byte stands for, as float32 or int8."""
        return np.arange(256, dtype=np.uint8).view(self.numpy).astype(np.float32 if self.is_float else np.int8)

    def code_of(self, number: float) -> int:
        return int(np.array(number, np.float32).astype(self.numpy).view(np.uint8))

    def __str__(self) -> str:
        return self.name


E8M0, E2M1 = Encoding("float8_e8m0fnu", 8), Encoding("float4_e2m1fn", 4)
ENCODINGS = {
    17: Encoding("float8_e4m3fn", 8),
    18: Encoding("float8_e4m3fnuz", 8),
    19: Encoding("float8_e5m2", 8),
    20: Encoding("float8_e5m2fnuz", 8),
    23: E2M1,
    24: E8M0,
    25: Encoding("uint2", 2),
    26: Encoding("int2", 2),
    27: Encoding("float6_e2m3fn", 6),
    28: Encoding("float6_e3m2fn", 6),
}
"""By ONNX's number for the type, for which an older `onnx` has no name."""
_BY_NAME = {encoding.name: encoding for encoding in ENCODINGS.values()}


@dataclass(frozen=True)
class Encoded:
    """A tensor of one of these types."""

    encoding: Encoding
    codes: Value

    def decoded(self) -> Value:
        """The elements, exactly, as float32 or int8."""
        if isinstance(self.codes, Constant):
            return Constant(self.encoding.numbers[self.codes.array], self.codes.name)
        return gathered(Constant(self.encoding.numbers), ops.cast(self.codes, int32))


def with_encoding(codes: Value, name: str | None) -> Value | Encoded:
    """`codes`, as elements of the type that `ml_dtypes` gives this name, if it is one of these."""
    return Encoded(_BY_NAME[name], codes) if name in _BY_NAME else codes


def constant_of(array: Array, name: str = "") -> Value | Encoded:
    stored = array.view(np.uint8) if array.dtype.name in _BY_NAME else array
    return with_encoding(Constant(stored, name), array.dtype.name)


def codes_of(tensor: Value | Encoded) -> Value:
    return tensor.codes if isinstance(tensor, Encoded) else tensor


def decoded(tensor: Value | Encoded) -> Value:
    return tensor.decoded() if isinstance(tensor, Encoded) else tensor


def encoded(input: Value, encoding: Encoding, *, saturate: bool = True, rounding: Rounding = "up") -> Encoded:
    """`input`, rounded once. An integer type wraps around, and only float8 can fail to saturate."""
    if not encoding.is_float:
        codes = ops.cast(ops.cast(input, int8), uint8) & (1 << encoding.bits) - 1
    elif encoding == E8M0:
        codes = _exponents(ops.cast(input, float64), saturate, rounding)
    else:
        codes = _small_floats(input if input.dtype is float64 else ops.cast(input, float32), encoding, saturate)
    return Encoded(encoding, ops.cast(codes, uint8))


def _layout(dtype: DataType) -> tuple[DataType, int, int]:
    """The integer type of a float's bits, how many of them are fraction, and the bias of its exponent."""
    return (int32, 23, 127) if dtype is float32 else (int64, 52, 1023)


def _small_floats(x: Value, encoding: Encoding, saturate: bool) -> Value:
    import ml_dtypes  # It is slow to load, and most models never need it.

    info = ml_dtypes.finfo(encoding.numpy)  # type: ignore[no-untyped-call]
    word, fraction_bits, bias = _layout(x.dtype)
    largest, dropped = float(info.max), fraction_bits - info.nmant
    magnitude = ops.min(ops.abs(x), x.like(largest if saturate else 2 * largest))
    bits = ops.bit_cast(magnitude, word)
    # Adding just under half a step, and one more if the last kept bit is odd, rounds ties to even.
    half_step = (ops.shift_right(bits, bits.like(dropped)) & 1) + ((1 << dropped - 1) - 1)
    normal = ops.shift_right(bits + half_step, bits.like(dropped)) - (bias + info.minexp - 1 << info.nmant)
    subnormal = ops.cast(ops.round_even(magnitude * 2.0 ** (info.nmant - info.minexp)), word)
    codes = ops.select(magnitude < 2.0**info.minexp, subnormal, normal)
    codes = ops.select(codes > encoding.code_of(largest), codes.like(encoding.code_of(np.inf)), codes)
    is_negative = ops.bit_cast(x, word) < 0
    if encoding.code_of(-0.0) == 0:  # That code is the one NaN.
        is_negative &= codes > 0
    codes = ops.select(is_negative, codes | 1 << encoding.bits - 1, codes)
    nan = ops.select(is_negative, codes.like(encoding.code_of(-np.nan)), codes.like(encoding.code_of(np.nan)))
    return ops.select(x.equals(x), codes, nan)


def _exponents(x: Value, saturate: bool, rounding: Rounding) -> Value:
    """The powers of two from 2 ** -127 to 2 ** 127. The type has no sign."""
    word, fraction_bits, bias = _layout(x.dtype)
    magnitude = ops.abs(x)
    inside = ops.between(magnitude, 2.0**-127, 2.0**127)
    carry = {"up": (1 << fraction_bits) - 1, "nearest": 1 << fraction_bits - 1, "down": 0}[rounding]
    bits = ops.bit_cast(inside, word)
    codes = ops.shift_right(bits + carry, bits.like(fraction_bits)) - (bias - 127)
    return ops.select(inside.equals(inside if saturate else magnitude), codes, codes.like(E8M0.code_of(np.nan)))
