"""Core operators that rearrange elements or make them from sizes. Results are views where NumPy can."""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.ir import Array
from webnn.reference.registry import implements


@implements(ops.reshape, widen=False)
def reshape(input: Array, new_shape: Sequence[int]) -> Array:
    return input.reshape(new_shape)


@implements(ops.transpose, widen=False)
def transpose(input: Array, permutation: Sequence[int]) -> Array:
    return input.transpose(permutation)


@implements(ops.expand, widen=False)
def expand(input: Array, new_shape: Sequence[int]) -> Array:
    return np.broadcast_to(input, new_shape)


@implements(ops.slice, widen=False)
def strided_slice(input: Array, starts: Sequence[int], sizes: Sequence[int], strides: Sequence[int]) -> Array:
    return input[tuple(slice(start, start + size, stride) for start, size, stride in zip(starts, sizes, strides))]


@implements(ops.reverse, widen=False)
def reverse(input: Array, axes: tuple[int, ...]) -> Array:
    return np.flip(input, axes)


@implements(ops.concat, widen=False)
def concat(inputs: Sequence[Array], axis: int) -> Array:
    return np.concatenate(inputs, axis)


@implements(ops.pad, widen=False)
def pad(
    input: Array, beginning_padding: Sequence[int], ending_padding: Sequence[int], mode: str, value: float
) -> Array:
    widths = list(zip(beginning_padding, ending_padding))
    if not any(map(any, widths)):
        return input
    if mode != "constant":
        return np.pad(input, widths, "edge" if mode == "edge" else "reflect")
    padded = np.full([sum(pair) + size for pair, size in zip(widths, input.shape)], value, input.dtype)
    padded[tuple(slice(start, start + size) for start, size in zip(beginning_padding, input.shape))] = input
    return padded


@implements(ops.dimensions)
def dimensions(values: Sequence[int], shape: Sequence[int]) -> Array:
    return np.array(values, np.int64).reshape(shape)


@implements(ops.iota)
def iota(size: int) -> Array:
    return np.arange(size, dtype=np.int64)
