"""Gives windows a form that wastes less work."""

from webnn import ops
from webnn.compiler import kernels
from webnn.compiler.isa import Target
from webnn.compiler.kernels.convolution import reads_colours
from webnn.compiler.kernels.site import typical_extent
from webnn.compiler.operators import planar_convolution, planar_max_pool
from webnn.ir import Node, Results, Rule, Value, copy, dims, rule
from webnn.ir.types import float32
from webnn.ops.axiswise import along

_LEAST_SAVING = 1.8
"""A rewrite costs a pass through memory, so it must divide the arithmetic by this."""
_LEAST_TAPS = 3  # In a row of the window. With fewer, changing the layout costs more than it saves.
_LEAST_IDLE = 2.5  # A vector must have room for the features this many times over.
_FEW_CHANNELS = 12
_LEAST_POOLED_WIDTH = 8
_MOST_POOLED_TAPS = 9


@rule(ops.pool)
def max_pool_in_planes(node: Node) -> Value | None:
    """Where windows overlap along the lines, they share the maximum of each column."""
    input, window, strides = node["input"], node["window"], node["strides"]
    if node["kind"] != "max" or node["channels_last"] or node["dilations"] != (1, 1) or input.dtype is not float32:
        return None
    if not all(isinstance(taps, int) and 1 < taps <= _MOST_POOLED_TAPS for taps in window) or window[1] <= strides[1]:
        return None
    for size, taps, widths in zip(input.shape[2:], window, node["padding"]):
        if not (dims.at_most(1, size) and all(dims.at_most(width, taps - 1) for width in widths)):
            return None
    if typical_extent(node.output.shape[3]) < _LEAST_POOLED_WIDTH or input.made_by(ops.transpose):
        return None
    return planar_max_pool(input, window=window, strides=strides, padding=node["padding"])


@rule(ops.pool)
def pool_axis_by_axis(node: Node) -> Results | None:
    (taps, *others), (_, *strides) = node["window"], node["strides"]
    rest = dims.product(others)
    if node["kind"] == "average" or not isinstance(taps, int) or not isinstance(rest, int):
        return None
    if node.output.dtype.bits < 32 and node["kind"] == "sum":
        return None
    if taps * rest < _LEAST_SAVING * (taps * dims.high(dims.product(strides)) + rest):
        return None
    neutral = {"window": 1, "strides": 1, "dilations": 1, "padding": (0, 0)}
    (first,) = copy(node, **{name: [node[name][0], *[plain] * len(others)] for name, plain in neutral.items()})
    return copy(node, input=first, **{name: [plain, *node[name][1:]] for name, plain in neutral.items()})


def few_features_in_planes(target: Target) -> Rule:
    @rule(ops.convolution)
    def convolve_in_planes(node: Node) -> Value | None:
        input, filter, lanes = node["input"], node["filter"], target.lanes(float32)
        if input.dtype is not float32 or not kernels.takes(node) or {node["groups"], *node["strides"]} != {1}:
            return None
        width = typical_extent(node.output.shape[-2 if node["channels_last"] else -1])
        if filter.shape[0] * _LEAST_IDLE > min(lanes, width) or filter.shape[-1] < _LEAST_TAPS:
            return None
        if node["channels_last"]:
            input = ops.transpose(input, permutation=[0, input.rank - 1, *range(1, input.rank - 1)])
        padded = ops.pad(input, *zip((0, 0), (0, 0), *node["padding"]))
        result = planar_convolution(padded, filter, dilations=node["dilations"])
        if node["bias"] is not None:
            result = result + along(node["bias"], 1, result.rank)
        return ops.transpose(result, permutation=[0, *range(2, result.rank), 1]) if node["channels_last"] else result

    return convolve_in_planes


def few_channels_padded(target: Target) -> Rule:
    @rule(ops.convolution)
    def pad_few_channels(node: Node) -> Results | None:
        if not kernels.takes(node) or reads_colours(node, target):
            return None
        padded = padded_beforehand(node, node["input"], node["input"].like(0))
        return copy(node, input=padded, padding=[(0, 0)] * len(node["padding"])) if padded else None

    return pad_few_channels


def padded_beforehand(node: Node, input: Value, fill: Value) -> Value | None:
    """With few channels, a row of the window is better read as one run, which needs the padding in memory."""
    if node["groups"] > 1 or not dims.at_most(input.shape[-1], _FEW_CHANNELS) or node["padding"][-1] == (0, 0):
        return None
    widths = zip((0, 0), *node["padding"], (0, 0))
    return ops.pad(input, *widths) if input.dtype.is_float else ops.pad(input ^ fill, *widths) ^ fill
