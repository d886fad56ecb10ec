"""How a layer's input becomes bytes. Its range is found as the model runs, so no value is ever clipped.

Dividing a channel by a number, and multiplying its weights by the same, changes nothing but the rounding errors. That
moves outliers into the weights, as in SmoothQuant (Xiao et al., 2023) and the equalisation of Nagel et al. (2019).
"""

from __future__ import annotations

import numpy as np

from webnn import ops
from webnn.ir import Array, Value
from webnn.ops.quantization import LEAST_WIDTH, rounded_to_bytes
from webnn.quantization.observing import Statistics

_LEAST_STRENGTH, _LEAST_EFFECT = 1e-6, 0.5
"""As shares of the typical channel's. The samples may just have missed what a quiet channel responds to."""
_USUAL_SPREAD = 2
"""Weights that are this much weaker or stronger than the typical channel's may be making up for their input's unit."""
_LARGEST_DIVISOR = 1e9


def balancing_divisors(strengths: Array, statistics: Statistics | None) -> Array:
    """They make each channel's values as large as its weights, whose 2-norms are `strengths`.

    Both become the root of the channel's effect on the result, so the unit in which a channel comes does not matter.
    """
    strengths = _floored(strengths, _LEAST_STRENGTH)
    if statistics:
        effects = _floored(strengths * np.maximum(statistics.high, -statistics.low), _LEAST_EFFECT)
    else:
        effects = np.clip(strengths / np.median(strengths), 1 / _USUAL_SPREAD, _USUAL_SPREAD)
    divisors = np.sqrt(effects) / strengths
    result: Array = (divisors / np.median(divisors)).clip(1 / _LARGEST_DIVISOR, _LARGEST_DIVISOR).astype(np.float32)
    return result


def _floored(sizes: Array, share: float) -> Array:
    positive = sizes[sizes > 0]
    return np.maximum(sizes, share * np.median(positive)) if positive.size else np.ones_like(sizes)


def zero_point_for(input: Value, statistics: Statistics | None, divisors: Array) -> int:
    """The level that stands for 0 in `quantized_images`."""
    if _is_never_negative(input):
        return 0
    if statistics is None:
        return 128
    below, above = (max(float((ends / divisors).max()), 0) for ends in (-statistics.low, statistics.high))
    return min(max(round(255 * below / (below + above or 1)), 16), 239)


def _is_never_negative(value: Value) -> bool:
    while moved := value.made_by(ops.pool, ops.max_pool2d, ops.reshape, ops.transpose):
        value = moved["input"]
    clamp = value.made_by(ops.clamp)
    return bool(value.made_by(ops.relu) or (clamp and clamp["min_value"] == 0))


def quantized_images(input: Value, zero_point: int) -> tuple[Value, Value]:
    """The levels of each image in a batch, and the width of the range that they span."""
    widths = input
    if zero_point:
        widths = ops.max(input * (255 / (255 - zero_point)), input * (-255 / zero_point))
    width = ops.max(ops.reduce_max(widths, axes=range(1, input.rank), keep_dimensions=True), input.like(LEAST_WIDTH))
    return rounded_to_bytes(input * (255 / width), zero_point), width
