import numpy as np
import pytest
from support.templates import assert_agrees, every_instruction_set, graph_of

from webnn import ops
from webnn.compiler.isa import host_target

LENGTHS = [
    {"q": q, "k": k} for q, k in [(1, 1), (1, 300), (3, 17), (4, 4), (17, 100), (70, 205), (5, 0), (1, 0), (0, 3)]
]


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


def operands(features=32, value_features=32):
    return {"query": [2, 6, "q", features], "key": [2, 2, "k", features], "value": [2, 2, "k", value_features]}


@every_instruction_set
@pytest.mark.parametrize("mask", [[2, 1, 1, "k"], ["q", "k"]])
def test_masks_and_odd_features(instruction_set, mask):
    graph = graph_of(ops.attention, **operands(19, 70), mask=mask)
    assert_agrees(graph, *LENGTHS, uses="ManyQueries", instruction_set=instruction_set)


@every_instruction_set
def test_causal_window_with_softcap_and_sinks(instruction_set):
    def attend(**values):
        return ops.attention(**values, causal=True, window=20, softcap=3.0)

    assert_agrees(graph_of(attend, **operands(), sinks=[6]), *LENGTHS, instruction_set=instruction_set)


@pytest.mark.parametrize("counts", [[0, 50], [-(2**63), 2**63 - 1]])
def test_any_key_counts_are_safe(counts):
    def attend(**values):
        return ops.attention(**values, causal=True)

    graph = graph_of(attend, **operands(), key_counts=("int64", [2]), query_offsets=("int64", [2]))
    assert_agrees(graph, *LENGTHS, feeds={"key_counts": np.array(counts), "query_offsets": np.array([-2, 40])})


@pytest.mark.parametrize("queries", [1, 9])
def test_rows_that_are_wholly_masked(queries):
    mask = np.zeros((2, 1, 1, 130), np.float32)
    mask[0], mask[1, ..., :129] = -np.inf, -np.inf
    graph = graph_of(ops.attention, **operands(), mask=[2, 1, 1, "k"])
    assert_agrees(graph, {"q": queries, "k": 130}, feeds={"mask": mask})


@pytest.mark.parametrize("causal", [False, True])
def test_bfloat16_on_request(causal):
    def attend(**values):
        return ops.attention(**values, causal=causal)

    graph = graph_of(attend, **operands(24, 40), mask=[2, 1, 1, "k"])
    uses = "Pair" if host_target().bfloat_dot else None
    assert_agrees(graph, *LENGTHS, {"q": 9, "k": 96}, tolerance=1e-2, uses=uses, precision="bfloat16")
