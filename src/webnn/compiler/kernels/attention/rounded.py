"""Attention for `precision="int16"`, whose operands are levels times a step.

Each query, key and value has its own step, so none coarsens a result that does not read it. A value's step lies along
the sum, so it moves into the weights, which then get a step for each query and block of keys. A row that cannot be
rounded has a step of NaN, which sends the queries that meet it to the definition.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.isa import Target
from webnn.compiler.kernel import KernelEmitter
from webnn.compiler.kernels.attention.many_queries import Block, ManyQueries
from webnn.compiler.kernels.attention.problem import Problem, higher
from webnn.compiler.kernels.attention.tiles import MOST_ROWS
from webnn.compiler.kernels.formats import ROUNDER
from webnn.compiler.kernels.site import element
from webnn.ir import Declined, Dim, dims
from webnn.ir.types import float32, int16, int32

_PEAK = 32_760
_NORM = 46_300
"""Of a query's or a key's levels. Rounding adds at most 16, and the square of that bounds their product."""
_VALUE_PEAK, _WEIGHT_SUM = 16_380, 130_900
"""Rounding adds half a level to each weight of a block, and the product of the two still fits in int32."""
_SAFE_PEAKS = 1e-12, 1e16
"""Within these, float32 holds a row's sum of squares, and the product of two steps."""
_LEAST_STEP = 1e-35


def spare_length(problem: Problem, target: Target) -> Dim | Declined:
    """A size that is 0 unless the sequences are long enough for int16 to be faster."""
    features, length = target.tuning.features_worth_rounding, target.tuning.length_worth_rounding
    if min(problem.features, problem.value_features) < features:
        return Declined(f"its heads have fewer than {features} features")
    shorter = dims.minimum(problem.queries, problem.keys)
    if problem.window is not None:
        shorter = dims.minimum(shorter, min(problem.window, length))
    if dims.at_most(shorter, length - 1):
        return Declined(f"it has fewer than {length} queries, or keys in view")
    return dims.maximum(shorter - (length - 1), 0)


@dataclass(frozen=True)
class ManyRoundedQueries(ManyQueries):
    """After the usual scratch come the steps: of queries and of their weights, and then of keys and of values."""

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return "int16", self.problem.products * (self.problem.features + self.problem.value_features)

    @property
    def scratch_bytes(self) -> Dim:
        return super().scratch_bytes + 8 * (self.pitch + self.problem.keys + MOST_ROWS)

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        for item in k.loop(begin, end):
            _RoundedBlock(self, k, item).emit()


