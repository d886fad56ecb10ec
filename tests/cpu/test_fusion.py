"""What the generic kernel maker fuses, what it keeps apart, and what it must not lose by fusing."""

import numpy as np
import pytest
from support.kernels import assert_agrees, assert_same, compiled, graph_of
from support.samples import floats

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Constant
from webnn.ops.indexing import IndexRule


def launches(function, *arrays, named=False):
    """The kernel of each step, once the results have been checked."""
    graph, feeds = graph_of(function, *arrays, named=named)
    executable = compiled(graph)
    assert_same(executable, graph, feeds)
    return [step.kernel for step in executable.program.steps]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.softmax(x * 2 + x, 2),
        lambda x: ops.softmax(x, 1),
        lambda x: ops.gelu(ops.layer_normalization(x, axes=[2])),
        lambda x: ops.reduce_log_sum_exp(ops.tanh(x), axes=[2]),
        lambda x: ops.arg_max(ops.sin(x), 2),
        lambda x: ops.exp(ops.pad(ops.transpose(ops.reverse(x)), [0, 1, 1], [2, 0, 1])),
    ],
)
def test_one_kernel(function, named):
    assert len(launches(function, floats(20, 30, 40), named=named)) == 1


def test_a_costly_operand_is_not_repeated_by_broadcasting():
    assert len(launches(lambda x, y: x * ops.erf(ops.exp(y)), floats(500, 200), floats(200))) == 2
    assert len(launches(lambda x, y: x * ops.erf(ops.exp(y)), floats(500, 200), floats(500, 1))) == 1


def test_a_costly_operand_is_not_repeated_by_overlapping_windows():
    def pooled(x, stride):
        options = {"window_dimensions": [3, 3], "strides": [stride, stride], "layout": "nhwc"}
        return ops.max_pool2d(ops.erf(ops.tanh(x)), **options)

    assert [len(launches(lambda x, s=s: pooled(x, s), floats(1, 42, 42, 16))) for s in (2, 3)] == [2, 1]


def test_a_value_that_two_kernels_need_is_computed_once():
    def both(x):
        shared = ops.exp(x)
        return [shared + x, ops.transpose(shared) * 2]

    assert len(launches(both, floats(8, 9))) == 3


def test_layers_that_differ_in_their_scales_share_code():
    first, second = launches(lambda x, y: [ops.exp(x * 0.123), ops.exp(y * 0.456)], floats(50), floats(50, seed=1))
    assert first == second


def test_a_long_chain_needs_no_deep_recursion():
    def chain(x):
        for _ in range(700):
            x = ops.abs(ops.reverse(x) - 1)
        return x

    assert_agrees(chain, np.arange(-500, 500, 37, dtype=np.int32))


def test_shifted_copies_do_not_multiply_without_bound():
    def stencils(x):
        for shift in (2**power for power in range(11)):
            size = x.shape[0] - shift
            x = ops.slice(x, [0], [size]) + ops.slice(x, [shift], [size])
        return x

    assert_agrees(stencils, np.arange(2100, dtype=np.int32))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, indices: ops.gather(x, indices, rule=IndexRule.WRAP),
        lambda x, indices: ops.slice(ops.gather(x, indices, rule=IndexRule.WRAP) + 1, [0], [2]),
        lambda x, indices: ops.gather(ops.expand(ops.reduce_sum(x), [5]), indices, rule=IndexRule.WRAP),
        lambda x, indices: ops.scatter_elements(x, indices, ops.cast(indices, x.dtype), rule=IndexRule.WRAP),
    ],
    ids=["plain", "unread", "makes no difference", "scatter"],
)
def test_a_bad_index_is_reported_however_it_is_fused(function):
    graph, feeds = graph_of(function, floats(5), np.arange(19) % 10 - 5)
    executable = compiled(graph)
    assert_same(executable, graph, feeds)
    feeds["x1"][17] = -6
    with pytest.raises(OperationError, match=r"index -6 is outside \[-5, 4\]"):
        executable.run(feeds)


def test_an_empty_axis_cannot_be_indexed():
    graph, _ = graph_of(lambda x, indices: ops.reduce_sum(ops.gather(x, indices)), floats(2), np.arange(3), named=True)
    executable = compiled(graph)
    assert_same(executable, graph, {"x0": floats(0), "x1": np.arange(0)})
    for index in 0, -7:
        with pytest.raises(OperationError, match=f"index {index} points into an empty axis"):
            executable.run({"x0": floats(0), "x1": np.array([index])})


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, indices: ops.gather(x, indices, rule=IndexRule.WRAP),
        lambda x, indices: ops.gather_nd(x, indices, rule=IndexRule.STRICT),
        lambda x, indices: ops.scatter_nd(x, indices, ops.gather_nd(x, indices), rule=IndexRule.WRAP),
    ],
    ids=["gather", "gather_nd", "scatter_nd"],
)
def test_a_bad_index_is_reported_though_its_slice_is_empty(function, named):
    graph, feeds = graph_of(function, floats(5, 0), np.array([[0], [4], [2]]), named=named)
    executable = compiled(graph)
    assert_same(executable, graph, feeds)
    feeds["x1"][1] = 5
    with pytest.raises(OperationError, match=r"index 5 is outside \[(-5|0), 4\]"):
        executable.run(feeds)


def test_constant_exponents_keep_the_special_values():
    x = np.array([-np.inf, -2, -0.0, 0, 0.5, 3, np.inf, np.nan], np.float32)
    assert_agrees(lambda x: [ops.pow(x, Constant.of(y, x.dtype)) for y in (-1, 0, 0.5, 1, 2, 3, 4, 5)], x)


def test_samples_from_an_axis_of_unknown_size_are_not_stored():
    def blended(x):
        places = ops.iota(x.shape[0])
        return ops.gather(x, places / 2, rule=IndexRule.VALID) + ops.gather(x, places / 3, rule=IndexRule.VALID)

    assert len(launches(blended, floats(20, 30), named=True)) == 1


def test_a_pool_is_finished_before_its_layout_changes():
    def pooled(x):
        window = {"window": [3], "strides": [1], "dilations": [1], "padding": [(1, 1)], "channels_last": True}
        return ops.transpose(ops.pool(x, kind="max", **window), permutation=(0, 2, 1))

    assert len(launches(pooled, floats(1, 600, 64))) == 2
