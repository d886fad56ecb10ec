"""Rounding to bytes gives the same levels in its own kernel as in the operators that spell it out."""

import numpy as np
import pytest
from support.kernels import assert_agrees, assert_same, compiled, graph_of
from support.onnx_text import floats

from webnn import ops
from webnn.ops.quantization import quantized_rows, rounded_to_bytes

SETS = [None, pytest.param("portable", marks=pytest.mark.full)]


def descriptions(executable, feeds):
    return [step.description for step, _, _ in executable.trace(feeds, 1)[0]]


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("columns", [37, *(pytest.param(n, marks=pytest.mark.full) for n in (2, 96, 384))])
def test_rows(columns, instruction_set):
    x = floats(11, columns)
    x[0], x[1], x[2], x[3], x[4] = 0, np.abs(x[1]), -np.abs(x[2]), x[3] * 1e-36, x[4] * 1e30
    x[5, -1], x[6, 0], x[7, 0] = np.nan, np.inf, -np.inf
    graph, feeds = graph_of(lambda x: quantized_rows(x + 0.25 - 0.25, 1), x)
    executable = compiled(graph, instruction_set)
    assert descriptions(executable, feeds).count("quantize rows") == 1
    assert_same(executable, graph, feeds, tolerance=0)


@pytest.mark.full
@pytest.mark.parametrize(("rows", "axis", "named"), [(5, 0, False), (5, 1, True), (0, 1, False)])
def test_what_the_kernel_does_not_run_for(rows, axis, named):
    graph, feeds = graph_of(lambda x: quantized_rows(x, axis), floats(rows, 9), named=named)
    executable = compiled(graph)
    assert "quantize rows" not in descriptions(executable, feeds)
    assert_same(executable, graph, feeds, tolerance=0)


@pytest.mark.full
def test_the_range_of_one_tensor_applied_to_another():
    def function(x, y):
        _, width, zero_point = quantized_rows(x, 1)
        gain = 255 / width
        low = ops.min(ops.reduce_min(y, axes=[1], keep_dimensions=True), y.like(0))
        return (
            rounded_to_bytes(y * gain + zero_point),
            rounded_to_bytes(x * gain + zero_point, 3),
            rounded_to_bytes(x * gain + width),
            ops.round_even(-low * gain),
        )

    assert_agrees(function, floats(5, 9), floats(5, 9, seed=1), tolerance=0)


@pytest.mark.parametrize("instruction_set", SETS)
def test_ties_and_values_out_of_range(instruction_set):
    x = np.float32([*np.arange(-260, 260, 0.5), np.nan, np.inf, -np.inf, 1e30, -1e30, 0.49999997])
    assert_agrees(lambda x: [rounded_to_bytes(x, zero) for zero in (0, 37, 128)], x, instruction_set=instruction_set)
