"""Convolutions and pools."""

import functools
import itertools

import numpy as np

from webnn import ops
from webnn.ir import Constant, Dim, Node, Value, copy, dims
from webnn.ir.types import float32
from webnn.ops.windows import join_layout, split_layout


def channels_first(node: Node) -> Value | None:
    """A convolution or pool between two transposes."""
    if not node["channels_last"]:
        return None
    rank = node["input"].rank
    input = ops.transpose(node["input"], permutation=[0, rank - 1, *range(1, rank - 1)])
    (result,) = copy(node, input=input, channels_last=False)
    return ops.transpose(result, permutation=[0, *range(2, rank), 1])


def is_padded(node: Node) -> bool:
    return any(width != 0 for pair in node["padding"] for width in pair)


def _unpadded(node: Node, input: Value, fill: float, **changes: object) -> Value:
    beginnings, endings = (join_layout(0, 0, widths, node["channels_last"]) for widths in zip(*node["padding"]))
    padded = ops.pad(input, beginnings, endings, value=fill)
    return copy(node, input=padded, padding=[(0, 0)] * len(node["padding"]), **changes)[0]


def convolution_after_pad(node: Node) -> Value | None:
    return _unpadded(node, node["input"], 0) if is_padded(node) else None


def integer_convolution_after_pad(node: Node) -> Value | None:
    """Padding stands for the zero point, which `pad` can write only if it is a constant."""
    zero_point = node["input_zero_point"]
    if not is_padded(node) or not isinstance(zero_point, Constant | None):
        return None
    return _unpadded(node, node["input"], zero_point.array.item() if zero_point else 0)


def pool_after_pad(node: Node) -> Value | None:
    """A pool without padding of its own, in which the padding still does not count."""
    if not is_padded(node):
        return None
    input: Value = node["input"]
    if node["kind"] == "sum":
        return _unpadded(node, input, 0)
    _, _, spatial = split_layout(input.shape, node["channels_last"])
    dtype = input.dtype if input.dtype.is_float else float32
    ones = ops.expand(Constant.of(1, dtype), join_layout(1, 1, spatial, node["channels_last"]))
    share = _unpadded(node, ones, 0, kind="average")
    if node["kind"] == "average":
        return _unpadded(node, input, 0) / ops.select(share > 0, share, share.like(1))
    return ops.select(share > 0, _unpadded(node, input, input.dtype.limits[0]), input.like(0))


def window_populations(node: Node) -> list[list[int]]:
    """For each spatial axis of a pool with fixed sizes, how many of each window's taps are not padding."""
    _, _, spatial = split_layout(node["input"].shape, node["channels_last"])
    _, _, counts = split_layout(node.output.shape, node["channels_last"])
    beginnings = [beginning for beginning, _ in node["padding"]]
    geometry = zip(spatial, counts, node["window"], node["strides"], node["dilations"], beginnings)
    return list(itertools.starmap(_populations, geometry))


def _populations(size: int, count: int, taps: int, stride: int, dilation: int, beginning: int) -> list[int]:
    starts = range(-beginning, count * stride - beginning, stride)
    return [sum(0 <= start + tap * dilation < size for tap in range(taps)) for start in starts]


def may_have_empty_window(node: Node) -> bool:
    """Whether some window of a pool might hold nothing but padding."""
    _, _, spatial = split_layout(node["input"].shape, node["channels_last"])
    _, _, counts = split_layout(node.output.shape, node["channels_last"])
    for size, count, taps, stride, dilation, (beginning, ending) in zip(
        spatial, counts, node["window"], node["strides"], node["dilations"], node["padding"]
    ):
        if isinstance(size, int) and isinstance(count, int) and isinstance(taps + beginning, int):
            if not all(_populations(size, count, taps, stride, dilation, beginning)):
                return True
        elif not all(dims.at_most(width + 1, taps if dilation == 1 else 1) for width in (beginning, ending)):
            return True
    return False


def sum_from_convolution(node: Node) -> Value | None:
    """A window of ones, which keeps a count exact, as an average times its size does not."""
    input: Value = node["input"]
    if node["kind"] != "sum" or not input.dtype.is_float or dims.names_in(node["window"]):
        return None
    if node["channels_last"]:
        return channels_first(node)
    batch, channels, *spatial = input.shape
    ones = Constant.of(np.ones([1, 1, *node["window"]]), input.dtype)
    window = {name: node[name] for name in ("strides", "dilations", "padding")}
    sums = ops.convolution(ops.reshape(input, [batch * channels, 1, *spatial]), ones, **window)
    return ops.reshape(sums, node.output.shape)


