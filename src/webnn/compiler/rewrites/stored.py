"""Turns weights that are stored as int8 and a scale back into floats, for the kernels that need constant weights.

Folding leaves what grows so much. That suits any other reader, such as a lookup in a table, which converts as it loads.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from webnn import ops
from webnn.ir import Constant, Graph, Node, Output, Rule, Trait, Value, rule
from webnn.ir.types import float32, int8

_NEED_CONSTANTS = (ops.rnn, ops.gru, ops.lstm, ops.transposed_convolution, ops.conv_transpose2d, ops.matmul)


def _levels_of(product: Node) -> Constant | None:
    cast, scales = product["a"].made_by(ops.cast), product["b"]
    if not cast or not isinstance(levels := cast["input"], Constant) or not isinstance(scales, Constant):
        return None
    return levels if levels.dtype is int8 and scales.dtype is float32 and levels.shape == product.output.shape else None


def _levels_in_need(graph: Graph) -> Iterator[Constant | None]:
    waiting = [value for node in graph.walk() if node.operator in _NEED_CONSTANTS for value in node.operands]
    seen = set[Value]()
    while waiting:
        if not isinstance(value := waiting.pop(), Output) or value in seen:
            continue
        seen.add(value)
        if value.node.operator is ops.mul:
            yield _levels_of(value.node)
        elif value.node.operator is ops.cast or value.node.has(Trait.MOVEMENT):
            waiting += value.node.operands


def restoring_stored_weights(graph: Graph) -> Rule:
    needed = set(_levels_in_need(graph))

    @rule(ops.mul)
    def restore_stored_weights(node: Node) -> Value | None:
        if not (levels := _levels_of(node)) or levels not in needed:
            return None
        with np.errstate(all="ignore"):
            return Constant(levels.array * node["b"].array, levels.name)

    return restore_stored_weights
