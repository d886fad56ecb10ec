"""Spells out the arithmetic that a processor may lack, and for which LLVM would call a library."""

from functools import partial

import numpy as np

from webnn.compiler.dsl.emitter import Reg
from webnn.compiler.dsl.registers import by_register
from webnn.ir.types import float16, float32, float64, int32, int64, uint16


def fma(a: Reg, b: Reg, c: Reg) -> Reg:
    """Exact if the result can be. Otherwise only a near tie may round the wrong way."""
    k = a.k
    if fused := k.target.fused.get(a.dtype):
        return by_register(partial(k.instruction, fused, a.dtype), a, b, c)
    if a.dtype is float32:
        return (a.to(float64) * b.to(float64) + c.to(float64)).to(float32)
    plain, is_a_larger = a * b, k.abs(a) > k.abs(b)
    larger, smaller = k.select(is_a_larger, a, b), k.select(is_a_larger, b, a)
    is_huge = k.max(k.abs(larger), k.abs(plain)) > 2.0**1022
    scale = k.select(is_huge, k.constant(0.25, float64), 1)  # So that no part overflows before the result does.
    larger, addend = larger * scale, c * scale
    (high, low), (other_high, other_low) = _halves(larger), _halves(smaller)
    product = larger * smaller
    product_lost = high * other_high - product + high * other_low + low * other_high + low * other_low
    total = product + addend
    taken = total - product
    total_lost = (product - (total - taken)) + (addend - taken)
    result = (total + (total_lost + product_lost)) / scale
    return k.select(result.ne(result) | plain.eq(0), plain + c, result)


def _halves(x: Reg) -> tuple[Reg, Reg]:
    """Two float64 of 26 bits each, whose products are exact, as in Dekker's method."""
    high = (x.bits_as(int64) + (1 << 26) & -(1 << 27)).bits_as(float64)
    return high, x - high


def rounded(direction: str, x: Reg) -> Reg:
    """Adding a huge number rounds to even, and the other directions correct that."""
    k, size, huge = x.k, x.k.abs(x), 2.0 ** np.finfo(x.dtype.numpy).nmant
    whole = k.select(size < huge, size + huge - huge, size)
    if direction != "roundeven":
        inward, outward = k.select(whole > size, whole - 1, whole), k.select(whole < size, whole + 1, whole)
        whole = inward if direction == "trunc" else k.select(x < 0 if direction == "floor" else x > 0, outward, inward)
    return k.function("copysign", whole, x)


_REBIAS = 127 - 15 << 23
"""The difference between the exponents of one number as float32 and as float16, in float32's place."""


def from_float16(x: Reg) -> Reg:
    k, bits = x.k, x.bits_as(uint16).to(int32)
    size = bits & 0x7FFF
    normal = (size << 13) + k.select(size < 0x7C00, k.constant(_REBIAS, int32), 2 * _REBIAS)
    denormal = (size.to(float32) * 2.0**-24).bits_as(int32)
    return (k.select(size < 0x400, denormal, normal) | (bits & 0x8000) << 16).bits_as(float32)


def to_float16(x: Reg) -> Reg:
    k, size = x.k, x.k.abs(x)
    bits = size.bits_as(int32)
    normal = k.min(bits - _REBIAS + 0xFFF + (bits >> 13 & 1) >> 13, 0x7C00)
    denormal = (size + 0.5).bits_as(int32) & 0x7FF  # The last bit of 0.5 is worth that of a denormal float16.
    result = k.select(x.ne(x), 0x7E00, k.select(size < 2.0**-14, denormal, normal))
    return (result | x.bits_as(int32) >> 16 & 0x8000).to(uint16).bits_as(float16)
