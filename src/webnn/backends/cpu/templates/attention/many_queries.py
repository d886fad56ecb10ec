"""Attention with a query in each lane.

Scores and results are computed transposed. So the softmax needs no work across lanes, and keys and values are read
where they lie, a word at a time, without being packed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

from webnn.backends.cpu.buffers import View
from webnn.backends.cpu.dsl import Emitter, Index, Pointer, Reg, Routine, Variable
from webnn.backends.cpu.kernel import Kernel, KernelEmitter
from webnn.backends.cpu.loops.vectors import transposed
from webnn.backends.cpu.templates.attention.pairs import weights_in_pairs
from webnn.backends.cpu.templates.attention.problem import Problem, higher, normalizer, prefetch_row, strided, weight
from webnn.backends.cpu.templates.formats import Format
from webnn.backends.cpu.templates.site import element
from webnn.backends.cpu.templates.tile import Sums
from webnn.ir import Dim, dims
from webnn.ir.types import float32, int32

_KEYS_A_BLOCK = 96
_ROWS_A_THREAD = 42
_MANY = 256

_Place = tuple[Reg, Reg, Reg]
"""A batch entry, a head and a first query."""


@dataclass(frozen=True)
class _Transpose(Routine):
    """Of a matrix of `rows` by `columns`. With `pad`, the last row repeats to fill whole vectors of the result."""

    pad: bool

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        source, source_stride, rows, columns, destination, destination_stride = arguments
        lanes = k.target.lanes(float32)
        for top in k.loop(0, rows, lanes):
            for left in k.loop(0, columns, lanes):
                at, vectors = k.pointer(source, float32) + top * source_stride + left, []
                for row in range(1, lanes + 1):
                    vectors.append(at.load(0, lanes, k.lanes_below(columns - left, lanes)))
                    at = k.select_pointer(rows - top > row, at + source_stride, at)
                at = k.pointer(destination, float32) + left * destination_stride + top
                with k.forever():
                    for column, vector in enumerate(transposed(vectors), 1):
                        at.store(vector, 0, None if self.pad else k.lanes_below(rows - top, lanes))
                        k.leave_if((columns - left <= column) | (column == lanes))
                        at = at + destination_stride


@dataclass(frozen=True)
class ManyQueries(Kernel):
    """An item is a block of one head's queries."""

    problem: Problem
    mask: View | None
    registers: int
    threads: int
    format: Format

    @property
    def height(self) -> int:
        return self.registers // 4

    @property
    def vectors(self) -> int:
        return 3 if dims.at_most(_MANY, self.problem.queries) or self.registers < 32 else 2

    @property
    def width(self) -> int:
        return self.vectors * self.problem.lanes

    @property
    def blocks(self) -> Dim:
        return dims.ceildiv(self.problem.queries, self.width)

    @property
    def segments(self) -> Dim:
        """Runs of blocks. With one for each thread, it keeps the rows that it has in the products around.

        Those share out columns when rows are few, and so does this, by heads.
        """
        shares_rows = dims.minimum(self.problem.queries // (_ROWS_A_THREAD * self.threads), 1)
        return 1 if self.problem.causal else 1 + (dims.minimum(self.blocks, self.threads) - 1) * shares_rows

    @property
    def items(self) -> Dim:
        return self.problem.query.shape[0] * self.problem.heads * self.blocks

    @property
    def cost(self) -> Dim:
        return self.problem.cost

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        problem, depth = self.problem, self.format.depth
        terms = problem.features * depth + problem.value_features
        return "float32" if depth == 1 else "bfloat16", problem.products * terms

    @property
    def scratch_bytes(self) -> Dim:
        return 4 * self.width * (self.problem.features + _KEYS_A_BLOCK + 1 + self.problem.value_features + self.height)

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        problem = self.problem
        for item in k.loop(begin, end):
            place, following = self._place(k, item), self._place(k, item + 1)
            count = k.min(k.size(problem.queries) - place[2], self.width)
            is_short = dims.at_most(problem.queries, problem.lanes) or count <= problem.lanes
            for short in k.branches(not dims.at_most(_MANY, problem.queries) and is_short):
                _Block(self, k, place, following, count, 1 if short else self.vectors).emit()

    def _place(self, k: KernelEmitter, item: Reg) -> _Place:
        blocks, segments, heads = k.size(self.blocks), k.size(self.segments), self.problem.heads
        batch, within = item // (blocks * heads), item % (blocks * heads)
        segment = ((within // heads + 1) * segments - 1) // blocks
        low, high = (bound * blocks // segments for bound in (segment, segment + 1))
        place = within - low * heads
        return batch, place // (high - low), (low + place % (high - low)) * self.width


class _Block:
    """The code for one item.

    Rows of one head lie far apart, where the processor's own prefetcher does not follow, and often in another core's
    cache. So each stage fetches a little of what later ones need.
    """

    def __init__(
        self, kernel: ManyQueries, k: KernelEmitter, place: _Place, following: _Place, count: Reg, vectors: int
    ):
        self.problem, self.mask, self.height, self.k = kernel.problem, kernel.mask, kernel.height, k
        self.format = kernel.format
        (self.batch, self.head, self.first), self.following, self.count = place, following, count
        self.lanes = self.problem.lanes
        self.width = vectors * self.lanes
        self.columns = range(0, self.width, self.lanes)
        self.queries = k.scratch.of(float32)  # [feature, query]
        self.scores = self.queries + self.problem.features * self.width  # [key, query]
        self.results = self.scores + (_KEYS_A_BLOCK + 1) * self.width  # [feature, query]

    def row_of(self, view: View, key: Index) -> Pointer:
        return element(self.k, view, self.batch, self.head // self.problem.group, key)

    def emit(self) -> None:
        k, problem, width = self.k, self.problem, self.width
        if width > 2 * self.lanes:  # Whole vectors may then lie beyond the last query.
            self.clear(self.queries, k.select(self.count < width, problem.features, 0))
        self.clear(self.results, problem.value_features + self.height)
        source = element(k, problem.query, self.batch, self.head, self.first), k.size(problem.query.strides[2])
        k.call(_Transpose(pad=True), *source, self.count, problem.features, self.queries, width)

        peaks, totals = (
            [k.variable(start.spread(self.lanes)) for _ in self.columns] for start in problem.start(k, self.head)
        )
        begin, end = problem.visible(k, self.batch, self.first, self.first + self.count - 1)
        tiles = (k.max(end - begin, 1) + self.height - 1) // self.height
        blocks = (tiles - 1) // (_KEYS_A_BLOCK // self.height) + 1
        stride = (tiles + blocks - 1) // blocks * self.height  # Alike, since each prefetches for the next.
        for top in k.loop(begin, end, stride):
            keys = k.min(end - top, stride)
            old_peaks = [peak.value for peak in peaks]
            self.compute_scores(top, keys, peaks)
            new_peaks = [peak.value for peak in peaks]
            fading = list(map(weight, old_peaks, new_peaks))
            for total, factor in zip(totals, fading):
                total.value *= factor
            self.weigh(keys, new_peaks, totals)
            self.add_values(top, keys, fading, is_last=top + keys >= end)

        factors = [normalizer(total.value) for total in totals]
        for row in k.loop(0, problem.value_features * width, width):
            for at, factor in zip(self.columns, factors):
                (self.results + row).store((self.results + row).load(at, self.lanes) * factor, at)
        destination = element(k, problem.output, self.batch, self.head, self.first), k.size(problem.output.strides[2])
        k.call(_Transpose(pad=False), self.results, width, problem.value_features, self.count, *destination)

    def clear(self, matrix: Pointer, rows: Index) -> None:
        for at in self.k.loop(0, rows * self.width, self.lanes):
            matrix.store(self.k.constant(0, float32, self.lanes), at)

    def compute_scores(self, top: Reg, keys: Reg, peaks: list[Variable]) -> None:
        k, problem = self.k, self.problem
        for fills_a_tile in k.branches(keys >= self.height):
            height = self.height if fills_a_tile else 1
            for wanted in k.loop(0, keys, height):
                row = k.min(wanted, keys - height)  # The last tile overlaps the one before.
                self.prefetch_queries(top + wanted, height)
                sums = Sums(k, self.format, [[k.constant(0, float32, self.lanes)] * len(self.columns)] * height)
                for feature in k.loop(problem.features):
                    words = self.row_of(problem.key, top + row) + feature
                    addresses = [words + number * k.size(problem.key.strides[2]) for number in range(height)]
                    sums.add(addresses, self.queries + feature * self.width)
                for column, (at, peak) in enumerate(zip(self.columns, peaks)):
                    scores = [self.score(tile[column].value, top + row, n, at) for n, tile in enumerate(sums.rows)]
                    peak.value = reduce(higher, scores, peak.value)
                    for number, score in enumerate(scores):
                        (self.scores + row * self.width).store(score, number * self.width + at)

    def weigh(self, keys: Reg, peaks: list[Reg], totals: list[Variable]) -> None:
        """Turns the scores into weights, in the format's steps."""
        k, depth = self.k, self.format.depth
        for at in self.columns if depth > 1 else []:
            (self.scores + keys * self.width).store(k.constant(-math.inf, float32, self.lanes), at)
        for step in k.loop((keys + depth - 1) // depth):
            for at, peak, total in zip(self.columns, peaks, totals):
                scores = self.scores + step * (depth * self.width)
                shares = [weight(scores.load(term * self.width + at, self.lanes), peak) for term in range(depth)]
                (self.scores + step * self.width).store(reduce(weights_in_pairs, shares), at)
                total.value += reduce(Reg.__add__, shares)

    def prefetch_queries(self, first: Reg, rows: int) -> None:
        """Some of the next item's queries, and of the places of this one's results."""
        k, problem = self.k, self.problem
        for row in k.loop(first, k.min(first + rows, self.count)):
            batch, head, query = self.following
            prefetch_row(problem.query, element(k, problem.query, batch, head, query + row))
            prefetch_row(
                problem.output, element(k, problem.output, self.batch, self.head, self.first + row), to_write=True
            )

    def score(self, product: Reg, top: Reg, number: int, at: int) -> Reg:
        """Of the key `top + number`, for the queries in the vector `at`."""
        k, problem, bias = self.k, self.problem, None
        if self.mask:
            first = element(k, self.mask, self.batch, self.head, self.first + at, top) + number * k.size(
                self.mask.strides[3]
            )
            bias = strided(k, first, self.mask.strides[2], self.lanes, k.lanes_below(self.count - at, self.lanes))
        score = problem.score(k, product, bias)
        behind = top - problem.position(k, self.batch, self.first)
        queries = k.vector(range(at - number, at - number + self.lanes), int32)
        if problem.causal:
            score = k.select(queries >= k.max(behind, -self.height).to(int32), score, -math.inf)
        if problem.window is not None:
            last = k.min(behind + min(problem.window, 2**40), self.width)
            score = k.select(queries <= last.to(int32), score, -math.inf)
        return score

    def add_values(self, top: Reg, keys: Reg, fading: list[Reg], is_last: Reg) -> None:
        k, features, depth = self.k, self.problem.value_features, self.format.depth
        batch, head, _ = self.following
        upcoming = [
            (
                k.select_pointer(
                    is_last, element(k, view, batch, head // self.problem.group), self.row_of(view, top + keys)
                ),
                view,
            )
            for view in (self.problem.key, self.problem.value)
            if depth == 1  # Pairs lie side by side.
        ]
        for row in k.loop(0, features, self.height):
            results = self.results + row * self.width
            initial = [
                [
                    results.load(number * self.width + at, self.lanes) * factor
                    for at, factor in zip(self.columns, fading)
                ]
                for number in range(self.height)
            ]
            sums = Sums(k, self.format, initial)
            offsets = [
                k.min(number, features - 1 - row) if features % self.height else number for number in range(self.height)
            ]
            for key in k.loop((keys + depth - 1) // depth):
                words = (
                    self.row_of(self.problem.value, top // depth) + row + key * k.size(self.problem.value.strides[2])
                )
                for rows, view in upcoming:
                    (rows + row).prefetch(key * k.size(view.strides[2]))
                sums.add([words + offset for offset in offsets], self.scores + key * self.width)
            sums.store(results, self.width)
