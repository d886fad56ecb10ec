"""Long chains of movement, as in window attention and pixel shuffles, which the compiler turns into one address."""

import numpy as np
import pytest
from support.kernels import assert_same, compiled, graph_of
from support.samples import floats

from webnn import ops
from webnn.ir import dims


def split_axis(x, axis, rng):
    factors = [n for n in (2, 3, 4, 8) if x.shape[axis] // n * n == x.shape[axis] != n]
    if not factors or x.rank > 5:
        return ops.repeat_each(x, axis, 2)
    factor = int(rng.choice(factors))
    return ops.reshape(x, ops.with_size(x.shape, axis, *[factor, x.shape[axis] // factor][:: rng.choice([1, -1])]))


def merge_axes(x, axis, rng):
    return ops.reshape(x, [*x.shape[:axis], dims.product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]])


def permute(x, axis, rng):
    return ops.transpose(x, permutation=rng.permutation(x.rank).tolist())


def other_movement(x, axis, rng):
    zeros, one = [0] * x.rank, ops.with_size([0] * x.rank, axis, 1)
    return [
        lambda: ops.reverse(x, axes=[axis]),
        lambda: ops.pad(x, one, one, mode=str(rng.choice(["constant", "edge"]))),
        lambda: ops.slice(x, zeros, x.shape, strides=[1 + step for step in one]),
        lambda: ops.concat([x, -x], axis),
        lambda: x * ops.reduce_max(x, axes=[axis], keep_dimensions=True),
    ][rng.integers(5)]()


def chain(x, rng):
    for _ in range(rng.integers(3, 9)):
        step = rng.choice([split_axis, merge_axes, permute, other_movement], p=[0.25, 0.3, 0.3, 0.15])
        x = step(x, int(rng.integers(x.rank)), rng)
    axes = [axis for axis in range(x.rank) if rng.random() < 0.6]
    return [x + 1, ops.reduce_sum(x * x, axes=axes), ops.softmax(x, int(rng.integers(x.rank)))][rng.integers(3)]


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 8)) for seed in range(200)])
def test_chains_of_movement_agree_with_the_reference(seed, monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")
    rng = np.random.default_rng(seed)
    (height, width), channels = rng.integers(2, 8, 2), int(rng.choice([4, 12, 64]))

    def function(x):
        return chain(ops.reshape(x, [*x.shape[:2], channels]), rng)

    graph, feeds = graph_of(function, floats(height, width, channels), named=seed % 2)
    assert_same(compiled(graph), graph, feeds, 2e-5)
