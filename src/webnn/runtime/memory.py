"""Where buffers and outputs get their memory."""

import ctypes
import mmap
import os
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from pickle import PickleBuffer

import numpy as np

from webnn.errors import OperationError
from webnn.ir import Array, dims

CACHE_LINE = 64
HUGE_PAGE = 2 << 20
LEAST_RETURNED = 256 << 10
"""Smaller blocks are not worth giving back to the system."""
_MOST_GUARDED = 64 << 20
_PAGE_NOACCESS = 1
# The child of a fork needs pages of its own. Windows has no fork, and would charge twice for pages that it may copy.
_PRIVATE = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY


def aligned_bytes(count: int, *, zeroed: bool = False) -> Array:
    """NumPy asks the system for huge pages for an array of twice their size, and they help only if it is aligned."""
    alignment = HUGE_PAGE if count >= HUGE_PAGE else 2 * CACHE_LINE
    try:
        block = (np.zeros if zeroed else np.empty)(count + alignment, np.uint8)
    except (MemoryError, ValueError):
        raise _no_memory_for(count) from None
    start = -block.ctypes.data % alignment
    return block[start : start + count]


def returnable_bytes(count: int) -> Array:
    """Memory that goes back to the system as soon as it is dropped, which `malloc` does not promise."""
    if count < LEAST_RETURNED:
        return aligned_bytes(count)
    pages, start = _fresh_pages(count)
    return np.frombuffer(pages, np.uint8, count, start)


def sparse_bytes(count: int) -> Array:
    """Zeros that take memory only where they are written. A huge page would take all of itself at the first byte."""
    pages, start = _fresh_pages(count, are_huge=False)
    return np.frombuffer(pages, np.uint8, count, start)


def adjacent_bytes(counts: Sequence[int]) -> list[Array]:
    """Zeroed arrays, one after the other. Each gives its pages back once it and its views are dropped.

    Windows takes back only a whole mapping, so there each array has its own.
    """
    if not counts:
        return []
    if sys.platform == "win32" and len(counts) > 1:
        return [array for count in counts for array in adjacent_bytes([count])]
    *offsets, total = accumulate((dims.ceildiv(count, CACHE_LINE) * CACHE_LINE for count in counts), initial=0)
    pages, start = _fresh_pages(total)
    arrays = []
    for offset, count in zip(offsets, counts):
        arrays.append(array := np.frombuffer(pages, np.uint8, count, start + offset))
        first = dims.ceildiv(start + offset, mmap.PAGESIZE) * mmap.PAGESIZE
        end = (start + offset + count) // mmap.PAGESIZE * mmap.PAGESIZE
        if first < end and hasattr(mmap, "MADV_DONTNEED"):
            weakref.finalize(array, _advise, pages, mmap.MADV_DONTNEED, first, end - first).atexit = False
    return arrays


def _fresh_pages(count: int, *, are_huge: bool = True) -> tuple[mmap.mmap, int]:
    """A mapping, and where its `count` aligned bytes start."""
    alignment = HUGE_PAGE if count >= HUGE_PAGE else 1
    try:
        pages = mmap.mmap(-1, count + alignment, access=_PRIVATE)
    except (OSError, OverflowError):
        raise _no_memory_for(count) from None
    if count >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        _advise(pages, mmap.MADV_HUGEPAGE if are_huge else mmap.MADV_NOHUGEPAGE, 0, len(pages))
    return pages, -np.frombuffer(pages, np.uint8).ctypes.data % alignment


def _advise(pages: mmap.mmap, advice: int, start: int, count: int) -> None:
    with suppress(OSError):  # A kernel may be built without huge pages, and a process may lock its memory.
        pages.madvise(advice, start, count)


def _no_memory_for(count: int) -> OperationError:
    return OperationError(f"there is not enough memory for a tensor of {count:,} bytes")


def wants_guard_pages() -> bool:
    """WEBNN_GUARD_PAGES makes a kernel that runs past the end of a buffer crash, for tests."""
    return bool(os.environ.get("WEBNN_GUARD_PAGES"))


def guarded_bytes(count: int) -> Array:
    """Memory that ends at an inaccessible page and follows another. It holds NaNs, to expose reads before writes."""
    if count > _MOST_GUARDED:
        return aligned_bytes(count)
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, dims.ceildiv(count, page) * page + 2 * page), np.uint8)
    pages[:] = 0xFF
    for guard in pages[:page], pages[-page:]:
        _forbid_access(guard)
    return pages[-page - count :][:count]


def _forbid_access(page: Array) -> None:
    span = ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(page.size)
    if sys.platform == "win32":
        ctypes.WinDLL("kernel32").VirtualProtect(*span, _PAGE_NOACCESS, ctypes.byref(ctypes.c_ulong()))
    else:
        ctypes.CDLL(None).mprotect(*span, 0)


class Block:
    """Memory that is kept from run to run."""

    def __init__(self, memory: Array) -> None:
        self.memory, self.last_needed = memory, time.monotonic()

    def is_spare(self, since: float) -> bool:
        return len(self.memory) >= LEAST_RETURNED and self.last_needed < since


class _OutputBlock(Block):
    loan: weakref.ref[PickleBuffer]

    def __init__(self, memory: Array) -> None:
        super().__init__(memory)
        self._bytes, self.size = memory.data, len(memory)

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        """The array's base is the loan: a plain exporter of the memory, which every view of the array keeps alive."""
        loan = PickleBuffer(self._bytes)
        self.loan, self.last_needed = weakref.ref(loan), time.monotonic()
        return np.ndarray(shape, dtype, loan)  # type: ignore[arg-type]


class Recycler:
    """Allocates one output's arrays. A block is the caller's while its loan lives, and is then used again."""

    _KEPT = 3

    def __init__(self, on_growth: Callable[[], None]) -> None:
        self.blocks: list[_OutputBlock] = []
        self._on_growth = on_growth

    def __call__(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        count = dtype.itemsize
        for size in shape:
            count *= size
        for block in self.blocks:
            if block.loan() is None and count <= block.size <= 4 * count + HUGE_PAGE:
                return block.lend(shape, dtype)
        # An output that has grown will again.
        block = _OutputBlock(returnable_bytes(count + count // 4 if self.blocks else count))
        array = block.lend(shape, dtype)
        self.blocks = [block, *self.blocks[: self._KEPT - 1]]
        self._on_growth()
        return array

    def release(self, since: float) -> None:
        self.blocks = [block for block in self.blocks if not block.is_spare(since)]
