"""The error of a reduction does not grow with its length, and positions reach beyond 32 bits."""

import numpy as np
import pytest
from support.kernels import compiled, graph_of
from support.rewriting import tensor, trace

from webnn import ops, passes, reference
from webnn.ir import Constant, dims
from webnn.ir.types import int64

LONG = 2**18 + 5
fixed_or_named = pytest.mark.parametrize("named", [False, True])


def run(function, *arrays, named=False, threads=2):
    graph, feeds = graph_of(function, *arrays, named=named)
    return list(compiled(graph, threads=threads).run(feeds).values())


@fixed_or_named
@pytest.mark.parametrize(
    ("shape", "axes"), [((9, LONG), [1]), ((LONG, 9), [0]), ((9, LONG // 8, 17), [1]), ((LONG // 8, 9, 3), [0, 2])]
)
def test_a_long_mean_does_not_drift(shape, axes, named):
    (mean,) = run(lambda x: ops.reduce_mean(x, axes=axes), np.full(shape, 0.1, np.float32), named=named)
    np.testing.assert_allclose(mean, np.float32(0.1), rtol=1e-6)


@fixed_or_named
@pytest.mark.parametrize("length", [63, 64, 65, 4095, 4096, 4097, 8192 + 17])
def test_stretches_cover_each_term_once(length, named):
    x = np.random.default_rng(length).integers(1, 99, (19, length)).astype(np.float32)
    along, across = run(
        lambda x, y: [ops.reduce_sum(x, axes=[1]), ops.reduce_sum(y, axes=[0])], x, x.T.copy(), named=named
    )
    assert along.tolist() == across.tolist() == x.sum(1).tolist()


@pytest.mark.parametrize("axis", [0, 1])
def test_long_rows_are_normalised_alike_on_any_number_of_threads(axis):
    def function(x):
        return ops.softmax(x, axis), ops.layer_normalization(x, axes=[axis]), ops.rms_normalization(x, axes=[axis])

    x = np.random.default_rng(0).choice(np.float32([0.1, 0.7]), (LONG, 3))
    x = x.T.copy() if axis else x
    results = run(function, x, named=True)
    for got, wanted in zip(results, reference.evaluate(*graph_of(function, x)).values()):
        np.testing.assert_allclose(got, wanted, rtol=2e-6)
    np.testing.assert_array_equal(run(function, x, named=True, threads=1), results)


def test_a_long_window_does_not_drift():
    x = np.full((1, 1, LONG, 2), 0.1, np.float32)
    (mean,) = run(lambda x: ops.average_pool2d(x, window_dimensions=[LONG - 1, 1]), x)
    np.testing.assert_allclose(mean, np.float32(0.1), rtol=1e-6)


@pytest.mark.parametrize("shape", [(LONG,), (LONG, 3)])
def test_running_totals_neither_drift_nor_stop_counting(shape):
    tenths, ones = np.full(shape, 0.1, np.float32), np.ones(shape, np.float32)
    ones[0] = 2**24
    for x in tenths, ones:
        (totals,) = run(lambda x: ops.cumulative_sum(x, 0), x)
        np.testing.assert_array_equal(totals, x.cumsum(0, np.float64).astype(np.float32))


def groups_after_a_convolution(x):
    thrice = ops.conv2d(x, Constant(np.eye(8, dtype=x.dtype.numpy).repeat(3, 0)[..., None, None]))
    return ops.instance_normalization(ops.reshape(thrice, [1, 8, thrice.type.size // 8]), epsilon=1e-12)


NORMS = {
    "rows": lambda x: ops.layer_normalization(x, axes=[2, 3], epsilon=1e-12),
    "channels": lambda x: ops.instance_normalization(x, epsilon=1e-12),
    "groups after a convolution": groups_after_a_convolution,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("norm", NORMS)
def test_equal_elements_normalise_to_zero(norm, dtype):
    levels = np.array([0.1, 1.7, -4.9, 12345.678, 3.3e25, np.finfo(np.float32).min, 1e-30, 0], dtype)
    graph, feeds = graph_of(NORMS[norm], np.broadcast_to(levels[:, None, None], (1, 8, 23, 33)).copy())
    decomposed = passes.decompose(graph, keep=lambda node: False)
    for results in compiled(graph).run(feeds), reference.evaluate(graph, feeds), reference.evaluate(decomposed, feeds):
        assert not results["0"].any()


def test_an_outlier_in_front_does_not_spoil_a_norm():
    x = np.random.default_rng(0).standard_normal((2, 40_000)).astype(np.float32)
    x[:, 0] = 1e6
    (wanted,) = reference.evaluate(*graph_of(ops.layer_normalization, x)).values()
    np.testing.assert_allclose(run(ops.layer_normalization, x)[0], wanted, rtol=3e-6)


def test_int32_positions_are_refused_for_an_axis_that_they_cannot_number():
    trace(lambda x: ops.arg_max(x, 0), tensor(2**31))
    with pytest.raises(TypeError, match="int32 positions"):
        trace(lambda x: ops.arg_max(x, 0), tensor(2**31 + 1))


def test_non_zero_may_find_as_many_elements_as_there_are():
    (found,) = trace(lambda x: ops.non_zero(x), tensor(2**32)).outputs.values()
    assert dims.high(found.shape[0]) == 2**32


def spike(rows, columns):
    """The outer product of two vectors, as one vector that need never be stored."""
    product = ops.reshape(rows, [*rows.shape, 1]) * columns
    return ops.reshape(product, [product.type.size])


@pytest.mark.full
@fixed_or_named
def test_positions_beyond_32_bits(named):
    rows, columns = np.zeros(2**15 + 3, np.uint8), np.zeros(2**16, np.uint8)
    rows[-2], columns[77] = 1, 9
    place = (2**15 + 1) * 2**16 + 77

    def function(rows, columns, index):
        flat = spike(rows, columns)
        near = ops.slice(flat, [flat.shape[0] - 2 * columns.shape[0] + 76], [3])
        padded = ops.pad(flat, [5], [0])
        return (
            ops.arg_max(flat, 0, output_data_type=int64),
            ops.arg_min(~flat, 0, output_data_type=int64),
            ops.top_k(flat, 2)[1],
            near,
            ops.gather(flat, index),
            ops.gather(padded, index + 5),
            ops.gather(ops.iota(flat.shape[0]), index),
            ops.gather(ops.reverse(flat), -1 - index),
        )

    results = run(function, rows, columns, np.array([place, 77]), named=named)
    wanted = [place, place, [place, 0], [0, 9, 0], [9, 0], [9, 0], [place, 77], [9, 0]]
    assert [result.tolist() for result in results] == wanted
