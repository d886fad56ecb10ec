"""The discrete Fourier transform, as matrix products."""

import math

from webnn import ops
from webnn.importers import static
from webnn.importers.shaping import iota_along, move_axis
from webnn.ir import DataType, Dim, Value
from webnn.ir.types import float64

_LONGEST_DIRECT = 1024
"""A longer transform is split into two shorter ones, if its length has factors."""


def _roots(rows: Dim, columns: Dim, length: Dim, sign: int, dtype: DataType) -> tuple[Value, Value]:
    """The real and imaginary parts of exp(sign * 2 pi i * row * column / length)."""
    turns = ops.remainder(iota_along(0, [rows, columns]) * ops.iota(columns), static.as_scalar(length))
    angles = ops.cast(turns, float64) * (sign * 2 * math.pi) / ops.size_as(length, float64)
    return ops.cast(ops.cos(angles), dtype), ops.cast(ops.sin(angles), dtype)


def transform(real: Value, imaginary: Value | None, length: Dim, bins: Dim, sign: int) -> tuple[Value, Value]:
    """The first `bins` terms of the transform of `length` points along the last axis."""
    *batch, _ = real.shape
    factor = _middle_factor(length) if isinstance(length, int) and length > _LONGEST_DIRECT else 1
    if factor == 1:
        cosines, sines = _roots(length, bins, length, sign, real.dtype)
        if imaginary is None:
            return real @ cosines, real @ sines
        return real @ cosines - imaginary @ sines, real @ sines + imaginary @ cosines

    def turned(part: Value) -> Value:
        return move_axis(part, part.rank - 1, part.rank - 2)

    # Cooley and Tukey: transform the columns of a table of the points, rotate, and transform its rows.
    other, table = length // factor, [*batch, factor, length // factor]
    if imaginary:
        imaginary = turned(ops.reshape(imaginary, table))
    a, b = transform(turned(ops.reshape(real, table)), imaginary, factor, factor, sign)
    cosines, sines = _roots(other, factor, length, sign, real.dtype)
    parts = transform(turned(a * cosines - b * sines), turned(a * sines + b * cosines), other, other, sign)
    a, b = (ops.slice_axis(ops.reshape(turned(part), [*batch, length]), len(batch), 0, bins) for part in parts)
    return a, b


def _middle_factor(length: int) -> int:
    return next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
