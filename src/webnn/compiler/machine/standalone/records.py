"""What a standalone model keeps in memory: its caller's records, its description, and its own state."""

from __future__ import annotations

from enum import IntEnum, auto

from webnn.compiler.dsl import Index, Reg
from webnn.compiler.machine.standalone.layout import Address, Link, Many, Record, Word, Words
from webnn.ir import DataType

MOST_AXES = 8
NONE = -1
"""In place of a number or a size."""

TYPE_CODES = {
    DataType.float32: 1,
    DataType.uint8: 2,
    DataType.int8: 3,
    DataType.uint16: 4,
    DataType.int16: 5,
    DataType.int32: 6,
    DataType.int64: 7,
    DataType.boolean: 9,
    DataType.float16: 10,
    DataType.float64: 11,
    DataType.uint32: 12,
    DataType.uint64: 13,
    DataType.bfloat16: 16,
    DataType.uint4: 21,
    DataType.int4: 22,
}
"""As ONNX numbers them."""


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = auto()
    BAD_INPUT = auto()
    BAD_INDEX = auto()
    RUN_FAILED = auto()
    NO_MEMORY = auto()
    BAD_WEIGHTS = auto()
    BAD_PROCESSOR = auto()


# What callers see


class Tensor(Record):
    data, type, rank, shape = Word(), Word(), Word(), Words(MOST_AXES)

    @property
    def is_present(self) -> Reg:
        return self.type.ne(0)

    def set(self, data: Index, type: Index, *shape: Index) -> None:
        self.data, self.type, self.rank = data, type, len(shape)
        for axis, size in enumerate(shape):
            self.shape[axis] = size


class Port(Record):
    name, type, rank, shape, size_names = Word(), Word(), Word(), Words(MOST_AXES), Words(MOST_AXES)
    is_optional, is_held = Word(), Word()


# The description. Inputs and outputs have numbers: first those that callers see, and then the hidden ones.


class Operation(IntEnum):
    NUMBER = 0
    SIZE = auto()
    ADD = auto()
    MUL = auto()
    FLOORDIV = auto()
    MIN = auto()
    MAX = auto()
    BROADCAST = auto()


class Formula(Record):
    """A number, the size of an input's axis, or an operation on two other formulas."""

    operation, number, axis, left, right = Word(), Word(), Word(), Link(), Link()


class DeclaredSize(Record):
    size, name = Word(), Link()


class Declaration(Record):
    name, type, rank, sizes, is_optional, is_held = Link(), Word(), Word(), Many(DeclaredSize), Word(), Word()


class Axis(Record):
    least, most, origin = Link(), Link(), Link()


class Expectation(Record):
    """What a variant needs of an input. With a type of 0, that is to be left out."""

    type, axes, text, bound = Word(), Many(Axis), Link(), Link()


class Patch(Record):
    register, value = Word(), Word()


class Complaint(Record):
    status, template = Word(), Link()


class Site(Record):
    node, wraps = Link(), Word()


class Code(Record):
    """A program. Its registers hold numbers for the names and data types of inputs and outputs."""

    number, instructions, registers = Word(), Link(), Link()
    kernels, constants, slots = Many(Patch), Many(Patch), Many(Patch)
    complaints, sites = Many(Complaint), Many(Site)


class Growth(Record):
    code, length, new_rows = Link(), Link(), Link()
    first_past, sizes, is_private, overwrites = Word(), Word(), Word(), Word()


class Trim(Record):
    output, dropped_axes = Word(), Word()


class Variant(Record):
    expectations, excesses, trims = Many(Expectation), Many(Formula), Many(Trim)
    code, growth = Link(), Link()


class Feature(Record):
    number, name = Word(), Link()


class Edition(Record):
    """The variants for one instruction set."""

    name, features, variants = Link(), Many(Feature), Many(Variant)


class Carry(Record):
    """An input that an output of the run before feeds. A variable's first value is at an offset in the weights."""

    input, output, type, can_start, first_shape, first_value = Word(), Word(), Word(), Word(), Many(Formula), Word()
    grows, is_of_encoder = Word(), Word()

    @property
    def is_cache(self) -> Reg:
        return self.first_value.eq(NONE)


class Description(Record):
    inputs, outputs, editions, carries = Many(Declaration), Many(Declaration), Many(Edition), Many(Carry)
    all_inputs, all_outputs, codes, most_arguments = Word(), Word(), Word(), Word()
    entropy, switch, has_variables = Word(), Word(), Word()
    weights_name, weights_bytes, weights_header, digests = Link(), Word(), Link(), Link()


# What exists while it runs


class Worker(Record):
    pool, seat, thread = Word(), Word(), Word()


SHELF_WORDS = 4
IDLE_RUNS = 64


class Model(Record):
    edition, weights, file, stamp = Address(Edition), Word(), Word(), Word()
    is_copy, lease, watcher, stops_watching = Words(), Word(), Word(), Words()
    threads, pool, workers, process, lock = Word(), Word(), Address(Worker), Words(), Words()
    own_state, runs_so_far = Word(), Words()
    idle_runs = Words(IDLE_RUNS)
    shelves = Words(0)
    """For each output, blocks that callers have given back."""


class State(Record):
    model, lock = Address(Model), Words()
    capacity = Word()
    """The rows for which each growing cache has room."""
    tensors = Words(0)

    @property
    def held(self) -> Tensor:
        """One for each carry."""
        return Tensor(self.tensors.address)


class Run(Record):
    """All that one caller needs. It is kept for later runs."""

    model, code, status, job = Address(Model), Address(Code), Word(), Word()
    inputs, outputs = Address(Tensor), Address(Tensor)
    temporaries = Address(Tensor)
    """One for each carry."""
    entropy, switch, is_private = Words(), Words(), Words()
    registers = Words(0)
    """The address of those of each code, once it has run."""
