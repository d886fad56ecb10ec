"""Attention for a step of generation: vectors run along features, and threads split the keys."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.isa import Target
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.attention import definition
from webnn.compiler.kernels.attention.masks import KEY, Mask
from webnn.compiler.kernels.attention.problem import Problem, higher, prefetch_row, weight
from webnn.compiler.kernels.cache_rows import ROWS_A_CHUNK, ExtendCache, chunks_of
from webnn.compiler.kernels.site import element
from webnn.ir import Dim, dims
from webnn.ir.types import float32, float64

_VECTORS_AT_ONCE = 4


def _partial(
    k: KernelEmitter, problem: Problem, partials: Buffer, batch: Reg, head: Reg, query: Reg, chunk: Reg
) -> Pointer:
    """One query's result over one chunk of keys: the peak score, the total weight, then the weighted values."""
    row = (batch * problem.heads + head) * k.size(problem.queries) + query
    return k.buffer(partials) + (row * k.size(chunks_of(problem.key)) + chunk) * (problem.value_features + 2)


class _Rows(NamedTuple):
    """A chunk of keys or values."""

    view: View
    first: Pointer
    stride: Index
    length: Reg

    def prefetch(self, number: Reg) -> None:
        prefetch_row(self.view, self.first + number.k.min(number, self.length - 1) * self.stride)


