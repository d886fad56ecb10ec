"""Rows that are masked throughout, on the HTP's simulator."""

import numpy as np
import pytest
from support import contract
from support.contract import assert_keeps, fed
from support.samples import floats

import webnn
from webnn import ops
from webnn.ir import Constant

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]
each_level = pytest.mark.parametrize("level", [-np.inf, -3e38, -1e9, -1e4])


@pytest.fixture(scope="module")
def qnn():
    return webnn.create_context("qnn")


def mask_of(level):
    return np.float32([[level] * 4, [0, 0, level, level], [level, level, -np.inf, -np.inf]])


@each_level
def test_softmax(qnn, level):
    def make():
        def scores():
            return fed(floats(3, 4) * 3) @ Constant(np.eye(4, dtype=np.float32) / 2)

        mask = mask_of(level)
        replaced = ops.select(fed(mask != 0), Constant(np.float32(level)), scores())
        return [ops.softmax(x, 1) for x in (scores() + fed(mask), scores() + Constant(mask), replaced)]

    assert_keeps(qnn, make, atol=0.01)


@each_level
@pytest.mark.parametrize("options", [{}, {"causal": True}], ids=["open", "causal"])
def test_attention(qnn, level, options):
    query, key, value, mask = floats(1, 2, 3, 4), floats(1, 1, 4, 4), floats(1, 1, 4, 4, seed=1), mask_of(level)
    graph = contract.built(lambda: [ops.attention(*map(fed, (query, key, value, mask)), **options)])
    scores = query @ key.mT / 2 + mask  # In float32, a large mask rounds the scores away.
    if options:
        scores = np.where(np.tri(3, 4, 1, dtype=bool), scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(np.float32).min))
    expected = powers / np.maximum(powers.sum(-1, keepdims=True), 1) @ value
    np.testing.assert_allclose(qnn._compile(graph).run(contract.FEEDS)["0"], expected, atol=0.02)


def test_attention_with_sinks_and_counts(qnn):
    def make():
        operands = map(fed, (floats(2, 2, 3, 4), floats(2, 1, 4, 4), floats(2, 1, 4, 4, seed=1), mask_of(-3e38)))
        return [ops.attention(*operands, sinks=Constant(floats(2)), key_counts=Constant(np.int64([3, 0])))]

    assert_keeps(qnn, make, atol=0.02)


def test_counts_in_a_window_are_whole(qnn):
    window = {"window": [41, 1], "strides": [1, 1], "dilations": [1, 1], "padding": [(40, 0), (0, 0)]}
    assert_keeps(qnn, lambda: [ops.pool(fed(np.ones((1, 1, 41, 1), np.float32)), kind="sum", **window)], rtol=1e-6)
