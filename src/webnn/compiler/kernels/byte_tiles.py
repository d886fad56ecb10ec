"""Tiles that take eight bytes of a row a step, where a plain dot product of bytes is missing or is not the fastest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from webnn.compiler.dsl import Emitter, Pointer, Reg
from webnn.compiler.isa import Target
from webnn.compiler.kernels.formats import ByteMatrices, BytePairs, dot_bytes, dot_shorts
from webnn.compiler.kernels.tile import Sums, Tile
from webnn.ir import Array, Dim, dims
from webnn.ir.types import float32, int8, int16, int32, int64

_COST_BY_PASSES = np.array([3, 5, 9])
"""Of eight terms in a `PairTile`, in multiplications of vectors."""
_WIDENED_COST = 5.2
"""The same, with both sides as int16."""
_SAMPLED_COLUMNS = 256


def multiplies_as_bytes(target: Target, weights: Array) -> bool:
    """Whether that beats widening to int16. `weights` is [..., column, term]. Both ways are exact."""
    if weights.dtype != np.int8 or not (target.byte_dot or target.byte_pairs):
        return False
    if target.byte_dot:
        return True
    if not weights.size:
        return False
    terms, width = weights.shape[-1], PairTile.fitting(target, weights.shape[-2]).width
    sample = weights[..., :_SAMPLED_COLUMNS, :].reshape(-1, terms).T
    padded = np.pad(sample, [(0, -terms % BytePairs.depth), (0, -sample.shape[1] % width)])
    cost = _COST_BY_PASSES[BytePairs.passes_needed(padded, width)].mean()
    return bool(cost * len(padded) < _WIDENED_COST * terms)


@dataclass(frozen=True)
class PairTile(Tile):
    """Sums products as int16 for as long as the weights prove that nothing saturates, and only then widens them."""

    @staticmethod
    def fitting(target: Target, columns: Dim) -> PairTile:
        lanes = target.lanes(float32)
        vectors = 1 if dims.at_most(columns, lanes) else 2
        spare = target.registers - 4 * vectors - 1  # Beside two words of weights, their products, and a vector of ones.
        return PairTile(BytePairs(), min(spare // vectors, 8), vectors, lanes)

    @property
    def step_bytes(self) -> int:
        return super().step_bytes + 4

    @property
    def row_bytes(self) -> int:
        return self.format.depth

    @property
    def products(self) -> int:
        return 3

    def step(self, k: Emitter, sums: Sums, rows: list[Pointer], weights: Pointer) -> None:
        words, rows = weights.of(int32), [row.of(int32) for row in rows]
        passes = k.index(words[2 * self.width])
        for is_mild in k.branches(passes.eq(0)):
            if is_mild:
                self._add(k, sums, rows, words, 2)
                continue
            # With two passes, each takes every other byte of the rows, so that a pair is a single product.
            for number in k.loop(2 * passes):
                mask = k.select(passes.eq(1), -1, k.select(number < 2, 0x00FF00FF, ~0x00FF00FF)).to(int32)
                word = number & 1
                self._add(k, sums, [row + word for row in rows], words + word * self.width, 1, mask)

    def _add(
        self, k: Emitter, sums: Sums, rows: list[Pointer], weights: Pointer, count: int, mask: Reg | None = None
    ) -> None:
        """Widens the products of `count` words at once."""
        zeros, ones = (k.constant(number, int16, 2 * self.lanes) for number in (0, 1))
        words = [self.format.weights(weights + word * self.width, self.vectors) for word in range(count)]
        for row, totals in zip(rows, sums.rows):
            dots = [zeros] * self.vectors
            for word, vectors in enumerate(words):
                factors = row[word].spread(self.lanes)
                if mask is not None:
                    factors &= mask
                dots = [dot_bytes(k, factors, vector, dot) for vector, dot in zip(vectors, dots)]
            for total, dot in zip(totals, dots):
                total.value = k.pinned(dot_shorts(k, dot, ones, total.value))


@dataclass(frozen=True)
class MatrixTile(Tile):
    """Rows go in pairs. Until the end, each of a pair's vectors holds two columns of both rows."""

    @staticmethod
    def fitting(target: Target) -> MatrixTile:
        return MatrixTile(ByteMatrices(), 8, target.registers // 16, target.lanes(float32))

    @property
    def row_bytes(self) -> int:
        return self.format.depth

    def heights_for(self, rows: Dim) -> list[int]:
        return sorted({height + height % 2 for height in super().heights_for(rows)})

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        super().emit(k, *arguments)
        *_, sums_address, sums_stride, _, _ = arguments
        for row in range(0, self.height, 2):
            upper, lower = (k.pointer(sums_address, int32) + sums_stride * number for number in (row, row + 1))
            for at in range(0, self.width, self.lanes):
                left, right = upper.load(at, self.lanes), lower.load(at, self.lanes)
                upper.store(left.shuffle([0, 1, 4, 5], right), at)
                lower.store(left.shuffle([2, 3, 6, 7], right), at)

    def step(self, k: Emitter, sums: Sums, rows: list[Pointer], weights: Pointer) -> None:
        assert k.target.byte_matrix
        columns = [vector.bits_as(int8) for vector in self.format.weights(weights, 2 * self.vectors)]
        for row in range(0, self.height, 2):
            upper, lower = (address.of(int64)[0] for address in rows[row : row + 2])
            pair = upper.spread(2).with_lane(1, lower).bits_as(int8)
            totals = [total for both in zip(*sums.rows[row : row + 2]) for total in both]
            for total, vector in zip(totals, columns):
                total.value = k.instruction(k.target.byte_matrix, int32, total.value, pair, vector)
