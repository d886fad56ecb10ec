"""Attention with a query in each lane.

Scores and results are computed transposed. So the softmax needs no work across lanes, and keys and values are read
where they lie, a word at a time, without being packed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from webnn.backends.cpu.buffers import View
from webnn.backends.cpu.dsl import Emitter, Index, Pointer, Reg, Routine, Variable
from webnn.backends.cpu.kernel import Kernel, KernelEmitter
from webnn.backends.cpu.loops.vectors import transposed
from webnn.backends.cpu.runtime.memory import CACHE_LINE
from webnn.backends.cpu.templates.attention.problem import Problem, higher, normalizer, strided, weight
from webnn.backends.cpu.templates.formats import Format
from webnn.backends.cpu.templates.site import element
from webnn.backends.cpu.templates.tile import Sums
from webnn.ir import Dim, dims
from webnn.ir.types import float32, int32

_KEYS_A_BLOCK = 96
_MANY = 256


@dataclass(frozen=True)
class _Transpose(Routine):
    """Of a matrix of `rows` by `columns`. With `pad`, the last row repeats to fill whole vectors of the result."""

    pad: bool

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return "float32", self.problem.multiply_adds

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        source, source_stride, rows, columns, destination, destination_stride = arguments
        lanes = k.target.lanes(float32)
        square = k.stack(float32, lanes * lanes)
        for top in k.loop(0, rows, lanes):
            for left in k.loop(0, columns, lanes):
                starts = [
                    k.pointer(source, float32) + k.min(top + row, rows - 1) * source_stride for row in range(lanes)
                ]
                vectors = [start.load(left, lanes, k.lanes_below(columns - left, lanes)) for start in starts]
                for number, vector in enumerate(transposed(vectors)):
                    square.store(vector, number * lanes)
                for column in k.loop(k.min(columns - left, lanes)):
                    at = k.pointer(destination, float32) + (left + column) * destination_stride
                    at.store(
                        square.load(column * lanes, lanes), top, None if self.pad else k.lanes_below(rows - top, lanes)
                    )


@dataclass(frozen=True)
class ManyQueries(Kernel):
    """An item is a block of one head's queries."""

    problem: Problem
    mask: View | None
    registers: int
    threads: int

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
        """Runs of blocks. With one for each thread, it keeps the rows that it has in the products before and after."""
        return 1 if self.problem.causal else dims.minimum(self.blocks, self.threads)

    @property
    def items(self) -> Dim:
        return self.problem.query.shape[0] * self.problem.heads * self.blocks

    @property
    def cost(self) -> Dim:
        return self.problem.cost

    @property
    def scratch_bytes(self) -> Dim:
        return 4 * self.width * (self.problem.features + _KEYS_A_BLOCK + self.problem.value_features + self.height)

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        problem = self.problem
        blocks, segments = k.size(self.blocks), k.size(self.segments)
        for item in k.loop(begin, end):
            batch, within = item // (blocks * problem.heads), item % (blocks * problem.heads)
            segment = ((within // problem.heads + 1) * segments - 1) // blocks
            low, high = (bound * blocks // segments for bound in (segment, segment + 1))
            place = within - low * problem.heads
            head, first = place // (high - low), (low + place % (high - low)) * self.width
            count = k.min(k.size(problem.queries) - first, self.width)
            may_be_short = not dims.at_most(_MANY, problem.queries)
            for is_short in k.branches(
                may_be_short and (dims.at_most(problem.queries, problem.lanes) or count <= problem.lanes)
            ):
                _Block(self, k, batch, head, first, count, 1 if is_short else self.vectors).emit()


class _Block:
    def __init__(
        self, kernel: ManyQueries, k: KernelEmitter, batch: Reg, head: Reg, first: Reg, count: Reg, vectors: int
    ):
        self.problem, self.mask, self.height, self.k = kernel.problem, kernel.mask, kernel.height, k
        self.batch, self.head, self.first, self.count = batch, head, first, count
        self.lanes = self.problem.lanes
        self.width = vectors * self.lanes
        self.columns = range(0, self.width, self.lanes)
        self.queries = k.scratch.of(float32)  # [feature, query]
        self.scores = self.queries + self.problem.features * self.width  # [key, query]
        self.results = self.scores + _KEYS_A_BLOCK * self.width  # [feature, query]

    def row_of(self, view: View, key: Index) -> Pointer:
        return element(self.k, view, self.batch, self.head // self.problem.group, key)

    def emit(self) -> None:
        k, problem, width = self.k, self.problem, self.width
        for at in k.loop(0, problem.features * width, self.lanes):
            self.queries.store(k.constant(0, float32, self.lanes), at)
        for at in k.loop(0, (problem.value_features + self.height) * width, self.lanes):
            self.results.store(k.constant(0, float32, self.lanes), at)
        source = element(k, problem.query, self.batch, self.head, self.first), k.size(problem.query.strides[2])
        k.call(_Transpose(pad=True), *source, self.count, problem.features, self.queries, width)

        peaks, totals = (
            [k.variable(start.spread(self.lanes)) for _ in self.columns] for start in problem.start(k, self.head)
        )
        begin, end = problem.visible(k, self.batch, self.first, self.first + self.count - 1)
        for top in k.loop(begin, end, _KEYS_A_BLOCK):
            keys = k.min(end - top, _KEYS_A_BLOCK)
            old_peaks = [peak.value for peak in peaks]
            self.compute_scores(top, keys, peaks)
            new_peaks = [peak.value for peak in peaks]
            fading = list(map(weight, old_peaks, new_peaks))
            for total, factor in zip(totals, fading):
                total.value *= factor
            for key in k.loop(keys):
                for at, peak, total in zip(self.columns, new_peaks, totals):
                    share = weight((self.scores + key * width).load(at, self.lanes), peak)
                    (self.scores + key * width).store(share, at)
                    total.value += share
            self.add_values(top, keys, fading)

        factors = [normalizer(total.value) for total in totals]
        for row in k.loop(0, problem.value_features * width, width):
            for at, factor in zip(self.columns, factors):
                (self.results + row).store((self.results + row).load(at, self.lanes) * factor, at)
        destination = element(k, problem.output, self.batch, self.head, self.first), k.size(problem.output.strides[2])
        k.call(_Transpose(pad=False), self.results, width, problem.value_features, self.count, *destination)

    def compute_scores(self, top: Reg, keys: Reg, peaks: list[Variable]) -> None:
        k, problem = self.k, self.problem
        for row in k.loop(0, keys, self.height):
            if not dims.at_most(problem.keys, _KEYS_A_BLOCK):
                self.prefetch(top + row)
            places = [top + k.min(row + number, keys - 1) for number in range(self.height)]
            sums = Sums(k, Format(), [[k.constant(0, float32, self.lanes)] * len(self.columns)] * self.height)
            for feature in k.loop(problem.features):
                sums.add(
                    [self.row_of(problem.key, key) + feature for key in places], self.queries + feature * self.width
                )
            for number, (key, products) in enumerate(zip(places, sums.rows)):
                for at, product, peak in zip(self.columns, products, peaks):
                    score = self.score(product.value, key, at)
                    peak.value = higher(score, peak.value)
                    (self.scores + row * self.width).store(score, number * self.width + at)

    def prefetch(self, key: Reg) -> None:
        """Rows of one head lie far apart, which the processor's own prefetcher does not follow."""
        for number in self.k.loop(self.height):
            for view, ahead in (self.problem.key, 2 * self.height), (self.problem.value, 0):
                for feature in range(0, min(dims.evaluate(view.shape[3], {}), 256), CACHE_LINE // 4):
                    self.row_of(view, key + number + ahead).prefetch(feature, level=2)

    def score(self, product: Reg, key: Reg, at: int) -> Reg:
        k, problem, bias = self.k, self.problem, None
        if self.mask:
            first = element(k, self.mask, self.batch, self.head, self.first + at, key)
            bias = strided(k, first, self.mask.strides[2], self.lanes, k.lanes_below(self.count - at, self.lanes))
        score = problem.score(k, product, bias)
        behind = key - problem.position(k, self.batch, self.first)
        queries = k.vector(range(at, at + self.lanes), int32)
        if problem.causal:
            score = k.select(queries >= k.max(behind, 0).to(int32), score, -math.inf)
        if problem.window is not None:
            score = k.select(
                queries <= k.min(behind + min(problem.window, 2**40), self.width).to(int32), score, -math.inf
            )
        return score

    def add_values(self, top: Reg, keys: Reg, fading: list[Reg]) -> None:
        k, features = self.k, self.problem.value_features
        for row in k.loop(0, features, self.height):
            results = self.results + row * self.width
            initial = [
                [
                    results.load(number * self.width + at, self.lanes) * factor
                    for at, factor in zip(self.columns, fading)
                ]
                for number in range(self.height)
            ]
            sums = Sums(k, Format(), initial)
            offsets = [
                k.min(number, features - 1 - row) if features % self.height else number for number in range(self.height)
            ]
            for key in k.loop(keys):
                words = self.row_of(self.problem.value, top) + row + key * k.size(self.problem.value.strides[2])
                sums.add([words + offset for offset in offsets], self.scores + key * self.width)
            sums.store(results, self.width)
