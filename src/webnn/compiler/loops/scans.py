"""Kernels that carry something from each element to the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.loops import access
from webnn.compiler.loops.vectors import compressed, count_of
from webnn.ir import DataType, Dim, dims
from webnn.ir.types import boolean, float64, int64

STRIP = 2048
"""How many neighbouring columns are summed together. Threads on narrower strips fight over the lines between them."""


@dataclass(frozen=True)
class Columns:
    """A row-major tensor seen as [outer, length, inner]. A column runs along the middle axis."""

    buffer: Buffer
    offset: Dim
    length: Dim
    inner: Dim

    def top(self, k: KernelEmitter, outer: Index, inner: Index = 0) -> Pointer:
        return k.buffer(self.buffer) + (outer * k.size(self.length * self.inner) + inner + k.size(self.offset))


@dataclass(frozen=True)
class CumulativeSum(Kernel):
    source: Columns
    result: Columns
    outer: Dim
    exclusive: bool
    reversed: bool

    @property
    def items(self) -> Dim:
        return self.outer * dims.ceildiv(self.source.inner, STRIP)

    @property
    def cost(self) -> Dim:
        return self.outer * self.source.length * (self.source.inner + 1) // 4

    @property
    def scratch_bytes(self) -> Dim:
        return 8 * STRIP

    @property
    def _total_type(self) -> DataType:
        """Wide enough that a long run of floats neither drifts nor stops counting."""
        dtype = self.source.buffer.dtype
        return float64 if dtype.is_float else dtype

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        lanes = min(k.target.lanes(self._total_type), 16)
        for item in k.loop(begin, end):
            (self._along if self.source.inner == 1 else self._across)(k, item, lanes)

    def _along(self, k: KernelEmitter, row: Reg, lanes: int) -> None:
        """Each vector sums its own lanes in log2(lanes) shifts."""
        dtype, length = self.source.buffer.dtype, k.size(self.source.length)
        # LLVM would shift known zeros in with vexpand, which on Zen waits for the register that it overwrites.
        zeros = (row >> 63).to(self._total_type).spread(lanes)
        carry, direction = k.variable(zeros), -1 if self.reversed else 1

        def shifted(x: Reg, count: int) -> Reg:
            return zeros.shuffle(range(lanes - count, 2 * lanes - count), x)

        for position, mask in k.vector_loop(length, lanes):
            at = length - 1 - position if self.reversed else position
            sums = access.load(self.source.top(k, row, at), direction, lanes, mask).to(zeros.dtype)
            for level in range(lanes.bit_length() - 1):
                sums = sums + shifted(sums, 1 << level)
            totals = (shifted(sums, 1) if self.exclusive else sums) + carry.value
            access.store(self.result.top(k, row, at), totals.to(dtype), direction, mask)
            carry.value = carry.value + sums.shuffle([lanes - 1] * lanes)

    def _across(self, k: KernelEmitter, item: Reg, lanes: int) -> None:
        dtype, length, inner = self.source.buffer.dtype, k.size(self.source.length), k.size(self.source.inner)
        strips = k.size(dims.ceildiv(self.source.inner, STRIP))
        outer, first = item // strips, item % strips * STRIP
        width = inner if dims.high(self.source.inner) <= STRIP else k.min(inner - first, STRIP)
        totals = k.scratch.of(self._total_type)
        for start in k.loop(0, width, lanes):
            totals.store(k.constant(0, totals.dtype, lanes), start)
        for step in k.loop(length):
            row = first + k.index(length - 1 - step if self.reversed else step) * inner
            for column, mask in k.vector_loop(width, lanes):
                before = totals.load(column, lanes)
                after = before + access.load(self.source.top(k, outer, row) + column, 1, lanes, mask).to(totals.dtype)
                totals.store(after, column)
                access.store(
                    self.result.top(k, outer, row) + column, (before if self.exclusive else after).to(dtype), 1, mask
                )


@dataclass(frozen=True)
class NonZero(Kernel):
    LANES: ClassVar = 8
    source: Columns
    positions: Buffer
    """Has room for `LANES` more than there can be, since whole vectors are written."""
    count: Buffer

    @property
    def items(self) -> Dim:
        return 1

    @property
    def cost(self) -> Dim:
        return self.source.length

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        count = k.variable(0)
        for position, mask in k.vector_loop(k.size(self.source.length), self.LANES):
            found = access.load(self.source.top(k, 0, position), 1, self.LANES, mask).to(boolean)
            k.buffer(self.positions).store(
                compressed(k.vector(range(self.LANES), int64) + position, found), count.value
            )
            count.value = count.value + count_of(found)
        k.buffer(self.count)[0] = count.value
