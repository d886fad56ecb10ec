"""The state of one dispatch at a time, and Python's share of the step machine."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from webnn import errors
from webnn.backends.cpu.runtime.cpython import builtin_function
from webnn.backends.cpu.runtime.memory import Recycler, aligned_bytes, guarded_bytes, wants_guard_pages
from webnn.backends.cpu.runtime.pool import Job
from webnn.backends.cpu.runtime.program import Fixed, Op, OutputAllocator, Program
from webnn.ir import Array, DataType


class Workspace:
    def __init__(self, program: Program, first_registers: Array, entry: int) -> None:
        self._signature = program.signature
        self.registers = first_registers.copy()
        self._job = aligned_bytes(8 * (Job.ARGUMENTS + 1 + program.most_arguments))
        self.registers[Fixed.JOB] = self._job.ctypes.data
        guarded = wants_guard_pages()
        self._objects: dict[int, Any] = {
            Fixed.SERVICE: Service(program, self.registers, guarded),
            Fixed.RESULTS: dict.fromkeys(program.signature.outputs),
            Fixed.DTYPE_NAME: "dtype",
            Fixed.EMPTY: _guarded_array if guarded else np.empty,
            Fixed.NONE: None,
        }
        for register, item in program.objects.items():
            if isinstance(item, OutputAllocator):
                self._objects[register] = _guarded_array if guarded else Recycler()
            else:
                self._objects[register] = item.numpy if isinstance(item, DataType) else item
        for register, item in self._objects.items():
            self.registers[register] = id(item)
        self.dispatch: Callable[[Mapping[str, Any]], dict[str, Array] | None]
        self.dispatch = builtin_function(entry, self.registers.ctypes.data)

    def convert_and_dispatch(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """For inputs that the machine turned down: says what is wrong with them, or makes them fit."""
        results = self.dispatch(self._signature.bind(feeds)[0])
        assert results is not None, "the machine turned down inputs that fit the signature"
        return results


def _guarded_array(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    return guarded_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


class Service:
    """Deals with the instruction that the machine stopped at. What it raises ends the dispatch."""

    def __init__(self, program: Program, registers: Array, guarded: bool) -> None:
        self._program, self._registers, self._guarded = program, registers, guarded
        self._blocks: dict[int, Array] = {}

    def __call__(self, feeds: dict[str, Any], results: dict[str, Any]) -> None:
        program, registers = self._program, self._registers
        position = registers[Fixed.POSITION]
        opcode, _, *operands = program.instructions[position : position + program.instructions[position + 1]].tolist()
        if opcode == Op.RESERVE:
            self._grow(operands[0], int(registers[operands[1]]), keep=operands[2])
        elif opcode == Op.REQUIRE:
            error, message = program.complaints[operands[1]]
            raise getattr(errors if hasattr(errors, error) else builtins, error)(
                message.format(*registers[operands[2:]])
            )
        elif opcode == Op.LAUNCH:
            from webnn.ops.indexing import IndexRule, bad_index_message

            registers[Fixed.FAULT] = 0
            number, index, size = registers[Fixed.FAULT_SITE : Fixed.FAULT_SIZE + 1].tolist()
            node, rule = program.sites[number]
            raise errors.BadIndexError(bad_index_message(node, index, size, IndexRule(rule)))
        else:
            raise errors.OperationError("with these inputs, the size of a tensor does not fit in 64 bits")

    def _grow(self, slot: int, count: int, keep: bool) -> None:
        address, capacity = self._registers[slot : slot + 2].tolist()
        block = guarded_bytes(count) if self._guarded else aligned_bytes(max(count, capacity * 3 // 2, 64))
        old = self._blocks.pop(address, None)
        if keep and old is not None:
            block[: len(old)] = old[: len(block)]
        self._blocks[block.ctypes.data] = block
        self._registers[slot : slot + 2] = block.ctypes.data, len(block)
