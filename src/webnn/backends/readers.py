"""Finds the values whose last bits a reader can tell, and keeps a vendor's optimiser from changing them."""

from collections.abc import Collection, Iterable

from webnn import ops
from webnn.backends.forms import ELEMENTWISE
from webnn.ir import Builder, Graph, Node, Output, Replay, Value, checkpoint

_LIGHT = (
    *ELEMENTWISE, ops.reciprocal, ops.expm1, ops.log1p, ops.prelu, ops.remainder, ops.reshape, ops.transpose,
    ops.expand, ops.slice, ops.reverse, ops.concat, ops.split, ops.tile, ops.pad, ops.gather, ops.gather_elements,
    ops.gather_nd, ops.reduce_max, ops.reduce_min, ops.top_k, ops.where, ops.triangular,
)  # fmt: skip
_DISCONTINUOUS = (
    ops.compare, ops.top_k, ops.arg_max, ops.arg_min, ops.non_zero, ops.floor, ops.ceil, ops.round_even, ops.sign,
    ops.remainder, ops.cast, ops.bit_cast, ops.quantize_linear,
)  # fmt: skip


def is_light(node: Node) -> bool:
    """Whether a node only moves elements, or computes each from a few."""
    return node.operator in _LIGHT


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
    read = [value for node in nodes if node.operator in _DISCONTINUOUS for value in node.operands]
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
