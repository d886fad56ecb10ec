"""Emits the check that weights are the library's own, and whole. It reads every byte, on all of the model's threads."""

from __future__ import annotations

from webnn.compiler.dsl import Emitter, Module, Pointer, Reg, foreign
from webnn.compiler.machine.standalone import memory
from webnn.compiler.machine.standalone.host import host_on
from webnn.compiler.machine.standalone.layout import WORD, Record, Word, Words, count_of
from webnn.compiler.machine.standalone.messages import fail_if
from webnn.compiler.machine.standalone.records import Model, Status
from webnn.compiler.machine.standalone.routines import description_of, routine
from webnn.compiler.machine.standalone.weights import MAGIC, PIECE_BYTES
from webnn.compiler.machine.stealing import emit_shared_step
from webnn.compiler.machine.system import System
from webnn.compiler.machine.watch import Watch
from webnn.ir.types import int64, uint64
from webnn.runtime.pool import Field, Job

CHECK_PIECES = "check_pieces"
_BYTES_A_CYCLE = 4
_PREFETCHED_WORDS = 256

# The constants of XXH64.
_PRIME_1, _PRIME_2, _PRIME_3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_PRIME_4 = 0x85EBCA77C2B2AE63


class _Arguments(Record):
    weights, count, checksums, damaged = Word(), Word(), Word(), Words()


def check_length(system: System, count: Reg) -> None:
    own = description_of(system).weights_bytes
    problem = "the weights have {} bytes, but this model's have {}: they are damaged, or belong to another model"
    fail_if(system, count.ne(own), Status.BAD_WEIGHTS, problem, count, own)


@routine
def check_weights(system: System, model: Model) -> None:
    """They have the right length."""
    k, description = system.k, description_of(system)
    header, count = description.weights_header, description.weights_bytes
    is_foreign = memory.differ(system, model.weights, header, len(MAGIC)).ne(0)
    fail_if(system, is_foreign, Status.BAD_WEIGHTS, "the weights are damaged, or are not a compiled model's")
    is_another = memory.differ(system, model.weights, header, count_of(header)).ne(0)
    fail_if(system, is_another, Status.BAD_WEIGHTS, "the weights belong to another model, or to another build of it")

    job, pool = k.stack(int64, Job.ARGUMENTS + _Arguments.WORDS), k.pointer(model.pool, int64)
    arguments = _Arguments((job + Job.ARGUMENTS).address)
    arguments.weights, arguments.count, arguments.checksums = model.weights, count, description.digests
    arguments.damaged[0] = 0
    job[Job.KERNEL], job[Job.ITEMS] = foreign.symbol(k, CHECK_PIECES).address, count_of(description.digests) // WORD
    job[Job.SCRATCH], job[Job.SCRATCH_STRIDE] = k.stack(int64, 1).address, 0
    for has_pool in k.branches(pool.atomically("xchg", 1, Field.TAKEN).eq(0)):
        if has_pool:
            host, pool[Field.JOB] = host_on(type(system))(k), job.address
            emit_shared_step(host, Watch(host), pool, job, job[Job.ITEMS] * (PIECE_BYTES // _BYTES_A_CYCLE))
            pool.release(0, Field.TAKEN)
        else:
            k.call(job[Job.KERNEL], arguments.address, 0, job[Job.ITEMS], 0)
    end = arguments.damaged.acquire()
    fail_if(system, end.ne(0), Status.BAD_WEIGHTS, "the weights are damaged, in the megabyte before byte {}", end)


def emit_check_pieces(module: Module) -> None:
    """A kernel, whose items are pieces."""
    k = Emitter(module, CHECK_PIECES, 4)
    arguments = _Arguments(k.parameters[0])
    for piece in k.loop(k.parameters[1], k.parameters[2]):
        start = piece * PIECE_BYTES
        end = k.min(start + PIECE_BYTES, arguments.count)
        found = _xxh64(k.pointer(arguments.weights + start, uint64), end - start)
        with k.when(found.ne(k.pointer(arguments.checksums, uint64)[piece])):
            arguments.damaged.release(end)
    k.close()


def _xxh64(words: Pointer, count: Reg) -> Reg:
    """Of `count` bytes, a positive multiple of 32, with the seed 0."""
    k = words.k

    def rotated(x: Reg, bits: int) -> Reg:
        return x << bits | x >> 64 - bits

    def mixed(total: Reg | int, word: Reg) -> Reg:
        return rotated(word * _PRIME_2 + total, 31) * _PRIME_1

    lanes = [k.variable(k.constant(first, uint64)) for first in (_PRIME_1 + _PRIME_2, _PRIME_2, 0, -_PRIME_1)]
    for at in k.loop(0, count // WORD, len(lanes)):
        words.prefetch(at + _PREFETCHED_WORDS)
        for number, lane in enumerate(lanes):
            lane.value = mixed(lane.value, words[at + number])
    total = sum((rotated(lane.value, bits) for lane, bits in zip(lanes, (1, 7, 12, 18))), k.constant(0, uint64))
    for lane in lanes:
        total = (total ^ mixed(0, lane.value)) * _PRIME_1 + _PRIME_4
    total += count.bits_as(uint64)
    total = (total ^ total >> 33) * _PRIME_2
    total = (total ^ total >> 29) * _PRIME_3
    return total ^ total >> 32
