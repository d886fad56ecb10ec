"""The one kernel behind matrix products and convolutions: blocks of rows times panels of weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from webnn.compiler import loops
from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.isa import Target
from webnn.compiler.kernel import Kernel, KernelEmitter, Word
from webnn.compiler.kernels.site import COLUMN, Epilogue, Results, unflatten
from webnn.compiler.kernels.tile import Tile, even_split
from webnn.compiler.loops.algebra import stride_of
from webnn.compiler.loops.expressions import Load, walk
from webnn.compiler.plan import Plan
from webnn.ir import Array, Dim, Shape, Symbolic, Value, dims
from webnn.ir.types import int64, uint8, uint64

BATCH, LINE, ROW, RUN, STEP = map(dims.counter_name, ("batch", "line", "row", "run", "step"))


@dataclass(frozen=True)
class Rows:
    """The left operand. `offset` and `limits` depend on the counters BATCH, LINE, ROW (within the line) and RUN."""

    buffer: Buffer
    offset: Dim
    runs: Dim
    steps: Dim
    line: Dim
    """Rows come in lines of this many, along which no address needs a division."""
    limits: tuple[tuple[Dim, Dim], ...] = ()
    """(position, size) pairs. A run with a position outside [0, size) lies in the padding."""
    padding: Buffer | None = None

    @staticmethod
    def over(shape: Shape, at: Callable[[list[Dim], Dim], Rows]) -> Rows:
        """Rows that stand for the indices of `shape`. `at` describes them, given the index and the line's length."""
        count = dims.product(shape)
        flat = at(unflatten(dims.counter(ROW, count), shape), count)
        terms = dims.terms_of(flat.offset)
        if not flat.limits and not any(ROW in atom.names and atom.kind != "name" for term in terms for atom in term):
            return flat
        line = unflatten(dims.counter(LINE, dims.product(shape[:-1])), shape[:-1])
        return at([*line, dims.counter(ROW, shape[-1])], shape[-1])


class Weights(Protocol):
    @property
    def scratch_bytes(self) -> Dim: ...

    def panel(self, k: KernelEmitter, batch: Index, number: Index, scratch: Pointer) -> Pointer: ...


@dataclass(frozen=True)
class Prepacked:
    """Constant weights, as panels."""

    buffer: Buffer
    panel_size: int
    first_panel: Dim
    """Depends on the counter BATCH."""
    scratch_bytes: Dim = 0

    @staticmethod
    def of(plan: Plan, tile: Tile, matrices: Array, matrix: Dim) -> Prepacked:
        """`matrices` is [matrix, *terms, column]; the terms are flattened only when the panels are filled."""
        count, *terms, columns = matrices.shape
        depth, format = int(dims.product(terms)), tile.format  # type: ignore[arg-type]
        step_size = tile.step_bytes // format.stored.itemsize
        shape = (count, dims.ceildiv(columns, tile.width), dims.ceildiv(depth, format.depth), step_size)

        def fill(room: Array) -> None:
            for source, panels in zip(matrices, room.reshape(shape)):
                format.pack(source.reshape(depth, columns), panels, tile.width)

        panel_size = shape[2] * step_size
        return Prepacked(plan.packed(format.stored, count * shape[1] * panel_size, fill), panel_size, matrix * shape[1])

    def panel(self, k: KernelEmitter, batch: Index, number: Index, scratch: Pointer) -> Pointer:
        return k.buffer(self.buffer) + (k.size(self.first_panel, {BATCH: batch}) + number) * self.panel_size


@dataclass(frozen=True)
class Staged:
    """Weights that arrive at run time, with contiguous columns. A thread copies the panel that it is about to use."""

    buffer: Buffer
    offset: Dim
    """Of the first column; depends on the counters BATCH and STEP."""
    steps: Dim
    columns: Dim
    tile: Tile

    @property
    def scratch_bytes(self) -> Dim:
        return self.steps * self.tile.step_bytes

    def panel(self, k: KernelEmitter, batch: Index, number: Index, scratch: Pointer) -> Pointer:
        tile, panel = self.tile, scratch.of(self.buffer.dtype)
        first, columns = number * tile.width, k.size(self.columns)
        with k.unless_prepared(batch * columns + number):
            is_whole = True if self.columns % tile.width == 0 else k.index(first) + tile.width <= columns
            for whole in k.branches(is_whole):
                for step in k.loop(k.size(self.steps)):
                    source = k.buffer(self.buffer) + k.size(self.offset, {BATCH: batch, STEP: step}) + first
                    for at in range(0, tile.width, tile.lanes):
                        mask = None if whole else k.lanes_below(columns - first - at, tile.lanes)
                        panel.store(source.load(at, tile.lanes, mask), step * tile.width + at)
        return panel


def counters(batches: Dim, rows: Dim, columns: Dim) -> tuple[Dim, Symbolic, Symbolic]:
    return 0 if batches == 1 else dims.counter(BATCH, batches), dims.counter(ROW, rows), dims.counter(COLUMN, columns)


