"""Core element-wise operators."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, DataType, Operator
from webnn.ir.types import NIBBLES
from webnn.reference.registry import implements


def each(function: Callable[[float], float], x: Array) -> Array:
    """For the functions that NumPy lacks."""
    return np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _truncated_division(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if DataType.of(a.dtype).is_integer else a / b


def _power(a: Array, b: Array) -> Any:
    if DataType.of(a.dtype).is_float:
        # NumPy takes a square root for a lone exponent of 0.5, which differs from pow at -inf.
        return np.where(np.isneginf(a) & (b == 0.5), np.inf, a**b)
    return np.where(b >= 0, a ** np.maximum(b, 0), np.where(np.abs(a) == 1, a ** (b % 2), 0))


def applies(operator: Operator[..., Any], function: Callable[..., Any], *, widen: bool) -> None:
    implements(operator, widen=widen)(lambda **operands: function(*operands.values()))


# IEEE 754 rounds these correctly in every type. NumPy's integers wrap, and give 0 for a divisor of 0.
_EXACT: dict[Operator[..., Any], Callable[..., Any]] = {
    ops.abs: np.abs,
    ops.neg: np.negative,
    ops.ceil: np.ceil,
    ops.floor: np.floor,
    ops.round_even: np.rint,
    ops.sqrt: np.sqrt,
    ops.add: np.add,
    ops.sub: np.subtract,
    ops.mul: np.multiply,
    ops.div: _truncated_division,
    ops.remainder: np.fmod,
    ops.max: np.maximum,
    ops.min: np.minimum,
    ops.bitwise_not: np.invert,
    ops.bitwise_and: np.bitwise_and,
    ops.bitwise_or: np.bitwise_or,
    ops.bitwise_xor: np.bitwise_xor,
    ops.shift_left: np.left_shift,
    ops.shift_right: np.right_shift,
    ops.select: np.where,
}
_APPROXIMATE: dict[Operator[..., Any], Callable[..., Any]] = {
    ops.exp: np.exp,
    ops.expm1: np.expm1,
    ops.log: np.log,
    ops.log1p: np.log1p,
    ops.sin: np.sin,
    ops.cos: np.cos,
    ops.tan: np.tan,
    ops.atan: np.arctan,
    ops.tanh: np.tanh,
    ops.erf: partial(each, math.erf),
    ops.pow: _power,
}
for _operator, _function in (_EXACT | _APPROXIMATE).items():
    applies(_operator, _function, widen=_operator in _APPROXIMATE)


@implements(ops.compare, widen=False)
def compare(a: Array, b: Array, relation: str) -> Any:
    relations: dict[str, np.ufunc] = {"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal}
    return relations[relation](a, b)


@implements(ops.cast, widen=False)
def cast(input: Array, data_type: DataType) -> Array:
    source = DataType.of(input.dtype)
    if source in NIBBLES:
        input = input.astype(np.int8)
    if not (source.is_float and data_type.is_integer):
        return input.astype(data_type.numpy, copy=False)
    whole = np.trunc(np.nan_to_num(input.astype(np.float64)))
    low, high = data_type.limits
    # The highest 64-bit integers are not floats, so clipping alone would overshoot.
    below = np.where(whole < high, np.maximum(whole, low), 0).astype(np.int64 if data_type.is_signed else np.uint64)
    return np.where(whole < high, below, high).astype(data_type.numpy)


@implements(ops.bit_cast, widen=False)
def bit_cast(input: Array, data_type: DataType) -> Array:
    return input.view(data_type.numpy)