class _RoundedBlock(Block):
    def __init__(self, kernel: ManyQueries, k: KernelEmitter, item: Reg):
        super().__init__(kernel, k, item)
        self.key_words, self.keys_a_value_row = dims.ceildiv(self.problem.features, 2), 1
        self.query_steps = k.scratch.of(float32) + k.size(kernel.offsets[-1])
        self.weight_steps = self.query_steps + self.pitch
        self.key_steps = self.weight_steps + self.pitch
        self.value_steps = self.key_steps + k.size(self.problem.keys + MOST_ROWS)

    def copy_keys(self, begin: Reg, end: Reg) -> None:
        k, problem, lanes = self.k, self.problem, self.lanes
        for key in k.loop(begin // 2 * 2, end):
            row = element(k, problem.key, self.batch, self.key_head, key)
            vectors = [self.load(row, at, problem.features) for at in range(0, problem.features, lanes)]
            squares = k.reduce(Reg.__add__, reduce(Reg.__add__, (vector * vector for vector in vectors)))
            self.key_steps[key] = step = _step_by_norm(squares, _peak(vectors))
            levels, factor = (self.scratch.keys + key * self.key_words).of(int16), 1 / step
            for number, vector in enumerate(vectors):  # The next row overwrites any excess.
                levels.store(_levels(vector, factor).to(int16), number * lanes)

    def copy_values(self, begin: Reg, end: Reg) -> None:
        k, problem, panel = self.k, self.problem, self.kernel.panel
        columns = range(0, self.features, self.lanes)
        for pair in k.loop(begin // 2, (k.max(end, 0) + 1) // 2):
            halves = []
            for key in pair * 2, pair * 2 + 1:  # An odd last key is repeated, with a weight of 0.
                row = element(k, problem.value, self.batch, self.key_head, k.min(key, end - 1))
                vectors = [self.load(row, at, problem.value_features) for at in columns]
                peak = _peak(vectors)
                self.value_steps[key] = step = _if_safe(peak * (1 / _VALUE_PEAK), peak)
                halves.append([_levels(vector, 1 / step) for vector in vectors])
            for at, low, high in zip(columns, *halves):
                self.panel_of_values(at - at % panel, pair).store(_word(low, high), at % panel)

    def transpose_queries(self) -> None:
        super().transpose_queries()
        k, lanes, rows = self.k, self.lanes, self.problem.features
        for at in k.loop(0, self.count, lanes):
            queries = self.scratch.queries + at
            squares, peak = k.variable(k.constant(0, float32, lanes)), k.variable(k.constant(0, int32, lanes))
            for row in k.loop(rows):
                vector = queries.load(row * self.pitch, lanes)
                squares.value = k.multiply_add(vector, vector, squares.value)
                peak.value = k.max(peak.value, _magnitude_bits(vector))
            self.query_steps.store(step := _step_by_norm(squares.value, peak.value.bits_as(float32)), at)
            queries.store(k.constant(0, float32, lanes), rows * self.pitch)
            self.round_columns(queries, rows, step)

    def round_columns(self, matrix: Pointer, rows: Index, step: Reg) -> None:
        """In place, so that each two rows of floats become one of words."""
        factor = 1 / step
        for pair in self.k.loop((rows + 1) // 2):
            first = matrix + pair * (2 * self.pitch)
            low, high = (_levels(first.load(at, self.lanes), factor) for at in (0, self.pitch))
            matrix.store(_word(low, high), pair * self.pitch)

    def products(self, sums: list[Reg], key: Reg, at: Reg) -> list[Reg]:
        step, lanes, steps = self.key_steps[key], self.lanes, self.query_steps + at
        return [total.to(float32) * step * steps.load(number * lanes, lanes) for number, total in enumerate(sums)]

    def store_weights(self, top: Reg, keys: Reg, at: Reg, peak: Reg) -> Reg:
        k, scores = self.k, self.scratch.scores + at
        total, size, largest = (k.variable(k.constant(0, float32, self.lanes)) for _ in range(3))
        for row in k.loop(0, keys, 2):
            shares = self.two_weights(scores, row, peak)
            low, high = (share * (self.value_steps + top + row)[number] for number, share in enumerate(shares))
            (scores + row * self.pitch).store(low)
            (scores + row * self.pitch).store(high, self.pitch)
            total.value += reduce(Reg.__add__, shares)
            size.value += low + high
            largest.value = higher(higher(low, high), largest.value)
        least = higher(largest.value * (1 / _PEAK), k.constant(_LEAST_STEP, float32, self.lanes))
        self.weight_steps.store(step := higher(least, size.value * (1 / _WEIGHT_SUM)), at)  # A NaN stays.
        self.round_columns(scores, keys, step)
        return total.value

    def weighted_values(self, sums: list[Reg], query: Reg) -> list[Reg]:
        step = self.weight_steps[query]
        return [total.to(float32) * step for total in sums]


def _magnitude_bits(vector: Reg) -> Reg:
    """They are in the order of the magnitudes, with NaN on top."""
    return vector.bits_as(int32) & 0x7FFFFFFF


def _peak(vectors: list[Reg]) -> Reg:
    k = vectors[0].k
    return k.reduce(k.max, reduce(k.max, map(_magnitude_bits, vectors))).bits_as(float32)


def _if_safe(step: Reg, peak: Reg) -> Reg:
    least, most = _SAFE_PEAKS
    return step.k.select(((peak > least) & (peak < most)) | peak.eq(0), step, math.nan)


def _step_by_norm(squares: Reg, peak: Reg) -> Reg:
    return _if_safe(higher(peak.k.function("sqrt", squares) * (1 / _NORM), peak * (1 / _PEAK)), peak)


def _levels(vector: Reg, factor: Reg) -> Reg:
    """In the low half of each word. They mean nothing if the step is 0 or NaN, but then they do not matter."""
    return vector.k.multiply_add(vector, factor, ROUNDER).bits_as(int32)


def _word(low: Reg, high: Reg) -> Reg:
    return (low & 0xFFFF | high << 16).bits_as(float32)
