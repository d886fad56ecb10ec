"""Convolutions, pools and resizing in ONNX."""

from typing import Any

from webnn import ops
from webnn.backends import forms
from webnn.backends.onnx.table import ONNX, REALS
from webnn.backends.onnx.writer import OnnxWriter
from webnn.ir import Constant, Node, dims, ranks
from webnn.ir.types import float64, int8, uint8

ONNX.rewrites(ops.convolution, ops.transposed_convolution, ops.convolution_integer, ops.pool)(forms.channels_first)
ONNX.rewrites(ops.convolution)(forms.convolution_after_pad)
ONNX.rewrites(ops.convolution_integer)(forms.integer_convolution_after_pad)
ONNX.rewrites(ops.pool)(forms.pool_after_pad)
ONNX.rewrites(ops.pool)(forms.sum_from_convolution)


def _window(node: Node) -> tuple[Any, ...]:
    return tuple(node["filter"].shape[2:] if "filter" in node.arguments else node["window"])


def window_objection(node: Node) -> str | None:
    if node["channels_last"]:
        return "ONNX puts channels first"
    extras = node.arguments.get("output_padding", ())
    if dims.names_in([*_window(node), *extras, *(width for pair in node["padding"] for width in pair)]):
        return "ONNX needs a fixed window and fixed padding"
    return None


def window_attributes(node: Node) -> dict[str, Any]:
    beginnings, endings = zip(*node["padding"])
    attributes = {"kernel_shape": _window(node), "strides": node["strides"], "pads": beginnings + endings}
    return attributes | {"dilations": node["dilations"], "group": node.arguments.get("groups")}


@ONNX.lowers(ops.convolution, types=REALS, unless=window_objection)
def lower_convolution(out: OnnxWriter, node: Node) -> str:
    return out.op("Conv", *node.operands, **window_attributes(node))


def _transposed_objection(node: Node) -> str | None:
    if not all(dims.at_most(extra + 1, stride) for extra, stride in zip(node["output_padding"], node["strides"])):
        return "ONNX lengthens the output by less than a stride"
    return window_objection(node)


@ONNX.lowers(ops.transposed_convolution, types=REALS, unless=_transposed_objection)
def lower_transposed_convolution(out: OnnxWriter, node: Node) -> str:
    return out.op("ConvTranspose", *node.operands, **window_attributes(node), output_padding=node["output_padding"])


def _pool_objection(node: Node) -> str | None:
    if reason := window_objection(node):
        return reason
    if node["kind"] == "sum":
        return "ONNX has no pool that sums"
    is_wide = any(max(widths) >= taps for widths, taps in zip(node["padding"], node["window"]))
    return "its padding is as wide as its window" if is_wide or forms.may_have_empty_window(node) else None


@ONNX.lowers(ops.pool, types=REALS | {int8, uint8}, ranks=ranks(3, 5), unless=_pool_objection)
def lower_pool(out: OnnxWriter, node: Node) -> str:
    attributes = window_attributes(node)
    if set(node["dilations"]) == {1}:  # ONNX Runtime copies them to its quantised average, which has none.
        del attributes["dilations"]
    return out.op("MaxPool" if node["kind"] == "max" else "AveragePool", node["input"], **attributes)


def resize_objection(node: Node) -> str | None:
    """What ONNX Runtime computes differently, or not at all, is left to the decomposition."""
    if node["region"] or node["antialias"] or node["mode"] == "cubic" or node["coordinates"] == "tf_half_pixel_for_nn":
        return "only nearest and linear sampling of the whole input go to Resize"
    if node["mode"] == "linear" and not (node.output.rank == 4 and set(node["axes"]) <= {2, 3}):
        return "Resize interpolates only the last two of four axes"
    if node["scales"] is None:
        return None
    if not isinstance(node["scales"], Constant):
        return "its scales are not constant"
    for axis, size, scale in zip(node["axes"], node["sizes"], node["scales"].array.tolist()):
        numerator, denominator = scale.as_integer_ratio()
        if node["input"].shape[axis] * numerator != size * denominator:
            return "its scales are not the ratios of its sizes"
    return None


@ONNX.lowers(ops.resize, types=REALS - {float64}, unless=resize_objection)
def lower_resize(out: OnnxWriter, node: Node) -> str:
    options = {"coordinate_transformation_mode": node["coordinates"], "nearest_mode": node["rounding"]}
    return out.op("Resize", node["input"], None, None, out.sizes(node.output.shape), mode=node["mode"], **options)
