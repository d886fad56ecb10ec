"""Products whose left operand comes from a ReLU, and so is half zeros or more.

One row at a time meets a wide slab of weights that stays in the L1 cache, and only its other elements are multiplied.
The terms are added in the same order and the same chains as in `Product`, so the results are the same.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from webnn import ops
from webnn.compiler.dsl import Emitter, Index, Pointer, Reg
from webnn.compiler.isa import Target
from webnn.compiler.kernel import KernelEmitter
from webnn.compiler.kernels.formats import Format
from webnn.compiler.kernels.product import Item, Product
from webnn.compiler.kernels.tile import Sums, Tile
from webnn.compiler.loops.vectors import joined
from webnn.ir import Array, Constant, Declined, Dim, Value, dims
from webnn.ir.types import float32, float64, int64, uint32, uint64
from webnn.runtime.memory import CACHE_LINE

TYPICAL_COST = 0.5
"""Beside that of multiplying everything."""
_MOST_SLOWDOWN = 1.6  # For each term that is multiplied.
_LEAST_TERMS = 32
_MOST_STEPS_BACK = 8


def is_rectified(value: Value, steps_back: int = _MOST_STEPS_BACK) -> bool:
    """A guess, on which only speed depends. Zeros stay zeros when they are scaled, as by squeeze-and-excitation."""
    node = value.made_by(ops.reshape, ops.transpose, ops.max, ops.min, ops.mul)
    if node is None or not steps_back:
        return False
    if node.operator is ops.mul:
        return any(x.shape == value.shape and is_rectified(x, steps_back // 2) for x in node.operands)
    if not all(isinstance(bound, Constant) for bound in node.operands[1:]):
        return False
    return not node["b"].array.any() if node.operator is ops.max else is_rectified(node.operands[0], steps_back - 1)


def sparse_tile(
    target: Target, format: Format, left: Value, weights: Array | None, terms: Dim, columns: Dim
) -> Tile | Declined | None:
    """The panel's shape, if skipping zeros should pay. None if there is no reason to expect any."""
    if left.dtype is not float32 or not is_rectified(left):
        return None
    if not target.tuning.skips_zeros:
        return Declined("each multiply-add would need a load, which this processor has no room for")
    if weights is None:
        return Declined("the weights are not constant")
    if target.tuning.widens_panels and format.stored is not float32:
        return Declined("each row would have to convert the narrow weights again")
    lanes, chains = target.lanes(float32), target.tuning.sums_in_flight
    needed = dims.evaluate(dims.ceildiv(columns, lanes), {})

    def slowdown(vectors: int) -> float:
        return dims.ceildiv(needed, vectors) * max(vectors + 1, chains) / needed

    vectors = min(range(chains, 0, -1), key=slowdown)
    if slowdown(vectors) > _MOST_SLOWDOWN:
        return Declined("the output channels would leave too much of a tile empty")
    if not dims.at_most(_LEAST_TERMS, terms):
        return Declined(f"it has fewer than {_LEAST_TERMS} input channels")
    with np.errstate(all="ignore"):
        if not np.isfinite(weights.sum(dtype=np.float32)):
            return Declined("a weight may be infinite, and zero times infinity is NaN")
    return Tile(format, chains, vectors, lanes)


