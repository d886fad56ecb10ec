"""Trigonometric functions for float32 and float64 vectors, with arguments of any size. Errors are in ULP."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from webnn.compiler.dsl import Emitter, Reg, Routine
from webnn.compiler.loops.maths import bits_of, less_multiple, nearest_multiple, parts_of
from webnn.compiler.loops.polynomials import approximation
from webnn.ir.types import float32, float64

_SIN_TAIL = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 11))
"""(sin(r) - r) / r^3, as a series in r^2"""
_COS_TAIL = tuple((-1) ** n / math.factorial(2 * n) for n in range(1, 11))
"""(cos(r) - 1) / r^2"""
_ATAN_TAIL = tuple((-1) ** n / (2 * n + 1) for n in range(1, 24))
"""(atan(r) - r) / r^3"""
_BAND = 16
"""How many exponents share a row of `_turn_table`."""


@cache
def _half_pi() -> Fraction:
    """By Machin's formula, to more bits than any float64 has before its point."""
    one = 1 << 1400

    def arccot(x: int) -> int:
        return sum((-1) ** n * (one // x ** (2 * n + 1) // (2 * n + 1)) for n in range(310))

    return Fraction(8 * arccot(5) - 2 * arccot(239), one)


@cache
def _turn_table() -> list[float]:
    """For each band of exponents, the quarter turns modulo 4 that its lowest bit makes, in four parts."""
    units = (Fraction(2) ** (exponent - 52) for exponent in range(0, 1024, _BAND))
    return [part for unit in units for part in parts_of(unit / _half_pi() % 4, float64, 4)]


@dataclass(frozen=True)
class HugeAngles(Routine):
    """Takes (angles, turns, count). Each float64 angle, at least 1 in size, gives up its whole quarter turns."""

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        angles, turns = (k.pointer(address, float64) for address in arguments[:2])
        for lane in k.loop(arguments[2]):
            bits = bits_of(angles[lane])
            band = k.min(k.max((bits >> 52 & 2047) - 1023, 0), 1023) // _BAND
            units = (bits - (band * _BAND - 52 << 52)).bits_as(float64)
            high = low = k.constant(0, float64)
            for part in (k.table(_turn_table(), float64)[4 * band + column] for column in range(4)):
                product = units * part
                for term in product, k.fma(units, part, -product):
                    term = term - k.rounded("roundeven", term * 0.25) * 4
                    total = high + term
                    taken = total - high
                    high, low = total, low + ((high - (total - taken)) + (term - taken))
            turns[lane] = whole = k.rounded("roundeven", high)
            angles[lane] = (high - whole + low) * (math.pi / 2)


def _sine_and_cosine(x: Reg) -> tuple[Reg, Reg, Reg]:
    """Both, for what is left of `x` after its whole quarter turns; and the low bits of their number."""
    k = x.k
    count, bits = nearest_multiple(x, math.pi / 2)
    rest, quarters = k.variable(less_multiple(x, count, _half_pi(), 3)), k.variable(bits)
    huge = k.abs(x) > 2.0 ** (16 if x.dtype is float32 else 40)
    with k.when(k.any(huge)):
        angles, turns = k.stack(float64, x.lanes), k.stack(float64, x.lanes)
        angles.store(x.to(float64))
        k.call(HugeAngles(), angles, turns, x.lanes)
        reduced = k.select(k.abs(x) < np.inf, angles.load(0, x.lanes).to(x.dtype), np.nan)
        rest.value = k.select(huge, reduced, rest.value)
        quarters.value = k.select(huge, nearest_multiple(turns.load(0, x.lanes).to(x.dtype), 1)[1], bits)
    r = rest.value
    square = r * r
    sine = k.fma(approximation(square, _SIN_TAIL, 0, 0.63, single=3, double=7), square * r, r)
    cosine = k.fma(approximation(square, _COS_TAIL, 0, 0.63, single=4, double=7), square, 1)
    return sine, cosine, quarters.value


def _turned_sine(sine: Reg, cosine: Reg, quarters: Reg) -> Reg:
    size = sine.k.select((quarters & 1).eq(0), sine, cosine)
    return (bits_of(size) ^ (quarters & 2) << size.dtype.bits - 2).bits_as(size.dtype)


def sin(x: Reg) -> Reg:
    """Within 3."""
    return x.k.select(x.eq(0), x, _turned_sine(*_sine_and_cosine(x)))


def cos(x: Reg) -> Reg:
    """Within 3."""
    sine, cosine, quarters = _sine_and_cosine(x)
    return _turned_sine(sine, cosine, quarters + 1)


def tan(x: Reg) -> Reg:
    """Within 4."""
    k = x.k
    sine, cosine, quarters = _sine_and_cosine(x)
    even = (quarters & 1).eq(0)
    return k.select(x.eq(0), x, k.select(even, sine, -cosine) / k.select(even, cosine, sine))


def atan(x: Reg) -> Reg:
    """Within 3."""
    k, size = x.k, x.k.abs(x)
    small, large = size < math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    r = k.select(small, size, k.select(large, -1, size - 1)) / k.select(small, 1, k.select(large, size, size + 1))
    rest = k.fma(approximation(r * r, _ATAN_TAIL, 0, 0.1716, single=5, double=11), r * r * r, r)
    eighths = k.select(small, 0, k.select(large, k.constant(2, x.dtype), 1))
    return k.function("copysign", k.fma(eighths, math.pi / 4, rest), x)
