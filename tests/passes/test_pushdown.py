"""Slices and gathers move toward the inputs, and change no result and no error."""

import numpy as np
import pytest
from support.kernels import assert_same, compiled, graph_of

from webnn import ops, reference
from webnn.errors import BadIndexError
from webnn.ir import Builder, Constant, dims
from webnn.ir.types import float32, int8, int64
from webnn.ir.verifier import verify
from webnn.ops import IndexRule
from webnn.passes.pushdown import push_selections

RNG = np.random.default_rng(0)
X = RNG.standard_normal((3, 11, 8)).astype(np.float32)
INDICES = np.array([4, -1, 0])


def weights(*shape):
    return Constant(RNG.standard_normal(shape).astype(np.float32) / 3)


def features(x):
    """Fixes the last size, which `named` has named."""
    return ops.slice_axis(x, 2, 0, 8)


def block(x, **options):
    batch, length, _ = x.shape

    def heads(value):
        return ops.transpose(ops.reshape(value, (batch, length, 2, 4)), permutation=(0, 2, 1, 3))

    angles = ops.along(ops.cast(ops.iota(length), float32), 0, 2) * weights(2)
    query, key, value = (heads(x @ weights(8, 8)) for _ in range(3))
    mask = ops.along(ops.cast(ops.iota(length), float32), 0, 2) * ops.cast(ops.iota(length), float32) / 50
    mixed = ops.attention(ops.rotary_embedding(query, ops.cos(angles), ops.sin(angles)), key, value, mask, **options)
    x = ops.layer_normalization(x + ops.reshape(ops.transpose(mixed, permutation=(0, 2, 1, 3)), x.shape), axes=[2])
    hidden = ops.gelu(ops.gemm(ops.reshape(x, (batch * length, 8)), weights(8, 16), c=weights(16)))
    return x + ops.reshape(hidden @ weights(16, 8), x.shape)


def first(y, indices):
    return ops.gather(y, Constant.of(0, int64), axis=1, rule=IndexRule.WRAP)


def last(y, indices):
    return ops.slice_axis(y, 1, dims.maximum(y.shape[1] - 1, 0), dims.minimum(y.shape[1], 1))


def computed(y, indices):
    return ops.gather(y, ops.reduce_min(indices), axis=1, rule=IndexRule.WRAP)


def strided(y, indices):
    return ops.slice(y, (0, 1, 2), (y.shape[0], y.shape[1] - 1, 5), strides=(1, 3, 1))


def flattened(y, indices):
    return ops.gather(ops.reshape(y, (y.shape[0] * y.shape[1], 8)), indices, rule=IndexRule.WRAP)


def points(y, indices):
    pairs = ops.concat([ops.along(column, 0, 2) for column in (ops.iota(y.shape[0]), indices)], 1)
    return ops.gather_nd(y, pairs, rule=IndexRule.WRAP)


def elements(y, indices):
    return ops.gather_elements(y, ops.expand(ops.along(indices, 0, 3), (y.shape[0], 1, 8)), axis=1, rule=IndexRule.WRAP)


def pushed(function, *arrays, named=False, **options):
    graph, feeds = graph_of(function, *arrays, named=named)
    verify(after := push_selections(graph, **options))
    for name, expected in reference.evaluate(graph, feeds).items():
        np.testing.assert_allclose(reference.evaluate(after, feeds)[name], expected, atol=1e-5)
    return graph, after, feeds


def whole(graph, *operators):
    """How many nodes of these operators compute all 11 positions."""
    sizes = {"n3": 3, "n11": 11, "n8": 8}
    return sum(dims.evaluate(n.output.type.size, sizes) % 11 == 0 for n in graph.nodes if n.operator in operators)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("read", [first, last, computed, strided, flattened, points, elements])
def test_only_keys_and_values_stay_whole(read, named):
    _, after, _ = pushed(lambda x, indices: read(block(features(x)), indices), X, INDICES, named=named)
    differs_by_sample = read in (flattened, points, elements)
    assert whole(after, ops.matmul, ops.gemm, ops.attention) == (4 if differs_by_sample else 2)


@pytest.mark.parametrize("read", [first, last, computed, flattened, points, elements])
@pytest.mark.parametrize("options", [{"causal": True}, {"window": 2, "query_offsets": Constant(np.array([-1]))}])
def test_a_query_keeps_its_position(read, options):
    _, after, _ = pushed(lambda x, indices: read(block(x, **options), indices), X[:1], INDICES[:1])
    assert whole(after, ops.matmul, ops.gemm, ops.attention) == 2


