"""Matrix products and convolutions. Where both operands are bytes, they are multiplied and summed as integers."""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers import checks
from webnn.importers.static import array_of
from webnn.importers.tflite.node import StoredValue, TfliteNode, activated, converts, quantized
from webnn.importers.tflite.operators.windows import padding_for
from webnn.importers.tflite.tensors import Quantization
from webnn.ir import Constant, Dim, Value, dims
from webnn.ir.types import float32, int8, int32, uint8


def weights_of(node: TfliteNode, index: int) -> StoredValue:
    """In a model that computes in floats, weights that are marked uint8 are really symmetric int8."""
    weights = node.operand(index)
    if weights.quantization and weights.value.dtype is uint8 and node.result_type.is_float:
        scale = weights.quantization.scale
        signed = Constant(array_of(weights.value).view(np.int8))
        return StoredValue(signed, Quantization(scale, np.zeros(scale.shape, np.int8)))
    return weights


def _product(
    node: TfliteNode,
    x: StoredValue,
    weights: StoredValue,
    bias: StoredValue | None,
    activation: int,
    in_floats: Callable[[Value, Value, Value | None], Value],
    in_integers: Callable[[Value, Value, Value, Value], Value],
) -> Value:
    """A product whose result has its output channels last. `in_integers` also takes the two zero points."""
    result = node.results[0].quantization
    if not (x.quantization and weights.quantization and result and _is_integer_product(x, weights)):
        real = x.real()
        return activated(
            in_floats(real, ops.cast(weights.real(), real.dtype), bias.real() if bias else None), activation
        )
    if x.quantization.scale.size != 1 or result.scale.size != 1:
        raise InvalidModelError("its input and its output must each have one scale")
    levels = weights.value if weights.value.dtype.bits == 8 else ops.cast(weights.value, int8)
    zero_points = np.unique(weights.quantization.zero_point.astype(levels.dtype.numpy))
    weight_zero = zero_points.reshape(()) if zero_points.size == 1 else weights.quantization.zero_point.ravel()
    sums = in_integers(x.value, levels, Constant(x.quantization.zero_point.reshape(())), Constant(weight_zero))
    unit = result.scale.item()
    with np.errstate(all="ignore"):
        factors = Constant(x.quantization.scale * weights.quantization.scale.ravel() / result.scale)
    if not np.isfinite(factors.array).all():
        raise InvalidModelError("its scales give a factor that is not finite")
    steps = activated(ops.cast(sums + bias.value if bias else sums, float32) * factors, activation, unit)
    return quantized(steps, Quantization(np.ones(1, np.float32), result.zero_point))


def _is_integer_product(x: StoredValue, weights: StoredValue) -> bool:
    assert weights.quantization
    is_blocked = sum(size > 1 for size in weights.quantization.scale.shape) > 1
    return x.value.dtype.bits == 8 and weights.value.dtype.bits <= 8 and not is_blocked


def _bias(node: TfliteNode, index: int) -> StoredValue | None:
    return node.operand(index) if node.has(index) else None


def _affine(x: Value, matrix: Value, bias: Value | None) -> Value:
    return x @ matrix if bias is None else x @ matrix + bias


@converts("FULLY_CONNECTED")
def fully_connected(node: TfliteNode) -> Value:
    options, x = node.options("FullyConnected"), node.operand(0)
    if options.WeightsFormat():
        raise NotSupportedError("shuffled weights are not supported")
    weights = weights_of(node, 1).transposed(1, 0)
    inner, features = weights.value.shape
    keeps_shape = options.KeepNumDims() and x.value.rank > 1
    rows = (
        x
        if keeps_shape
        else StoredValue(ops.reshape(x.value, (dims.floordiv(x.value.type.size, inner), inner)), x.quantization)
    )
    activation = options.FusedActivationFunction()
    result = _product(node, rows, weights, _bias(node, 2), activation, _affine, ops.matmul_integer)
    return ops.reshape(result, (*x.value.shape[:-1], features)) if options.KeepNumDims() else result


