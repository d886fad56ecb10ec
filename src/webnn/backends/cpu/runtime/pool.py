"""The thread pool. Workers are Python threads that sit in generated code, and so never wait for the GIL."""

from __future__ import annotations

import ctypes
import os
import threading
from enum import IntEnum

import numpy as np

from webnn.backends.cpu.runtime.memory import aligned_bytes

LINE = 16  # Words that different threads write stay this far apart.


class Field(IntEnum):
    THREADS = 0
    JOB = 1
    NAP_LOCK = 2  # Always held: waiting for it is a portable short sleep.
    TAKEN = LINE  # By the one dispatch that may use the pool.
    AWAITED = LINE + 1
    MISSED_CYCLES = LINE + 2
    SLEEPERS = 2 * LINE
    DONE = 3 * LINE
    SEATS = 4 * LINE


class Seat(IntEnum):
    SHARE = 0
    ASLEEP = 1
    LOCK = 2


class Job(IntEnum):
    KERNEL = 0
    ITEMS = 1
    CHUNKS = 2
    SCRATCH = 3
    SCRATCH_STRIDE = 4
    ARGUMENTS = 5


class Pool:
    """One for each thread count, shared by all models. A dispatch that finds it taken runs on its own thread."""

    def __init__(self, threads: int, worker_address: int) -> None:
        self._threads = threads
        self._work = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(worker_address)
        self._words = aligned_bytes(8 * (Field.SEATS + threads * LINE)).view(np.int64)
        self.address = self._words.ctypes.data
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        words = self._words
        words[:] = 0
        words[Field.THREADS], words[Field.NAP_LOCK] = self._threads, _held_lock()
        for number in range(1, self._threads):
            words[Field.SEATS + number * LINE + Seat.LOCK] = _held_lock()
            threading.Thread(target=self._serve, args=(number,), name=f"webnn-{number}", daemon=True).start()

    def _serve(self, number: int) -> None:
        self._work(self.address, number)  # Never returns, so the pool outlives the interpreter's clean-up.


def _held_lock() -> int:
    lock: int = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 1)
    return lock