@dataclass(frozen=True)
class SparseProduct(Product):
    """Its scratch also holds each row's sums and totals between slabs, and a word of flags for each slab and row."""

    method = "sparse"

    @property
    def _is_long(self) -> bool:
        return bool(self.tile.is_long(dims.evaluate(self.steps, {})))

    @property
    def _sums_count(self) -> int:
        return self.most_tiles_a_block * self.tile.height * self.tile.width

    @property
    def _sums_bytes(self) -> int:
        return self._sums_count * (float32.itemsize + float64.itemsize if self._is_long else float32.itemsize)

    @property
    def scratch_bytes(self) -> Dim:
        most_slabs = self.left.runs * dims.ceildiv(self.left.steps, 32)
        return super().scratch_bytes + self._sums_bytes + 8 * most_slabs * self.table_stride

    def _depth(self, k: KernelEmitter) -> int:
        return 64 if 64 * self.tile.step_bytes <= k.target.l1_bytes * 0.7 else 32

    def _slabs(self, k: KernelEmitter, table: Pointer) -> Iterator[tuple[Reg, Reg, Pointer, Pointer]]:
        """Each slab's run, its first step in that run, and its rows' addresses and flags."""
        depth, steps = self._depth(k), dims.evaluate(self.left.steps, {})
        flags = (k.scratch + k.size(super().scratch_bytes) + self._sums_bytes).of(int64)
        for run in k.loop(k.size(self.left.runs)):
            for start in k.loop(0, steps, depth):
                number = run * dims.ceildiv(steps, depth) + start // depth
                yield run, start, table + run * self.table_stride, flags + number * self.table_stride

    def prepare(self, k: KernelEmitter, table: Pointer, batch: Index, first_row: Reg, end_row: Reg) -> None:
        super().prepare(k, table, batch, first_row, end_row)
        depth, steps = self._depth(k), self.left.steps
        for _, start, addresses, flags in self._slabs(k, table):
            for row in k.loop(end_row - first_row):
                terms = k.pointer(addresses[row], float32) + start
                flags[row] = _non_zero(k, terms, depth, depth if steps % depth == 0 else k.size(steps) - start)

    def multiply(self, k: KernelEmitter, item: Item) -> None:
        tile, steps, depth = self.tile, k.size(self.left.steps), self._depth(k)
        first_row = self.top_of(k, item.first_tile)
        rows = self.top_of(k, item.end_tile) - first_row
        all_sums = (k.scratch + k.size(super().scratch_bytes)).of(float32)
        are_few = rows < k.target.tuning.rows_worth_prefetching
        lines = k.select(are_few, 0, (depth * tile.step_bytes // CACHE_LINE - 1) // rows + 1)
        for run, start, addresses, flags in self._slabs(k, item.table):
            slab = item.panel + (run * steps + start) * tile.step_bytes
            is_first, is_last = (run + start).eq(0), (run + 1).eq(k.size(self.left.runs)) & (start + depth >= steps)
            begins_chain = is_first
            if self._is_long:
                most_runs, most_steps = tile.chain_shape(k, steps)
                in_first_chain = (run < most_runs) & (start < most_steps)
                begins_chain = (run % most_runs + start % most_steps).eq(0)
                ends_run = (start + depth >= steps) & ((run + 1) % most_runs).eq(0)
                ends_chain = is_last | ends_run | ((start + depth) % most_steps).eq(0)
            ahead = k.select_pointer(is_last, item.ahead, slab + k.min(steps - start, depth) * tile.step_bytes)
            for row in k.loop(rows):
                for line in k.loop(row * lines, (row + 1) * lines):
                    ahead.prefetch(line * CACHE_LINE)
                for at in range(0, depth, CACHE_LINE // 4):
                    (k.pointer(addresses[row + 1], float32) + start).prefetch(at)
                kept = all_sums + k.select(is_first & is_last, 0, row * tile.width)
                sums = Sums(k, tile.format, [[k.constant(0, float32, tile.lanes)] * tile.vectors])
                with k.when(~begins_chain):
                    for number, total in enumerate(sums.rows[0]):
                        total.value = kept.load(number * tile.lanes, tile.lanes)
                _add_terms(
                    k,
                    sums,
                    k.pointer(addresses[row], float32) + start,
                    flags[row],
                    slab.of(tile.format.stored),
                    tile.width,
                )
                sums.store(kept, 0)
                if self._is_long:
                    with k.when(ends_chain):
                        totals = (all_sums + self._sums_count).of(float64) + row * tile.width
                        k.call(tile.chain_adder(k.size(self.steps)), kept, 0, 1, totals, in_first_chain, is_last)
                with k.when(is_last):
                    self.finish(k, item, first_row + row, 1, kept)


def _non_zero(k: Emitter, terms: Pointer, depth: int, count: Index) -> Reg:
    """A bit for each of the first `count` terms."""
    lanes = k.target.lanes(float32)
    masks = [None if isinstance(count, int) else k.lanes_below(count - at, lanes) for at in range(0, depth, lanes)]
    flags = [terms.load(number * lanes, lanes, mask).ne(0) for number, mask in enumerate(masks)]
    return joined(flags).bits_as(uint64 if depth == 64 else uint32).to(int64)


def _add_terms(k: Emitter, sums: Sums, terms: Pointer, bits: Reg, slab: Pointer, width: int) -> None:
    left = k.variable(bits)
    with k.forever():
        k.leave_if((bits := left.value).eq(0))
        term = k.intrinsic("llvm.cttz.i64", int64, 1, bits, "i1 true")
        sums.add([terms + term], slab + term * width)
        left.value = bits & bits - 1
