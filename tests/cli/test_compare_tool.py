import numpy as np
import pytest

import webnn
from webnn import ops
from webnn.backends.reference import Interpreted, ReferenceBackend
from webnn.ir import rewrite, rule
from webnn.tools.compare import compare

FEEDS = {"x": np.float32([0.5, 1, 2])}


@pytest.fixture
def graph():
    builder = webnn.MLGraphBuilder(webnn.create_context())
    grown = builder.exp(builder.neg(builder.input("x", [3], "float32"), label="first"), label="second")
    return builder.build({"y": builder.abs(builder.sqrt(grown, label="third"), label="fourth")})


def with_faulty_reference(monkeypatch, fault):
    monkeypatch.setattr(ReferenceBackend, "compile", lambda _, graph: Interpreted(rewrite(graph, [fault], "fault")))


def test_equal_back_ends_agree(graph):
    result = compare(graph, FEEDS)
    assert (result.agree, result.first_difference, result.first_nan) == (True, None, None)


def test_the_first_node_that_differs_is_named(graph, monkeypatch):
    with_faulty_reference(monkeypatch, rule(ops.exp)(lambda node: ops.expm1(node["input"]) + 2))
    difference = compare(graph, FEEDS).first_difference
    assert difference.node == "exp [second]"
    assert difference.error == pytest.approx(1 / (1 + np.exp(-0.5)), 1e-5)


def test_a_fault_that_needs_fusion_is_found(graph, monkeypatch):
    def compile(_, whole):
        hidden = not any(value.made_by(ops.exp) for value in whole.outputs.values())
        fault = rule(ops.sqrt)(lambda node: node["input"] if hidden else None)
        return Interpreted(rewrite(whole, [fault], "fault"))

    monkeypatch.setattr(ReferenceBackend, "compile", compile)
    assert compare(graph, FEEDS).first_difference.node == "sqrt [third]"


def test_a_nan_among_the_inputs_is_blamed(graph):
    result = compare(graph, {"x": np.float32([1, np.nan, 2])})
    assert result.agree
    assert 'input "x"' in result.first_nan
