"""Pooling and resizing."""

from collections.abc import Sequence
from typing import Any

import tflite

from webnn import ops
from webnn.errors import InvalidModelError
from webnn.importers import checks
from webnn.importers.tflite.node import StoredValue, TfliteNode, activated, converts
from webnn.ir import Constant, Dim, Value, dims
from webnn.ir.types import float32


def padding_for(
    kind: int, spatial: Sequence[Dim], window: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]
) -> list[tuple[Dim, Dim]]:
    """SAME pads until there is a window for each stride of the input, and puts an odd element at the end."""
    if kind != tflite.Padding.SAME:
        return [(0, 0)] * len(spatial)
    checks.positive(min(strides), "a stride")
    totals = [
        dims.maximum((dims.ceildiv(size, stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
        for size, taps, stride, dilation in zip(spatial, window, strides, dilations)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _pool(x: Value, kind: Any, options: Any) -> Value:
    window, strides = [options.FilterHeight(), options.FilterWidth()], [options.StrideH(), options.StrideW()]
    padding = padding_for(options.Padding(), x.shape[1:3], window, strides, [1, 1])
    return ops.pool(x, kind=kind, window=window, strides=strides, dilations=[1, 1], padding=padding, channels_last=True)


def _rounded(levels: Value, node: TfliteNode) -> Value:
    """Averages of levels often fall halfway between two, and TensorFlow Lite rounds those away from zero."""
    return ops.cast(levels + ops.select(levels < 0, levels.like(-0.5), levels.like(0.5)), node.result_type)


@converts("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def pool(node: TfliteNode) -> Value:
    x, options = node[0], node.options("Pool2D")
    if node.operation.kind == "MAX_POOL_2D":
        pooled = _pool(x, "max", options)
    elif node.operation.kind == "L2_POOL_2D":
        pooled = ops.sqrt(_pool(x * x, "average", options))
    elif x.dtype.is_float:
        pooled = _pool(x, "average", options)
    else:
        ones = ops.expand(Constant.of(1, float32), (1, *x.shape[1:3], 1))
        pooled = _rounded(_pool(ops.cast(x, float32), "sum", options) / _pool(ones, "sum", options), node)
    function = options.FusedActivationFunction()
    return activated(StoredValue(pooled, node.results[0].quantization).real(), function) if function else pooled


@converts("RESIZE_BILINEAR")
def resize_bilinear(node: TfliteNode) -> Value:
    x, options = node[0], node.options("ResizeBilinear")
    coordinates = _coordinates(options, "half_pixel")
    real = x if x.dtype.is_float else ops.cast(x, float32)
    resized = ops.resize(real, axes=(1, 2), sizes=node.sizes(1), mode="linear", coordinates=coordinates)
    return resized if x.dtype.is_float else _rounded(resized, node)


@converts("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(node: TfliteNode) -> Value:
    options = node.options("ResizeNearestNeighbor")
    coordinates = _coordinates(options, "tf_half_pixel_for_nn")
    rounding: ops.ResizeRounding = "round_prefer_ceil" if options.AlignCorners() else "floor"
    return ops.resize(node[0], axes=(1, 2), sizes=node.sizes(1), coordinates=coordinates, rounding=rounding)


def _coordinates(options: Any, centered: ops.ResizeCoordinates) -> ops.ResizeCoordinates:
    if options.AlignCorners() and options.HalfPixelCenters():
        raise InvalidModelError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if options.AlignCorners() else centered if options.HalfPixelCenters() else "asymmetric"
