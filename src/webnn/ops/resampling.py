"""WebNN's resize of two axes."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

from webnn.ir import Checker, Dim, Operand, TensorType, Value, dims, operator, ranks
from webnn.ir.types import FLOATS, float32, float64, int8, int64, uint8
from webnn.ops.axiswise import along, between
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, round_even
from webnn.ops.indexing import IndexRule, gather
from webnn.ops.interpolation import resize
from webnn.ops.sizes import iota, size_as


@operator(input=Operand(FLOATS | {int8, uint8}, ranks(4, 4)))
def resample2d(
    check: Checker,
    input: Value,
    *,
    mode: Literal["nearest-neighbor", "linear"] = "nearest-neighbor",
    scales: Sequence[float] = (1.0, 1.0),
    sizes: Sequence[Dim] | None = None,
    axes: Sequence[int] = (2, 3),
) -> TensorType:
    """Resize two axes to `sizes`, or else by `scales`, rounding down. Samples lie at the centres of elements.

    An interpolated integer is rounded to the nearest, and a tie to the even one.
    """
    check.length("axes", axes, 2)
    check.axes(axes, input.rank)
    if sizes is None:
        check.length("scales", scales, 2)
        check.that(all(0 < scale < math.inf for scale in scales), f"scales is {list(scales)}, but must be positive")
        # As a simple fraction, 0.7 takes 10 elements to 7 however it was rounded.
        ratios = [Fraction(scale).limit_denominator(1 << 16) for scale in scales]
        sizes = [input.shape[axis] * ratio.numerator // ratio.denominator for axis, ratio in zip(axes, ratios)]
    check.settle(sizes=sizes, scales=(1.0, 1.0))
    return TensorType(input.dtype, resize.rule(check, input, axes=axes, sizes=sizes).shape)


@decomposes(resample2d)
def _resample2d(input: Value, mode: str, scales: object, sizes: Sequence[Dim], axes: Sequence[int]) -> Value:
    if mode == "linear" and input.dtype.is_integer:
        return _interpolated_exactly(input, sizes, axes)
    return resize(input, axes=axes, sizes=sizes, mode="linear" if mode == "linear" else "nearest")


def _interpolated_exactly(input: Value, sizes: Sequence[Dim], axes: Sequence[int]) -> Value:
    """Whole weights and one division at the end, so that a result halfway between two integers is seen to be."""
    ratios = [_in_lowest_terms(input.shape[axis], size) for axis, size in zip(axes, sizes)]
    total_weight = dims.product(2 * new for _, new in ratios)
    # A byte takes 8 of float32's 24 bits.
    real = float32 if dims.high(total_weight) < 1 << 16 else float64
    result = cast(input, real)
    for axis, size, (old, new) in zip(axes, sizes, ratios):
        unit, last = size_as(2 * new, int64), size_as(input.shape[axis] - 1, int64)
        centers = between(iota(size) * size_as(2 * old, int64) + size_as(old - new, int64), 0, last * unit)
        below = centers / unit
        share = centers - below * unit
        first, second = (
            gather(result, positions, axis=axis, rule=IndexRule.VALID) * along(cast(weights, real), axis, input.rank)
            for positions, weights in [(below, unit - share), (between(below + 1, 0, last), share)]
        )
        result = first + second
    return cast(round_even(result / size_as(total_weight, real)), input.dtype)


def _in_lowest_terms(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    common = math.gcd(a, b) if isinstance(a, int) and isinstance(b, int) else 1
    return a // common, b // common
