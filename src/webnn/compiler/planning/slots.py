"""The memory planner. Buffers whose lives do not overlap share a slot, which grows at dispatch to what they need."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from webnn.compiler.buffers import Buffer
from webnn.compiler.plan import Branch, Define, Launch, Repeat, Reserve, Step, Swap
from webnn.ir import dims

_TYPICAL_SIZE = 64  # What a named dimension is taken to be, only to pair buffers of like size.
_CANDIDATES = 32
_LARGE = 1 << 21  # Elements beyond which saving memory matters more.


def assign_slots(
    steps: Sequence[Step], buffers_of: Callable[[Launch], Iterable[Buffer]], pinned: set[Buffer], share: bool
) -> dict[Buffer, int]:
    """Numbers the slots of all reserved buffers but those in `pinned`, which have memory of their own."""
    lives = _lives(steps, buffers_of)
    ending: defaultdict[int, list[int]] = defaultdict(list)
    slots: dict[Buffer, int] = {}
    sizes: list[int] = []
    free: list[int] = []
    clock = 0
    for buffer, (first, last) in lives.items():
        if buffer in pinned:
            continue
        for time in range(clock, first):
            free += ending.pop(time, [])
        clock = first
        needed = _typical_bytes(buffer)
        recent = free[: -_CANDIDATES - 1 : -1]
        # In a slot of its own size, each thread meets the cache lines that it used before, and not another core's.
        fitting = [slot for slot in recent if sizes[slot] == needed]
        if not fitting and (len(free) > _CANDIDATES or dims.high(buffer.size) > _LARGE):
            fitting = [slot for slot in recent if needed <= 2 * sizes[slot] <= 32 * needed + 8192]
        if share and fitting:
            slot = min(fitting, key=lambda slot: max(needed - sizes[slot], 0))
            del free[-1 - recent.index(slot)]
            sizes[slot] = max(sizes[slot], needed)
        else:
            slot = len(sizes)
            sizes.append(needed)
        slots[buffer] = slot
        ending[last].append(slot)
    return slots


def _typical_bytes(buffer: Buffer) -> int:
    typical = dict.fromkeys(dims.names_in([buffer.size]), _TYPICAL_SIZE)
    return max(dims.evaluate(buffer.size, typical), 0) * buffer.dtype.itemsize


def _lives(steps: Sequence[Step], buffers_of: Callable[[Launch], Iterable[Buffer]]) -> dict[Buffer, tuple[int, int]]:
    """When each buffer is first reserved and last used, in the order of the former."""
    lives: dict[Buffer, tuple[int, int]] = {}
    clock = itertools.count()

    def visit(steps: Sequence[Step]) -> set[Buffer]:
        touched: set[Buffer] = set()
        for step in steps:
            now = next(clock)
            used: Iterable[Buffer] = ()
            match step:
                case Reserve(buffer):
                    lives.setdefault(buffer, (now, now))
                    used = [buffer]
                case Launch():
                    used = buffers_of(step)
                case Swap(first, second):
                    used = [first, second]
                case Define(_, Buffer() as source):
                    used = [source]
                case Branch(_, then, otherwise):
                    touched |= visit(then) | visit(otherwise)
                case Repeat(_, body):
                    # What comes from outside a loop must last through all its iterations.
                    used = [buffer for buffer in visit(body) if buffer in lives and lives[buffer][0] < now]
                    now = next(clock)
            for buffer in used:
                touched.add(buffer)
                if buffer in lives:
                    lives[buffer] = lives[buffer][0], now
        return touched

    visit(steps)
    return lives
