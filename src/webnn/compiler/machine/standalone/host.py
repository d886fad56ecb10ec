"""The step machine's host in a standalone model. `Fixed.HOST` is the address of a `Run`."""

from __future__ import annotations

import functools
from typing import ClassVar

from webnn.compiler.dsl import Emitter, Module, Pointer, Reg
from webnn.compiler.machine import host
from webnn.compiler.machine.standalone import memory
from webnn.compiler.machine.standalone.layout import count_of
from webnn.compiler.machine.standalone.messages import fail_if, say, say_packed
from webnn.compiler.machine.standalone.records import Code, Run, Status, Worker
from webnn.compiler.machine.standalone.routines import return_if, routine
from webnn.compiler.machine.stealing import emit_worker
from webnn.compiler.machine.steps import emit_dispatch
from webnn.compiler.machine.system import WORK, System
from webnn.ir.types import int32, int64
from webnn.runtime.program import Fixed, Op, Slot

MOST_SHOWN = 32
"""How many sizes the message of a `REQUIRE` may show."""
_FOR_EVER = 1 << 61


class Standalone(host.Host):
    system_type: ClassVar[type[System]]

    def __init__(self, k: Emitter) -> None:
        super().__init__(k)
        self.system = self.system_type(k)

    @classmethod
    def emit_exports(cls, module: Module) -> None:
        k = Emitter(module, WORK, 1)
        worker = Worker(k.parameters[0])
        emit_worker(cls(k), k.pointer(worker.pool, int64), worker.seat)
        k.close()

    def enter(self) -> tuple[Pointer, Reg]:
        self._registers = self.k.pointer(self.k.parameters[0], int64)
        self._run = Run(self._registers[Fixed.HOST])
        self._run.status = Status.NO_MEMORY  # Of the ways to fail, only `report` has another cause.
        return self._registers, self._run.address.eq(0)

    def find_input(self, tensor: host.Tensor, address: Pointer) -> Reg:
        given = self._run.inputs[tensor.name]
        address[0] = given.data
        for axis in self.k.loop(tensor.rank):
            tensor.size_at(axis)[0] = given.shape[axis]
        return given.type.ne(tensor.dtype) | given.rank.ne(tensor.rank)

    def leave(self, outcome: host.Outcome) -> None:
        if outcome is host.Outcome.MISFIT:
            fail_if(self.system, True, Status.BAD_INPUT, "the inputs do not fit what the state holds")
        self.k.ret(Status.OK if outcome is host.Outcome.DONE else self._run.status)

    def allocate_output(self, tensor: host.Tensor, count: Reg, allocator: Reg, address: Pointer) -> Reg:
        made, model = self._run.outputs[tensor.name], self._run.model
        memory.release(self.system, model, made, 1)
        made.data = address[0] = memory.output_block(self.system, model, tensor.name, count)
        made.type, made.rank = tensor.dtype, tensor.rank
        for axis in self.k.loop(tensor.rank):
            made.shape[axis] = tensor.size_at(axis)[0]
        return made.data.eq(0)

    def grow_slot(self) -> Reg:
        return _grow_slot(self.system, self._registers.address).ne(Status.OK)

    def report(self) -> None:
        self._run.status = _report(self.system, self._run.code, self._registers.address)

    def check_in(self) -> Reg:
        return self.k.index(_FOR_EVER)

    def detach(self) -> None:
        pass

    def clock(self) -> Reg:
        return self.system.clock()

    def new_semaphore(self) -> Reg:
        return self.system.new_semaphore()

    def wait(self, semaphore: Reg) -> None:
        self.system.wait(semaphore)

    def wake(self, semaphore: Reg) -> None:
        self.system.wake(semaphore)

    def nap(self) -> None:
        self.system.nap()


@functools.cache
def host_on(system: type[System]) -> type[Standalone]:
    return type(Standalone.__name__, (Standalone,), {"system_type": system})


@routine
def execute(system: System, run: Run, code: Code) -> Reg:
    """Runs a program on the run's inputs."""
    k = system.k
    with k.when(run.registers[code.number].eq(0)):
        run.registers[code.number] = memory.needed(_load(system, run, code))
    registers = k.pointer(run.registers[code.number], int64)
    run.code, registers[Fixed.POOL] = code, run.model.pool
    return _dispatch(system, registers.address)


@routine
def _dispatch(system: System, registers: Reg) -> None:
    emit_dispatch(host_on(type(system))(system.k))


@routine
def _load(system: System, run: Run, code: Code) -> Reg:
    """Gives the registers of a program, or 0."""
    k, model = system.k, run.model
    block = memory.allocate(system, count_of(code.registers))
    return_if(block.eq(0))
    memory.copy(system, block, code.registers, count_of(code.registers))
    registers = k.pointer(block, int64)
    registers[Fixed.INSTRUCTIONS], registers[Fixed.THREADS] = code.instructions, model.threads
    registers[Fixed.HOST], registers[Fixed.JOB] = run.address, run.job
    for kernel in code.kernels:
        registers[kernel.register] = system.kernel(kernel.value)
    for constant in code.constants:
        registers[constant.register] = model.weights + constant.value
    return block


def _current_instruction(registers: Pointer) -> Pointer:
    return registers.k.pointer(registers[Fixed.INSTRUCTIONS], int32) + registers[Fixed.POSITION]


@routine
def _grow_slot(system: System, address: Reg) -> None:
    k = system.k
    registers = k.pointer(address, int64)
    slot_register, count_register, keep = (_current_instruction(registers)[2 + n].to(int64) for n in range(3))
    slot = registers + slot_register
    capacity = k.max(registers[count_register], slot[Slot.CAPACITY] * 3 >> 1)
    block = memory.needed(memory.allocate(system, capacity))
    with k.when(keep.ne(0) & (slot[Slot.CAPACITY] > 0)):
        memory.copy(system, block, slot[Slot.ADDRESS], slot[Slot.CAPACITY])
    memory.free(system, slot[Slot.ADDRESS])
    slot[Slot.ADDRESS], slot[Slot.CAPACITY] = block, capacity


@routine
def _report(system: System, code: Code, address: Reg) -> int:
    """Gives the status of the instruction that the machine stopped at."""
    k = system.k
    registers = k.pointer(address, int64)
    instruction = _current_instruction(registers)
    with k.when(instruction[0].eq(Op.REQUIRE)):
        complaint, shown = code.complaints[instruction[3].to(int64)], k.stack(int64, MOST_SHOWN)
        for number in k.loop(instruction[1].to(int64) - 4):
            shown[number] = registers[instruction[number + 4]]
        say_packed(system, complaint.template, shown.address)
        k.ret(complaint.status)
    with k.when(instruction[0].eq(Op.LAUNCH) & registers[Fixed.FAULT].ne(0)):
        site = code.sites[registers[Fixed.FAULT_SITE]]
        index, size = registers[Fixed.FAULT_INDEX], registers[Fixed.FAULT_SIZE]
        fail_if(system, size.eq(0), Status.BAD_INDEX, "{text}: index {} points into an empty axis", site.node, index)
        say(system, "{text}: index {} is outside [{}, {}]", site.node, index, -size * site.wraps, size - 1)
        k.ret(Status.BAD_INDEX)
    say(system, "with these inputs, the size of a tensor does not fit in 64 bits")
    return Status.RUN_FAILED
