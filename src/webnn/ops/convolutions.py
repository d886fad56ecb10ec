"""WebNN's two-dimensional convolutions, and transposed convolution in any number of dimensions."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Literal

from webnn.ir import Checker, Dim, Operand, Shape, TensorType, Value, dims, operator, ranks, same_as
from webnn.ir.types import FLOATS
from webnn.ops.axiswise import lengthen
from webnn.ops.decomposition import decomposes
from webnn.ops.movement import expand, reshape, reverse, slice, slice_axis, transpose
from webnn.ops.windows import (
    InputLayout,
    Padding,
    check_window_options,
    convolution,
    convolved_type,
    join_layout,
    padding_pairs,
    split_layout,
)

_IMAGE = Operand(FLOATS, ranks(4, 4))
_FILTER = same_as("input", ranks(4, 4))
_BIAS = same_as("input", ranks(1, 1))


def _reordering(layout: str, wanted: str) -> list[int]:
    return [layout.index(letter) for letter in wanted]


@operator(input=_IMAGE, filter=_FILTER, bias=_BIAS)
def conv2d(
    check: Checker,
    input: Value,
    filter: Value,
    *,
    padding: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    input_layout: InputLayout = "nchw",
    filter_layout: Literal["oihw", "hwio", "ohwi", "ihwo"] = "oihw",
    bias: Value | None = None,
) -> TensorType:
    """Correlate images with a filter. `padding` is [top, bottom, left, right]."""
    check.length("padding", padding, 4)
    shape = tuple(filter.shape[axis] for axis in _reordering(filter_layout, "oihw"))
    pairs = padding_pairs(padding)
    return convolved_type(check, input, shape, bias, strides, dilations, pairs, groups, input_layout == "nhwc")


@operator(input=_IMAGE, filter=_FILTER, bias=_BIAS)
def conv_transpose2d(
    check: Checker,
    input: Value,
    filter: Value,
    *,
    padding: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    output_padding: Sequence[Dim] = (0, 0),
    output_sizes: Sequence[Dim] | None = None,
    groups: int = 1,
    input_layout: InputLayout = "nchw",
    filter_layout: Literal["iohw", "hwoi", "ohwi"] = "iohw",
    bias: Value | None = None,
) -> TensorType:
    """Spread each input element over a window of the output: the gradient of `conv2d`.

    `padding` is cut from the result. `output_padding` adds less than a stride to its ends, or `output_sizes` says
    where it ends.
    """
    check.length("padding", padding, 4)
    check.length("output_padding", output_padding, 2)
    shape = tuple(filter.shape[axis] for axis in _reordering(filter_layout, "iohw"))
    pairs, channels_last = padding_pairs(padding), input_layout == "nhwc"
    check_window_options(check, 2, shape[2:], strides, dilations, pairs)
    if output_sizes is not None:
        check.length("output_sizes", output_sizes, 2)
        least = _spread_sizes(split_layout(input.shape, channels_last)[2], shape[2:], strides, dilations, pairs, (0, 0))
        output_padding = [wanted - size for wanted, size in zip(output_sizes, least)]
        check.settle(output_padding=output_padding, output_sizes=None)
    for extra, stride in zip(output_padding, strides):
        check.at_most(extra, stride - 1, "the output is lengthened by {}, but its stride allows at most {}")
    result = _spread_type(check, input, shape, bias, strides, dilations, pairs, output_padding, groups, channels_last)
    if (left_over := shape[0] % groups) != 0:  # WebNN lets this call succeed, though nothing can compute it
        check.defer(left_over, _UNEVEN_GROUPS, shape[0], groups)
    return result


@operator(input=Operand(FLOATS, ranks(3)), filter=same_as("input", ranks(3)), bias=_BIAS)
def transposed_convolution(
    check: Checker,
    input: Value,
    filter: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    output_padding: Sequence[Dim],
    groups: int = 1,
    channels_last: bool = False,
) -> TensorType:
    """The gradient of `convolution`. `filter` is [input channel, output channel in the group, *window]."""
    shape = filter.shape
    check_window_options(check, input.rank - 2, shape[2:], strides, dilations, padding)
    check.length("output_padding", output_padding, input.rank - 2)
    result = _spread_type(check, input, shape, bias, strides, dilations, padding, output_padding, groups, channels_last)
    check.multiple(shape[0], groups, _UNEVEN_GROUPS)
    return result


_UNEVEN_GROUPS = "{} input channels do not divide into {} groups"


def _spread_sizes(
    spatial: Shape,
    window: Shape,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    output_padding: Sequence[Dim],
) -> list[Dim]:
    return [
        (size - 1) * stride + (taps - 1) * dilation + 1 - dims.total(cut) + extra
        for size, taps, stride, dilation, cut, extra in zip(
            spatial, window, strides, dilations, padding, output_padding
        )
    ]


def _spread_type(
    check: Checker,
    input: Value,
    filter_shape: Shape,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    output_padding: Sequence[Dim],
    groups: int,
    channels_last: bool,
) -> TensorType:
    batch, channels, spatial = split_layout(input.shape, channels_last)
    check.that(groups > 0, f"groups is {groups}, but must be positive")
    check.equal(channels, filter_shape[0], "the input has {} channels but the filter takes {}")
    features = filter_shape[1] * groups
    if bias is not None:
        check.same_shape(bias.shape, [features], "bias")
    sizes = _spread_sizes(spatial, filter_shape[2:], strides, dilations, padding, output_padding)
    for size, extra in zip(sizes, output_padding):
        check.at_most(0, extra, "the output must be lengthened by at least {}, not {}")
        check.at_most(1, size, "the output needs at least {} element on each axis, but the padding leaves {}")
    return TensorType(input.dtype, join_layout(batch, features, sizes, channels_last))


@decomposes(conv2d)
def _conv2d(filter: Value, padding: Sequence[int], input_layout: str, filter_layout: str, **rest: Any) -> Value:
    filter = transpose(filter, permutation=_reordering(filter_layout, "oihw"))
    return convolution(filter=filter, padding=padding_pairs(padding), channels_last=input_layout == "nhwc", **rest)


@decomposes(conv_transpose2d)
def _conv_transpose2d(
    filter: Value, padding: Sequence[int], input_layout: str, filter_layout: str, output_sizes: None, **rest: Any
) -> Value:
    filter = transpose(filter, permutation=_reordering(filter_layout, "iohw"))
    pairs = padding_pairs(padding)
    return transposed_convolution(filter=filter, padding=pairs, channels_last=input_layout == "nhwc", **rest)


@decomposes(transposed_convolution)
def _transposed_convolution(
    input: Value,
    filter: Value,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    output_padding: Sequence[Dim],
    groups: int,
    channels_last: bool,
) -> Value:
    """Output position `cell * stride + phase` is an ordinary convolution, at `cell`, with that phase's share of taps.

    So one convolution computes every phase as a channel of its own, and the phases are then interleaved. Phases with
    fewer taps are filled with zeros, through which an infinite or NaN input reaches nearby outputs as NaN.
    """
    batch, _, spatial = split_layout(input.shape, channels_last)
    sizes = _spread_sizes(spatial, filter.shape[2:], strides, dilations, padding, output_padding)
    features = filter.shape[1] * groups
    if bias is not None:
        by_phase = expand(reshape(bias, [groups, 1, filter.shape[1]]), [groups, dims.product(strides), filter.shape[1]])
        bias = reshape(by_phase, [by_phase.type.size])
    filter = _phase_filter(filter, strides, dilations, groups)
    dilations = [dilation if stride == 1 else 1 for stride, dilation in zip(strides, dilations)]

    margins, starts = [], []
    for extent, size, taps, stride, dilation, (cut, _) in zip(
        spatial, sizes, filter.shape[2:], strides, dilations, padding
    ):
        reach = (taps - 1) * dilation
        skipped = dims.minimum(cut // stride, reach)
        margins.append((reach - skipped, dims.maximum(dims.ceildiv(cut + size, stride) - extent, 0)))
        starts.append(cut - skipped * stride)
    ones = [1] * len(strides)
    phases = convolution(
        input,
        filter,
        bias,
        strides=ones,
        dilations=dilations,
        padding=margins,
        groups=groups,
        channels_last=channels_last,
    )
    whole = _interleaved(phases, strides, groups, channels_last)
    return slice(whole, join_layout(0, 0, starts, channels_last), join_layout(batch, features, sizes, channels_last))


def _dilated(filter: Value, axis: int, dilation: int) -> Value:
    """`filter` with zeros between its taps along `axis`."""
    before, taps, after = filter.shape[:axis], filter.shape[axis], filter.shape[axis + 1 :]
    spaced = lengthen(reshape(filter, [*before, taps, 1, *after]), axis + 1, dilation)
    return slice_axis(reshape(spaced, [*before, taps * dilation, *after]), axis, 0, (taps - 1) * dilation + 1)


def _phase_filter(filter: Value, strides: Sequence[int], dilations: Sequence[int], groups: int) -> Value:
    """An ordinary filter whose output channels are [group, *phase, output channel in the group]."""
    for axis, (stride, dilation) in enumerate(zip(strides, dilations), 2):
        if stride > 1 and dilation > 1:
            filter = _dilated(filter, axis, dilation)
        filter = lengthen(filter, axis, dims.ceildiv(filter.shape[axis], stride) * stride)
    channels, features, *window = filter.shape
    taps = [size // stride for size, stride in zip(window, strides)]
    parts = reshape(filter, [groups, channels // groups, features, *chain(*zip(taps, strides))])
    parts = transpose(parts, permutation=[0, *range(4, parts.rank, 2), 2, 1, *range(3, parts.rank, 2)])
    joined = reshape(parts, [groups * dims.product(strides) * features, channels // groups, *taps])
    return reverse(joined, axes=range(2, joined.rank))


def _interleaved(phases: Value, strides: Sequence[int], groups: int, channels_last: bool) -> Value:
    """Depth to space, from channels that are [group, *phase, output channel in the group]."""
    batch, channels, cells = split_layout(phases.shape, channels_last)
    features = channels // dims.product(strides)
    count = len(strides)
    depth = [groups, *strides, features // groups]
    parts = reshape(phases, [batch, *cells, *depth] if channels_last else [batch, *depth, *cells])
    group, first_cell = (count + 1, 1) if channels_last else (1, count + 3)
    space = [axis for step in range(count) for axis in (first_cell + step, group + 1 + step)]
    channel = [group, group + count + 1]
    parts = transpose(parts, permutation=[0, *space, *channel] if channels_last else [0, *channel, *space])
    sizes = [size * stride for size, stride in zip(cells, strides)]
    return reshape(parts, join_layout(batch, features, sizes, channels_last))