def row_expression(fuser: loops.Fuser, value: Value) -> loops.Expr:
    """For a kernel that computes `value` as it reads it, by the counters ROW and COLUMN."""
    *leading, columns = value.shape
    _, row, column = counters(1, dims.product(leading), columns)
    index = [*unflatten(row, tuple(leading)), column]
    if fuser.graph.uses[value] > 1:
        fuser.view(value)
    expression = fuser.expression(value, index)
    if any(isinstance(part, Load) and stride_of(part.offset, COLUMN) not in (0, 1) for part in walk(expression)):
        fuser.dense(value)  # A loop nest transposes far better.
        return fuser.expression(value, index)
    return expression


@dataclass(frozen=True)
class Following:
    """The weights of the next product."""

    address: Word
    share_bytes: Word


class Item(NamedTuple):
    batch: Index
    number: Reg
    """Of the panel."""
    first_tile: Reg
    end_tile: Reg
    table: Pointer
    panel: Pointer
    ahead: Pointer


@dataclass(frozen=True)
class Product(Kernel):
    """An item is one block of rows times one panel. A block stays in the L2 cache while the panels pass."""

    tile: Tile
    batches: Dim
    rows: Dim
    columns: Dim
    left: Rows
    right: Weights
    epilogue: Epilogue
    target: Target
    threads: Dim
    following: Following | None = None

    @property
    def steps(self) -> Dim:
        return self.left.runs * self.left.steps

    @property
    def panels(self) -> Dim:
        return dims.ceildiv(self.columns, self.tile.width)

    @property
    def tiles(self) -> Dim:
        return dims.ceildiv(self.rows, self.tile.height)

    @property
    def most_tiles_a_block(self) -> int:
        tile_bytes = (
            self.tile.height * self.tile.row_bytes * (steps if isinstance(steps := self.left.steps, int) else 1024)
        )
        fitting = self.target.l2_bytes // 2 // max(tile_bytes, 1)
        return max(4, min(fitting, dims.ceildiv(self.target.tuning.rows_a_block, self.tile.height)))

    @cached_property
    def blocks(self) -> Dim:
        """Threads share out the rows if each gets enough to pay for reading all the weights, or if panels are few.

        Then a thread mostly reads the rows that it wrote itself. Otherwise they share out the panels.
        """
        needed, each = dims.ceildiv(self.tiles, self.most_tiles_a_block), self.batches * self.panels
        even = dims.ceildiv(needed, self.threads) * self.threads
        blocks = needed
        if self.batches == 1 and self.right.scratch_bytes == 0:
            tile, bytes_a_cycle = self.tile, self.target.tuning.weight_bytes_a_cycle
            enough = max(2 * tile.step_bytes // (tile.vectors * tile.products * bytes_a_cycle), tile.height)
            blocks = dims.choose(self.rows // (enough * self.threads), even, needed)
        if not isinstance(each, int):
            return blocks
        are_few_and_uneven = each % self.threads * (8 * self.threads // (each + 1))
        most = dims.maximum(dims.ceildiv(self.tiles, 2), needed)
        return dims.choose(are_few_and_uneven, dims.minimum(even, most), blocks)

    @property
    def items(self) -> Dim:
        return self.batches * self.blocks * self.panels

    @property
    def cost(self) -> Dim:
        vectors = self.batches * self.panels * self.tile.vectors
        products = self.steps * self.tile.products
        return vectors * (self.rows * (products + self.epilogue.weight + 4) // 2 + 4 * products)

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        kind, terms = self.tile.arithmetic
        return kind, self.batches * self.rows * self.columns * self.steps * terms

    @property
    def table_stride(self) -> int:
        return (self.most_tiles_a_block * self.tile.height // 8 + 2) * 8

    @property
    def scratch_bytes(self) -> Dim:
        return self.right.scratch_bytes + 8 * self.left.runs * self.table_stride

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        blocks, panels, tiles = (k.size(size) for size in (self.blocks, self.panels, self.tiles))
        table = (k.scratch + k.size(self.right.scratch_bytes)).of(int64)
        is_staged = self.right.scratch_bytes != 0
        for item in k.loop(begin, end):
            batch: Index = 0 if self.batches == 1 else item // (blocks * panels)
            if is_staged:
                block, number = item % blocks, item // blocks % panels
            else:
                block, number = item // panels % blocks, item % panels
            first_tile, end_tile = block * tiles // blocks, (block + 1) * tiles // blocks
            with k.when(True) if is_staged else k.unless_prepared(item // panels):
                self.prepare(k, table, batch, self.top_of(k, first_tile), self.top_of(k, end_tile))
            panel = self.right.panel(k, batch, number, k.scratch).of(uint8)
            ahead = panel if is_staged else self._next_panel(k, item, panel)
            self.multiply(k, Item(batch, number, first_tile, end_tile, table, panel, ahead))

    def top_of(self, k: KernelEmitter, tile: Reg) -> Reg:
        return even_split(k, k.size(self.rows), k.size(self.tiles), tile)

    def multiply(self, k: KernelEmitter, item: Item) -> None:
        tile, first_row = self.tile, self.top_of(k, item.first_tile)
        sums = k.stack(tile.format.accumulator, tile.height * tile.width)
        # Each tile prefetches its share of the next panel.
        ahead_stride = (tile.step_bytes - 1) // (item.end_tile - item.first_tile) + 1
        for position in k.loop(item.first_tile, item.end_tile):
            top = self.top_of(k, position)
            height = self.top_of(k, position + 1) - top
            runs = item.table + (top - first_row), self.table_stride, k.size(self.left.runs), k.size(self.left.steps)
            prefetch = item.ahead + (position - item.first_tile) * k.size(self.steps) * ahead_stride, ahead_stride
            for row in k.loop(height):
                self.epilogue.claim(
                    k, {BATCH: item.batch, ROW: top + row, COLUMN: item.number * tile.width}, tile.width
                )
            tile.run(k, height, tile.heights_for(self.rows), *runs, item.panel, sums, tile.width, *prefetch)
            self.finish(k, item, top, height, sums)

    def finish(self, k: KernelEmitter, item: Item, top: Reg, height: Index, sums: Pointer) -> None:
        """Takes the sums of `height` rows through the epilogue."""
        tile, epilogue, left = self.tile, self.epilogue, item.number * self.tile.width
        most = height if isinstance(height, int) else min(tile.height, dims.high(self.rows))
        if epilogue.is_heavy and most > 1:
            for at, mask in panel_vectors(k, tile, self.columns, item.number, unroll=False):
                first = {BATCH: item.batch, ROW: top, COLUMN: left + at}
                results = Results(sums + at, tile.width, tile.lanes)
                epilogue.finish_along(k, first, ROW, height, most, results, mask)
            return
        for row in k.loop(height):
            for at, mask in panel_vectors(k, tile, self.columns, item.number, not epilogue.is_heavy):
                bound = {BATCH: item.batch, ROW: top + row, COLUMN: left + at}
                epilogue.finish(k, bound, (sums + row * tile.width).load(at, tile.lanes), mask)

    def _next_panel(self, k: KernelEmitter, item: Reg, panel: Pointer) -> Pointer:
        """The one that this thread will most likely need next, which may belong to another kernel."""
        items, panels, panel_bytes = k.size(self.items), k.size(self.panels), k.size(self.steps) * self.tile.step_bytes
        starts_over = ((item + 1) % panels).eq(0) & (k.index(k.size(self.blocks)) > 1)
        ahead = panel + k.select(starts_over, (1 - panels) * panel_bytes, panel_bytes)
        if not self.following:
            return ahead
        share = item * k.size(self.threads) // items
        first_byte = k.select(k.index(k.size(self.blocks)) > 1, 0, share * k.word(self.following.share_bytes))
        is_last = ((item + 1) * k.size(self.threads) // items).ne(share)
        return k.select_pointer(is_last, k.pointer(k.word(self.following.address), uint8) + first_byte, ahead)

    def prepare(self, k: KernelEmitter, table: Pointer, batch: Index, first_row: Reg, end_row: Reg) -> None:
        """Fills in the table of a block's addresses."""
        left, lanes = self.left, k.target.lanes(int64)
        length, is_one_line = k.size(left.line), left.line == self.rows
        for line in [0] if is_one_line else k.loop(first_row // length, (end_row - 1) // length + 1):
            first, end = k.max(first_row - line * length, 0), k.min(end_row - line * length, length)
            for run in k.loop(k.size(left.runs)):
                for row in k.loop(first, end, lanes):
                    bound = {BATCH: batch, LINE: line, ROW: k.vector(range(lanes), int64) + row, RUN: run}
                    address = k.buffer(left.buffer).address + k.size(left.offset * left.buffer.dtype.itemsize, bound)
                    for at, size in left.limits:
                        assert left.padding
                        is_inside = k.index(k.size(at, bound)).to(uint64) < k.index(k.size(size)).to(uint64)
                        address = k.select(is_inside, address, k.buffer(left.padding).address)
                    (table + run * self.table_stride + (line * length - first_row)).store(address.spread(lanes), row)
        # A tile may be one taller than its rows.
        for run in k.loop(k.size(left.runs)):
            (table + run * self.table_stride)[end_row - first_row] = table[run * self.table_stride]


def panel_vectors(
    k: KernelEmitter, tile: Tile, columns: Dim, panel: Index, unroll: bool
) -> Iterator[tuple[Index, Reg | None]]:
    """The (position, mask) of each vector of a panel that holds real columns."""
    if columns % tile.width == 0 and unroll:
        yield from ((at, None) for at in range(0, tile.width, tile.lanes))
    elif isinstance(columns, int) and columns <= tile.width:
        yield from k.vector_loop(columns, tile.lanes)
    else:
        count = k.min(k.size(columns) - panel * tile.width, tile.width)
        if columns % tile.lanes == 0:
            yield from ((at, None) for at in k.loop(0, count, tile.lanes))
        else:
            yield from k.vector_loop(count, tile.lanes)
