"""The innermost loop of every matrix product: a tile of sums that stays in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from webnn.backends.cpu.dsl import Emitter, Index, Pointer, Reg, Routine
from webnn.backends.cpu.runtime.memory import CACHE_LINE
from webnn.backends.cpu.target import Target
from webnn.backends.cpu.templates.formats import Format
from webnn.ir import Dim, dims
from webnn.ir.types import float32, int64, uint8

_FEW_ROWS = 64
_MOST_ROWS = 12  # Each needs a general register for its address.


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
        # With few rows, weights come from memory as they are used, and narrow panels prefetch more evenly.
        may_be_few = dims.low(rows) < _FEW_ROWS
        tallest, widest = (8, 2) if may_be_few else (_MOST_ROWS, target.registers // 8)
        shapes = [
            Tile(format, min((target.registers - vectors - 2) // vectors, tallest), vectors, lanes)
            for vectors in range(1, widest + 1)
        ]

        def cycles_a_column(tile: Tile) -> float:
            padding = dims.ceildiv(columns, tile.width) * tile.width / columns if isinstance(columns, int) else 1
            sums, loads = tile.height * tile.vectors, tile.height + tile.vectors
            spills_cache = isinstance(steps, int) and steps * tile.step_bytes > target.l2_bytes * 0.4
            return padding * (max(sums, loads) + loads / 8) / sums * (1 + 0.05 * tile.vectors * spills_cache)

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

    def run(self, k: Emitter, rows: Index, heights: list[int], *arguments: Index | Pointer) -> None:
        """Calls the lowest of `heights` that covers `rows`. The table must have addresses for the rows beyond."""
        if isinstance(rows, int) or len(heights) == 1:
            k.call(replace(self, height=min(h for h in heights if not isinstance(rows, int) or h >= rows)), *arguments)
            return
        *lower, top = sorted(heights)
        for is_tall in k.branches(rows > lower[-1]):
            self.run(k, rows, [top] if is_tall else lower, *arguments)

    def heights_for(self, rows: Dim) -> list[int]:
        """Those of the tiles that `even_split` cuts `rows` into."""
        if isinstance(rows, int):
            tiles = dims.ceildiv(rows, self.height)
            return sorted({rows // tiles, dims.ceildiv(rows, tiles)})
        return sorted({1, *range(self.height, 0, -1 if self.height <= 8 else -2)})

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        table, table_stride, runs, steps, panel, sums_address, sums_stride, ahead, ahead_stride = arguments
        format = self.format
        sums = Sums(k, format, [[k.constant(0, format.accumulator, self.lanes)] * self.vectors] * self.height)
        weights, prefetched = k.variable(panel), k.variable(ahead)
        lines = dims.ceildiv(self.step_bytes, CACHE_LINE)
        prefetches = lines if self.height <= 3 else dims.ceildiv(lines, 2)

        for run in k.loop(runs):
            rows = self.rows_at(k.pointer(table, int64) + run * table_stride, steps)
            for step in k.loop(steps):
                here, there = weights.value, prefetched.value
                for number in range(prefetches):
                    k.pointer(there + ahead_stride * number // prefetches, uint8).prefetch()
                self.step(k, sums, [row + step * self.row_bytes for row in rows], k.pointer(here, uint8))
                weights.value, prefetched.value = here + self.step_bytes, there + ahead_stride
        sums.store(k.pointer(sums_address, format.accumulator), sums_stride)

    def rows_at(self, addresses: Pointer, steps: Reg) -> list[Pointer]:
        return [addresses.k.pointer(addresses[row], uint8) for row in range(self.height)]

    def step(self, k: Emitter, sums: Sums, rows: list[Pointer], weights: Pointer) -> None:
        sums.add([row.of(self.format.accumulator) for row in rows], weights.of(self.format.stored))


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
