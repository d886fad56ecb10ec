"""`precision="int16"`: its error, its range, what NaN and infinity reach, and where float32 stays."""

import numpy as np
import pytest
from support.templates import (
    assert_agrees,
    compiled,
    every_instruction_set,
    graph_of,
    kernel_kinds,
    normal,
    weights,
)

from webnn import ops, reference
from webnn.compiler.isa import host_target
from webnn.ir import Constant
from webnn.ir.types import float32

ERROR = 3e-4
FEWEST_COLUMNS = host_target().tuning.vectors_worth_rounding * host_target().lanes(float32)


@pytest.fixture(autouse=True)
def _prepare(monkeypatch, request):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")
    parameters = getattr(request.node, "callspec", None)
    if not host_target(parameters and parameters.params.get("instruction_set")).gains_from("int16"):
        pytest.skip("int16 is no faster with this instruction set")


def convolve(x, filter, groups=1, stride=1):
    spatial = x.rank - 2
    window = {"strides": [stride] * spatial, "dilations": [1] * spatial, "padding": [(1, 1)] * spatial}
    return ops.convolution(x, Constant(filter), groups=groups, **window)


def results(graph, x, **options):
    """In int16, and from the reference."""
    executable = compiled(graph, precision="int16", **options)
    assert "RoundRows" in kernel_kinds(executable)
    with np.errstate(all="ignore"):
        return executable.run({"x": x})["0"], reference.evaluate(graph, {"x": x})["0"]


@every_instruction_set
@pytest.mark.parametrize("inner", [259, *(pytest.param(size, marks=pytest.mark.full) for size in (32, 33, 256, 1000))])
def test_matmul_for_any_number_of_rows(instruction_set, inner):
    graph = graph_of(lambda x: (ops.tanh(x) + 1) @ weights(inner, 70) + 1, x=["m", inner])
    rows = ({"m": m} for m in (0, 1, 7, 150))
    assert_agrees(graph, *rows, tolerance=ERROR, uses="RoundRows", precision="int16", instruction_set=instruction_set)


@pytest.mark.full
@every_instruction_set
@pytest.mark.parametrize(("channels", "groups", "taps"), [(32, 1, 3), (35, 2, 2), (300, 1, 3)])
def test_convolutions(instruction_set, channels, groups, taps):
    filter = normal(groups * 66, channels, taps, taps)
    graph = graph_of(lambda x: convolve(ops.relu(x), filter, groups, 2), x=[2, groups * channels, 5, 8])
    assert_agrees(graph, tolerance=ERROR, uses="RoundRows", precision="int16", instruction_set=instruction_set)


def test_it_is_used_only_on_request_and_siblings_share_their_input():
    graph = graph_of(lambda x: [x @ weights(64, 64, seed=seed) for seed in range(3)], x=[4, 64])
    assert "RoundRows" not in kernel_kinds(assert_agrees(graph))
    steps = assert_agrees(graph, tolerance=ERROR, precision="int16").program.steps
    assert [step.arithmetic[0] for step in steps[1:]] == ["int16"] * 3


def test_no_sum_leaves_int32_when_rows_are_parallel_to_columns():
    matrix = normal(256, 64)
    matrix[:, 0], matrix[:, 1], matrix[:, 2], matrix[:, 3] = 1, np.eye(256)[5], np.repeat([1, 0], [4, 252]), 1e-9
    matrix[:4, 3] = -1
    x = np.concatenate([matrix.T, -matrix.T])
    actual, expected = results(graph_of(lambda x: x @ Constant(matrix), x=list(x.shape)), x)
    norms = np.linalg.norm(x, axis=1, keepdims=True) * np.linalg.norm(matrix, axis=0)
    assert (np.abs(actual - expected) < ERROR * norms).all()


def test_each_row_and_column_keeps_its_accuracy_at_any_magnitude():
    x = normal(9, 64) * np.float32([1, 1e30, 0, 1e-30, 3e16, 5e16, 3e-14, 5e-14, 1e-37])[:, None]
    matrix = normal(64, 64) * np.float32([1, 1e5, 0, 100] * 16)
    actual, expected = results(graph_of(lambda x: x @ Constant(matrix), x=list(x.shape)), x)
    norms = np.linalg.norm(x.astype(np.float64), axis=1, keepdims=True) * np.linalg.norm(matrix, axis=0)
    assert (np.abs(actual - expected) <= ERROR / 4 * norms).all()


@every_instruction_set
def test_nan_and_infinity_come_out_as_in_float32(instruction_set):
    x, matrix = normal(8, 300), normal(300, 70)
    matrix[3, :2] = 0, 1e-20
    x[1, 3], x[2, 299], x[3, [4, 9]], x[4, [0, 200]], x[5, 7], x[6] = np.inf, -np.inf, np.inf, np.inf, np.nan, np.inf
    actual, expected = results(
        graph_of(lambda x: x @ Constant(matrix), x=list(x.shape)), x, instruction_set=instruction_set
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=ERROR * 50)


def test_a_value_reaches_only_its_own_windows_and_group():
    x, filter = normal(2, 64, 30), normal(128, 32, 3)
    graph = graph_of(lambda x: convolve(x, filter, groups=2), x=list(x.shape))
    executable = compiled(graph, precision="int16")
    clean = executable.run({"x": x})["0"].copy()
    x[0, 1, 0], x[0, 2, 10], x[0, 3:5, 20], x[1, 40, 29] = np.nan, 1e30, np.inf, -np.inf
    actual, expected = results(graph, x)
    is_reached = ~(np.abs(expected) < 1e6)
    np.testing.assert_array_equal(actual[~is_reached], clean[~is_reached])
    np.testing.assert_allclose(actual[is_reached], expected[is_reached], rtol=0, atol=ERROR * 4e30)


@pytest.mark.full
def test_threads_do_not_change_a_bit():
    graph, x = graph_of(lambda x: x @ weights(600, 200), x=[300, 600]), normal(300, 600)
    np.testing.assert_array_equal(*(results(graph, x, threads=threads)[0] for threads in (1, 3)))


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "weight", "reason"),
    [
        (4, 32, FEWEST_COLUMNS, 9e29, None),
        (3, 32, FEWEST_COLUMNS, 1, "rows"),
        (4, 16, 2 * FEWEST_COLUMNS, 1, None),
        (4, 15, 4 * FEWEST_COLUMNS, 1, "input channels"),
        (4, 31, 2 * FEWEST_COLUMNS - 1, 1, "output channels"),
        (4, 32, FEWEST_COLUMNS - 1, 1, "output channels"),
        (4, 32, FEWEST_COLUMNS, -2e30, "huge"),
        (4, 32, FEWEST_COLUMNS, np.nan, "not finite"),
    ],
)
def test_float32_stays_where_int16_would_not_serve_and_says_why(rows, inner, columns, weight, reason):
    matrix = normal(inner, columns)
    matrix[1, 2] = weight
    graph = graph_of(lambda x: x @ Constant(matrix), x=[rows, inner])
    program = assert_agrees(graph, tolerance=2e-6 if reason else ERROR, precision="int16").program
    assert program.steps[-1].arithmetic[0] == ("float32" if reason else "int16")
    assert reason is None or reason in program.choices[-1].declined["int16"]
