"""Each pattern has matches and near misses, and `optimized` checks that the numbers stay the same."""

import math

import numpy as np
import pytest
from support.rewriting import made_up_feeds, operator_names, optimized, tensor, trace, weights
from support.templates import assert_agrees, kernel_kinds

from webnn import ops
from webnn.ir import Constant
from webnn.ir.types import float16, float32, int32
from webnn.passes import decompose, optimize
from webnn.reference import evaluate

SPECIAL = [np.nan, np.inf, -np.inf, -0.0]
SLOPE = math.sqrt(2 / math.pi)


def mean(x, axis=-1):
    return ops.reduce_mean(x, axes=[axis % x.rank], keep_dimensions=True)


def power(x, exponent):
    return ops.pow(x, x.like(exponent))


def standardized(x, variance_axis=-1):
    centred = x - mean(x)
    return centred / ops.sqrt(mean(power(centred, 2), variance_axis) + 1e-5)


def spelled_softmax(x):
    powers = ops.exp(x - ops.reduce_max(x, axes=[1], keep_dimensions=True))
    return powers / ops.reduce_sum(powers, axes=[1], keep_dimensions=True)


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        (lambda x: x * (ops.erf(x / 1.4142135) + 1) * 0.5, "gelu"),
        (lambda x: (1 + ops.erf(x * 0.70710678)) * (x / 2), "gelu"),
        (lambda x: 0.5 * x * (1 + ops.tanh(SLOPE * (x + 0.044715 * power(x, 3)))), "gelu"),
        (lambda x: x * (0.5 * (1 + ops.tanh(x * SLOPE * (1 + 0.044715 * x * x)))), "gelu"),
        (lambda x: x * ops.clamp(x + 3, min_value=0, max_value=6) / 6, "hard_swish"),
        (lambda x: ops.hard_sigmoid(x, alpha=0.16666667) * x, "hard_swish"),
        (spelled_softmax, "softmax"),
        (lambda x: weights(6, seed=1) + standardized(x) * weights(1, 6), "layer_normalization"),
        (lambda x: weights(6) * (x * (1 / ops.sqrt(mean(x * x) + 1e-6))), "rms_normalization"),
        (lambda x: x * power(mean(power(x, 2)) + 1e-6, -0.5), "rms_normalization"),
    ],
)
def test_formulas_are_recognised(formula, name):
    assert operator_names(optimized(formula, tensor("n", 6), sizes=[{"n": 6}], special=SPECIAL)) == [name]


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        (lambda x: x * (ops.erf(x / 1.41) + 1) * 0.5, "gelu"),
        (lambda x: x * (ops.erf(-x / 1.4142135) + 1) * 0.5, "gelu"),
        (lambda x: x * (ops.erf(x / 1.4142135) + Constant.of([[[1]]], float32)) * 0.5, "gelu"),
        (lambda x: (x * ((gate := ops.erf(x / 1.4142135)) + 1) * 0.5, gate), "gelu"),
        (lambda x: ops.hard_sigmoid(x) * x, "hard_swish"),
        (lambda x: ops.exp(x) / ops.reduce_sum(ops.exp(x), axes=[1], keep_dimensions=True), "softmax"),
        (lambda x: standardized(x, variance_axis=0), "layer_normalization"),
    ],
)
def test_near_misses_are_left(formula, name):
    assert name not in operator_names(optimized(formula, tensor(6, 6)))


def test_a_scale_along_another_axis_or_after_the_bias_stays_outside():
    for formula in lambda x: standardized(x) * weights(6, 1), lambda x: (standardized(x) + weights(6)) * weights(6):
        assert operator_names(optimized(formula, tensor(6, 6))) == ["layer_normalization", "mul"]


