import os

import numpy as np
import pytest
from support.fuzzing import on_cpu, report, through_passes
from support.random_graphs import random_case

from webnn import ops, reference
from webnn.ir import OPERATORS, rewrite, rule

EVERYTHING = {name for name in OPERATORS if hasattr(ops, name)}
ROUND = len(EVERYTHING)
"""So many successive seeds feature every operator."""


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    if os.name == "posix":
        monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


def assert_passes(seeds, engine):
    failures = [found for seed in seeds if (found := report(seed, engine))]
    assert not failures, "\n".join(failures)


def test_every_operator_is_generated():
    seen = {node.operator.name for seed in range(2 * ROUND) for node in random_case(seed).graph.walk()}
    assert seen == EVERYTHING


def test_a_seed_gives_the_same_inputs_every_time():
    np.testing.assert_equal(random_case(3).runs, random_case(3).runs)


@pytest.mark.parametrize(
    "faulty",
    [lambda x: ops.max(x, x.like(0)) * 1.0001, lambda x: ops.select(x > 0, x, x.like(0))],
    ids=["slightly off", "loses NaN"],
)
def test_a_planted_fault_is_found_and_shrunk(faulty):
    planted = rule(ops.relu)(lambda node: faulty(node["input"]))

    def engine(graph, seed):
        return lambda feeds: reference.evaluate(rewrite(graph, [planted], "plant"), feeds)

    found = next(filter(None, (report(seed, engine) for seed in range(2 * ROUND))))
    assert found.count(" = ") == 1
    assert "= relu(" in found


def test_passes_and_decompositions_keep_the_meaning():
    assert_passes(range(2 * ROUND), through_passes)


def test_cpu_on_a_few_graphs():
    assert_passes(range(18), on_cpu)


@pytest.mark.full
@pytest.mark.parametrize("first", range(ROUND, 3 * ROUND, ROUND // 2))
def test_cpu_on_every_operator(first):
    assert_passes(range(first, first + ROUND // 2), on_cpu)
