"""The corners of the core operators' definitions, with answers worked out by hand."""

import numpy as np
import pytest

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Builder, Constant, DataType, TensorType, dims
from webnn.ir.types import boolean, float32, int32, int64
from webnn.ops.indexing import IndexRule
from webnn.reference import evaluate

nan, inf = np.nan, np.inf


def run(operator, *arrays, **options):
    with Builder() as g:
        results = operator(*(Constant(a) if isinstance(a, np.ndarray) else a for a in arrays), **options)
    outputs = list(evaluate(g.finish(results if isinstance(results, tuple) else [results]), {}).values())
    return outputs if isinstance(results, tuple) else outputs[0]


@pytest.mark.parametrize(
    ("operator", "a", "b", "expected"),
    [
        (ops.div, [7, -7, 7, 5, -(2**31)], [2, 2, -2, 0, -1], [3, -3, -3, 0, -(2**31)]),
        (ops.remainder, [7, -7, 7, 5, -(2**31)], [2, 2, -2, 0, -1], [1, -1, 1, 0, 0]),
        (ops.pow, [2, 2, -1, -1, 1, 0, 2], [3, -1, -3, -2, -5, -1, 32], [8, 0, -1, 1, 1, 0, 0]),
        (ops.shift_left, [1, 1, 1], [31, 32, -1], [-(2**31), 0, 0]),
        (ops.shift_right, [-8, -8, 8, -8], [1, 32, 32, -1], [-4, -1, 0, -1]),
    ],
)
def test_integer_arithmetic(operator, a, b, expected):
    assert run(operator, np.int32(a), np.int32(b)).tolist() == expected


@pytest.mark.parametrize("source", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("target", [t for t in DataType if t.is_integer])
def test_floats_become_integers_by_saturating(source, target):
    floats = np.array([nan, -inf, -1e30, 2.75, 1e30, inf], DataType(source).numpy)
    low, high = target.limits
    assert run(ops.cast, floats, target).tolist() == [0, low, low, 2, high, high]


@pytest.mark.parametrize(
    ("rule", "indices", "expected"),
    [
        (IndexRule.CLAMP, [-1, -5, 5, -6, 2**31, 2**32 + 2, -(2**63)], [14, 10, 14, 10, 14, 14, 10]),
        (IndexRule.WRAP, [-1, -5, 4], [14, 10, 14]),
        (IndexRule.ZEROS, [-1, 5, -6], [14, 0, 0]),
        (IndexRule.WRAP, [0, -6], r"index -6 is outside \[-5, 4\]"),
        (IndexRule.STRICT, [0, -1], r"index -1 is outside \[0, 4\]"),
    ],
)
@pytest.mark.parametrize("operator", [ops.gather, ops.gather_elements, ops.gather_nd])
def test_index_rules(operator, rule, indices, expected):
    indices = np.int64(indices)[:, None] if operator is ops.gather_nd else np.int64(indices)
    if isinstance(expected, str):
        with pytest.raises(OperationError, match=expected):
            run(operator, np.arange(10, 15), indices, rule=rule)
    else:
        assert run(operator, np.arange(10, 15), indices, rule=rule).tolist() == expected


@pytest.mark.parametrize("rule", IndexRule)
def test_nothing_can_be_read_from_an_empty_axis(rule):
    with pytest.raises(OperationError, match="empty axis"):
        run(ops.gather, np.zeros(0), np.int64([0]), rule=rule)
    assert run(ops.gather, np.zeros(0), np.int64([]), rule=rule).shape == (0,)


@pytest.mark.parametrize(("reduction", "expected"), [("none", [1, 3]), ("add", [1, 9]), ("max", [1, 5])])
def test_duplicate_scatter_indices(reduction, expected):
    data, updates = np.int32([1, 1]), np.int32([5, 3])
    assert run(ops.scatter_elements, data, np.int32([1, -1]), updates, reduction=reduction).tolist() == expected
    assert run(ops.scatter_nd, data, np.int32([[1], [-1]]), updates, reduction=reduction).tolist() == expected
    assert run(ops.scatter_nd, data, np.int32([1]), np.array(7, np.int32)).tolist() == [1, 7]


def test_top_k_is_stable_and_puts_nan_first():
    data = np.float32([1, nan, 3, inf, 3, nan])
    assert run(ops.top_k, data, 5)[1].tolist() == [1, 5, 3, 2, 4]
    assert run(ops.top_k, data, 5, largest=False)[1].tolist() == [0, 2, 4, 3, 1]


def test_padding_does_not_count_in_a_pool():
    geometry = {"window": [2], "strides": [1], "dilations": [1], "padding": [(2, 0)]}
    data = np.float32([[[-2, -4]]])
    assert run(ops.pool, data, kind="average", **geometry).tolist() == [[[0, -2, -3]]]
    assert run(ops.pool, data, kind="max", **geometry).tolist() == [[[0, -2, -2]]]


def test_grouped_dilated_convolution():
    data, filter = np.float32([[[1, 2, 3], [4, 5, 6]]]), np.float32([[[1, 10]], [[100, 1]]])
    geometry = {"strides": [1], "dilations": [2], "padding": [(1, 0)], "groups": 2}
    assert run(ops.convolution, data, filter, np.float32([0, 1]), **geometry).tolist() == [[[20, 31], [6, 407]]]


def test_an_unproven_condition_is_checked_at_dispatch():
    with Builder() as g:
        a, b = (g.input(name, TensorType(float32, [dims.named(name)])) for name in "ab")
        graph = g.finish([a + b])
    assert evaluate(graph, {"a": [1, 2], "b": [1]})["0"].tolist() == [2, 3]
    with pytest.raises(TypeError, match="do not broadcast"):
        evaluate(graph, {"a": [1, 2], "b": [1, 2, 3]})


@pytest.mark.parametrize("trips", [0, 3])
def test_a_loop_grows_its_state_and_stacks_its_scans(trips):
    with Builder() as g:
        count, step = g.input("count", TensorType(int64, [])), g.input("step", TensorType(int32, [1]))
        with g.region() as body:
            iteration, state = body.input("i", count.type), body.input("state", TensorType(int32, [dims.fresh()]))
            results = [Constant.of(True, boolean), ops.concat([state, step], 0), iteration * 2]
        graph = g.finish(ops.loop(count, None, [Constant.of([0], int32)], body=body.finish(results)))
    grown, scanned = evaluate(graph, {"count": trips, "step": [7]}).values()
    assert (grown.tolist(), scanned.tolist()) == ([0] + [7] * trips, list(range(0, 2 * trips, 2)))
