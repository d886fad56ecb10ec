"""Finds the values whose last bits a reader can tell, and keeps a vendor's optimiser from changing them."""

from collections.abc import Collection, Iterable

from webnn import ops
from webnn.ir import Builder, Graph, Node, Output, Replay, Trait, Value, checkpoint


def is_light(node: Node) -> bool:
    """Whether a node only moves elements, or computes each from a few. An `identity` is a fence, and is not light."""
    return node.has(Trait.ELEMENTWISE | Trait.EXACT) and node.operator is not ops.identity


def sources(values: Iterable[Value]) -> set[Value]:
    """The floats among `values`, and the floats that reach them through light nodes."""
    found, pending = set[Value](), list(values)
    while pending:
        value = pending.pop()
        if value.dtype.is_float and value not in found:
            found.add(value)
            if isinstance(value, Output) and is_light(value.node):
                pending += value.node.operands
    return found


def telling_values(graph: Graph) -> set[Output]:
    """The computed floats whose extra precision a comparison, a sort or a rounding could reveal."""
    nodes = list(graph.walk())
    read = [value for node in nodes if node.has(Trait.DISCONTINUOUS) for value in node.operands]
    narrowed = [node.output for node in nodes if node.operator is ops.cast and node.output.dtype.bits < 32]
    return {value for value in sources([*read, *narrowed]) if isinstance(value, Output)}


def fenced(graph: Graph, values: Collection[Value]) -> Graph:
    """Puts an `identity` behind each of `values`. A table lowers that to what its runtime cannot see through."""
    return checkpoint(_Fencing(values).graph(graph, Builder()), "fences") if values else graph


class _Fencing(Replay):
    def __init__(self, values: Collection[Value]) -> None:
        super().__init__()
        self.fenced = values

    def node(self, node: Node) -> tuple[Value, ...]:
        super().node(node)
        with Builder.active().labelled(node.label):
            self.values.update({old: ops.identity(self[old]) for old in node.outputs if old in self.fenced})
        return tuple(self[old] for old in node.outputs)
