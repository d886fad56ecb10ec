"""The register tiles of attention's two products."""

from __future__ import annotations

from dataclasses import dataclass

from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.isa import Target
from webnn.compiler.kernels.formats import Format
from webnn.compiler.kernels.tile import Sums
from webnn.ir import dims
from webnn.ir.types import float32

MOST_ROWS = 8
"""Of any tile. The last one may reach beyond its matrix, so buffers have as many to spare."""


def usual_vectors(target: Target) -> int:
    return target.registers // 8


def tile_rows(target: Target, vectors: int) -> int:
    """Sums take three quarters of the registers."""
    return min(target.registers * 3 // 4 // vectors, MOST_ROWS, target.most_rows(vectors))


def panel_vectors(target: Target, features: int) -> int:
    """The width of the tile that covers so many features with the least padding."""
    needed, usual = dims.ceildiv(features, target.lanes(float32)), usual_vectors(target)
    return min(range(min(needed, 2), usual + 2), key=lambda n: (dims.ceildiv(needed, n) * n, abs(n - usual)))


@dataclass(frozen=True)
class Walk:
    """An operand of a tile: where it starts, and how far it moves in each step."""

    first: Pointer
    stride: int

    def at(self, step: Index) -> Pointer:
        return self.first + step * self.stride


def multiply(
    format: Format, steps: Index, words: list[Walk], vectors: Walk, count: int, upcoming: Walk
) -> list[list[Reg]]:
    """For each of `words`, the sums of its products with `count` vectors. It prefetches `upcoming` meanwhile."""
    k = vectors.first.k
    sums = Sums(k, format, [[k.constant(0, format.accumulator, k.target.lanes(float32))] * count] * len(words))
    for step in k.loop(steps):
        upcoming.at(step).prefetch()
        sums.add([word.at(step) for word in words], vectors.at(step).of(format.stored))
    return [[total.value for total in row] for row in sums.rows]
