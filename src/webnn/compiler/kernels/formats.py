"""How weights lie in memory, and the instruction that multiplies them.

A panel is a few vectors' worth of a matrix's columns, in the order that a tile reads them. Each step of a tile spreads
one 32-bit word of a row over a vector, and combines it with that step's vectors of weights.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from webnn.compiler.dsl import Emitter, Pointer, Reg
from webnn.compiler.isa import Target
from webnn.ir import Array, DataType, Dim, dims
from webnn.ir.mapping import release_mapped_pages
from webnn.ir.types import bfloat16, float16, float32, int8, int16, int32

ROUNDER = 1.5 * 2**23
"""Adding it to a float32 leaves a rounded integer in the low bits."""


@dataclass(frozen=True)
class Format:
    """float32 throughout."""

    stored: ClassVar[DataType] = float32
    accumulator: ClassVar[DataType] = float32
    depth: ClassVar[int] = 1
    """How many terms of the sum one step adds."""

    def pack(self, matrix: Array, panels: Array, width: int) -> None:
        """Fills `panels`, zeros of [panel, step, element], from `matrix`, which is [term, column]."""
        steps = panels.shape[1]
        if missing := steps * self.depth - len(matrix):
            matrix = np.pad(matrix, [(0, missing), (0, 0)])
        by_step = matrix.reshape(steps, self.depth, matrix.shape[1]).transpose(0, 2, 1)
        for number, panel in enumerate(panels):
            columns = by_step[:, number * width : (number + 1) * width]
            panel[:, : columns.shape[1] * self.depth].reshape(columns.shape)[...] = columns

    def weights(self, step: Pointer, vectors: int) -> list[Reg]:
        lanes = step.k.target.lanes(float32)
        return [step.load(vector * lanes, lanes).to(float32) for vector in range(vectors)]

    def multiply_add(self, k: Emitter, word: Reg, weights: Reg, total: Reg) -> Reg:
        return k.multiply_add(word, weights, total)


@dataclass(frozen=True)
class Half(Format):
    """Weights stay float16 until they reach a register."""

    stored = float16


@dataclass(frozen=True)
class FiniteHalf(Half):
    """For a target that cannot convert float16. Without infinities, moving the bits and one product do it."""

    def weights(self, step: Pointer, vectors: int) -> list[Reg]:
        lanes = step.k.target.lanes(float32)
        halves = [step.of(int16).load(vector * lanes, lanes).to(int32) for vector in range(vectors)]
        return [(bits << 13 & 0x8FFFE000).bits_as(float32) * 2.0**112 for bits in halves]


@dataclass(frozen=True)
class Truncated(Format):
    """Weights stay bfloat16 until they reach a register."""

    stored = bfloat16

    def pack(self, matrix: Array, panels: Array, width: int) -> None:
        upper_halves = matrix[..., None].view(np.uint16)[..., -1]  # Far quicker than rounding what is exact.
        super().pack(upper_halves, panels.view(np.uint16), width)


@dataclass(frozen=True)
class BfloatPairs(Format):
    """bfloat16 on both sides, summed in float32."""

    stored = bfloat16
    depth = 2

    def weights(self, step: Pointer, vectors: int) -> list[Reg]:
        return _words(step.of(float32), vectors)

    def multiply_add(self, k: Emitter, word: Reg, weights: Reg, total: Reg) -> Reg:
        pairs = [side.as_bfloat_pairs() for side in (weights, word)]
        assert k.target.bfloat_dot
        return k.instruction(k.target.bfloat_dot, float32, total, *pairs, pure=False)


@dataclass(frozen=True)
class Bytes(Format):
    """Bytes on both sides, for a target with `byte_dot`. The weights are signed."""

    stored = int8
    accumulator = int32
    depth = 4

    def weights(self, step: Pointer, vectors: int) -> list[Reg]:
        return _words(step.of(int32), vectors)

    def multiply_add(self, k: Emitter, word: Reg, weights: Reg, total: Reg) -> Reg:
        return dot_bytes(k, word, weights, total)


@dataclass(frozen=True)
class ByteMatrices(Bytes):
    """Signed bytes on both sides, for a target with `byte_matrix`. A vector holds eight terms of two columns."""

    depth = 8


@dataclass(frozen=True)
class BytePairs(Bytes):
    """Bytes on both sides, for a target whose `byte_pairs` gives int16.

    A step is two words of each column, a vector apart, and then a word that says how its sums are kept from
    saturating: see `passes_needed`.
    """

    depth = 8

    def pack(self, matrix: Array, panels: Array, width: int) -> None:
        words = panels.view(np.int32)
        padded = np.pad(matrix, [(0, -len(matrix) % self.depth), (0, -matrix.shape[1] % width)])
        by_step = padded.reshape(-1, 2, 4, len(panels), width).transpose(3, 0, 1, 4, 2)
        panels[..., :-4].reshape(by_step.shape)[...] = by_step
        words[..., -1] = self.passes_needed(padded, width).T

    @staticmethod
    def passes_needed(matrix: Array, width: int) -> Array:
        """For each [step, panel] of a matrix of whole ones, what the worst row of unsigned bytes calls for.

        0: int16 holds the sum of a pair of products from each word. 1: it holds each pair. 2: only single products.
        """
        terms = matrix.reshape(-1, 2, 2, 2, matrix.shape[1])  # [step, word, pair, term, column]
        most, passes = np.iinfo(np.int16).max // 255, np.zeros((len(terms), matrix.shape[1] // width), np.int32)
        for same_sign in np.maximum(terms, 0).view(np.uint8), np.negative(np.minimum(terms, 0)).view(np.uint8):
            pairs = np.add(same_sign[..., 0, :], same_sign[..., 1, :], dtype=np.int16)
            both_words = (pairs[:, 0] + pairs[:, 1]).max(axis=1)
            exceed = [
                (sums > most).reshape(*passes.shape, width).any(axis=2) for sums in (both_words, pairs.max(axis=(1, 2)))
            ]
            passes = np.maximum(passes, np.add(*exceed, dtype=np.int32))
        return passes


@dataclass(frozen=True)
class Shorts(Format):
    """int16 on both sides."""

    stored = int16
    accumulator = int32
    depth = 2

    def weights(self, step: Pointer, vectors: int) -> list[Reg]:
        lanes = step.k.target.lanes(int16)
        return [step.load(vector * lanes, lanes).to(int16).bits_as(int32) for vector in range(vectors)]

    def multiply_add(self, k: Emitter, word: Reg, weights: Reg, total: Reg) -> Reg:
        return dot_shorts(k, word, weights, total)


@dataclass(frozen=True)
class WidenedBytes(Shorts):
    """Weights stay int8 until they reach a register."""

    stored = int8


@dataclass(frozen=True)
class ScaledShorts(Shorts):
    """int16 on both sides, with a step of float32 scales after every `block` terms."""

    accumulator = float32

    block: int


def _words(step: Pointer, vectors: int) -> list[Reg]:
    lanes = step.k.target.lanes(int32)
    return [step.load(vector * lanes, lanes) for vector in range(vectors)]


def dot_bytes(k: Emitter, first: Reg, second: Reg, total: Reg) -> Reg:
    """Adds to each lane the products of its bytes. Those of `first` have the target's `byte_dot_type`.

    Without `byte_dot`, this needs `small_byte_dot` and a `first` that suits it, or else `byte_pairs` and int16 lanes,
    which the caller must keep from overflowing.
    """
    a, b = first.bits_as(int8), second.bits_as(int8)
    if dot := k.target.byte_dot or k.target.small_byte_dot:
        return k.instruction(dot, int32, total, a, b)
    assert k.target.byte_pairs
    products = k.instruction(k.target.byte_pairs, int16, a, b)
    # LLVM would reorder a chain of plain additions, and run out of registers.
    return k.pinned(products if total.known == 0 else total + products)


def dot_shorts(k: Emitter, first: Reg, second: Reg, total: Reg) -> Reg:
    """Adds to each lane the products of its two int16 halves."""
    a, b, lanes = first.bits_as(int16), second.bits_as(int16), total.lanes
    if k.target.short_dot:
        return k.instruction(k.target.short_dot, int32, total, a, b)
    if k.target.short_pairs:
        return total + k.instruction(k.target.short_pairs, int32, a, b)
    products = a.to(int32) * b.to(int32)
    return total + (products.shuffle(range(0, 2 * lanes, 2)) + products.shuffle(range(1, 2 * lanes, 2)))


def format_for(target: Target, left: DataType, weights: Array | None, rows: Dim, block: int = 0) -> Format:
    """By the type of the left operand, and by the weights if they are constant. See `ScaledShorts` for `block`."""
    if block:
        return ScaledShorts(block)
    if left is int16:
        return WidenedBytes() if weights is not None and weights.dtype == np.int8 else Shorts()
    if left is not float32:
        return BfloatPairs() if left is bfloat16 else byte_format(target)
    # Narrow weights halve the traffic from memory, which matters unless many rows share them.
    has_many_rows = dims.at_most(target.tuning.rows_that_hide_memory, rows)
    if weights is None or (weights.dtype == np.float32 and has_many_rows):
        return Format()
    format = narrowest_format(weights)
    if isinstance(format, Half) and target.tuning.widens_panels and np.isfinite(weights).all():
        return FiniteHalf()
    return format


def byte_format(target: Target) -> Format:
    """For a target that multiplies bytes in some way."""
    if target.byte_matrix:
        return ByteMatrices()
    return Bytes() if target.byte_dot else BytePairs()


def narrowest_format(weights: Array) -> Format:
    """The smallest format that holds every one of `weights` exactly."""
    if weights.dtype != np.float32:
        return Half() if weights.dtype == np.float16 else Truncated()
    flat = weights.ravel("K")
    pieces = [flat[start : start + (1 << 16)] for start in range(0, flat.size, 1 << 16)]
    format = Format()
    with np.errstate(over="ignore"):
        if not any(np.bitwise_or.reduce(piece.view(np.uint32)) & 0xFFFF for piece in pieces):
            format = Truncated()
        elif all(np.array_equal(piece.astype(np.float16), piece) for piece in [flat[:256], *pieces]):
            format = Half()
    release_mapped_pages()
    return format
