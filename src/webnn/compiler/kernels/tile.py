"""The innermost loop of every matrix product: a tile of sums that stays in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from webnn.compiler.dsl import Emitter, Index, Pointer, Reg, Routine, Variable
from webnn.compiler.isa import Target
from webnn.compiler.kernels.chains import CHAIN, LONGEST_IN_FLOAT32, LONGEST_UNCUT, AddChain
from webnn.compiler.kernels.formats import Format
from webnn.ir import Dim, dims
from webnn.ir.types import float32, float64, int64, uint8
from webnn.runtime.memory import CACHE_LINE


@dataclass(frozen=True)
class Tile(Routine):
    """Multiplies `height` rows by one panel.

    A row comes in `runs`, each of `steps` words, and a table holds the address of every run of every row. So the same
    loop serves a plain matrix and a convolution's windows. Meanwhile it prefetches the weights that are needed next.
    """

    format: Format
    height: int
    vectors: int
    lanes: int

    @staticmethod
    def choose(target: Target, format: Format, rows: Dim, columns: Dim, steps: Dim) -> Tile:
        """The shape that wastes least, of those that the register file holds."""
        lanes = target.lanes(float32)
        may_be_few = dims.low(rows) < target.tuning.few_rows
        tallest, widest = (8, 2) if may_be_few else (target.tuning.most_tile_rows, target.registers // 8)
        counts = range(1, widest + 1)
        if target.tuning.widest_float_tile and format.depth == 1:
            widest = target.tuning.widest_float_tile
            counts = range(widest, 0, -1)
        shapes = [
            Tile(format, min((target.registers - count - 2) // count, tallest, target.most_rows(count)), count, lanes)
            for count in counts
        ]
        if widest < 3 < target.most_rows(3) and not may_be_few and target.has_fma and type(format) is Format:
            # Three vectors fill the file, which only plain weights allow. So low a tile serves just to avoid padding.
            shapes.append(Tile(format, (target.registers - 4) // 3, 3, lanes))

        def cycles_a_column(tile: Tile) -> float:
            padding = dims.ceildiv(columns, tile.width) * tile.width / columns if isinstance(columns, int) else 1
            sums, loads = tile.height * tile.vectors, tile.height + tile.vectors
            spills_cache = isinstance(steps, int) and steps * tile.step_bytes > target.l2_bytes * 0.4
            waiting = 0.05 * (tile.vectors * spills_cache + (tile.vectors > widest))
            return padding * (max(sums, loads) + loads / 8) / sums * (1 + waiting)

        return min(shapes, key=cycles_a_column)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def step_bytes(self) -> int:
        return self.width * self.format.depth * self.format.stored.itemsize

    @property
    def row_bytes(self) -> int:
        """How much of a row one step reads."""
        return 4

    @property
    def products(self) -> int:
        """How many multiplications of vectors one step takes for each sum."""
        return 1

    @property
    def arithmetic(self) -> tuple[str, int]:
        """The type in which it multiplies, and the terms in one step."""
        floats = "float32" if self.format.depth == 1 else "bfloat16"
        return floats if self.format.accumulator.is_float else "int8", self.format.depth

    @property
    def roundings(self) -> int:
        """How many times one step rounds each sum."""
        return self.format.depth if self.format.accumulator.is_float else 0

    def is_long(self, steps: Index) -> Reg | bool:
        """Whether a sum of so many steps is cut into chains."""
        return self.roundings > 0 and steps * self.roundings > LONGEST_UNCUT

    def chain_adder(self, steps: Index) -> AddChain:
        are_few = isinstance(steps, int) and steps * self.roundings <= LONGEST_IN_FLOAT32
        return AddChain(self.width, float32 if are_few else float64)

    def chain_shape(self, k: Emitter, steps: Index) -> tuple[Index, int]:
        """The most runs in a chain, and the most steps of each: several whole runs, or a part of one."""
        most = max(CHAIN // self.roundings, 1)
        return max(most // steps, 1) if isinstance(steps, int) else k.max(most // steps, 1), most

    def run(
        self,
        k: Emitter,
        rows: Index,
        heights: list[int],
        table: Pointer,
        table_stride: int,
        runs: Index,
        steps: Index,
        panel: Pointer,
        sums: Pointer,
        sums_stride: Index,
        ahead: Pointer | Reg,
        ahead_stride: Index,
    ) -> None:
        """Leaves the products of `rows` rows in `sums`. The table must have addresses for the rows beyond."""
        first_ahead = ahead.address if isinstance(ahead, Pointer) else ahead

        def add_chain(run: Index, run_count: Index, start: Index, end: Index) -> None:
            done = run * steps + start
            left = table + run * table_stride, table_stride, run_count, steps, start, end
            prefetch = first_ahead + done * ahead_stride, ahead_stride
            self._call(k, rows, heights, *left, panel.of(uint8) + done * self.step_bytes, sums, sums_stride, *prefetch)

        for is_long in k.branches(self.is_long(runs * steps)):
            if not is_long:
                add_chain(0, runs, 0, steps)
                continue
            totals = k.stack(float64, self.height * self.width)
            most_runs, most_steps = self.chain_shape(k, steps)
            for run in k.loop(0, runs, most_runs):
                for start in k.loop(0, steps, most_steps):
                    end_run, end = k.min(run + most_runs, runs), k.min(start + most_steps, steps)
                    add_chain(run, end_run - run, start, end)
                    is_first, is_last = (run + start).eq(0), end_run.eq(runs) & end.eq(steps)
                    k.call(self.chain_adder(runs * steps), sums, sums_stride, rows, totals, is_first, is_last)

    def _call(self, k: Emitter, rows: Index, heights: list[int], *arguments: Index | Pointer) -> None:
        """Calls the lowest of `heights` that covers `rows`."""
        if isinstance(rows, int) or len(heights) == 1:
            k.call(replace(self, height=min(h for h in heights if not isinstance(rows, int) or h >= rows)), *arguments)
            return
        *lower, top = sorted(heights)
        for is_tall in k.branches(rows > lower[-1]):
            self._call(k, rows, [top] if is_tall else lower, *arguments)

    def heights_for(self, rows: Dim) -> list[int]:
        """Those of the tiles that `even_split` cuts `rows` into."""
        if isinstance(rows, int):
            tiles = dims.ceildiv(rows, self.height)
            return sorted({rows // tiles, dims.ceildiv(rows, tiles)})
        return sorted({1, *range(self.height, 0, -1 if self.height <= 8 else -2)})

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        table, table_stride, runs, steps, start, end, panel, sums_address, sums_stride, ahead, ahead_stride = arguments
        format = self.format
        sums = Sums(k, format, [[k.constant(0, format.accumulator, self.lanes)] * self.vectors] * self.height)
        weights, prefetched = k.variable(panel), k.variable(ahead)
        for run in k.loop(runs):
            rows = self.rows_at(k.pointer(table, int64) + run * table_stride, steps)
            self.add_steps(k, sums, rows, start, end, weights, prefetched, ahead_stride)
        sums.store(k.pointer(sums_address, format.accumulator), sums_stride)

    def add_steps(
        self,
        k: Emitter,
        sums: Sums,
        rows: list[Pointer],
        start: Reg,
        end: Reg,
        weights: Variable,
        prefetched: Variable,
        ahead_stride: Reg,
    ) -> None:
        """The two variables are addresses, which it advances."""
        prefetches = self.prefetches(self.step_bytes)
        for step in k.loop(start, end):
            here, there = weights.value, prefetched.value
            for number in range(prefetches):
                k.pointer(there + ahead_stride * number // prefetches, uint8).prefetch()
            self.step(k, sums, [row + step * self.row_bytes for row in rows], k.pointer(here, uint8))
            weights.value, prefetched.value = here + self.step_bytes, there + ahead_stride

    def prefetches(self, weight_bytes: int) -> int:
        """How many go with so many bytes. Tall tiles are seldom alone, and share the work."""
        lines = dims.ceildiv(weight_bytes, CACHE_LINE)
        return lines if self.height <= 3 else dims.ceildiv(lines, 2)

    def rows_at(self, addresses: Pointer, steps: Reg) -> list[Pointer]:
        return [addresses.k.pointer(addresses[row], uint8) for row in range(self.height)]

    def step(self, k: Emitter, sums: Sums, rows: list[Pointer], weights: Pointer) -> None:
        sums.add([row.of(self.format.accumulator) for row in rows], weights.of(self.format.stored))

    def widen(self, weights: Pointer, floats: Pointer) -> None:
        """Writes one step of weights as `Format` would hold them."""
        for number, vector in enumerate(self.format.weights(weights.of(self.format.stored), self.vectors)):
            floats.store(vector, number * self.lanes)


def even_split(k: Emitter, count: Index, parts: Index, part: Index) -> Reg:
    """Where `part` begins. A lone short tile would wait for its loads, so all are about as tall."""
    return part * (count // parts) + k.min(part, count - count // parts * parts)


class Sums:
    """Rows of vectors in registers."""

    def __init__(self, k: Emitter, format: Format, initial: Sequence[Sequence[Reg]]) -> None:
        self.k, self.format = k, format
        self.rows = [[k.variable(vector) for vector in row] for row in initial]

    def add(self, words: Sequence[Pointer], weights: Pointer) -> None:
        """One step: each row's word times the step's weights."""
        vectors = self.format.weights(weights, len(self.rows[0]))
        for address, row in zip(words, self.rows, strict=True):
            word = address[0].spread(row[0].lanes)
            for total, vector in zip(row, vectors):
                total.value = self.format.multiply_add(self.k, word, vector, total.value)

    def store(self, destination: Pointer, stride: Index) -> None:
        for number, row in enumerate(self.rows):
            for position, total in enumerate(row):
                (destination + stride * number).store(total.value, position * total.lanes)
