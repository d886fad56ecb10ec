"""WebNN's resize of two axes."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

from webnn.ir import Checker, Dim, Operand, TensorType, Value, operator, ranks
from webnn.ir.types import FLOATS, int8, uint8
from webnn.ops.decomposition import decomposes
from webnn.ops.interpolation import resize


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
    """Resize two axes to `sizes`, or else by `scales`, rounding down. Samples lie at the centres of elements."""
    check.length("axes", axes, 2)
    check.axes(axes, input.rank)
    if sizes is None:
        check.length("scales", scales, 2)
        check.that(all(0 < scale < math.inf for scale in scales), f"scales is {list(scales)}, but must be positive")
        # As a simple fraction, 0.7 takes 10 elements to 7 however it was rounded.
        ratios = [Fraction(scale).limit_denominator(1 << 16) for scale in scales]
        sizes = [input.shape[axis] * ratio.numerator // ratio.denominator for axis, ratio in zip(axes, ratios)]
    check.settle(sizes=sizes, scales=(1.0, 1.0))
    return resize.rule(check, input, axes=axes, sizes=sizes)  # type: ignore[no-any-return]


@decomposes(resample2d)
def _resample2d(input: Value, mode: str, scales: object, sizes: Sequence[Dim], axes: Sequence[int]) -> Value:
    return resize(input, axes=axes, sizes=sizes, mode="linear" if mode == "linear" else "nearest")
