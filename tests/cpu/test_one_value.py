"""A tensor has one value, whoever reads it and whether or not it reaches memory."""

import numpy as np
import pytest
from support.kernels import compiled, graph_of
from support.rewriting import weights

from webnn import ops, reference
from webnn.ir import Builder, Constant, DataType
from webnn.ir.types import float32, int32

narrow_types = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def numbers(*shape, dtype="float32", seed=1):
    return weights(*shape, dtype=dtype, seed=seed).array


def run(function, *arrays, named=False):
    graph, feeds = graph_of(function, *arrays, named=named)
    return list(compiled(graph).run(feeds).values())


def assert_identical(function, *arrays):
    graph, feeds = graph_of(function, *arrays)
    for got, wanted in zip(compiled(graph).run(feeds).values(), reference.evaluate(graph, feeds).values(), strict=True):
        np.testing.assert_array_equal(got.astype(np.float64), wanted.astype(np.float64))


def convolved(x):
    image = ops.conv2d(ops.reshape(x, [1, 24, 4, 5]), weights(8, 24, 1, 1, dtype=x.dtype))
    return ops.reshape(image, [20, 8])


PRODUCERS = {
    "formula": lambda x: x * x + x,
    "product": lambda x: x @ weights(24, 40, dtype=x.dtype),
    "epilogue": lambda x: ops.tanh(x @ weights(24, 40, dtype=x.dtype)) * 3,
    "convolution": convolved,
    "sum": lambda x: ops.reduce_sum(ops.reshape(x, [20, 8, 3]), axes=[2]),
    "norm": ops.layer_normalization,
}


@narrow_types
@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_row_reaches_its_own_threshold(producer, dtype):
    def function(x):
        z = PRODUCERS[producer](x)
        return z, z >= ops.slice_axis(ops.top_k(z, 2)[0], 1, 1, 1), ops.cast(z, float32)

    z, kept, wide = run(function, numbers(20, 24, dtype=dtype))
    np.testing.assert_array_equal(wide, z.astype(np.float32))
    np.testing.assert_array_equal(kept, wide >= np.sort(wide)[:, -2:-1])


READERS = {
    "wider": lambda z: ops.cast(z, float32),
    "integer": lambda z: ops.cast(z * 64, int32),
    "floor": lambda z: ops.floor(z * 64),
    "indirect": lambda z: ops.reshape(z + 100, [z.type.size]).equals(100),
    "position": lambda z: ops.arg_max(z + 1000, 1),
    "below peak": lambda z: z - ops.reduce_max(z, axes=[1], keep_dimensions=True),
    "overflow": lambda z: ops.is_infinite(z * 30000 / 30000),
}


@pytest.mark.parametrize("dtype", ["float16", pytest.param("bfloat16", marks=pytest.mark.full)])
@pytest.mark.parametrize("producer", ["formula", "product"])
@pytest.mark.parametrize("reader", READERS)
def test_a_sole_reader_sees_what_would_have_been_stored(reader, producer, dtype):
    x = numbers(20, 24, dtype=dtype)
    graph, feeds = graph_of(READERS[reader], *run(PRODUCERS[producer], x))
    (wanted,) = reference.evaluate(graph, feeds).values()
    (got,) = run(lambda x: READERS[reader](PRODUCERS[producer](x)), x)
    np.testing.assert_array_equal(got.astype(np.float64), wanted.astype(np.float64))


def test_a_guard_against_infinity_lets_none_through():
    x = np.array([2, 250, 260, -4000], np.float16)
    (y,) = run(lambda x: ops.where(ops.is_infinite(x * x), x.like(60000), x * x), x)
    assert y.tolist() == [4, 62496, 60000, 60000]


def test_a_branch_sees_the_same_value():
    def function(x, flag):
        z = PRODUCERS["product"](x)
        arms = []
        for factor in 1, 2:
            with Builder.active().region() as arm:
                arms.append(arm.finish([ops.cast(z, float32) * factor]))
        return z, *ops.if_else(flag, then=arms[0], otherwise=arms[1])

    z, wide = run(function, numbers(20, 24, dtype="float16"), np.array(True))
    np.testing.assert_array_equal(wide, z.astype(np.float32))


@narrow_types
@pytest.mark.parametrize("seed", range(4))
def test_chains_of_plain_arithmetic_match_the_reference_exactly(seed, dtype):
    def function(*values):
        rng, values = np.random.default_rng(seed), list(values)
        for _ in range(12):
            operator = rng.choice([ops.add, ops.sub, ops.mul, ops.div, ops.max])
            values.append(operator(values[-1], values[rng.integers(len(values) - 1)]))
        return values[-1]

    assert_identical(function, *(numbers(67, dtype=dtype, seed=n) for n in range(3)))


def test_one_operator_rounds_once():
    """Each product is over the limit of float16 until its bias is added."""
    a, bias = np.full((4, 8), 100, np.float16), Constant.of([-60000] * 8, DataType.float16)
    image = Constant.of(np.full((8, 8, 1, 1), 100), DataType.float16)

    def function(a):
        x = ops.reshape(a, [1, 8, 2, 2])
        product = ops.gemm(a, ops.reshape(image, [8, 8]), c=bias)
        return product, ops.conv2d(x, image, bias=bias), ops.conv_transpose2d(x, image, bias=bias)

    assert [set(y.flat) for y in run(function, a)] == [{20000}] * 3


@pytest.mark.parametrize("shape", [(1, 3, 37), (5, 17, 9), (2, 40, 6)])
def test_a_float32_sum_that_is_read_twice_is_taken_once(shape):
    def function(x):
        z = ops.reduce_sum(x, axes=[2])
        return z - ops.reduce_max(z, axes=[1], keep_dimensions=True)

    graph, _ = graph_of(function, numbers(*shape))
    executable = compiled(graph)
    for seed in range(20):
        (below,) = executable.run({"x0": numbers(*shape, seed=seed)}).values()
        assert not below.max(axis=1).any()


def test_a_product_is_rounded_before_it_is_summed():
    x = np.repeat(numbers(1, 50), 2, axis=0)
    (total,) = run(lambda x, y: ops.reduce_sum(x * y, axes=[0]), x, x * np.float32([[1], [-1]]))
    assert not total.any()


def test_equal_elements_give_equal_results_in_a_vector_a_tail_and_an_epilogue():
    functions = [ops.gelu, ops.sigmoid, ops.tanh, ops.erf, ops.softplus, lambda x: x * x + x]
    x = np.repeat(numbers(9, 1) * 3, 37, axis=1)
    plain = run(lambda x: [function(x) for function in functions], x)
    alone = run(lambda x: [function(x) for function in functions], x[:1, :1])
    fused = run(lambda x: [function(x @ Constant(np.eye(37, dtype=np.float32))) for function in functions], x)
    for a, b, c in zip(plain, fused, alone):
        assert (a == a[:, :1]).all() and (a == b).all() and a[0, 0] == c
