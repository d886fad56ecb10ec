"""Linear quantisation, and products of quantised tensors."""

from collections.abc import Sequence
from typing import Any

from webnn.ir import Checker, Constant, Operand, TensorType, Trait, Value, dims, operator, ranks, same_as
from webnn.ir.types import FLOATS, NIBBLES, WEBNN, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32
from webnn.ops import elementwise
from webnn.ops.axiswise import along, repeat_each
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, round_even, select
from webnn.ops.linear_algebra import matmul
from webnn.ops.movement import reshape, slice_axis
from webnn.ops.reduction import reduce_max, reduce_min
from webnn.ops.windows import Padding, convolution

BYTES = frozenset({int8, uint8})
SCALES = FLOATS - {float64}
LEAST_WIDTH = 1e-30
"""Of a range that is cut into levels. Dividing by it gives a finite number."""
_LEVELS = Operand(NIBBLES | BYTES | {int16, uint16, int32, uint32}, webnn_types=WEBNN | NIBBLES)


def _check_blocks(
    check: Checker, input: Value, scale: Value, zero_point: Value, block_sizes: Sequence[int] | None
) -> None:
    check.that(scale.rank == input.rank, f"scale has rank {scale.rank}, but input has {input.rank}")
    check.same_shape(zero_point.shape, scale.shape, "zero_point")
    if block_sizes is None:
        for size, count in zip(input.shape, scale.shape):
            check.multiple(size, count, "{} elements do not divide into {} blocks")
        return
    check.length("block_sizes", block_sizes, input.rank)
    check.that(all(block > 0 for block in block_sizes), "block sizes must be positive")
    check.same_shape(scale.shape, list(map(dims.ceildiv, input.shape, block_sizes)), "scale")


