"""Resizing, one output element of one axis at a time."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Array, DataType
from webnn.ops.resize_coordinates import SNAP
from webnn.reference.elementwise import cast
from webnn.reference.registry import implements

_HALF = Fraction(1, 2)


def _snapped(coordinate: Fraction) -> Fraction:
    """A scale of 0.6 is meant to map 3 to 5, and does so in float32."""
    rounded = float(np.float32(coordinate))
    return Fraction(rounded) if rounded % 0.5 == 0 and abs(rounded - coordinate) < SNAP else coordinate


def _source(
    x: int, old: int, new: int, scale: Fraction | None, bounds: Sequence[Fraction], coordinates: str
) -> Fraction:
    """The input coordinate of the output element `x`."""

    def shrunk(length: Fraction | int) -> Fraction:
        return length * Fraction(old, new) if scale is None else _snapped(length / scale)

    match coordinates:
        case "tf_crop_and_resize":
            start, end = bounds
            return _snapped((start + (end - start) * (Fraction(x, new - 1) if new > 1 else _HALF)) * (old - 1))
        case "align_corners":
            return Fraction(x * (old - 1), max(new - 1, 1))
        case "asymmetric":
            return shrunk(x)
        case "tf_half_pixel_for_nn":
            is_resized = old != new if scale is None else scale != 1
            return shrunk(x + _HALF) if is_resized else Fraction(x)
        case "half_pixel_symmetric":
            return shrunk(x + _HALF) - _HALF + (old - shrunk(new)) / 2
        case "pytorch_half_pixel" if new == 1:
            return Fraction(0)
    return shrunk(x + _HALF) - _HALF


def _rounded(source: Fraction, rounding: str) -> int:
    fraction = source % 1
    goes_up = {
        "floor": False,
        "ceil": fraction > 0,
        "round_prefer_floor": fraction > 0.5,
        "round_prefer_ceil": fraction >= 0.5,
    }
    return math.floor(source) + goes_up[rounding]


def _taps(source: Fraction, old: int, stretch: Fraction, options: dict[str, Any]) -> tuple[Array, Array]:
    """The positions around `source` and their weights, under a kernel that is widened by `stretch`."""
    a, radius = options["cubic_coefficient"], stretch * (2 if options["mode"] == "cubic" else 1)
    positions = np.arange(math.floor(source - radius) + 1, math.ceil(source + radius))
    distances = [abs(position - source) / stretch for position in positions.tolist()]
    d, to_one = np.array(distances, float), np.array([1 - each for each in distances], float)
    weights = to_one
    if options["mode"] == "cubic":
        weights = to_one * np.where(d < 1, 1 + d - (a + 2) * d * d, -a * (d - 2) ** 2)
    if options["exclude_outside"]:
        weights[(positions < 0) | (positions >= old)] = 0
    is_read = weights != 0
    return np.clip(positions[is_read], 0, old - 1), weights[is_read] / (weights.sum() or 1)


@functools.lru_cache(maxsize=2)  # Fractions are slow, and every run asks for the same axes.
def _readings(
    old: int, new: int, scale: Fraction | None, ends: tuple[Fraction, ...], **options: Any
) -> list[int | tuple[Array, Array] | None]:
    """What each output element reads: one position, several with their weights, or nothing."""

    def reading(x: int) -> int | tuple[Array, Array] | None:
        source = _source(x, old, new, scale, ends, options["coordinates"])
        if options["coordinates"] == "tf_crop_and_resize" and not 0 <= source <= old - 1:
            return None
        if options["mode"] == "nearest":
            return min(max(_rounded(source, options["rounding"]), 0), old - 1)
        shrinking = Fraction(old, new) if scale is None else 1 / scale
        return _taps(source, old, shrinking if options["antialias"] and shrinking > 1 else Fraction(1), options)

    return [reading(x) for x in range(new)]


def _exactly(number: float) -> Fraction:
    if not math.isfinite(number):
        raise OperationError(f"resize: a scale or a bound of the region is {number}, but must be finite")
    return Fraction(float(number))


@implements(ops.resize)
def resize(
    input: Array, scales: Array | None, region: Array | None, axes: Sequence[int], sizes: Sequence[int], **options: Any
) -> Array:
    nearest = options["mode"] == "nearest"
    result = input if nearest else input.astype(np.float64)
    bounds = np.zeros((2, len(axes))) if region is None else region.reshape(2, -1)
    for position, (axis, new) in enumerate(zip(axes, sizes)):
        rows, old = np.moveaxis(result, axis, -1), input.shape[axis]
        scale = None if scales is None else _exactly(scales[position])
        ends = tuple(map(_exactly, bounds[:, position]))
        result = np.empty((*rows.shape[:-1], new), rows.dtype)
        for x, reading in enumerate(_readings(old, new, scale, ends, **options)):
            match reading:
                case None:
                    result[..., x] = options["extrapolation_value"]
                case (positions, weights):
                    result[..., x] = rows[..., positions] @ weights
                case _:
                    result[..., x] = rows[..., reading]
        result = np.moveaxis(result, -1, axis)
    if nearest or input.dtype == np.float64:
        return result
    return cast(np.rint(result), DataType.of(input.dtype))
