"""The step machine: generated code that runs a program's instructions, so that a dispatch is one native call."""

from __future__ import annotations

from collections.abc import Callable

from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.kernel import NOTHING_PREPARED, SCRATCH_HEADER_BYTES, floor_divide
from webnn.compiler.machine import stealing
from webnn.compiler.machine.host import Host, Outcome, Tensor
from webnn.compiler.machine.watch import CYCLES_A_PIECE, Watch, fewest_pieces
from webnn.ir.types import float64, int32, int64, uint8
from webnn.runtime.pool import Field, Job
from webnn.runtime.program import Fixed, Op, Slot

_CYCLES_WORTH_DETACHING = 20_000
_CYCLES_AN_ITERATION = 1_000


def emit_dispatch(host: Host) -> None:
    """The body of the function that `host` is emitting."""
    _Machine(host).emit()


class _Machine:
    def __init__(self, host: Host) -> None:
        self.host, self.watch = host, Watch(host)
        self.k = k = host.k
        self.position, self.following = k.variable(0), k.variable(0)
        self.has_pool = k.variable(0)
        self.cycles = k.variable(0)  # Spent since the last look at the watch.

    def emit(self) -> None:
        k = self.k
        self.registers, has_other_inputs = self.host.enter()
        self.pool = k.pointer(self.registers[Fixed.POOL], int64)
        self.registers[Fixed.FAULT] = 0
        self.leave_if(has_other_inputs, Outcome.MISFIT)
        instructions = k.pointer(self.registers[Fixed.INSTRUCTIONS], int32)
        with k.forever():
            self.position.value = position = self.following.value
            self.instruction = instructions + position
            self.following.value = position + self.instruction[1].to(int64)
            for opcode in k.switch(self.instruction[0], list(Op)):
                if opcode is not None:
                    getattr(self, Op(opcode).name.lower())()

    # Operands

    def literal(self, operand: Index) -> Reg:
        return self.instruction[operand + 2].to(int64)

    def read(self, operand: Index) -> Reg:
        return self.registers[self.literal(operand)]

    def write(self, operand: Index, value: Reg) -> None:
        self.registers[self.literal(operand)] = value

    def count_from(self, operand: int) -> Reg:
        return self.instruction[1].to(int64) - (operand + 2)

    def register(self, operand: Index) -> Pointer:
        return self.registers + self.literal(operand)

    def tensor(self, first_size: int) -> Tensor:
        rank = self.count_from(first_size)
        return Tensor(self.read(0), self.read(1), rank, lambda axis: self.register(axis + first_size))

    # Leaving

    def leave_if(self, condition: Reg | bool, outcome: Outcome) -> None:
        with self.k.when(condition):
            with self.k.when(self.has_pool.value.ne(0)):
                self.pool.release(0, Field.TAKEN)
            self.host.leave(outcome)

    def report_if(self, condition: Reg) -> None:
        with self.k.when(condition):
            self.registers[Fixed.POSITION] = self.position.value
            self.host.report()
            self.leave_if(True, Outcome.FAILED)

    def spend(self, cycles: Reg) -> None:
        self.cycles.value += cycles
        with self.k.when(self.cycles.value > _CYCLES_WORTH_DETACHING):
            self.cycles.value = 0
            self.watch.check()
            self.leave_if(self.watch.has_ended, Outcome.FAILED)

    # Instructions

    def arithmetic(self, operation: Callable[[Reg, Reg], Reg]) -> None:
        self.write(0, operation(self.read(1), self.read(2)))

    def add(self) -> None:
        a, b = self.read(1), self.read(2)
        self.report_if(((a + b) ^ a) & ((a + b) ^ b) < 0)
        self.write(0, a + b)

    def mul(self) -> None:
        a, b = self.read(1), self.read(2)
        wrapped_by = a.to(float64) * b.to(float64) - (a * b).to(float64)  # A multiple of 2**64, give or take rounding.
        self.report_if(self.k.abs(wrapped_by) > 2.0**63)
        self.write(0, a * b)

    def floordiv(self) -> None:
        self.arithmetic(floor_divide)

    def min(self) -> None:
        self.arithmetic(self.k.min)

    def max(self) -> None:
        self.arithmetic(self.k.max)

    def broadcast(self) -> None:
        self.arithmetic(lambda a, b: self.k.select(a.eq(1), b, a))

    def move(self) -> None:
        self.write(0, self.read(1))

    def load_int64(self) -> None:
        self.write(0, self.k.pointer(self.read(1), int64)[0])

    def load_bool(self) -> None:
        self.write(0, self.k.pointer(self.read(1), uint8)[0].ne(0).to(int64))

    def require(self) -> None:
        self.report_if(self.read(0).ne(0))

    def reserve(self) -> None:
        slot, count = self.register(0), self.read(1)
        slot[Slot.PEAK] = self.k.max(slot[Slot.PEAK], count)
        with self.k.when(count > slot[Slot.CAPACITY]):
            self.registers[Fixed.POSITION] = self.position.value
            self.leave_if(self.host.grow_slot(), Outcome.FAILED)

    def swap(self) -> None:
        first, second = self.register(0), self.register(1)
        for word in Slot:
            first[word], second[word] = second[word], first[word]

    def jump_unless(self) -> None:
        with self.k.when(self.read(0).eq(0)):
            self.following.value = self.literal(1)

    def jump_back(self) -> None:
        self.following.value = self.literal(0)
        self.spend(self.k.index(_CYCLES_AN_ITERATION))

    def launch(self) -> None:
        k, registers = self.k, self.registers
        job, items, cost = k.pointer(registers[Fixed.JOB], int64), self.read(1), self.read(2)
        with k.when(items > 0):
            self.spend(cost)
            job[Job.ARGUMENTS] = (registers + Fixed.FAULT).address
            for argument in k.loop(self.count_from(4)):
                job[argument + (Job.ARGUMENTS + 1)] = self.read(argument + 4)
            shared = stealing.is_worth_sharing(items, cost) & (registers[Fixed.THREADS] > 1)
            with k.when(shared & self.has_pool.value.eq(0)), k.when(self.pool.atomically("xchg", 1, Field.TAKEN).eq(0)):
                self.has_pool.value = 1
                self.pool[Field.JOB] = job.address
            trace, start = registers[Fixed.TRACE], k.variable(0)
            with k.when(trace.ne(0)):
                start.value = self.host.clock()
            for on_all_threads in k.branches(shared & self.has_pool.value.ne(0)):
                if on_all_threads:
                    self.report_if(self.has_lost_pool(job))
                    job[Job.KERNEL], job[Job.ITEMS] = self.read(0), items
                    # Each thread keeps its part from step to step, so that no cache line changes hands.
                    stride = self.register(3)[Slot.CAPACITY] // registers[Fixed.THREADS] & -SCRATCH_HEADER_BYTES
                    job[Job.SCRATCH], job[Job.SCRATCH_STRIDE] = self.read(3), stride
                    stealing.emit_shared_step(self.host, self.watch, self.pool, job, cost)
                    self.report_if(self.has_lost_pool(job))
                else:
                    self.launch_alone(job, items, cost)
            with k.when(trace < registers[Fixed.TRACE_END]):
                record = k.pointer(trace, int64)
                record[0], record[1], record[2] = self.position.value, start.value, self.host.clock()
                registers[Fixed.TRACE] = (record + 3).address
            self.leave_if(self.watch.has_ended, Outcome.FAILED)
            self.report_if(registers[Fixed.FAULT].ne(0))

    def has_lost_pool(self, job: Pointer) -> Reg:
        """The host may fork when the machine checks in. The child has a new pool, without the work under way."""
        return self.pool[Field.JOB].ne(job.address) & ~self.watch.has_ended

    def launch_alone(self, job: Pointer, items: Reg, cost: Reg) -> None:
        k, kernel, scratch = self.k, self.read(0), self.read(3)
        k.pointer(scratch, int64)[0] = NOTHING_PREPARED
        for is_long in k.branches(cost > CYCLES_A_PIECE):
            if is_long:
                piece = k.max(items // fewest_pieces(cost), 1)
                for begin in k.loop(0, items, piece):
                    k.call(kernel, job + Job.ARGUMENTS, begin, k.min(begin + piece, items), scratch)
                    self.watch.check()
                    k.leave_if(self.watch.has_ended)
            else:
                k.call(kernel, job + Job.ARGUMENTS, 0, items, scratch)

    def input(self) -> None:
        self.leave_if(self.host.find_input(self.tensor(3), self.register(2)), Outcome.MISFIT)

    def expect(self) -> None:
        self.leave_if(self.read(0).ne(self.read(1)), Outcome.MISFIT)

    def output(self) -> None:
        failed = self.host.allocate_output(self.tensor(5), self.read(4), self.read(3), self.register(2))
        self.leave_if(failed, Outcome.FAILED)

    def skip(self) -> None:
        pass

    def finish(self) -> None:
        self.leave_if(True, Outcome.DONE)
