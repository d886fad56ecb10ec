"""Exponentials, logarithms and the error function, for float32 and float64 vectors of any length.

Infinities, NaN and denormals give what IEEE 754 asks for. Errors are in units in the last place (ULP), for both types.
"""

import math
from decimal import Context
from fractions import Fraction
from functools import cache, partial

import numpy as np

from webnn.compiler.dsl import Reg
from webnn.compiler.dsl.registers import by_register
from webnn.compiler.loops.polynomials import Coefficients, approximation, economized, horner, polynomial_step
from webnn.compiler.loops.vectors import permute_lanes, permuted
from webnn.ir import DataType
from webnn.ir.types import float32, int32, int64

_LN2 = Fraction(Context(prec=50).ln(2))
_EXP_TAIL = tuple(1 / math.factorial(n) for n in range(2, 16))
"""(exp(r) - 1 - r) / r^2"""
_LOG_TAIL = tuple(2 / n for n in range(3, 29, 2))
"""(log((1 + s) / (1 - s)) - 2s) / s^3, as a series in s^2"""
_HALF_LN2 = 0.3466


def fraction_bits(dtype: DataType) -> int:
    return 23 if dtype is float32 else 52


def _exponent_bias(dtype: DataType) -> int:
    return 127 if dtype is float32 else 1023


def bits_of(x: Reg) -> Reg:
    return x.bits_as(int32 if x.dtype is float32 else int64)


def parts_of(number: Fraction, dtype: DataType, count: int) -> list[float]:
    """Floats that add up to `number` far more closely than one can."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(dtype.numpy.type(float(number - sum(map(Fraction, parts))))))
    return parts


def nearest_multiple(x: Reg, unit: float) -> tuple[Reg, Reg]:
    """round(x / unit), as a float and as the low bits of an integer. Adding a huge number does both at once."""
    huge = 1.5 * 2 ** fraction_bits(x.dtype)
    shifted = polynomial_step(x, 1 / unit, huge)
    return shifted - huge, bits_of(shifted)


def less_multiple(x: Reg, count: Reg, unit: Fraction, parts: int) -> Reg:
    """x - count * unit, without the cancellation."""
    for part in parts_of(unit, x.dtype, parts):
        x = x.k.fma(count, -part, x)
    return x


def _less_octaves(x: Reg, count: Reg, sign: int = 1) -> Reg:
    """x - count * sign * log(2), for a count that an exponent can hold."""
    if x.dtype is not float32 or x.k.target.has_fma or x.k.target.tuning.rounds_polynomials_once:
        return less_multiple(x, count, sign * _LN2, 2)
    leading = Fraction(round(sign * _LN2 * 2**15), 2**15)  # So short that its products are exact.
    return x - count * float(leading) - count * float(sign * _LN2 - leading)


def _two_to(bits: Reg, dtype: DataType) -> Reg:
    return ((bits + _exponent_bias(dtype)) << fraction_bits(dtype)).bits_as(dtype)


def _nearest_power(x: Reg, unit: float, lift: int) -> tuple[Reg, Reg]:
    """n = round(x / unit) and 2^(n + lift), which must be normal, in float32. The sum's low bits are its exponent."""
    huge = 1.5 * 2 ** fraction_bits(float32) + _exponent_bias(float32) + lift
    shifted = x + huge if unit == 1 else polynomial_step(x, 1 / unit, huge)
    return shifted - huge, (bits_of(shifted) << fraction_bits(float32)).bits_as(float32)


def _scaled(x: Reg, power: Reg, bits: Reg) -> Reg:
    """x * 2^power, which may overflow or be denormal."""
    k = x.k
    if scale := k.target.scale.get(x.dtype):
        return by_register(partial(k.instruction, scale, x.dtype), x, power)
    half = bits >> 1
    return x * _two_to(half, x.dtype) * _two_to(bits - half, x.dtype)


