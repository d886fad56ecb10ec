"""Graphs that almost match an identity, and whose values would change if it were applied."""

import numpy as np
import pytest
from support.rewriting import made_up_feeds, operator_names, tensor, trace

from webnn import ops
from webnn.ir import Constant, dims, rewrite
from webnn.ir.types import boolean, float32, int32
from webnn.passes.folding import FOLDING
from webnn.passes.nan import keep_nan
from webnn.reference import evaluate


def floats(*values):
    return Constant.of(values, float32)


def truths(*values):
    return Constant.of(values, boolean)


NEAR_MISSES = {
    "one factor is not 1": lambda x: x * floats(1, 1, 1, 1, 1, 2),
    "one zero has the other sign": lambda x: x + floats(-0.0, 0.0, 0.0, -0.0, -0.0, -0.0),
    "adding 0.0": lambda x: x + 0.0,
    "subtracting -0.0": lambda x: x - -0.0,
    "subtracting from 0": lambda x: 0 - x,
    "dividing 1": lambda x: 1 / x,
    "a power of 1": lambda x: ops.pow(x.like(1), x),
    "a neutral operand that broadcasts": lambda x: x * Constant.of(np.ones((3, 1, 1)), float32),
    "a transpose that moves data": lambda x: ops.transpose(x),
    "a reshape of equal rank": lambda x: ops.reshape(x, [6, 2]),
    "an expansion that repeats": lambda x: ops.expand(x, [2, 2, 6]),
    "a slice of a strided slice": lambda x: ops.slice(ops.slice(x, [0, 0], [2, 6], strides=[1, 2]), [0, 1], [2, 2]),
    "a slice over the end of a part": lambda x: ops.slice(ops.concat([x, -x], 1), [0, 1], [2, 6]),
    "a slice from before a part": lambda x: ops.slice(ops.concat([x, -x], 1), [0, 5], [2, 3]),
    "a part of one element": lambda x: ops.concat([x, ops.slice(x, [0, 0], [2, 1])], 1),
    "padding at the end alone": lambda x: ops.pad(x, [0, 0], [0, 1]),
    "one axis of two is 1": lambda x: ops.reduce_max(ops.reshape(x, [2, 1, 6]), axes=[1, 2]),
    "a reversal of 1 and more": lambda x: ops.reverse(ops.reshape(x, [2, 1, 6]), axes=[1, 2]),
    "a cast of a bit cast": lambda x: ops.cast(ops.bit_cast(x, int32), float32),
    "a negation of a complement": lambda x: -~ops.cast(x, int32),
    "and with an integer 1": lambda x: ops.cast(x * 9, int32) & 1,
    "or with truth": lambda x: (x < 0) | truths(True),
    "and with falsehood": lambda x: (x < 0) & truths(False),
    "and with mixed truth": lambda x: (x < 0) & truths(True, True, True, True, False, False),
    "a mixed condition": lambda x: ops.select(truths(True, True, True, True, True, False), x, -x),
    "a negated comparison with NaN": lambda x: ops.select(~(x < 0), x.like(1), x.like(2)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_keeps_every_bit(name):
    graph = trace(NEAR_MISSES[name], tensor(2, 6))
    feeds = made_up_feeds(graph, {}, special=[np.nan, -0.0, -0.0, np.inf, -1, -2])
    (wanted,), (got,) = (evaluate(each, feeds).values() for each in (graph, rewrite(graph, FOLDING, "fold")))
    assert (got.shape, got.tobytes()) == (wanted.shape, wanted.tobytes())


def test_a_slice_that_may_cross_into_another_part_reads_both():
    graph = trace(lambda x, y: ops.slice(ops.concat([x, y], 0), [0], [2]), tensor("n"), tensor(4))
    feeds = {"x": np.float32([7]), "y": np.float32([1, 2, 3, 4])}
    assert evaluate(rewrite(graph, FOLDING, "fold"), feeds)["0"].tolist() == [7, 1]


def test_different_requirements_both_stay():
    def model(x):
        for least in 1, 2, 2:
            ops.require(zero=dims.maximum(least - x.shape[0], 0), message="too short", shown=[])
        return x

    assert len(rewrite(trace(model, tensor("n")), FOLDING, "fold").nodes) == 2


@pytest.mark.parametrize(
    ("function", "dtype", "is_guarded"),
    [
        (lambda x: ops.reduce_max(x), "float32", True),
        (lambda x: ops.reduce_max(x), "int32", False),
        (lambda x: ops.reduce_min(x), "float32", False),
        (lambda x: ops.pool(x, kind="max", window=[2], strides=[1], dilations=[1], padding=[(0, 0)]), "float32", True),
        (lambda x: ops.pool(x, kind="sum", window=[2], strides=[1], dilations=[1], padding=[(0, 0)]), "float32", False),
    ],
)
def test_only_searches_that_can_lose_nan_are_guarded(function, dtype, is_guarded):
    graph = keep_nan(trace(function, tensor(1, 2, 4, dtype=dtype)), [ops.reduce_max, ops.pool])
    assert ("select" in operator_names(graph)) == is_guarded
