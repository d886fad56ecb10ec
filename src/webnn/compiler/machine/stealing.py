"""Emits the code by which threads share a step.

A step's items are cut into chunks, and each thread's share of them is one word: the next chunk and the last. A thread
takes chunks from its own share, then from the others'. So a late or absent worker delays nothing, and while all are on
time, each core meets the same weights in every dispatch. A step cannot end while a chunk is out, which is why whoever
has taken one may read the job without any further handshake.
"""

from __future__ import annotations

from dataclasses import dataclass

from webnn.compiler.dsl import Emitter, Pointer, Reg, Routine
from webnn.compiler.kernel import NOTHING_PREPARED
from webnn.compiler.machine.host import Host
from webnn.compiler.machine.watch import CYCLES_A_PIECE, Watch, fewest_pieces
from webnn.ir.types import int64
from webnn.runtime.pool import LINE, Field, Job, Seat

CHUNKS_A_THREAD = 24
_MOST_ROUNDS = 10


def seat_of(pool: Pointer, number: Reg) -> Pointer:
    return pool + (number * LINE + Field.SEATS)


def _has_chunks(share: Reg) -> Reg:
    return share & 0xFFFFFFFF < share >> 32


@dataclass(frozen=True)
class _Drain(Routine):
    """Runs chunks until none is left. The caller of the step, in seat 0, gets its count back; workers add to DONE.

    The third argument is the time at which to return early, or 0.
    """

    host: type[Host]

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        pool, me, until = k.pointer(arguments[0], int64), arguments[1], arguments[2]
        threads, completed = pool[Field.THREADS], k.variable(0)
        for line in range(3):  # Their trips between the cores then overlap with that of the share.
            k.pointer(pool[Field.JOB], int64).prefetch(8 * line)
        for distance in k.loop(threads):
            seat = seat_of(pool, k.select(me + distance < threads, me + distance, me + distance - threads))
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
                with k.when(until.ne(0)), k.when(self.host(k).clock() >= until):
                    k.ret(completed.value)
                k.leave_if(~_has_chunks(share + 1))
            with k.when((me > 0) & (completed.value > 0)):
                pool.atomically("add", completed.value, Field.DONE)
                completed.value = 0
        k.ret(completed.value)


def emit_worker(host: Host, pool: Pointer, me: Reg) -> None:
    """A worker spins for one round before it sleeps, and for several while dispatches follow one another closely.

    A thread that is woken may wait a whole dispatch for a core, even for the caller's own.
    """
    k, seat = host.k, seat_of(pool, me)
    with k.when(seat[Seat.SEMAPHORE].eq(0)):
        seat[Seat.SEMAPHORE] = host.new_semaphore()
    k.call(_Drain(type(host)), pool, me, 0)  # A step may have begun while the thread was starting.
    end_of_patience = k.variable(0)  # When it would have gone to sleep after the most rounds.
    with k.forever():
        pool.atomically("add", 1, Field.SLEEPERS)
        seat.release(1, Seat.ASLEEP)
        host.wait(seat[Seat.SEMAPHORE])
        k.leave_if(pool.acquire(Field.CLOSED).ne(0))
        rounds, idle_rounds = k.select(host.clock() < end_of_patience.value, _MOST_ROUNDS, 1), k.variable(0)
        with k.forever():
            with k.when(idle_rounds.value.eq(0)):
                k.call(_Drain(type(host)), pool, me, 0)
            start = host.clock()
            idle_rounds.value = k.select(_spin_for_chunks(k, seat), 0, idle_rounds.value + 1)
            with k.when(idle_rounds.value > 0):
                now = host.clock()
                end_of_patience.value = now + (now - start) * (_MOST_ROUNDS - idle_rounds.value)
                # Within a dispatch, so long a pause may mean that the caller needs this core.
                k.leave_if((idle_rounds.value >= rounds) | pool.acquire(Field.TAKEN).ne(0))


def _spin_for_chunks(k: Emitter, seat: Pointer) -> Reg:
    """Whether any came within one round."""
    spins, most = k.variable(0), k.target.tuning.spins_before_sleep
    with k.forever():
        k.pause()
        k.leave_if(_has_chunks(seat.acquire(Seat.SHARE)))
        spins.value += 1
        k.leave_if(spins.value >= most)
    return spins.value < most


def is_worth_sharing(items: Reg, cost: Reg) -> Reg:
    return (items > 1) & (cost >= cost.k.target.tuning.cycles_worth_sharing)


def emit_shared_step(host: Host, watch: Watch, pool: Pointer, job: Pointer, cost: Reg) -> None:
    """Runs `job` on all threads. The caller has taken the pool."""
    k, threads = host.k, pool[Field.THREADS]
    each = k.min(cost // (threads * k.target.tuning.cycles_a_chunk) + 1, CHUNKS_A_THREAD)
    wanted = k.max(each * threads, fewest_pieces(cost))
    chunks = k.min(k.min(wanted, job[Job.ITEMS]), cost // (k.target.tuning.cycles_worth_sharing // 2))
    job[Job.CHUNKS] = chunks
    for number in k.loop(threads):
        first, last = ((n * chunks + threads - 1) // threads for n in (number, number + 1))
        seat_of(pool, number).release(first | last << 32, Seat.SHARE)

    with k.when(pool.acquire(Field.SLEEPERS) > 0):
        missed = pool[Field.MISSED_CYCLES] + cost
        lets_sleep = missed < k.target.tuning.cycles_worth_waking
        pool[Field.MISSED_CYCLES] = k.select(lets_sleep, missed, 0)
        for number in k.loop(1, k.select(lets_sleep, 0, k.min(threads, chunks))):
            seat = seat_of(pool, number)
            with k.when(seat.atomically("xchg", 0, Seat.ASLEEP).ne(0)):
                pool.atomically("add", -1, Field.SLEEPERS)
                host.wake(seat[Seat.SEMAPHORE])

    pool[Field.AWAITED] += chunks
    is_long = cost > CYCLES_A_PIECE
    with k.forever():
        completed = k.call(_Drain(type(host)), pool, 0, k.select(is_long, watch.due.value, 0))
        pool[Field.AWAITED] -= completed
        k.leave_if(~is_long | completed.eq(0))
        k.leave_if(~watch.is_due())
        watch.check()  # The workers carry on meanwhile.
        k.leave_if(watch.has_ended)
    with k.when(watch.has_ended):
        for number in k.loop(threads):
            share = seat_of(pool, number).atomically("xchg", 0, Seat.SHARE)
            pool[Field.AWAITED] -= k.max((share >> 32) - (share & 0xFFFFFFFF), 0)

    awaited = pool[Field.AWAITED]
    spins = k.variable(0)
    with k.forever():
        k.leave_if(pool.acquire(Field.DONE).eq(awaited))
        k.pause()
        spins.value += 1
        # The thread with the last chunk may need this core.
        with k.when(spins.value > k.target.tuning.spins_before_sleep):
            host.nap()
