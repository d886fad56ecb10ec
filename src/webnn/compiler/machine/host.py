"""All that the step machine needs of the world around it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from webnn.compiler.dsl import Emitter, Module, Pointer, Reg


class Outcome(Enum):
    DONE = auto()
    MISFIT = auto()  # The inputs are not just as the program needs them.
    FAILED = auto()  # The host has been told why, or has itself said no.


class Tensor(NamedTuple):
    """An input or an output. Its name and data type are whatever words the host put in their registers."""

    name: Reg
    dtype: Reg
    rank: Reg
    size_at: Callable[[Reg], Pointer]
    """The register for the size of an axis."""


class Host(ABC):
    """Emits the host's side of one function. A method that can fail gives a flag, which is true if it did.

    `Fixed.HOST` is the host's own register. `Fixed.POSITION` is that of the instruction to grow a slot for or report.
    """

    def __init__(self, k: Emitter) -> None:
        self.k = k

    @classmethod
    @abstractmethod
    def emit_exports(cls, module: Module) -> None:
        """Adds the functions by which the host's loader reaches the machine."""

    # Calls

    @abstractmethod
    def enter(self) -> tuple[Pointer, Reg]:
        """Reads the two parameters of `dispatch`. Gives the registers, and whether the inputs are the wrong ones."""

    @abstractmethod
    def find_input(self, tensor: Tensor, address: Pointer) -> Reg:
        """Stores the address and sizes of a row-major input. It fails for another data type or rank."""

    @abstractmethod
    def leave(self, outcome: Outcome) -> None:
        """Returns from `dispatch`."""

    # Allocating

    @abstractmethod
    def allocate_output(self, tensor: Tensor, count: Reg, allocator: Reg, address: Pointer) -> Reg:
        """Stores the address of `count` bytes, which the caller of `dispatch` will own."""

    @abstractmethod
    def grow_slot(self) -> Reg:
        """Gives the slot of a `RESERVE` the capacity that it asks for."""

    # Reporting

    @abstractmethod
    def report(self) -> None:
        """An instruction has failed, and the dispatch is about to."""

    @abstractmethod
    def check_in(self) -> Reg:
        """Gives the ticks until the next check, or a negative number to end the dispatch. Short runs never ask."""

    @abstractmethod
    def detach(self) -> None:
        """The machine will not need the host for some microseconds at least."""

    # Waiting and waking

    @abstractmethod
    def clock(self) -> Reg:
        """Ticks at some steady rate, and is positive."""

    @abstractmethod
    def new_semaphore(self) -> Reg:
        """One whose count is 0. It never counts beyond 1 while its pool is open."""

    @abstractmethod
    def wait(self, semaphore: Reg) -> None: ...

    @abstractmethod
    def wake(self, semaphore: Reg) -> None: ...

    @abstractmethod
    def nap(self) -> None:
        """Leaves the core to other threads for a moment."""
