"""The generic kernel: a nest of loops that stores one expression."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property

from webnn.compiler.dsl import Emitter, Index, Pointer, Reg, Variable
from webnn.compiler.isa import Target
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.loops import access
from webnn.compiler.loops.algebra import Loop, stride_of
from webnn.compiler.loops.arithmetic import OPERATIONS, identity
from webnn.compiler.loops.evaluation import Evaluator
from webnn.compiler.loops.expressions import Expr, Load, Reduce, Row, Store, computed_as, weight
from webnn.compiler.loops.schedule import TILE_SIDE, Schedule, Scope
from webnn.compiler.loops.vectors import Transposer, pieces
from webnn.ir import Dim, dims
from webnn.ir.types import boolean, float64

Span = tuple[Index, Index]

TILE_PITCH = TILE_SIDE + 16
"""Not a power of two, which would crowd the rows of a tile into a few sets of the cache."""


@dataclass(frozen=True)
class Nest(Kernel):
    store: Store
    loops: Scope
    target: Target

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.store, self.loops, self.target)

    @property
    def items(self) -> Dim:
        blocks = self.schedule.blocks
        whole = [dims.minimum(loop.extent, 1) for loop in self.loops if loop not in blocks]
        return dims.product([*whole, *(dims.ceildiv(loop.extent, block) for loop, block in blocks.items())])

    @property
    def cost(self) -> Dim:
        return self.schedule.cycles

    @property
    def scratch_bytes(self) -> Dim:
        return self.scratch[1]

    @cached_property
    def scratch(self) -> tuple[dict[Expr, Dim], Dim]:
        """Where each row and each tile begins, and where the last one ends."""
        schedule = self.schedule
        sizes: dict[Expr, Dim] = dict.fromkeys(schedule.tiles[1] if schedule.tiles else [], TILE_SIDE * TILE_PITCH)
        sizes |= {row: dims.product(row.filler.sizes) * schedule.pitch(row) for row in schedule.rows}
        starts: dict[Expr, Dim] = {}
        end: Dim = 0
        for node, size in sizes.items():
            starts[node], end = end, end + dims.ceildiv(size * node.dtype.itemsize, 64) * 64
        return starts, end

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        top = _Place(k, self).filled()
        for item in k.loop(begin, end):
            spans = self._spans(k, item)
            top.stage_tiles(spans)
            for place in top.nest(self.loops, spans):
                place.write(self.store)

    def _spans(self, k: KernelEmitter, item: Reg) -> dict[Loop, Span]:
        """The part of each divided loop that an item covers."""
        spans: dict[Loop, Span] = {}
        divided = [
            (loop, block) for loop, block in self.schedule.blocks.items() if not dims.at_most(loop.extent, block)
        ]
        for loop, block in reversed(divided):
            count, step = k.size(dims.ceildiv(loop.extent, block)), k.size(block)
            start = (item if loop is divided[0][0] else item % count) * step
            spans[loop] = start, start + step if loop.extent % block == 0 else k.min(start + step, k.size(loop.extent))
            item = item // count
        return spans


class _Place(Evaluator):
    """An evaluator that also opens loops: those of the nest, and those of its reductions."""

    def __init__(self, k: KernelEmitter, kernel: Nest) -> None:
        super().__init__(k, {})
        self.kernel, self.schedule = kernel, kernel.schedule
        self.scope: Scope = ()
        self.corner: dict[str, Index] = {}
        """Where the staged tiles begin."""

    def filled(self) -> _Place:
        for node in self.schedule.members[self.scope]:
            if not isinstance(node, Row):
                self.value(node)
        return self

    def nest(self, loops: Scope, spans: dict[Loop, Span], names: dict[str, Index] | None = None) -> Iterator[_Place]:
        """Emits `loops`, and yields each copy of the innermost body."""
        if not loops:
            yield self
            return
        loop = loops[0]
        start, stop = spans.get(loop) or (0, self.k.size(loop.extent, names))
        for position, lanes, mask in self._steps(loop, start, stop):
            inner = self.inside(loop.name, position, lanes, mask)
            inner.scope = (*self.scope, loop)
            yield from inner.filled().nest(loops[1:], spans, names)

    def _steps(self, loop: Loop, start: Index, stop: Index) -> Iterator[tuple[Index, int, Reg | None]]:
        """Wide steps while they fit, then single vectors, masked if need be. `start` is a multiple of the wide step."""
        k = self.k
        if loop.name not in self.schedule.lanes:
            if self.schedule.blocks.get(loop) == 1:
                yield start, 1, None
            elif isinstance(stop, int) and stop <= 3 and self._is_light(loop):
                yield from ((position, 1, None) for position in range(stop))
            else:
                yield from ((position, 1, None) for position in k.loop(start, stop))
            return
        wide, *narrow = self._widths(loop)
        whole = stop // wide * wide
        if dims.high(loop.most) >= wide:
            yield from ((position, wide, None) for position in _positions(k, start, whole, wide))
        for lanes in narrow:
            for position in _positions(k, whole, stop, lanes):
                yield position, lanes, None if loop.extent % lanes == 0 else k.lanes_below(stop - position, lanes)

    def _widths(self, loop: Loop) -> list[int]:
        """The lengths of the vectors that `_steps` takes, if any."""
        if loop.name not in self.schedule.lanes:
            return []
        lanes = self.schedule.lanes[loop.name]
        wide = lanes * self.schedule.unrolling(loop)
        rest = loop.extent % wide
        # One step with a constant mask beats a loop that makes its masks, if it computes no more vectors.
        return [wide] if rest == 0 else [wide, wide if isinstance(rest, int) and rest > wide - lanes else lanes]

    def _is_light(self, loop: Loop) -> bool:
        innermost = [node for node in self.schedule.reductions if loop is node.loops[-1]]
        return bool(innermost) and weight(innermost[0].body) <= 12

    def compute(self, node: Expr) -> Reg:
        if isinstance(node, Reduce):
            return self._reduce(node)
        if isinstance(node, Load) and isinstance(node.source, Row) and self.along in node.source.names:
            at = self.k.size(node.offset * self.schedule.pitch(node.source), self.names_for(node))
            return access.load(self._scratch(node.source) + at, 1, self.lanes, self.mask)
        if self.schedule.tiles and node in self.schedule.tiles[1]:
            row, column = (self.bound[name] - start for name, start in self.corner.items())
            bits = access.raw(self._scratch(node)).load(row * TILE_PITCH + column, self.lanes)
            return access.from_raw(bits, node.dtype)
        return super().compute(node)

    def _scratch(self, node: Expr) -> Pointer:
        return (self.k.scratch + self.k.size(self.kernel.scratch[0][node])).of(node.dtype)

    def pointer(self, node: Load) -> Pointer:
        return self._scratch(node.source) if isinstance(node.source, Row) else super().pointer(node)

    def _reduce(self, node: Reduce) -> Reg:
        """A long sum is taken in short stretches, whose totals are added in float64, so its error does not grow."""
        k, names, start = self.k, self.names_for(node), copy(self)
        if self.along not in node.names:
            start.along, start.lanes, start.mask = "", 1, None
        if not (stretches := self.schedule.stretches(node)):
            return start._reduce_over(node, node.loops, {}, names)
        depth, length = stretches
        cut, total = node.loops[depth], k.variable(k.constant(0, float64, start.lanes))
        for place in start.nest(node.loops[:depth], {}, names):
            stop = k.size(cut.extent, names)
            for first in k.loop(0, stop, length):
                part = place._reduce_over(node, node.loops[depth:], {cut: (first, k.min(first + length, stop))}, names)
                total.value = total.value + part.to(float64)
        return total.value.to(node.dtype)

    def _reduce_over(self, node: Reduce, loops: Scope, spans: dict[Loop, Span], names: dict[str, Index]) -> Reg:
        k, combine = self.k, OPERATIONS[node.operation].emit
        innermost, across = node.loops[-1], self.along in node.names
        widths = self._widths(innermost) or [self.lanes if across else 1]
        neutral = identity(node.operation, node.dtype)
        totals: dict[int, Variable] = {lanes: k.variable(k.constant(neutral, node.dtype, lanes)) for lanes in widths}
        for place in self.nest(loops, spans, names):
            own = place.along == innermost.name
            total = totals[place.lanes if own else widths[0]]
            before = total.value
            after = combine(before, place.value(node.body))
            total.value = k.select(place.mask, after, before) if own and place.mask is not None else after
            for row in self.schedule.rows:
                if row.filler is node:
                    place.keep(row, across)
        if across:
            return totals[self.lanes].value
        narrowest = self.schedule.lanes.get(innermost.name, 1)
        parts = [part for total in totals.values() for part in pieces(total.value, narrowest)]
        while len(parts) > 1:
            parts = [*parts[2:], combine(*parts[:2])]
        return k.reduce(combine, parts[0])

    def keep(self, row: Row, across: bool) -> None:
        kept = self.value(row.kept)
        if across:
            at = self.k.size(row.offset * self.schedule.pitch(row), self.bound)
            access.store(self._scratch(row) + at, kept.spread(self.lanes), 1, self.mask)
        else:
            self.store(Load(row.dtype, (), row, row.offset), kept)

    def write(self, store: Store) -> None:
        value, dtype = self.value(store.value), store.place.dtype
        if store.operation:
            # The sum of two bits would wrap.
            operation = "bitwise_or" if dtype is boolean and store.operation == "add" else store.operation
            value = OPERATIONS[operation].emit(self.compute(store.place).to(computed_as(dtype)), value).to(dtype)
        self.store(store.place, value)

    def stage_tiles(self, spans: dict[Loop, Span]) -> None:
        """Copies this item's part of each load that runs across the vectors into scratch memory, transposed."""
        if not self.schedule.tiles or not self.schedule.along:
            return
        k, along, (across, loads) = self.k, self.schedule.along, self.schedule.tiles
        spans = {loop: spans.get(loop) or (0, k.size(loop.extent)) for loop in self.kernel.loops}
        starts = {loop.name: start for loop, (start, _) in spans.items()}
        self.corner = {loop.name: starts[loop.name] for loop in (across, along)}
        rows, columns = (spans[loop][1] - spans[loop][0] for loop in (along, across))
        for load in loads:
            source = access.raw(self.pointer(load)) + k.size(load.offset, starts)
            stride = stride_of(load.offset, along.name)
            assert stride is not None
            k.call(Transposer(source.dtype, TILE_PITCH), source, k.size(stride), rows, columns, self._scratch(load))


def _positions(k: Emitter, start: Index, stop: Index, step: int) -> Iterator[Index]:
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        return iter(range(start, stop, step))
    return k.loop(start, stop, step)
