"""Rewrites that make a graph cheaper on every back end, and keep NaN and the infinities where they were."""

import math

import numpy as np

from webnn import ops
from webnn.ir import Array, Builder, Constant, Declined, Node, Results, Value, copy, dims, rule
from webnn.ir.patterns import scalar_of
from webnn.ir.types import boolean, float32
from webnn.ops.windows import padding_pairs, split_layout
from webnn.passes.filters import calls_for_exactness
from webnn.passes.identities import uniform_value


@rule(ops.pow)
def expand_power(node: Node) -> Value | None:
    base: Value = node["a"]
    exponent = scalar_of(node["b"])
    if exponent == 1:
        power = base
    elif exponent == 2:
        power = base * base
    elif exponent == -1:
        power = 1 / base
    elif exponent in (3, 4):  # A narrow float is still rounded only once.
        wide = ops.cast(base, float32) if base.dtype.is_float and base.dtype.bits < 32 else base
        square = wide * wide
        power = ops.cast(square * (wide if exponent == 3 else square), base.dtype)
    elif exponent == 0.5:
        power = ops.select(base.equals(-math.inf), base.like(math.inf), ops.abs(ops.sqrt(base)))
    else:
        return None
    return ops.reshape(power, node.output.shape)


@rule(ops.compare)
def read_truth_back(node: Node) -> Value | None:
    """A boolean that became a number is compared with 0."""
    number = node["a"].made_by(ops.cast)
    if not number or number["input"].dtype is not boolean or uniform_value(node["b"]) != 0:
        return None
    if node["relation"] not in ("==", "!="):
        return None
    return ops.expand(number["input"] if node["relation"] == "!=" else ~number["input"], node.output.shape)


@rule(ops.transpose)
def transpose_before_merging_axes(node: Node) -> Value | None:
    """Brings two transposes together across a reshape that only merges neighbouring axes."""
    merged = node["input"].made_by(ops.reshape)
    if not merged or not merged["input"].made_by(ops.transpose) or Builder.active().is_shared(node["input"]):
        return None
    source, groups, end = merged["input"], [], 0
    for size in merged.output.shape:
        start = end
        while end < source.rank and dims.product(source.shape[start:end]) != size:
            end += 1
        if dims.product(source.shape[start:end]) != size:
            return None
        groups.append(range(start, end))
    permutation = [axis for group in node["permutation"] for axis in groups[group]] + list(range(end, source.rank))
    return ops.reshape(ops.transpose(source, permutation=permutation), node.output.shape)


def _is_channels_last(convolution: Node) -> bool:
    return bool(convolution.arguments.get("channels_last") or convolution.arguments.get("input_layout") == "nhwc")


@rule(ops.convolution, ops.conv2d)
def pad_inside_convolution(node: Node) -> Results | Declined | None:
    if not (pad := node["input"].made_by(ops.pad)) or pad["mode"] != "constant" or pad["value"] != 0:
        return None
    before, after = (
        split_layout(pad[side], _is_channels_last(node)) for side in ("beginning_padding", "ending_padding")
    )
    if {*before[:2], *after[:2]} != {0} or dims.names_in(before[2] + after[2]):
        return Declined("the padding is not a fixed one of the spatial axes")
    is_flat = node.operator is ops.conv2d
    own = padding_pairs(node["padding"]) if is_flat else node["padding"]
    pairs = [(first + more, last + further) for (first, last), more, further in zip(own, before[2], after[2])]
    return copy(node, input=pad["input"], padding=[width for pair in pairs for width in pair] if is_flat else pairs)


def _adjustable_convolution(value: Value) -> Node | None:
    """The convolution behind `value`, if nothing else reads it and its weights can be scaled without losing digits."""
    node = value.made_by(ops.convolution, ops.conv2d)
    if not node or not value.dtype.is_float or value.dtype.bits < 32 or Builder.active().is_shared(value):
        return None
    return node if all(isinstance(operand, Constant) for operand in node.operands[1:]) else None


def _channel_axis(convolution: Node) -> int:
    return convolution.output.rank - 1 if _is_channels_last(convolution) else 1


def _adjusted(convolution: Node, gain: Array | None, offset: Array | float) -> Results | Declined:
    """`convolution * gain + offset`, each with one number a channel or one in all."""
    filter: Constant = convolution["filter"]
    layout = convolution.arguments.get("filter_layout")
    order = [layout.index(letter) for letter in "oihw"] if layout else list(range(filter.rank))
    bias = convolution["bias"].array if convolution["bias"] else np.zeros(filter.array.shape[order[0]])
    if (gain is not None or bias.any()) and calls_for_exactness(filter.array.transpose(order)):
        return Declined("the filter may give exact sums, which must be rounded as the graph says")
    if gain is not None:
        spread = gain.reshape([-1 if axis == order[0] else 1 for axis in range(filter.rank)])
        try:
            with np.errstate(over="raise", under="raise"):
                filter = Constant(filter.array * spread.astype(filter.array.dtype), filter.name)
        except FloatingPointError:
            return Declined("a scaled weight would be out of range")
        if not (gain.all() and np.isfinite(filter.array).all()):
            return Declined("a scaled weight would vanish or not be finite")
        bias = bias * gain
    shifted = Constant((bias + offset).astype(filter.array.dtype))
    if not np.isfinite(shifted.array).all():
        return Declined("the bias would not be finite")
    return copy(convolution, filter=filter, bias=shifted)


@rule(ops.add, ops.sub, ops.mul, ops.div)
@np.errstate(all="ignore")
def arithmetic_inside_convolution(node: Node) -> Results | Declined | None:
    for result, constant in node.operand_orders():
        if not isinstance(constant, Constant) or not (convolution := _adjustable_convolution(result)):
            continue
        sizes = (1,) * (result.rank - constant.rank) + constant.shape
        if node.output.shape != result.shape or sizes[_channel_axis(convolution)] != constant.array.size:
            return Declined("the constant is not one number a channel")
        numbers = constant.array.ravel().astype(np.float64)
        if node.operator in (ops.add, ops.sub):
            return _adjusted(convolution, None, numbers if node.operator is ops.add else -numbers)
        return _adjusted(convolution, numbers if node.operator is ops.mul else 1 / numbers, 0)
    return None


@rule(ops.batch_normalization)
@np.errstate(all="ignore")
def normalization_inside_convolution(node: Node) -> Results | Declined | None:
    convolution = _adjustable_convolution(node["input"])
    if not convolution or node["axis"] != _channel_axis(convolution):
        return None
    if not all(isinstance(operand, Constant) for operand in node.operands[1:]):
        return None
    gain = (node["scale"].array if node["scale"] else 1) / np.sqrt(node["variance"].array + np.float64(node["epsilon"]))
    return _adjusted(convolution, gain, (node["bias"].array if node["bias"] else 0) - node["mean"].array * gain)


SIMPLIFICATION = (
    read_truth_back, transpose_before_merging_axes, pad_inside_convolution, arithmetic_inside_convolution,
    normalization_inside_convolution,
)  # fmt: skip
