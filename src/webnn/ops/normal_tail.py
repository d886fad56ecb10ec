"""Polynomials for the tail of the normal distribution, where 1 + erf would cancel."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from webnn.ir import DataType
from webnn.ir.types import float64

KNEE = 4


@cache
def ratio_polynomial(dtype: DataType) -> tuple[float, ...]:
    """The coefficients of `tail_ratio(x) * (x + KNEE)` in (x - KNEE) / (x + KNEE), lowest power first."""

    def scaled_ratio(u: float) -> float:
        x = KNEE * (1 + u) / (1 - u)
        return tail_ratio(x) * (x + KNEE)

    return fitted(scaled_ratio, -1, 1, 25 if dtype is float64 else 11)


def tail_ratio(x: float) -> float:
    """The tail beyond x, over exp(-x^2 / 2)."""
    if x < 1.5:
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2)
    fraction = x
    for n in range(256, 0, -1):  # Laplace's continued fraction
        fraction = x + n / fraction
    return 1 / (fraction * math.sqrt(math.tau))


def fitted(function: Callable[[float], float], low: float, high: float, terms: int) -> tuple[float, ...]:
    points = (high + low) / 2 + (high - low) / 2 * np.cos((np.arange(terms) + 0.5) * np.pi / terms)
    fit = Chebyshev.fit(points, list(map(function, points.tolist())), terms - 1, domain=[low, high])
    return tuple(fit.convert(kind=Polynomial).coef.astype(float).tolist())
