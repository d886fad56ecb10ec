"""Keeps NaN alive on back ends whose searches for the largest or smallest element pass over it."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Builder, Constant, Graph, Node, Operator, Replay, Value, checkpoint, copy


def keep_nan(graph: Graph, operators: Collection[Operator[..., Any]]) -> Graph:
    """Guards the nodes of `operators`. It precedes decomposition: softmax and its kin spread NaN by themselves."""
    replay = _Guarding(operators)
    return checkpoint(replay.graph(graph, Builder()), "nan") if any(map(replay.is_at_risk, graph.walk())) else graph


class _Guarding(Replay):
    def __init__(self, operators: Collection[Operator[..., Any]]) -> None:
        super().__init__()
        self.operators = operators

    def is_at_risk(self, node: Node) -> bool:
        if node.operator not in self.operators or not node["input"].dtype.is_float:
            return False
        if "updates" not in node.arguments and _lies_on_a_grid(node["input"]):
            return False
        return node.options.get("kind", node.options.get("reduction", "max")) in ("max", "min")

    def node(self, node: Node) -> tuple[Value, ...]:
        if not self.is_at_risk(node):
            return super().node(node)
        arguments = {name: self._argument(argument) for name, argument in node.arguments.items()}
        guard = _position if node.operator in (ops.arg_max, ops.arg_min) else _extreme
        with Builder.active().labelled(node.label):
            self.values[node.output] = guard(node, arguments)
        return (self[node.output],)


def _lies_on_a_grid(value: Value) -> bool:
    """Levels times a finite scale are never NaN."""
    source = value.made_by(ops.dequantize_linear)
    return bool(source and isinstance(source["scale"], Constant) and np.isfinite(source["scale"].array).all())


def _marks(x: Value) -> Value:
    return ops.cast(ops.compare(x, x, relation="!="), x.dtype)


def _extreme(node: Node, arguments: dict[str, Any]) -> Value:
    """The same search among marks that beat everything else shows which results a NaN reaches."""
    is_min = node.operator is ops.reduce_min or arguments.get("reduction") == "min"
    marks = {name: _marks(arguments[name]) for name in ("input", "updates") if name in arguments}
    (result,) = copy(node, **arguments)
    (best,) = copy(node, **arguments | {name: -mark if is_min else mark for name, mark in marks.items()})
    return ops.select(best < 0 if is_min else best > 0, result.like(math.nan), result)


def _position(node: Node, arguments: dict[str, Any]) -> Value:
    marks, axis, keep = _marks(arguments["input"]), node["axis"], node["keep_dimensions"]
    first_nan = ops.arg_max(marks, axis, keep_dimensions=keep, output_data_type=node.output.dtype)
    has_nan = ops.reduce_max(marks, axes=[axis], keep_dimensions=keep) > 0
    return ops.select(has_nan, first_nan, copy(node, **arguments)[0])
