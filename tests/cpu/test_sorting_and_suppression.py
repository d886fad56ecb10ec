"""The radix sort and non-maximum suppression, against the reference."""

import numpy as np
import pytest
from support.kernels import assert_same, compiled, graph_of

from webnn import ops, reference
from webnn.compiler.isa import available_instruction_sets
from webnn.passes.decomposition import decompose


@pytest.mark.parametrize("dtype", [np.int64, *(pytest.param(t, marks=pytest.mark.full) for t in "fdIbQe")])
def test_sorting_is_stable_whichever_bits_vary(dtype):
    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    graph, _ = graph_of(lambda x: ops.top_k(x, x.shape[0]), np.zeros(2, dtype), named=True)
    executable = compiled(graph)
    for count in 1, 64, 65, 1000:
        small = rng.integers(-3, 4, count)
        for x in small.astype(dtype), (small * 256).astype(dtype), np.frombuffer(rng.bytes(count * size), dtype):
            np.testing.assert_array_equal(executable.run({"x0": x})["1"], reference.evaluate(graph, {"x0": x})["1"])


def detections(rng, batch, classes, boxes, limit, overlap):
    low = rng.integers(0, 30, (batch, 2, 1, boxes))
    edges = np.concatenate([low, low + rng.integers(0, 12, low.shape)], 2).reshape(batch, 4, boxes).astype(np.float32)
    edges[rng.random(edges.shape) < 0.01] = np.nan
    scores = (rng.integers(-20, 20, (batch, classes, boxes)) / 8).astype(np.float32)
    return edges, scores, rng.random(scores.shape) < 0.7, np.array(limit), np.array(overlap, np.float32)


@pytest.mark.parametrize(
    "instruction_set", [None, *(pytest.param(name, marks=pytest.mark.full) for name in available_instruction_sets())]
)
def test_suppression_agrees_with_its_definition_and_its_decomposition(instruction_set, monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")
    rng = np.random.default_rng(0)
    graph, feeds = graph_of(ops.non_max_suppression, *detections(rng, 2, 3, 5, 1, 0), named=True)
    executable, spelled_out = compiled(graph, instruction_set), decompose(graph, lambda node: False)
    for case in (
        (2, 3, 150, 2**62, 0.25),
        (1, 9, 300, 6, 0),
        (1, 2, 9, 2, 0),
        (1, 0, 5, 3, 0.5),
        (1, 2, 0, 3, 0.5),
        (1, 1, 9, -1, 0.5),
    ):
        feeds = dict(zip(feeds, detections(rng, *case)))
        assert_same(executable, graph, feeds)
        assert_same(executable, spelled_out, feeds)
