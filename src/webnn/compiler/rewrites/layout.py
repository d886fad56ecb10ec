"""Convolutions run channels-last. These rules put off going back, so that a whole network stays that way."""

from collections.abc import Sequence
from typing import Any, TypeVar

from webnn import ops
from webnn.compiler import kernels
from webnn.compiler.kernels.convolution import has_fixed_filter
from webnn.compiler.operators import channels_first
from webnn.compiler.planning.clusters import is_elementwise
from webnn.ir import Constant, Node, Results, Value, copy, rule
from webnn.ir.types import float32, int32
from webnn.ops.axiswise import repeat_each

T = TypeVar("T")


def _moved(per_axis: Sequence[T]) -> list[T]:
    return [per_axis[0], *per_axis[2:], per_axis[1]]


def _moved_axis(axis: int, rank: int) -> int:
    return _moved(range(rank)).index(axis)


def _last(value: Value, rank: int) -> Value:
    """`value`, which broadcasts to a channels-first tensor of `rank`, for the same tensor channels-last."""
    if value.rank == rank and (node := value.made_by(channels_first)):
        unmoved: Value = node["input"]
        return unmoved
    full = ops.reshape(value, (1,) * (rank - value.rank) + value.shape)
    return ops.transpose(full, permutation=_moved(range(rank)))


@rule(ops.convolution, ops.convolution_integer)
def convolve_channels_last(node: Node) -> Results | None:
    if not (kernels.takes(node) or node.operator is ops.convolution_integer):
        return None
    input = node["input"]
    if not node["channels_last"]:
        return channels_first(*copy(node, input=_last(input, input.rank), channels_last=True))
    if input.shape[-1] != (channels := node["filter"].shape[1] * node["groups"]):
        return copy(node, input=ops.reshape(input, (*input.shape[:-1], channels)))
    (features, each, *_), groups = node["filter"].shape, node["groups"]
    if each == 1 and has_fixed_filter(node) and 1 < groups < features < 8 * groups:
        # With each channel repeated, it is depthwise.
        return copy(node, input=repeat_each(input, input.rank - 1, features // groups), groups=features)
    if node.operator is ops.convolution_integer:
        return None
    if node["bias"] is not None:
        return ops.add(copy(node, bias=None)[0], node["bias"])
    return None


@rule()
def stay_channels_last(node: Node) -> Results | None:
    rank = max((value.rank for value in node.operands), default=0)
    if not any(value.rank == rank and value.made_by(channels_first) for value in node.operands):
        return None
    changes: dict[str, Any]
    match node.operator:
        case _ if is_elementwise(node):
            changes = {name: _last(value, rank) for name, value in node.operator.operands_in(node.arguments)}
            return channels_first(*copy(node, **changes))
        case ops.concat:
            inputs = [_last(value, rank) for value in node["inputs"]]
            return channels_first(ops.concat(inputs, _moved_axis(node["axis"], rank)))
        case ops.transpose:
            permutation = [_moved_axis(axis, rank) for axis in node["permutation"]]
            return ops.transpose(_last(node["input"], rank), permutation=permutation)
        case ops.pool | ops.transposed_convolution if not node["channels_last"]:
            changes = {"channels_last": True}
        case ops.pad:
            changes = {name: _moved(node[name]) for name in ("beginning_padding", "ending_padding")}
        case ops.slice:
            changes = {name: _moved(node[name]) for name in ("starts", "sizes", "strides")}
        case ops.gather if node["indices"].rank == 1:
            changes = {"axis": _moved_axis(node["axis"], rank)}
        case ops.reduce_sum | ops.reduce_max | ops.reduce_min:
            changes = {"axes": [_moved_axis(axis, rank) for axis in node["axes"]], "keep_dimensions": True}
        case _:
            return None
    return ops.reshape(channels_first(*copy(node, input=_last(node["input"], rank), **changes)), node.output.shape)


@rule(ops.instance_normalization)
def normalize_groups_channels_last(node: Node) -> Results | None:
    """Group normalisation is exported as this operator on a reshape, whose channels are the groups."""
    regrouped = node["input"].made_by(ops.reshape)
    if not regrouped or not regrouped["input"].made_by(channels_first) or node["layout"] != "nchw":
        return None
    input = _last(regrouped["input"], regrouped["input"].rank)
    (batch, *_, channels), (samples, groups, *_) = input.shape, node.output.shape
    if samples != batch or not (isinstance(channels, int) and isinstance(groups, int) and groups) or channels % groups:
        return None
    each = channels // groups
    group_of = Constant.of([channel // each for channel in range(channels)], int32)  # A repeat would split the loop.

    def over_groups(by_channel: Value) -> Value:
        means = ops.reshape(ops.centre_of(ops.reshape(by_channel, (batch, groups, each)), [2]), (batch, groups))
        return ops.reshape(ops.gather(means, group_of, axis=1, rule=ops.IndexRule.VALID), by_channel.shape)

    # Each channel's moments come first, so that vectors run along whole rows of channels.
    wide = ops.cast(input, float32) if input.dtype.bits < 32 else input
    pixels = range(1, input.rank - 1)
    own_mean = ops.centre_of(wide, pixels)
    mean, centred = over_groups(own_mean), wide - own_mean
    own_variance = ops.reduce_mean(centred * centred, axes=pixels, keep_dimensions=True)
    variance = over_groups(own_variance + (own_mean - mean) * (own_mean - mean))
    result = (wide - mean) * (1 / ops.sqrt(variance + node["epsilon"]))
    for name, combine in ("scale", ops.mul), ("bias", ops.add):
        if node[name]:
            result = combine(result, ops.gather(ops.cast(node[name], wide.dtype), group_of))
    return ops.reshape(channels_first(ops.cast(result, input.dtype)), node.output.shape)


CHANNELS_LAST = [convolve_channels_last, stay_channels_last, normalize_groups_channels_last]
