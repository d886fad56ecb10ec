"""The builder, the rewrite driver, the verifier and the printer."""

import pickle

import pytest
from support.random_graphs import random_case
from support.rewriting import operator_names, tensor, trace

from webnn import ops
from webnn.ir import Builder, Declined, Graph, format_graph, rewrite, rule, verify
from webnn.reference import evaluate


def branching(flag, x):
    with Builder.active().region() as then:
        negated = then.finish([-x])
    return ops.if_else(flag, then=negated, otherwise=Builder().finish([x]))


def test_equal_nodes_are_made_once_and_dead_ones_dropped():
    with Builder() as g:
        x = g.input("x", tensor(2))
        assert x + 1 is x + 1
        assert x + 0.0 is not x + -0.0
        assert ops.linear(x, beta=0.0) is not ops.linear(x, beta=-0.0)
        assert operator_names(g.finish([x + 1])) == ["add"]


def test_a_node_lives_while_a_size_that_it_defines_is_needed():
    graph = trace(lambda x: ops.iota(ops.non_zero(x).shape[0]), tensor(3))
    assert evaluate(rewrite(graph, [], "copy"), {"x": [1, 0, 1]})["0"].tolist() == [0, 1]


def test_a_condition_is_proven_refuted_or_left_for_dispatch():
    def nodes(rows):
        return [node.operator for node in trace(lambda a, b: a @ b, tensor(2, 3), tensor(rows, 4)).nodes]

    assert nodes(3) == [ops.matmul]
    assert nodes("n") == [ops.require, ops.matmul]
    with pytest.raises(TypeError, match="a has 3 columns but b has 5 rows"):
        nodes(5)


def test_rules_apply_to_what_rules_make_and_keep_the_label():
    rules = [
        rule(ops.neg)(lambda node: Declined("not this one")),
        rule(ops.neg)(lambda node: 0 - node["input"]),
        rule(ops.sub)(lambda node: node["a"] + node["b"] * -1),
    ]
    with Builder(label="head") as g:
        graph = g.finish([-g.input("x", tensor(2))])
    assert list(map(str, rewrite(graph, rules, "expand").nodes)) == ["mul [head]", "add [head]"]


def test_a_rule_cannot_change_a_type():
    with pytest.raises(AssertionError, match="turned"):
        rewrite(trace(lambda x: -x, tensor(2)), [rule(ops.neg)(lambda node: node["input"] < 0)], "break")


def test_rules_see_which_values_are_shared():
    seen = []
    watch = rule(ops.abs)(lambda node: seen.append(Builder.active().is_shared(node["input"])))
    rewrite(trace(lambda x: [ops.abs(-x), ops.abs(y := ops.exp(x)), y], tensor(2)), [watch], "watch")
    assert seen == [False, True]


def test_a_region_captures_outer_values_and_follows_pinned_sizes():
    graph = rewrite(trace(branching, tensor(dtype="bool"), tensor("n")), [], "pin", {"n": 3})
    assert graph.nodes[0]["then"].captures == (graph.inputs[1],)
    assert [node.output.shape for node in graph.walk()] == [(3,), (3,)]


def test_the_verifier_refuses_values_and_sizes_that_are_not_defined():
    graph = trace(lambda x: ops.exp(-x), tensor(2))
    with pytest.raises(AssertionError, match="not defined before"):
        verify(Graph(graph.inputs, graph.nodes[::-1], graph.outputs))
    with pytest.raises(AssertionError, match="unbound"):
        verify(trace(lambda: ops.iota(*tensor("n").shape)))


def test_the_text_form():
    assert format_graph(trace(branching, tensor(dtype="bool"), tensor("n"))).splitlines() == [
        "graph(%flag: bool[], %x: float32[n]):",
        "  %0: float32[n] = if_else(%flag)",
        "    then():",
        "      %1: float32[n] = neg(%x)",
        "      return 0=%1",
        "    otherwise():",
        "      return 0=%x",
        "  return 0=%0",
    ]


@pytest.mark.parametrize("seed", range(0, 140, 4))
def test_random_graphs_survive_replay_and_pickling(seed):
    case = random_case(seed)
    verify(case.graph)
    expected = evaluate(case.graph, case.runs[0])
    for copied in rewrite(case.graph, [], "copy"), pickle.loads(pickle.dumps(case.graph)):
        assert [a.tobytes() for a in evaluate(copied, case.runs[0]).values()] == [
            a.tobytes() for a in expected.values()
        ]
