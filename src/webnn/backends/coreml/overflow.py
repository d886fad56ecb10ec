"""A package computes wide integers in int32. This adds a check wherever a result may not fit."""

from webnn import ops
from webnn.backends.coreml.writer import WIDE
from webnn.ir import Builder, DataType, Graph, Node, Value, checkpoint, copy
from webnn.ir.types import float32, int32
from webnn.passes.abilities import Abilities
from webnn.passes.bounds import Bounds, Interval
from webnn.passes.indices import Guarded
from webnn.passes.legalize import NOT_DATA, Legalizer
from webnn.passes.status import StatusReplay

_GROWING = (
    ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.abs, ops.matmul, ops.reduce_sum, ops.reduce_product,
    ops.cumulative_sum, ops.cast,
)  # fmt: skip
# Each check repeats its node in float32, and leaves room for the rounding of that.
_LARGEST_ESTIMATE = 2.0**31 - 2.0**16


def may_overflow(graph: Graph) -> list[Node]:
    """The nodes whose wide result may leave int32 although their operands fit."""
    bounds, found = Bounds(), []
    bounds.bound_iterations(graph)
    for node in graph.walk():
        for value in node.operands:
            if value.dtype in WIDE and not bounds(value).fits(int32):
                bounds.assume(value, _held_range(value.dtype))
        grows = node.operator in _GROWING or node.options.get("reduction") in ("add", "mul")
        if grows and node.output.dtype in WIDE and not bounds(node.output).fits(int32):
            found.append(node)
    return found


def with_checks(guarded: Guarded, nodes: list[Node], abilities: Abilities) -> Guarded:
    """Reports through the status output when one of `nodes` overflows."""
    replay = _Checking(abilities, guarded, nodes)
    graph = checkpoint(replay.with_status(guarded.graph), "overflow")
    return Guarded(Legalizer(abilities).run(graph, fold=False), replay.checks)


def _held_range(dtype: DataType) -> Interval:
    lowest, highest = Interval.of(int32)
    return Interval(lowest if dtype.is_signed else 0, highest)


class _Checking(StatusReplay):
    def __init__(self, abilities: Abilities, guarded: Guarded, nodes: list[Node]) -> None:
        super().__init__(abilities, frozenset(), guarded.checks)
        self.nodes = set(nodes)

    def node(self, node: Node) -> tuple[Value, ...]:
        results = super().node(node)
        if node in self.nodes:
            with Builder.active().labelled(node.label):
                self.check(self._fits(node), f"{node}: a result needs more than Core ML's 32 bits")
        return results

    def _fits(self, node: Node) -> Value:
        operands = {
            name: self[value] if name in NOT_DATA else ops.cast(self[value], float32)
            for name, value in node.operator.operands_in(node.arguments)
        }
        if node.operator is ops.div:  # An integer divided by 0 gives 0.
            operands["b"] = ops.max(ops.abs(operands["b"]), operands["b"].like(1))
        estimate = operands["input"] if node.operator is ops.cast else copy(node, **operands)[0]
        fits = ~(ops.abs(estimate) > _LARGEST_ESTIMATE)
        return fits if node.output.dtype.is_signed else fits & (ops.cast(self[node.output], int32) >= 0)
