"""A size of 0 that divides another means the same in a file as it does when only a run reveals it."""

import pytest
from support.templates import assert_agrees, graph_of

from webnn import ops
from webnn.ir.types import int8


def attend(whole, parts):
    return ops.attention(whole, parts, parts)


def quantize(whole, parts):
    return ops.quantize_linear(whole, parts, ops.cast(parts, int8))


@pytest.mark.parametrize("function", [attend, quantize])
def test_nothing_divides_into_no_parts(function):
    graph = graph_of(function, whole=[1, 0, 3, 8], parts=[1, 0, 3, 8])
    assert [output.shape for output in graph.outputs.values()] == [(1, 0, 3, 8)]
    assert_agrees(graph, {})


@pytest.mark.parametrize("function", [attend, quantize])
def test_named_sizes_may_be_zero(function):
    graph = graph_of(function, whole=[1, "m", 3, 8], parts=[1, "n", 3, 8])
    assert_agrees(graph, {"m": 4, "n": 2}, {"m": 0, "n": 0})


@pytest.mark.parametrize("function", [attend, quantize])
def test_something_does_not(function):
    with pytest.raises(TypeError, match=r"2 .* do not divide (among|into) 0"):
        graph_of(function, whole=[1, 2, 3, 8], parts=[1, 0, 3, 8])
