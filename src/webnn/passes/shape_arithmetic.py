"""Turns arithmetic on tensors of sizes into arithmetic on dimensions.

A small tensor whose elements follow from named dimensions has one normal form: `ops.dimensions`, cast to its data type
and, if it holds fractions, divided by another such tensor. Sizes are taken to fit in int32. A step in floats is
followed only if it cannot round, which a `Proof` decides.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, Constant, DataType, Dim, Node, Operator, Symbolic, Trait, Value, dims, operators_with, rule
from webnn.ir.types import boolean, float32, float64, int64
from webnn.reference.indexing import BadIndex
from webnn.reference.registry import IMPLEMENTATIONS

MAX_ELEMENTS = 2 * 32
"""Enough for the padding of a tensor of the highest rank."""
_MAX_TERMS = 64
_FINEST_FRACTION = 256
_LARGEST_WHOLE_FLOAT = 2**24
_EXACT_BELOW = {float32: 2**24, float64: 2**53}

Proof = Callable[[Dim, int], bool]
"""Whether the magnitude of a dimension is below a limit."""


@dataclass(frozen=True)
class Ratio:
    top: Dim
    bottom: Dim = 1
    """Never negative."""

    @property
    def is_exact(self) -> bool:
        """Whether a float holds this without rounding. Otherwise only the integers around it can be trusted."""
        return isinstance(self.bottom, int) and self.bottom.bit_count() == 1 and self.bottom <= _FINEST_FRACTION


class _Unknown(Exception):
    """The result is not a function of dimensions that the normal form can express."""


def known_dimensions(value: Value) -> list[Dim] | None:
    """The elements of an integer tensor in row-major order, if they are constants or follow from dimensions."""
    if value.dtype.is_float:
        return None
    if isinstance(value, Constant):
        return list(map(int, value.array.ravel().tolist()))
    return _symbolic(value)


def _symbolic(value: Value) -> list[Dim] | None:
    converted = value.made_by(ops.cast)
    node = (converted["input"] if converted else value).made_by(ops.dimensions)
    return list(node["values"]) if node and all(_fits(dim, value.dtype) for dim in node["values"]) else None


def _fits(dim: Dim, dtype: DataType) -> bool:
    if dtype.is_float:
        reach = _LARGEST_WHOLE_FLOAT
        return dtype in (float32, float64) and all(abs(c) <= reach for c in dims.terms_of(dim).values())
    low, high = dtype.limits
    if dtype.bits < 32 or not dtype.is_signed:
        return low <= dims.low(dim) and dims.high(dim) <= min(high, int64.limits[1])
    return all(low <= coefficient <= high for coefficient in dims.terms_of(dim).values())


def _from_number(number: float) -> Ratio:
    if not np.isfinite(number) or not (ratio := Ratio(*number.as_integer_ratio())).is_exact:
        raise _Unknown
    return ratio


def _check_exact(ratio: Ratio, dtype: DataType, is_below: Proof) -> Ratio:
    """`ratio`, if a float of `dtype` holds it; or, for a quotient, holds a number between the same two integers."""
    top = ratio.top
    if isinstance(top, Symbolic) and dtype.is_float:
        common = math.gcd(*top.terms.values())
        powers_of_two = common & -common if ratio.is_exact else 1
        if dtype not in _EXACT_BELOW or not is_below(top // powers_of_two, _EXACT_BELOW[dtype]):
            raise _Unknown
    return ratio


def _elements(value: Value, is_below: Proof) -> Array:
    """`value` as an array of `Ratio`."""
    if isinstance(value, Constant):
        ratios = list(map(_from_number, value.array.ravel().tolist()))
    elif (whole := _symbolic(value)) is not None:
        ratios = list(map(Ratio, whole))
    elif (
        value.dtype.is_float and (quotient := value.made_by(ops.div)) and not any(map(_is_quotient, quotient.operands))
    ):
        operands = (_elements(operand, is_below) for operand in quotient.operands)
        ratios = list(np.ravel(np.frompyfunc(_divide, 2, 1)(*operands)))
    else:
        raise _Unknown
    ratios = [_check_exact(ratio, value.dtype, is_below) for ratio in ratios]
    return np.array(ratios, object).reshape(tuple(dims.evaluate(size, {}) for size in value.shape))


def _is_quotient(value: Value) -> bool:
    return value.made_by(ops.div) is not None


def _tensor(ratios: Sequence[Ratio], like: Value) -> Value:
    def whole(values: Sequence[Dim]) -> Value:
        if not all(_fits(dim, like.dtype) and len(dims.terms_of(dim)) <= _MAX_TERMS for dim in values):
            raise _Unknown
        return ops.cast(ops.dimensions(values, [dims.evaluate(size, {}) for size in like.shape]), like.dtype)

    tops = whole([ratio.top for ratio in ratios])
    return tops if all(ratio.bottom == 1 for ratio in ratios) else tops / whole([ratio.bottom for ratio in ratios])


def _lowest_terms(top: Dim, bottom: Dim) -> Ratio:
    if isinstance(bottom, Symbolic):
        return Ratio(top, bottom)
    common = int(np.gcd.reduce(np.array([bottom, *dims.terms_of(top).values()], object)))
    return Ratio(top // common, bottom // common)


def _combining(function: Callable[[Dim, Dim], Dim]) -> Callable[[Ratio, Ratio], Ratio]:
    """Lifts a function that commutes with scaling, by bringing both ratios to one denominator."""
    return lambda a, b: _lowest_terms(function(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom)


def _multiply(a: Ratio, b: Ratio) -> Ratio:
    return _lowest_terms(a.top * b.top, a.bottom * b.bottom)


def _divide(a: Ratio, b: Ratio) -> Ratio:
    if b.top == 0 or not dims.at_most(0, b.top):
        raise _Unknown
    return _multiply(a, Ratio(b.bottom, b.top))


def _truncate(a: Ratio) -> Ratio:
    return Ratio(a.top if a.bottom == 1 else dims.maximum(a.top, 0) // a.bottom - dims.maximum(-a.top, 0) // a.bottom)


def _is_positive(dim: Dim) -> Dim:
    return dims.minimum(dims.maximum(dim, 0), 1)


def _is_not_zero(dim: Dim) -> Dim:
    return _is_positive(dim) + _is_positive(-dim)


def _compare(relation: str, a: Ratio, b: Ratio) -> Ratio:
    gap = b.top * a.bottom - a.top * b.bottom
    if relation in ("<", "<="):
        return Ratio(_is_positive(gap + (relation == "<=")))
    return Ratio(_is_not_zero(gap) if relation == "!=" else 1 - _is_not_zero(gap))


def _select(condition: Ratio, a: Ratio, b: Ratio) -> Ratio:
    return _combining(lambda x, y: y + condition.top * (x - y))(a, b)


_add, _subtract = _combining(lambda a, b: a + b), _combining(lambda a, b: a - b)
_maximum, _minimum = _combining(dims.maximum), _combining(dims.minimum)

_ARITHMETIC: dict[Operator[..., Any], Callable[..., Ratio]] = {
    ops.add: _add,
    ops.sub: _subtract,
    ops.mul: _multiply,
    ops.max: _maximum,
    ops.min: _minimum,
    ops.select: _select,
    ops.neg: lambda a: Ratio(-a.top, a.bottom),
    ops.abs: lambda a: Ratio(dims.maximum(a.top, -a.top), a.bottom),
    ops.remainder: lambda a, b: _subtract(a, _multiply(b, _truncate(_divide(a, b)))),
}
_LOGIC: dict[Operator[..., Any], Callable[..., Ratio]] = {
    ops.bitwise_and: _minimum,
    ops.bitwise_or: _maximum,
    ops.bitwise_xor: functools.partial(_compare, "!="),
    ops.bitwise_not: lambda a: Ratio(1 - a.top),
}
_ROUNDING: dict[Operator[..., Any], Callable[..., Ratio]] = {
    ops.floor: lambda a: Ratio(a.top // a.bottom),
    ops.ceil: lambda a: Ratio(dims.ceildiv(a.top, a.bottom)),
}
_REDUCTIONS: dict[Operator[..., Any], Callable[[Ratio, Ratio], Ratio]] = {
    ops.reduce_sum: _add,
    ops.reduce_product: _multiply,
    ops.reduce_max: _maximum,
    ops.reduce_min: _minimum,
}
_MOVEMENT = [each for each in operators_with(Trait.MOVEMENT | Trait.GATHER | Trait.SCATTER) if not each.decomposition]


def moved(node: Node, elements_of: Callable[[Value], Array]) -> Array:
    """Runs a movement operator on the positions of the elements, which may be any objects."""
    found = [Ratio(0)]

    def positions(value: Value) -> Array:
        elements = elements_of(value)
        found.extend(elements.flat)
        return np.arange(len(found) - elements.size, len(found)).reshape(elements.shape)

    arguments = dict(node.arguments)
    for name in node.operator.operands:
        if name != "indices":
            arguments[name] = list(map(positions, node[name])) if name == "inputs" else positions(node[name])
        elif isinstance(node[name], Constant) and arguments.get("reduction", "none") == "none":
            arguments[name] = node[name].array
        else:
            raise _Unknown
    return np.array(found, object).take(np.ravel(IMPLEMENTATIONS[node.operator](**arguments)))


def _element_function(node: Node, operands: Sequence[Array]) -> Callable[..., Ratio]:
    source, target = node.operands[0].dtype, node.output.dtype
    if node.operator in _ROUNDING:
        return _ROUNDING[node.operator]
    if node.operator is ops.cast and not target.is_float:
        return (lambda a: Ratio(_is_not_zero(a.top))) if target is boolean else _truncate
    if not all(ratio.is_exact for operand in operands for ratio in operand.flat):
        raise _Unknown
    if node.operator is ops.cast:
        return lambda a: a
    if node.operator is ops.compare:
        return functools.partial(_compare, node["relation"])
    if node.operator is ops.div:
        return _divide if source.is_float else lambda a, b: _truncate(_divide(a, b))
    if node.operator in _LOGIC and source is not boolean:
        raise _Unknown
    return (_ARITHMETIC | _LOGIC | _REDUCTIONS)[node.operator]


def _computed(node: Node, is_below: Proof) -> Array:
    operands = [_elements(operand, is_below) for operand in node.operands]
    function = _element_function(node, operands)
    if node.operator not in _REDUCTIONS:
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands))
    result = operands[0]
    if not result.size:
        raise _Unknown
    step = np.frompyfunc(lambda a, b: _check_exact(function(a, b), node.output.dtype, is_below), 2, 1)
    for axis in node["axes"]:
        result = step.reduce(result, axis, keepdims=True)
    return result


def _is_small(value: Value) -> bool:
    return all(isinstance(size, int) for size in value.shape) and dims.high(value.type.size) <= MAX_ELEMENTS


def _is_normal(node: Node) -> bool:
    if node.operator is ops.div and node.output.dtype.is_float:
        return not any(map(_is_quotient, node.operands))
    return node.operator is ops.cast and node["input"].made_by(ops.dimensions) is not None


def folded(node: Node, is_below: Proof) -> Value | None:
    if not all(map(_is_small, (node.output, *node.operands))) or _is_normal(node):
        return None
    if all(isinstance(operand, Constant) for operand in node.operands) or node.dimension_names():
        return None
    try:
        if node.operator in _MOVEMENT:
            ratios = list(moved(node, lambda value: _elements(value, is_below)).flat)
        else:
            ratios = list(_computed(node, is_below).flat)
        for ratio in ratios:
            if not ratio.is_exact:  # The normal form must round once, as the node does, and not its two parts too.
                _check_exact(Ratio(ratio.top), node.output.dtype, is_below)
                _check_exact(Ratio(ratio.bottom), node.output.dtype, is_below)
        return _tensor(ratios, node.output)
    except (_Unknown, BadIndex):
        return None


def is_always_below(size: Dim, limit: int) -> bool:
    return -limit < dims.low(size) and dims.high(size) < limit


FOLDED_OPERATORS: tuple[Operator[..., Any], ...] = (
    ops.cast,
    ops.compare,
    ops.div,
    *_ARITHMETIC,
    *_LOGIC,
    *_ROUNDING,
    *_REDUCTIONS,
    *_MOVEMENT,
)


@rule(*FOLDED_OPERATORS)
def fold_shape_arithmetic(node: Node) -> Value | None:
    return folded(node, is_always_below)
