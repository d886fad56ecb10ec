"""For `precision="int16"`: products with constant weights round both operands, where that saves time."""

from __future__ import annotations

from webnn import ops
from webnn.compiler import kernels
from webnn.compiler.kernels import convolution, winograd
from webnn.compiler.kernels.scaled import LARGEST_WEIGHT, block_length, rounded_weights
from webnn.compiler.kernels.site import known_array
from webnn.compiler.operators import narrow_convolution, narrow_matmul, round_to_int16
from webnn.compiler.plan import Plan
from webnn.ir import Array, Constant, Declined, Dim, Node, Rule, Value, dims, rule
from webnn.ir.types import float32, int16
from webnn.ops.axiswise import lengthen

_LEAST_ROWS = 4
_LEAST_TERMS = 16
_SHORT_BLOCK = 32  # A shorter one takes as long to round, for the square root and the division.


def _rounded(input: Value, groups: int, terms: int) -> Value:
    """Each of the last axis's groups, as whole blocks."""
    block, leading = block_length(terms), input.shape[:-1]
    if missing := -terms % block:
        grouped = lengthen(ops.reshape(input, (dims.product(leading), groups, terms)), 2, terms + missing)
        input = ops.reshape(grouped, (*leading, groups * (terms + missing)))
    return round_to_int16(input, block=block)


def _weights_if_faster(plan: Plan, weights: Array | None, rows: Dim, terms: Dim, uses: Dim) -> Array | Declined:
    """`terms` lie side by side in a row or pixel, and each meets `uses` weights."""
    if weights is None:
        return Declined("the weights are not constant")
    if dims.high(rows) < _LEAST_ROWS:
        return Declined(f"it has fewer than {_LEAST_ROWS} rows")
    if dims.high(terms) < _LEAST_TERMS:
        return Declined(f"it has fewer than {_LEAST_TERMS} input channels")
    enough = plan.target.tuning.vectors_worth_rounding * plan.target.lanes(float32)
    if dims.high(uses) < enough * dims.ceildiv(_SHORT_BLOCK, dims.high(terms)):
        return Declined("with so few output channels, rounding the input would take longer than it saves")
    if not weights.size or not -LARGEST_WEIGHT <= float(weights.min()) <= float(weights.max()) <= LARGEST_WEIGHT:
        return Declined("a weight is huge or not finite")
    return weights


def int16_rules(plan: Plan) -> list[Rule]:
    target = plan.target

    @rule(ops.matmul)
    def multiply_in_int16(node: Node) -> Value | None:
        a, (*rows, columns) = node["a"], node.output.shape
        if a.dtype is not float32 or not kernels.takes(node):
            return None
        outcome = _weights_if_faster(plan, known_array(node["b"]), dims.product(rows), node["b"].shape[-2], columns)
        if (weights := plan.unless_declined(node, "int16", outcome)) is None:
            return None
        block = block_length(terms := weights.shape[-2])
        a = ops.reshape(a, (*a.shape[:-1], terms))
        return narrow_matmul(_rounded(a, 1, terms), Constant(rounded_weights(weights, -2, block)), block=block)

    def filter_if_faster(node: Node) -> Array | Declined:
        (features, channels, *window), rows = node["filter"].shape, dims.product(node.output.shape[:-1])
        if isinstance(winograd.best_size(node, target, target.tuning.int16_cost), int):
            return Declined("Winograd's method should be faster, and would magnify the rounding")
        uses = features // node["groups"] * dims.product(window) // dims.product(node["strides"])
        return _weights_if_faster(plan, known_array(node["filter"]), rows, channels, uses)

    @rule(ops.convolution)
    def convolve_in_int16(node: Node) -> Value | None:
        if node["input"].dtype is not float32 or not kernels.takes(node) or convolution.is_depthwise(node):
            return None
        if (weights := plan.unless_declined(node, "int16", filter_if_faster(node))) is None:
            return None
        block = block_length(channels := weights.shape[1])
        filter = rounded_weights(weights, 1, block)
        fill = ops.expand(Constant.of(0, int16), [filter.shape[1] * filter.shape[-1]])
        window = {name: node[name] for name in ("strides", "dilations", "padding", "groups")}
        input = _rounded(node["input"], node["groups"], channels)
        return narrow_convolution(input, Constant(filter), fill, **window, block=block)

    return [multiply_in_int16, convolve_in_int16]
