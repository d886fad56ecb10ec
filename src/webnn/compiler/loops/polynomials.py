"""Polynomials for the vector maths. Each starts as a Taylor series and is shortened to what the type needs."""

from collections.abc import Sequence
from functools import cache

from webnn.compiler.dsl import Number, Reg

Coefficients = tuple[float, ...]
"""Lowest power first."""


def _chebyshev(degree: int, low: float, high: float) -> list[float]:
    """The Chebyshev polynomial that swings between -1 and 1 on [low, high]."""
    slope, shift = 2 / (high - low), (high + low) / (low - high)
    before, current = [1.0], [shift, slope]
    for _ in range(degree - 1):
        doubled = [2 * (shift * same + slope * lower) for same, lower in zip([*current, 0], [0, *current])]
        before, current = current, [a - b for a, b in zip(doubled, [*before, 0, 0])]
    return current


@cache
def economized(series: Coefficients, low: float, high: float, terms: int) -> Coefficients:
    """Nearly the best polynomial of `terms` coefficients for `series` on [low, high]."""
    kept = list(series)
    while len(kept) > terms:
        swing = _chebyshev(len(kept) - 1, low, high)
        kept = [a - kept[-1] / swing[-1] * b for a, b in zip(kept[:-1], swing)]
    return tuple(kept)


def polynomial_step(a: Reg, b: Number, c: Number) -> Reg:
    """a * b + c, where nothing cancels, so that it matters little whether the product is rounded."""
    return a.k.fma(a, b, c) if a.k.target.tuning.rounds_polynomials_once else a.k.multiply_add(a, b, c)


def horner(x: Reg, coefficients: Sequence[Number]) -> Reg:
    *lower, second, highest = coefficients
    result = polynomial_step(x, highest, second)
    for coefficient in reversed(lower):
        result = polynomial_step(result, x, coefficient)
    return result


def approximation(x: Reg, series: Coefficients, low: float, high: float, *, single: int, double: int) -> Reg:
    """`series` at `x` in [low, high], by `single` terms in float32 and `double` in float64."""
    return horner(x, economized(series, low, high, single if x.dtype.bits == 32 else double))
