"""What a user calls a dimension never changes a result."""

import numpy as np
import pytest

import webnn
from webnn import ops
from webnn.ir import Builder, TensorType, dims
from webnn.ir.types import float32

COUNTERS = ["batch", "line", "row", "run", "step", "column", "x", "y", "sample", "tap", "1", "2", "1*", "1/"]


def layers(builder, size, rng):
    def weights(*shape):
        return builder.constant(rng.standard_normal(shape, np.float32))

    rows, images = builder.input("rows", [size, 24], "float32"), builder.input("images", [1, 16, size, 9], "float32")
    return {
        "matmul": builder.relu(rows @ weights(24, 40)),
        "gram": builder.transpose(rows) @ rows,
        "softmax": builder.softmax(rows, 0),
        "dense": builder.conv2d(images, weights(16, 16, 3, 3), padding=[1, 1, 1, 1]),
        "depthwise": builder.conv2d(images, weights(16, 1, 3, 3), padding=[1, 1, 1, 1], groups=16),
    }


def results(size):
    context, rng = webnn.create_context(), np.random.default_rng(0)
    builder = webnn.MLGraphBuilder(context)
    graph = builder.build(layers(builder, size, rng))
    feeds = {"rows": rng.standard_normal((11, 24), np.float32), "images": rng.random((1, 16, 11, 9), np.float32)}
    return context.compute(graph, feeds)


@pytest.fixture(scope="module")
def expected():
    return results("n")


@pytest.mark.parametrize("name", ["step#", "row#", "step", "row", "column", "y", "1", "\x001"])
def test_a_dimension_may_be_named_like_a_counter(name, expected):
    for output, array in results(name).items():
        np.testing.assert_allclose(array, expected[output], rtol=0, atol=1e-4, err_msg=output)


@pytest.mark.parametrize("name", COUNTERS)
def test_a_counter_is_not_the_dimension_that_is_spelled_like_it(name):
    size, counter = dims.named(name, 0, 6), dims.named(dims.counter_name(name), 0, 6)
    assert size != counter
    assert dims.substitute(size + counter, {name: 3}) == counter + 3


def test_a_size_that_depends_on_data_is_not_the_dimension_that_is_spelled_like_it():
    with Builder() as builder:
        found = ops.non_zero(builder.input("x", TensorType(float32, [4])))
    (count,) = found.node.defines
    assert dims.has_fresh_names(count)
    assert not dims.has_fresh_names(dims.named(str(count)))
    assert dims.named(str(count), count.low, count.high) != count
