import numpy as np
import pytest
from support import wpt
from support.shared import needs_wpt

import webnn
from webnn import passes, reference
from webnn.compiler.isa import available_instruction_sets

pytestmark = needs_wpt

each_file = pytest.mark.parametrize("file", wpt.file_names())
each_binding = pytest.mark.parametrize("constants", [True, False], ids=["constants", "inputs"])


def small(file):
    return [case for case in wpt.cases(file) if not case.is_large]


def test_only_the_inaccurate_case_is_left_out():
    assert len(wpt.all_cases()) == wpt.CASE_COUNT


@each_file
def test_reference(file):
    wpt.check(webnn.create_context("reference"), small(file))


@each_file
def test_decompositions(file):
    graph, feeds = wpt.build(webnn.create_context("reference"), small(file), constants=False)
    results = reference.evaluate(passes.decompose(graph.graph, lambda node: False), feeds)
    assert wpt.compare(small(file), results) == []


def test_a_sample_on_cpu():
    wpt.check(webnn.create_context(), [small(file)[-1] for file in wpt.file_names()[::2]], constants=False)


@pytest.mark.full
@pytest.mark.parametrize("instruction_set", available_instruction_sets())
@each_binding
@each_file
def test_cpu(file, constants, instruction_set):
    wpt.check(webnn.create_context(instruction_set=instruction_set), wpt.cases(file), constants)


@pytest.mark.full
@each_file
def test_cpu_with_constants_that_are_not_folded(file, monkeypatch):
    monkeypatch.setenv("WEBNN_FOLD", "0")
    wpt.check(webnn.create_context(), small(file), constants=True)


@pytest.mark.full
def test_large_cases_on_reference():
    wpt.check(webnn.create_context("reference"), [case for case in wpt.all_cases() if case.is_large], together=1)


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "passes"),
    [
        (np.float32(1) + np.float32(2**-22), np.float32(1), ("ULP", 2), True),
        (np.float32(1) + np.float32(2**-22), np.float32(1), ("ULP", 1), False),
        (np.float16(-0.0), np.float16(0.0), ("ULP", 0), True),
        (np.float16(-6e-8), np.float16(6e-8), ("ULP", 1), False),
        (np.float32("nan"), np.float32("nan"), ("ULP", 0), True),
        (np.float32("nan"), np.float32(1), ("ATOL", 1e9), False),
        (np.uint64(2**64 - 1), np.uint64(2**64 - 2), ("ULP", 0), False),
        (np.int32(1), np.int64(1), ("ULP", 0), False),
    ],
)
def test_the_comparison_itself(actual, expected, tolerance, passes):
    problem = wpt.mismatch(np.array([actual]), np.array([expected]), dict(zip(["metric", "value"], tolerance)))
    assert (problem is None) == passes
