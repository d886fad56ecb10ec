"""Element-wise operators."""

import math

import numpy as np

from webnn import ops
from webnn.ir import Constant, DataType, Node, Value, copy
from webnn.ir.types import boolean, float32, int32, uint8
from webnn.ops.activations import gelu_logit
from webnn.passes.bounds import Bounds
from webnn.reference import evaluate_node

_SIGMOID_IS_ONE = 40  # Even in float64.


def expm1_from_exp(node: Node) -> Value:
    """Near 0, dividing by the logarithm of the rounded exponential cancels its rounding error."""
    x: Value = node["input"]
    power = ops.exp(x)
    near_zero = ops.select(power.equals(1), x, (power - 1) * (x / ops.log(power)))
    return ops.select(ops.abs(x) < 1, near_zero, power - 1)


def log1p_from_log(node: Node) -> Value:
    """Scales the logarithm by how much adding 1 has rounded the input."""
    x: Value = node["input"]
    total = x + 1
    corrected = ops.select(total.equals(1), x, ops.log(total) * (x / (total - 1)))
    return ops.select(ops.abs(x) < 1, corrected, ops.log(total))


def sigmoid_without_select(node: Node) -> Value:
    """For an engine whose selects cost more than many passes of arithmetic."""
    power = ops.exp(ops.clamp(node["input"], max_value=_SIGMOID_IS_ONE))
    return power / (power + 1)


def gelu_from_sigmoid(node: Node) -> Value | None:
    return node["input"] * ops.sigmoid(gelu_logit(node["input"])) if node["approximate"] else None


def elu_without_select(node: Node) -> Value:
    """exp(x) - 1 is tanh(x / 2) * (exp(x) + 1), which does not cancel."""
    negative = ops.clamp(node["input"], max_value=0)
    return ops.relu(node["input"]) + ops.tanh(negative * 0.5) * (ops.exp(negative) + 1) * float(node["alpha"])


def remainder_from_div(node: Node) -> Value | None:
    a, b = node.operands
    if not a.dtype.is_integer:
        return None
    rest = a - a / b * b
    return rest if isinstance(b, Constant) and b.array.all() else ops.select(b.equals(0), a.like(0), rest)


def unsigned_shift(node: Node) -> Value | None:
    a, count = node.operands
    if not a.dtype.is_signed:
        return None
    # Flipping the bits of a negative number before and after makes the shift bring in ones.
    sign = ops.select(a < 0, a.like(-1), a.like(0)) if node.operator is ops.shift_right else None
    unsigned = DataType(f"u{a.dtype}")
    (shifted,) = copy(node, a=ops.cast(a ^ sign if sign else a, unsigned), b=ops.cast(count, unsigned))
    return ops.cast(shifted, a.dtype) ^ sign if sign else ops.cast(shifted, a.dtype)


def integer_bit_cast(node: Node) -> Value | None:
    is_integer = node["input"].dtype.is_integer and node.output.dtype.is_integer
    return ops.cast(node["input"], node.output.dtype) if is_integer else None


def extreme_from_select(node: Node) -> Value | None:
    a, b = node.operands
    return None if a.dtype.is_float else ops.select(a > b if node.operator is ops.max else a < b, a, b)


def truth_from_compare(node: Node) -> Value | None:
    x: Value = node["input"]
    if node.output.dtype is not boolean:
        return None
    x = ops.cast(x, int32) if x.dtype.bits < 8 else x
    return ops.compare(x, x.like(0), relation="!=")


def converted_constant(node: Node) -> Value | None:
    """A cast of weights whose own type the back end lacks, done now."""
    return Constant(evaluate_node(node)[0], node["input"].name) if isinstance(node["input"], Constant) else None


def round_from_floor(node: Node) -> Value:
    x: Value = node["input"]
    below = ops.floor(x)
    is_odd = ops.floor(below * 0.5) < below * 0.5
    return ops.select((x - below > 0.5) | ((x - below).equals(0.5) & is_odd), below + 1, below)


def atan_from_series(node: Node) -> Value | None:
    """Two identities bring the argument under tan(pi / 8), where nine terms are exact to float32's last bit."""
    x: Value = node["input"]
    if x.dtype is not float32:
        return None
    size = ops.abs(x)
    is_far, is_near = size > math.tan(3 * math.pi / 8), size < math.tan(math.pi / 8)
    reduced = ops.select(is_far, -1 / size, ops.select(is_near, size, (size - 1) / (size + 1)))
    base = ops.select(is_far, x.like(math.pi / 2), ops.select(is_near, x.like(0), x.like(math.pi / 4)))
    series = x.like(0)
    for term in reversed(range(9)):
        series = series * (reduced * reduced) + (-1) ** term / (2 * term + 1)
    angle = base + reduced * series
    return ops.select(x < 0, -angle, angle)


def power_from_products(node: Node) -> Value | None:
    """An integer power, by squaring once for each bit that the exponent may have."""
    base, exponent = node.operands
    if base.dtype.is_float:
        return None
    lowest, highest = Bounds()(exponent).numeric()
    result, square, rest = base.like(1), base, exponent
    for _ in range(max(-lowest, highest).bit_length()):
        result = ops.select((rest / 2 * 2).equals(rest), result, result * square)
        rest = rest / 2
        square = ops.select(rest.equals(0), base.like(1), square)  # An unused square must not fail an overflow check.
        square = square * square
    if lowest < 0:
        result = ops.select((exponent >= 0) | base.equals(1) | base.equals(-1), result, base.like(0))
    return ops.expand(result, node.output.shape)


def unless_base_is_magnitude(node: Node) -> str | None:
    base = node["a"]
    is_magnitude = not (base.array < 0).any() if isinstance(base, Constant) else base.made_by(ops.abs)
    return None if is_magnitude else "its base may be negative"


def power_of_magnitude(node: Node) -> Value | None:
    base, exponent = node.operands
    if not base.dtype.is_float:
        return None
    power, half = ops.pow(ops.abs(base), exponent), exponent * 0.5
    is_whole = ops.floor(exponent).equals(exponent)
    signed = ops.select(is_whole & (ops.floor(half) < half), -power, power)
    return ops.select(base < 0, ops.select(is_whole | base.equals(-math.inf), signed, base.like(math.nan)), power)


def bits_from_division(node: Node) -> Value | None:
    """A constant shift to the right or a mask of low bits, which is how packed weights are taken apart."""
    a, b = node.operands
    if a.dtype is not uint8 or not isinstance(b, Constant):
        return None
    wide, numbers = ops.cast(a, int32), b.array.astype(np.int32)
    if node.operator is ops.shift_right:
        return ops.cast(wide / Constant(1 << np.minimum(numbers, 8)), uint8)
    return None if (numbers & numbers + 1).any() else ops.cast(ops.remainder(wide, Constant(numbers + 1)), uint8)
