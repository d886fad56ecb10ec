"""Core operators that slide a window over one or more spatial axes.

Tensors are [batch, channel, *spatial], or [batch, *spatial, channel] with `channels_last`. Padding is one
(beginning, ending) pair a spatial axis.
"""

import math
from collections.abc import Sequence
from typing import Literal

from webnn.ir import Checker, Dim, Operand, Shape, TensorType, Value, dims, operator, ranks, same_as
from webnn.ir.types import NUMBERS

Padding = Sequence[tuple[Dim, Dim]]
InputLayout = Literal["nchw", "nhwc"]
MAX_WINDOW_OPTION = 2**32 - 1
MAX_PADDING_IN_A_WINDOW = 2**24


def split_layout(shape: Shape, channels_last: bool) -> tuple[Dim, Dim, Shape]:
    """Returns the batch, the channels and the spatial sizes."""
    return (shape[0], shape[-1], shape[1:-1]) if channels_last else (shape[0], shape[1], shape[2:])


def join_layout(batch: Dim, channels: Dim, spatial: Sequence[Dim], channels_last: bool) -> Shape:
    return (batch, *spatial, channels) if channels_last else (batch, channels, *spatial)


def padding_pairs(padding: Sequence[Dim]) -> Padding:
    """From WebNN's flat list, which has each axis's beginning and then its ending."""
    return list(zip(padding[::2], padding[1::2]))


def check_window_options(
    check: Checker,
    count: int,
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
) -> None:
    for name, option in ("window", window), ("strides", strides), ("dilations", dilations), ("padding", padding):
        check.length(name, option, count)
    check.that(min(*strides, *dilations) > 0, "strides and dilations must be positive")
    largest = max(map(dims.low, (*window, *strides, *dilations, *(width for pair in padding for width in pair))))
    check.that(
        largest <= MAX_WINDOW_OPTION, f"a window, stride, dilation or padding is {largest}; the limit is 2**32 - 1"
    )
    for taps, widths in zip(window, padding):
        check.at_most(1, taps, "a window needs at least {} element, not {}")
        check.at_most(0, dims.minimum(*widths), "padding must be at least {}, not {}")


def window_counts(
    check: Checker,
    spatial: Shape,
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
) -> Shape:
    check_window_options(check, len(spatial), window, strides, dilations, padding)
    # Otherwise a tiny input could ask for years of work, in a kernel that nothing interrupts.
    least_padding = [max(dims.low(dims.total(widths)), 0) for widths in padding]
    idle = math.prod(min(dims.low(taps), least + 1) for taps, least in zip(window, least_padding))
    check.that(idle <= MAX_PADDING_IN_A_WINDOW, f"a window covers {idle} elements of padding; the limit is 2**24")
    counts = []
    for size, taps, stride, dilation, (beginning, ending) in zip(spatial, window, strides, dilations, padding):
        reach, padded = (taps - 1) * dilation + 1, beginning + size + ending
        check.at_most(reach, padded, "the window spans {} elements, but the padded input has only {}")
        counts.append((padded - reach) // stride + 1)
    return tuple(counts)


def convolved_type(
    check: Checker,
    input: Value,
    filter_shape: Shape,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    groups: int,
    channels_last: bool,
) -> TensorType:
    batch, channels, spatial = split_layout(input.shape, channels_last)
    features, group_channels, *window = filter_shape
    check.that(groups > 0, f"groups is {groups}, but must be positive")
    check.equal(channels, group_channels * groups, "the input has {} channels but the filter's groups take {}")
    check.multiple(features, groups, "{} output channels do not divide into {} groups")
    if bias is not None:
        check.same_shape(bias.shape, [features], "bias")
    counts = window_counts(check, spatial, window, strides, dilations, padding)
    return TensorType(input.dtype, join_layout(batch, features, counts, channels_last))


@operator(input=Operand(NUMBERS, ranks(3)), filter=same_as("input", ranks(3)), bias=same_as("input", ranks(1, 1)))
def convolution(
    check: Checker,
    input: Value,
    filter: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    groups: int = 1,
    channels_last: bool = False,
) -> TensorType:
    """Correlate with `filter`, which is [output channel, input channel in the group, *window] in either layout."""
    return convolved_type(check, input, filter.shape, bias, strides, dilations, padding, groups, channels_last)


@operator(input=Operand(NUMBERS, ranks(3)))
def pool(
    check: Checker,
    input: Value,
    *,
    kind: Literal["max", "average", "sum"],
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    channels_last: bool = False,
) -> TensorType:
    """Combine the input elements in each window. Padding does not count, and a window without elements gives 0."""
    batch, channels, spatial = split_layout(input.shape, channels_last)
    check.that(kind != "average" or input.dtype.is_float, "only floats can be averaged")
    counts = window_counts(check, spatial, window, strides, dilations, padding)
    return TensorType(input.dtype, join_layout(batch, channels, counts, channels_last))
