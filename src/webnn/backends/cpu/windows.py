"""Gives windows a form that wastes less work."""

import numpy as np

from webnn import ops
from webnn.backends.cpu.target import Target
from webnn.backends.cpu.templates import convolution
from webnn.backends.cpu.templates.site import known_array
from webnn.ir import Constant, Node, Results, Rule, copy, dims, rule
from webnn.ir.types import float32

_LEAST_SAVING = 1.8
"""A rewrite costs a pass through memory, so it must divide the arithmetic by this."""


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


def merge_pixels(target: Target) -> Rule:
    """With too few features to fill a vector, as in a network's last layer, neighbouring results share one."""

    @rule(ops.convolution)
    def merge_narrow_pixels(node: Node) -> Results | None:
        is_plain = node["groups"] == node["strides"][-1] == node["dilations"][-1] == 1 and node["bias"] is None
        filter = known_array(node["filter"])
        if filter is None or not (is_plain and node["channels_last"] and convolution.takes(node)):
            return None
        features, *terms, taps = filter.shape
        count = target.lanes(float32) // features
        if count * taps < _LEAST_SAVING * (count + taps - 1) or count < 2:
            return None
        merged = np.zeros((count, features, *terms, count + taps - 1), filter.dtype)
        for pixel in range(count):
            merged[pixel, ..., pixel : pixel + taps] = filter
        *leading, width, _ = node.output.shape
        *padding, (before, after) = node["padding"]
        whole = dims.ceildiv(width, count) * count
        (result,) = copy(
            node,
            filter=ops.cast(Constant(merged.reshape(count * features, *merged.shape[2:])), node["filter"].dtype),
            strides=[*node["strides"][:-1], count],
            padding=[*padding, (before, after + count - 1)],
        )
        return ops.slice_axis(ops.reshape(result, (*leading, whole, features)), len(leading), 0, width)

    return merge_narrow_pixels
