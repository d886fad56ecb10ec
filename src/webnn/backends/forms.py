"""Other ways to write core operators, for the tables of back ends that lack them or some of their options."""

from itertools import groupby
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, Constant, DataType, Node, Operator, Value, copy, dims
from webnn.ir.types import float32
from webnn.ops.windows import join_layout, split_layout

ELEMENTWISE: tuple[Operator[..., Any], ...] = (
    ops.abs, ops.neg, ops.ceil, ops.floor, ops.round_even, ops.sqrt, ops.exp, ops.log, ops.sin, ops.cos, ops.tan,
    ops.atan, ops.tanh, ops.erf, ops.bitwise_not, ops.add, ops.sub, ops.mul, ops.div, ops.max, ops.min, ops.pow,
    ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.compare, ops.select, ops.cast, ops.relu, ops.sigmoid,
    ops.clamp, ops.elu, ops.gelu, ops.hard_sigmoid, ops.hard_swish, ops.leaky_relu, ops.softplus,
)  # fmt: skip


def elementwise_in_fewer_axes(node: Node) -> Value | None:
    """Merges the neighbouring axes along which the same operands broadcast."""
    shape = node.output.shape
    padded = [(1,) * (len(shape) - value.rank) + value.shape for value in node.operands]
    if any(size not in (1, shape[axis]) for sizes in padded for axis, size in enumerate(sizes)):
        return None
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    groups = [list(group) for _, group in groupby(axes, lambda axis: [sizes[axis] == 1 for sizes in padded])]
    if max(len(groups), 1) >= len(shape):
        return None
    merged = {
        name: ops.reshape(value, [dims.product(sizes[axis] for axis in group) for group in groups or [[]]])
        for (name, value), sizes in zip(node.operator.operands_in(node.arguments), padded)
    }
    return ops.reshape(copy(node, **merged)[0], shape)


def unpacked_levels(packed: Array, bits: int) -> Array:
    """A byte for each of the levels that share the bytes of the last axis."""
    levels: Array = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return levels.reshape(*packed.shape[:-1], -1)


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
    geometry = zip(spatial, counts, node["window"], node["strides"], node["dilations"], node["padding"])
    return [_populations(*axis, beginning) for *axis, (beginning, _) in geometry]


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


def sum_from_average(node: Node) -> Value | None:
    if node["kind"] != "sum" or is_padded(node) or not node.output.dtype.is_float:
        return None
    return copy(node, kind="average")[0] * ops.size_as(dims.product(node["window"]), node.output.dtype)


def sum_from_running_totals(node: Node) -> Value | None:
    total: Value = node["input"]
    if total.dtype.is_float:
        return None
    for axis in node["axes"]:
        widths = [int(other == axis) for other in range(total.rank)]  # A leading zero serves an empty axis.
        totals = ops.cumulative_sum(ops.pad(total, widths, [0] * total.rank), axis)
        total = ops.slice_axis(totals, axis, total.shape[axis], 1)
    return ops.reshape(total, node.output.shape)


def expm1_from_exp(node: Node) -> Value:
    """Near 0, dividing by the logarithm of the rounded exponential cancels its rounding error."""
    x: Value = node["input"]
    power = ops.exp(x)
    near_zero = ops.select(power.equals(1), x, (power - 1) * (x / ops.log(power)))
    return ops.select(ops.abs(x) < 1, near_zero, power - 1)


def log1p_from_log(node: Node) -> Value:
    """Scales the logarithm by how much adding 1 has rounded the input."""
    x: Value = node["input"]
    total = x + 1
    corrected = ops.select(total.equals(1), x, ops.log(total) * (x / (total - 1)))
    return ops.select(ops.abs(x) < 1, corrected, ops.log(total))


def remainder_from_div(node: Node) -> Value | None:
    a, b = node.operands
    if not a.dtype.is_integer:
        return None
    rest = a - a / b * b
    return rest if isinstance(b, Constant) and b.array.all() else ops.select(b.equals(0), a.like(0), rest)


def unsigned_shift(node: Node) -> Value | None:
    a, count = node.operands
    if not a.dtype.is_signed:
        return None
    # Flipping the bits of a negative number before and after makes the shift bring in ones.
    sign = ops.select(a < 0, a.like(-1), a.like(0)) if node.operator is ops.shift_right else None
    unsigned = DataType(f"u{a.dtype}")
    (shifted,) = copy(node, a=ops.cast(a ^ sign if sign else a, unsigned), b=ops.cast(count, unsigned))
    return ops.cast(shifted, a.dtype) ^ sign if sign else ops.cast(shifted, a.dtype)


def integer_bit_cast(node: Node) -> Value | None:
    is_integer = node["input"].dtype.is_integer and node.output.dtype.is_integer
    return ops.cast(node["input"], node.output.dtype) if is_integer else None


def extreme_from_select(node: Node) -> Value | None:
    a, b = node.operands
    return None if a.dtype.is_float else ops.select(a > b if node.operator is ops.max else a < b, a, b)


def gather_in_three_axes(node: Node) -> Value | None:
    """A gather from [before, axis, after] with a vector of indices."""
    input, indices, axis = node["input"], node["indices"], node["axis"]
    groups = [group for group in (input.shape[:axis], input.shape[axis : axis + 1], input.shape[axis + 1 :]) if group]
    if len(groups) == input.rank and indices.rank == 1:
        return None
    flat = ops.reshape(input, list(map(dims.product, groups)))
    (rows,) = copy(node, input=flat, indices=ops.reshape(indices, [indices.type.size]), axis=min(axis, 1))
    return ops.reshape(rows, node.output.shape)


def has_even_blocks(node: Node) -> bool:
    """Whether a quantisation's blocks follow from the shape of its scale, as they must in WebNN."""
    blocks = zip(node["input"].shape, node["scale"].shape, node["block_sizes"] or ())
    return all(count == 1 or count * block == size for size, count, block in blocks)
