"""All that a standalone model needs of an operating system. The rest is in `standalone/`, and serves every system."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from webnn.compiler.dsl import Emitter, Pointer, Reg

MESSAGE_BYTES = 2048
PATH_BYTES = 1 << 15
WORK = "work"
"""The function of one word that a new thread runs."""


class System(ABC):
    """Emits the system's side of one function. Addresses and handles are int64, whatever the size of a pointer."""

    most_bytes: ClassVar[int] = 1 << 46
    """No larger block is asked for."""

    def __init__(self, k: Emitter) -> None:
        self.k = k

    # The model

    @abstractmethod
    def description(self) -> Pointer:
        """The bytes that `describe` gave."""

    @abstractmethod
    def kernel(self, word: Reg) -> Reg:
        """The address of the kernel for which `describe` was given this word."""

    def has_feature(self, number: Reg) -> Reg:
        """Whether the processor has this one of `probing.FEATURES`."""
        return number.eq(number)

    def guard_weights(self, model: Reg) -> Reg:
        """Keeps writes to the model's file from reaching its weights, in this process. Gives a status."""
        return self.k.index(0)

    def stop_guarding(self, model: Reg) -> None:
        return

    # Memory. Workers never ask for any.

    @abstractmethod
    def allocate(self, count: Reg) -> Reg:
        """Gives 0 if there is too little. Any alignment will do."""

    @abstractmethod
    def free(self, address: Reg) -> None: ...

    def prefer_huge_pages(self, address: Reg, count: Reg) -> None:
        return

    @abstractmethod
    def message_buffer(self) -> Reg:
        """`MESSAGE_BYTES` that are this thread's own and start with a zero, or 0 if there is no memory for them."""

    # Threads

    @abstractmethod
    def cores(self) -> Reg:
        """How many threads a model should have if its creator does not say."""

    def process(self) -> Reg:
        """A number that is not 0, and differs in the child of a fork."""
        return self.k.index(1)

    @abstractmethod
    def start_thread(self, worker: Reg) -> Reg:
        """Has a new thread call `WORK` with this word, however late. Gives its handle, or 0 if there can be none."""

    @abstractmethod
    def join(self, thread: Reg) -> None: ...

    @abstractmethod
    def new_semaphore(self) -> Reg:
        """One whose count is 0, or else 0. It never counts beyond 2."""

    @abstractmethod
    def free_semaphore(self, semaphore: Reg) -> None: ...

    @abstractmethod
    def wait(self, semaphore: Reg) -> None:
        """Only workers do."""

    @abstractmethod
    def wake(self, semaphore: Reg) -> None: ...

    @abstractmethod
    def nap(self) -> None:
        """Leaves the core to other threads for a moment."""

    def clock(self) -> Reg:
        """Ticks at some steady rate, and is positive."""
        return self.k.clock()


class SystemWithFiles(System):
    """Paths are UTF-8."""

    @abstractmethod
    def write_own_path(self, path: Pointer) -> None:
        """Writes the library's path into `PATH_BYTES` of zeros, if it is known."""

    @abstractmethod
    def is_separator(self, byte: Reg) -> Reg: ...

    @abstractmethod
    def open(self, path: Reg) -> Reg:
        """Gives a file to read, or -1."""

    @abstractmethod
    def close(self, file: Reg) -> None: ...

    @abstractmethod
    def length(self, file: Reg) -> Reg: ...

    def stamp(self, file: Reg) -> Reg:
        """A number that changes when the file is written to, on systems where such a write might reach the weights."""
        return self.k.index(0)

    @abstractmethod
    def map(self, file: Reg, count: Reg) -> Reg:
        """Gives 0 if it cannot."""

    @abstractmethod
    def unmap(self, address: Reg, count: Reg) -> None: ...