def window_in_two_dimensions(node: Node) -> Value | None:
    """A convolution or pool along one axis, as one over images of a single row."""
    if node["input"].rank != 3:
        return None
    row_axis = 1 if node["channels_last"] else 2
    neutral = {"strides": 1, "dilations": 1, "window": 1, "padding": (0, 0), "output_padding": 0}
    changes: dict[str, object] = {name: (neutral[name], *node[name]) for name in neutral if name in node.arguments}
    for name, axis in ("input", row_axis), ("filter", 2):
        if value := node.arguments.get(name):
            changes[name] = ops.reshape(value, (*value.shape[:axis], 1, *value.shape[axis:]))
    return ops.reshape(copy(node, **changes)[0], node.output.shape)


def spread_then_cut(node: Node) -> Value | None:
    """A transposed convolution without padding of either kind, whose result is then cut to size."""
    extras, padding = node["output_padding"], node["padding"]
    if all(cut == (0, 0) for cut in padding) and set(extras) == {0}:
        return None
    channels_last, bias = node["channels_last"], node["bias"]
    added = [dims.maximum(extra - end, 0) for extra, (_, end) in zip(extras, padding)]
    has_bias = set(added) == {0}
    (whole,) = copy(
        node, bias=bias if has_bias else None, padding=[(0, 0)] * len(extras), output_padding=[0] * len(extras)
    )
    whole = ops.pad(whole, [0] * whole.rank, join_layout(0, 0, added, channels_last))
    result = ops.slice(whole, join_layout(0, 0, [start for start, _ in padding], channels_last), node.output.shape)
    return (
        result
        if has_bias or not bias
        else result + ops.along(bias, result.rank - 1 if channels_last else 1, result.rank)
    )


def spread_tap_by_tap(node: Node) -> Value | None:
    """A transposed convolution without padding, as a product for each tap. The decomposition needs more axes."""
    input, filter, groups = node["input"], node["filter"], node["groups"]
    (batch, channels, *spatial), (_, features, *window) = input.shape, filter.shape
    if node["channels_last"] or is_padded(node) or set(node["output_padding"]) != {0} or dims.names_in(window):
        return None
    images = ops.reshape(ops.cast(input, float32), [batch, groups, channels // groups, dims.product(spatial)])
    terms = [ops.along(ops.cast(node["bias"], float32), 1, input.rank)] if node["bias"] else []
    for tap in itertools.product(*map(range, window)):
        weights = ops.slice(ops.cast(filter, float32), [0, 0, *tap], [channels, features, *[1] * len(tap)])
        weights = ops.transpose(ops.reshape(weights, [groups, channels // groups, features]), permutation=[0, 2, 1])
        term = ops.reshape(weights @ images, [batch, groups * features, *spatial])
        for axis, (place, stride, dilation) in enumerate(zip(tap, node["strides"], node["dilations"]), 2):
            term = _spaced(term, axis, stride, place * dilation, node.output.shape[axis])
        terms.append(term)
    return ops.cast(functools.reduce(ops.add, terms), input.dtype)


def _spaced(value: Value, axis: int, stride: int, start: int, size: Dim) -> Value:
    """Lays the elements along `axis` a stride apart from `start` on, among `size` zeros."""
    before, count, after = dims.product(value.shape[:axis]), value.shape[axis], dims.product(value.shape[axis + 1 :])
    apart = ops.pad(ops.reshape(value, [before, count, 1, after]), [0] * 4, [0, 0, stride - 1, 0])
    span = (count - 1) * stride + 1
    row = ops.slice_axis(ops.reshape(apart, [before, count * stride, after]), 1, 0, span)
    return ops.reshape(ops.pad(row, [0, start, 0], [0, size - span - start, 0]), ops.with_size(value.shape, axis, size))


def pool_from_slices(node: Node) -> Value | None:
    """An unpadded pool, as one strided slice for each tap of the window."""
    if is_padded(node) or dims.names_in(node["window"]):
        return None
    input, layout = node["input"], functools.partial(join_layout, channels_last=node["channels_last"])
    strides = layout(1, 1, node["strides"])
    spans = [(count - 1) * stride + 1 for count, stride in zip(node.output.shape, strides)]
    offsets = (range(0, taps * step, step) for taps, step in zip(node["window"], node["dilations"]))
    taps = [
        ops.slice(input, layout(0, 0, starts), spans, strides=[dims.high(stride) for stride in strides])
        for starts in itertools.product(*offsets)
    ]
    combined = functools.reduce(ops.max if node["kind"] == "max" else ops.add, taps)
    return combined / len(taps) if node["kind"] == "average" else combined
