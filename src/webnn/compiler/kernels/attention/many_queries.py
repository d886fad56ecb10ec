"""Attention with a query in each lane.

Scores and results are computed transposed. So the softmax needs no work across lanes, and keys and values are read
where they lie, a word at a time, without being packed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

from webnn.compiler.buffers import View
from webnn.compiler.dsl import Index, Pointer, Reg, Variable
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.attention import definition
from webnn.compiler.kernels.attention.pairs import weights_in_pairs
from webnn.compiler.kernels.attention.problem import Problem, higher, prefetch_row, strided, weight
from webnn.compiler.kernels.formats import Format
from webnn.compiler.kernels.site import element
from webnn.compiler.kernels.tile import Sums
from webnn.compiler.loops.vectors import Transposer
from webnn.ir import Dim, dims
from webnn.ir.types import float32, float64, int32

_KEYS_A_BLOCK = 96
_BLOCKS_A_CHAIN = 32  # Longer sums gather their chains in float64.
_ROWS_A_THREAD = 42
_MANY = 256

_Place = tuple[Reg, Reg, Reg]
"""A batch entry, a head and a first query."""


@dataclass(frozen=True)
class ManyQueries(Kernel):
    """An item is a block of one head's queries."""

    problem: Problem
    unpaired: Problem
    """With float32 operands, whatever the format."""
    registers: int
    threads: Dim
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
        problem = self.problem
        floats = problem.features + _KEYS_A_BLOCK + 1 + problem.value_features + self.height
        block_bytes = self.width * (4 * floats + 8 * (problem.value_features + 1))
        return dims.maximum(block_bytes, definition.scratch_bytes(self.unpaired))

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        problem, marks = self.problem, k.stack(float32, self.width)
        for item in k.loop(begin, end):
            place, following = self._place(k, item), self._place(k, item + 1)
            batch, head, first = place
            count = k.min(k.size(problem.queries) - first, self.width)
            is_short = dims.at_most(problem.queries, problem.lanes) or count <= problem.lanes
            for short in k.branches(not dims.at_most(_MANY, problem.queries) and is_short):
                _Block(self, k, place, following, count, 1 if short else self.vectors).emit(marks)
            for query in k.loop(count):
                with k.when(marks[query].ne(0)):
                    definition.recompute(k, self.unpaired, batch, head, first + query)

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
        self.problem, self.height, self.k = kernel.problem, kernel.height, k
        self.format = kernel.format
        (self.batch, self.head, self.first), self.following, self.count = place, following, count
        self.lanes = self.problem.lanes
        self.width = vectors * self.lanes
        self.columns = range(0, self.width, self.lanes)
        self.queries = k.scratch.of(float32)  # [feature, query]
        self.scores = self.queries + self.problem.features * self.width  # [key, query]
        self.results = self.scores + (_KEYS_A_BLOCK + 1) * self.width  # [feature, query]
        # [feature, query], and then a row of total weights
        self.gathered = (self.results + (self.problem.value_features + self.height) * self.width).of(float64)

    def row_of(self, view: View, key: Index) -> Pointer:
        return element(self.k, view, self.batch, self.head // self.problem.group, key)

    def emit(self, marks: Pointer) -> None:
        """Leaves a mark for each query, which is NaN if its result is not finite."""
        k, problem, width = self.k, self.problem, self.width
        if width > 2 * self.lanes:  # Whole vectors may then lie beyond the last query.
            self.clear(self.queries, k.select(self.count < width, problem.features, 0))
        self.clear(self.results, problem.value_features + self.height)
        source = element(k, problem.query, self.batch, self.head, self.first), k.size(problem.query.strides[2])
        # The last square may reach into the scores, which hold nothing yet.
        k.call(Transposer(float32, width), *source, self.count, problem.features, self.queries)
        if problem.query_scale != 1:
            for position in k.loop(0, problem.features * width, self.lanes):
                self.queries.store(problem.scaled_query(self.queries.load(position, self.lanes)), position)

        peaks, totals = (
            [k.variable(start.spread(self.lanes)) for _ in self.columns] for start in problem.start(k, self.head)
        )
        begin, end = problem.visible(k, self.batch, self.first, self.first + self.count - 1)
        tiles = (k.max(end - begin, 1) + self.height - 1) // self.height
        blocks = (tiles - 1) // (_KEYS_A_BLOCK // self.height) + 1
        stride = (tiles + blocks - 1) // blocks * self.height  # Alike, since each prefetches for the next.
        chain, gathered_peaks = stride * _BLOCKS_A_CHAIN, [k.variable(peak.value) for peak in peaks]
        may_be_long = not dims.at_most(problem.keys, _KEYS_A_BLOCK * _BLOCKS_A_CHAIN)
        for start in k.loop(begin, end, chain):
            for top in k.loop(start, k.min(start + chain, end), stride):
                self.add_block(top, k.min(end - top, stride), end, peaks, totals)
            if may_be_long:
                with k.when(end - begin > chain):
                    self.gather_chain(start.eq(begin), start + chain >= end, gathered_peaks, peaks, totals)

        factors = [problem.normalizer(total.value) for total in totals]
        found = [k.variable(k.constant(0, float32, self.lanes)) for _ in self.columns]
        for row in k.loop(0, problem.value_features * width, width):
            for at, factor, mark in zip(self.columns, factors, found):
                (self.results + row).store(result := (self.results + row).load(at, self.lanes) * factor, at)
                mark.value = definition.with_marks_of(mark.value, result)
        for at, mark in zip(self.columns, found):
            marks.store(mark.value, at)
        destination = element(k, problem.output, self.batch, self.head, self.first), k.size(problem.output.strides[2])
        k.call(
            Transposer(float32, tile_pitch=None), self.results, width, problem.value_features, self.count, *destination
        )

    def add_block(self, top: Reg, keys: Reg, end: Reg, peaks: list[Variable], totals: list[Variable]) -> None:
        """Each block's sums start from zero, so that their rounding errors stay small."""
        old_peaks = [peak.value for peak in peaks]
        self.compute_scores(top, keys, peaks)
        new_peaks = [peak.value for peak in peaks]
        fading = list(map(weight, old_peaks, new_peaks))
        for total, factor, added in zip(totals, fading, self.weigh(keys, new_peaks)):
            total.value = self.k.multiply_add(total.value, factor, added)
        self.add_values(top, keys, fading, is_last=top + keys >= end)

    def gather_chain(
        self, is_first: Reg, is_last: Reg, gathered_peaks: list[Variable], peaks: list[Variable], totals: list[Variable]
    ) -> None:
        """Moves the results and the total weights into float64 sums. After the last chain, those come back."""
        k, features = self.k, self.problem.value_features
        for at, gathered_peak, peak, total in zip(self.columns, gathered_peaks, peaks, totals):
            fading = weight(gathered_peak.value, peak.value).to(float64)
            self.results.store(total.value, features * self.width + at)
            for place in k.loop(at, (features + 1) * self.width, self.width):
                earlier = k.select(is_first, 0, self.gathered.load(place, self.lanes))
                sums = k.multiply_add(earlier, fading, self.results.load(place, self.lanes).to(float64))
                self.gathered.store(sums, place)
                self.results.store(k.select(is_last, sums.to(float32), 0), place)
            gathered_peak.value, total.value = peak.value, self.results.load(features * self.width + at, self.lanes)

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

    def weigh(self, keys: Reg, peaks: list[Reg]) -> list[Reg]:
        """Turns the scores into weights, in the format's steps, and gives their totals."""
        k, depth = self.k, self.format.depth
        totals = [k.variable(k.constant(0, float32, self.lanes)) for _ in self.columns]
        for at in self.columns if depth > 1 else []:
            (self.scores + keys * self.width).store(k.constant(-math.inf, float32, self.lanes), at)
        for step in k.loop((keys + depth - 1) // depth):
            for at, peak, total in zip(self.columns, peaks, totals):
                scores = self.scores + step * (depth * self.width)
                shares = [weight(scores.load(term * self.width + at, self.lanes), peak) for term in range(depth)]
                (self.scores + step * self.width).store(reduce(weights_in_pairs, shares), at)
                total.value += reduce(Reg.__add__, shares)
        return [total.value for total in totals]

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
        k, problem = self.k, self.problem

        def entries(mask: View) -> Reg:
            first = element(k, mask, self.batch, self.head, self.first + at, top) + number * k.size(mask.strides[3])
            return strided(k, first, mask.strides[2], self.lanes, k.lanes_below(self.count - at, self.lanes))

        score = problem.score(k, product, entries)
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
            sums = Sums(k, self.format, [[k.constant(0, float32, self.lanes)] * len(self.columns)] * self.height)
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
            for number, tile in enumerate(sums.rows):
                for at, factor, added in zip(self.columns, fading, tile):
                    place = results + (number * self.width + at)
                    place.store(k.multiply_add(place.load(0, self.lanes), factor, added.value))