def per_element(parameter: Value, input: Value, block_sizes: Sequence[int] | None) -> Value:
    """Repeat each block's scale or zero point until it broadcasts to `input`."""
    for axis, (size, count) in enumerate(zip(input.shape, parameter.shape)):
        if count not in (1, size):
            repeated = repeat_each(parameter, axis, block_sizes[axis] if block_sizes else size // count)
            parameter = slice_axis(repeated, axis, 0, size)
    return parameter


@operator(
    input=SCALES, scale=same_as("input"), zero_point=_LEVELS, internal=["block_sizes"], traits=Trait.DISCONTINUOUS
)
def quantize_linear(
    check: Checker, input: Value, scale: Value, zero_point: Value, *, block_sizes: Sequence[int] | None = None
) -> TensorType:
    """Divide by `scale` in float32, round ties to even, add `zero_point`, and saturate to its type.

    `scale` and `zero_point` have the rank of `input`, and each of their elements serves one block of it. Blocks divide
    each axis evenly, unless `block_sizes` gives their sizes: then the last on an axis may be short.
    """
    _check_blocks(check, input, scale, zero_point, block_sizes)
    return TensorType(zero_point.dtype, input.shape)


@decomposes(quantize_linear, compute_in=float32)
def _quantize(input: Value, scale: Value, zero_point: Value, block_sizes: Sequence[int] | None) -> Value:
    exact = float64 if zero_point.dtype.bits == 32 else float32
    steps = cast(round_even(input / per_element(scale, input, block_sizes)), exact)
    return cast(steps + per_element(cast(zero_point, exact), input, block_sizes), zero_point.dtype)


@operator(input=_LEVELS, scale=SCALES, zero_point=same_as("input"), internal=["block_sizes"])
def dequantize_linear(
    check: Checker, input: Value, scale: Value, zero_point: Value, *, block_sizes: Sequence[int] | None = None
) -> TensorType:
    """Subtract `zero_point` and multiply by `scale`. Each of their elements serves a block, as in `quantize_linear`."""
    _check_blocks(check, input, scale, zero_point, block_sizes)
    return TensorType(scale.dtype, input.shape)


@decomposes(dequantize_linear, compute_in=float32)
def _dequantize(input: Value, scale: Value, zero_point: Value, block_sizes: Sequence[int] | None) -> Value:
    exact = int64 if input.dtype.bits == 32 else float32
    steps = cast(input, exact) - per_element(cast(zero_point, exact), input, block_sizes)
    return cast(steps, float32) * per_element(scale, input, block_sizes)


@operator(input=frozenset({float32}))
def dynamic_quantize_linear(check: Checker, input: Value) -> Sequence[TensorType]:
    """Quantise to uint8 over the range that spans `input` and 0. Gives the levels, the scale and the zero point.

    If that range is empty, the scale is 1.
    """
    return TensorType(uint8, input.shape), TensorType(float32, ()), TensorType(uint8, ())


@decomposes(dynamic_quantize_linear)
def _quantize_over_own_range(input: Value) -> Sequence[Value]:
    zero = input.like(0)
    low, high = elementwise.min(reduce_min(input), zero), elementwise.max(reduce_max(input), zero)
    scale = select(low.equals(high), input.like(1), (high - low) / 255)
    zero_point = cast(round_even(-low / scale), uint8)
    return cast(round_even(input / scale) + cast(zero_point, float32), uint8), scale, zero_point


def rounded_to_bytes(input: Value, zero_point: int = 0) -> Value:
    ones = [1] * input.rank
    return quantize_linear(input, reshape(input.like(1), ones), reshape(Constant.of(zero_point, uint8), ones))


def quantized_rows(input: Value, axis: int) -> tuple[Value, Value, Value]:
    """Rounds each line along `axis` to bytes, over the range that spans it and 0.

    Gives the levels, the width of each range, and its zero point as a float. A step is a 255th of the width.
    """
    zero = input.like(0)
    low = elementwise.min(reduce_min(input, axes=[axis], keep_dimensions=True), zero)
    high = elementwise.max(reduce_max(input, axes=[axis], keep_dimensions=True), zero)
    width = elementwise.max(high - low, input.like(LEAST_WIDTH))
    gain = 255 / width
    zero_point = round_even(-low * gain)
    return rounded_to_bytes(input * gain + zero_point), width, zero_point


def _centered(levels: Value, zero_point: Value | None) -> Value:
    return cast(levels, int32) if zero_point is None else cast(levels, int32) - cast(zero_point, int32)


@operator(a=Operand(BYTES, ranks(2)), b=Operand(BYTES, ranks(2)), a_zero_point=same_as("a"), b_zero_point=same_as("b"))
def matmul_integer(
    check: Checker, a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> TensorType:
    """Multiply `a - a_zero_point` by `b - b_zero_point` in int32.

    A zero point broadcasts to its operand. It may vary between rows of `a` or columns of `b`, never along the sum.
    """
    if a_zero_point is not None:
        check.broadcasts_to(a_zero_point.shape, (*a.shape[:-1], 1))
    if b_zero_point is not None:
        check.broadcasts_to(b_zero_point.shape, (*b.shape[:-2], 1, b.shape[-1]))
    return TensorType(int32, matmul.rule(check, a, b).shape)


@decomposes(matmul_integer)
def _matmul_in_int32(a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None) -> Value:
    return _centered(a, a_zero_point) @ _centered(b, b_zero_point)


@operator(
    input=Operand(BYTES, ranks(3)),
    filter=Operand(BYTES, ranks(3)),
    input_zero_point=same_as("input", ranks(0, 0)),
    filter_zero_point=same_as("filter", ranks(0, 1)),
)
def convolution_integer(
    check: Checker,
    input: Value,
    filter: Value,
    input_zero_point: Value | None = None,
    filter_zero_point: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    groups: int = 1,
    channels_last: bool = False,
) -> TensorType:
    """The `convolution` of `input - input_zero_point` with `filter - filter_zero_point`, in int32.

    Padding therefore stands for the input's zero point. The filter has one zero point, or one an output channel.
    """
    if filter_zero_point is not None:
        check.broadcasts_to(filter_zero_point.shape, filter.shape[:1])
    window = {"strides": strides, "dilations": dilations, "padding": padding}
    return TensorType(
        int32, convolution.rule(check, input, filter, **window, groups=groups, channels_last=channels_last).shape
    )


@decomposes(convolution_integer)
def _convolve_in_int32(
    input: Value, filter: Value, input_zero_point: Value | None, filter_zero_point: Value | None, **window: Any
) -> Value:
    if filter_zero_point:
        filter_zero_point = along(filter_zero_point, 0, filter.rank)
    return convolution(_centered(input, input_zero_point), _centered(filter, filter_zero_point), **window)
