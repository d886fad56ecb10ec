"""Measures what the processor can do at best. No kernel beats its operations over the rate, or bytes over bandwidth."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from webnn.backends import cpu
from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Reg
from webnn.compiler.isa import Target
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.formats import BfloatPairs, Bytes, Format, Shorts
from webnn.compiler.plan import Plan
from webnn.compiler.planning.assembler import assemble
from webnn.ir import Signature
from webnn.ir.types import int32

_CHAINS = 12  # More than latency times throughput, so that no instruction waits for another.
_STEPS = 1 << 12
_STREAMS = 4
_PIECE = 1 << 14
_SECONDS = 0.1
_WORD = 0x3F803F80  # Some processors move zeros faster than data.


@dataclass(frozen=True)
class _Multiply(Kernel):
    format: Format
    data: Buffer
    items: int = 512
    cost: int = 1 << 30

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        data, lanes = k.buffer(self.data).of(self.format.accumulator), k.target.lanes(int32)
        sums = [k.variable(data.load(chain, lanes)) for chain in range(_CHAINS)]
        factor = data.load(0, lanes)
        for _ in k.loop((end - begin) * _STEPS):
            for total in sums:
                total.value = self.format.multiply_add(k, total.value, factor, total.value)
        for number, total in enumerate(sums):
            k.scratch.of(total.dtype).store(total.value, number * lanes)

    @property
    def scratch_bytes(self) -> int:
        return 64 * _CHAINS


@dataclass(frozen=True)
class _Read(Kernel):
    data: Buffer
    items: int = 0
    cost: int = 1 << 30
    scratch_bytes: int = 64

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        lanes = k.target.lanes(int32)
        seen = k.variable(k.constant(0, int32, lanes))
        for at in k.loop(begin * _PIECE, end * _PIECE, lanes):
            for stream in range(_STREAMS):
                seen.value |= (k.buffer(self.data) + at).load(stream * self.items * _PIECE, lanes)
        k.scratch.of(int32).store(seen.value)


def _shortest_seconds(target: Target, threads: int, words: int, make: Callable[[Buffer], Kernel]) -> float:
    plan = Plan(target)
    plan.launch(make(plan.packed(int32, words, lambda room: room.fill(_WORD))))
    executable = cpu.start(assemble(plan, Signature({}, {})), threads)
    moments = [time.perf_counter()]
    while len(moments) < 5 or moments[-1] - moments[0] < _SECONDS:
        executable.run({})
        moments.append(time.perf_counter())
    return min(end - start for start, end in zip(moments, moments[1:]))


@cache
def multiply_adds_a_second(target: Target, threads: int, arithmetic: str) -> float:
    """`arithmetic` is one that a kernel reports: "float32", "bfloat16", "int16" or "int8"."""
    if arithmetic == "int8" and target.byte_pairs and not target.byte_dot:
        return 2 * multiply_adds_a_second(target, threads, "int16")  # If its int16 sums never had to be widened.
    integers = Bytes() if target.byte_dot else Shorts()
    format = {"float32": Format(), "bfloat16": BfloatPairs(), "int16": Shorts(), "int8": integers}[arithmetic]
    seconds = _shortest_seconds(target, threads, 64, lambda data: _Multiply(format, data))
    return _Multiply.items * _STEPS * _CHAINS * target.lanes(int32) * format.depth / seconds


@cache
def bytes_a_second(target: Target, threads: int, working_set: int) -> float:
    """For reading `working_set` bytes over and over."""
    items = max(working_set // (4 * _STREAMS * _PIECE), threads)
    words = items * _STREAMS * _PIECE
    return 4 * words / _shortest_seconds(target, threads, words, lambda data: _Read(data, items))
