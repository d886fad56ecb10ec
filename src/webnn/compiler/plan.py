"""The steps of a dispatch, before memory is assigned and code is generated."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import numpy as np

from webnn.compiler.buffers import Buffer
from webnn.compiler.isa import Target
from webnn.compiler.kernel import THREADS, Kernel
from webnn.ir import Array, Condition, DataType, Declined, Dim, Node, Symbolic, Value
from webnn.ir.mapping import release_mapped_pages
from webnn.options import Precision

T = TypeVar("T")

_SLICE_BYTES = 1 << 22


@dataclass
class Launch:
    kernel: Kernel
    nodes: tuple[Node, ...]
    names_its_nodes: bool
    """Whether it said that it computes `nodes`, rather than being launched while they were planned."""
    description: str = ""
    result: Buffer | None = None
    """For a tuned kernel, the only buffer from earlier steps that it may write."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(str, self.nodes)))


@dataclass
class Reserve:
    """Makes room for a buffer's elements. Its contents are lost unless `keep`."""

    buffer: Buffer
    size: Dim
    keep: bool = False


@dataclass
class Swap:
    """Exchanges the memory of two temporary buffers."""

    first: Buffer
    second: Buffer


@dataclass
class Require:
    condition: Condition
    error: Literal["TypeError", "OperationError"]


@dataclass
class Define:
    """Gives a named dimension a value: that of another dimension, or the first element of an int64 or bool buffer."""

    name: Symbolic
    source: Dim | Buffer


@dataclass
class Branch:
    """Runs `then` unless `condition` is 0."""

    condition: Dim
    then: list[Step] = field(default_factory=list)
    otherwise: list[Step] = field(default_factory=list)


@dataclass
class Repeat:
    """Runs `body` for as long as `condition` is not 0."""

    condition: Dim
    body: list[Step] = field(default_factory=list)


Step = Launch | Reserve | Swap | Require | Define | Branch | Repeat


class Plan:
    def __init__(self, target: Target, precision: Precision = "model") -> None:
        self.target, self.threads, self.precision = target, THREADS, precision
        self.steps: list[Step] = []
        self.inputs: dict[str, Buffer] = {}
        self.outputs: dict[str, Buffer] = {}
        self.constants: dict[Buffer, Callable[[Array], None]] = {}
        """What fills each constant buffer. Those that no kernel uses are never filled."""
        self.sources: dict[Buffer, Array] = {}
        """For constant buffers that need no rearranging, the bytes where they already lie."""
        self.launches: list[Launch] = []
        """Those among `steps`, and those inside branches and loops."""
        self.nodes: tuple[Node, ...] = ()
        """The nodes that the next launches stand for, unless they say otherwise."""
        self.origins: dict[Value, Node] = {}
        """For the result of a node that is part of a composite, that composite."""
        self.declined: dict[Node, dict[str, str]] = {}
        """For `explain`: the faster methods that a node was considered for, and why it did not get each."""

    def decline(self, node: Node, method: str, reason: str) -> None:
        self.declined.setdefault(node, {})[method] = reason

    def unless_declined(self, node: Node, method: str, outcome: T | Declined) -> T | None:
        if isinstance(outcome, Declined):
            self.decline(node, method, outcome.reason)
            return None
        return outcome

    def add(self, step: Step) -> None:
        self.steps.append(step)

    def launch(self, kernel: Kernel, nodes: tuple[Node, ...] = ()) -> None:
        self.launches.append(Launch(kernel, nodes or self.nodes, names_its_nodes=bool(nodes)))
        self.add(self.launches[-1])

    def allocate(self, dtype: DataType, size: Dim) -> Buffer:
        """A temporary buffer, aligned to a cache line, that lives until the last step that uses it."""
        buffer = Buffer(dtype, size)
        self.add(Reserve(buffer, size))
        return buffer

    def constant(self, array: Array) -> Buffer:
        """The elements of `array` in row-major order."""

        def fill(room: Array) -> None:
            """In slices, so that a table in a mapped file is never all resident."""
            count = array.nbytes // _SLICE_BYTES + 1
            for pair in zip(*(np.array_split(np.atleast_1d(a), count) for a in (room.reshape(array.shape), array))):
                np.copyto(*pair)
                if count > 1:
                    release_mapped_pages()

        buffer = self.packed(DataType.of(array.dtype), array.size, fill)
        if array.flags.c_contiguous and array.flags.aligned:
            self.sources[buffer] = array.reshape(-1).view(np.uint8)
        return buffer

    def packed(self, dtype: DataType, size: int, fill: Callable[[Array], None]) -> Buffer:
        """A constant that `fill` writes straight into its final place, a vector of zeros."""
        buffer = Buffer(dtype, size)
        self.constants[buffer] = fill
        return buffer

    def require(self, condition: Condition, error: Literal["TypeError", "OperationError"] = "TypeError") -> None:
        if condition.zero != 0:
            self.add(Require(condition, error))

    def define(self, name: Symbolic, source: Dim | Buffer) -> None:
        self.add(Define(name, source))

    @contextmanager
    def inside(self, steps: list[Step]) -> Iterator[None]:
        """Sends new steps to an arm of a branch or the body of a loop."""
        outer, self.steps = self.steps, steps
        yield
        self.steps = outer
