"""Runs programs for other machines, step machine and all, under QEMU and without a Python for that machine.

Each run is a static executable that holds the code, the registers and the arrays, with a stand-in for the few functions
of CPython that the machine calls. It ends by writing its memory to standard output. In the stand-in, an object is a few
words: a name points to its array, a data type is its item size, and an array is its data type, address, rank and shape.
"""

import functools
import math
import shutil
import struct
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.webassembly import InNode
from webnn.backends.cpu import CpuBackend
from webnn.compiler import isa
from webnn.compiler.dsl import Emitter, Module
from webnn.compiler.dsl.linker import link
from webnn.compiler.dsl.native import compile_object
from webnn.compiler.isa import foreign_target, wasm
from webnn.compiler.isa.arm import Arm, Neon
from webnn.compiler.isa.x86 import X86, Avx2
from webnn.compiler.machine import compile_machine
from webnn.compiler.pipeline import compile_program
from webnn.ir import DataType
from webnn.ir.types import int32, int64, uint8
from webnn.runtime.binding import IMPORTED, Shared, with_imports
from webnn.runtime.pool import LINE, Field, Job
from webnn.runtime.program import Fixed, OutputAllocator
from webnn.runtime.workspace import report

TARGETS = {
    "neon": foreign_target(Neon, "linux"),
    "neon+dotprod": foreign_target(Neon, "darwin", frozenset({"dotprod"})),
    "neon+i8mm": foreign_target(Neon, "linux", frozenset({"dotprod", "i8mm"})),
    "windows": foreign_target(Avx2, "win32"),
    "sse2": foreign_target(X86, "linux"),
    "arm": foreign_target(Arm, "linux"),
}
_PROCESSORS = {
    "neon": "cortex-a53",
    "neon+dotprod": "neoverse-n1",
    "neon+i8mm": "max",
    "windows": "max",
    "sse2": "qemu64",
    "arm": "cortex-a53",
}
_MACHINE_NUMBERS = {"x86_64": 62, "aarch64": 183}

_BASE, _PAGE, _HEAP_BYTES = 0x1000_0000, 1 << 16, 1 << 29
_HEAP, _DISPATCH, _REGISTERS, _RESULT = range(4)  # The words at the start of the data.
_RESULTS, _NONE = 1, 2


def _architecture(target):
    return target.triple.partition("-")[0]


def command_for(name):
    program = shutil.which(f"qemu-{_architecture(TARGETS[name])}-static")
    return [program, "-cpu", _PROCESSORS[name]] if program else pytest.skip("needs qemu-user-static")


class _StandIn:
    """Each method emits the function of that name. Those of CPython that are absent here do nothing, and give 0."""

    def __init__(self, module, name):
        self.k = k = Emitter(module, name, 3)
        self.state = k.pointer(k.exported_words("state", 1)[0], int64)
        result = getattr(self, name, lambda *_: 0)(*k.parameters)
        k.ret(result)
        k.close()

    def words(self, address):
        return self.k.pointer(address, int64)

    def allocate(self, count):
        start = self.state[_HEAP]
        self.state[_HEAP] = start + (count + 127) // 128 * 128
        return start

    def main(self, *_):
        self.state[_RESULT] = self.k.call(self.state[_DISPATCH], self.state[_REGISTERS], 1)
        return self.state[_HEAP] - self.state.address

    def itself(self, item, *_):
        return item

    PyDict_Copy = PyLong_AsLongLong = PyLong_FromLongLong = itself

    def PyDict_Size(self, *_):
        return self.words(self.state[_REGISTERS])[Fixed.INPUT_COUNT]

    def PyDict_GetItem(self, feeds, name, _):
        return self.words(name)[0]

    def PyDict_SetItem(self, results, name, array):
        self.words(name)[0] = array
        return 0

    def PyObject_GetAttr(self, array, *_):
        return self.words(array)[0]

    def PyObject_GetBuffer(self, array, view, _):
        array, view = self.words(array), self.words(view)
        view[0], view[6] = array[1], (array + 3).address
        view.of(int32)[9] = array[2].to(int32)
        return 0

    def PyTuple_New(self, count, *_):
        """Laid out as an array, so that a shape can become one."""
        items = self.allocate(8 * count + 24)
        self.words(items)[2] = count
        return items

    def PyTuple_SetItem(self, items, position, item):
        self.words(items)[position + 3] = item
        return 0

    def PyObject_CallObject(self, function, arguments, _):
        return self.k.call(function, self.words(arguments)[3], self.words(arguments)[4])

    def empty(self, shape, item_size, _):
        array, count = self.words(shape), self.k.variable(item_size)
        for axis in self.k.loop(array[2]):
            count.value *= array[axis + 3]
        array[1] = self.allocate(count.value)
        return shape

    def none(self, *_):
        return _NONE

    def grow(self, *_):
        k, registers = self.k, self.words(self.state[_REGISTERS])
        instruction = k.pointer(registers[Fixed.INSTRUCTIONS], int32) + registers[Fixed.POSITION]
        slot, count = registers + instruction[2].to(int64), registers[instruction[3].to(int64)]
        block = k.pointer(self.allocate(count), uint8)
        for at in k.loop(count):
            block[at] = 0xFF  # NaNs, to expose reads before writes.
        for at in k.loop(slot[1] * instruction[4].to(int64)):
            block[at] = k.pointer(slot[0], uint8)[at]
        slot[0], slot[1] = block.address, count
        return 1


