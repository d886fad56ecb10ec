"""The thread pool. Workers are threads of the system that sit in generated code, and so never wait for the GIL."""

from __future__ import annotations

import os
from collections.abc import Callable
from enum import IntEnum
from functools import partial

import numpy as np

from webnn.concurrency import STARTING, start_daemon
from webnn.runtime.memory import aligned_bytes

LINE = 16  # Words that different threads write stay this far apart.


class Field(IntEnum):
    THREADS = 0
    JOB = 1
    CLOSED = 2  # A worker that wakes to this returns.
    TAKEN = LINE  # By the one dispatch that may use the pool.
    AWAITED = LINE + 1
    MISSED_CYCLES = LINE + 2
    SLEEPERS = 2 * LINE
    DONE = 3 * LINE
    SEATS = 4 * LINE


class Seat(IntEnum):
    SHARE = 0
    ASLEEP = 1
    SEMAPHORE = 2


class Job(IntEnum):
    KERNEL = 0
    ITEMS = 1
    CHUNKS = 2
    SCRATCH = 3
    SCRATCH_STRIDE = 4
    ARGUMENTS = 5


class Pool:
    """One for each thread count, shared by all models. A dispatch that finds it taken runs on its own thread."""

    def __init__(self, threads: int, work: Callable[[int, int], object]) -> None:
        self._threads, self._work = threads, work
        self._words = aligned_bytes(8 * (Field.SEATS + threads * LINE)).view(np.int64)
        self.address = self._words.ctypes.data
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._words[:] = 0
        self._words[Field.THREADS], self._started = self._threads, 1

    def start(self) -> None:
        """Starts the workers that are missing. A fork does not: gevent's own hook expects to find a single thread."""
        with STARTING:
            while (number := self._started) < self._threads:
                self._started += 1
                start_daemon(f"webnn-{number}", partial(self._serve, number))

    def _serve(self, number: int) -> None:
        self._work(self.address, number)  # Never returns, so the pool outlives the interpreter's clean-up.