def test_queries_that_are_not_consecutive_keep_their_causal_attention_whole():
    _, after, _ = pushed(lambda x: strided(block(x, causal=True), None), X)
    assert (whole(after, ops.attention), whole(after, ops.gemm)) == (1, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda y: [first(y, None), y],
        lambda y: [first(y, None), last(y, None)],
        lambda y: first(ops.relu(y) + ops.reduce_mean(y, axes=[1], keep_dimensions=True), None),
        lambda y: first(ops.softmax(y, 1), None),
        lambda y: first(ops.cumulative_sum(y, 1), None),
        lambda y: first(ops.concat([y, y], 1), None),
        lambda y: first(ops.slice_axis(y, 1, 1, 10), None),
        lambda y: ops.slice_axis(y, 2, 0, 1),
        lambda y: ops.slice_axis(y, 1, 1, 10),
        lambda y: ops.gather(y, Constant(np.zeros(30, np.int64)), axis=1),
        lambda y: ops.gather(y + 1, Constant.of(99, int64), axis=1, rule=IndexRule.ZEROS),
        lambda y: ops.gather_elements(y, Constant(RNG.integers(0, 11, (3, 1, 8))), axis=1),
    ],
)
def test_what_is_needed_whole_or_saves_little_stays(function):
    graph, after, _ = pushed(lambda x: function(x @ weights(8, 8)), X)
    assert after is graph


def test_nothing_comes_between_shared_integers_and_their_product():
    def function(x):
        scale, zero = Constant(np.full((1, 1, 1), 0.1, np.float32)), Constant(np.zeros((1, 1, 1), np.int8))
        real = ops.dequantize_linear(ops.cast(x * 9, int8), scale, zero)
        return [first(real @ weights(8, 8), None), real]

    graph, after, _ = pushed(function, X)
    assert after is graph


def test_caution_selects_from_no_other_type_and_moves_no_query():
    def function(x):
        return computed(ops.select(x > 0, block(x, causal=True), x) @ weights(8, 8), Constant(INDICES))

    graph, after, _ = pushed(function, X, cautiously=True)
    assert whole(after, ops.matmul) == whole(graph, ops.matmul) - 1
    assert {node.output.dtype for node in after.nodes if node.operator is ops.gather} == {float32}
    _, after, _ = pushed(lambda x: first(block(x, causal=True), None), X, cautiously=True)
    assert (whole(after, ops.attention), whole(after, ops.gemm)) == (1, 0)


def test_a_region_is_pushed_through_but_not_out_of():
    def function(x, flag):
        outside = x @ weights(8, 8)
        arms = []
        for read in first, computed:
            with Builder.active().region() as arm:
                arms.append(arm.finish([read(outside @ weights(8, 8), Constant(INDICES))]))
        return ops.if_else(flag, then=arms[0], otherwise=arms[1])

    _, after, _ = pushed(function, X, np.array(False))
    assert [whole(graph, ops.matmul) for graph in (after, *after.nodes[-1].regions)] == [1, 0, 0]


@pytest.mark.parametrize("read", [computed, *(pytest.param(r, marks=pytest.mark.full) for r in (points, elements))])
def test_a_bad_index_keeps_its_error(read):
    def function(x, indices):
        y = ops.softmax(x @ weights(8, 8), 2) + x
        with Builder.active().labelled("pick"):
            return read(y, indices)

    graph, feeds = graph_of(function, X, INDICES)
    assert_same(executable := compiled(graph), graph, feeds)
    with pytest.raises(BadIndexError, match=r"\[pick\]: index -12 is outside \[-11, 10\]"):
        executable.run(feeds | {"x1": np.array([0, -12, 0])})


@pytest.mark.full
@pytest.mark.parametrize("read", [last, computed, flattened])
def test_the_cpu_agrees_at_any_length(read):
    graph, feeds = graph_of(lambda x, indices: read(block(features(x), causal=True), indices), X, INDICES, named=True)
    executable = compiled(graph)
    for length in 11, 5, *([1, 0] if read is last else []):
        assert_same(executable, graph, feeds | {"x0": X[:, :length]}, 1e-5)
