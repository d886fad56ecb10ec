"""Top-k, as a filter in front of a stable radix sort. Elements become integer keys, of which the lowest are wanted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from operator import or_

from webnn.compiler.dsl import Emitter, Pointer, Reg, Routine
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.loops import access
from webnn.compiler.loops.algebra import index_type
from webnn.compiler.loops.expressions import computed_as
from webnn.compiler.loops.scans import Columns
from webnn.compiler.loops.vectors import compressed, count_of
from webnn.ir import DataType, Dim, dims
from webnn.ir.types import int32, int64

RUN = 64
"""The length up to which counting lower keys, with vectors, beats sorting by digits."""
_DIGITS = 256


def sort_keys(x: Reg, largest_first: bool) -> Reg:
    """Signed integers whose ascending order is the one wanted. NaN counts as the largest."""
    dtype = int64 if x.dtype.bits == 64 else int32
    k, (lowest, highest) = x.k, map(int, dtype.limits)
    if x.dtype.is_float:
        real = x.to(computed_as(x.dtype)) + 0.0  # -0 equals 0
        bits = real.bits_as(dtype)
        keys = k.select(real.ne(real), highest, k.select(bits < 0, bits ^ highest, bits))
    else:
        keys = x.to(dtype) ^ (lowest if not x.dtype.is_signed and x.dtype.bits >= 32 else 0)
    return ~keys if largest_first else keys


@dataclass(frozen=True)
class TopK(Kernel):
    outer: Dim
    largest: bool
    source: Columns
    values: Columns
    positions: Columns

    @property
    def items(self) -> Dim:
        return self.outer * self.source.inner * dims.minimum(self.values.length, 1)

    @property
    def cost(self) -> Dim:
        return self.items * (self.source.length + 64 * self.values.length)

    @property
    def _key_type(self) -> DataType:
        """Positions have this type too."""
        return int64 if self.source.buffer.dtype.bits == 64 else index_type(self.source.length)

    @property
    def _room(self) -> Dim:
        """How many candidates pile up before the worse ones are dropped."""
        return dims.maximum(2 * self.values.length, RUN // 2)

    @property
    def scratch_bytes(self) -> Dim:
        return 4 * (self._room + RUN) * self._key_type.itemsize

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        dtype, lanes = self._key_type, k.target.lanes(self._key_type)
        length, wanted, inner, room = map(
            k.size, (self.source.length, self.values.length, self.source.inner, self._room)
        )
        half = room + RUN  # Scratch memory holds two lists, each of `half` keys and then as many positions.
        lists = k.scratch.of(dtype)

        def sort(first: Reg, count: Reg) -> Reg:
            return k.call(StableSort(dtype), lists, first, count, half)

        for item in k.loop(begin, end):
            outer, across = item // inner, item % inner
            column = self.source.top(k, outer, across)
            first, count = k.variable(0), k.variable(0)
            worst, has_worst = k.variable(k.constant(0, dtype)), k.variable(0)
            for position, mask in k.vector_loop(length, lanes):
                keys = sort_keys(access.load(column + position * inner, inner, lanes, mask), self.largest).to(dtype)
                better = (keys < worst.value) | has_worst.value.eq(0)
                better = better if mask is None else better & mask
                with k.when(k.any(better)):
                    free = lists + (first.value + count.value)
                    free.store(compressed(keys, better))
                    free.store(compressed(k.vector(range(lanes), dtype) + k.index(position).to(dtype), better), half)
                    count.value = count.value + count_of(better)
                    with k.when(count.value >= room):
                        first.value = sort(first.value, count.value)
                        count.value, worst.value, has_worst.value = wanted, lists[first.value + wanted - 1], 1
            order = lists + (sort(first.value, count.value) + half)
            for rank in k.loop(wanted):
                found = order[rank].to(int64)
                self.values.top(k, outer, across)[rank * inner] = column[found * inner]
                self.positions.top(k, outer, across)[rank * inner] = found


@dataclass(frozen=True)
class StableSort(Routine):
    """Takes (lists, first, count, half) and sorts the list at `first`, 0 or 2 * half. Returns where it ends up."""

    dtype: DataType

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        address, start, count, half = arguments
        lists = k.pointer(address, self.dtype)
        with k.when(count <= RUN):
            self._sort_run(k, lists + start, lists + (2 * half - start), count, half)
            k.ret(2 * half - start)
        least, varying = self._spread(k, lists + start, count)
        first = k.variable(start)
        for shift in k.loop(0, self.dtype.bits, 8):
            with k.when((varying >> shift & _DIGITS - 1).ne(0)):
                source, result = lists + first.value, lists + (2 * half - first.value)
                self._sort_by_digit(k, source, result, count, half, least, shift)
                first.value = 2 * half - first.value
        k.ret(first.value)

    def _spread(self, k: Emitter, keys: Pointer, count: Reg) -> tuple[Reg, Reg]:
        """The least key, and the bits that any key has above it. Small or round numbers have few."""
        lanes = k.target.lanes(self.dtype)

        def vectors() -> Iterator[Reg]:
            return (keys.load(k.min(at, count - lanes), lanes) for at in k.loop(0, count, lanes))

        lowest, bits = k.variable(keys.load(0, lanes)), k.variable(k.constant(0, self.dtype, lanes))
        for vector in vectors():
            lowest.value = k.min(lowest.value, vector)
        least = k.reduce(k.min, lowest.value)
        for vector in vectors():
            bits.value = bits.value | (vector - least)
        return least.to(int64), k.reduce(or_, bits.value).to(int64)

    def _sort_by_digit(
        self, k: Emitter, source: Pointer, result: Pointer, count: Reg, half: Reg, least: Reg, shift: Reg
    ) -> None:
        lanes, places = k.target.lanes(self.dtype), k.stack(self.dtype, _DIGITS)

        def place_of(element: Reg) -> Pointer:
            return places + ((source[element].to(int64) - least) >> shift & _DIGITS - 1)

        for digit in k.loop(0, _DIGITS, lanes):
            places.store(k.constant(0, self.dtype, lanes), digit)
        for element in k.loop(count):
            tally = place_of(element)
            tally[0] += 1
        total = k.variable(k.constant(0, self.dtype))
        for digit in k.loop(_DIGITS):
            places[digit], total.value = total.value, total.value + places[digit]
        for element in k.loop(count):
            place = place_of(element)
            free = place[0]
            place[0] = free + 1
            _move(source + element, result + free, half)

    def _sort_run(self, k: Emitter, source: Pointer, result: Pointer, count: Reg, half: Reg) -> None:
        """An element's place is the number of those that come before it."""
        lanes, places = k.target.lanes(self.dtype), k.stack(self.dtype, RUN)
        for start in k.loop(0, count, lanes):
            keys, order = source.load(start, lanes), k.vector(range(lanes), self.dtype) + start.to(self.dtype)
            before = k.variable(k.constant(0, self.dtype, lanes))
            for other in k.loop(count):
                key = source[other]
                before.value = before.value + ((keys > key) | (keys.eq(key) & (order > other.to(self.dtype)))).to(
                    self.dtype
                )
            places.store(before.value, start)
        for element in k.loop(count):
            _move(source + element, result + places[element], half)


def _move(source: Pointer, result: Pointer, half: Reg) -> None:
    result[0], result[half] = source[0], source[half]
