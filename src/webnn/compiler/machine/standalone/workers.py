"""Emits the starting and ending of a model's threads."""

from __future__ import annotations

from webnn.compiler.dsl import Reg
from webnn.compiler.machine.standalone import memory
from webnn.compiler.machine.standalone.layout import WORD
from webnn.compiler.machine.standalone.messages import fail_if
from webnn.compiler.machine.standalone.records import Model, Status, Worker
from webnn.compiler.machine.standalone.routines import check, return_if, routine
from webnn.compiler.machine.stealing import seat_of
from webnn.compiler.machine.system import System
from webnn.ir.types import int64
from webnn.runtime.pool import LINE, Field, Seat


@routine
def start_workers(system: System, model: Model) -> Reg:
    """Unless this process has them. The child of a fork has not."""
    k, process = system.k, system.process()
    return_if(model.process.acquire().eq(process), Status.OK)
    status = k.variable(Status.OK)
    with memory.locked(system, model.lock), k.when(model.process.acquire().ne(process)):
        status.value = _start(system, model)
        for has_started in k.branches(status.value.eq(Status.OK)):
            if has_started:
                model.process.release(process)
            else:
                end_workers(system, model)
    return status.value


@routine
def _start(system: System, model: Model) -> None:
    k, threads = system.k, model.threads
    pool_bytes = WORD * (threads * LINE + Field.SEATS)
    model.pool = 0  # What a parent's threads had is left as it is.
    model.pool = memory.needed(memory.allocate_zeros(system, pool_bytes + threads * (WORD * Worker.WORDS)))
    pool, model.workers = k.pointer(model.pool, int64), Worker(model.pool + pool_bytes)
    pool[Field.THREADS] = threads
    check(system.guard_weights(model.address))
    for seat in k.loop(1, threads):
        worker, semaphore = model.workers[seat], system.new_semaphore()
        worker.pool, worker.seat, seat_of(pool, seat)[Seat.SEMAPHORE] = model.pool, seat, semaphore
        with k.when(semaphore.ne(0)):
            worker.thread = system.start_thread(worker.address)
        problem = "the system has no room for {} threads; it started {}"
        fail_if(system, worker.thread.eq(0), Status.NO_MEMORY, problem, threads, seat)


@routine
def end_workers(system: System, model: Model) -> None:
    """They are this process's."""
    k, pool = system.k, system.k.pointer(model.pool, int64)
    return_if(model.pool.eq(0))
    system.stop_guarding(model.address)
    pool.release(1, Field.CLOSED)
    pool.release(1, Field.TAKEN)  # They then spin for one round at most.
    for seat in k.loop(1, model.threads):
        with k.when(model.workers[seat].thread.ne(0)):
            system.wake(seat_of(pool, seat)[Seat.SEMAPHORE])
    for seat in k.loop(1, model.threads):
        thread, semaphore = model.workers[seat].thread, seat_of(pool, seat)[Seat.SEMAPHORE]
        with k.when(thread.ne(0)):
            system.join(thread)
        with k.when(semaphore.ne(0)):
            system.free_semaphore(semaphore)
    memory.free(system, model.pool)
    model.pool = 0
