"""Expands the composite operators that a back end lacks."""

from collections.abc import Callable

from webnn.ir import Graph, Node, Results, Rule, rewrite, rule
from webnn.passes.folding import FOLDING


def decomposing(keep: Callable[[Node], bool]) -> Rule:
    """The rule that expands each composite, and those that it is made of, unless `keep` accepts it."""

    @rule()
    def expand_composite(node: Node) -> Results | None:
        if node.operator.decomposition is None or keep(node):
            return None
        return node.operator.decomposition(**node.arguments)

    return expand_composite


def decompose(graph: Graph, keep: Callable[[Node], bool]) -> Graph:
    """Leaves only core operators, and the composites that `keep` accepts."""
    return rewrite(graph, (*FOLDING, decomposing(keep)), "decompose")