@functools.cache
def _system(target):
    module, machine = Module(target), compile_machine(target)
    imported = [symbol.removeprefix(IMPORTED) for symbol in machine.symbols if symbol.startswith(IMPORTED)]
    for name in (*imported, "main", "empty", "none", "grow", "report"):
        _StandIn(module, name)
    return link(compile_object(module.source(), target)), machine


def _start_up(target, main, data):
    """Calls `main`, writes as many bytes from `data` as it returns, and exits."""
    if isinstance(target, X86):
        call = b"\x48\x83\xec\x20\xb8" + struct.pack("<I", main) + b"\xff\xd0"  # sub rsp, 32; mov eax; call rax
        write = b"\x48\x89\xc2\xbe" + struct.pack("<I", data) + b"\xbf\x01\0\0\0\x89\xf8\x0f\x05"  # rdx, esi, edi, eax
        return call + write + b"\x31\xff\xb8\x3c\0\0\0\x0f\x05"

    def move(register, value):  # movz, movk
        return [0xD2800000 | (value & 0xFFFF) << 5 | register, 0xF2A00000 | value >> 16 << 5 | register]

    call_x9, x0_to_x2, system_call = 0xD63F0120, 0xAA0003E2, 0xD4000001
    words = [*move(9, main), call_x9, x0_to_x2, *move(0, 1), *move(1, data), *move(8, 64), system_call]
    words += [*move(0, 0), *move(8, 93), system_call]
    return struct.pack(f"<{len(words)}I", *words)


class _Memory:
    def __init__(self):
        self.contents = bytearray(_PAGE)

    @property
    def end(self):
        return _BASE + len(self.contents)

    def add(self, data, alignment=128):
        self.contents += bytes(-len(self.contents) % alignment)
        start = self.end
        self.contents += bytes(data)
        return start

    def words(self, *values):
        return self.add(np.array(values, np.int64).data)

    def put(self, address, data):
        self.contents[address - _BASE : address - _BASE + len(data)] = data

    def load(self, image):
        start = self.add(image.code, _PAGE)
        return {name: start + offset for name, offset in image.symbols.items()}

    def executable(self, target, main, data):
        """One segment, in which all may be read, written and run."""
        self.put(_BASE + 128, _start_up(target, main, data))
        size, machine = len(self.contents), _MACHINE_NUMBERS[_architecture(target)]
        header = struct.pack("<7s9xHHIQQ12xHHH6x", b"\x7fELF\2\1\1", 2, machine, 1, _BASE + 128, 64, 64, 56, 1)
        self.put(_BASE, header + struct.pack("<IIQQQQQQ", 1, 7, 0, _BASE, _BASE, size, size + _HEAP_BYTES, _PAGE))
        return self.contents


