"""Conversions between all data types, without the library calls that LLVM would use for some."""

import numpy as np

from webnn.compiler.dsl.emitter import Reg
from webnn.compiler.dsl.expansions import from_float16, to_float16
from webnn.compiler.dsl.spelling import type_suffix
from webnn.ir.types import (
    NIBBLES,
    DataType,
    bfloat16,
    boolean,
    float16,
    float32,
    float64,
    int8,
    int32,
    uint8,
    uint16,
    uint32,
)


def cast(x: Reg, dtype: DataType) -> Reg:
    if x.dtype is float16:
        return (x.convert("fpext", float32) if x.k.target.converts_float16 else from_float16(x)).to(dtype)
    if x.dtype is bfloat16:
        return (x.bits_as(uint16).to(uint32) << 16).bits_as(float32).to(dtype)
    if x.dtype in NIBBLES:
        return ((x.bits_as(int8 if x.dtype.is_signed else uint8) << 4) >> 4).to(dtype)
    if dtype is boolean:
        return x.ne(0)
    if dtype in (float16, bfloat16):
        return _to_narrow_float(x, dtype)
    if x.dtype.is_float:
        return x.convert("fpext" if dtype is float64 else "fptrunc", dtype) if dtype.is_float else _saturated(x, dtype)
    if dtype.is_float:
        x = x.to(int32) if x.dtype.bits < 32 else x
        return x.convert("sitofp" if x.dtype.is_signed else "uitofp", dtype)
    if dtype in NIBBLES:
        return (x.to(uint8) & 15).bits_as(dtype)
    narrower = x.dtype is not boolean and dtype.bits < x.dtype.bits
    return x.convert("trunc" if narrower else "sext" if x.dtype.is_signed else "zext", dtype)


def _to_narrow_float(x: Reg, dtype: DataType) -> Reg:
    k = x.k
    if x.dtype is float64 or (dtype is bfloat16 and x.dtype.is_integer and x.dtype.bits > 16):
        # Rounding to an odd float32 first makes the second rounding come out as a single one would.
        wide = x.to(float64)
        nearest = wide.to(float32)
        bits = nearest.bits_as(uint32) - (k.abs(nearest.to(float64)) > k.abs(wide)).to(uint32)
        x = (bits | nearest.to(float64).ne(wide).to(uint32)).bits_as(float32)
    x = x.to(float32)
    if dtype is float16:
        return x.convert("fptrunc", float16) if k.target.converts_float16 else to_float16(x)
    bits = x.bits_as(uint32)
    rounded = k.select(x.ne(x), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
    return (rounded >> 16).to(uint16).bits_as(bfloat16)


def _saturated(x: Reg, dtype: DataType) -> Reg:
    k, (least, most) = x.k, dtype.limits
    if k.target.has_saturating_casts and dtype.bits >= 32:
        types = f"{type_suffix(dtype, x.lanes)}.{type_suffix(x.dtype, x.lanes)}"
        return k.intrinsic(f"llvm.fpto{'s' if dtype.is_signed else 'u'}i.sat.{types}", dtype, x.lanes, x)
    x = k.max(k.select(x.ne(x), 0, x), least)
    if dtype.bits < 32:
        return k.min(x, most).convert("fptosi", int32).to(dtype)
    below_limit = float(np.nextafter(x.dtype.numpy.type(most + 1), x.dtype.numpy.type(0)))
    return k.select(
        x > below_limit, most, k.min(x, below_limit).convert("fptosi" if dtype.is_signed else "fptoui", dtype)
    )