@converts("BATCH_MATMUL")
def batch_matmul(node: TfliteNode) -> Value:
    def oriented(operand: StoredValue, swap: bool) -> StoredValue:
        *batch, rows, columns = range(len(checks.shape_of(operand.value, 2, or_more=True)))
        return operand.transposed(*batch, columns, rows) if swap else operand

    options = node.options("BatchMatMul")
    a, b = oriented(node.operand(0), options.AdjX()), oriented(node.operand(1), options.AdjY())
    if node.result_type is int32:
        a_zero, b_zero = (Constant(side.quantization.zero_point) if side.quantization else None for side in (a, b))
        return ops.matmul_integer(a.value, b.value, a_zero, b_zero)
    return _product(node, a, b, None, 0, _affine, ops.matmul_integer)


def _steps(options: Any, axes: str) -> tuple[list[int], list[int]]:
    """The strides and the dilations of the axes that have these letters."""
    return [getattr(options, f"Stride{a}")() for a in axes], [getattr(options, f"Dilation{a}Factor")() for a in axes]


def _convolve(node: TfliteNode, options: Any, filter: StoredValue, axes: str) -> Value:
    """`filter` is [output channel, input channel in the group, *window]."""
    x = node.operand(0)
    strides, dilations = _steps(options, axes)
    window: dict[str, Any] = {
        "strides": strides,
        "dilations": dilations,
        "padding": padding_for(
            options.Padding(), checks.shape_of(x.value, len(axes) + 2)[1:-1], filter.value.shape[2:], strides, dilations
        ),
        "groups": _groups(x.value.shape[-1], filter.value.shape[1]),
        "channels_last": True,
    }
    in_floats, in_integers = partial(ops.convolution, **window), partial(ops.convolution_integer, **window)
    return _product(node, x, filter, _bias(node, 2), options.FusedActivationFunction(), in_floats, in_integers)


def _groups(channels: Dim, channels_in_group: Dim) -> int:
    groups = dims.floordiv(channels, channels_in_group)
    return groups if isinstance(groups, int) else 1


@converts("CONV_2D")
def conv_2d(node: TfliteNode) -> Value:
    return _convolve(node, node.options("Conv2D"), weights_of(node, 1).transposed(0, 3, 1, 2), "HW")


@converts("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(node: TfliteNode) -> Value:
    return _convolve(node, node.options("DepthwiseConv2D"), node.operand(1).transposed(3, 0, 1, 2), "HW")


@converts("CONV_3D")
def conv_3d(node: TfliteNode) -> Value:
    return _convolve(node, node.options("Conv3D"), node.operand(1).transposed(4, 3, 0, 1, 2), "DHW")


def _spread(
    x: Value,
    filter: Value,
    bias: Value | None,
    sizes: Sequence[Dim],
    padding: int,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """The gradient of the convolution that takes an input of `sizes` to `x`."""
    window = filter.shape[2:]
    cuts = padding_for(padding, sizes, window, strides, dilations)
    extra = [
        size + dims.total(cut) - ((count - 1) * stride + (taps - 1) * dilation + 1)
        for size, cut, count, taps, stride, dilation in zip(sizes, cuts, x.shape[1:], window, strides, dilations)
    ]
    return ops.transposed_convolution(
        x, filter, bias, strides=strides, dilations=dilations, padding=cuts, output_padding=extra, channels_last=True
    )


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(node: TfliteNode) -> Value:
    if node.operation.kind == "TRANSPOSE_CONV":
        options, filter = node.options("TransposeConv"), node.operand(1).transposed(3, 0, 1, 2)
        steps = [options.StrideH(), options.StrideW()], [1, 1]
    else:
        options, filter = node.options("Conv3D"), node.operand(1).transposed(4, 3, 0, 1, 2)
        steps = _steps(options, "DHW")
    bias = node.real(3) if node.has(3) else None
    result = _spread(node.real(2), filter.real(), bias, node.sizes(0)[1:-1], options.Padding(), *steps)
    return activated(result, options.FusedActivationFunction())


@converts("Convolution2DTransposeBias (custom)")
def mediapipe_transpose_conv(node: TfliteNode) -> Value:
    """Its options are a C structure, in which the kinds of padding count from 1."""
    options = checks.counted(node.operation.custom_options[:12], 12, "the structure of options")
    padding, across, down = struct.unpack("<3i", bytes(options))
    filter, strides = ops.transpose(node[1], permutation=(3, 0, 1, 2)), [down, across]
    sizes = [
        count * stride if padding == 1 else (count - 1) * stride + taps
        for count, stride, taps in zip(node[0].shape[1:], strides, filter.shape[2:])
    ]
    return _spread(node[0], filter, node[2], sizes, padding - 1, strides, [1, 1])
