"""Quantised operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, DataType
from webnn.reference.registry import IMPLEMENTATIONS, implements


def _of_each_element(parameter: Array, shape: Sequence[int], block_sizes: Sequence[int] | None) -> Array:
    for axis, (size, count) in enumerate(zip(shape, parameter.shape)):
        if count not in (1, size):
            parameter = parameter.take(np.arange(size) // (block_sizes[axis] if block_sizes else size // count), axis)
    return parameter


@implements(ops.quantize_linear)
def quantize_linear(input: Array, scale: Array, zero_point: Array, block_sizes: Sequence[int] | None) -> Array:
    quotient = np.asarray(input / _of_each_element(scale, input.shape, block_sizes), np.float32)
    zeros = _of_each_element(zero_point.astype(np.int64), input.shape, block_sizes)
    levels = np.rint(quotient).astype(np.float64) + zeros
    saturated = np.nan_to_num(np.clip(levels, *DataType.of(zero_point.dtype).limits))
    return np.asarray(saturated, np.int64).astype(zero_point.dtype)


@implements(ops.dequantize_linear)
def dequantize_linear(input: Array, scale: Array, zero_point: Array, block_sizes: Sequence[int] | None) -> Array:
    steps = input.astype(np.int64) - _of_each_element(zero_point.astype(np.int64), input.shape, block_sizes)
    return np.asarray(steps * _of_each_element(scale, input.shape, block_sizes))


@implements(ops.dynamic_quantize_linear)
def dynamic_quantize_linear(input: Array) -> tuple[Array, Array, Array]:
    # The scale is rounded as a float32 implementation rounds it, since its last bit can move a level.
    low, high = np.float32(input.min(initial=0)), np.float32(input.max(initial=0))
    scale = np.asarray(1 if low == high else (high - low) / np.float32(255), np.float32)
    zero_point = quantize_linear(np.asarray(-low), scale, np.zeros((), np.uint8), None)
    return quantize_linear(input, scale, zero_point, None), scale, zero_point


def _steps(levels: Array, zero_point: Array | None) -> Array:
    """As float64, which holds any sum of their products exactly and has a fast matmul."""
    return levels.astype(np.float64) - (0 if zero_point is None else zero_point)


@implements(ops.matmul_integer)
def matmul_integer(a: Array, b: Array, a_zero_point: Array | None, b_zero_point: Array | None) -> Array:
    return np.asarray(_steps(a, a_zero_point) @ _steps(b, b_zero_point), np.int64).astype(np.int32)


@implements(ops.convolution_integer)
def convolution_integer(
    input: Array, filter: Array, input_zero_point: Array | None, filter_zero_point: Array | None, **window: Any
) -> Array:
    input, filter = _steps(input, input_zero_point), _steps(filter.T, filter_zero_point).T
    sums = IMPLEMENTATIONS[ops.convolution](input=input, filter=filter, bias=None, **window)
    return np.asarray(sums, np.int64).astype(np.int32)


def _fields(packed: Array, bits: int) -> Array:
    """The values that the last axis holds, if it consists of bytes."""
    if packed.dtype != np.uint8:
        return packed.astype(np.float64)
    count = 8 // bits
    fields = np.stack(
        [packed // (1 << bits * field) % (1 << bits) if bits < 8 else packed for field in range(count)], -1
    )
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * count).astype(np.float64)


@implements(ops.matmul_n_bits)
def matmul_n_bits(
    a: Array, b: Array, scales: Array, zero_points: Array | None, bits: int, block_size: int, accuracy_level: int
) -> Array:
    columns, blocks = scales.shape
    weights = _fields(b, bits)
    weights -= 2 ** (bits - 1) if zero_points is None else _fields(zero_points, bits)[:, :blocks, None]
    weights *= scales[:, :, None]
    return np.asarray(a @ weights.reshape(columns, blocks * block_size)[:, : a.shape[-1]].T)


@implements(ops.gather_block_quantized)
def gather_block_quantized(
    input: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None,
    gather_axis: int,
    quantize_axis: int,
    block_size: int,
    bits: int,
    rule: ops.IndexRule,
) -> Array:
    levels = _fields(input, bits)
    blocks = np.arange(levels.shape[quantize_axis]) // block_size
    if zero_points is not None:
        levels -= _fields(zero_points, bits)[..., : scales.shape[-1]].take(blocks, quantize_axis)
    elif input.dtype == np.uint8:
        levels -= 2 ** (bits - 1)
    table = levels * scales.take(blocks, quantize_axis)
    return np.asarray(IMPLEMENTATIONS[ops.gather](input=table, indices=indices, axis=gather_axis, rule=rule))


def _dequantized(rows: Array, name: str) -> Array:
    """As float32, in which an offset is added to its level's product."""
    format, rows = ops.BLOCK_FORMATS[name], np.ascontiguousarray(rows)
    if isinstance(format, DataType):
        return rows.view(format.numpy).astype(np.float32)
    bodies, floats = format.split(rows)
    scales, offsets = format.scales_and_offsets(bodies, floats)
    weights = format.levels.read(bodies).reshape(*scales.shape, format.group) * scales[..., None]
    if offsets is not None:
        weights += offsets[..., None]
    return np.asarray(weights.reshape(*rows.shape[:-1], bodies.shape[-2] * format.weights))


@implements(ops.matmul_blocks)
def matmul_blocks(a: Array, b: Array, format: str, accuracy_level: int) -> Array:
    return np.asarray(a @ _dequantized(b, format).T)


@implements(ops.gather_blocks)
def gather_blocks(input: Array, indices: Array, format: str) -> Array:
    rows = IMPLEMENTATIONS[ops.gather](input=input, indices=indices, axis=0, rule=ops.IndexRule.STRICT)
    return _dequantized(rows, format)
