"""The composite reductions, softmax and the normalisations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, DataType, Operator
from webnn.reference.registry import implements

Axes = tuple[int, ...]


def _mean(x: Array, axes: Axes) -> Any:
    count = math.prod(x.shape[axis] for axis in axes)
    if DataType.of(x.dtype).is_float:
        return x.sum(axes, keepdims=True) / count
    total = x.sum(axes, x.dtype, keepdims=True)
    return (total - np.fmod(total, count)) // count


def _log_sum_exp(x: Array, axes: Axes) -> Any:
    for axis in axes:
        x = np.logaddexp.reduce(x, axis, keepdims=True)
    return x


def _reduces(operator: Operator[..., Any], function: Callable[[Array, Axes], Any]) -> None:
    @implements(operator)
    def reduce(input: Array, axes: Axes, keep_dimensions: bool) -> Any:
        result = function(input, axes)
        return result if keep_dimensions else np.squeeze(result, axes)


_reduces(ops.reduce_l1, lambda x, axes: np.abs(x).sum(axes, keepdims=True))
_reduces(ops.reduce_l2, lambda x, axes: np.sqrt(np.square(x).sum(axes, keepdims=True)))
_reduces(ops.reduce_log_sum, lambda x, axes: np.log(x.sum(axes, keepdims=True)))
_reduces(ops.reduce_log_sum_exp, _log_sum_exp)
_reduces(ops.reduce_mean, _mean)
_reduces(ops.reduce_sum_square, lambda x, axes: np.square(x).sum(axes, keepdims=True))


@implements(ops.log_softmax)
def log_softmax(input: Array, axis: int) -> Any:
    shifted = input - input.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.logaddexp.reduce(shifted, axis, keepdims=True)


@implements(ops.softmax)
def softmax(input: Array, axis: int) -> Any:
    weights = np.exp(input - input.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


def _affine(x: Array, scale: Array | None, bias: Array | None, axes: Axes) -> Array:
    """`x * scale + bias`, where the axes of `scale` and `bias` stand for `axes`."""
    last = range(-len(axes), 0)
    result = np.moveaxis(x, axes, last) * (1 if scale is None else scale) + (0 if bias is None else bias)
    return np.moveaxis(result, last, axes)


def _standard_scores(x: Array, axes: Axes, epsilon: float) -> Any:
    deviations = x - _mean(x, axes)
    deviations -= _mean(deviations, axes)  # What rounding left of the mean
    return deviations / np.sqrt(_mean(deviations**2, axes) + epsilon)


@implements(ops.batch_normalization)
def batch_normalization(
    input: Array, mean: Array, variance: Array, scale: Array | None, bias: Array | None, axis: int, epsilon: float
) -> Array:
    scores = (np.moveaxis(input, axis, -1) - mean) / np.sqrt(variance + epsilon)
    return _affine(np.moveaxis(scores, -1, axis), scale, bias, (axis,))


@implements(ops.instance_normalization)
def instance_normalization(input: Array, scale: Array | None, bias: Array | None, epsilon: float, layout: str) -> Array:
    axes = tuple(range(input.ndim))
    channel, spatial = (axes[1:2], axes[2:]) if layout == "nchw" else (axes[-1:], axes[1:-1])
    return _affine(_standard_scores(input, spatial, epsilon), scale, bias, channel)


@implements(ops.layer_normalization)
def layer_normalization(input: Array, scale: Array | None, bias: Array | None, axes: Axes, epsilon: float) -> Array:
    return _affine(_standard_scores(input, axes, epsilon), scale, bias, axes)


@implements(ops.rms_normalization)
def rms_normalization(input: Array, scale: Array | None, axes: Axes, epsilon: float) -> Array:
    return _affine(input / np.sqrt(_mean(input**2, axes) + epsilon), scale, None, axes)
