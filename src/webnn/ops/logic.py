"""WebNN's comparisons and logic, whose truth values are uint8. Anything but 0 is true."""

import math
from collections.abc import Callable

from webnn.ir import Checker, DataType, Operator, TensorType, Trait, Value, operator, same_as
from webnn.ir.types import ANY, NUMBERS, uint8
from webnn.ops import elementwise
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, compare, select

_TRUTH = frozenset({uint8})


def _predicate(
    name: str, types: frozenset[DataType], doc: str, holds: Callable[[Value, Value], Value]
) -> Operator[[Value, Value], Value]:
    def rule(check: Checker, a: Value, b: Value) -> TensorType:
        return TensorType(uint8, check.broadcast(a.shape, b.shape))

    rule.__name__, rule.__doc__ = name, doc
    defined = operator(a=types, b=same_as("a"), traits=Trait.ELEMENTWISE | Trait.DISCONTINUOUS)(rule)
    decomposes(defined)(lambda a, b: cast(holds(a, b), uint8))
    return defined


def _differs(a: Value, b: Value) -> Value:
    return compare(a, b, relation="!=")


def _is_true(a: Value) -> Value:
    return _differs(a, a.like(0))


equal = _predicate("equal", NUMBERS, "1 where `a == b`.", Value.equals)
not_equal = _predicate("not_equal", NUMBERS, "1 where `a != b`, which holds for NaN.", _differs)
greater = _predicate("greater", NUMBERS, "1 where `a > b`.", lambda a, b: a > b)
greater_or_equal = _predicate("greater_or_equal", NUMBERS, "1 where `a >= b`.", lambda a, b: a >= b)
lesser = _predicate("lesser", NUMBERS, "1 where `a < b`.", lambda a, b: a < b)
lesser_or_equal = _predicate("lesser_or_equal", NUMBERS, "1 where `a <= b`.", lambda a, b: a <= b)
logical_and = _predicate("logical_and", _TRUTH, "1 where neither is 0.", lambda a, b: _is_true(a) & _is_true(b))
logical_or = _predicate("logical_or", _TRUTH, "1 where either is not 0.", lambda a, b: _is_true(a) | _is_true(b))
logical_xor = _predicate("logical_xor", _TRUTH, "1 where just one is 0.", lambda a, b: _is_true(a) ^ _is_true(b))


@operator(a=_TRUTH, traits=Trait.ELEMENTWISE)
def logical_not(check: Checker, a: Value) -> TensorType:
    """1 where `a` is 0."""
    return a.type


@operator(a=NUMBERS, traits=Trait.ELEMENTWISE | Trait.DISCONTINUOUS)
def is_nan(check: Checker, a: Value) -> TensorType:
    """1 where `a` is NaN."""
    return TensorType(uint8, a.shape)


@operator(a=NUMBERS, traits=Trait.ELEMENTWISE | Trait.DISCONTINUOUS)
def is_infinite(check: Checker, a: Value) -> TensorType:
    """1 where `a` is either infinity."""
    return TensorType(uint8, a.shape)


@operator(condition=_TRUTH, true_value=ANY, false_value=same_as("true_value"), traits=Trait.ELEMENTWISE | Trait.EXACT)
def where(check: Checker, condition: Value, true_value: Value, false_value: Value) -> TensorType:
    """`false_value` where `condition` is 0, and `true_value` elsewhere."""
    return TensorType(true_value.dtype, check.broadcast(condition.shape, true_value.shape, false_value.shape))


@decomposes(logical_not)
def _logical_not(a: Value) -> Value:
    return cast(a.equals(0), uint8)


@decomposes(is_nan)
def _is_nan(a: Value) -> Value:
    return cast(_differs(a, a), uint8)


@decomposes(is_infinite)
def _is_infinite(a: Value) -> Value:
    return cast(elementwise.abs(a).equals(math.inf) if a.dtype.is_float else _differs(a, a), uint8)


@decomposes(where)
def _where(condition: Value, true_value: Value, false_value: Value) -> Value:
    return select(_is_true(condition), true_value, false_value)
