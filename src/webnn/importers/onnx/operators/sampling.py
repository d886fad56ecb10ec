"""Operators that read or write an image at computed points."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from webnn import ops
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.operators.windows import Window, window_options
from webnn.importers.onnx.registry import MICROSOFT, converts
from webnn.importers.shaping import move_axis
from webnn.importers.static import as_scalar
from webnn.ir import Dim, Value, dims
from webnn.ir.types import float32, float64, int32, int64


class _Tap(NamedTuple):
    """On one axis: a pixel near each point, and its weight."""

    pixel: Value
    weight: Value


def _real(value: Value) -> Value:
    return ops.cast(value, float64 if value.dtype == float64 else float32)


def _whole(position: Value) -> Value:
    """As an index. Passing through int32 saturates it far enough from the ends of int64 for any arithmetic."""
    return ops.cast(ops.cast(position, int32), int64)


def _taps(position: Value, mode: str = "linear") -> list[_Tap]:
    if mode == "nearest":
        return [_Tap(_whole(ops.round_even(position)), position.like(1))]
    below = ops.floor(position)
    steps, coefficient = (range(-1, 3), -0.75) if mode == "cubic" else (range(2), None)
    rest, one = position - below, position.like(1)
    return [
        _Tap(_whole(below) + step, ops.interpolation_weight(rest - step, one, rest.dtype, coefficient))
        for step in steps
    ]


def _zero_outside(tap: _Tap, size: Dim) -> _Tap:
    return _Tap(tap.pixel, ops.select((tap.pixel >= 0) & (tap.pixel < as_scalar(size)), tap.weight, tap.weight.like(0)))


def _reflected(tap: _Tap, size: Dim, about_centers: bool) -> _Tap:
    edge = 0 if about_centers else 1
    period = as_scalar(2 * (size - 1 + edge))
    phase = ops.remainder(ops.max(tap.pixel, -edge - tap.pixel), period)
    return _Tap(ops.min(phase, period - edge - phase), tap.weight)


def _channels_first(input: Value) -> Value:
    return move_axis(input, input.rank - 1, 1)


def _weighted_pixels(image: Value, entries: Value, taps: Sequence[Sequence[_Tap]]) -> Iterator[Value]:
    """[*points, channel] for each choice of one tap an axis. Indices outside the image read its border."""
    batch, channels, *spatial = image.shape
    table = ops.reshape(move_axis(image, 1, image.rank - 1), (batch * dims.product(spatial), channels))
    for corner in itertools.product(*taps):
        row = entries
        for tap, size in zip(corner, spatial):
            row = row * as_scalar(size) + ops.between(tap.pixel, 0, as_scalar(size - 1))
        weight = reduce(ops.mul, (tap.weight for tap in corner))
        pixels = ops.gather(table, row, rule=ops.IndexRule.STRICT)
        yield ops.weighted(ops.cast(pixels, weight.dtype), ops.reshape(weight, (*weight.shape, 1)))


@converts("GridSample", since=16)
@converts("GridSample", domain=MICROSOFT)
def grid_sample(node: OnnxNode) -> Value:
    image, aligned = node[0], node.flag("align_corners")
    grid = ops.cast(node[1], float64) if image.dtype == float64 else _real(node[1])
    modes = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}
    padded = node.choice(
        "padding_mode",
        {
            "zeros": _zero_outside,
            "border": lambda tap, _: tap,
            "reflection": partial(_reflected, about_centers=aligned),
        },
        "zeros",
    )
    taps = []
    for size, coordinate in zip(image.shape[2:], ops.split(grid, [1] * (image.rank - 2), axis=grid.rank - 1)[::-1]):
        share, extent = ops.reshape(coordinate, grid.shape[:-1]) + 1, ops.size_as(size, grid.dtype)
        position = share * 0.5 * (extent - 1) if aligned else (share * extent - 1) * 0.5
        taps.append([padded(tap, size) for tap in _taps(position, node.choice("mode", modes, "linear"))])
    entries = ops.along(ops.iota(image.shape[0]), 0, grid.rank - 1)
    return _channels_first(ops.cast(reduce(ops.add, _weighted_pixels(image, entries, taps)), image.dtype))


def _columns(regions: Value) -> list[Value]:
    """Each column of a list of regions, laid out for [region, bin row, bin column, sample row, sample column]."""
    count = regions.shape[1]
    return [ops.along(ops.slice_axis(regions, 1, column, 1), 0, 5) for column in range(dims.high(count))]


def _counting(size: Dim, axis: int, like: Value) -> Value:
    return ops.along(ops.cast(ops.iota(size), like.dtype), axis, 5)


def _largest(counts: Value) -> Dim:
    return ops.dimension_of(ops.max(ops.cast(ops.reduce_max(counts), int64), as_scalar(1)), 1)


@converts("RoiAlign", since=10)
def roi_align(node: OnnxNode) -> Value:
    image, ratio = node[0], node.attribute("sampling_ratio", 0)
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = node.choice(
        "coordinate_transformation_mode", shifts, "half_pixel" if node.opset >= 16 else "output_half_pixel"
    )
    regions = ops.reshape(_real(node[1]), (node[1].shape[0], 4))
    left, top, right, bottom = _columns(regions * node.attribute("spatial_scale", 1.0) - shift)
    taps, counts, used = [], [], []
    for axis, (start, end, name) in enumerate([(top, bottom, "output_height"), (left, right, "output_width")]):
        bins, last = node.attribute(name, 1), ops.size_as(image.shape[2 + axis] - 1, start.dtype)
        step = (end - start if shift else ops.max(end - start, start.like(1))) / bins
        # Every region takes as many samples as the largest needs, and ignores those beyond its own count.
        counts.append(start.like(ratio) if ratio > 0 else ops.max(ops.ceil(step), start.like(0)))
        samples = _counting(ratio if ratio > 0 else _largest(counts[-1]), 3 + axis, start)
        used.append(samples < counts[-1])
        position = start + _counting(bins, 1 + axis, start) * step + (samples + 0.5) * step / counts[-1]
        counted = used[-1] & (position >= -1) & (position <= last + 1)
        inside = _taps(ops.between(position, 0, last))
        taps.append([_Tap(index, ops.select(counted, weight, weight.like(0))) for index, weight in inside])
    terms = _weighted_pixels(image, ops.along(ops.cast(node[2], int64), 0, 5), taps)
    count = ops.along(ops.expand(counts[0] * counts[1], left.shape), 0, 4)
    if node.choice("mode", {"avg": True, "max": False}, "avg"):
        pooled = ops.reduce_sum(reduce(ops.add, terms), axes=[3, 4]) / ops.max(count, count.like(1))
    else:  # ONNX takes the maximum of the weighted corners, not of the interpolated samples.
        is_used = used[0] & used[1]
        peaks = ops.select(ops.reshape(is_used, (*is_used.shape, 1)), reduce(ops.max, terms), count.like(float("-inf")))
        pooled = ops.select(count > 0, ops.reduce_max(peaks, axes=[3, 4]), count.like(0))
    return _channels_first(ops.cast(pooled, image.dtype))


@converts("MaxRoiPool")
def max_roi_pool(node: OnnxNode) -> Value:
    image = node[0]
    entries, *corners = _columns(ops.reshape(_real(node[1]), (node[1].shape[0], 5)))
    scaled = (corner * node.attribute("spatial_scale", 1.0) for corner in corners)
    left, top, right, bottom = (ops.sign(x) * ops.floor(ops.abs(x) + 0.5) for x in scaled)
    taps = []
    for axis, (start, end, bins) in enumerate(zip((top, left), (bottom, right), node.attribute("pooled_shape"))):
        size = ops.size_as(image.shape[2 + axis], start.dtype)
        step, bin = ops.max(end - start + 1, start.like(1)) / bins, _counting(bins, 1 + axis, start)
        first = ops.between(ops.floor(bin * step) + start, 0, size)
        stop = ops.between(ops.ceil((bin + 1) * step) + start, 0, size)
        # A bin that is narrower than the widest reads its last pixel again, and an empty one has no weight.
        position = ops.min(first + _counting(_largest(stop - first), 3 + axis, start), stop - 1)
        taps.append([_Tap(_whole(position), ops.cast(first < stop, start.dtype))])
    (pixels,) = _weighted_pixels(image, _whole(entries), taps)
    return _channels_first(ops.cast(ops.reduce_max(pixels, axes=[3, 4]), image.dtype))


def _window_positions(window: Window, kernel: Sequence[Dim], counts: Sequence[Dim]) -> list[Value]:
    """For each axis, where each tap of each window lies in the padded image, as [tap, window]."""
    shape, positions = (*kernel, *counts), []
    for axis, (stride, dilation) in enumerate(zip(window["strides"], window["dilations"])):
        taps, starts = (ops.along(ops.iota(shape[at]), at, len(shape)) for at in (axis, len(kernel) + axis))
        spread = ops.expand(taps * dilation + starts * stride, shape)
        positions.append(ops.reshape(spread, (dims.product(kernel), dims.product(counts))))
    return positions


@converts("DeformConv", since=19)
def deform_conv(node: OnnxNode) -> Value:
    (batch, channels, *spatial), (features, group_channels, *kernel) = node[0].shape, node[1].shape
    window, groups, counts = window_options(node, spatial, kernel), node.attribute("offset_group", 1), node[2].shape[2:]
    points = batch * groups, dims.product(kernel), dims.product(counts)
    offsets = ops.split(ops.reshape(_real(node[2]), (*points[:2], len(spatial), points[2])), len(spatial), axis=2)
    taps = []
    for size, regular, offset, (before, _) in zip(
        spatial, _window_positions(window, kernel, counts), offsets, window["padding"]
    ):
        position = ops.cast(regular - as_scalar(before), offset.dtype) + ops.reshape(offset, points)
        taps.append([_zero_outside(tap, size) for tap in _taps(position)])
    image = ops.reshape(node[0], (points[0], channels // groups, *spatial))
    samples = reduce(ops.add, _weighted_pixels(image, ops.along(ops.iota(points[0]), 0, 3), taps))
    if mask := node.optional(4):
        samples *= ops.reshape(_real(mask), (*points, 1))
    result = ops.convolution(
        ops.reshape(_channels_first(ops.cast(samples, image.dtype)), (batch, channels * points[1], points[2])),
        ops.reshape(node[1], (features, group_channels * points[1], 1)),
        node.optional(3),
        strides=[1],
        dilations=[1],
        padding=[(0, 0)],
        groups=node.attribute("group", 1),
    )
    return ops.reshape(result, (batch, features, *counts))


@converts("Col2Im", since=18)
def col2im(node: OnnxNode) -> Value:
    columns, spatial, kernel = node[0], node.dimensions(1), node.ints(2)
    window = window_options(node, spatial, kernel)
    padded = [before + size + after for size, (before, after) in zip(spatial, window["padding"])]
    counts = [
        (size - (taps - 1) * dilation - 1) // stride + 1
        for size, taps, stride, dilation in zip(padded, kernel, window["strides"], window["dilations"])
    ]
    positions = zip(_window_positions(window, kernel, counts), dims.strides(tuple(padded)))
    places = reduce(ops.add, (position * as_scalar(stride) for position, stride in positions))
    planes = columns.shape[0], columns.shape[1] // dims.product(kernel)
    updates = ops.reshape(columns, (*planes, places.type.size))
    sums = ops.scatter_elements(
        ops.expand(columns.like(0), (*planes, dims.product(padded))),
        ops.expand(ops.along(places, 2, 3), updates.shape),
        updates,
        axis=2,
        rule=ops.IndexRule.VALID,
        reduction="add",
    )
    starts = [0, 0, *(before for before, _ in window["padding"])]
    return ops.slice(ops.reshape(sums, (*planes, *padded)), starts, (*planes, *spatial))


@converts("AffineGrid", since=20)
def affine_grid(node: OnnxNode) -> Value:
    """The standard's own function squeezes away a batch of one."""
    theta, (_, _, *spatial), corners = _real(node[0]), node.dimensions(1), node.flag("align_corners")
    count = len(spatial)
    columns = ops.split(ops.reshape(theta, [theta.shape[0], *[1] * count, count, count + 1]), count + 1, axis=count + 2)
    *gains, grid = (ops.reshape(column, column.shape[:-1]) for column in columns)
    for axis, (size, gain) in enumerate(zip(spatial, reversed(gains)), 1):
        doubled = ops.cast(ops.iota(size) * 2 + (not corners), theta.dtype)
        places = doubled / ops.size_as(dims.maximum(size - corners, 1), theta.dtype) - 1
        grid = grid + ops.along(places, axis, count + 2) * gain
    return ops.cast(grid, node[0].dtype)
