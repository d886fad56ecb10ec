"""The rewrite driver: replays a graph into a builder that has rules."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from webnn.ir import dims
from webnn.ir.builder import Builder, Rule
from webnn.ir.dims import Dim, Symbolic
from webnn.ir.graph import Graph, Node, Output, Value
from webnn.ir.printer import format_graph
from webnn.ir.types import TensorType
from webnn.ir.verifier import verify


class Replay:
    """Copies nodes into the active builder, and remembers what became of each value and named dimension."""

    def __init__(self, sizes: Mapping[str, Dim] | None = None) -> None:
        self.values: dict[Value, Value] = {}
        self.sizes = dict(sizes or {})

    def __getitem__(self, old: Value) -> Value:
        return self.values.get(old, old)

    def graph(self, graph: Graph, builder: Builder) -> Graph:
        with builder:
            inputs = [builder.input(old.name, TensorType(old.dtype, self._argument(old.shape))) for old in graph.inputs]
            return builder.finish(dict(zip(graph.outputs, self.inline(graph, inputs))))

    def inline(self, graph: Graph, inputs: Sequence[Value] = ()) -> list[Value]:
        """Adds the nodes of `graph` to the active builder, and returns its outputs."""
        readers = Builder.active().readers
        self.values.update(zip(graph.inputs, inputs, strict=True))
        readers.update({self[old]: graph.uses[old] for old in graph.inputs})
        for node in graph.nodes:
            for old, new in zip(node.outputs, self.node(node)):
                # A value that already has readers replaces a node that was one of them.
                readers[new] += graph.uses[old] - (new in readers)
        return [self[old] for old in graph.outputs.values()]

    def node(self, node: Node) -> tuple[Value, ...]:
        builder = Builder.active()
        with builder.labelled(node.label or builder.label):
            arguments = {name: self._argument(argument) for name, argument in node.arguments.items()}
            results = builder.apply(node.operator, arguments)
        self.values.update(zip(node.outputs, results))
        if node.defines:
            self._rename(node, results)
        return results

    def _rename(self, node: Node, results: Sequence[Value]) -> None:
        renamed = {a: b for old, new in zip(node.outputs, results) for a, b in zip(old.shape, new.shape)}
        for position, old_size in enumerate(node.defines):
            if old_size not in renamed:
                assert isinstance(results[0], Output), f"{node} was replaced by something that defines no size"
                renamed[old_size] = results[0].node.defines[position]
            self.sizes[old_size.name] = renamed[old_size]

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, Value):
            return self[argument]
        if isinstance(argument, tuple):
            return tuple(map(self._argument, argument))
        if isinstance(argument, Symbolic):
            return dims.substitute(argument, self.sizes)
        if isinstance(argument, Graph):
            return self.graph(argument, Builder.active().region())
        return argument


def rewrite(graph: Graph, rules: Iterable[Rule], name: str, sizes: Mapping[str, Dim] | None = None) -> Graph:
    """Runs the pass called `name`: applies `rules` everywhere, drops dead nodes, and pins the dimensions in `sizes`."""
    return checkpoint(Replay(sizes).graph(graph, Builder(rules)), name)


_dump_numbers = itertools.count()


def checkpoint(graph: Graph, name: str) -> Graph:
    """Verifies `graph` if WEBNN_VERIFY is set, and writes it to the folder that WEBNN_DUMP names."""
    if folder := os.environ.get("WEBNN_DUMP"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{next(_dump_numbers):03}-{name}.txt").write_text(format_graph(graph), "utf-8")
    if os.environ.get("WEBNN_VERIFY"):
        verify(graph)
    return graph
