"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Literal, TypedDict

from webnn import ops
from webnn.importers import checks, static
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import filled, flattened, iota_along, widened
from webnn.ir import Dim, Value, dims
from webnn.ir.types import int64


class Window(TypedDict):
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[tuple[Dim, Dim]]


def _per_axis(node: OnnxNode, name: str, count: int, default: int) -> list[int]:
    numbers: list[int] = node.attribute(name, None) or [default] * count
    return list(checks.counted(numbers, count, name))


def _pads_to_same(node: OnnxNode) -> bool:
    same = {"": False, "NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    return bool(node.choice("auto_pad", same, "NOTSET"))


def _shared_out(node: OnnxNode, total: Dim) -> tuple[Dim, Dim]:
    less, more = total // 2, total - total // 2
    return (less, more) if node.attribute("auto_pad", "") == "SAME_UPPER" else (more, less)


def _stated_window(node: OnnxNode, count: int) -> Window:
    pads = [0] * 2 * count if node.attribute("auto_pad", "") == "VALID" else _per_axis(node, "pads", 2 * count, 0)
    strides, dilations = _per_axis(node, "strides", count, 1), _per_axis(node, "dilations", count, 1)
    checks.positive(min(strides, default=1), "a stride")
    return {"strides": strides, "dilations": dilations, "padding": list(zip(pads, pads[count:]))}


def _reaches(kernel: Sequence[Dim], window: Window) -> list[Dim]:
    return [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, window["dilations"])]


def window_options(node: OnnxNode, spatial: Sequence[Dim], kernel: Sequence[Dim]) -> Window:
    """The strides, dilations and padding that a node's attributes ask for, `auto_pad` included."""
    window = _stated_window(node, len(spatial))
    if _pads_to_same(node):
        window["padding"] = [
            _shared_out(node, dims.maximum((dims.ceildiv(size, stride) - 1) * stride + reach - size, 0))
            for size, stride, reach in zip(spatial, window["strides"], _reaches(kernel, window))
        ]
    return window


@converts("Conv")
def conv(node: OnnxNode) -> Value:
    window = window_options(node, node[0].shape[2:], node[1].shape[2:])
    return ops.convolution(node[0], node[1], node.optional(2), groups=node.attribute("group", 1), **window)


@converts("ConvTranspose")
def conv_transpose(node: OnnxNode) -> Value:
    spatial = node[0].shape[2:]
    window = _stated_window(node, len(spatial))
    extra: list[Dim] = [*_per_axis(node, "output_padding", len(spatial), 0)]
    wanted = node.attribute("output_shape", [])[-len(spatial) :]
    if not wanted and _pads_to_same(node):
        wanted = [size * stride for size, stride in zip(spatial, window["strides"])]
    if wanted:
        axes = zip(spatial, window["strides"], _reaches(node[1].shape[2:], window), extra, wanted, strict=True)
        surplus = [(size - 1) * stride + reach + more - target for size, stride, reach, more, target in axes]
        window["padding"] = [_shared_out(node, dims.maximum(each, 0)) for each in surplus]
        extra = [more + dims.maximum(-each, 0) for more, each in zip(extra, surplus)]
    groups = node.attribute("group", 1)
    return ops.transposed_convolution(node[0], node[1], node.optional(2), output_padding=extra, groups=groups, **window)


def _pool_window(node: OnnxNode, input: Value) -> Window:
    """In ceil mode, the end is padded for a last window that partly fits, unless that would start in the padding."""
    spatial, kernel = input.shape[2:], node.attribute("kernel_shape")
    window = window_options(node, spatial, kernel)
    if node.flag("ceil_mode") and not _pads_to_same(node):
        padding = []
        axes = zip(spatial, window["strides"], _reaches(kernel, window), window["padding"])
        for size, stride, reach, (beginning, ending) in axes:
            travel = beginning + size + ending - reach
            room = -travel % stride if isinstance(travel, int) else stride - 1
            padding.append((beginning, dims.minimum(ending + room, reach - 1)))
        window["padding"] = padding
    return window


def _pool(node: OnnxNode, input: Value, kind: Literal["max", "average", "sum"], window: Window) -> Value:
    return ops.pool(input, kind=kind, window=node.attribute("kernel_shape"), **window)


