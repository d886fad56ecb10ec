"""Arithmetic after a convolution moves into its weights only where that changes nothing but rounding."""

import numpy as np
import pytest
from support.templates import graph_of, normal

from webnn import ops, passes, reference
from webnn.ir import Constant


def by_channel(*numbers):
    return Constant(np.array(numbers, np.float32).reshape(-1, 1, 1))


def optimized(filter, then, bias=None):
    """The operators that are left, and the results before and after."""
    bias = None if bias is None else Constant(np.array(bias, np.float32))
    graph = graph_of(lambda x: then(ops.conv2d(x, Constant(filter), bias=bias)), x=[1, filter.shape[1], 4, 4])
    simpler, feeds = passes.optimize(graph), {"x": np.ones((1, filter.shape[1], 4, 4), np.float32)}
    (before,), (after,) = (reference.evaluate(each, feeds).values() for each in (graph, simpler))
    return [node.operator for node in simpler.nodes], before, after


@pytest.mark.parametrize(
    ("then", "is_folded"),
    [
        (lambda y: y * by_channel(0.3, -7), True),
        (lambda y: y / by_channel(0.3, 1e20) - by_channel(1, 2), True),
        (lambda y: y * by_channel(0.3, 0), False),
        (lambda y: y / by_channel(0.3, 0), False),
        (lambda y: y * by_channel(0.3, 1e-38), False),
        (lambda y: y * by_channel(0.3, 3e38), False),
        (lambda y: y * by_channel(0.3, 1e35), False),
        (lambda y: y + by_channel(0.3, np.inf), False),
    ],
)
def test_scales_fold_unless_they_leave_the_range(then, is_folded):
    operators, before, after = optimized(normal(2, 3, 3, 3), then, bias=[1, 1e5])
    assert (len(operators) == 1) == is_folded
    np.testing.assert_allclose(after, before, rtol=1e-5)


@pytest.mark.parametrize("filter", [np.ones((2, 7, 3, 3), np.float32), np.round(normal(2, 7, 3, 3) * 9)])
def test_a_count_over_its_total_is_exactly_one(filter):
    operators, _, after = optimized(filter, lambda y: y / by_channel(*filter.sum(axis=(1, 2, 3))))
    assert len(operators) == 2
    assert (after == 1).all()


def test_a_count_takes_one_bias_but_not_a_second():
    ones = np.ones((2, 1, 3, 3), np.float32)
    assert len(optimized(ones, lambda y: y + by_channel(0.1, 0.2))[0]) == 1
    operators, _, after = optimized(ones, lambda y: y + by_channel(1e-9, 1e-9), bias=[-9, -9])
    assert len(operators) == 2
    assert (after == np.float32(1e-9)).all()
