"""Rounds a matrix to 4 or 8 bits in blocks, in the layout of `matmul_n_bits` and `gather_block_quantized`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from webnn.ir import Array
from webnn.ir.types import unpack_bits
from webnn.quantization.compensation import Compensation

BLOCK_SIZE = 32
_WEIGHTS_AT_ONCE = 1 << 17  # The search passes over them many times, so they must stay in the cache.
_COMPENSATED_AT_ONCE = 1 << 21
_STRETCHES = (0.97, 1.0, 1.03, 1.07)
"""The grids that are tried for 4 bits: how far a block's weights reach, as a share of the range of the levels."""


@dataclass(frozen=True)
class BlockedWeights:
    """A weight is (level - zero point) * scale. Two 4-bit numbers share a byte, the first in its low half."""

    levels: Array
    """uint8, [row, block, byte]. The last block is filled up with zeros."""
    scales: Array
    """[row, block]. They have 8 significant bits, so that a kernel can keep them in two bytes."""
    zero_points: Array | None
    """uint8, [row, byte], or None if they are all 2 ** (bits - 1)."""
    bits: int
    block_size: int

    def restored(self) -> Array:
        """The weights that these stand for, as float32 [row, column], in whole blocks."""
        rows, blocks = self.scales.shape
        levels = _unpacked(self.levels, self.bits).astype(np.float32)
        if self.zero_points is None:
            levels -= 1 << self.bits - 1
        else:
            levels -= _unpacked(self.zero_points, self.bits)[:, :blocks, None]
        levels *= self.scales[..., None]
        return levels.reshape(rows, blocks * self.block_size)


