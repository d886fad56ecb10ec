"""Graphs that almost allow a shortcut of the kernel maker, and whose results would change if it were taken."""

import numpy as np
import pytest
from support.kernels import assert_agrees
from support.rewriting import weights

from webnn import ops
from webnn.ir import Constant
from webnn.ir.types import float16, float32, float64, int8, int32, int64


def product(x):
    return x @ weights(12, 12)


def rows_read_back(x):
    costly = ops.exp(ops.tanh(x))
    return costly, ops.reduce_sum(costly, axes=[1], keep_dimensions=True)


NEAR_MISSES = {
    "an epilogue's middle is read outside": lambda x: (ops.transpose(z := product(x) + 1), ops.relu(z)),
    "an epilogue broadcasts its rows": lambda x: product(x) + weights(3, 1, 12),
    "an epilogue broadcasts its columns": lambda x: x @ weights(12, 1) + weights(12),
    "an epilogue has other rows": lambda x: ops.reshape(product(x), [6, 24]) + weights(24),
    "an epilogue meets its own transpose": lambda x: (z := product(x)) + ops.transpose(z),
    "a kept row is read from another row": lambda x: (r := rows_read_back(x))[1] * ops.transpose(r[0]),
    "a kept row is read backwards": lambda x: (r := rows_read_back(x))[1] * ops.reverse(r[0], axes=[1]),
    "half a row is summed": lambda x: (
        (z := ops.exp(x)) / ops.reduce_sum(ops.slice(z, [0, 0], [12, 6]), axes=[1], keep_dimensions=True)
    ),
    "a view has uneven steps": lambda x: product(ops.reshape(ops.transpose(ops.reshape(x, [9, 16])), [12, 12])),
    "a first cast rounds": lambda x: ops.cast(ops.cast(x, float16), float64),
    "a first cast wraps": lambda x: ops.cast(ops.cast(ops.cast(x * 999, int32), int8), int64),
    "a first cast truncates": lambda x: ops.cast(ops.cast(x * 9, int32), float32),
    "an exponent is nearly plain": lambda x: ops.pow(ops.abs(x), x.like(4.01)),
    "a comparison is nearly with 0": lambda x: ops.compare(ops.floor(x), x.like(1), relation="!="),
    "a fixed index is one too far": lambda x: ops.gather(x, Constant.of(12, int32)),
    "a factor does not divide a loop": lambda x: ops.slice(ops.reshape(ops.transpose(x), [144]), [0], [141]),
    "loops almost merge": lambda x: ops.slice(x, [0, 0], [12, 11]) * 2,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_agrees_with_the_reference(name):
    assert_agrees(NEAR_MISSES[name], weights(12, 12, seed=1).array)


@pytest.mark.parametrize("kind", ["max", "sum", "average"])
def test_only_a_pool_that_picks_needs_no_rounding(kind):
    def function(x):
        pooled = ops.pool(x, kind=kind, window=[2], strides=[1], dilations=[1], padding=[(0, 0)])
        return ops.cast(pooled, int32)

    assert_agrees(function, np.float16([[[4096, 2, 4100, 1]]]))
