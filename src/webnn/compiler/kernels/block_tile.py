"""The tile for weights that are quantised in blocks. A `BlockFormat` tells it where each number's bits lie.

A step of a panel is one block of each column: the 32-bit words of its body, then its floats. Each lane holds a column.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from typing import NamedTuple

from webnn.compiler.dsl import Emitter, Index, Pointer, Reg, Routine, Variable
from webnn.compiler.kernels.formats import dot_bytes, dot_shorts
from webnn.compiler.kernels.tile import Sums, Tile
from webnn.ir import DataType, Dim
from webnn.ir.types import float32, int16, int32, uint8, uint32
from webnn.ops.block_formats import Bits, BlockFormat, Integers

TRAILER_BYTES = 8
"""After each group of a rounded row: its scale, and a multiple of its sum."""
_EACH_BYTE = 0x01010101
_STREAMING_ROWS = 3
"""So low a tile is the only one to read its panel, and waits for memory."""
_INT16_PRODUCTS = (2**15 - 1) // 127
"""int16 holds a sum of products with a rounded row if their levels add up to no more than this."""


@cache
def quads_of(levels: Integers) -> tuple[tuple[int, ...], ...]:
    """The weights in fours, each of which lies at one place in the four bytes of a word."""
    found: dict[tuple[int, int], list[int]] = {}
    for number, position in enumerate(levels.parts[0].positions):
        found.setdefault((position // 32, position % 8), []).append(number)
    return tuple(map(tuple, found.values()))


class Block:
    """Reads the numbers of one block, for a vector of columns."""

    def __init__(self, tile: BlockTile, words: Pointer, floats: Pointer, lanes: int) -> None:
        self.layout = tile.layout
        self.word = cache(lambda number: words.of(uint32).load(number * tile.width, lanes))
        self.float = cache(lambda number: floats.load(number * tile.width, lanes).to(float32))

    def _joined(self, integers: Integers, number: int, copies: int, flip: int) -> Reg:
        joined, below = None, 0
        for width, positions in integers.parts:
            word, shift = self.word(positions[number] // 32), positions[number] % 32 - below
            moved = word >> shift if shift >= 0 else word << -shift
            part = moved & copies * ((1 << width) - 1 << below)
            joined, below = part if joined is None else joined | part, below + width
        assert joined is not None
        return (joined ^ copies * (integers.flip ^ flip)).bits_as(int32)

    def integer(self, integers: Integers, number: int) -> Reg:
        return (self._joined(integers, number, 1, 0) - integers.zero).to(float32)

    def quad(self, number: int, flip: int = 0) -> Reg:
        """Four unsigned levels, a byte each."""
        return self._joined(self.layout.levels, quads_of(self.layout.levels)[number][0], _EACH_BYTE, flip)

    def scale(self, group: int) -> Reg:
        return self._multiplied(self.float(0), self.layout.scale_multipliers, group)

    def minimum(self, group: int) -> Reg:
        """Or the zero point, if that comes in its place."""
        return self._multiplied(self.float(1), self.layout.minimum_multipliers, group)

    def _multiplied(self, factor: Reg, multipliers: Integers | None, group: int) -> Reg:
        return factor * self.integer(multipliers, group) if multipliers else factor


class Upcoming(NamedTuple):
    """What one step prefetches."""

    first: Pointer
    bytes: Index


class RowSums(NamedTuple):
    """What a tile wants to know of the sum of each group of a rounded row."""

    factor: int
    as_float: bool
    is_scaled: bool


@dataclass(frozen=True)
class BlockTile(Tile):
    layout: BlockFormat
    level_bits: int
    """Fewer than the layout's, once each level has been given a byte."""
    repeats: int
    """How many bodies share the floats of a step."""
    float_type: DataType
    has_zero_points: bool
    in_bytes: bool
    """Whether the rows come from `QuantizeGroups`, or are plain float32."""
    flip: int
    """128 where the dot product takes signed bytes and the levels need all eight bits, and otherwise 0."""
    refines_lone_row: bool

    @property
    def words(self) -> int:
        return self.repeats * self.layout.body_bytes // 4

    @property
    def floats(self) -> int:
        return 2 if self.has_zero_points else self.layout.floats

    @property
    def groups(self) -> int:
        return self.repeats * self.layout.groups

    @property
    def terms(self) -> int:
        return self.repeats * self.layout.weights

    @property
    def step_bytes(self) -> int:
        return self.width * (4 * self.words + self.float_type.itemsize * self.floats)

    @property
    def row_bytes(self) -> int:
        return self.terms + self.groups * TRAILER_BYTES if self.in_bytes else 4 * self.terms

    @property
    def products(self) -> int:
        return self.terms // 3 if self.in_bytes else self.terms

    @property
    def roundings(self) -> int:
        return self.groups if self.in_bytes else self.terms

    @property
    def arithmetic(self) -> tuple[str, int]:
        return "int8" if self.in_bytes else "float32", self.terms

    @property
    def order(self) -> tuple[int, ...]:
        """That in which it takes the terms of a group of a rounded row."""
        return tuple(term for quad in quads_of(self.layout.levels)[: self.layout.group // 4] for term in quad)

    @property
    def row_sums(self) -> RowSums:
        if self.layout.minimum_sign:
            return RowSums(self.layout.minimum_sign, as_float=True, is_scaled=True)
        if self.has_zero_points:
            return RowSums(-1, as_float=True, is_scaled=False)
        return RowSums(self.flip - self.layout.levels.zero, as_float=False, is_scaled=False)

    @property
    def is_plain(self) -> bool:
        """Whether every word of a body is like the first."""
        return len(self.layout.levels.parts) == 1 and self.layout.groups == 1

    def reads_packed(self, rows: Index) -> Reg | bool:
        """Whether so many rows read a panel as it lies, rather than a copy that is unpacked once for all of them."""
        if not self.in_bytes:
            return self.is_plain
        if self.layout.levels.bits == 8:
            return True
        return rows <= (self.height if self.layout.groups == 1 else _STREAMING_ROWS)  # Many groups compile slowly.

    @cached_property
    def unpacked(self) -> BlockTile:
        """The tile for a panel that `Unpack` has written."""
        layout, order = self.layout, self.order
        positions = tuple(8 * order.index(term) for term in range(layout.group))
        levels = Integers((Bits(8, positions),), layout.levels.zero, self.flip)
        return replace(
            self, layout=BlockFormat(levels, minimum_sign=layout.minimum_sign), repeats=1, float_type=float32
        )

    def heights_for(self, rows: Dim) -> list[int]:
        return [height for height in super().heights_for(rows) if self.reads_packed(height)]

    def rows_at(self, addresses: Pointer, steps: Reg) -> list[Pointer]:
        rows = super().rows_at(addresses, steps)
        has_remainder = self.in_bytes and self.refines_lone_row and self.height == 1
        return [rows[0], rows[0] + steps * self.row_bytes] if has_remainder else rows

    def block(self, step: Pointer, first_word: Index, column: Index, lanes: int) -> Block:
        words = step.of(int32)
        floats = (words + self.words * self.width).of(self.float_type)
        return Block(self, words + first_word * self.width + column, floats + column, lanes)

    def blocks(self, step: Pointer, first_word: Index) -> list[Block]:
        return [self.block(step, first_word, at, self.lanes) for at in range(0, self.width, self.lanes)]

    def each_body(self, k: Emitter) -> Iterable[tuple[Index, Index]]:
        """Yields its first word and its first group."""
        for body in k.loop(self.repeats) if self.repeats > 1 else [0]:
            yield body * (self.words // self.repeats), body * self.layout.groups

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
        if not self.in_bytes:
            super().add_steps(k, sums, rows, start, end, weights, prefetched, ahead_stride)
            return
        panel_bytes = (end - start) * self.step_bytes
        # A step starts with loads from all over its bytes, and that of a K-quant has several kB.
        distance = k.min(panel_bytes, max(k.target.tuning.block_bytes_ahead, 2 * self.step_bytes))
        for step in k.loop(start, end):
            here, there = weights.value, prefetched.value
            upcoming = Upcoming(k.pointer(there, uint8), ahead_stride)
            if self.height <= _STREAMING_ROWS:  # The next panel as a whole would push this one out of the L1 cache.
                address = k.select((end - step) * self.step_bytes > distance, here, there - panel_bytes) + distance
                upcoming = Upcoming(k.pointer(address, uint8), self.step_bytes)
            self._add_groups(k, sums, [row + step * self.row_bytes for row in rows], k.pointer(here, uint8), upcoming)
            weights.value, prefetched.value = here + self.step_bytes, there + ahead_stride

    def _add_groups(self, k: Emitter, sums: Sums, rows: list[Pointer], step: Pointer, upcoming: Upcoming) -> None:
        """Each group prefetches its share. A burst for a whole step would stall, and then leave memory idle."""
        prefetches, record_bytes = self.prefetches(self.step_bytes // self.groups), self.layout.group + TRAILER_BYTES
        gap = upcoming.bytes // (self.groups * prefetches)
        for first_word, first_group in self.each_body(k):
            starts = [row + first_group * record_bytes for row in rows]
            for group in range(self.layout.groups):
                for number in range(prefetches):
                    (upcoming.first + first_group * prefetches * gap).prefetch((group * prefetches + number) * gap)
                records = [(start + group * record_bytes).of(int32) for start in starts]
                blocks = self.blocks(step, first_word)
                self._add_bytes(k, sums.rows * (len(rows) // self.height), records, blocks, group)
                if self.layout.groups > 1:  # LLVM would gather the prefetches, and load all the words early.
                    for total in chain(*sums.rows):
                        total.value = k.pinned(total.value)

    def step(self, k: Emitter, sums: Sums, rows: list[Pointer], weights: Pointer) -> None:
        self._add_floats(k, sums.rows, [row.of(float32) for row in rows], weights)

    def _add_floats(self, k: Emitter, sums: list[list[Variable]], rows: list[Pointer], step: Pointer) -> None:
        for first, term, weights in self._float_weights(k, step):
            for row, totals in zip(rows, sums):
                factor = (row + first)[term]
                for total, weight in zip(totals, weights):
                    total.value = k.multiply_add(factor, weight, total.value)

    def widen(self, weights: Pointer, floats: Pointer) -> None:
        for first, term, vectors in self._float_weights(weights.k, weights):
            for number, vector in enumerate(vectors):
                (floats + first * self.width).store(vector, term * self.width + number * self.lanes)

    def _float_weights(self, k: Emitter, step: Pointer) -> Iterable[tuple[Reg, int, list[Reg]]]:
        """For a plain tile. Yields the first term of a word, a term's distance from that, and its weights."""
        levels, sign = self.layout.levels, self.layout.minimum_sign
        first_terms = [term for term, position in enumerate(levels.parts[0].positions) if position < 32]
        terms_a_word = min(set(range(len(first_terms) + 1)) - set(first_terms))
        blocks = self.blocks(step, 0)
        scales = [block.scale(0) for block in blocks]
        seconds = [block.minimum(0) for block in blocks] if self.floats > 1 else []
        for word in k.loop(self.words):
            blocks = self.blocks(step, word)
            for term in first_terms:
                weights = [block.integer(levels, term) for block in blocks]
                if self.has_zero_points:
                    weights = [level - zero for level, zero in zip(weights, seconds)]
                weights = [level * scale for level, scale in zip(weights, scales)]
                if sign:
                    weights = [weight + minimum * float(sign) for weight, minimum in zip(weights, seconds)]
                yield word * terms_a_word, term, weights

    def _add_bytes(
        self, k: Emitter, sums: list[list[Variable]], records: list[Pointer], blocks: list[Block], group: int
    ) -> None:
        trailer = self.layout.group // 4

        def levels(quad: int) -> list[Reg]:
            return [block.quad(group * trailer + quad, self.flip) for block in blocks]

        # A zero point that all groups share is taken off beforehand: the trailer has its product with the row's sum.
        starts = [k.constant(0, int32) if self.row_sums.as_float else record[trailer + 1] for record in records]
        dots = [[start.spread(self.lanes)] * self.vectors for start in starts]
        if k.target.byte_dot or k.target.small_byte_dot:
            dots = self._dots(k, records, range(trailer), levels, dots)
        else:
            dots = self._dots_in_int16(k, records, levels, dots)
        scales = [block.scale(group) for block in blocks]
        seconds = [block.minimum(group) for block in blocks] if self.floats > 1 else []
        for record, totals, row_dots in zip(records, sums, dots):
            row_scale, row_sum = record.of(float32)[trailer], record.of(float32)[trailer + 1]
            for vector, (total, dot) in enumerate(zip(totals, row_dots)):
                exact, before = dot.to(float32), total.value
                if self.has_zero_points:
                    zero = seconds[vector] - self.flip if self.flip else seconds[vector]
                    exact = k.fma(zero, row_sum, exact)
                elif self.layout.minimum_sign:
                    before = k.multiply_add(seconds[vector], row_sum, before)
                total.value = k.multiply_add(exact, scales[vector] * row_scale, before)

    def _dots(
        self,
        k: Emitter,
        records: list[Pointer],
        quads: range,
        levels: Callable[[int], list[Reg]],
        dots: list[list[Reg]],
    ) -> list[list[Reg]]:
        dots = list(dots)
        for quad in quads:
            vectors = levels(quad)
            for number, record in enumerate(records):
                factors = record[quad].spread(self.lanes)
                dots[number] = [dot_bytes(k, vector, factors, dot) for vector, dot in zip(vectors, dots[number])]
        return dots

    def _dots_in_int16(
        self, k: Emitter, records: list[Pointer], levels: Callable[[int], list[Reg]], dots: list[list[Reg]]
    ) -> list[list[Reg]]:
        """Widens the sums before they could overflow. Levels of eight bits go a nibble at a time."""
        bits, quads = self.level_bits if self.level_bits < 8 else 4, self.layout.group // 4
        at_once = _INT16_PRODUCTS // (2 * ((1 << bits) - 1))
        zeros = [[k.constant(0, int16, 2 * self.lanes)] * self.vectors] * len(records)

        def digits(shift: int, quad: int) -> list[Reg]:
            if bits == self.level_bits:
                return levels(quad)
            return [vector >> shift & _EACH_BYTE * ((1 << bits) - 1) for vector in levels(quad)]

        for shift in range(0, self.level_bits, bits):
            place = k.constant(1 << shift, int16, 2 * self.lanes)
            for first in range(0, quads, at_once):
                shorts = self._dots(k, records, range(first, quads)[:at_once], partial(digits, shift), zeros)
                dots = [[dot_shorts(k, short, place, dot) for short, dot in zip(*row)] for row in zip(shorts, dots)]
        return dots


@dataclass(frozen=True)
class Unpack(Routine):
    """Makes each group of a panel a step, with a byte for each level, and its scale and minimum as float32."""

    tile: BlockTile

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        panel, room, steps = arguments
        tile, wide = self.tile, self.tile.unpacked
        for step in k.loop(steps):
            source = k.pointer(panel + step * tile.step_bytes, uint8)
            for first_word, first_group in tile.each_body(k):
                for at in k.loop(0, tile.width, tile.lanes):
                    block = tile.block(source, first_word, at, tile.lanes)
                    first = k.pointer(room + (step * tile.groups + first_group) * wide.step_bytes, int32) + at
                    for group in range(tile.layout.groups):
                        words = first + group * wide.step_bytes // 4
                        for quad in range(wide.words):
                            words.store(block.quad(group * wide.words + quad, tile.flip), quad * tile.width)
                        floats = (words + wide.words * tile.width).of(float32)
                        floats.store(block.scale(group))
                        if tile.floats > 1:
                            floats.store(block.minimum(group), tile.width)
