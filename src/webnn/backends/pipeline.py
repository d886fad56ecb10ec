"""The way from a graph to what a vendor's back end can lower: optimise, legalise, place, partition, guard indices."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from webnn import ops
from webnn.backends.lowering import MISFITS, LoweringTable
from webnn.errors import NotSupportedError
from webnn.ir import Builder, DataType, Graph, Node, Replay, Value, dims
from webnn.passes import optimize
from webnn.passes.bounds import Bounds, Interval
from webnn.passes.indices import Guarded, guard_indices
from webnn.passes.legalize import Legalizer
from webnn.passes.nan import keep_nan
from webnn.passes.partition import Part
from webnn.passes.placement import HOST, Explanation, Placement, place

_MOST_REASONS, _MOST_EXAMPLES = 8, 2


@dataclass(frozen=True)
class PlacedGraph:
    """A graph in the back end's operators as far as that can be, and the place of each node."""

    table: LoweringTable[Any]
    graph: Graph
    placements: dict[Node, Placement]

    @staticmethod
    def of(graph: Graph, table: LoweringTable[Any], speculate: bool = False) -> "PlacedGraph":
        legalizer, graph = Legalizer(table.abilities), optimize(graph, keep_quantization=True)
        graph = table.prepare(table.speculate(graph) if speculate else graph)
        graph = legalizer.run(keep_nan(graph, table.loses_nan))
        return PlacedGraph(table, graph, place(graph, legalizer, {**table.on_host(graph), **_testing(graph)}))

    @property
    def explanation(self) -> Explanation:
        return Explanation(self.table.name, tuple(self.placements.values()))

    @property
    def on_host(self) -> set[Node]:
        return {node for node, placement in self.placements.items() if placement.place != self.table.name}

    def guarded(self, part: Part | None = None) -> Guarded:
        """One part, or the whole graph, ready to lower."""
        input_names = dims.names_in(dim for value in self.graph.inputs for dim in value.shape)
        known: dict[Value, Interval] = {}
        if part:
            bounds = Bounds()
            for outer, inner in zip(part.inputs, part.graph.inputs):
                if outer.dtype.is_integer:
                    known[inner] = Interval(*bounds(outer).numeric())
        abilities = self.table.abilities
        guarded = guard_indices(part.graph if part else self.graph, abilities, Bounds(known), input_names)
        if not any(map(self.table.refusal, (node for node in guarded.graph.walk() if node.outputs))):
            return guarded
        return Guarded(Legalizer(abilities).run(guarded.graph, fold=False), guarded.checks)


def _testing(graph: Graph) -> dict[Node, Placement]:
    """The nodes that count a run's misfits. The device must not start before the host has that count."""
    needed, placements = {graph.outputs.get(MISFITS)}, {}
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            placements[node] = Placement.of(node, HOST, "it helps to test whether a run suits the fused kernels")
    return placements


def whole(graph: Graph, table: LoweringTable[Any]) -> Guarded:
    """All of `graph`, ready to lower into a file. No host stands behind a file, so no node may move."""
    plan = PlacedGraph.of(graph, table)
    if refused := [placement for placement in plan.placements.values() if placement.place != table.name]:
        raise NotSupportedError(listing(f"{table.name} cannot express {count(refused)}", refused))
    for name, value in plan.graph.outputs.items():  # No node makes an output that is an input or a constant.
        if reason := table.tensor_refusal(value):
            raise NotSupportedError(f'the output "{name}" is {value.type}, and {reason}')
    return plan.guarded()


def voided_on_failure(guarded: Guarded, table: LoweringTable[Any], given_as: Callable[[DataType], DataType]) -> Graph:
    """For a file that cannot raise: after a failed check, no result can be taken for an answer.

    Floats become NaN, and integers the end of their range that is furthest from 0.
    """
    if not guarded.checks:
        return guarded.graph
    with Builder() as builder:
        inputs = [builder.input(value.name, value.type) for value in guarded.graph.inputs]
        *results, status = Replay().inline(guarded.graph, inputs)
        is_fine, voided = ops.reshape(status, []).equals(0), []
        for result in (ops.cast(result, given_as(result.dtype)) for result in results):
            void = math.nan if result.dtype.is_float else max(result.dtype.limits, key=abs)
            voided.append(ops.select(is_fine, result, result.like(void)))
        graph = builder.finish(dict(zip(guarded.graph.outputs, [*voided, status])))
    return Legalizer(table.abilities).run(graph, fold=False)


def count(placements: Sequence[Placement]) -> str:
    total = len(_source_nodes(placements))
    return "1 node" if total == 1 else f"{total} nodes"


def listing(title: str, placements: Sequence[Placement], most_reasons: int = _MOST_REASONS) -> str:
    """A line for each reason, the commonest first, with a few of its nodes."""
    by_reason: defaultdict[str, list[Placement]] = defaultdict(list)
    for placement in placements:
        by_reason[placement.reason].append(placement)
    groups = sorted(((_source_nodes(group), reason) for reason, group in by_reason.items()), key=lambda g: -len(g[0]))
    lines = [f"{title}:"]
    for nodes, reason in groups[:most_reasons]:
        others = f" and {len(nodes) - _MOST_EXAMPLES} more" if len(nodes) > _MOST_EXAMPLES else ""
        lines.append(f"  {', '.join(nodes[:_MOST_EXAMPLES])}{others}: {reason}")
    if len(groups) > most_reasons:
        lines.append(f"  and {len(groups) - most_reasons} more reasons")
    return "\n".join(lines)


def _source_nodes(placements: Sequence[Placement]) -> list[str]:
    """One node of a file may have become many, which all carry its label. It is then named by that alone."""
    names: dict[str | int, str] = {}
    for position, placement in enumerate(placements):
        source = placement.label or position
        names[source] = f"[{source}]" if source in names else placement.node
    return list(names.values())
