"""Keeps XLA's algebraic simplifier, and its wider arithmetic, from changing results."""

from collections.abc import Iterator

from webnn import ops
from webnn.backends.readers import fenced, telling_values
from webnn.ir import Constant, Graph, Node, Value

_SUMS, _PRODUCTS = (ops.add, ops.sub), (ops.mul, ops.div)
# For each operator, those that it would be merged with if they made its operand.
_MERGES_WITH = {
    ops.div: (ops.div, ops.exp),
    ops.log: (ops.exp, ops.pow, ops.sqrt),
    ops.pow: (ops.exp, ops.pow),
    ops.sqrt: (ops.mul,),
}


def with_fences(graph: Graph, excess_precision: bool) -> Graph:
    """`excess_precision` says whether XLA may skip the rounding to a narrow float, as it does by default."""
    telling = telling_values(graph)
    values: set[Value] = {value for value in telling if excess_precision and value.dtype.bits < 32}
    for node in graph.walk():
        if len(node.outputs) == 1 and node.output.dtype.is_float:
            values.update(_merged_operands(node))
            if node.operator in _SUMS and node.output in telling:  # A fused multiply-add does not round its product.
                values.update(term for term in node.operands if term.made_by(ops.mul))
    return fenced(graph, values)


def _merged_operands(node: Node) -> Iterator[Value]:
    yield from (value for value in node.operands if value.made_by(*_MERGES_WITH.get(node.operator, ())))
    if node.operator is ops.mul and all(value.made_by(ops.exp, ops.sqrt) for value in node.operands):
        yield from node.operands
    for family in _SUMS, _PRODUCTS:  # The constants of two such nodes would be combined first.
        if node.operator in family:
            inner = [value for value in node.operands if (made := value.made_by(*family)) and _has_constant(made)]
            if _has_constant(node) or len(inner) == 2:
                yield from inner


def _has_constant(node: Node) -> bool:
    return any(isinstance(value, Constant) for value in node.operands)
