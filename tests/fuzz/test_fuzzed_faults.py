"""Faults that random graphs and damaged files once showed."""

import math
from fractions import Fraction

import numpy as np
import pytest
from support.templates import assert_agrees, compiled, every_instruction_set, graph_of, levels, normal, weights

from webnn import ops, passes, reference
from webnn.ir import Constant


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


@every_instruction_set
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_rows_that_may_be_rounded_to_bytes_keep_their_infinities(instruction_set, has_zero_points):
    operands = Constant(levels(45, 3, 16)), weights(45, 3), Constant(levels(45, 2)) if has_zero_points else None
    graph = graph_of(lambda x: ops.matmul_n_bits(x, *operands, bits=4, block_size=32, accuracy_level=4), x=["m", 96])
    executable, finite = compiled(graph, instruction_set=instruction_set), normal(9, 96)
    x = finite.copy()
    x[0, 3], x[2, [40, 41]], x[4, [0, 95]], x[8, 70] = np.inf, [np.inf, -np.inf], -np.inf, np.nan
    expected = executable.run({"x": finite})["0"].copy()
    expected[[0, 2, 4, 8]] = reference.evaluate(graph, {"x": x})["0"][[0, 2, 4, 8]]
    assert {np.inf, -np.inf} < set(expected[2])
    np.testing.assert_array_equal(executable.run({"x": x})["0"], expected)
    np.testing.assert_array_equal(executable.run({"x": x[2:3]})["0"], expected[2:3])


@pytest.mark.parametrize("options", [{"mode": "linear"}, {"mode": "linear", "antialias": True}, {"mode": "cubic"}])
def test_a_small_weight_of_a_resize_has_a_small_error(options):
    graph = graph_of(lambda x: ops.resize(x, axes=[0], sizes=[9002], coordinates="asymmetric", **options), x=[9001])
    x, rest = np.eye(1, 9001, dtype=np.float32)[0], Fraction(1, 9002)
    weight = rest
    if options["mode"] == "cubic":  # The first element also stands for the one before it.
        weight = rest * (2 - rest - Fraction(5, 4) * (1 - rest) ** 2) - Fraction(3, 4) * (1 - rest) * rest**2
    np.testing.assert_allclose(compiled(graph).run({"x": x})["0"][1], float(weight), rtol=5e-7)


def test_the_portable_gelu_keeps_its_tail_in_float64():
    graph, x = graph_of(lambda x: ops.gelu(x), x=("float64", [200])), np.linspace(-36, 4, 200)
    portable = passes.decompose(graph, keep=lambda node: False)
    expected = [each * math.erfc(-each / math.sqrt(2)) / 2 for each in x]
    np.testing.assert_allclose(reference.evaluate(portable, {"x": x})["0"], expected, rtol=1e-12)


def test_a_quantised_pool_of_an_empty_axis_gives_zeros():
    def pooled(x):
        real = ops.dequantize_linear(x, Constant(np.float32([[[0.5]]])), Constant(np.int8([[[-72]]])))
        return ops.pool(real, kind="max", window=[2], strides=[1], dilations=[1], padding=[(1, 1)])

    executable = compiled(graph_of(pooled, x=("int8", [1, 1, "n"])))
    assert executable.run({"x": np.zeros((1, 1, 0), np.int8)})["0"].tolist() == [[[0]]]


@pytest.mark.parametrize("instruction_set", [None, "portable"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [3, 10])
def test_unused_lanes_of_a_quotient_stay_out_of_its_sum(count, dtype, instruction_set):
    graph = graph_of(lambda a, b: ops.reduce_sum(a / b), a=(dtype, [count]), b=(dtype, [count]))
    x = np.arange(1, count + 1, dtype=dtype)
    assert compiled(graph, instruction_set=instruction_set).run({"a": 2 * x, "b": x})["0"] == 2 * count


@pytest.mark.parametrize(
    ("reduction", "expected"), [("add", 0b0111), ("max", 0b0111), ("mul", 0b0001), ("min", 0b0001)]
)
def test_a_scatter_of_truth_values_is_logical(reduction, expected):
    def scattered(x):
        updates = Constant(np.array([False, True, False, True]))
        return ops.scatter_elements(x, Constant(np.arange(4, dtype=np.int32)), updates, reduction=reduction)

    result = compiled(graph_of(scattered, x=("bool", [4]))).run({"x": np.array([False, False, True, True])})["0"]
    assert result.tolist() == [digit == "1" for digit in f"{expected:04b}"]


@pytest.mark.parametrize("distinct", [(1, 1), (7, 1)])
def test_a_broadcast_constant_is_spread_out_for_a_kernel_that_reads_rows(distinct):
    repeated = np.broadcast_to(np.arange(2, 2 + math.prod(distinct), dtype=np.float32).reshape(distinct), (7, 27))
    x = np.arange(27 * 40, dtype=np.float32).reshape(27, 40) % 5
    result = compiled(graph_of(lambda x: Constant(repeated) @ x, x=[27, 40])).run({"x": x})["0"]
    np.testing.assert_array_equal(result, repeated @ x)
