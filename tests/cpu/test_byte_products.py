"""Products of bytes are exact, however near their int16 sums come to saturating."""

import numpy as np
import pytest
from support.templates import assert_agrees, compiled, every_instruction_set, graph_of, levels, normal

from webnn import ops, reference
from webnn.compiler.isa import foreign_target
from webnn.compiler.isa.x86 import X86, Avx2
from webnn.compiler.kernels.byte_tiles import multiplies_as_bytes
from webnn.compiler.kernels.formats import BytePairs
from webnn.ir import Constant

COLUMNS = [
    ([64, 0, 0, 0, 0, 64, 0, 0], 0),
    ([64, 0, 0, 0, 0, 65, 0, 0], 1),
    ([0, 0, -32, -32, 0, 0, -32, -32], 0),
    ([0, 0, -32, -32, 0, 0, -32, -33], 1),
    ([127, -128, 127, -128, 1, 0, 1, 0], 0),
    ([64, 64, -64, -64, 64, 64, -64, -64], 1),
    ([0, 0, 0, 0, 0, 0, 64, 65], 2),
    ([-128, -1, 0, 0, 0, 0, 0, 0], 2),
    ([-128] * 8, 2),
]
"""Eight terms of a column, and the passes that they need."""


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


@pytest.mark.parametrize(("column", "passes"), COLUMNS)
def test_the_passes_that_weights_need(column, passes):
    matrix = np.zeros((16, 4), np.int8)
    matrix[8:, 1] = column
    assert BytePairs.passes_needed(matrix, 2).tolist() == [[0, 0], [passes, 0]]


def test_weights_that_often_saturate_are_widened():
    weights, target = levels(40, 64, dtype=np.int8), foreign_target(Avx2, "linux")
    assert multiplies_as_bytes(target, weights // 2)
    assert not multiplies_as_bytes(target, weights)
    assert not multiplies_as_bytes(foreign_target(X86, "linux"), weights // 4)


@every_instruction_set
def test_the_worst_rows_for_weights_on_each_side_of_saturating(instruction_set):
    weights = levels(8 * len(COLUMNS) + 3, 45, dtype=np.int8) // 8
    for step, (column, _) in enumerate(COLUMNS):
        weights[8 * step : 8 * step + 8, 5 * step] = column
    graph = graph_of(lambda a: ops.matmul_integer(a, Constant(weights)), a=("uint8", ["m", len(weights)]))
    executable = compiled(graph, instruction_set=instruction_set)
    rows = np.concatenate([weights.T > 0, weights.T < 0]).astype(np.uint8) * 255
    for a in rows, rows[:1], levels(7, len(weights)):
        np.testing.assert_array_equal(executable.run({"a": a})["0"], a.astype(np.int32) @ weights)


@pytest.mark.full
@every_instruction_set
@pytest.mark.parametrize(("channels", "features", "groups"), [(3, 8, 1), (24, 37, 1), (14, 20, 2)])
def test_convolutions_with_small_weights(instruction_set, channels, features, groups):
    filter = levels(features, channels, 3, 3, dtype=np.int8) // 4
    filter[1, :2, 1, 1] = 127

    def convolve(x, zero):
        window = {"strides": [1, 2], "dilations": [1, 1], "padding": [(1, 1), (1, 0)], "groups": groups}
        return ops.convolution_integer(x, Constant(filter), zero, **window)

    graph = graph_of(convolve, x=("int8", [2, channels * groups, 5, 9]), zero=("int8", []))
    assert_agrees(graph, uses="Product", instruction_set=instruction_set)


@every_instruction_set
def test_dynamic_quantization_finds_the_ends_wherever_they_lie(instruction_set):
    graph = graph_of(lambda x: list(ops.dynamic_quantize_linear(x)), x=["n"])
    executable = compiled(graph, instruction_set=instruction_set)
    cases = [normal(0), np.zeros(5, np.float32), -np.abs(normal(70)), np.abs(normal(4096))]
    for position, value in (0, -9), (4095, 9), (4096, -9), (-1, 9), (5000, np.nan), (1, -np.nan), (2, -np.inf):
        cases.append(normal(9001))
        cases[-1][position] = value
    for x in cases:
        with np.errstate(all="ignore"):
            np.testing.assert_equal(dict(executable.run({"x": x})), dict(reference.evaluate(graph, {"x": x})))


@pytest.mark.full
@every_instruction_set
@pytest.mark.parametrize(("bits", "block", "has_zero_points"), [(4, 32, False), (2, 64, True)])
def test_unpacking_a_panel_for_many_rows_changes_no_bit(instruction_set, bits, block, has_zero_points):
    packed, scales = Constant(levels(45, 3, block * bits // 8)), Constant(normal(45, 3))
    zero_points = Constant(levels(45, 1)) if has_zero_points else None
    options = {"bits": bits, "block_size": block, "accuracy_level": 4}
    graph = graph_of(lambda x: ops.matmul_n_bits(x, packed, scales, zero_points, **options), x=["m", 3 * block])
    executable, x = compiled(graph, instruction_set=instruction_set), normal(14, 3 * block)
    x[1, 5] = np.inf
    in_pairs = np.concatenate([executable.run({"x": pair})["0"] for pair in np.split(x, 7)])
    for rows in range(3, 15):
        np.testing.assert_array_equal(executable.run({"x": x[:rows]})["0"], in_pairs[:rows])
