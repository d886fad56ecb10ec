"""The discrete Fourier transform of any length in n log n steps, as products with small matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from webnn import ops
from webnn.importers import static
from webnn.importers.shaping import filled, iota_along, move_axis, precomputed
from webnn.ir import Builder, DataType, Dim, Value, dims
from webnn.ir.types import float64

_LONGEST_DIRECT = 1024
"""A transform up to this length is one matrix product. No factor of a longer one is larger."""
_RADIX = 64
"""The size that factors are grouped into. Smaller ones save arithmetic, but take more passes over memory."""
_MOST_PRECOMPUTED = 2**20


class _Complex(NamedTuple):
    real: Value
    imaginary: Value | None

    @property
    def parts(self) -> tuple[Value, Value]:
        return self.real, self.imaginary or filled(0, self.real.dtype, self.real.shape)

    def each(self, function: Callable[[Value], Value]) -> _Complex:
        return _Complex(function(self.real), function(self.imaginary) if self.imaginary else None)

    def reshaped(self, *shape: Dim) -> _Complex:
        return self.each(lambda part: ops.reshape(part, shape))

    def times(self, other: _Complex, multiply: Callable[[Value, Value], Value] = ops.mul) -> _Complex:
        """One of the two may be real."""
        if self.imaginary is None:
            return other.each(lambda part: multiply(self.real, part))
        if other.imaginary is None:
            return self.each(lambda part: multiply(part, other.real))
        (a, b), (c, d) = self.parts, other.parts
        return _Complex(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def transform(real: Value, imaginary: Value | None, length: Dim, bins: Dim, sign: int) -> tuple[Value, Value]:
    """The first `bins` terms of the transform of `length` points along the last axis."""
    *batch, _ = real.shape
    signal = _Complex(real, imaginary).reshaped(dims.product(batch), length)

    def short() -> _Complex:
        return _directly(signal, bins, sign)

    def long() -> _Complex:
        factors = _factors(length) if isinstance(length, int) else None
        spectrum = _by_factors(signal, factors, sign) if factors else _by_convolution(signal, sign)
        return spectrum.each(lambda part: ops.slice_axis(part, 1, 0, bins))

    if dims.at_most(length, _LONGEST_DIRECT):
        result = short()
    elif dims.at_most(_LONGEST_DIRECT + 1, length):
        result = long()
    else:
        branches = []
        for method in short, long:
            with Builder.active().region() as region:
                branches.append(region.finish(method().parts))
        is_short = static.as_scalar(length) <= _LONGEST_DIRECT
        result = _Complex(*ops.if_else(is_short, then=branches[0], otherwise=branches[1]))
    return result.reshaped(*batch, bins).parts


def _factors(length: int) -> list[int] | None:
    """Factors in rising order, or None if the length has a prime factor that is too large for a matrix."""
    factors: list[int] = []
    while length > 1:
        candidates = (*range(_RADIX, 1, -1), *range(_RADIX + 1, _LONGEST_DIRECT + 1))
        if (factor := next((each for each in candidates if length % each == 0), None)) is None:
            return None
        factors.append(factor)
        length //= factor
    return sorted(factors)


def _unit(steps: Callable[[], Value], shape: Sequence[Dim], period: Dim, sign: int, dtype: DataType) -> _Complex:
    """exp(sign * 2 pi i * steps / period). Whole turns are taken off in integers, so that large steps lose nothing."""

    def parts() -> list[Value]:
        turns = ops.cast(ops.remainder(steps(), static.as_scalar(period)), float64)
        angles = turns * (sign * 2 * math.pi) / ops.size_as(period, float64)
        return [ops.cast(ops.cos(angles), dtype), ops.cast(ops.sin(angles), dtype)]

    is_known = not dims.names_in([*shape, period]) and dims.at_most(dims.product(shape), _MOST_PRECOMPUTED)
    return _Complex(*(precomputed(parts) if is_known else parts()))


def _roots(rows: Dim, columns: Dim, length: Dim, sign: int, dtype: DataType) -> _Complex:
    """exp(sign * 2 pi i * row * column / length)."""
    return _unit(lambda: iota_along(0, [rows, columns]) * ops.iota(columns), [rows, columns], length, sign, dtype)


def _directly(signal: _Complex, bins: Dim, sign: int) -> _Complex:
    length = signal.real.shape[1]
    return signal.times(_roots(length, bins, length, sign, signal.real.dtype), ops.matmul)


def _by_factors(signal: _Complex, factors: Sequence[Dim], sign: int) -> _Complex:
    """Cooley and Tukey's method: transform the columns of a table of the points, rotate, and transform its rows."""
    (count, length), dtype, (height, *others) = signal.real.shape, signal.real.dtype, factors
    if not others:
        return _directly(signal, length, sign)
    width = dims.product(others)
    table = _roots(height, height, height, sign, dtype).times(signal.reshaped(count, height, width), ops.matmul)
    rotated = table.times(_roots(height, width, length, sign, dtype))
    table = _by_factors(rotated.reshaped(count * height, width), others, sign).reshaped(count, height, width)
    return table.each(lambda part: move_axis(part, 2, 1)).reshaped(count, length)


def _by_convolution(signal: _Complex, sign: int) -> _Complex:
    """Bluestein's method: as 2jk = j² + k² - (k - j)², a transform is a convolution, which may have any longer size."""
    (count, length), dtype = signal.real.shape, signal.real.dtype
    needed = dims.ceildiv(2 * length - 1, _RADIX**2)
    outer = dims.ceildiv(needed, _RADIX)
    factors = [size for size in (outer, dims.minimum(needed, _RADIX), _RADIX, _RADIX) if size != 1]
    size = dims.product(factors)

    chirp = _unit(lambda: ops.iota(length) * ops.iota(length), [length], 2 * length, sign, dtype)
    rows = signal.times(chirp).each(lambda part: ops.lengthen(part, 1, size))

    def around_zero(part: Value) -> Value:
        distances = ops.min(ops.iota(size), static.as_scalar(size) - ops.iota(size))
        taps = ops.gather(ops.lengthen(part, 0, length + 1), distances)  # Clamped, the far ones read that zero.
        return ops.reshape(taps / ops.size_as(size, dtype), [1, size])

    cosines, sines = chirp.parts
    kernel = _Complex(cosines, -sines).each(around_zero)
    # The kernel goes through the first transform as one more row.
    both = _by_factors(_Complex(*(ops.concat(pair, 0) for pair in zip(rows.parts, kernel.parts))), factors, -1)
    spectra = both.each(lambda part: ops.slice_axis(part, 0, 0, count))
    response = both.each(lambda part: ops.slice_axis(part, 0, count, 1))
    convolved = _by_factors(spectra.times(response), factors, 1)
    return convolved.each(lambda part: ops.slice_axis(part, 1, 0, length)).times(chirp)
