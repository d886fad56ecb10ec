"""A compiled graph: machine code for its kernels, and a table of instructions that says when to run which."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any

from webnn.ir import Array, Dim, Signature
from webnn.ir.choices import KernelChoice
from webnn.runtime.blobs import Blob
from webnn.runtime.growing import Growth
from webnn.runtime.library import Image


class Op(IntEnum):
    """An instruction is its opcode, its length, then these operands. Each is a register's number unless it says `#`."""

    ADD = 0  # result, a, b; and so for the next five
    MUL = auto()
    FLOORDIV = auto()
    MIN = auto()
    MAX = auto()
    BROADCAST = auto()
    MOVE = auto()  # result, source
    LOAD_INT64 = auto()  # result, address
    LOAD_BOOL = auto()  # result, address
    REQUIRE = auto()  # zero, #complaint, *shown
    RESERVE = auto()  # slot (the first of its registers), bytes, #keep
    SWAP = auto()  # slot, slot
    JUMP_UNLESS = auto()  # condition, #target
    JUMP_BACK = auto()  # #target
    LAUNCH = auto()  # kernel, items, cost, scratch slot, *arguments
    INPUT = auto()  # name, dtype, address, *shape
    EXPECT = auto()  # a, b: the inputs do not fit unless these are equal
    OUTPUT = auto()  # name, dtype, address, allocator for large arrays, bytes, *shape
    FINISH = auto()
    SKIP = auto()  # the operands of the instruction that it replaces


class Fixed(IntEnum):
    """The registers that every program has."""

    ZERO = 0
    INSTRUCTIONS = auto()
    POOL = auto()
    THREADS = auto()
    JOB = auto()
    HOST = auto()  # whatever the host needs
    POSITION = auto()  # of the instruction that the host is to deal with
    INPUT_COUNT = auto()
    TRACE = auto()  # where to write the next launch's (position, start, end), or 0
    TRACE_END = auto()
    FAULT = auto()  # set by a kernel, with the next three
    FAULT_SITE = auto()
    FAULT_INDEX = auto()
    FAULT_SIZE = auto()
    FIRST_FREE = auto()


class Slot(IntEnum):
    """The registers of a piece of memory that grows to what a run needs."""

    ADDRESS = 0
    CAPACITY = auto()
    PEAK = auto()  # the most bytes asked for since the host last cleared it


EMPTY_SLOT = 0, -1, 0
ALL_OUTPUTS = -1

# Smaller outputs come from `numpy.empty`; larger ones are recycled, because fresh pages are slow.
LARGE_OUTPUT_BYTES = 1 << 16


@dataclass(frozen=True)
class KernelStep:
    """One launch, for people and profilers."""

    position: int
    kernel: str
    """The name of its function in the generated code."""
    description: str
    labels: tuple[str, ...]
    arithmetic: tuple[str, Dim]
    weight_bytes: int


@dataclass(frozen=True)
class OutputAllocator:
    """Stands for the register that recycles one output's large arrays."""

    name: str


@dataclass
class Program:
    signature: Signature
    image: Image
    instructions: Array
    registers: Array
    """The registers' first values. Loading fills in those that the next four fields list."""
    kernels: dict[int, str]
    constant_offsets: dict[int, int]
    blobs: dict[int, Blob]
    objects: dict[int, Any]
    constants: Array
    """The small ones."""
    contents: dict[Blob, Array]
    """The bytes of the large ones, in the order in which a run reads them. Other programs may share them."""
    complaints: list[tuple[str, str]]
    """The exception's name and the message's template, for each `REQUIRE`."""
    sites: list[tuple[str, str]]
    """The node and its rule, for each place that may meet a bad index."""
    steps: list[KernelStep]
    most_arguments: int
    slots: list[int]
    growth: Growth | None = None
    choices: tuple[KernelChoice, ...] = ()
    needs: dict[int, list[int]] = field(default_factory=dict)
    """The positions of instructions, by the outputs that need them: a bit for each, in the signature's order."""

    def instructions_without(self, unwanted: Container[str]) -> Array:
        """A table that skips whatever only the `unwanted` outputs need."""
        wanted = sum(1 << number for number, name in enumerate(self.signature.outputs) if name not in unwanted)
        table = self.instructions.copy()
        for position in (at for mask, positions in self.needs.items() if not mask & wanted for at in positions):
            # Arithmetic on sizes is never skipped, so it must not meet those of an earlier run.
            if table[position] in (Op.MOVE, Op.LOAD_INT64, Op.LOAD_BOOL):
                table[position], table[position + 3] = Op.MOVE, Fixed.ZERO
            else:
                table[position] = Op.SKIP
        return table
