"""What a kernel is: a description that can emit its own code, and be told apart from others without emitting it."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Emitter, Index, Module, Pointer, Reg
from webnn.ir import Dim, dims
from webnn.ir.dims import Atom
from webnn.ir.types import int64, uint8
from webnn.ops.indexing import IndexRule

SCRATCH_HEADER_BYTES = 128
NOTHING_PREPARED = -1
THREADS = dims.named(dims.HiddenName("threads"), low=1)
"""The thread count. It is a size that the run supplies, so that one program serves every count."""


class IndexSite:
    """A node that may meet a bad index, as the error will name it."""

    def __init__(self, node: str, rule: IndexRule) -> None:
        self.node, self.rule = node, rule


class Word:
    """A size, or the address of a constant, passed as an argument so that kernels need not differ by it."""

    def __init__(self, value: Dim | Buffer) -> None:
        self.value = value

    @property
    def size(self) -> Dim:
        assert not isinstance(self.value, Buffer)
        return self.value


Parameter = Buffer | IndexSite | Word


class Kernel(ABC):
    """Subclasses are dataclasses whose fields are dataclasses, tuples, buffers, index sites and hashable values.

    The buffers and sites found there become arguments, so kernels that differ only in those share their code.
    """

    method: ClassVar[str] = ""
    """What tells it from the usual kernel for its operator, in profiles: "Winograd" in "conv 3x3 (Winograd)"."""

    @property
    @abstractmethod
    def items(self) -> Dim:
        """How many independent pieces of work there are. Threads take ranges of them, in any order."""

    @property
    @abstractmethod
    def cost(self) -> Dim:
        """Roughly the processor cycles that all items take. Cheap kernels stay on the calling thread."""

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        """For profiles: the type in which it multiplies, and how many multiply-adds that takes."""
        return "float32", 0

    @property
    def scratch_bytes(self) -> Dim:
        """The size of `KernelEmitter.scratch`."""
        return 0

    @abstractmethod
    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        """Emits the code for the items in [begin, end), which is never empty."""


def fingerprint(kernel: Kernel) -> tuple[Hashable, list[Parameter]]:
    """A key that is equal for kernels with the same code, and this kernel's arguments for that code."""
    parameters: list[Parameter] = []
    records: list[Hashable] = []
    numbers: dict[int, int] = {}

    def visit(part: Any) -> Hashable:
        if isinstance(part, tuple):
            return tuple(map(visit, part))
        is_parameter = isinstance(part, Parameter)
        if not is_parameter and not dataclasses.is_dataclass(part):
            return repr(part) if isinstance(part, float) else part
        if id(part) not in numbers:
            if is_parameter:
                parameters.append(part)
                records.append(getattr(part, "dtype", None))
            else:
                records.append((type(part), *(visit(getattr(part, field.name)) for field in dataclasses.fields(part))))
            numbers[id(part)] = len(records)
        return ("see", numbers[id(part)])

    visit(kernel)
    return tuple(records), parameters


class KernelEmitter(Emitter):
    """Emits `kernel(arguments, begin, end, scratch)`. The arguments are: the fault record, parameters, sizes."""

    def __init__(self, module: Module, name: str, parameters: list[Parameter]) -> None:
        super().__init__(module, name, 4)
        self._arguments = self.pointer(self.parameters[0], int64)
        self._positions = {parameter: position for position, parameter in enumerate(parameters, 1)}
        self._in_scratch: dict[Buffer, Pointer] = {}
        self.sizes: list[Dim] = []
        """The dimensions that the code takes as arguments."""
        self.scratch = self.pointer(self.parameters[3], uint8) + SCRATCH_HEADER_BYTES
        """This thread's own memory, aligned to a cache line. It holds nothing from one step to the next."""

    @contextmanager
    def unless_prepared(self, key: Index) -> Iterator[None]:
        """Skips its body if that last ran on this thread, in this step, with the same `key`, which is not negative."""
        header = self.pointer(self.parameters[3], int64)
        with self.when(header[0].ne(key)):
            header[0] = self.index(key)
            yield

    def _argument(self, position: int) -> Reg:
        at = self._arguments + position
        return self.pure(f"load i64, {at}", int64, 1, at)

    def has_prepared_nothing(self) -> Reg:
        return self.pointer(self.parameters[3], int64)[0].eq(NOTHING_PREPARED)

    def keep_in_scratch(self, buffer: Buffer, first_byte: Index) -> None:
        """For a buffer that no step reserves, and of which each thread has its own."""
        self._in_scratch[buffer] = (self.scratch + first_byte).of(buffer.dtype)

    def buffer(self, buffer: Buffer) -> Pointer:
        if buffer in self._in_scratch:
            return self._in_scratch[buffer]
        return self.pointer(self._argument(self._positions[buffer]), buffer.dtype)

    def word(self, word: Word) -> Reg:
        return self._argument(self._positions[word])

    def size(self, dim: Dim, bound: Mapping[str, Index] | None = None) -> Index:
        """The value of a dimension. `bound` gives loop counters, which may be vectors; other names are arguments."""
        counters = bound or {}
        names = dims.names_in([dim])
        if THREADS.name in names and names.isdisjoint(counters):  # These are long, and the step machine has them.
            return self._given_size(dim)

        def name(atom: Atom) -> Index:
            return counters[atom.text] if atom.text in counters else self._given_size(dims.from_atom(atom))

        return dims.fold(dim, number=int, name=name, function=self._function, term=_product, add=_sum)

    def _given_size(self, dim: Dim) -> Reg:
        if dim not in self.sizes:
            self.sizes.append(dim)
        return self._argument(1 + len(self._positions) + self.sizes.index(dim))

    def _function(self, atom: Atom, arguments: list[Index]) -> Index:
        result, *rest = arguments
        for other in rest:
            if atom.kind == "floordiv":
                counts = all(dims.at_most(0, argument) for argument in atom.arguments)
                result = result // other if counts else floor_divide(*self.alike(result, other))
            elif atom.kind == "broadcast":
                result = self.select(self.index(result).eq(1), other, result)
            else:
                result = self.min(result, other) if atom.kind == "min" else self.max(result, other)
        return result

    def report_bad_index(self, site: IndexSite, index: Index, size: Index) -> None:
        """Makes the dispatch fail after this step. The kernel goes on, so it must use a safe index instead."""
        record = self.pointer(self._argument(0), int64)
        with self.when(record.atomically("xchg", 1).eq(0)):
            record[1], record[2], record[3] = self._argument(self._positions[site]), self.index(index), self.index(size)


def floor_divide(a: Reg, b: Reg) -> Reg:
    quotient = a / b
    return quotient - ((quotient * b).ne(a) & ((a ^ b) < 0) & b.ne(0)).to(a.dtype)


def _product(coefficient: int, factors: list[Index]) -> Index:
    result: Index = coefficient
    for factor in sorted(factors, key=_depth):
        result = result * factor
    return result


def _sum(terms: list[Index]) -> Index:
    """Outer terms come first, so that their sum is hoisted; constants last, where they fold into addresses."""
    return sum(sorted(terms, key=lambda term: (isinstance(term, int), _depth(term))), 0)


def _depth(value: Index) -> tuple[int, int]:
    return (value.lanes, value.depth) if isinstance(value, Reg) else (0, 0)
