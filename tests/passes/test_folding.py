import itertools
import random

import numpy as np
import pytest
from support.rewriting import operator_names, optimized, tensor, trace, weights

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Builder, Constant, DataType, dims, rewrite
from webnn.ir.types import boolean, float16, float32, float64, int8, int32, int64, uint8
from webnn.ops.indexing import IndexRule
from webnn.passes import optimize
from webnn.passes.folding import FOLDING, known_dimensions
from webnn.reference import evaluate

n, m = dims.named("n"), dims.named("m")
SIZES = [{"n": a, "m": b} for a, b in itertools.product([0, 1, 2, 7, 10], [1, 3, 10])]


def ints(*values):
    return Constant.of(values, int64)


def shape_of(value):
    return ops.dimensions(value.shape, [value.rank])


def test_views_of_weights_share_their_memory():
    big = weights(600, 500)
    graph = optimized(lambda: ops.slice(ops.transpose(ops.reshape(big, [500, 600])), [1, 0], [9, 500]))
    assert np.shares_memory(graph.outputs["0"].array, big.array)


def test_narrow_weights_stay_narrow():
    narrow = weights(200, 100, dtype="float16")
    (cast,) = optimized(lambda: ops.transpose(ops.cast(narrow, float32))).nodes
    assert cast.operator is ops.cast
    assert np.shares_memory(cast["input"].array, narrow.array)


def test_constants_do_not_grow_without_limit():
    assert operator_names(optimize(trace(lambda: weights(2000, 1) * weights(2000)))) == ["mul"]
    assert operator_names(optimized(lambda: weights(20, 1) * weights(20))) == []


def test_a_setting_turns_folding_off(monkeypatch):
    monkeypatch.setenv("WEBNN_FOLD", "0")
    assert operator_names(optimized(lambda: ops.exp(weights(24)))) == ["exp"]


@pytest.mark.parametrize("taken", [False, True])
def test_a_bad_constant_index_fails_only_if_it_runs(taken):
    def model(flag):
        with Builder.active().region() as then:
            bad = ops.gather(weights(3), ints(3), rule=IndexRule.WRAP)
        return ops.if_else(flag, then=then.finish([bad]), otherwise=Builder().finish([weights(1)]))

    graph = optimize(trace(model, tensor(dtype="bool")))
    if taken:
        with pytest.raises(OperationError, match="index 3"):
            evaluate(graph, {"flag": True})
    else:
        assert evaluate(graph, {"flag": False})["0"] == weights(1).array


