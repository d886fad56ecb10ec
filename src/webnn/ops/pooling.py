"""WebNN's two-dimensional pools."""

from collections.abc import Sequence
from typing import Any, Literal

from webnn.ir import Checker, DataType, Dim, Operand, Operator, Shape, TensorType, Value, operator, ranks
from webnn.ir.types import FLOATS, NUMBERS, float32
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import sqrt
from webnn.ops.reduction import reduce_max, reduce_sum
from webnn.ops.statistics import reduce_mean
from webnn.ops.windows import InputLayout, Padding, join_layout, padding_pairs, pool, split_layout, window_counts


def _pool2d(name: str, types: frozenset[DataType], what: str) -> Operator[..., Value]:
    def rule(
        check: Checker,
        input: Value,
        *,
        window_dimensions: Sequence[Dim] | None = None,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        layout: InputLayout = "nchw",
        output_shape_rounding: Literal["floor", "ceil"] = "floor",
        output_sizes: Sequence[Dim] | None = None,
    ) -> TensorType:
        batch, channels, spatial = split_layout(input.shape, layout == "nhwc")
        window = spatial if window_dimensions is None else window_dimensions
        check.length("padding", padding, 4)
        pairs = padding_pairs(padding)
        counts = {"floor": window_counts(check, spatial, window, strides, dilations, pairs)}
        rounded_up = _rounded_up(pairs, spatial, window, strides, dilations)
        counts["ceil"] = window_counts(check, spatial, window, strides, dilations, rounded_up)
        rounding: str = output_shape_rounding
        if output_sizes is not None:
            choices = " or ".join(str(list(sizes)) for sizes in dict.fromkeys(counts.values()))
            check.that(output_sizes in counts.values(), f"output_sizes is {list(output_sizes)}, but must be {choices}")
            rounding = "floor" if output_sizes == counts["floor"] else "ceil"
        check.settle(window_dimensions=window, output_shape_rounding=rounding, output_sizes=None)
        return TensorType(input.dtype, join_layout(batch, channels, counts[rounding], layout == "nhwc"))

    rule.__name__ = name
    rule.__doc__ = (
        f"{what} of the input elements in each window; by default, the whole image.\n\n"
        "`padding` is [top, bottom, left, right] and does not count. A window without elements gives 0."
    )
    return operator(input=Operand(types, ranks(4, 4)))(rule)


def _rounded_up(
    padding: Padding, spatial: Shape, window: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]
) -> Padding:
    """`padding`, with room at the end for a last window that only partly fits."""
    widened = []
    for (beginning, ending), size, taps, stride, dilation in zip(padding, spatial, window, strides, dilations):
        travel = beginning + size + ending - (taps - 1) * dilation - 1
        widened.append((beginning, ending + (-travel % stride if isinstance(travel, int) else stride - 1)))
    return widened


average_pool2d = _pool2d("average_pool2d", FLOATS, "The mean")
l2_pool2d = _pool2d("l2_pool2d", FLOATS, "The square root of the sum of squares")
max_pool2d = _pool2d("max_pool2d", NUMBERS, "The largest")


def _pooled(
    kind: Literal["max", "average", "sum"],
    input: Value,
    window_dimensions: Shape,
    padding: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    layout: InputLayout,
    output_shape_rounding: str,
    output_sizes: None,
) -> Value:
    channels_last = layout == "nhwc"
    _, _, spatial = split_layout(input.shape, channels_last)
    if window_dimensions == spatial and not any(padding):
        reduce = {"max": reduce_max, "average": reduce_mean, "sum": reduce_sum}[kind]
        return reduce(input, axes=[1, 2] if channels_last else [2, 3], keep_dimensions=True)
    pairs = padding_pairs(padding)
    if output_shape_rounding == "ceil":
        pairs = _rounded_up(pairs, spatial, window_dimensions, strides, dilations)
    return pool(
        input,
        kind=kind,
        window=window_dimensions,
        strides=strides,
        dilations=dilations,
        padding=pairs,
        channels_last=channels_last,
    )


@decomposes(average_pool2d)
def _average_pool2d(input: Value, **options: Any) -> Value:
    return _pooled("average", input, **options)


@decomposes(l2_pool2d, compute_in=float32)
def _l2_pool2d(input: Value, **options: Any) -> Value:
    return sqrt(_pooled("sum", input * input, **options))


@decomposes(max_pool2d)
def _max_pool2d(input: Value, **options: Any) -> Value:
    return _pooled("max", input, **options)