@converts("AveragePool")
def average_pool(node: OnnxNode) -> Value:
    input, window = node[0], _pool_window(node, node[0])
    if node.flag("count_include_pad"):
        # The padding that the node states counts, but not what ceil mode adds to it.
        stated = window_options(node, input.shape[2:], node.attribute("kernel_shape"))["padding"]
        if stated != window["padding"] and max(window["dilations"]) > 1:
            node.refuse("counting the padding of a dilated window in ceil mode, on which implementations disagree,")
        beginnings = [beginning for beginning, _ in stated]
        endings = [dims.minimum(a[1], b[1]) for a, b in zip(stated, window["padding"])]
        input = ops.pad(input, [0, 0, *beginnings], [0, 0, *endings])
        window["padding"] = [(0, ending - counted) for (_, ending), counted in zip(window["padding"], endings)]
    return _pool(node, input, "average", window)


def average_over_whole_windows(node: OnnxNode, input: Value) -> Value:
    """Unlike in AveragePool, even the part of a window that ceil mode adds counts toward its size."""
    return _pool(node, input, "sum", _pool_window(node, input)) / math.prod(node.attribute("kernel_shape"))


@converts("MaxPool")
def max_pool(node: OnnxNode) -> list[Value]:
    window = _pool_window(node, node[0])
    largest = _pool(node, node[0], "max", window)
    return [largest, _places_of(node, largest, window)] if node.wants(1) else [largest]


def _places_of(node: OnnxNode, largest: Value, window: Window) -> Value:
    """The flat position in the input of the first element in each window that is its largest."""
    input, kernel = node[0], node.attribute("kernel_shape")
    spatial, counts = input.shape[2:], largest.shape[2:]
    grid = [*counts, *kernel]
    places = [
        _nearest_tap_inside(
            iota_along(axis, grid) * stride + iota_along(len(counts) + axis, grid) * dilation - static.as_scalar(start),
            size,
            dilation,
        )
        for axis, (size, stride, dilation, (start, _)) in enumerate(
            zip(spatial, window["strides"], window["dilations"], window["padding"])
        )
    ]

    def flat(strides: Sequence[Dim]) -> Value:
        total = filled(0, int64, grid)
        for place, stride in zip(places, strides):
            total += place * static.as_scalar(stride)
        return total

    planes, area = input.shape[:2], dims.product(spatial)
    taps = ops.gather(ops.reshape(input, [*planes, area]), flat(dims.strides(spatial)), axis=2)
    by_tap = [*largest.shape, dims.product(kernel)]
    first = ops.arg_max(ops.reshape(taps, by_tap), largest.rank, keep_dimensions=True)
    order = dims.strides(spatial[::-1])[::-1] if node.flag("storage_order") else dims.strides(spatial)
    within = ops.gather_elements(ops.expand(ops.reshape(flat(order), by_tap[2:]), by_tap), first, axis=largest.rank)
    plane = ops.reshape(ops.iota(dims.product(planes)), [*planes, *[1] * len(counts)])
    return ops.reshape(within, largest.shape) + plane * static.as_scalar(area)


def _nearest_tap_inside(place: Value, size: Dim, dilation: int) -> Value:
    """A tap in the padding repeats one of its window's own, so it changes neither the largest nor which is first."""
    before, after = (ops.relu(distance) + (dilation - 1) for distance in (-place, place - static.as_scalar(size - 1)))
    return place + (before / dilation - after / dilation) * dilation


@converts("MaxUnpool")
def max_unpool(node: OnnxNode) -> Value:
    input = node[0]
    window = _stated_window(node, input.rank - 2)
    axes = zip(input.shape[2:], window["strides"], node.attribute("kernel_shape"), window["padding"], strict=True)
    inferred = [(size - 1) * stride + taps - dims.total(cut) for size, stride, taps, cut in axes]
    shape = node.dimensions(2) if node.has(2) else [*input.shape[:2], *inferred]
    zeros = filled(0, input.dtype, [dims.product(shape)])
    spread = ops.scatter_elements(zeros, flattened(node[1]), flattened(input), rule=ops.IndexRule.STRICT)
    return ops.reshape(spread, shape)


@converts("LpPool", "GlobalLpPool", since=2)
def lp_pool(node: OnnxNode) -> Value:
    power = checks.positive(node.attribute("p", 2), "p")
    magnitudes = ops.abs(widened(node[0]))
    powers = ops.pow(magnitudes, magnitudes.like(power))
    if node.op_type == "LpPool":
        total = _pool(node, powers, "sum", _pool_window(node, node[0]))
    else:
        total = ops.reduce_sum(powers, axes=range(2, powers.rank), keep_dimensions=True)
    return ops.cast(ops.pow(total, total.like(1 / power)), node[0].dtype)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: OnnxNode) -> Value:
    reduce = ops.reduce_max if node.op_type == "GlobalMaxPool" else ops.reduce_mean
    return reduce(node[0], axes=range(2, node[0].rank), keep_dimensions=True)
