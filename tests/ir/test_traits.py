"""The traits that definitions state hold for the reference implementations."""

import numpy as np
import pytest

from webnn.ir import Builder, Constant, Trait, operators_with
from webnn.ir.types import float32
from webnn.reference import evaluate_node


def of_floats(traits):
    """Those that need nothing but float operands."""
    return [
        operator
        for operator in operators_with(traits)
        if all(float32 in operand.types for operand in operator.operands.values())
        and all(name in operator.operands or p.default is not p.empty for name, p in operator.parameters.items())
    ]


def result(operator, arrays):
    with Builder():
        return evaluate_node(operator(*map(Constant, arrays)).node)[0]


def operands(operator):
    return list(np.random.default_rng(0).normal(0, 3, (len(operator.operands), 4, 16)).astype(np.float32))


@pytest.mark.parametrize("operator", of_floats(Trait.ELEMENTWISE), ids=str)
def test_an_elementwise_operator_ignores_position(operator):
    arrays, order = operands(operator), np.random.default_rng(1).permutation(64).reshape(4, 16)
    shuffled = result(operator, [array.ravel()[order] for array in arrays])
    np.testing.assert_array_equal(shuffled, result(operator, arrays).ravel()[order])


@pytest.mark.parametrize("operator", of_floats(Trait.COMMUTATIVE), ids=str)
def test_a_commutative_operator_ignores_order(operator):
    a, b = operands(operator)
    np.testing.assert_array_equal(result(operator, [a, b]), result(operator, [b, a]))


@pytest.mark.parametrize("operator", of_floats(Trait.EXACT), ids=str)
def test_an_exact_operator_needs_no_rounding(operator):
    wide = result(operator, [array.astype(np.float16).astype(np.float32) for array in operands(operator)])
    np.testing.assert_array_equal(wide, wide.astype(np.float16))
