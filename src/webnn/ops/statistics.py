"""Reductions that are composed of the core ones."""

import math

import numpy as np

from webnn.ir import Operand, Value, dims
from webnn.ir.types import FLOATS, float32
from webnn.ops import elementwise
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import exp, log, select, sqrt
from webnn.ops.movement import reshape
from webnn.ops.reduction import SUMMABLE, Axes, reduce_max, reduce_sum, reducer
from webnn.ops.sizes import size_as

reduce_l1 = reducer("reduce_l1", SUMMABLE, "The sum of magnitudes")
reduce_l2 = reducer("reduce_l2", FLOATS, "The square root of the sum of squares")
reduce_log_sum = reducer("reduce_log_sum", FLOATS, "The logarithm of the sum")
reduce_log_sum_exp = reducer("reduce_log_sum_exp", FLOATS, "The logarithm of the sum of exponentials")
reduce_mean = reducer("reduce_mean", Operand(FLOATS | SUMMABLE.webnn_types, webnn_types=FLOATS), "The mean")
reduce_sum_square = reducer("reduce_sum_square", SUMMABLE, "The sum of squares")


@decomposes(reduce_l1)
def _reduce_l1(input: Value, axes: Axes, keep_dimensions: bool) -> Value:
    magnitudes = elementwise.abs(input) if input.dtype.is_signed else input
    return reduce_sum(magnitudes, axes=axes, keep_dimensions=keep_dimensions)


@decomposes(reduce_l2, compute_in=float32)
def _reduce_l2(input: Value, axes: Axes, keep_dimensions: bool) -> Value:
    return sqrt(reduce_sum_square(input, axes=axes, keep_dimensions=keep_dimensions))


@decomposes(reduce_log_sum, compute_in=float32)
def _reduce_log_sum(input: Value, axes: Axes, keep_dimensions: bool) -> Value:
    return log(reduce_sum(input, axes=axes, keep_dimensions=keep_dimensions))


@decomposes(reduce_log_sum_exp, compute_in=float32)
def _reduce_log_sum_exp(input: Value, axes: Axes, keep_dimensions: bool) -> Value:
    peak = reduce_max(input, axes=axes, keep_dimensions=True)
    shift = select(elementwise.abs(peak) < math.inf, peak, input.like(0))  # inf - inf would give NaN
    total = reduce_sum(exp(input - shift), axes=axes, keep_dimensions=keep_dimensions)
    return log(total) + reshape(shift, total.shape)


@decomposes(reduce_mean, compute_in=float32)
def _reduce_mean(input: Value, axes: Axes, keep_dimensions: bool) -> Value:
    count = size_as(dims.product(input.shape[axis] for axis in axes), input.dtype)
    return reduce_sum(input, axes=axes, keep_dimensions=keep_dimensions) / count


def centre_of(input: Value, axes: Axes) -> Value:
    """The mean that a normalisation subtracts, with its axes kept. Of equal elements, it is exactly their value.

    An estimate, which cannot overflow, is corrected by the mean of what it leaves.
    """
    count = size_as(dims.product(input.shape[axis] for axis in axes), input.dtype)
    largest = input.like(float(np.finfo(input.dtype.numpy).max))
    estimate = reduce_sum(input * (1 / count), axes=axes, keep_dimensions=True)
    estimate = elementwise.min(elementwise.max(estimate, -largest), largest)
    return estimate + reduce_mean(input - estimate, axes=axes, keep_dimensions=True)


@decomposes(reduce_sum_square, compute_in=float32)
def _reduce_sum_square(input: Value, axes: Axes, keep_dimensions: bool) -> Value:
    return reduce_sum(input * input, axes=axes, keep_dimensions=keep_dimensions)
