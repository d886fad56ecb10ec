"""Decides, from rough costs, which loops of a nest become vectors and how it is cut into pieces of work."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cached_property

from webnn.compiler.isa import Target
from webnn.compiler.loops.algebra import Loop, atoms_in, stride_of, typical
from webnn.compiler.loops.expressions import Expr, Indexed, Load, Reduce, Row, Size, Store, own_weight, walk
from webnn.compiler.loops.vectors import power_of_two
from webnn.ir import Dim, dims
from webnn.ir.types import boolean

Scope = tuple[Loop, ...]
"""The loops around a node, outermost first."""
Lanes = dict[str, int]
"""The width of each loop that runs on vectors."""

TILE_SIDE = 64
LONGEST_CHAIN = 64
"""The most terms that one lane adds up in the type of the sum."""


class Schedule:
    def __init__(self, store: Store, loops: Scope, target: Target) -> None:
        self.store, self.loops, self.target = store, loops, target
        self.nodes = walk(*store.place.operands, store.value)
        self.reductions = [node for node in reversed(self.nodes) if isinstance(node, Reduce)]
        """Each before those inside it."""
        self.rows = [node for node in self.nodes if isinstance(node, Row)]
        self._chains = {loop.name: loops[: depth + 1] for depth, loop in enumerate(loops)}
        for reduction in self.reductions:
            around, own = self.scope_of(reduction.names), reduction.loops
            self._chains |= {loop.name: around + own[: depth + 1] for depth, loop in enumerate(own)}
        self.members: dict[Scope, list[Expr]] = defaultdict(list)
        """What each loop's body computes. A node sits in the outermost one that has its counters."""
        for node in self.nodes:
            self.members[self.scope_of(node.names)].append(node)

    def scope_of(self, names: frozenset[str]) -> Scope:
        return max((self._chains[name] for name in names if name in self._chains), key=len, default=())

    # Vectors

    @cached_property
    def lanes(self) -> Lanes:
        candidates = [self._with_vectors(loop) for loop in reversed(self.loops) if self._can_be_vector(loop)]
        return min([*candidates, self._with_vectors(None)], key=self._weight)

    @cached_property
    def along(self) -> Loop | None:
        """The loop of the nest itself that runs on vectors."""
        return next((loop for loop in self.loops if loop.name in self.lanes), None)

    def _with_vectors(self, outer: Loop | None) -> Lanes:
        """A reduction runs across the lanes of an enclosing vector loop if it depends on that, and else has its own."""
        lanes = {outer.name: self._width(outer)} if outer else {}
        for node in self.reductions:
            if not node.names & lanes.keys() and self._can_be_vector(node.loops[-1]):
                lanes[node.loops[-1].name] = self._width(node.loops[-1])
        return lanes

    def _can_be_vector(self, loop: Loop) -> bool:
        def moves(node: Indexed) -> bool:
            return loop.name in dims.names_in(node.sizes) or any(loop.name in x.names for x in node.lookups)

        recalls = [node for node in self.nodes if isinstance(node, Load) and isinstance(node.source, Row)]
        return (
            typical(loop.most) > 1
            and not self._is_ordered(loop)
            and not any(map(moves, self.reductions))
            and not any(moves(node) and loop.name in node.operands[-1].names for node in recalls)
        )

    def _is_ordered(self, loop: Loop) -> bool:
        """Whether different steps may write to the same place, as in a scatter."""
        return loop in self.loops and loop.name not in dims.names_in(self.store.place.sizes)

    def _width(self, loop: Loop) -> int:
        varying = [node for node in self.nodes if loop.name in node.names and node.dtype is not boolean]
        sizes = [node.dtype.itemsize for node in varying] + [self.store.place.dtype.itemsize] * (loop in self.loops)
        # Long vectors of small elements are slow to rearrange, and LLVM can loop for ever on their shuffles.
        itemsize = min(max(sizes, default=1), 4) if self._is_contiguous(loop) else 4
        return min(self.target.vector_bytes // itemsize, power_of_two(dims.high(loop.most)))

    def _is_contiguous(self, loop: Loop) -> bool:
        def plain(node: Load) -> bool:
            stride = stride_of(node.offset, loop.name)
            if stride is None or any(loop.name in lookup.names for lookup in node.lookups):
                return False
            tiled = node is not self.store.place and loop in self.loops and self._crossing(node, loop.name) is not None
            return tiled or 0 <= dims.low(stride) <= dims.high(stride) <= 1

        return all(
            plain(node)
            for node in (*self.nodes, self.store.place)
            if isinstance(node, Load) and loop.name in node.names
        )

    def unrolling(self, loop: Loop) -> int:
        """How many vectors a step takes. An accumulator's latency needs several, and code size wants few."""
        carries = loop not in self.loops or any(loop.name in node.names for node in self.reductions)
        varying = [node for node in self.nodes if loop.name in node.names]
        small = any(isinstance(node, Load) and node.dtype.itemsize < 4 for node in varying)
        if not carries or (small and not self._is_contiguous(loop)):
            return 1
        weight = sum(self._node_weight(node, loop.name, self.lanes[loop.name]) for node in varying)
        wanted = 1 if weight > 64 else 2 if weight > 24 else 4
        while wanted > 1 and wanted * self.lanes[loop.name] > dims.high(loop.most):
            wanted //= 2
        return wanted

    def stretches(self, node: Reduce) -> tuple[int, int] | None:
        """For a sum of floats that may be long: which of its loops to cut, and into stretches of what length."""
        if node.operation != "add" or not node.rounds:
            return None
        room = LONGEST_CHAIN
        for depth, loop in reversed(list(enumerate(node.loops))):
            step = self.lanes[loop.name] * self.unrolling(loop) if loop.name in self.lanes else 1
            steps = dims.ceildiv(dims.high(loop.most), step)
            if steps > room:
                return depth, room * step
            room //= max(steps, 1)
        return None

    def pitch(self, row: Row) -> Dim:
        """How many elements each entry of a row has: a vector's worth if its reduction runs across lanes."""
        across = [loop for loop in self.scope_of(row.names) if loop.name in row.names & self.lanes.keys()]
        return dims.product(dims.minimum(self.lanes[loop.name] * self.unrolling(loop), loop.most) for loop in across)

    # Costs

    def _weight(self, lanes: Lanes) -> float:
        """The instructions that the whole nest takes at typical sizes."""
        return sum(weight * _steps(scope, lanes) for scope, weight in self._weights(lanes).items())

    def _weights(self, lanes: Lanes) -> dict[Scope, int]:
        """The instructions in each loop's own body."""
        weights = dict.fromkeys([(), *self._chains.values()], 1)
        for scope in weights:
            nodes = [*self.members[scope], *([self.store.place] if scope == self.loops else [])]
            along = next((loop.name for loop in reversed(scope) if loop.name in lanes), "")
            for node in nodes:
                weights[scope] += self._node_weight(node, along, lanes.get(along, 1))
                if isinstance(node, Reduce):  # Combining the lanes at the end
                    weights[scope] += 3 * (lanes.get(node.loops[-1].name, 1) - 1).bit_length()
        return weights

    def _node_weight(self, node: Expr, along: str, lanes: int) -> int:
        if along not in node.names or not isinstance(node, Load | Size):
            return own_weight(node)
        (offset,) = node.sizes
        stride = stride_of(offset, along)
        divisions = sum(atom.kind == "floordiv" and along in atom.names for atom in atoms_in(offset))
        if isinstance(node, Size):
            return 2 + lanes * divisions
        if node is self.store.place:
            if stride is not None and stride in self.target.tuning.short_strides and self.target.has_mask_registers:
                return 3 * typical(stride)
            return 1 if stride == 1 else 3 * lanes
        if stride is None or any(along in lookup.names for lookup in node.lookups):
            return lanes * (1 + divisions)
        if dims.low(stride) >= -1 and dims.high(stride) <= 1:
            return 1
        if stride in self.target.tuning.short_strides:
            return 2 * typical(stride)
        return 5 if self._crossing(node, along) else 2 * lanes

    @cached_property
    def cycles(self) -> Dim:
        total: Dim = 0
        for scope, weight in self._weights(self.lanes).items():
            lanes = math.prod(self.lanes.get(loop.name, 1) for loop in scope)
            total += dims.product(loop.most for loop in scope) * -(-32 * weight // lanes)
        return total // 32

    def wastes(self, copies: set[Expr], size: Dim) -> bool:
        """Whether a tensor of `size`, whose elements are computed by `copies`, deserves a kernel of its own."""
        if any(self._starves_threads(node) or self._splinters_lines(node) for node in copies):
            return True
        scopes = [self.scope_of(node.names) for node in copies]
        repeats = sum(_steps(scope, {}) for scope in scopes) / max(typical(size), 1)
        if repeats <= 1:
            return False
        reads = sum(_steps(scope, self.lanes) for scope in scopes)
        saved = sum(map(self._work, copies)) * (1 - 1 / repeats) - reads
        return saved > self.target.tuning.item_weight + self.target.tuning.round_trip * reads / repeats

    def _work(self, root: Expr) -> int:
        """The instructions spent on `root` and what it needs, but for what is computed further out."""
        home = self.scope_of(root.names)
        inside = walk(root, stop=lambda node: self.scope_of(node.names)[: len(home)] != home)
        return sum(own_weight(node) * _steps(self.scope_of(node.names), self.lanes) for node in inside)

    def _starves_threads(self, node: Expr) -> bool:
        """Threads share only the loops around a reduction, so one with few results leaves them idle."""
        if not isinstance(node, Reduce) or (scope := self.scope_of(node.names)) == self.loops:
            return False
        rest = self._weights(self.lanes)[self.loops] * _steps(self.loops, self.lanes)
        return _steps(scope, self.lanes) < 8 and rest > 8 * self.target.tuning.item_weight

    def _splinters_lines(self, node: Expr) -> bool:
        """Whether this nest's loops make a large reduction come back to each cache line for another part of it."""
        if not isinstance(node, Reduce):
            return False
        scope = self.scope_of(node.names)
        if _steps(scope + node.loops, {}) < 8 * self.target.tuning.item_weight:
            return False
        loads = [load for load in walk(node.body) if isinstance(load, Load) and node.loops[-1].name in load.names]
        for loop in scope:
            if loads and all(stride_of(load.offset, loop.name) == 1 for load in loads):
                is_short = dims.high(loop.most) * node.dtype.itemsize < self.target.vector_bytes
                return is_short or (scope == self.loops and loop is not scope[-1])
        return False

    # Tiles

    def _crossing(self, node: Expr, along: str) -> Loop | None:
        """The loop along which a load is contiguous, if it is better read that way and transposed."""
        if not isinstance(node, Load) or node.operands or self.reductions or self.store.place.lookups:
            return None
        strides = {loop.name: stride_of(node.offset, loop.name) for loop in self.loops}
        stride, least = strides[along], self.target.tuning.short_strides.stop
        if stride is None or dims.high(stride) < least or dims.names_in([stride]) & strides.keys():
            return None
        return next((loop for loop in self.loops if strides[loop.name] == 1 and typical(loop.extent) > 4), None)

    @cached_property
    def tiles(self) -> tuple[Loop, list[Load]] | None:
        """The loop across `along` in which some loads are contiguous, and those loads."""
        along = self.along.name if self.along else None
        crossings = {node: loop for node in self.nodes if along and (loop := self._crossing(node, along))}
        if not crossings:
            return None
        across = next(iter(crossings.values()))
        return across, [node for node, loop in crossings.items() if loop is across and isinstance(node, Load)]

    # Pieces of work

    @cached_property
    def blocks(self) -> dict[Loop, Dim]:
        """For the loops that threads divide, how many steps make one piece."""
        if self.tiles and self.along:
            sides = {loop: min(TILE_SIDE, power_of_two(dims.high(loop.extent))) for loop in (self.tiles[0], self.along)}
            return {loop: sides.get(loop, 1) for loop in self.loops}
        shared = min((len(self.scope_of(node.names)) for node in self.reductions), default=len(self.loops))
        shared = min([shared, *(depth for depth, loop in enumerate(self.loops) if self._is_ordered(loop))])
        elements = math.prod(max(typical(loop.extent), 1) for loop in self.loops)
        wanted = int(self.target.tuning.item_weight * elements / self._weight(self.lanes))
        blocks = {}
        for depth, loop in enumerate(self.loops[:shared]):
            step = self.lanes[loop.name] * self.unrolling(loop) if loop is self.along else 1
            inside = dims.product(inner.extent for inner in self.loops[depth + 1 :])
            blocks[loop] = dims.maximum(dims.floordiv(wanted // step, inside), 1) * step
        return blocks


def _steps(scope: Scope, lanes: Lanes) -> int:
    """How often the body of a loop runs at typical sizes."""
    return math.prod(dims.ceildiv(typical(loop.most), lanes.get(loop.name, 1)) for loop in scope)
