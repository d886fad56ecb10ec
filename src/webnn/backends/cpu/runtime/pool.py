"""The thread pool. Workers are Python threads that sit in generated code, and so never wait for the GIL.

A step's items are cut into chunks, and each thread's share of them is one word: the next chunk and the last. A thread
takes chunks from its own share, then from the others'. So a late or absent worker delays nothing, and while all are on
time, each core meets the same weights in every dispatch. A step cannot end while a chunk is out, which is why whoever
has taken one may read the job without any further handshake.
"""

from __future__ import annotations

import ctypes
import os
import threading
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from webnn.backends.cpu.dsl import Emitter, Module, Pointer, Reg, Routine
from webnn.backends.cpu.kernel import NOTHING_PREPARED
from webnn.backends.cpu.runtime.cpython import CPython
from webnn.backends.cpu.runtime.memory import aligned_bytes
from webnn.ir.types import int64

_LINE = 16  # Words that different threads write stay this far apart.
_SPINS_BEFORE_SLEEP = 20_000  # A fraction of a millisecond.
_CYCLES_WORTH_SHARING = 6_000
_CYCLES_A_CHUNK = 24_000
_CHUNKS_A_THREAD = 24
_CYCLES_WORTH_WAKING = 60_000


class Field(IntEnum):
    THREADS = 0
    JOB = 1
    NAP_LOCK = 2  # Always held: waiting for it is a portable short sleep.
    TAKEN = _LINE  # By the one dispatch that may use the pool.
    AWAITED = _LINE + 1
    MISSED_CYCLES = _LINE + 2
    SLEEPERS = 2 * _LINE
    DONE = 3 * _LINE
    SEATS = 4 * _LINE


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


def _seat(pool: Pointer, number: Reg) -> Pointer:
    return pool + (number * _LINE + Field.SEATS)


def _has_chunks(share: Reg) -> Reg:
    return share & 0xFFFFFFFF < share >> 32


@dataclass(frozen=True)
class _Drain(Routine):
    """Runs chunks until none is left. The caller of the step, in seat 0, gets its count back; workers add to DONE."""

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        pool, me = k.pointer(arguments[0], int64), arguments[1]
        threads, completed = pool[Field.THREADS], k.variable(0)
        for line in range(3):  # Their trips between the cores then overlap with that of the share.
            k.pointer(pool[Field.JOB], int64).prefetch(8 * line)
        for distance in k.loop(threads):
            seat = _seat(pool, k.select(me + distance < threads, me + distance, me + distance - threads))
            with k.forever():
                k.leave_if(~_has_chunks(seat.acquire(Seat.SHARE)))
                share = seat.atomically("add", 1, Seat.SHARE)
                k.leave_if(~_has_chunks(share))
                job, chunk = k.pointer(pool[Field.JOB], int64), share & 0xFFFFFFFF
                items, chunks = job[Job.ITEMS], job[Job.CHUNKS]
                scratch = job[Job.SCRATCH] + me * job[Job.SCRATCH_STRIDE]
                with k.when(completed.value.eq(0)):
                    k.pointer(scratch, int64)[0] = NOTHING_PREPARED
                begin, end = chunk * items // chunks, (chunk + 1) * items // chunks
                k.call(job[Job.KERNEL], job + Job.ARGUMENTS, begin, end, scratch)
                completed.value += 1
                k.leave_if(~_has_chunks(share + 1))
            with k.when((me > 0) & (completed.value > 0)):
                pool.atomically("add", completed.value, Field.DONE)
                completed.value = 0
        k.ret(completed.value)


def emit_worker(module: Module) -> None:
    k = Emitter(module, "work", 2)
    pool, me = k.pointer(k.parameters[0], int64), k.parameters[1]
    seat, python = _seat(pool, me), CPython(k)
    with k.forever():
        pool.atomically("add", 1, Field.SLEEPERS)
        seat.release(1, Seat.ASLEEP)
        python.call("PyThread_acquire_lock", seat[Seat.LOCK], 1)
        spins = k.variable(0)
        with k.forever():
            with k.when(spins.value.eq(0) | _has_chunks(seat.acquire(Seat.SHARE))):
                k.call(_Drain(), pool, me)
                spins.value = 0
            k.pause()
            spins.value += 1
            k.leave_if(spins.value > _SPINS_BEFORE_SLEEP)
    k.close()


def is_worth_sharing(items: Reg, cost: Reg) -> Reg:
    return (items > 1) & (cost >= _CYCLES_WORTH_SHARING)


def emit_shared_step(k: Emitter, pool: Pointer, job: Pointer, cost: Reg) -> None:
    """Runs `job` on all threads. The caller has taken the pool."""
    threads, python = pool[Field.THREADS], CPython(k)
    each = k.min(cost // (threads * _CYCLES_A_CHUNK) + 1, _CHUNKS_A_THREAD)
    chunks = k.min(k.min(each * threads, job[Job.ITEMS]), cost // (_CYCLES_WORTH_SHARING // 2))
    job[Job.CHUNKS] = chunks
    for number in k.loop(threads):
        first, last = ((n * chunks + threads - 1) // threads for n in (number, number + 1))
        _seat(pool, number).release(first | last << 32, Seat.SHARE)

    with k.when(pool.acquire(Field.SLEEPERS) > 0):
        missed = pool[Field.MISSED_CYCLES] + cost
        pool[Field.MISSED_CYCLES] = k.select(missed < _CYCLES_WORTH_WAKING, missed, 0)
        for number in k.loop(1, k.select(missed < _CYCLES_WORTH_WAKING, 0, k.min(threads, chunks))):
            seat = _seat(pool, number)
            with k.when(seat.atomically("xchg", 0, Seat.ASLEEP).ne(0)):
                pool.atomically("add", -1, Field.SLEEPERS)
                python.call("PyThread_release_lock", seat[Seat.LOCK])

    pool[Field.AWAITED] = awaited = pool[Field.AWAITED] + chunks - k.call(_Drain(), pool, 0)
    spins = k.variable(0)
    with k.forever():
        k.leave_if(pool.acquire(Field.DONE).eq(awaited))
        k.pause()
        spins.value += 1
        with k.when(spins.value > _SPINS_BEFORE_SLEEP):  # The thread with the last chunk may need this core.
            python.call("PyThread_acquire_lock_timed", pool[Field.NAP_LOCK], 20, 0)


class Pool:
    """One for each thread count, shared by all models. A dispatch that finds it taken runs on its own thread."""

    def __init__(self, threads: int, worker_address: int) -> None:
        self._threads = threads
        self._work = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(worker_address)
        self._words = aligned_bytes(8 * (Field.SEATS + threads * _LINE)).view(np.int64)
        self.address = self._words.ctypes.data
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        words = self._words
        words[:] = 0
        words[Field.THREADS], words[Field.NAP_LOCK] = self._threads, _held_lock()
        for number in range(1, self._threads):
            words[Field.SEATS + number * _LINE + Seat.LOCK] = _held_lock()
            threading.Thread(target=self._serve, args=(number,), name=f"webnn-{number}", daemon=True).start()

    def _serve(self, number: int) -> None:
        self._work(self.address, number)  # Never returns, so the pool outlives the interpreter's clean-up.


def _held_lock() -> int:
    lock: int = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 1)
    return lock
