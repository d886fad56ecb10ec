"""The element-wise operations on registers, with the meaning that the core operators give them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from webnn.compiler.dsl import Direction, Reg
from webnn.compiler.loops import gaussian, maths, trigonometry
from webnn.ir import DataType
from webnn.ir.types import float32, float64, int32, uint32


@dataclass(frozen=True)
class Operation:
    emit: Callable[..., Reg]
    weight: int = 1


def identity(operation: str, dtype: DataType) -> float:
    """What a reduction of no elements gives."""
    return {"add": 0, "mul": 1, "max": dtype.limits[0], "min": dtype.limits[1]}[operation]


def divide(a: Reg, b: Reg) -> Reg:
    k, dtype = a.k, a.dtype
    if dtype.is_float or dtype.bits == 64 or (b.known is not None and dtype.bits > 8) or a.lanes == b.lanes == 1:
        return a / b
    # No processor divides vectors of integers, but a float with bits to spare truncates to the same quotient.
    real = float64 if dtype.bits == 32 else float32
    awkward = b.eq(0) | b.eq(-1) if dtype.is_signed else b.eq(0)
    quotient = a.to(real) / k.select(awkward, 1, b).to(real)
    whole = quotient.convert("fptoui", uint32) if dtype is uint32 else quotient.convert("fptosi", int32)
    return k.select(awkward.spread(whole.lanes), a * b, whole.to(dtype))


def remainder(a: Reg, b: Reg) -> Reg:
    k = a.k
    if not a.dtype.is_float:
        return k.select(b.eq(0), 0, a - divide(a, b) * b)
    a, b = k.alike(a, b)
    defined, unit = (k.abs(a) < np.inf) & (k.abs(b) > 0), k.abs(b)
    rest, leap = k.variable(k.select(defined, k.abs(a), 0)), 2.0 ** (maths.fraction_bits(a.dtype) - 2)
    with k.forever():  # Long division, by digits small enough that each step is exact.
        left = rest.value
        k.leave_if(~k.any(defined & (left >= unit)))
        scaled = k.variable(unit)
        with k.forever():
            short = defined & (scaled.value * leap < left)
            k.leave_if(~k.any(short))
            scaled.value = k.select(short, scaled.value * leap, scaled.value)
        divisor = scaled.value
        less = k.fma(-k.rounded("trunc", left / divisor), divisor, left)
        rest.value = k.select(left >= divisor, k.select(less < 0, less + divisor, less), left)
    return k.select(defined, k.function("copysign", rest.value, a), np.nan)


def power(a: Reg, b: Reg) -> Reg:
    k = a.k
    if a.dtype.is_float:
        return maths.pow(a, b)
    a, b = k.alike(a, b)
    negative = b < 0
    result = k.variable(k.select(negative & k.abs(a).ne(1), k.constant(0, a.dtype), 1))
    square, bits = k.variable(a), k.variable(k.select(negative, b & 1, b))
    with k.forever():
        k.leave_if(~k.any(bits.value.ne(0)))
        result.value = k.select((bits.value & 1).ne(0), result.value * square.value, result.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
    return result.value


def _shift(a: Reg, count: Reg, shifted: Callable[[Reg, Reg], Reg]) -> Reg:
    k, last = a.k, a.dtype.bits - 1
    all_out = shifted(shifted(a, k.constant(last, a.dtype)), k.constant(1, a.dtype))
    return k.select((count & ~last).eq(0), shifted(a, count & last), all_out)


def _rounding(direction: Direction) -> Callable[[Reg], Reg]:
    return lambda x: x.k.rounded(direction, x)


OPERATIONS: dict[str, Operation] = {
    "abs": Operation(lambda x: x.k.abs(x)),
    "neg": Operation(operator.neg),
    "ceil": Operation(_rounding("ceil")),
    "floor": Operation(_rounding("floor")),
    "round_even": Operation(_rounding("roundeven")),
    "sqrt": Operation(lambda x: x.k.function("sqrt", x), 12),
    "exp": Operation(maths.exp, 12),
    "expm1": Operation(maths.expm1, 18),
    "log": Operation(maths.log, 28),
    "log1p": Operation(maths.log1p, 40),
    "tanh": Operation(maths.tanh, 24),
    "erf": Operation(maths.erf, 17),
    "logistic": Operation(maths.logistic, 16),
    "normal_cdf": Operation(gaussian.normal_cdf, 19),
    "sin": Operation(trigonometry.sin, 24),
    "cos": Operation(trigonometry.cos, 24),
    "tan": Operation(trigonometry.tan, 32),
    "atan": Operation(trigonometry.atan, 28),
    "add": Operation(operator.add),
    "sub": Operation(operator.sub),
    "mul": Operation(operator.mul),
    "div": Operation(divide, 8),
    "remainder": Operation(remainder, 40),
    "max": Operation(lambda a, b: a.k.max(a, b), 2),
    "min": Operation(lambda a, b: a.k.min(a, b), 2),
    "pow": Operation(power, 64),
    "bitwise_not": Operation(operator.invert),
    "bitwise_and": Operation(operator.and_),
    "bitwise_or": Operation(operator.or_),
    "bitwise_xor": Operation(operator.xor),
    "shift_left": Operation(lambda a, count: _shift(a, count, operator.lshift), 2),
    "shift_right": Operation(lambda a, count: _shift(a, count, operator.rshift), 2),
    "==": Operation(Reg.eq),
    "!=": Operation(Reg.ne),
    "<": Operation(operator.lt),
    "<=": Operation(operator.le),
    "select": Operation(lambda condition, a, b: a.k.select(condition, a, b)),
    "first": Operation(lambda result, effect: result, 0),
    # These two also take the data type of the result.
    "cast": Operation(Reg.to),
    "bit_cast": Operation(Reg.bits_as, 0),
}
