"""Leaves out the keys that a mask hides from a whole block of queries, where that gives the same answer.

A low entry of a mask does not silence a key by itself: the product may be huge or NaN, the value may be infinite, or
the query may see nothing better. So the kernel first leaves such keys out, and then proves that their weights were 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from webnn.compiler.buffers import View
from webnn.compiler.dsl import Emitter, Index, Reg, Routine
from webnn.compiler.kernel import KernelEmitter
from webnn.compiler.kernels.attention.problem import Problem, higher
from webnn.compiler.kernels.site import element
from webnn.ir import DataType, dims
from webnn.ir.types import float32, int32

_LOW = -5000.0  # Exporters hide a key with -10,000 or less.
_UNDERFLOW = -110.0  # The exponential of less is 0 in float32.


def trim(begin: Reg, end: Reg, entries: Callable[[Reg], list[Reg]]) -> tuple[Reg, Reg, Reg]:
    """The range without the keys at either end whose `entries` are all low, and the highest of those entries."""
    k = begin.k
    low, high = k.variable(begin), k.variable(end)
    highest = k.variable(k.constant(-math.inf, float32, k.target.lanes(float32)))
    for bound, direction in (high, -1), (low, 1):
        for _ in k.loop(high.value - low.value):
            vectors = entries(bound.value + min(direction, 0))
            is_seen = k.constant(0, float32).ne(0)
            for vector in vectors:
                is_seen |= ~(vector < _LOW)
            k.leave_if(k.any(is_seen))
            for vector in vectors:
                highest.value = higher(vector, highest.value)
            bound.value += direction
    return low.value, high.value, k.reduce(higher, highest.value)


def largest_key(k: KernelEmitter, problem: Problem, batch: Reg, key_head: Reg, begin: Reg, end: Reg) -> Reg:
    """The largest magnitude in these keys. It is not finite if one of them, or of their values, is not."""
    key, value = (_largest(k, view, batch, key_head, begin, end - begin) for view in (problem.key, problem.value))
    return key + value * 0.0


def highest_score(k: KernelEmitter, problem: Problem, place: tuple[Reg, Reg, Reg], count: Reg, key: Reg) -> Reg:
    """A bound on the scores of `count` queries before the mask. It is not finite if a product may overflow."""
    query = k.abs(problem.scaled_query(_largest(k, problem.query, *place, count)))
    return query * key * (2.0 * problem.features) * abs(problem.scale)


def has_no_weight(score: Reg, peak: Reg) -> Reg:
    return score - peak < _UNDERFLOW


def _largest(k: KernelEmitter, view: View, batch: Reg, head: Reg, first: Reg, rows: Index) -> Reg:
    routine = Largest(dims.evaluate(view.shape[3], {}), view.buffer.dtype)
    return (
        k.call(routine, element(k, view, batch, head, first), k.size(view.strides[2]), rows).to(int32).bits_as(float32)
    )


@dataclass(frozen=True)
class Largest(Routine):
    """Takes (a matrix, its row stride, rows). Gives the float32 bits of the largest magnitude, or of a NaN."""

    columns: int
    dtype: DataType

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        address, stride, rows = arguments
        lanes = k.target.lanes(float32)
        largest = k.variable(k.constant(0, int32, lanes))
        for row in k.loop(rows):
            for at, mask in k.vector_loop(self.columns, lanes):
                vector = (k.pointer(address, self.dtype) + row * stride).load(at, lanes, mask)
                largest.value = k.max(largest.value, vector.to(float32).bits_as(int32) & 0x7FFFFFFF)
        k.ret(k.reduce(k.max, largest.value))
