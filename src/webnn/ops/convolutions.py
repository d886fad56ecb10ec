"""WebNN's two-dimensional convolutions, and transposed convolution in any number of dimensions."""

from collections.abc import Sequence
from typing import Any, Literal

from webnn.ir import Checker, Dim, Operand, Shape, TensorType, Value, dims, operator, ranks, same_as
from webnn.ir.types import FLOATS, float32
from webnn.ops.axiswise import lengthen
from webnn.ops.decomposition import decomposes
from webnn.ops.linear_algebra import matmul
from webnn.ops.movement import reshape, slice_axis, transpose
from webnn.ops.reduction import reduce_sum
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


@decomposes(transposed_convolution, compute_in=float32)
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
    """Multiplies every input position by every tap, then adds up the products that land on the same output."""
    batch, channels, spatial = split_layout(input.shape, channels_last)
    _, features, *window = filter.shape
    sizes = _spread_sizes(spatial, tuple(window), strides, dilations, padding, output_padding)
    if channels_last:
        input = transpose(input, permutation=[0, input.rank - 1, *range(1, input.rank - 1)])
    weights = reshape(filter, [groups, channels // groups, features * dims.product(window)])
    images = reshape(input, [batch, groups, channels // groups, dims.product(spatial)])
    products = matmul(transpose(weights, permutation=[0, 2, 1]), images)

    count = len(spatial)
    paired = [axis for number in range(2, 2 + count) for axis in (number, number + count)]
    result = transpose(reshape(products, [batch, groups * features, *window, *spatial]), permutation=[0, 1, *paired])
    for axis, (stride, dilation, (cut, _), size) in enumerate(zip(strides, dilations, padding, sizes), 2):
        result = slice_axis(_overlapped(result, axis, stride, dilation, cut + size), axis, cut, size)
    if bias is not None:
        result = result + reshape(bias, [groups * features, *[1] * count])
    return transpose(result, permutation=[0, *range(2, result.rank), 1]) if channels_last else result


def _overlapped(products: Value, axis: int, stride: int, dilation: int, least: Dim) -> Value:
    """Turns [tap, position], at `axis`, into `least` or more sums, each at `position * stride + tap * dilation`."""
    before, (taps, positions, *after) = products.shape[:axis], products.shape[axis:]
    if dilation == 1:
        # A stride's worth of neighbouring taps never overlap, so they make one row.
        count, step = dims.ceildiv(taps, stride), stride
        parts = reshape(lengthen(products, axis, count * stride), [*before, count, stride, positions, *after])
        spaced = transpose(parts, permutation=[*range(axis + 1), axis + 2, axis + 1, *range(axis + 3, parts.rank)])
    else:
        count, step = taps, dilation
        spaced = lengthen(reshape(products, [*before, taps, positions, 1, *after]), axis + 2, stride)
    length = dims.maximum(positions * stride + (count - 1) * step, least)
    # Rows that are read back shorter than they were written slide along by the difference.
    rows = lengthen(reshape(spaced, [*before, count, positions * stride, *after]), axis + 1, length + step)
    flat = slice_axis(reshape(rows, [*before, count * (length + step), *after]), axis, 0, count * length)
    return reduce_sum(reshape(flat, [*before, count, length, *after]), axes=[axis])