@dataclass(frozen=True)
class FewQueries(Kernel):
    """An item is a chunk of one head's keys, which is read from memory once for all the queries that share it."""

    method = "few queries"

    problem: Problem
    partials: Buffer
    target: Target
    copies: tuple[ExtendCache, ...]
    """Those that make the keys and the values. An item copies its own chunk, which it then finds in the L1 cache."""

    @staticmethod
    def partials_size(problem: Problem) -> Dim:
        return dims.product(problem.query.shape[:3]) * chunks_of(problem.key) * (problem.value_features + 2)

    @property
    def items(self) -> Dim:
        return dims.product(self.problem.key.shape[:2]) * chunks_of(self.problem.key)

    @property
    def cost(self) -> Dim:
        """The cache comes from memory, since all the weights have passed since it was last read."""
        key, value = self.problem.key, self.problem.value
        cache_bytes = dims.total(dims.product(view.shape) * view.buffer.dtype.itemsize for view in (key, value))
        waiting = cache_bytes // self.target.tuning.weight_bytes_a_cycle
        return dims.maximum(self.problem.cost // 2, waiting) + dims.total(copy.cost for copy in self.copies)

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return "float32", self.problem.products * (self.problem.features + self.problem.value_features)

    @property
    def together(self) -> int:
        """How many heads share each load of a key or a value."""
        most = self.target.registers // (2 * _VECTORS_AT_ONCE)
        return max(n for n in range(1, most + 1) if self.problem.group % n == 0)

    @property
    def scratch_bytes(self) -> Dim:
        return 4 * self.together * ROWS_A_CHUNK * (1 + self.problem.lanes)

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        problem, together = self.problem, self.together
        weights, products = k.scratch.of(float32), k.scratch.of(float32) + together * ROWS_A_CHUNK
        for item in k.loop(begin, end):
            batch, key_head, chunk = self._place(k, item)
            next_keys, next_values = (self._rows(k, view, item + 1) for view in (problem.key, problem.value))
            with k.when(k.has_prepared_nothing()), k.unless_prepared(0):  # No item came before to fetch this one.
                for view in problem.key, problem.value:
                    own = self._rows(k, view, item)
                    for number in k.loop(own.length):
                        own.prefetch(number)
            for copy in self.copies:
                copy.write_chunk(k, batch, key_head, chunk)
            for query in k.loop(k.size(problem.queries)):
                first, last = problem.visible(k, batch, query, query)
                first = k.max(first, chunk * ROWS_A_CHUNK)
                count = k.min(last, (chunk + 1) * ROWS_A_CHUNK) - first
                keys, values = (element(k, view, batch, key_head, first) for view in (problem.key, problem.value))
                for head in k.loop(key_head * problem.group, (key_head + 1) * problem.group, together):
                    queries = [element(k, problem.query, batch, head + number, query) for number in range(together)]
                    self._multiply(k, queries, keys, next_keys, count, products)
                    for number in k.loop(together):
                        row = products + number * (ROWS_A_CHUNK * problem.lanes), weights + number * ROWS_A_CHUNK
                        partial = _partial(k, problem, self.partials, batch, head + number, query, chunk)
                        partial[0], partial[1] = self._weigh(k, *row, count, (batch, head + number, query), first)
                    results = [
                        _partial(k, problem, self.partials, batch, head + n, query, chunk) for n in range(together)
                    ]
                    self._add_values(k, values, next_values, count, weights, [partial + 2 for partial in results])

    def _place(self, k: KernelEmitter, item: Reg) -> tuple[Reg, Reg, Reg]:
        """A batch entry, a head of the keys and a chunk."""
        chunks, key_heads = k.size(chunks_of(self.problem.key)), self.problem.heads // self.problem.group
        return item // chunks // key_heads, item // chunks % key_heads, item % chunks

    def _rows(self, k: KernelEmitter, view: View, item: Reg) -> _Rows:
        batch, key_head, chunk = self._place(k, item)
        top = chunk * ROWS_A_CHUNK
        count = k.min(k.size(self.problem.keys) - top, ROWS_A_CHUNK)
        return _Rows(view, element(k, view, batch, key_head, top), k.size(view.strides[2]), count)

    def _multiply(
        self, k: KernelEmitter, queries: list[Pointer], keys: Pointer, upcoming: _Rows, count: Reg, products: Pointer
    ) -> None:
        """Leaves a vector for each query and key, whose lanes add up to their product."""
        problem, lanes = self.problem, self.problem.lanes
        vectors = list(_vectors(k, 0, problem.features, lanes))
        factors = [[problem.scaled_query(query.load(at, lanes, mask)) for at, mask in vectors] for query in queries]
        key_stride = k.size(problem.key.strides[2])
        for number in k.loop(count):
            upcoming.prefetch(number)
            key = [(keys + number * key_stride).load(at, lanes, mask).to(float32) for at, mask in vectors]
            for position, query in enumerate(factors):
                product = key[0] * query[0]
                for a, b in zip(key[1:], query[1:]):
                    product = k.multiply_add(a, b, product)
                (products + number * lanes).store(product, position * ROWS_A_CHUNK * lanes)

    def _weigh(
        self, k: KernelEmitter, products: Pointer, weights: Pointer, count: Reg, place: tuple[Reg, Reg, Reg], first: Reg
    ) -> tuple[Reg, Reg]:
        """Turns one query's products into weights, and gives the peak score and the total weight."""
        problem, lanes = self.problem, self.problem.lanes
        peaks = k.variable(k.constant(-math.inf, float32, lanes))
        for at in k.loop(0, count, lanes):
            valid = k.lanes_below(count - at, lanes)
            entries = functools.partial(Mask.read, k=k, place=(*place, first + at), along=KEY, valid=valid)
            sums = _lane_sums([(products + at * lanes).load(number * lanes, lanes) for number in range(lanes)])
            weights.store(scores := k.select(valid, problem.score(k, sums, entries), -math.inf), at)
            peaks.value = higher(scores, peaks.value)
        peak, totals = k.reduce(higher, peaks.value), k.variable(k.constant(0, float32, lanes))
        for at in k.loop(0, count, lanes):
            weights.store(shares := weight(weights.load(at, lanes), peak), at)
            totals.value += shares
        return peak, k.reduce(Reg.__add__, totals.value)

    def _add_values(
        self, k: KernelEmitter, values: Pointer, upcoming: _Rows, count: Reg, weights: Pointer, results: list[Pointer]
    ) -> None:
        problem, lanes = self.problem, self.problem.lanes
        for start in range(0, problem.value_features, _VECTORS_AT_ONCE * lanes):
            vectors = list(_vectors(k, start, min(start + _VECTORS_AT_ONCE * lanes, problem.value_features), lanes))
            sums = [[k.variable(k.constant(0, float32, lanes)) for _ in vectors] for _ in results]
            for key in k.loop(count):
                if start == 0:
                    upcoming.prefetch(key)
                first = values + key * k.size(problem.value.strides[2])
                row = [first.load(at, lanes, mask).to(float32) for at, mask in vectors]
                for number, totals in enumerate(sums):
                    share = (weights + key)[number * ROWS_A_CHUNK]
                    for total, vector in zip(totals, row):
                        total.value = k.multiply_add(share, vector, total.value)
            for result, totals in zip(results, sums):
                for total, (at, mask) in zip(totals, vectors):
                    result.store(total.value, at, mask)


def _lane_sums(vectors: list[Reg]) -> Reg:
    """Lane i of the result is the sum of the lanes of vectors[i]."""
    evens, odds = (range(start, 2 * vectors[0].lanes, 2) for start in (0, 1))
    while len(vectors) > 1:
        vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors[0]


def _vectors(k: KernelEmitter, start: int, end: int, lanes: int) -> Iterable[tuple[Index, Reg | None]]:
    return ((at, None if at + lanes <= end else k.lanes_below(end - at, lanes)) for at in range(start, end, lanes))


@dataclass(frozen=True)
class Combine(Kernel):
    """Merges each query's chunks, in float64 since there may be any number of them."""

    method = "merging chunks"

    problem: Problem
    partials: Buffer

    @property
    def items(self) -> Dim:
        return dims.product(self.problem.query.shape[:3])

    @property
    def cost(self) -> Dim:
        return self.items * (chunks_of(self.problem.key) + 1) * (self.problem.value_features // 8 + 20)

    @property
    def scratch_bytes(self) -> Dim:
        return definition.scratch_bytes(self.problem)  # Which also holds a factor for each chunk.

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        problem, lanes, factors = self.problem, self.problem.lanes, k.scratch.of(float32)
        queries, chunks = k.size(problem.queries), k.size(chunks_of(problem.key))
        for item in k.loop(begin, end):
            place = item // queries // problem.heads, item // queries % problem.heads, item % queries
            sink, _ = problem.start(k, place[1])
            peak = k.variable(sink)
            for chunk in k.loop(chunks):
                peak.value = higher(_partial(k, problem, self.partials, *place, chunk)[0], peak.value)
            total = k.variable(weight(sink, peak.value).to(float64) if problem.sinks else k.constant(0, float64))
            for chunk in k.loop(chunks):
                partial = _partial(k, problem, self.partials, *place, chunk)
                factors[chunk] = factor = weight(partial[0], peak.value)
                total.value += (partial[1] * factor).to(float64)
            scale, marks = problem.normalizer(total.value), k.variable(k.constant(0, float32, lanes))
            for at, mask in k.vector_loop(problem.value_features, lanes):
                sums = k.variable(k.constant(0, float64, lanes))
                for chunk in k.loop(chunks):
                    values = _partial(k, problem, self.partials, *place, chunk).load(at + 2, lanes, mask)
                    sums.value += (values * factors[chunk]).to(float64)
                element(k, problem.output, *place).store(result := (sums.value * scale).to(float32), at, mask)
                marks.value = definition.with_marks_of(marks.value, result)
            with k.when(k.any(marks.value.ne(0))):
                definition.recompute(k, problem, *place)