def exp(x: Reg, correction: Reg | None = None) -> Reg:
    """Within 2 ULP. `correction` is a part of the argument too small for `x` to hold."""
    k, reach = x.k, 1.2 * _exponent_bias(x.dtype)
    x = k.min(k.max(x, -reach), reach)
    power, bits = nearest_multiple(x, float(_LN2))
    r = _less_octaves(x, power)
    r = r if correction is None else r + correction
    quotient = approximation(r, (1, *_EXP_TAIL), -_HALF_LN2, _HALF_LN2, single=6, double=11)
    return _scaled(polynomial_step(quotient, r, 1), power, bits)


def exp_of_negative(x: Reg) -> Reg:
    """For float32 that is not above 0, as in a softmax, and within 2e-7 of the result's largest value, 1."""
    return exp2_of_negative(x * float(1 / _LN2), denormals=False)


def exp2_of_negative(twos: Reg, *, denormals: bool) -> Reg:
    """For float32 down to -190. Without `denormals`, for any that is not above 0, and tiny results may be 0."""
    k = twos.k
    series = tuple(float(_LN2) ** n / math.factorial(n) for n in range(1, 14))
    if k.target.fraction:
        fraction = by_register(partial(k.instruction, k.target.fraction, float32), twos)
        return _scaled(k.fma(approximation(fraction, series, 0, 1, single=5, double=11), fraction, 1), twos, twos)
    if not denormals:
        twos = k.max(twos, -_exponent_bias(float32))  # The power of two is then 0.
    lift = 64 if denormals else 0  # The power stays normal, and the polynomial makes up for it.
    count, power = _nearest_power(twos, 1, lift)
    return horner(twos - count, [term * 2.0**-lift for term in (1, *economized(series, -0.5, 0.5, 5))]) * power


def logistic(x: Reg) -> Reg:
    """1 / (1 + exp(-x)) in float32, within 3e-7 of itself. Both sides are scaled down, or exp would overflow."""
    k, lift = x.k, -32
    x = k.min(k.max(x, -110), 20)  # Beyond these, the result rounds to 0 or 1.
    count, power = _nearest_power(x, -float(_LN2), lift)
    r = _less_octaves(x, count, -1)
    series = tuple((-1) ** n / math.factorial(n) for n in range(1, 14))
    mantissa = polynomial_step(approximation(r, series, -_HALF_LN2, _HALF_LN2, single=5, double=11), r, 1)
    return 2.0**lift / polynomial_step(mantissa, power, 2.0**lift)


def _expm1_parts(x: Reg) -> tuple[Reg, Reg]:
    """(p, n) with exp(x) = (1 + p) * 2^n."""
    power, bits = nearest_multiple(x, float(_LN2))
    r = _less_octaves(x, power)
    tail = approximation(r, _EXP_TAIL, -_HALF_LN2, _HALF_LN2, single=5, double=11)
    return polynomial_step(tail, r * r, r), bits


def expm1(x: Reg) -> Reg:
    """Within 3 ULP."""
    k = x.k
    p, bits = _expm1_parts(k.min(k.max(x, -64), (_exponent_bias(x.dtype) + 1.25) * float(_LN2)))
    half_scale = _two_to(bits - 1, x.dtype)  # The whole one overflows before the result does.
    return k.select(k.abs(x) < 2.0**-60, x, k.fma(half_scale, p, half_scale - 0.5) * 2)


def tanh(x: Reg) -> Reg:
    """Within 4 ULP."""
    k = x.k
    p, bits = _expm1_parts(k.min(k.abs(x), 20) * 2)
    scale = _two_to(bits, x.dtype)
    rise = polynomial_step(scale, p, scale - 1)
    return k.function("copysign", rise / (rise + 2), x)


def _log_parts(x: Reg) -> tuple[Reg, Reg]:
    """(e, f) with x = 2^e * (1 + f) and 1 + f within a factor of sqrt(2) of 1."""
    k, width = x.k, fraction_bits(x.dtype)
    denormal = x < float(np.finfo(x.dtype.numpy).tiny)
    bits = bits_of(k.select(denormal, x * 2.0**width, x))
    exponent = bits - bits_of(k.constant(math.sqrt(0.5), x.dtype)) >> width
    power = exponent.to(int32).to(x.dtype)
    return k.select(denormal, power - width, power), (bits - (exponent << width)).bits_as(x.dtype) - 1


