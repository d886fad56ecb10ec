"""Core operators that combine the elements along axes."""

from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, DataType
from webnn.reference.registry import implements

Axes = tuple[int, ...]


@implements(ops.reduce_sum)
def reduce_sum(input: Array, axes: Axes, keep_dimensions: bool) -> Any:
    return input.sum(axes, keepdims=keep_dimensions)


@implements(ops.reduce_product)
def reduce_product(input: Array, axes: Axes, keep_dimensions: bool) -> Any:
    return input.prod(axes, keepdims=keep_dimensions)


@implements(ops.reduce_max)
def reduce_max(input: Array, axes: Axes, keep_dimensions: bool) -> Any:
    return input.max(axes, keepdims=keep_dimensions, initial=DataType.of(input.dtype).limits[0])


@implements(ops.reduce_min)
def reduce_min(input: Array, axes: Axes, keep_dimensions: bool) -> Any:
    return input.min(axes, keepdims=keep_dimensions, initial=DataType.of(input.dtype).limits[1])


@implements(ops.arg_max)
def arg_max(input: Array, axis: int, keep_dimensions: bool, output_data_type: DataType) -> Any:
    return np.argmax(input, axis, keepdims=keep_dimensions)


@implements(ops.arg_min)
def arg_min(input: Array, axis: int, keep_dimensions: bool, output_data_type: DataType) -> Any:
    return np.argmin(input, axis, keepdims=keep_dimensions)


@implements(ops.cumulative_sum)
def cumulative_sum(input: Array, axis: int, exclusive: bool, reversed: bool) -> Array:
    step = -1 if reversed else 1
    terms = np.moveaxis(input, axis, 0)[::step]
    if exclusive:
        terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
    return np.moveaxis(terms.cumsum(0)[::step], 0, axis)


@implements(ops.top_k)
def top_k(input: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    # Ranks can be negated whatever the type, and put NaN above everything.
    ranks = np.unique(input, return_inverse=True)[1].reshape(input.shape)
    positions = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(np.arange(k), axis)
    return np.take_along_axis(input, positions, axis), positions


@implements(ops.non_zero)
def non_zero(input: Array) -> Array:
    return np.flatnonzero(input.astype(bool))
