"""Convolutions and pools."""

from collections.abc import Sequence
from typing import TypedDict

from webnn.importers.onnx.node import OnnxNode
from webnn.ir import Dim, dims


class Window(TypedDict):
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[tuple[Dim, Dim]]


def window_options(node: OnnxNode, spatial: Sequence[Dim], kernel: Sequence[Dim]) -> Window:
    """The strides, dilations and padding that a node's attributes ask for, `auto_pad` included."""
    strides, dilations = (node.attribute(name, None) or [1] * len(spatial) for name in ("strides", "dilations"))
    totals = [
        dims.maximum((dims.ceildiv(size, stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
        for size, taps, stride, dilation in zip(spatial, kernel, strides, dilations, strict=True)
    ]
    return {"strides": strides, "dilations": dilations, "padding": totals}