def _log_tail(square: Reg, single: int = 3, double: int = 7) -> Reg:
    return approximation(square, _LOG_TAIL, 0, 0.0295, single=single, double=double)


def _log_or_special(x: Reg, usual: Reg) -> Reg:
    k = x.k
    return k.select(x > 0, k.select(x < np.inf, usual, x), k.select(x.eq(0), k.constant(-np.inf, x.dtype), np.nan))


def _log_of_positive(x: Reg) -> Reg:
    k = x.k
    power, f = _log_parts(x)
    s = f / (f + 2)
    return less_multiple(k.fma(s, k.fma(s * s, _log_tail(s * s), -f), f), power, -_LN2, 2)


def log(x: Reg) -> Reg:
    """Within 2 ULP."""
    return _log_or_special(x, _log_of_positive(x))


def log1p(x: Reg) -> Reg:
    """Within 3 ULP."""
    total = x + 1
    lost = x - (total - 1)
    return x.k.select(total.eq(1), x, _log_or_special(total, _log_of_positive(total) + lost / total))


def _long_log(x: Reg) -> tuple[Reg, Reg]:
    """The logarithm as a sum of two floats."""
    k = x.k
    power, f = _log_parts(x)
    inverse = 1 / (f + 2)
    s = f * inverse
    s_lost = k.fma(-s, f, k.fma(s, -2, f)) * inverse
    square = s * s
    small = k.fma(s * square, _log_tail(square, 4, 8), s_lost * k.fma(square, 2, 2))
    ln2, ln2_lost = parts_of(_LN2, x.dtype, 2)
    whole = power * ln2
    rough = k.fma(s, 2, whole)
    small = small + (k.fma(s, 2, whole - rough) + k.fma(power, ln2_lost, k.fma(power, ln2, -whole)))
    high = rough + small
    return _log_or_special(x, high), small - (high - rough)


def pow(x: Reg, y: Reg) -> Reg:
    """Within 4 + |y * log(x)| / 32 ULP."""
    k = x.k
    x, y = k.alike(x, y)
    size = k.abs(x)
    high, low = _long_log(size)
    product = y * high
    lost = k.select(k.abs(product) < 1000, k.fma(y, low, k.fma(y, high, -product)), 0)
    result = k.select(y.eq(0) | x.eq(1) | (size.eq(1) & y.eq(y)), 1, exp(product, lost))
    whole, half = k.rounded("floor", y).eq(y), y * 0.5
    signed = k.select(whole & k.rounded("floor", half).ne(half), k.function("copysign", result, x), result)
    return k.select((x < 0) & (x > -np.inf) & ~whole, np.nan, signed)


@cache
def _erf_table(pieces: int, step: float, terms: int) -> list[Coefficients]:
    """For each power, its coefficient in the polynomial about each multiple of `step`."""
    rows = []
    for centre in (piece * step for piece in range(pieces)):
        slope = [0, 2 / math.sqrt(math.pi) * math.exp(-centre * centre)]
        for n in range(1, 20):  # The derivative g of erf obeys g' = -2xg.
            slope.append(-2 * (centre * slope[-1] + slope[-2]) / n)
        series = tuple(coefficient / n for n, coefficient in enumerate(slope[1:], 1))
        rows.append((math.erf(centre), *economized(series, -step / 2, step / 2, terms - 1)))
    return list(zip(*rows))


def erf(x: Reg) -> Reg:
    """Within 3 ULP. Each stretch has a polynomial of its own, and at the last centre erf has rounded to 1."""
    k = x.k
    pieces = permute_lanes(k) if x.dtype is float32 else 32
    step, terms = {8: (37 / 64, 8), 16: (17 / 64, 6), 32: (25 / 128, 12)}[pieces]
    size = k.min(k.abs(x), step * (pieces - 1))
    count, bits = nearest_multiple(size, step)
    coefficients = [
        permuted(k.vector(row, float32), bits) if x.dtype is float32 else k.table(row, x.dtype).gather(bits & 31)
        for row in _erf_table(pieces, step, terms)
    ]
    return k.function("copysign", horner(k.fma(count, -step, size), coefficients), x)
