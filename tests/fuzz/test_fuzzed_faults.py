"""Faults that random graphs and damaged files once showed."""

import numpy as np
import pytest
from support.templates import assert_agrees, graph_of, weights

from webnn import ops


def test_a_cache_that_only_the_caller_reads_still_grows_in_place():
    graph = graph_of(lambda past, new: ops.concat([past, new], 2), past=[1, 2, "rows", 4], new=[1, 2, 3, 4])
    assert_agrees(graph, {"rows": 5}, cache_in_place=True, uses="ExtendCache")


def test_attention_with_no_features_averages_the_values():
    graph = graph_of(lambda q, k, v: ops.attention(q, k, v), q=[1, 1, 2, "d"], k=[1, 1, 3, "d"], v=[1, 1, 3, 4])
    assert_agrees(graph, {"d": 0})


def test_a_transposed_convolution_of_an_empty_axis_gives_its_bias():
    options = {"strides": [2, 2], "output_padding": [0, 1], "bias": weights(3)}
    graph = graph_of(lambda x: ops.conv_transpose2d(x, weights(1, 3, 3, 3), **options), x=[2, 1, 4, "width"])
    assert_agrees(graph, {"width": 0})


def test_interpolated_integers_saturate():
    graph = graph_of(lambda x: ops.resize(x, axes=[0], sizes=[4], mode="linear"), x=("int64", [2]))
    assert_agrees(graph, feeds={"x": np.full(2, 2**63 - 1)})


def test_a_scatter_cannot_reduce_four_bit_integers():
    with pytest.raises(TypeError, match="int4 has no arithmetic"):
        graph_of(lambda x, at: ops.scatter_elements(x, at, x, reduction="min"), x=("int4", [3]), at=("int32", [3]))


def test_wide_integers_are_interpolated_exactly():
    graph = graph_of(lambda x: ops.resize(x, axes=[0], sizes=[4], mode="linear"), x=("int32", [2]))
    assert_agrees(graph, feeds={"x": np.int32([2**30 + 1, 2**30 + 5])})
