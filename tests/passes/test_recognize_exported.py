"""What an export to ONNX spells out comes back as the operator that it was."""

import math

import pytest
from support.rewriting import operator_names, optimized, tensor, trace

import webnn
from webnn import ops
from webnn.backends import exporting
from webnn.passes import optimize

POOL = {"kind": "max", "window": (2, 2), "strides": (1, 1), "dilations": (1, 1), "padding": ((0, 0), (0, 0))}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.gelu(x),
        lambda x: ops.gelu(x, approximate=True),
        lambda x: ops.sigmoid(x),
        lambda x: ops.reduce_max(x, axes=[1]),
        lambda x: ops.reduce_min(x, axes=[2, 3]),
        lambda x: ops.pool(x, **POOL),
        lambda x: ops.attention(x, x, x, softmax="plain"),
        lambda x: ops.attention(x, x, x, softmax="guarded"),
    ],
)
def test_round_trip(function, tmp_path):
    graph = trace(function, tensor(2, 3, 4, 5))
    exporting.export(exporting.Exported(graph), path := tmp_path / "model.onnx")
    again = optimize(webnn.load(path, webnn.create_context("reference")).graph)
    assert operator_names(again) == operator_names(graph)
    assert again.nodes[-1].options.get("softmax") == graph.nodes[-1].options.get("softmax")


@pytest.mark.parametrize(
    ("change", "is_dropped"), [({}, True), ({"axis": 0}, False), ({"fill": 0}, False), ({"other": True}, False)]
)
def test_only_a_true_guard_for_nan_is_dropped(change, is_dropped):
    def function(x, y):
        marked = y if change.get("other") else x
        marks = ops.cast(ops.compare(marked, marked, relation="!="), x.dtype)
        has_nan = ops.reduce_max(marks, axes=[change.get("axis", 1)]) > 0
        return ops.select(has_nan, x.like(change.get("fill", math.nan)), ops.reduce_max(x, axes=[1]))

    graph = optimized(function, tensor(3, 3), tensor(3, 3), special=[1, math.nan])
    assert ("select" not in operator_names(graph)) == is_dropped


@pytest.mark.parametrize(
    ("low", "high", "is_sigmoid"), [(None, 40, True), (None, 5, False), (None, 100, False), (-5, 40, False)]
)
def test_a_sigmoid_whose_clamp_matters_is_left(low, high, is_sigmoid):
    def function(x):
        power = ops.exp(ops.clamp(x, min_value=low, max_value=high))
        return power / (power + 1)

    graph = optimized(function, tensor(6), special=[-30, 30, 95, math.nan])
    assert (operator_names(graph) == ["sigmoid"]) == is_sigmoid
