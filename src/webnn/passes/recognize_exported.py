"""Recognises what an export to ONNX spells out for ONNX Runtime's sake, so that the file runs as fast as its source."""

import math
from functools import cache

from webnn import ops
from webnn.ir import Builder, Declined, Node, Value, rule
from webnn.ir.patterns import Capture, Pattern, Scalar, call, match, rewrites, scalar_of
from webnn.ir.types import float32
from webnn.ops.activations import TAIL_START
from webnn.ops.normal_tail import KNEE, ratio_polynomial

X, AXES = Capture("x"), Capture("axes")

_IS_NAN = call(ops.compare, X, X, relation="!=") | call(ops.bitwise_not, call(ops.compare, X, X, relation="=="))
_MARKS = call(ops.cast, _IS_NAN)
_SIGMOID_IS_ONE, _EXP_IS_FINITE = 18, 88  # In float32, from the first on and up to the second.


@rule(ops.select)
def drop_guard_for_nan(node: Node) -> Value | None:
    """Undoes `keep_nan`: a search for the largest or smallest element gives NaN by itself."""
    condition, nan, result = node.operands
    search, test = result.made_by(ops.reduce_max, ops.reduce_min, ops.pool), condition.made_by(ops.compare)
    if not search or not test or test["relation"] != "<" or not math.isnan(scalar_of(nan) or 0):
        return None
    is_min = search.operator is ops.reduce_min
    found, zero = test.operands if is_min else test.operands[::-1]
    twin = found.made_by(search.operator)
    if not twin or twin.options != search.options or twin.options.get("kind", "max") != "max" or scalar_of(zero) != 0:
        return None
    marks = match(call(ops.neg, _MARKS) if is_min else _MARKS, twin["input"])
    return result if marks and marks["x"] is search["input"] and result.shape == node.output.shape else None


_PEAK = call(ops.reduce_max, X, axes=AXES, keep_dimensions=True)
_IS_BLIND = call(ops.compare, _PEAK, -math.inf, relation="==")
_POWERS = call(ops.exp, X - call(ops.select, _IS_BLIND, 0, _PEAK))
_TOTAL = call(ops.reduce_sum, _POWERS, axes=AXES, keep_dimensions=True)
_WEIGHTS = _POWERS / call(ops.select, _IS_BLIND, 1, _TOTAL)


def _softmax(x: Value, axes: tuple[int, ...]) -> Value:
    Builder.active().readers[x] -= 1  # One node takes the place of two, and attention looks for a sole reader.
    return ops.softmax(x, axes[0])


@rewrites(_POWERS / _TOTAL)
def softmax_of_attention(x: Value, axes: tuple[int, ...]) -> Value | Declined:
    return _softmax(x, axes) if len(axes) == 1 else Declined("it runs along several axes")


@rewrites(call(ops.select, call(ops.compare, _WEIGHTS, _WEIGHTS, relation="=="), _WEIGHTS, 0))
def guarded_softmax_of_attention(x: Value, axes: tuple[int, ...]) -> Value | Declined:
    if len(axes) != 1:
        return Declined("it runs along several axes")
    weights = _softmax(x, axes)
    return ops.select(ops.compare(weights, weights, relation="!="), weights.like(0), weights)


_IS_IN_TAIL = call(ops.compare, X, TAIL_START, relation="<")


@cache
def _spelled_gelu() -> Pattern:
    """Made on demand, since fitting its polynomial takes milliseconds."""
    inverse = 1 / call(ops.sub, KNEE, X)
    position, (*rest, highest) = call(ops.sub, -KNEE, X) * inverse, ratio_polynomial(float32)
    series: Pattern = Scalar(highest)
    for coefficient in reversed(rest):
        series = series * position + coefficient
    tail = call(ops.exp, X * X * -0.5) * (series * inverse * X)
    body = X * (call(ops.erf, X * math.sqrt(0.5)) * 0.5 + 0.5)
    return call(ops.select, _IS_IN_TAIL, tail, body)


@rule(ops.select)
def gelu_with_its_tail(node: Node) -> Value | None:
    if not match(_IS_IN_TAIL, node.operands[0]) or not (found := match(_spelled_gelu(), node.output)):
        return None
    return ops.gelu(found["x"]) if node.output.dtype is float32 else None


_POWER = call(ops.exp, call(ops.clamp, X, min_value=Capture("low"), max_value=Capture("high")))


@rewrites(_POWER / (_POWER + 1))
def sigmoid_from_a_power(x: Value, low: float | None, high: float | None) -> Value | Declined:
    is_harmless = low in (None, -math.inf) and high is not None and _SIGMOID_IS_ONE <= high <= _EXP_IS_FINITE
    if x.dtype is not float32 or not is_harmless:
        return Declined("the clamp changes the result")
    return ops.sigmoid(x)


_SLOPE = 2 * math.sqrt(2 / math.pi)


@rewrites(X * call(ops.sigmoid, X * (X * X * (0.044715 * _SLOPE) + _SLOPE)))
def gelu_from_a_sigmoid(x: Value) -> Value:
    return ops.gelu(x, approximate=True)


EXPORTED = (
    drop_guard_for_nan, softmax_of_attention, guarded_softmax_of_attention, gelu_with_its_tail, sigmoid_from_a_power,
    gelu_from_a_sigmoid,
)  # fmt: skip
