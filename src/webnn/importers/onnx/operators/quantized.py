"""The standard operators of quantised models."""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.importers.onnx.encodings import E2M1, Encoded, Encoding, decoded, encoded
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.operators.casts import element_type
from webnn.importers.onnx.operators.windows import window_options
from webnn.importers.onnx.registry import MICROSOFT, converts
from webnn.importers.shaping import filled, precomputed, widened
from webnn.ir import Constant, DataType, Value
from webnn.ir.types import float32, int4, int8, uint8
from webnn.ops.quantization import per_element


def _zero_points(scale: Value, dtype: DataType) -> Value:
    """The default. Constant scales get a constant however many they are, so that their weights can be packed."""
    if isinstance(scale, Constant):
        return Constant(np.broadcast_to(np.zeros((), dtype.numpy), scale.array.shape))
    return filled(0, dtype, scale.shape)


def _laid_out(node: OnnxNode, input: Value, scale: Value, zero_point: Value) -> tuple[Value, Value, list[int] | None]:
    """The scale, zero point and block sizes of a node, in the form that `ops.quantize_linear` takes."""
    if scale.type.size == 1:
        return ops.reshape(scale, [1] * input.rank), ops.reshape(zero_point, [1] * input.rank), None
    axis = node.axis(input.rank, 1)
    if block_size := node.attribute("block_size", 0):
        return scale, zero_point, [block_size if other == axis else 1 for other in range(input.rank)]
    count, size = scale.type.size, input.shape[axis]
    node.require((count - 1) * (count - size), "there are {} scales for an axis of {} elements", count, size)
    return ops.along(scale, axis, input.rank), ops.along(zero_point, axis, input.rank), None