class Emulated:
    """Like `CpuExecutable`, for one of `TARGETS`. The pool has no workers, so the caller steals all their shares."""

    def __init__(self, graph, name, options):
        self._command, self.target, self.threads = command_for(name), TARGETS[name], options.threads or 2
        self.program = compile_program(graph, self.target, options)

    def run(self, feeds):
        program, memory, (stand_in, machine) = self.program, _Memory(), _system(self.target)
        system = memory.load(stand_in)
        dispatch = memory.load(with_imports(machine, system.get))["dispatch"]
        registers = self._registers(memory, system)
        arrays = {
            name: memory.words(array.itemsize, memory.add(array.tobytes()), array.ndim, *array.shape)
            for name, array in program.signature.bind(feeds)[0].items()
        }
        state = memory.add(bytes(32), _PAGE)
        names = {name: memory.words(arrays.get(name, 0)) for name in (*arrays, *program.signature.outputs)}
        for register, item in program.objects.items():
            if isinstance(item, OutputAllocator):
                registers[register] = system["empty"]
            else:
                registers[register] = item.itemsize if isinstance(item, DataType) else names[item]
        registers_at = memory.words(*registers)
        memory.put(state, struct.pack("<3q", memory.add(b""), dispatch, registers_at))
        memory.put(system["state"], struct.pack("<q", state))
        after = self._execute(memory.executable(self.target, system["main"], state))

        def read(address, count, dtype=np.int64):
            return np.frombuffer(after, dtype, count, address - state).copy()

        if not (result := read(state, 4)[_RESULT]):
            report(program, read(registers_at, len(registers)))
        assert result == _RESULTS, "the machine turned down inputs that fit the signature"
        results = {}
        for name, type in program.signature.outputs.items():
            _, address, _, *shape = read(read(names[name], 1)[0], 3 + type.rank).tolist()
            results[name] = read(address, math.prod(shape), type.dtype.numpy).reshape(shape)
        return results

    def _registers(self, memory, system):
        program, registers = self.program, self.program.registers.copy()
        kernels = memory.load(program.image)
        for register, name in program.kernels.items():
            registers[register] = kernels[name]
        offsets = program.constant_offsets
        registers[list(offsets)] = np.array(list(offsets.values()), np.int64) + memory.add(
            program.constants.data, _PAGE
        )
        for register, blob in program.blobs.items():
            registers[register] = memory.add(program.contents[blob].data, _PAGE)
        registers[Fixed.INSTRUCTIONS], registers[Fixed.THREADS] = memory.add(program.instructions.data), self.threads
        registers[Fixed.POOL] = memory.words(self.threads, *[0] * (Field.SEATS + self.threads * LINE))
        registers[Fixed.JOB] = memory.words(*[0] * (Job.ARGUMENTS + 1 + program.most_arguments))
        shared = {Shared.RESULTS: _RESULTS, Shared.NONE: _NONE, Shared.USUAL_PATIENCE: 1 << 60}
        shared |= {Shared.EMPTY: system["empty"], Shared.GROW: system["grow"], Shared.REPORT: system["report"]}
        shared[Shared.CURRENT_STOP] = system["none"]
        registers[Fixed.HOST] = memory.words(*(shared.get(word, 0) for word in Shared))
        registers[Fixed.TRACE] = trace = memory.words(0, 0, 0)  # One launch is timed, which tries the clock.
        registers[Fixed.TRACE_END] = trace + 24
        return registers

    def _execute(self, executable):
        with tempfile.TemporaryDirectory() as folder:
            program, output = Path(folder, "program"), Path(folder, "output")
            program.write_bytes(executable)
            program.chmod(0o700)
            with output.open("wb") as file:
                subprocess.run([*self._command, program], stdout=file, cwd=folder, check=True)
            return output.read_bytes()


standing_in = None
"""The target that `stand_in_for_the_host` was given."""


def stand_in_for_the_host(name):
    """From now on the `cpu` back end compiles for this target, and tests take only one turn of the instruction sets."""
    global standing_in
    standing_in, kind = (TARGETS[name], Emulated) if name in TARGETS else (wasm.TARGETS[name], InNode)
    best = isa.available_instruction_sets()[:1]
    isa.available_instruction_sets = lambda: best
    CpuBackend.compile = lambda backend, graph: kind(graph, name, backend.options)
    CpuBackend.remember = lambda *_: None


def engine(name, graph, options):
    """For `fuzzing.report`."""
    return Emulated(graph, name, replace(options, cache_in_place=False)).run
