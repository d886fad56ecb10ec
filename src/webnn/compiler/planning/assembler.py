"""Turns a plan into a program: generates each distinct kernel, assigns registers, and writes the instructions."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from webnn import progress
from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Module
from webnn.compiler.dsl.building import Build
from webnn.compiler.dsl.native import assembly
from webnn.compiler.kernel import SCRATCH_HEADER_BYTES, THREADS, KernelEmitter, Parameter, Word, fingerprint
from webnn.compiler.plan import Branch, Define, Launch, Plan, Repeat, Require, Reserve, Step, Swap
from webnn.compiler.planning.footprint import check_footprint
from webnn.compiler.planning.needs import outputs_needing
from webnn.compiler.planning.slots import assign_slots
from webnn.concurrency import Crew
from webnn.ir import Array, Dim, Signature, Symbolic, dims
from webnn.ir.mapping import release_mapped_pages
from webnn.ir.types import boolean
from webnn.runtime.blobs import LEAST_BYTES, Blob, digest_of, shared
from webnn.runtime.memory import CACHE_LINE, adjacent_bytes, aligned_bytes, wants_guard_pages
from webnn.runtime.program import EMPTY_SLOT, Fixed, KernelStep, Op, OutputAllocator, Program

_ATOM_OPS = {"floordiv": Op.FLOORDIV, "min": Op.MIN, "max": Op.MAX, "broadcast": Op.BROADCAST}
_INT64 = np.iinfo(np.int64)
_TABLE_BYTES = 1 << 22
_MOST_COPIED_BYTES = 1 << 31  # A larger table is external data, and is read where it lies.
_PACKERS = 2


def assemble(plan: Plan, signature: Signature) -> Program:
    with Crew() as crew:
        return _Assembler(plan, signature, crew).program()


class _Assembler:
    def __init__(self, plan: Plan, signature: Signature, crew: Crew) -> None:
        self.plan, self.signature, self.crew = plan, signature, crew
        self.module = Module(plan.target)
        self.build, self.dump_folder = Build(self.module, crew), os.environ.get("WEBNN_DUMP")
        self.instructions: list[int] = []
        self.registers = [0] * Fixed.FIRST_FREE
        self.literals = {0: int(Fixed.ZERO)}
        self.names: dict[str, int] = {THREADS.name: Fixed.THREADS}
        self.computed: ChainMap[tuple[Op, int, int], int] = ChainMap()
        self.evaluated: ChainMap[Symbolic, int] = ChainMap()
        self.addresses: dict[Buffer, int] = {}
        self.slot_registers: dict[int, int] = {}
        self.objects: dict[int, Any] = {}
        self.generated: dict[Hashable, tuple[str, int, list[Dim]]] = {}
        self.fingerprints: dict[int, tuple[Hashable, list[Parameter]]] = {}
        self.complaints: list[tuple[str, str]] = []
        self.sites: list[tuple[str, str]] = []
        self.weights: set[Buffer] = set()
        self.blobs: dict[Buffer, tuple[Blob, Array]] = {}
        self.steps: list[KernelStep] = []
        self.most_arguments = 0
        self.names_read: set[str] = set()
        self.skippable: list[int] = []
        """The instructions of the current step, but for those whose results later steps may share."""
        self.scratch = self.new_slot()
        self.output_names = {buffer: name for name, buffer in plan.outputs.items()}
        self.slots = assign_slots(plan.steps, self.buffers_of, set(self.output_names), share=not wants_guard_pages())

    def program(self) -> Program:
        self.bind_inputs()
        # What depends on the inputs' shapes alone goes first, while the machine still holds the GIL.
        input_names = set(self.names)
        needs = self.top_level(sorted(self.plan.steps, key=lambda step: self.urgency(step, input_names)))
        self.emit(Op.FINISH)
        if self.dump_folder:
            Path(self.dump_folder, "kernels.ll").write_text(source := self.module.source(), "utf-8")
            Path(self.dump_folder, "kernels.s").write_text(assembly(source, self.plan.target), "utf-8")
        used = [buffer for buffer in self.addresses if buffer in self.plan.constants]
        check_footprint(self.plan, used, self.slots)
        large = [buffer for buffer in used if _bytes_of(buffer) >= LEAST_BYTES]
        for buffer in filter(self.is_table, large):
            if (table := self.plan.sources.get(buffer)) is not None and table.size > _MOST_COPIED_BYTES:
                self.blobs[buffer] = Blob(digest_of(table), table.size, is_table=True), table
        constants = _Block([buffer for buffer in used if _bytes_of(buffer) < LEAST_BYTES])
        copied = sorted((buffer for buffer in large if buffer not in self.blobs), key=lambda b: not self.is_table(b))
        rooms = dict(constants.rooms()) | dict(zip(copied, adjacent_bytes([_bytes_of(buffer) for buffer in copied])))
        self.pack(rooms)
        image = self.build.image()
        return Program(
            self.signature,
            image,
            np.array(self.instructions, np.int32),
            np.array(self.registers, np.int64),
            {register: name for name, register, _ in self.generated.values()},
            {self.addresses[buffer]: offset for buffer, offset in constants.offsets.items()},
            {self.addresses[buffer]: self.blobs[buffer][0] for buffer in large},
            self.objects,
            constants.memory,
            dict(self.blobs[buffer] for buffer in large),
            self.complaints,
            self.sites,
            self.steps,
            self.most_arguments,
            [self.scratch, *self.slot_registers.values()],
            needs=needs,
        )

    def top_level(self, steps: Sequence[Step]) -> dict[int, list[int]]:
        """Writes the instructions of `steps`, and gives `Program.needs`."""
        names_read, positions = dict[int, set[str]](), dict[int, list[int]]()
        for step in steps:
            self.names_read, self.skippable = names_read[id(step)], positions[id(step)] = set(), []
            self.step(step)
        needs: dict[int, list[int]] = {}
        self.skippable, outputs = [], list(self.signature.outputs)
        if len(outputs) > 1:
            for step_id, mask in outputs_needing(self.plan, outputs, names_read, self.buffers_of).items():
                needs.setdefault(mask, []).extend(positions[step_id])
        return needs

    def urgency(self, step: Step, input_names: set[str]) -> int:
        if isinstance(step, Require) and dims.names_in([step.condition.zero, *step.condition.shown]) <= input_names:
            return 0
        if isinstance(step, Reserve) and (name := self.output_names.get(step.buffer)) is not None:
            return 1 if dims.names_in(self.signature.outputs[name].shape) <= input_names else 2
        return 2

    # Registers

    def emit(self, op: Op, *operands: int) -> int:
        position = len(self.instructions)
        self.instructions += [op, 2 + len(operands), *operands]
        if op > Op.BROADCAST and (op, operands[:1]) != (Op.RESERVE, (self.scratch,)):
            self.skippable.append(position)
        return position

    def new_register(self, first_value: int = 0) -> int:
        self.registers.append(first_value)
        return len(self.registers) - 1

    def new_slot(self) -> int:
        address, *_ = map(self.new_register, EMPTY_SLOT)
        return address

    def object(self, item: Any) -> int:
        self.objects[register := self.new_register()] = item
        return register

    def name(self, text: str) -> int:
        if text not in self.names:
            self.names[text] = self.new_register()
        return self.names[text]

    def address(self, buffer: Buffer) -> int:
        if buffer in self.slots:
            if self.slots[buffer] not in self.slot_registers:
                self.slot_registers[self.slots[buffer]] = self.new_slot()
            return self.slot_registers[self.slots[buffer]]
        if buffer not in self.addresses:
            self.addresses[buffer] = self.new_register()
        return self.addresses[buffer]

    # Dimensions

    def dim(self, dim: Dim) -> int:
        """The register that holds `dim` from here on."""
        if not isinstance(dim, Symbolic):
            if dim not in self.literals:
                self.literals[dim] = self.new_register(min(max(dim, _INT64.min), _INT64.max))
            return self.literals[dim]
        self.names_read |= dim.names
        if dim not in self.evaluated:
            self.evaluated[dim] = dims.fold(
                dim,
                number=self.dim,
                name=lambda atom: self.names[atom.text],
                function=lambda atom, arguments: self.fold(_ATOM_OPS[atom.kind], arguments),
                term=self.term,
                add=partial(self.fold, Op.ADD),
            )
        return self.evaluated[dim]

    def term(self, coefficient: int, factors: list[int]) -> int:
        return self.fold(Op.MUL, factors if factors and coefficient == 1 else [*factors, self.dim(coefficient)])

    def fold(self, op: Op, operands: Sequence[int]) -> int:
        def apply(a: int, b: int) -> int:
            if (op, a, b) not in self.computed:
                self.computed[op, a, b] = self.new_register()
                self.emit(op, self.computed[op, a, b], a, b)
            return self.computed[op, a, b]

        return reduce(apply, operands)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Instructions that may be skipped, so nothing later can count on their results."""
        outer = self.computed, self.evaluated
        self.computed, self.evaluated = self.computed.new_child(), self.evaluated.new_child()
        yield
        self.computed, self.evaluated = outer

    def forget_dimensions(self) -> None:
        """A name is about to change its value."""
        for computed, evaluated in zip(self.computed.maps, self.evaluated.maps):
            computed.clear()
            evaluated.clear()

    # Steps

    def bind_inputs(self) -> None:
        self.registers[Fixed.INPUT_COUNT] = len(self.signature.inputs)
        given: list[tuple[Dim, int]] = []
        for name, type in self.signature.inputs.items():
            shape = [self.new_register() for _ in type.shape]
            self.emit(
                Op.INPUT, self.object(name), self.object(type.dtype), self.address(self.plan.inputs[name]), *shape
            )
            given += zip(type.shape, shape)
        for size, register in given:
            if (dimension := dims.name_of(size)) and dimension not in self.names:
                self.names[dimension] = register
                capped = self.fold(Op.MIN, [register, self.dim(dims.high(size))])
                self.emit(Op.EXPECT, register, self.fold(Op.MAX, [capped, self.dim(dims.low(size))]))
        for size, register in given:
            if self.dim(size) != register:
                self.emit(Op.EXPECT, register, self.dim(size))

    def step(self, step: Step) -> None:
        match step:
            case Launch():
                self.launch(step)
            case Reserve(buffer, size, keep):
                self.reserve(buffer, self.dim(size * buffer.dtype.itemsize), keep)
            case Swap(first, second):
                self.emit(Op.SWAP, self.address(first), self.address(second))
            case Require(condition, error):
                self.complaints.append((error, condition.message))
                self.emit(
                    Op.REQUIRE, self.dim(condition.zero), len(self.complaints) - 1, *map(self.dim, condition.shown)
                )
            case Define(name, source):
                if isinstance(source, Buffer):
                    op, operand = Op.LOAD_BOOL if source.dtype is boolean else Op.LOAD_INT64, self.address(source)
                else:
                    op, operand = Op.MOVE, self.dim(source)
                if name.name in self.names:
                    self.forget_dimensions()
                self.emit(op, self.name(name.name), operand)
            case Branch(condition, then, otherwise):
                to_otherwise = self.emit(Op.JUMP_UNLESS, self.dim(condition), 0)
                self.block(then)
                to_end = self.emit(Op.JUMP_UNLESS, Fixed.ZERO, 0)
                self.land(to_otherwise)
                self.block(otherwise)
                self.land(to_end)
            case Repeat(condition, body):
                self.forget_dimensions()
                top = len(self.instructions)
                to_end = self.emit(Op.JUMP_UNLESS, self.dim(condition), 0)
                self.block(body)
                self.emit(Op.JUMP_BACK, top)
                self.land(to_end)

    def block(self, steps: Sequence[Step]) -> None:
        with self.scope():
            for step in steps:
                self.step(step)

    def land(self, jump: int) -> None:
        self.instructions[jump + 3] = len(self.instructions)

    def reserve(self, buffer: Buffer, count: int, keep: bool) -> None:
        if (name := self.output_names.get(buffer)) is None:
            self.emit(Op.RESERVE, self.address(buffer), count, keep)
        else:
            shape = map(self.dim, self.signature.outputs[name].shape)
            allocator = self.object(OutputAllocator(name))
            self.emit(
                Op.OUTPUT, self.object(name), self.object(buffer.dtype), self.address(buffer), allocator, count, *shape
            )

    def buffers_of(self, launch: Launch) -> list[Buffer]:
        if id(launch) not in self.fingerprints:
            self.fingerprints[id(launch)] = fingerprint(launch.kernel)
        return [parameter for parameter in self.fingerprints[id(launch)][1] if isinstance(parameter, Buffer)]

    def launch(self, launch: Launch) -> None:
        kernel, (key, parameters) = launch.kernel, self.fingerprints[id(launch)]
        if kernel.items == 0:
            return
        if key not in self.generated:
            name = f"{type(kernel).__name__}_{len(self.generated)}"
            k = KernelEmitter(self.module, name, parameters)
            kernel.emit(k, k.parameters[1], k.parameters[2])
            k.close()
            if not self.dump_folder:  # IR that LLVM refuses is dumped too.
                self.build.catch_up()
            self.generated[key] = name, self.new_register(), k.sizes
        name, code, sizes = self.generated[key]
        self.reserve_scratch(kernel.scratch_bytes)
        arguments = [*map(self.parameter, parameters), *map(self.dim, sizes)]
        self.most_arguments = max(self.most_arguments, len(arguments))
        position = self.emit(Op.LAUNCH, code, self.dim(kernel.items), self.dim(kernel.cost), self.scratch, *arguments)
        constants = [p for p in parameters if isinstance(p, Buffer) and p in self.plan.constants]
        weights = constants if kernel.arithmetic[1] != 0 else []  # Other kernels may read only a part of theirs.
        self.weights.update(weights)
        self.steps.append(
            KernelStep(
                position, name, launch.description, launch.labels, kernel.arithmetic, sum(map(_bytes_of, weights))
            )
        )

    def reserve_scratch(self, count: Dim) -> None:
        gap = self.plan.target.tuning.scratch_gap
        stride = self.dim((dims.ceildiv(count, SCRATCH_HEADER_BYTES) + 1) * SCRATCH_HEADER_BYTES + gap)
        if (Op.RESERVE, self.scratch, stride) not in self.computed:
            self.computed[Op.RESERVE, self.scratch, stride] = stride
            self.emit(Op.RESERVE, self.scratch, self.fold(Op.MUL, [stride, Fixed.THREADS]), False)

    def parameter(self, parameter: Parameter) -> int:
        if isinstance(parameter, Buffer):
            return self.address(parameter)
        if isinstance(parameter, Word):
            return self.address(parameter.value) if isinstance(parameter.value, Buffer) else self.dim(parameter.value)
        self.sites.append((parameter.node, parameter.rule.value))
        return self.dim(len(self.sites) - 1)

    # Constants

    def is_table(self, constant: Buffer) -> bool:
        return constant not in self.weights and _bytes_of(constant) >= _TABLE_BYTES

    def pack(self, rooms: dict[Buffer, Array]) -> None:
        """The largest go first, and few at once: a source is resident while it is copied, and then least else is."""
        waiting = iter(sorted(rooms, key=_bytes_of, reverse=True))

        def pack_some() -> None:
            for buffer in waiting:
                progress.report(f"{len(rooms)} weights left to pack")
                room = rooms.pop(buffer)  # If the process has these bytes already, their room is given back at once.
                self.plan.constants[buffer](room.view(buffer.dtype.numpy))
                if room.size >= LEAST_BYTES:
                    release_mapped_pages()
                    blob = Blob(digest_of(room), room.size, self.is_table(buffer))
                    self.blobs[buffer] = blob, shared(blob, room)

        for _ in range(min(_PACKERS, len(rooms))):
            self.crew.add(pack_some)


class _Block:
    """Room for constants, one after the other."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self.offsets, end = {}, 0
        for buffer in buffers:
            self.offsets[buffer] = end
            end += dims.ceildiv(max(_bytes_of(buffer), 1), CACHE_LINE) * CACHE_LINE
        self.memory = aligned_bytes(end, zeroed=True)

    def rooms(self) -> Iterator[tuple[Buffer, Array]]:
        for buffer, offset in self.offsets.items():
            yield buffer, self.memory[offset : offset + _bytes_of(buffer)]


def _bytes_of(constant: Buffer) -> int:
    return dims.evaluate(constant.size, {}) * constant.dtype.itemsize
