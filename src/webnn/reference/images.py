"""WebNN's two-dimensional convolutions and pools, and transposed convolution."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, Operator
from webnn.reference.registry import implements
from webnn.reference.windows import Ints, Padding, convolution


def _pairs(padding: Ints) -> Padding:
    top, bottom, left, right = padding
    return (top, bottom), (left, right)


@implements(ops.conv2d)
def conv2d(filter: Array, padding: Ints, input_layout: str, filter_layout: str, **rest: Any) -> Array:
    filter = np.einsum(f"{filter_layout}->oihw", filter)
    return convolution(filter=filter, padding=_pairs(padding), channels_last=input_layout == "nhwc", **rest)


@implements(ops.conv_transpose2d)
def conv_transpose2d(
    filter: Array, padding: Ints, input_layout: str, filter_layout: str, output_sizes: None, **rest: Any
) -> Array:
    filter = np.einsum(f"{filter_layout}->iohw", filter)
    return transposed_convolution(filter=filter, padding=_pairs(padding), channels_last=input_layout == "nhwc", **rest)


@implements(ops.transposed_convolution)
def transposed_convolution(
    input: Array,
    filter: Array,
    bias: Array | None,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    output_padding: Ints,
    groups: int,
    channels_last: bool,
) -> Array:
    """Input position `i` adds to output position `i * stride + tap * dilation`, before the padding is cut."""
    input = input if channels_last else np.moveaxis(input, 1, -1)
    batch, *spatial, channels = input.shape
    _, features, *window = filter.shape
    spans = (np.array(spatial) - 1) * strides + 1
    sizes = spans + (np.array(window) - 1) * dilations + output_padding
    total = np.zeros((batch, *sizes, groups, features))
    grouped = input.reshape(batch, *spatial, groups, channels // groups)
    for tap in np.ndindex(*window):
        weights = filter[..., *tap].reshape(groups, channels // groups, features)
        first = np.multiply(tap, dilations)
        total[:, *map(slice, first, first + np.maximum(spans, 0), strides)] += np.einsum(
            "...gi,gio->...go", grouped, weights
        )
    kept = [slice(beginning, size - ending) for size, (beginning, ending) in zip(sizes, padding)]
    result = total.reshape(batch, *sizes, groups * features)[:, *kept] + (0 if bias is None else bias)
    return result if channels_last else np.moveaxis(result, -1, 1)


def _pools(operator: Operator[..., Any], combine: Callable[[Array], Any]) -> None:
    @implements(operator)
    def pool2d(
        input: Array,
        window_dimensions: Ints,
        padding: Ints,
        strides: Ints,
        dilations: Ints,
        layout: str,
        output_shape_rounding: str,
        output_sizes: None,
    ) -> Any:
        def windows(size: int, taps: int, widths: tuple[int, int], stride: int, dilation: int) -> list[list[int]]:
            """For each window along an axis, the input positions that it covers."""
            rounded = math.floor if output_shape_rounding == "floor" else math.ceil
            count = rounded((size + sum(widths) - (taps - 1) * dilation - 1) / stride) + 1
            starts = (index * stride - widths[0] for index in range(count))
            return [[i for i in range(start, start + taps * dilation, dilation) if 0 <= i < size] for start in starts]

        image = np.einsum(f"{layout}->hwnc", input)
        rows, columns = map(windows, image.shape, window_dimensions, _pairs(padding), strides, dilations)
        result = np.zeros((len(rows), len(columns), *image.shape[2:]), input.dtype)
        for y, x in np.ndindex(len(rows), len(columns)):
            if rows[y] and columns[x]:
                result[y, x] = combine(image[np.ix_(rows[y], columns[x])])
        return np.einsum(f"hwnc->{layout}", result)


_pools(ops.average_pool2d, lambda window: window.mean((0, 1)))
_pools(ops.l2_pool2d, lambda window: np.sqrt(np.square(window).sum((0, 1))))
_pools(ops.max_pool2d, lambda window: window.max((0, 1)))


@implements(ops.resample2d)
def resample2d(input: Array, mode: str, scales: object, sizes: Ints, axes: Ints) -> Any:
    result, total_weight = input.astype(np.float64), 1
    for axis, size in zip(axes, sizes):
        # Output element x lies at (x + 0.5) * old / size - 0.5. In units of 1 / (2 * size), that is a whole number.
        old, unit = input.shape[axis], 2 * size
        below, share = np.divmod(np.clip((2 * np.arange(size) + 1) * old - size, 0, (old - 1) * unit), unit)
        if mode == "linear":
            weights = share.reshape(size, *[1] * (3 - axis))
            above = np.where(weights > 0, result.take(below + (share > 0), axis), 0)
            result = result.take(below, axis) * (unit - weights) + above * weights
            total_weight *= unit
        else:
            result = result.take(below + (share > size), axis)
    result = result / total_weight
    return result if input.dtype.kind == "f" else np.rint(result)
