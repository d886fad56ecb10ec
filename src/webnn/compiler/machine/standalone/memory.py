"""Emits the handling of memory: aligned blocks, shelves on which threads leave things for one another, and locks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.machine.standalone.layout import WORD, Record, Word
from webnn.compiler.machine.standalone.messages import say
from webnn.compiler.machine.standalone.records import NONE, SHELF_WORDS, TYPE_CODES, Model, Status, Tensor
from webnn.compiler.machine.standalone.routines import return_if, routine
from webnn.compiler.machine.system import System
from webnn.ir.types import int64, uint8
from webnn.runtime.memory import CACHE_LINE, HUGE_PAGE


class _Header(Record):
    """It lies just before a block."""

    start, capacity, output = Word(), Word(), Word()


def _header(block: Reg) -> _Header:
    return _Header(block)[-1]


@routine
def allocate(system: System, count: Index) -> Reg:
    """Gives 0, and leaves a message, if there is too little memory."""
    k, count, start = system.k, system.k.index(count), system.k.variable(0)
    alignment = k.select(count >= HUGE_PAGE, HUGE_PAGE, 2 * CACHE_LINE)
    with k.when((count >= 0) & (count <= system.most_bytes)):
        start.value = system.allocate(count + alignment + WORD * _Header.WORDS)
    with k.when(start.value.eq(0)):
        say(system, "there is not enough memory for {} bytes", count)
        k.ret(0)
    block = (start.value + WORD * _Header.WORDS + alignment - 1) & -alignment
    with k.when(count >= HUGE_PAGE):
        system.prefer_huge_pages(block, count)
    header = _header(block)
    header.start, header.capacity, header.output = start.value, count, NONE
    return block


@routine
def free(system: System, block: Reg) -> None:
    with system.k.when(block.ne(0)):
        system.free(_header(block).start)


def needed(block: Reg) -> Reg:
    """Returns from the current function if there was no memory for `block`."""
    return_if(block.eq(0), Status.NO_MEMORY)
    return block


@routine
def allocate_zeros(system: System, count: Index) -> Reg:
    block = allocate(system, count)
    with system.k.when(block.ne(0)):
        zero(system, block, count)
    return block


@routine
def zero(system: System, address: Reg, count: Index) -> None:
    k = system.k
    for at, lanes in _vectors_then_bytes(system, count):
        k.pointer(address, uint8).store(k.constant(0, uint8, lanes), at)


@routine
def copy(system: System, to: Reg, source: Reg, count: Index) -> None:
    k = system.k
    for at, lanes in _vectors_then_bytes(system, count):
        k.pointer(to, uint8).store(k.pointer(source, uint8).load(at, lanes), at)


def _vectors_then_bytes(system: System, count: Index) -> Iterator[tuple[Reg, int]]:
    whole = count & -CACHE_LINE
    yield from ((at, CACHE_LINE) for at in system.k.loop(0, whole, CACHE_LINE))
    yield from ((at, 1) for at in system.k.loop(whole, count))


@routine
def differ(system: System, first: Reg, second: Reg, count: Index) -> None:
    k = system.k
    for at in k.loop(count):
        return_if(k.pointer(first, uint8)[at].ne(k.pointer(second, uint8)[at]), 1)


# Shelves are words that hold an address or 0. They take no lock, so a fork cannot find them locked.


@routine
def take(system: System, shelf: Reg, words: Index) -> None:
    """Gives something from the shelf, or 0."""
    k = system.k
    for place in k.loop(words):
        item = k.pointer(shelf, int64).atomically("xchg", 0, place)
        return_if(item.ne(0), item)


@routine
def shelve(system: System, shelf: Reg, words: Index, item: Reg) -> Reg:
    """Gives what there was no room for, or 0."""
    k, displaced = system.k, system.k.variable(item)
    for place in k.loop(words):
        displaced.value = k.pointer(shelf, int64).atomically("xchg", displaced.value, place)
        k.leave_if(displaced.value.eq(0))
    return displaced.value


@contextmanager
def locked(system: System, lock: Pointer) -> Iterator[None]:
    """The lock names the process, so that the child of a fork does not wait for a thread that it lacks."""
    k, process = system.k, system.process()
    with k.forever():
        k.leave_if(lock.atomically("xchg", process).ne(process))
        system.nap()
    yield
    lock.release(0)


# Tensors


@routine
def bytes_of(system: System, tensor: Tensor) -> Reg:
    """Its type and rank are valid. More than can be allocated counts as just too many."""
    k, sizes = system.k, {code: dtype.itemsize for dtype, code in TYPE_CODES.items()}
    itemsizes = k.table([sizes.get(code, 0) for code in range(max(sizes) + 1)], uint8)
    count, too_many = k.variable(itemsizes[tensor.type].to(int64)), system.most_bytes + 1
    for axis in k.loop(tensor.rank):
        size = k.max(tensor.shape[axis], 0)
        count.value = k.select(count.value > too_many // size, too_many, count.value * size)
    return count.value


def _shelf(model: Model, output: Reg) -> Reg:
    return (model.shelves + output * SHELF_WORDS).address


@routine
def output_block(system: System, model: Model, output: Reg, count: Reg) -> Reg:
    """Blocks are used again, because fresh pages are slow."""
    k, spare = system.k, take(system, _shelf(model, output), SHELF_WORDS)
    room = k.variable(0)
    with k.when(spare.ne(0)):
        capacity = _header(spare).capacity
        return_if((count <= capacity) & (capacity // 4 <= count + HUGE_PAGE), spare)
        room.value = k.select(count > capacity, count // 4, 0)  # An output that has grown will again.
        free(system, spare)
    block = allocate(system, count + room.value)
    with k.when(block.ne(0)):
        _header(block).output = output
    return block


@routine
def release(system: System, model: Model, tensors: Tensor, count: Index) -> None:
    """Gives back the blocks of those that are present, and leaves them all absent."""
    k = system.k
    for number in k.loop(count):
        tensor = tensors[number]
        block = k.variable(tensor.data)
        with k.when(block.value.ne(0)), k.when(_header(block.value).output.ne(NONE)):
            block.value = shelve(system, _shelf(model, _header(block.value).output), SHELF_WORDS, block.value)
        free(system, block.value)
        tensor.data = tensor.type = tensor.rank = 0
