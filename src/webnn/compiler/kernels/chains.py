"""Keeps the rounding error of a long float32 sum from growing with its length.

The error of one chain of additions is proportional to their number. So a long sum is cut into chains, each of which
starts from zero, and their results are added, in float64 if they may be many. Only the sum's length decides where the
cuts lie.
"""

from __future__ import annotations

from dataclasses import dataclass

from webnn.compiler.dsl import Emitter, Reg, Routine
from webnn.ir.types import DataType, float32

LONGEST_UNCUT = 768
"""The most additions that stay one chain."""
CHAIN = 256
"""The most additions in each chain of a longer sum."""
LONGEST_IN_FLOAT32 = 4096
"""The most additions whose chains are added in float32. They are so few that this adds little to the error of one."""


@dataclass(frozen=True)
class AddChain(Routine):
    """Adds rows of `width` float32 sums to their totals. After the last chain, the totals replace the sums."""

    width: int
    total_type: DataType

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        first_sum, sums_stride, rows, first_total, is_first, is_last = arguments
        lanes = k.target.lanes(self.total_type)
        for last in k.branches(is_last.ne(0)):
            for row in k.loop(rows):
                sums = k.pointer(first_sum, float32) + row * sums_stride
                totals = k.pointer(first_total, self.total_type) + row * self.width
                destination = sums if last else totals
                for at in range(0, self.width, lanes):
                    earlier = k.select_pointer(is_first.ne(0), k.zeros(self.total_type), totals + at).load(0, lanes)
                    destination.store((earlier + sums.load(at, lanes).to(self.total_type)).to(destination.dtype), at)
