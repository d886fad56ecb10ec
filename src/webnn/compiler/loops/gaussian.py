"""The normal distribution function, with a small relative error however far out in its tail."""

import math
from functools import cache

from webnn.compiler.dsl import Reg
from webnn.compiler.loops import maths
from webnn.compiler.loops.polynomials import Coefficients, horner
from webnn.compiler.loops.vectors import permute_lanes, permuted
from webnn.ir.types import float32, float64
from webnn.ops.normal_tail import KNEE, fitted, ratio_polynomial, tail_ratio

_OCTAVES = 4
"""Those of 1 + x that have polynomials. At their end, the tail is 0 in float32."""


def normal_cdf(x: Reg) -> Reg:
    """Within 8 + 2x^2 ULP, or 16 + 2x^2 in float64. One ULP in x itself moves the result by about x^2."""
    k = x.k
    tail = _single_tail(k.abs(x)) if x.dtype is float32 else _double_tail(k.abs(x))
    return k.select(maths.bits_of(x) < 0, tail, 1 - tail)


def _single_tail(x: Reg) -> Reg:
    """The tail's logarithm is nearly a parabola. The leading bits of 1 + x pick a polynomial for it."""
    k, pieces = x.k, permute_lanes(x.k)
    x = k.min(x, 2**_OCTAVES - 1.01)
    if not k.target.tuning.tabulates_functions:
        inverse = 1 / (x + KNEE)
        ratio = horner((x - KNEE) * inverse, ratio_polynomial(float32)) * inverse
        return maths.exp2_of_negative(x * x * (-0.5 / math.log(2)), denormals=True) * ratio
    piece = maths.bits_of(x + 1) >> maths.fraction_bits(float32) - int(math.log2(pieces // _OCTAVES))
    coefficients = [permuted(k.vector(row, float32), piece) for row in _logarithm_table(pieces)]
    return maths.exp2_of_negative(horner(x, coefficients), denormals=True)


def _double_tail(x: Reg) -> Reg:
    x = x.k.min(x, 40)
    return maths.exp(x * x * -0.5) * horner((x - KNEE) / (x + KNEE), ratio_polynomial(float64)) / (x + KNEE)


@cache
def _logarithm_table(pieces: int) -> list[Coefficients]:
    """For each power, its coefficient in each piece."""

    def logarithm(x: float) -> float:
        return (math.log(tail_ratio(x)) - x * x / 2) / math.log(2)

    each = pieces // _OCTAVES
    ends = [2 ** (piece // each) * (1 + piece % each / each) - 1 for piece in range(pieces + 1)]
    rows = [fitted(logarithm, low, high, {8: 6, 16: 5}[pieces]) for low, high in zip(ends, ends[1:])]
    return list(zip(*rows[each:], *rows[:each]))  # The exponent of 1.0 is 127, so its octave comes last.
