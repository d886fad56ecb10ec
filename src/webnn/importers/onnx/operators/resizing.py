"""Resize and Upsample."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from webnn import ops
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.ir import Constant, Dim, Value, dims
from webnn.ir.types import float32, int64
from webnn.passes.folding import known_dimensions

_EXACT_DENOMINATOR = 64
"""Products with scales such as 2 or 0.25 are exact in float32, so sizes stay formulas in the input's."""


def _entries(vector: Value, positions: Sequence[int]) -> Value:
    return ops.gather(vector, Constant.of(positions, int64), rule=ops.IndexRule.WRAP)


def _scaled_size(size: Dim, scale: Value, offset: float = 0) -> Dim:
    if isinstance(scale, Constant) and not offset:
        numerator, denominator = float(scale.array.item()).as_integer_ratio()
        if denominator <= _EXACT_DENOMINATOR:
            return size * numerator // denominator
    scaled = ops.cast(ops.size_as(size, float32) * ops.reshape(scale, []) + offset, int64)
    return known[0] if (known := known_dimensions(scaled)) else ops.dimension_of(scaled)


def _resized(
    input: Value,
    axes: Sequence[int],
    scales: Value | None,
    sizes: Sequence[Dim] | None = None,
    region: Value | None = None,
    **options: Any,
) -> Value:
    """Resizes just the axes that may change. `sizes` follow from `scales` unless they are given."""
    factors = [_entries(scales, [position]) if scales else None for position in range(len(axes))]
    sizes = sizes or [_scaled_size(input.shape[axis], factor) for axis, factor in zip(axes, factors) if factor]

    def changes(position: int) -> bool:
        if region:
            bounds = _entries(region, [position, position + len(axes)])
            if not isinstance(bounds, Constant) or bounds.array.tolist() != [0, 1]:
                return True
        factor = factors[position]
        is_scaled = factor is not None and not (isinstance(factor, Constant) and factor.array.item() == 1)
        return is_scaled or sizes[position] != input.shape[axes[position]]

    if not (changing := list(filter(changes, range(len(axes))))):
        return input
    return ops.resize(
        input,
        _entries(scales, changing) if scales else None,
        _entries(region, changing + [position + len(axes) for position in changing]) if region else None,
        axes=[axes[position] for position in changing],
        sizes=[sizes[position] for position in changing],
        **options,
    )


def _unless_same_shape(input: Value, resized: Value, scales: Value) -> Value:
    """Where the scales are too near 1 to change any size, ONNX Runtime and PyTorch copy the input."""
    growth = [new - old for old, new in zip(input.shape, resized.shape)]
    if all(each == 0 for each in growth):
        return input
    if any(dims.differ(each, 0) for each in growth) or not _may_change_no_size(scales):
        return resized
    fitted = ops.pad(input, [0] * input.rank, [dims.maximum(each, 0) for each in growth])
    for axis, size in enumerate(resized.shape):
        fitted = ops.slice_axis(fitted, axis, 0, size)
    is_same = reduce(ops.bitwise_and, (ops.size_as(each, int64).equals(0) for each in growth))
    return ops.select(is_same, fitted, resized)


def _may_change_no_size(scales: Value) -> bool:
    """From 1.5 up, only an axis of one element keeps its size, and that comes out the same either way."""
    if not isinstance(scales, Constant):
        return True
    factors = scales.array.tolist()
    return min(factors) >= 1 and any(1 < factor < 1.5 for factor in factors)


def _checked_scales(node: OnnxNode, scales: Value, count: int) -> Value:
    node.require(scales.type.size - count, "there are {} scales for {} axes", scales.type.size, count)
    if isinstance(scales, Constant) and not ((scales.array > 0) & (scales.array < float("inf"))).all():
        node.fail(f"the scales {scales.array.tolist()} must be positive and finite")
    return ops.reshape(scales, [count])


@converts("Upsample", "Resize")
def upsample(node: OnnxNode) -> Value:
    input, axes = node[0], range(node[0].rank)
    scales = _checked_scales(node, node.optional(1) or Constant.of(node.attribute("scales"), float32), input.rank)
    mode = node.choice("mode", {"nearest": "nearest", "linear": "linear", "bilinear": "linear"}, "nearest")
    if node.op_type == "Resize" and mode == "nearest":  # In opset 10, an axis that shrinks rounds up.
        shrunk = _resized(input, axes, ops.min(scales, scales.like(1)), coordinates="asymmetric", rounding="ceil")
        resized = _resized(shrunk, axes, ops.max(scales, scales.like(1)), coordinates="asymmetric", rounding="floor")
    else:
        resized = _resized(input, axes, scales, mode=mode, coordinates="asymmetric", rounding="floor")
    return _unless_same_shape(input, resized, scales)


@converts("Resize", since=11)
def resize(node: OnnxNode) -> Value:
    input = node[0]
    axes = node.axes(node.attribute("axes", range(input.rank)), input.rank)
    scales, sizes = None, None
    if node.has(3) and node[3].type.size != 0:
        if len(sizes := node.dimensions(3)) != len(axes):
            node.fail(f"there are {len(sizes)} sizes for {len(axes)} axes")
        policies = {"stretch": None, "not_larger": ops.min, "not_smaller": ops.max}
        if pick := node.choice("keep_aspect_ratio_policy", policies, "stretch"):
            olds = [input.shape[axis] for axis in axes]
            scale = reduce(pick, (ops.size_as(a, float32) / ops.size_as(b, float32) for a, b in zip(sizes, olds)))
            scales, sizes = ops.expand(scale, [len(axes)]), [_scaled_size(old, scale, 0.5) for old in olds]
    else:
        scales = _checked_scales(node, node[2], len(axes))
    coordinates = node.attribute("coordinate_transformation_mode", "half_pixel")
    region = ops.reshape(ops.cast(node[1], float32), [2 * len(axes)]) if coordinates == "tf_crop_and_resize" else None
    resized = _resized(
        input,
        axes,
        scales,
        sizes,
        region,
        mode=node.attribute("mode", "nearest"),
        coordinates=coordinates,
        rounding=node.attribute("nearest_mode", "round_prefer_floor"),
        cubic_coefficient=node.attribute("cubic_coeff_a", -0.75),
        exclude_outside=node.flag("exclude_outside"),
        antialias=node.flag("antialias"),
        extrapolation_value=node.attribute("extrapolation_value", 0.0),
    )
    return _unless_same_shape(input, resized, scales) if scales and not region else resized
