"""The step machine: generated code that runs a program's instructions, so that a dispatch is one native call.

It is a Python function from a dictionary of inputs to one of outputs. It gives None if the inputs are not just as the
program needs them, and calls back into Python only to grow a buffer or to raise an error.
"""

from __future__ import annotations

from collections.abc import Callable

from webnn.backends.cpu.dsl import Emitter, Index, Module, Reg
from webnn.backends.cpu.dsl.native import compile_object
from webnn.backends.cpu.kernel import NOTHING_PREPARED, SCRATCH_HEADER_BYTES, floor_divide
from webnn.backends.cpu.linker import link
from webnn.backends.cpu.runtime import stealing
from webnn.backends.cpu.runtime.library import Image
from webnn.backends.cpu.runtime.pool import Field, Job
from webnn.backends.cpu.runtime.program import LARGE_OUTPUT_BYTES, Fixed, Op
from webnn.backends.cpu.runtime.python_calls import BufferView, CPython
from webnn.backends.cpu.target import Target
from webnn.ir.types import float64, int32, int64, uint8

_CYCLES_WORTH_RELEASING_THE_GIL = 20_000
_CYCLES_BETWEEN_SIGNAL_CHECKS = 50_000_000
_CYCLES_AN_ITERATION = 1_000


def compile_machine(target: Target) -> Image:
    module = Module(target)
    _Machine(module).emit()
    stealing.emit_worker(module)
    return link(compile_object(module.source(), target))