def test_pinning_a_size_settles_branches_and_requirements():
    def model(x, y):
        with Builder.active().region() as then:
            found = ops.non_zero(x + y)
        empty = Builder().finish([ints(0)])
        (chosen,) = ops.if_else(ops.dimensions([n], []) > 2, then=then.finish([found]), otherwise=empty)
        return ops.iota(chosen.shape[0]), x * y

    graph = rewrite(trace(model, tensor("n"), tensor("m")), FOLDING, "pin", {"n": 3, "m": 3})
    assert [node.operator.name for node in graph.nodes] == ["add", "non_zero", "iota", "mul"]
    assert evaluate(graph, {"x": [1, 0, 1], "y": [0, 0, 0]})["0"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda s: ops.concat([ops.gather(s, ints(-1)), ints(4)], 0), [m, 4]),
        (lambda s: ops.reduce_product(s) / 2, [n * m // 2]),
        (lambda s: ops.select(s.equals(-1), ints(1, 1), s), [n, m]),
        (lambda s: ops.cast(ops.cast(s, int32) * 2 + 1, int64), [2 * n + 1, 2 * m + 1]),
        (lambda s: ops.cast(ops.floor(ops.cast(s, float64) * 1.5), int64), [n * 3 // 2, m * 3 // 2]),
        (lambda s: ops.cast(ops.ceil(ops.cast(s, float64) / 7), int64), [(n + 6) // 7, (m + 6) // 7]),
        (lambda s: ops.cast(ops.ceil(ops.cast(s, float32) / 7), int64), None),
        (lambda s: ops.scatter_nd(s, ints(0), Constant.of(5, int64)), [5, m]),
        (lambda s: ops.cast(ops.floor(ops.cast(s, float32) * 0.7), int64), None),
        (lambda s: ops.cast(ops.cast(s, float16), int64), None),
        (lambda s: ops.cast(ops.cast(s * 100, int8), int64), None),
    ],
)
def test_shape_arithmetic_becomes_dimensions(formula, expected):
    graph = optimized(lambda x: formula(shape_of(x)), tensor("n", "m"), sizes=SIZES, tolerance=0)
    assert known_dimensions(graph.outputs["0"]) == expected


@pytest.mark.parametrize("highest", [2**24 - 1, 2**24 + 1])
def test_float32_is_followed_only_while_it_is_exact(highest):
    size = dims.named("n", high=highest)
    with Builder(FOLDING):
        halved = ops.cast(ops.ceil(ops.size_as(size, float32) / 2), int64)
    assert known_dimensions(halved) == ([(size + 1) // 2] if highest < 2**24 else None)


@pytest.mark.parametrize("seed", range(60))
def test_random_shape_arithmetic_keeps_its_value(seed):
    rng = random.Random(seed)
    dtype = rng.choice([int64, int32, float32])

    def number(*choices):
        return Constant.of(rng.choice(choices), dtype)

    steps = [ops.add, ops.sub, ops.mul, ops.min, ops.max, lambda a, b: ops.select(a < b, -a, ops.abs(b))]
    steps += [lambda a, b: a / number(2, 3, -2), lambda a, b: ops.remainder(a, number(2, 5))]
    steps += [lambda a, b: a * number(-1, 1.5, 0.7), lambda a, b: ops.cast(a.equals(b) | (a >= 2), dtype)]
    steps += [lambda a, b: ops.reverse(a), lambda a, b: ops.cast(ops.cast(a, int64), dtype)]

    def model(x):
        values = [ops.cast(shape_of(x), dtype), number(1, 3, -4)]
        for _ in range(6):
            values.append(rng.choice(steps)(rng.choice(values), rng.choice(values)))
        return values

    optimized(model, tensor("n", "m"), sizes=SIZES[::2], tolerance=0)
    for highest in 2**11 + 1, 2**23 + 1, 2**24 + 3:
        graph = trace(model, tensor(dims.named("n", high=highest), 0))
        feeds = {"x": np.empty((highest, 0), np.float32)}
        if dtype is float32:
            np.testing.assert_equal(evaluate(optimize(graph), feeds), evaluate(graph, feeds))


@pytest.mark.parametrize(
    ("formula", "left"),
    [
        (lambda x: ops.reshape(ops.reshape(x, [6 * n]), x.shape), []),
        (lambda x: ops.transpose(ops.transpose(x)), []),
        (lambda x: ops.transpose(x, permutation=[1, 0, 2]), ["reshape"]),
        (lambda x: ops.slice(ops.concat([-x, x], 0), [n, 0, 0], x.shape), []),
        (lambda x: ops.slice(ops.slice(x, [0, 0, 1], [n, 1, 5]), [0, 0, 1], [n, 1, 3], strides=[1, 1, 2]), ["slice"]),
        (lambda x: ops.reduce_max(x * 1 / 1 - 0, axes=[1], keep_dimensions=True), []),
        (lambda x: x + 0, ["add"]),
        (lambda x: x * 0, ["mul"]),
        (lambda x: ops.cast(ops.cast(x < 0, uint8), boolean), ["compare"]),
        (lambda x: ops.cast(ops.cast(x, float16), float32), ["cast", "cast"]),
        (lambda x: ops.select(~(x < 0) & Constant.of(True, boolean), x, x.like(2)), ["compare", "select"]),
    ],
)
def test_identities(formula, left):
    graph = optimized(formula, tensor("n", 1, 6), sizes=[{"n": 2}], special=[np.nan, np.inf, -0.0], tolerance=0)
    assert operator_names(graph) == left


def test_every_chain_of_two_casts_keeps_its_values():
    samples = np.array([0, 1, -1, 7, -8, 200, 257, 2049, -40000, 2**24 + 1, 2**31, 2**53 + 1, 0.3, np.inf])
    for source, middle in itertools.product(DataType, repeat=2):

        def model(x, middle=middle):
            return [ops.cast(ops.cast(x, middle), target) for target in DataType]

        graph = trace(model, tensor(len(samples), dtype=source))
        with np.errstate(all="ignore"):
            feeds = {"x": (samples if source.is_float else samples.astype(np.int64)).astype(source.numpy)}
        before, after = evaluate(graph, feeds), evaluate(rewrite(graph, FOLDING, "fold"), feeds)
        assert [a.tolist() for a in after.values()] == [b.tolist() for b in before.values()], (source, middle)


def test_a_condition_is_checked_once():
    graph = optimize(trace(lambda x: [ops.arg_max(x, 0), ops.arg_min(x, 0)], tensor("n")))
    assert [node.operator.name for node in graph.nodes] == ["require", "arg_max", "arg_min"]