def swapped(x):
    return ops.transpose(x, permutation=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def softmax(x):
    return ops.softmax(x, x.rank - 1)


def guarded(x):
    return ops.select(ops.compare(x, x, relation="!="), x.like(0), x)


def batched(q, k, v, mask):
    flat_q, flat_k, flat_v = (ops.reshape(x, [x.shape[0] * 4, *x.shape[2:]]) for x in (q, k, v))
    scores = flat_q @ swapped(flat_k)
    masked = ops.reshape(scores, [*q.shape[:2], *scores.shape[1:]]) + mask
    return softmax(ops.reshape(masked, scores.shape)) @ flat_v


ATTENTIONS = {
    "scaled scores": lambda q, k, v, mask: softmax(q @ swapped(k) / 3 + mask) @ v,
    "scaled operands": lambda q, k, v, mask: guarded(softmax(mask + (q * 0.6) @ (swapped(k) * 0.5))) @ v,
    "no mask": lambda q, k, v, mask: softmax(q @ swapped(k * 0.2)) @ v,
    "selected": lambda q, k, v, mask: softmax(ops.select(mask < 0, q.like(-np.inf), q @ swapped(k))) @ v,
    "two masks": lambda q, k, v, mask: softmax(ops.select(mask < 0, q @ swapped(k), q.like(-3e38)) + mask) @ v,
    "lowest float16": lambda q, k, v, mask: softmax(ops.select(mask < 0, q.like(-65504), q @ swapped(k))) @ v,
    "mild fill and a sum": lambda q, k, v, mask: softmax(ops.select(mask < 0, q.like(-4), q @ swapped(k)) + mask) @ v,
    "batched": batched,
}
NOT_ATTENTIONS = {
    "other axis": lambda q, k, v, mask: ops.softmax(q @ swapped(k), 2) @ v,
    "scaled mask": lambda q, k, v, mask: softmax((q @ swapped(k) + mask) * 0.5) @ v,
    "fill of zero": lambda q, k, v, mask: softmax(ops.select(mask < 0, q.like(0), q @ swapped(k))) @ v,
    "varying fill": lambda q, k, v, mask: softmax(ops.select(mask < 0, mask, q @ swapped(k))) @ v,
    "scores wanted": lambda q, k, v, mask: (softmax(s := q @ swapped(k)) @ v, s),
    "guard of one": lambda q, k, v, mask: ops.where(ops.is_nan(p := softmax(q @ swapped(k))), p.like(1), p) @ v,
    "negative scale": lambda q, k, v, mask: softmax(q @ swapped(k) * -2) @ v,
    "reciprocal": lambda q, k, v, mask: softmax(2 / (q @ swapped(k))) @ v,
    "tiny scales": lambda q, k, v, mask: softmax(q @ swapped(k) * 1e-6 * 1e-6) @ v,
    "whole scores": lambda q, k, v, mask: softmax(ops.cast(ops.cast(q @ swapped(k), int32), float32)) @ v,
    "more values": lambda q, k, v, mask: softmax(q @ swapped(k)) @ ops.expand(v, [3, *v.shape]),
    "weights wanted": lambda q, k, v, mask: ((p := softmax(q @ swapped(k))) @ v, p),
}
OPERANDS = tensor("b", 4, "q", 8), tensor("b", 4, "k", 8), tensor("b", 4, "k", 5), tensor("b", 1, "q", "k")


@pytest.mark.parametrize("name", ATTENTIONS | NOT_ATTENTIONS)
def test_attention(name):
    sizes = [{"b": 2, "q": 3, "k": 7}, {"b": 1, "q": 1, "k": 1}]
    names = operator_names(optimized((ATTENTIONS | NOT_ATTENTIONS)[name], *OPERANDS, sizes=sizes))
    assert ("attention" in names, "matmul" in names) == (name in ATTENTIONS, name not in ATTENTIONS)


@pytest.mark.parametrize(("name", "expected"), [("scaled scores", np.nan), ("scaled operands", 0)])
def test_a_row_that_is_masked_throughout_gives_what_it_did(name, expected):
    graph = optimize(trace(ATTENTIONS[name], *OPERANDS))
    feeds = made_up_feeds(graph, {"b": 1, "q": 2, "k": 3})
    feeds["mask"][0, 0, 0] = -np.inf
    result = evaluate(graph, feeds)["0"]
    np.testing.assert_array_equal(result[0, :, 0], expected)
    assert np.isfinite(result[0, :, 1]).all()


@pytest.mark.parametrize("queries", [1, 6])
@pytest.mark.parametrize("name", ["selected", "two masks", "lowest float16"])
def test_a_mask_that_selects_hides_keys_that_are_not_finite(name, queries):
    graph = trace(ATTENTIONS[name], *OPERANDS)
    feeds = made_up_feeds(graph, {"b": 1, "q": queries, "k": 4})
    feeds["k"][:, :, 2:] = [[np.nan], [np.inf]]
    feeds["mask"][:] = [-1, -1, 1, 1] if name == "two masks" else [1, 1, -1, -1]
    expected = evaluate(graph, feeds)["0"]
    assert np.isfinite(expected).all()
    assert "Product" not in kernel_kinds(assert_agrees(graph, dict.fromkeys("bqk", 1), feeds=feeds))
    np.testing.assert_allclose(evaluate(decompose(optimize(graph), lambda _: False), feeds)["0"], expected, atol=1e-5)


def test_repeated_heads_and_casts_are_seen_through():
    def repeated(x):
        return ops.reshape(ops.expand(ops.reshape(x, [2, 2, 1, 5, 8]), [2, 2, 3, 5, 8]), [2, 6, 5, 8])

    def model(q, k, v):
        return ops.cast(softmax(ops.cast(q @ swapped(repeated(k)) / 4, float32)), float16) @ repeated(v)

    types = [tensor(2, heads, 5, 8, dtype="float16") for heads in (6, 2, 2)]
    assert operator_names(optimized(model, *types, tolerance=4e-3)) == ["attention"]


def convolved(x, layout="oihw"):
    shape = [{"o": 3, "i": 3, "h": 2, "w": 2}[letter] for letter in layout]
    return ops.conv2d(x, weights(*shape), padding=[1, 0, 0, 0], filter_layout=layout)


def normalized(x, axis):
    variance = Constant.of([1, 2, 3], float32)
    return ops.batch_normalization(x, weights(3), variance, scale=weights(3, seed=1), bias=weights(3), axis=axis)


@pytest.mark.parametrize(
    ("formula", "left"),
    [
        (lambda x: convolved(ops.pad(x, [0, 0, 1, 2], [0, 0, 0, 1])), ["conv2d"]),
        (lambda x: convolved(ops.pad(x, [0, 0, 1, 2], [0, 0, 0, 1], value=1)), ["pad", "conv2d"]),
        (lambda x: convolved(ops.pad(x, [1, 0, 0, 0], [0, 0, 0, 0])), ["pad", "conv2d"]),
        (lambda x: (convolved(x, "hwio") + weights(3, 1, 1)) * weights(1, 3, 1, 1) / 2 - 1, ["conv2d"]),
        (lambda x: convolved(x) + weights(3), ["conv2d", "add"]),
        (lambda x: convolved(x) * np.inf, ["conv2d", "mul"]),
        (lambda x: 1 - convolved(x), ["conv2d", "sub"]),
        (lambda x: ((y := convolved(x)) * 2, y), ["conv2d", "mul"]),
        (lambda x: normalized(convolved(x), 1), ["conv2d"]),
        (lambda x: normalized(convolved(x), 3), ["conv2d", "batch_normalization"]),
        (lambda x: power(x, 3), ["mul", "mul"]),
        (lambda x: power(x, 0.5), ["compare", "sqrt", "abs", "select"]),
        (lambda x: ops.transpose(ops.reshape(ops.transpose(x), [12, 6])), ["transpose", "reshape"]),
    ],
)
def test_simplifications(formula, left):
    assert operator_names(optimized(formula, tensor(2, 3, 3, 4), special=SPECIAL)) == left