@converts("QuantizeLinear")
@converts("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(node: OnnxNode) -> Value | Encoded:
    input, scale = node[0], decoded(node.stored(1))
    given = node.stored(2) if node.has(2) else None
    target = node.element_type("output_dtype", element_type(given) if given else uint8)
    if given and element_type(given) != target:
        node.fail(f"output_dtype differs from the zero point's type, {element_type(given)}")
    held_in = target if isinstance(target, DataType) else DataType.of(target.numbers.dtype)
    precision = node.data_type("precision", scale.dtype if scale.dtype == input.dtype else float32)
    input, scale = ops.cast(input, precision), ops.cast(scale, precision)
    zero_point = decoded(given) if given else _zero_points(scale, held_in)
    scale, zero_point, block_sizes = _laid_out(node, input, scale, zero_point)
    if isinstance(target, Encoding) and target.is_float:
        levels = widened(input) / per_element(widened(scale), input, block_sizes)
        if not _is_zero(zero_point):
            levels += per_element(zero_point, input, block_sizes)
        return encoded(levels, target, saturate=node.flag("saturate", True))
    levels = ops.quantize_linear(input, scale, zero_point, block_sizes=block_sizes)
    return encoded(ops.between(levels, *target.limits), target) if isinstance(target, Encoding) else levels


@converts("DequantizeLinear")
@converts("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(node: OnnxNode) -> Value:
    stored, scale = node.stored(0), decoded(node.stored(1))
    if node.has(2) and element_type(node.stored(2)) != element_type(stored):
        node.fail(f"the zero point is {element_type(node.stored(2))}, but the input is {element_type(stored)}")
    input, dtype = decoded(stored), node.data_type("output_dtype", scale.dtype)
    scale = scale if scale.dtype == dtype else ops.cast(scale, float32)
    zero_point = decoded(node.stored(2)) if node.has(2) else _zero_points(scale, input.dtype)
    scale, zero_point, block_sizes = _laid_out(node, input, scale, zero_point)
    if isinstance(stored, Encoded):
        input, scale, zero_point = _as_integer_weights(stored.encoding, input, scale, zero_point)
    if not isinstance(stored, Encoded) or input.dtype.is_integer:
        return ops.cast(ops.dequantize_linear(input, scale, zero_point, block_sizes=block_sizes), dtype)
    has_offset = not _is_zero(zero_point)

    def numbers(input: Value, scale: Value, zero_point: Value) -> list[Value]:
        steps = input - per_element(zero_point, input, block_sizes) if has_offset else input
        return [ops.cast(steps * per_element(widened(scale), input, block_sizes), dtype)]

    # No kernel multiplies by float8, so such weights are decoded once and not in every run.
    return precomputed(numbers, input, scale, zero_point)[0]


def _is_zero(value: Value) -> bool:
    return isinstance(value, Constant) and not value.array.any()


def _as_integer_weights(encoding: Encoding, input: Value, scale: Value, zero_point: Value) -> Sequence[Value]:
    """The same numbers in integers that products can keep packed, if they are constant and the type allows it."""
    if not (isinstance(input, Constant) and isinstance(scale, Constant) and isinstance(zero_point, Constant)):
        return input, scale, zero_point
    if not encoding.is_float:
        return (
            Constant(input.array.astype(int4.numpy), input.name),
            scale,
            Constant(zero_point.array.astype(int4.numpy)),
        )
    halved = np.asarray(scale.array / 2, scale.dtype.numpy)
    if encoding != E2M1 or not np.array_equal(halved * 2, scale.array):
        return input, scale, zero_point
    levels, offsets = (Constant((2 * each.array).astype(int8.numpy), each.name) for each in (input, zero_point))
    return levels, Constant(halved), offsets


def quantized(input: Value, scale: Value, zero_point: Value | None, dtype: DataType = uint8) -> Value:
    """`input` in levels of one scale. `dtype` is their type when there is no zero point to tell it."""
    ones = [1] * input.rank
    zero_point = zero_point or Constant.of(0, dtype)
    return ops.quantize_linear(input, ops.reshape(ops.cast(scale, input.dtype), ones), ops.reshape(zero_point, ones))


def dequantized(input: Value, scale: Value, zero_point: Value | None) -> Value:
    """The numbers that `input` stands for, with one scale."""
    ones = [1] * input.rank
    zero_point = zero_point or input.like(0)
    return ops.dequantize_linear(input, ops.reshape(scale, ones), ops.reshape(zero_point, ones))


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: OnnxNode) -> Sequence[Value]:
    return ops.dynamic_quantize_linear(node[0])


def _single(parameter: Value) -> Value:
    """A scalar, if `parameter` has just one element."""
    return ops.reshape(parameter, []) if parameter.type.size == 1 else parameter


def _by_row(parameter: Value) -> Value:
    parameter = _single(parameter)
    return ops.along(parameter, 0, 2) if parameter.rank == 1 else parameter


def integer_product(
    a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None, scales: Sequence[Value] = ()
) -> Value:
    """The int32 product, with NumPy's treatment of vectors; or with the `scales` of `a` and `b`, the float32 one."""
    rows, columns = ops.along(a, 1, 2) if a.rank == 1 else a, ops.along(b, 0, 2) if b.rank == 1 else b
    sums = ops.matmul_integer(
        rows, columns, _by_row(a_zero_point) if a_zero_point else None, _single(b_zero_point) if b_zero_point else None
    )
    if scales:
        a_scale, b_scale = (ops.cast(scale, float32) for scale in scales)
        sums = ops.cast(sums, float32) * (_by_row(a_scale) * _single(b_scale))
    return ops.reshape(sums, (*sums.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ())))


@converts("MatMulInteger")
def matmul_integer(node: OnnxNode) -> Value:
    return integer_product(node[0], node[1], node.optional(2), node.optional(3))


@converts("QLinearMatMul")
def q_linear_matmul(node: OnnxNode) -> Value:
    return quantized(integer_product(node[0], node[3], node[2], node[5], (node[1], node[4])), node[6], node[7])


def _integer_convolution(node: OnnxNode, input: Value, filter: Value, *zero_points: Value | None) -> Value:
    window = window_options(node, input.shape[2:], filter.shape[2:])
    singles = (_single(zero_point) if zero_point else None for zero_point in zero_points)
    return ops.convolution_integer(input, filter, *singles, **window, groups=node.attribute("group", 1))


@converts("ConvInteger")
def conv_integer(node: OnnxNode) -> Value:
    return _integer_convolution(node, node[0], node[1], node.optional(2), node.optional(3))


@converts("QLinearConv")
def q_linear_conv(node: OnnxNode) -> Value:
    sums = _integer_convolution(node, node[0], node[3], node[2], node[5])
    if bias := node.optional(8):
        sums += ops.along(bias, 1, sums.rank)
    return quantized(ops.cast(sums, float32) * ops.along(node[1] * node[4], 1, sums.rank), node[6], node[7])
