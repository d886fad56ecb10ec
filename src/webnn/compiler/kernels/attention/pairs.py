"""Operands as words of two bfloat16 values, which are the two terms that one step of `BfloatPairs` adds."""

from __future__ import annotations

from dataclasses import dataclass, replace

from webnn.compiler.buffers import View
from webnn.compiler.dsl import Reg
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.attention.problem import Problem
from webnn.compiler.kernels.site import element
from webnn.compiler.plan import Plan
from webnn.ir import Dim, dims
from webnn.ir.types import bfloat16, float32, uint16, uint32
from webnn.ops.axiswise import with_size

_KEYS, _FEATURES = 2, 3


def can_pair(problem: Problem) -> bool:
    """Keys must be read from an even position on, and all of them must hold numbers."""
    return problem.features % 2 == 0 and problem.window is None and problem.key_counts is None


def in_pairs(plan: Plan, problem: Problem) -> Problem:
    def paired(source: View, axis: int) -> View:
        shape = with_size(source.shape, axis, dims.ceildiv(source.shape[axis], 2))
        words = plan.allocate(float32, dims.product(shape)).view(shape)
        plan.launch(Pair(source, axis, words))
        return words

    query, key = paired(problem.query, _FEATURES), paired(problem.key, _FEATURES)
    scale = problem.scale * problem.query_scale
    return replace(problem, query=query, key=key, value=paired(problem.value, _KEYS), scale=scale, query_scale=1.0)


def weights_in_pairs(low: Reg, high: Reg) -> Reg:
    """A quicker rounding, for numbers in [0, 1]."""
    low, high = (weight.bits_as(uint32) + 0x8000 for weight in (low, high))
    return (low >> 16 | high & 0xFFFF0000).bits_as(float32)


@dataclass(frozen=True)
class Pair(Kernel):
    """Pairs neighbouring keys, or the two halves of the features. An item is a row of words."""

    method = "packing as bfloat16"

    source: View
    axis: int
    words: View

    @property
    def items(self) -> Dim:
        return dims.product(self.words.shape[:3])

    @property
    def cost(self) -> Dim:
        return dims.product(self.words.shape) // 2

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        _, heads, rows, features = map(k.size, self.words.shape)
        lanes = k.target.lanes(float32)
        for item in k.loop(begin, end):
            batch, head, row = item // heads // rows, item % heads, item // heads % rows
            if self.axis == _KEYS:  # An odd last key is repeated, with a weight of 0.
                keys = row * 2, k.min(row * 2 + 1, k.size(self.source.shape[_KEYS]) - 1)
                halves = [element(k, self.source, batch, head, key) for key in keys]
            else:
                halves = [element(k, self.source, batch, head, row) + start for start in (0, features)]
            for at, mask in k.vector_loop(features, lanes):
                low, high = (half.load(at, lanes, mask).to(bfloat16).bits_as(uint16).to(uint32) for half in halves)
                element(k, self.words, batch, head, row).store((low | high << 16).bits_as(float32), at, mask)
