"""Weights that no integer kernel takes are stored as int8, and become floats again when the model is compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, Builder, Constant, Graph, Node, Operator, Results, Rule, Value, copy, rewrite
from webnn.ir.types import float32
from webnn.quantization.layers import Layer, find_layers, float_constant
from webnn.quantization.levels import full_levels
from webnn.quantization.scheme import Form

_RECURRENT = ("weight", "recurrent_weight")
_WEIGHTS: dict[Operator[..., Any], tuple[str, ...]] = {
    ops.rnn: _RECURRENT,
    ops.gru: _RECURRENT,
    ops.lstm: _RECURRENT,
    ops.transposed_convolution: ("filter",),
    ops.conv_transpose2d: ("filter",),
    ops.matmul: ("a", "b"),
    ops.add: ("a", "b"),
}
_LEAST_WEIGHTS_A_SCALE = 16
_LEAST_IN_AN_EMBEDDING = 2**18
_MOST_PEAK = 20


def with_stored_layers(graph: Graph) -> Graph:
    """Puts an `identity` on each such tensor, which `find_layers` takes for a layer."""
    taken = {layer.constant for layer in find_layers(graph)}

    def mark(node: Node) -> Results | None:
        changes = {}
        for name in _WEIGHTS[node.operator]:
            constant = float_constant(node[name])
            if constant and constant not in taken and (node.operator is not ops.add or _is_embedding(constant.array)):
                with Builder.active().labelled(constant.name or node.label):
                    changes[name] = ops.identity(node[name])
        return copy(node, **changes) if changes else None

    return rewrite(graph, [Rule(tuple(_WEIGHTS), mark)], "mark")


def _is_embedding(term: Array) -> bool:
    """Such as one of positions. A bias is smaller, and a mask has negative values that dwarf the others."""
    if term.size < _LEAST_IN_AN_EMBEDDING:
        return False
    values = term.astype(np.float32, copy=False)
    low, high = float(values.min()), float(values.max())
    return -low / 2 < high < _MOST_PEAK * float(np.median(np.abs(values)))


def stored_form(layer: Layer) -> Form:
    array = layer.constant.array.astype(np.float32)[None]  # Scales along this axis are one for all.
    axes = [axis for axis, size in enumerate(array.shape) if not axis or size * _LEAST_WEIGHTS_A_SCALE <= array.size]
    axis = min(axes, key=lambda axis: np.square(np.abs(_lines(array, axis)).max(axis=1)).mean())
    levels, scales = full_levels(_lines(array, axis))
    restacked = np.moveaxis(levels.reshape(np.moveaxis(array, axis, 0).shape), 0, axis)
    stored = Constant(np.ascontiguousarray(restacked[0]), layer.constant.name)
    factors = Constant(scales.reshape([-1 if other == axis else 1 for other in range(1, array.ndim)]))

    def build(node: Node) -> Value:
        return ops.cast(ops.cast(stored, float32) * factors, node.output.dtype)

    return Form("int8 for storage only", build)


def _lines(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