class _Machine:
    def __init__(self, module: Module) -> None:
        self.k = k = Emitter(module, "dispatch", 2)
        self.python = CPython(k)
        self.registers = k.pointer(self.python.call("PyLong_AsLongLong", k.parameters[0]), int64)
        self.pool = k.pointer(self.registers[Fixed.POOL], int64)
        self.view = BufferView(self.python)
        # The copy keeps the input arrays alive, whatever other threads do to the caller's dictionary.
        self.feeds = self.python.call("PyDict_Copy", k.parameters[1])
        self.results = self.python.call("PyDict_Copy", self.registers[Fixed.RESULTS])
        self.position, self.following = k.variable(0), k.variable(0)
        self.thread_state = k.variable(0)  # Not 0 while the GIL is released.
        self.has_pool = k.variable(0)
        self.cycles = k.variable(0)  # Spent since the GIL was last held.

    def emit(self) -> None:
        k = self.k
        self.misfit_if(self.feeds.eq(0))
        self.misfit_if(self.python.call("PyDict_Size", self.feeds).ne(self.registers[Fixed.INPUT_COUNT]))
        instructions = k.pointer(self.registers[Fixed.INSTRUCTIONS], int32)
        with k.forever():
            self.position.value = position = self.following.value
            self.instruction = instructions + position
            self.following.value = position + self.instruction[1].to(int64)
            for opcode in k.switch(self.instruction[0], list(Op)):
                if opcode is not None:
                    getattr(self, Op(opcode).name.lower())()
        k.close()

    # Operands

    def literal(self, operand: Index) -> Reg:
        return self.instruction[operand + 2].to(int64)

    def read(self, operand: Index) -> Reg:
        return self.registers[self.literal(operand)]

    def write(self, operand: Index, value: Reg) -> None:
        self.registers[self.literal(operand)] = value

    def count_from(self, operand: int) -> Reg:
        return self.instruction[1].to(int64) - (operand + 2)

    # Python

    def hold_gil(self) -> None:
        with self.k.when(self.thread_state.value.ne(0)):
            self.python.call("PyEval_RestoreThread", self.thread_state.value)
            self.thread_state.value = 0
        self.cycles.value = 0

    def leave(self, result: Reg | int) -> None:
        with self.k.when(self.has_pool.value.ne(0)):
            self.pool.release(0, Field.TAKEN)
        self.hold_gil()
        self.python.call("Py_IncRef", result)
        self.python.call("Py_DecRef", self.feeds)
        self.python.call("Py_DecRef", self.results)
        self.k.ret(result)

    def raise_if(self, condition: Reg) -> None:
        with self.k.when(condition):
            self.leave(0)

    def misfit_if(self, condition: Reg) -> None:
        with self.k.when(condition):
            self.python.call("PyErr_Clear")
            self.leave(self.registers[Fixed.NONE])

    def serve_if(self, condition: Reg | bool) -> None:
        with self.k.when(condition):
            self.hold_gil()
            self.registers[Fixed.POSITION] = self.position.value
            answer = self.python.invoke(self.registers[Fixed.SERVICE], self.feeds, self.results)
            self.raise_if(answer.eq(0))
            self.python.call("Py_DecRef", answer)

    # Instructions

    def arithmetic(self, operation: Callable[[Reg, Reg], Reg]) -> None:
        self.write(0, operation(self.read(1), self.read(2)))

    def add(self) -> None:
        a, b = self.read(1), self.read(2)
        self.serve_if(((a + b) ^ a) & ((a + b) ^ b) < 0)
        self.write(0, a + b)

    def mul(self) -> None:
        a, b = self.read(1), self.read(2)
        wrapped_by = a.to(float64) * b.to(float64) - (a * b).to(float64)  # A multiple of 2**64, give or take rounding.
        self.serve_if(self.k.abs(wrapped_by) > 2.0**63)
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
        self.serve_if(self.read(0).ne(0))

    def reserve(self) -> None:
        self.serve_if(self.read(1) > self.registers[self.literal(0) + 1])

    def swap(self) -> None:
        first, second = self.registers + self.literal(0), self.registers + self.literal(1)
        a, b = first.load(0, 2), second.load(0, 2)
        first.store(b)
        second.store(a)

    def jump_unless(self) -> None:
        with self.k.when(self.read(0).eq(0)):
            self.following.value = self.literal(1)

    def jump_back(self) -> None:
        self.following.value = self.literal(0)
        self.spend(self.k.index(_CYCLES_AN_ITERATION))
        with self.k.when(self.cycles.value > _CYCLES_BETWEEN_SIGNAL_CHECKS):
            self.hold_gil()
            self.raise_if(self.python.fails("PyErr_CheckSignals"))

    def spend(self, cycles: Reg) -> None:
        self.cycles.value += cycles
        with self.k.when((self.cycles.value > _CYCLES_WORTH_RELEASING_THE_GIL) & self.thread_state.value.eq(0)):
            self.thread_state.value = self.python.call("PyEval_SaveThread")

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
                start.value = k.clock()
            for on_all_threads in k.branches(shared & self.has_pool.value.ne(0)):
                if on_all_threads:
                    job[Job.KERNEL], job[Job.ITEMS] = self.read(0), items
                    # Each thread keeps its part from step to step, so that no cache line changes hands.
                    stride = registers[self.literal(3) + 1] // registers[Fixed.THREADS] & -SCRATCH_HEADER_BYTES
                    job[Job.SCRATCH], job[Job.SCRATCH_STRIDE] = self.read(3), stride
                    stealing.emit_shared_step(k, self.pool, job, cost)
                else:
                    k.pointer(self.read(3), int64)[0] = NOTHING_PREPARED
                    k.call(self.read(0), job + Job.ARGUMENTS, 0, items, self.read(3))
            with k.when(trace < registers[Fixed.TRACE_END]):
                record = k.pointer(trace, int64)
                record[0], record[1], record[2] = self.position.value, start.value, k.clock()
                registers[Fixed.TRACE] = (record + 3).address
            self.serve_if(registers[Fixed.FAULT].ne(0))

    def input(self) -> None:
        python, view = self.python, self.view
        array = python.call("PyDict_GetItem", self.feeds, self.read(0))
        self.misfit_if(array.eq(0))
        dtype = python.call("PyObject_GetAttr", array, self.registers[Fixed.DTYPE_NAME])
        python.call("Py_DecRef", dtype)
        self.misfit_if(dtype.ne(self.read(1)))
        self.misfit_if(view.fails_to_open(array))
        rank = view.rank
        self.write(2, view.address)
        for axis in self.k.loop(self.k.min(rank, self.count_from(3))):
            self.write(axis + 3, view.shape[axis])
        view.close()
        self.misfit_if(rank.ne(self.count_from(3)))

    def expect(self) -> None:
        self.misfit_if(self.read(0).ne(self.read(1)))

    def output(self) -> None:
        python, view = self.python, self.view
        self.hold_gil()
        shape = python.call("PyTuple_New", self.count_from(5))
        for axis in self.k.loop(self.count_from(5)):
            python.call("PyTuple_SetItem", shape, axis, python.call("PyLong_FromLongLong", self.read(axis + 5)))
        allocator = self.k.select(self.read(4) < LARGE_OUTPUT_BYTES, self.registers[Fixed.EMPTY], self.read(3))
        array = python.invoke(allocator, shape, self.read(1))
        python.call("Py_DecRef", shape)
        self.raise_if(array.eq(0))
        python.call("PyDict_SetItem", self.results, self.read(0), array)
        python.call("Py_DecRef", array)
        self.raise_if(view.fails_to_open(array))
        self.write(2, view.address)
        view.close()

    def finish(self) -> None:
        self.leave(self.results)
