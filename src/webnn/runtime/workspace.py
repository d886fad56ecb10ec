"""The state of one dispatch at a time, and Python's share of the step machine."""

from __future__ import annotations

import builtins
import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from webnn import errors, stopping
from webnn.ir import Array, DataType
from webnn.runtime.binding import Machine, Shared
from webnn.runtime.memory import (
    LEAST_RETURNED,
    Block,
    Recycler,
    aligned_bytes,
    guarded_bytes,
    returnable_bytes,
    wants_guard_pages,
)
from webnn.runtime.pool import Job
from webnn.runtime.program import EMPTY_SLOT, Fixed, Op, OutputAllocator, Program, Slot

SECONDS_A_ROUND = 0.5
"""How often the janitor looks at a large workspace."""


class ReleaseRequest(NamedTuple):
    since: float
    """What no run has needed since this time is to go."""
    made_at: float
    """Within a round of the start of the run that was under way."""


class Workspace:
    def __init__(
        self, program: Program, first_registers: Array, machine: Machine, on_growth: Callable[[], None]
    ) -> None:
        self._signature = program.signature
        self.registers = registers = first_registers.copy()
        self.release_request: ReleaseRequest | None = None
        """For the thread that has the workspace to grant, when its run ends."""
        guarded = wants_guard_pages()
        self._slots = _Slots(program, registers, guarded, on_growth)
        self._recyclers: list[Recycler] = []
        self._objects = dict(program.objects)  # Registers do not keep them alive.
        for register, item in program.objects.items():
            if isinstance(item, OutputAllocator):
                self._recyclers.append(Recycler(on_growth))
                self._objects[register] = _guarded_array if guarded else self._recyclers[-1]
            elif isinstance(item, DataType):
                self._objects[register] = item.numpy
            registers[register] = id(self._objects[register])
        self._shared = {
            Shared.RESULTS: dict.fromkeys(program.signature.outputs),
            Shared.DTYPE_NAME: "dtype",
            Shared.NONE: None,
            Shared.EMPTY: _guarded_array if guarded else np.empty,
            Shared.GROW: self._slots.grow,
            Shared.REPORT: partial(report, program, registers),
            Shared.CURRENT_STOP: stopping.CURRENT.get,
            Shared.CHECK_IN: machine.check_in,
        }
        self._host = np.empty(len(Shared), np.int64)
        self._host[list(self._shared)] = list(map(id, self._shared.values()))
        self._host[Shared.USUAL_PATIENCE] = machine.usual_patience
        self._job = aligned_bytes(8 * (Job.ARGUMENTS + 1 + program.most_arguments))
        registers[Fixed.HOST], registers[Fixed.JOB] = self._host.ctypes.data, self._job.ctypes.data
        self.dispatch: Callable[[Mapping[str, Any]], dict[str, Array] | None]
        self.dispatch = machine.dispatcher(registers.ctypes.data)

    def bytes_kept(self) -> int:
        return sum(len(block.memory) for block in self._blocks() if len(block.memory) >= LEAST_RETURNED)

    def _blocks(self) -> list[Block]:
        return [*self._slots.blocks.values(), *(block for recycler in self._recyclers for block in recycler.blocks)]

    def survey(self) -> list[Block]:
        """All that it keeps, each with the time of its last use brought up to date. Any thread may ask, at any time."""
        self._slots.survey()
        return self._blocks()

    def release(self, since: float) -> None:
        """Gives back the large blocks that no run has needed since that time. No run may be under way."""
        self.release_request = None
        self._slots.release(since)
        for recycler in self._recyclers:
            recycler.release(since)

    def grant(self, request: ReleaseRequest) -> None:
        """A run takes its blocks as it starts, but needs them to its end: they do not age while it lasts."""
        duration = time.monotonic() - request.made_at
        for block in self._blocks():
            if block.last_needed >= request.made_at - SECONDS_A_ROUND:
                block.last_needed = min(block.last_needed + duration, request.made_at + duration)
        self.release(request.since)

    def convert_and_dispatch(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """For inputs that the machine turned down: says what is wrong with them, or makes them fit."""
        results = self.dispatch(self._signature.bind(feeds)[0])
        assert results is not None, "the machine turned down inputs that fit the signature"
        return results


def _guarded_array(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    return guarded_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def _current_instruction(program: Program, registers: Array) -> tuple[int, list[int]]:
    position = registers[Fixed.POSITION]
    opcode, _, *operands = program.instructions[position : position + program.instructions[position + 1]].tolist()
    return opcode, operands


def report(program: Program, registers: Array) -> NoReturn:
    """Raises the error of the instruction that the machine stopped at."""
    opcode, operands = _current_instruction(program, registers)
    if opcode == Op.REQUIRE:
        error, message = program.complaints[operands[1]]
        raise getattr(errors if hasattr(errors, error) else builtins, error)(message.format(*registers[operands[2:]]))
    if opcode == Op.LAUNCH and not registers[Fixed.FAULT]:
        raise errors.OperationError("a signal handler forked during this run, which only the parent can finish")
    if opcode == Op.LAUNCH:
        from webnn.ops.indexing import IndexRule, bad_index_message

        number, index, size = registers[Fixed.FAULT_SITE : Fixed.FAULT_SIZE + 1].tolist()
        node, rule = program.sites[number]
        raise errors.BadIndexError(bad_index_message(node, index, size, IndexRule(rule)))
    raise errors.OperationError("with these inputs, the size of a tensor does not fit in 64 bits")


class _Slots:
    """Owns the memory that the slots' registers point to."""

    def __init__(self, program: Program, registers: Array, guarded: bool, on_growth: Callable[[], None]) -> None:
        self._program, self._registers, self._guarded, self._on_growth = program, registers, guarded, on_growth
        self.blocks: dict[int, Block] = {}  # By address, since slots swap their blocks.

    def grow(self) -> None:
        _, (slot, wanted, keep) = _current_instruction(self._program, self._registers)
        count, (address, capacity) = int(self._registers[wanted]), self._registers[slot : slot + Slot.PEAK].tolist()
        memory = guarded_bytes(count) if self._guarded else returnable_bytes(max(count, capacity * 3 // 2, 64))
        if keep and (old := self.blocks.get(address)):
            memory[: len(old.memory)] = old.memory[: len(memory)]
        # In this order, a KeyboardInterrupt between two lines leaves no register pointing to freed memory.
        self.blocks[memory.ctypes.data] = Block(memory)
        self._registers[slot : slot + Slot.PEAK] = memory.ctypes.data, len(memory)
        self.blocks.pop(address, None)
        if len(memory) >= LEAST_RETURNED:
            self._on_growth()

    def survey(self) -> None:
        now = time.monotonic()
        for slot in self._program.slots:
            address, capacity, peak = self._registers[slot : slot + len(Slot)].tolist()
            if 2 * peak > capacity and (block := self.blocks.get(address)):
                block.last_needed = now
            self._registers[slot + Slot.PEAK] = 0

    def release(self, since: float) -> None:
        self.survey()
        for slot in self._program.slots:
            address = int(self._registers[slot])
            if (block := self.blocks.get(address)) and block.is_spare(since):
                self._registers[slot : slot + len(Slot)] = EMPTY_SLOT
                del self.blocks[address]
