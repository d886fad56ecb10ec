"""Recognises `quantized_rows` and `rounded_to_bytes`, which a file spells out, so that each takes one short pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from webnn import ops
from webnn.compiler.kernels.formats import ROUNDER
from webnn.compiler.operators import channels_first, quantize_rows
from webnn.ir import Constant, Node, Value, rule
from webnn.ir.patterns import Capture, Scalar, call, match, scalar_of
from webnn.ir.types import float32, int32, uint8
from webnn.ops.quantization import LEAST_WIDTH, rounded_to_bytes

_X, _AXES, _WIDTH = Capture("x"), Capture("axes"), Capture("width")
_LOW = call(ops.min, call(ops.reduce_min, _X, axes=_AXES, keep_dimensions=True), 0)
_HIGH = call(ops.max, call(ops.reduce_max, _X, axes=_AXES, keep_dimensions=True), 0)
_GAIN = 255 / _WIDTH
_LONGEST_ROW = 2**16


def _kernel_behind(found: Mapping[str, Any] | None) -> Node | None:
    """The `quantize_rows` whose input and width those in `found` are."""
    node = found["width"].made_by(quantize_rows) if found else None
    return node if found and node and node["input"] is found["x"] and node.outputs[1] is found["width"] else None


@rule(ops.max)
def find_width(node: Node) -> Value | None:
    found = match(call(ops.max, _HIGH - _LOW, Scalar("least")), node.output)
    if not found or found["least"] != scalar_of(node.output.like(LEAST_WIDTH)):
        return None
    rows: Value = found["x"]
    if rows.dtype is not float32 or found["axes"] != (rows.rank - 1,):
        return None
    length = rows.shape[-1]
    return quantize_rows(rows)[1] if isinstance(length, int) and 0 < length <= _LONGEST_ROW else None


@rule(ops.round_even)
def find_zero_point(node: Node) -> Value | None:
    found = match(call(ops.neg, _LOW) * _GAIN, node["input"])
    source = _kernel_behind(found)
    return source.outputs[2] if found and source and found["axes"] == (node.output.rank - 1,) else None


@rule(ops.quantize_linear)
def round_without_dividing(node: Node) -> Value | None:
    input, zero_point = node["input"], node["zero_point"]
    if input.dtype is not float32 or scalar_of(node["scale"]) != 1:
        return None
    if not isinstance(zero_point, Constant) or zero_point.dtype is not uint8 or zero_point.type.size != 1:
        return None
    zero = int(zero_point.array.item())
    if moved := input.made_by(channels_first):
        return channels_first(rounded_to_bytes(moved["input"], zero))
    found = match(_X * _GAIN + Capture("zero"), input)
    if found and (source := _kernel_behind(found)) and found["zero"] is source.outputs[2] and not zero:
        return source.outputs[0]
    clamped = ops.min(ops.select(input > -zero, input, input.like(-zero)), input.like(255 - zero))  # NaN gives 0.
    return ops.cast(ops.bit_cast(clamped + ROUNDER, int32) + zero, uint8)


BYTE_ROUNDING = (find_width, find_zero_point, round_without_dividing)
