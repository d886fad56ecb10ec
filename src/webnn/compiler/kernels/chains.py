"""Keeps the rounding error of a long float32 sum from growing with its length.

The error of one chain of additions is proportional to their number. So a long sum is cut into chains, each of which
starts from zero, and their results are added in float64. Only the sum's length decides where the cuts lie.
"""

from __future__ import annotations

from dataclasses import dataclass

from webnn.compiler.dsl import Emitter, Reg, Routine
from webnn.ir.types import float32, float64

LONGEST_UNCUT = 768
"""The most additions that stay one chain."""
CHAIN = 256
"""The most additions in each chain of a longer sum."""


@dataclass(frozen=True)
class AddChain(Routine):
    """Adds rows of `width` float32 sums to their float64 totals. After the last chain, the totals replace the sums."""

    width: int

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        first_sum, sums_stride, rows, first_total, is_first, is_last = arguments
        lanes = k.target.lanes(float64)
        for row in k.loop(rows):
            sums = k.pointer(first_sum, float32) + row * sums_stride
            totals = k.pointer(first_total, float64) + row * self.width
            for at in range(0, self.width, lanes):
                earlier = k.select(is_first.ne(0), 0, totals.load(at, lanes))
                totals.store(earlier + sums.load(at, lanes).to(float64), at)
            with k.when(is_last.ne(0)):
                for at in range(0, self.width, lanes):
                    sums.store(totals.load(at, lanes).to(float32), at)
