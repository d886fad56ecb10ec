"""Looks over a model's nodes before any is converted: their order, their number and whether all are supported."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers.limits import expanded_length
from webnn.importers.onnx.protos import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto
from webnn.importers.onnx.registry import CONVERTERS

NEWEST_OPSET = 29

Opsets: TypeAlias = Mapping[str, int]
FunctionKey: TypeAlias = tuple[str, str, str]


def domain_of(proto: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def opsets_of(proto: ModelProto | FunctionProto) -> Opsets:
    opsets = {domain_of(entry): entry.version for entry in proto.opset_import}
    if opsets.get("", 0) > NEWEST_OPSET:
        raise NotSupportedError(f"opset {opsets['']} is not supported; export the model for {NEWEST_OPSET} or lower")
    return opsets


def functions_of(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(domain_of(function), function.name, function.overload): function for function in model.functions}


def called_by(node: NodeProto) -> FunctionKey:
    return domain_of(node), node.op_type, node.overload


def label_of(node: NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def schema_with_body(node: NodeProto, opset: int) -> Any:
    """The node's `OpSchema`, if that has a function body. The type stubs of onnx leave bodies out."""
    import onnx

    if not onnx.defs.has(node.op_type, opset, domain_of(node)):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, opset, domain_of(node))
    return schema if schema.has_function or schema.has_context_dependent_function else None


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def names_read(node: NodeProto) -> list[str]:
    """A node's inputs, and what its subgraphs read from outside."""
    return [*node.input, *(name for graph in subgraphs(node) for name in free_names(graph))]


def free_names(graph: GraphProto) -> list[str]:
    own = {value.name for value in (*graph.input, *graph.initializer)}.union(*(node.output for node in graph.node))
    return [name for name in all_names_read(graph) if name not in own]


def all_names_read(graph: GraphProto) -> list[str]:
    return [*(name for node in graph.node for name in names_read(node)), *(output.name for output in graph.output)]


def in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """ONNX requires nodes to follow those that they read, but tools that edit models often forget."""
    producers = {name: position for position, node in enumerate(nodes) for name in node.output if name}
    needs = {
        position: [producers[name] for name in names_read(node) if name in producers]
        for position, node in enumerate(nodes)
    }
    if all(earlier < position for position, needed in needs.items() for earlier in needed):
        return nodes
    try:
        return [nodes[position] for position in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as cycle:
        raise InvalidModelError(f'the node "{label_of(nodes[cycle.args[1][0]])}" depends on its own output') from None


@dataclass(frozen=True, eq=False)
class _Body:
    nodes: Sequence[NodeProto]
    opsets: Opsets


def survey(model: ModelProto) -> int:
    """Counts the nodes, with functions expanded. Refuses all the operators that have no converter at once."""
    functions = functions_of(model)
    bodies: dict[FunctionKey, _Body] = {}
    unsupported: defaultdict[str, list[str]] = defaultdict(list)

    def contents(body: _Body) -> tuple[int, list[_Body]]:
        called, opsets = [], body.opsets
        for node in body.nodes:
            called += [_Body(graph.node, opsets) for graph in subgraphs(node)]
            domain, op_type, _ = key = called_by(node)
            if not all(isinstance(part, str) for part in key):  # Protobuf gives bytes for what is not UTF-8.
                raise InvalidModelError(f'the operator of the node "{label_of(node)}" has a name that is not text')
            if function := functions.get(key):
                called.append(bodies.setdefault(key, _Body(function.node, {**opsets, **opsets_of(function)})))
            elif not (
                CONVERTERS.find(op_type, domain, opset := opsets.get(domain, 1)) or schema_with_body(node, opset)
            ):
                unsupported[f"{op_type} ({domain or 'ai.onnx'}, opset {opset})"].append(label_of(node))
        return len(body.nodes), called

    total = expanded_length(_Body(model.graph.node, opsets_of(model)), contents)
    if unsupported:
        lines = [
            f'  {name}: "{labels[0]}"' + (f" and {len(labels) - 1} more" if labels[1:] else "")
            for name, labels in sorted(unsupported.items())
        ]
        advice = f"Export the model without them, for an opset from 7 to {NEWEST_OPSET}, or define them as functions."
        raise NotSupportedError("\n".join(["the model uses operators that are not supported:", *lines, advice]))
    return total