def round_blocks(
    weights: Array,
    bits: int = 4,
    block_size: int = BLOCK_SIZE,
    *,
    symmetric: bool = False,
    importance: Array | None = None,
    compensation: Compensation | None = None,
    scale_type: DTypeLike = np.float32,
) -> BlockedWeights:
    """Rounds each row of `weights`, which is [output, input] in any type of float, a few rows at a time.

    Args:
        symmetric: Does without zero points, which is a little smaller and faster, and less accurate.
        importance: For each input, what a squared error in its weights costs, such as its mean square.
        compensation: Lets weights make up for one another's errors. It brings an `importance` of its own.

    Raises:
        ValueError: A weight is not finite.
    """
    rows, columns = weights.shape
    blocks = -(-columns // block_size)
    importance = compensation.costs if compensation else importance
    levels = np.empty((rows, blocks, block_size * bits // 8), np.uint8)
    scales, zeros = np.empty((rows, blocks), scale_type), np.empty((rows, blocks), np.uint8)
    grid = _Grid(bits, block_size, symmetric, np.dtype(scale_type))
    if importance is not None:
        importance = np.pad((importance / (importance.max() or 1)).astype(np.float32), (0, -columns % block_size))
    for part in _parts(rows, columns, _WEIGHTS_AT_ONCE):
        across = _across_blocks(weights[part], block_size)
        costs = None if importance is None else np.tile(importance.reshape(blocks, -1).T, part.stop - part.start)
        scale, zero = grid.fit(across, costs)
        scales[part], zeros[part] = scale.reshape(-1, blocks), zero.reshape(-1, blocks)
        if not compensation:
            nearest = grid.nearest(across, scale, zero)
            levels[part] = _packed(nearest, bits, axis=0).T.reshape(-1, *levels.shape[1:])
    if compensation:
        for part in _parts(rows, columns, _COMPENSATED_AT_ONCE):
            chosen = grid.compensated(weights[part], scales[part], zeros[part], compensation)
            levels[part] = _packed(chosen, bits, axis=0).T.reshape(-1, *levels.shape[1:])
    zero_points = None if symmetric else _packed(np.pad(zeros, [(0, 0), (0, -blocks % (8 // bits))]), bits, axis=1)
    return BlockedWeights(levels, scales, zero_points, bits, block_size)


@dataclass(frozen=True)
class _Grid:
    """Its methods take blocks as columns, so that NumPy works along whole rows."""

    bits: int
    block_size: int
    symmetric: bool
    scale_type: np.dtype[np.generic]

    @property
    def highest(self) -> int:
        return (1 << self.bits) - 1

    def fit(self, weights: Array, costs: Array | None) -> tuple[Array, Array]:
        """Each block's scale and zero point."""
        least, most = weights.min(axis=0, initial=0), weights.max(axis=0, initial=0)
        if not (np.isfinite(least).all() and np.isfinite(most).all()):
            raise ValueError("a weight is not finite")
        middle = 1 << self.bits - 1
        if self.symmetric:  # There is one more level below zero than above, so the largest weight goes there.
            step = np.where(most > -least, most, least) / -middle
        else:
            step = most / self.highest - least / self.highest
        if self.bits == 8:  # Steps are so fine that clipping gains nothing.
            scale = self._storable(step * (1 + 2**-6))
            return scale, np.full_like(scale, middle) if self.symmetric else np.rint(-least / _divisor(scale))
        divisor = _divisor(step)
        factor, zero = self._search(weights / divisor, (most + least) / divisor / 2, costs)
        return self._storable(step * factor), zero

    def _search(self, weights: Array, centre: Array, costs: Array | None) -> tuple[Array, Array]:
        """Tries several grids, each with the scale that suits its levels best. The unit is the plain step."""
        levels = np.empty_like(weights)
        best, factor = np.zeros_like(centre), np.ones_like(centre)
        zero = best_zero = np.full_like(centre, 1 << self.bits - 1)
        for stretch in _STRETCHES:
            np.rint(np.multiply(weights, stretch, out=levels), out=levels)
            if self.symmetric:
                levels.clip(-8, 7, out=levels)
            else:
                zero = np.rint(self.highest / 2 - centre * stretch).clip(0, self.highest)
                np.minimum(np.maximum(levels, -zero, out=levels), self.highest - zero, out=levels)
            weighted = levels if costs is None else levels * costs
            overlap = np.einsum("ij,ij->j", weighted, weights)
            fitted = overlap / _divisor(np.einsum("ij,ij->j", weighted, levels))
            explained = fitted * overlap  # The squared error is a constant less this.
            is_better = explained > best
            best = np.maximum(best, explained)
            factor, best_zero = np.where(is_better, fitted, factor), np.where(is_better, zero, best_zero)
        return factor, best_zero

    def _storable(self, scales: Array) -> Array:
        """Rounded to bfloat16, and then to their own type."""
        short = (scales.view(np.uint32) + 0x8000 & 0xFFFF0000).view(np.float32)
        stored: Array = short.astype(self.scale_type, copy=False).astype(np.float32, copy=False)
        return stored

    def nearest(self, weights: Array, scale: Array, zero: Array) -> Array:
        levels: Array = np.rint(weights / _divisor(scale))
        levels += zero
        return levels.clip(0, self.highest, out=levels).astype(np.uint8)

    def compensated(self, weights: Array, scales: Array, zeros: Array, compensation: Compensation) -> Array:
        """Takes arrays with a row for each output, and gives levels with a column for each."""
        scales, zeros = (np.ascontiguousarray(each.T, np.float32) for each in (scales, zeros))
        divisors, levels = _divisor(scales), np.repeat(zeros.astype(np.uint8), self.block_size, axis=0)

        def choose(input: int, wanted: Array) -> Array:
            block = input // self.block_size
            level = np.rint(wanted / divisors[block]) + zeros[block]
            levels[input] = np.minimum(np.maximum(level, 0, out=level), self.highest, out=level)
            restored: Array = (level - zeros[block]) * scales[block]
            return restored

        compensation.round(weights, choose)
        return levels


def _divisor(numbers: Array) -> Array:
    return np.where(numbers == 0, np.inf, numbers)


def _parts(rows: int, columns: int, most_weights: int) -> list[slice]:
    height = max(1, most_weights // max(1, columns))
    return [slice(start, min(start + height, rows)) for start in range(0, rows if columns else 0, height)]


def _across_blocks(weights: Array, block_size: int) -> Array:
    """As float32 [place in the block, block]."""
    if missing := -weights.shape[1] % block_size:
        weights = np.pad(weights, [(0, 0), (0, missing)])
    return np.ascontiguousarray(weights.astype(np.float32, copy=False).reshape(-1, block_size).T)


def _packed(levels: Array, bits: int, axis: int) -> Array:
    if bits == 8:
        return levels
    along = levels.swapaxes(0, axis)
    packed: Array = (along[::2] | along[1::2] * 16).swapaxes(0, axis)
    return packed


def _unpacked(packed: Array, bits: int) -> Array:
    return unpack_bits(packed, bits).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)
