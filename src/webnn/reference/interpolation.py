"""Resizing, one output element of one axis at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, DataType
from webnn.reference.elementwise import cast
from webnn.reference.registry import implements


def _source(x: int, old: int, new: int, scale: float | None, bounds: Array, coordinates: str, real: type) -> float:
    """The input coordinate of the output element `x`. Quotients are rounded to `real`."""

    def shrunk(length: float) -> float:
        return float(real(length * old / new if scale is None else length / scale))

    match coordinates:
        case "tf_crop_and_resize":
            start, end = bounds
            return float(real((start + (end - start) * (x / (new - 1) if new > 1 else 0.5)) * (old - 1)))
        case "align_corners":
            return x * (old - 1) / max(new - 1, 1)
        case "asymmetric":
            return shrunk(x)
        case "tf_half_pixel_for_nn":
            return shrunk(x + 0.5)
        case "half_pixel_symmetric":
            return shrunk(x + 0.5) - 0.5 + (old - shrunk(new)) / 2
        case "pytorch_half_pixel" if new == 1:
            return 0
    return shrunk(x + 0.5) - 0.5


def _rounded(source: float, rounding: str) -> int:
    fraction = source % 1
    goes_up = {
        "floor": False,
        "ceil": fraction > 0,
        "round_prefer_floor": fraction > 0.5,
        "round_prefer_ceil": fraction >= 0.5,
    }
    return math.floor(source) + goes_up[rounding]


def _taps(source: float, old: int, stretch: float, options: dict[str, Any]) -> tuple[Array, Array]:
    """The positions around `source` and their weights, under a kernel that is widened by `stretch`."""
    a, radius = options["cubic_coefficient"], stretch * (2 if options["mode"] == "cubic" else 1)
    positions = np.arange(math.floor(source - radius) + 1, math.ceil(source + radius))
    d = np.abs(positions - source) / stretch
    cubic = np.where(d <= 1, np.polyval([a + 2, -a - 3, 0, 1], d), np.polyval([a, -5 * a, 8 * a, -4 * a], d))
    weights = cubic if options["mode"] == "cubic" else 1 - d
    if options["exclude_outside"]:
        weights[(positions < 0) | (positions >= old)] = 0
    return np.clip(positions, 0, old - 1), weights / (weights.sum() or 1)


@implements(ops.resize)
def resize(
    input: Array, scales: Array | None, region: Array | None, axes: Sequence[int], sizes: Sequence[int], **options: Any
) -> Array:
    nearest = options["mode"] == "nearest"
    result = input if nearest else input.astype(np.float64)
    bounds = np.zeros((2, len(axes))) if region is None else region.reshape(2, -1)
    # Which element is nearest, or inside the region, is decided in float32: a scale of 0.6 is meant to map 3 to 5.
    real = np.float32 if nearest or region is not None else np.float64
    for position, (axis, new) in enumerate(zip(axes, sizes)):
        rows, old = np.moveaxis(result, axis, -1), input.shape[axis]
        scale = None if scales is None else scales[position]
        result = np.empty((*rows.shape[:-1], new), rows.dtype)
        for x in range(new):
            source = _source(x, old, new, scale, bounds[:, position], options["coordinates"], real)
            if region is not None and not 0 <= source <= old - 1:
                result[..., x] = options["extrapolation_value"]
            elif nearest:
                result[..., x] = rows[..., min(max(_rounded(source, options["rounding"]), 0), old - 1)]
            else:
                stretch = max(1, old / new if scale is None else 1 / scale) if options["antialias"] else 1
                positions, weights = _taps(source, old, stretch, options)
                result[..., x] = rows[..., positions] @ weights
        result = np.moveaxis(result, -1, axis)
    if nearest or input.dtype == np.float64:
        return result
    return cast(np.rint(result), DataType.of(input.dtype))
