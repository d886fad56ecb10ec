"""The oracle of the random graphs reports each breach of the contract, and accepts plain float32 arithmetic."""

import numpy as np
import pytest
from support.error_bounds import disagreement
from support.random_graphs import Case
from support.templates import graph_of, normal, weights

from webnn import ops, reference
from webnn.ir import Constant


def verdict(graph, plant, **feeds):
    """What the oracle says of the reference's results, once `plant` has changed them."""
    expected, actual = reference.evaluate(graph, feeds), reference.evaluate(graph, feeds)
    plant(*actual.values())
    return disagreement(Case(graph, [feeds]), feeds, expected, actual)


def setting(index, number):
    def plant(result):
        result[index] = number

    return plant


@pytest.mark.parametrize("special", [np.nan, np.inf, 1e9])
def test_a_value_that_leaves_its_window_is_reported(special):
    graph, x = graph_of(lambda x: ops.conv2d(x, weights(4, 16, 3, 3)), x=[1, 16, 8, 8]), normal(1, 16, 8, 8)
    x[0, 0, 0, 0] = special

    def spread(y):
        y[0, 0, 0, 1] += special * 1e-8

    assert "0[0, 0, 0, 1]" in verdict(graph, spread, x=x)


def test_an_inexact_count_is_reported():
    graph = graph_of(lambda x: ops.conv2d(x, Constant(np.ones((1, 9, 3, 3), np.float32))), x=[1, 9, 3, 3])
    assert "not 81.0 ± 0" in verdict(graph, setting(..., 81 - 2**-17), x=np.ones((1, 9, 3, 3), np.float32))


def test_a_tensor_with_two_values_is_reported():
    graph = graph_of(lambda x: (z := x * x, z > 1), x=("float16", [1]))
    assert "does not follow" in verdict(graph, lambda z, is_above: is_above.fill(True), x=np.float16([1]))


@pytest.mark.parametrize("reduce", [ops.reduce_sum, ops.reduce_mean])
def test_a_drifting_sum_is_reported(reduce):
    graph, x = graph_of(lambda x: reduce(x, axes=[0]), x=[9000]), np.full(9000, 0.1, np.float32)
    chain = np.cumsum(x)[-1] / (1 if reduce is ops.reduce_sum else len(x))
    assert "1 differ" in verdict(graph, setting(..., chain), x=x)


def test_a_normalisation_may_round_its_mean_but_no_more():
    graph, x = graph_of(lambda x: ops.layer_normalization(x), x=[64, 2]), 8 + normal(64, 2) / 16
    centred = x - x.mean(axis=1, keepdims=True)
    plain = centred / np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + np.float32(1e-5))
    one_pass = centred / np.sqrt(np.abs(np.square(x).mean(axis=1) - np.square(x.mean(axis=1))) + 1e-5)[:, None]
    assert verdict(graph, setting(..., plain), x=x) is None
    assert verdict(graph, setting(..., one_pass), x=x)


@pytest.mark.parametrize(("gap", "is_reported"), [(50, True), (200, False)])
def test_an_infinite_value_becomes_nan_only_where_its_weight_underflows(gap, is_reported):
    graph = graph_of(lambda q, k, v: ops.attention(q, k, v), q=[1] * 4, k=[1, 1, 2, 1], v=[1, 1, 2, 1])
    key, value = np.float32([[0, gap], [np.inf, 1]]).reshape(2, 1, 1, 2, 1)
    assert bool(verdict(graph, setting(..., np.nan), q=np.ones([1] * 4, np.float32), k=key, v=value)) == is_reported


@pytest.mark.parametrize(("term", "is_reported"), [(1e38, True), (3e38, False)])
def test_a_sum_is_infinite_only_where_some_order_overflows(term, is_reported):
    graph, x = graph_of(lambda x: ops.reduce_sum(x, axes=[0]), x=[3]), np.float32([term, term, -term])
    assert bool(verdict(graph, setting(..., np.inf), x=x)) == is_reported


def test_arithmetic_may_read_float16_with_extra_range_but_a_comparison_may_not():
    x, inputs = np.float16([512]), {"x": ("float16", [1])}
    assert verdict(graph_of(lambda x: x * x / x, **inputs), setting(..., 512), x=x) is None
    assert verdict(graph_of(lambda x: ops.is_infinite(x * x), **inputs), setting(..., False), x=x)
