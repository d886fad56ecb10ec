"""Where buffers and outputs get their memory."""

import ctypes
import mmap
import os
import sys

import numpy as np

from webnn.errors import OperationError
from webnn.ir import Array, dims

CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_MOST_GUARDED = 64 << 20


def aligned_bytes(count: int, *, zeroed: bool = False) -> Array:
    """NumPy asks the system for huge pages for an array of twice their size, and they help only if it is aligned."""
    alignment = _HUGE_PAGE if count >= _HUGE_PAGE else 2 * CACHE_LINE
    try:
        block = (np.zeros if zeroed else np.empty)(count + alignment, np.uint8)
    except (MemoryError, ValueError):
        raise OperationError(f"there is not enough memory for a tensor of {count:,} bytes") from None
    start = -block.ctypes.data % alignment
    return block[start : start + count]


def wants_guard_pages() -> bool:
    """WEBNN_GUARD_PAGES makes a kernel that runs past the end of a buffer crash, for tests on POSIX systems."""
    return bool(os.environ.get("WEBNN_GUARD_PAGES"))


def guarded_bytes(count: int) -> Array:
    """Memory that ends at an inaccessible page and follows another. It holds NaNs, to expose reads before writes."""
    if count > _MOST_GUARDED:
        return aligned_bytes(count)
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, dims.ceildiv(count, page) * page + 2 * page), np.uint8)
    pages[:] = 0xFF
    for guard in pages[:page], pages[-page:]:
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(page), 0)
    return pages[-page - count :][:count]


class Recycler:
    """Allocates one output's arrays, reusing a block once the caller has dropped every array that looks into it."""

    _KEPT = 3

    def __init__(self) -> None:
        self._blocks: list[tuple[Array, int]] = []

    def __call__(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        count = dtype.itemsize
        for size in shape:
            count *= size
        for entry in self._blocks:
            # The two references are the entry's and the argument's.
            if sys.getrefcount(entry[0]) == 2 and count <= len(entry[0]) - entry[1] <= 4 * count + _HUGE_PAGE:
                return np.ndarray(shape, dtype, *entry)
        room = aligned_bytes(count + count // 4 if self._blocks else count)  # An output that has grown will again.
        assert isinstance(room.base, np.ndarray)
        entry = room.base, room.ctypes.data - room.base.ctypes.data
        self._blocks = [entry, *self._blocks[: self._KEPT - 1]]
        return np.ndarray(shape, dtype, *entry)
