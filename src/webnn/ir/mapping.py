"""Files as arrays, which is how constants stay where they are stored."""

import ctypes
import mmap
import os
import sys
from pathlib import Path
from typing import IO
from weakref import WeakValueDictionary

import numpy as np

from webnn.ir.types import Array

_mappings: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()


def map_file(path: Path) -> Array:
    """A file's bytes, read-only. Pages are read when first touched, and the system may drop them again.

    They change if the file does, and touching those that it has lost ends the process.
    """
    with path.open("rb") as file:
        return map_open_file(file)


def map_open_file(file: IO[bytes]) -> Array:
    """Like `map_file`. The array outlives the file's name and its descriptor."""
    if not (size := os.fstat(file.fileno()).st_size):
        return np.empty(0, np.uint8)
    mapping = mapping_of(file.fileno(), size)
    _mappings[id(mapping)] = mapping
    return np.frombuffer(mapping, np.uint8)


def release_mapped_pages() -> None:
    """For whoever has read weights for the last time: they stop counting toward this process's memory."""
    for reference in _mappings.valuerefs():  # Unlike iterating, this bears with threads that add to it.
        if (mapping := reference()) is not None:
            release_pages(mapping)


def release_pages(mapping: mmap.mmap) -> None:
    if sys.platform != "win32":
        mapping.madvise(mmap.MADV_DONTNEED)


if sys.platform == "win32":

    def mapping_of(descriptor: int, size: int) -> mmap.mmap:
        return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)

else:
    _MAP_FIXED = 0x10  # On Linux, macOS and the BSDs.
    _mmap = ctypes.CDLL(None, use_errno=True).mmap
    _mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
    _mmap.restype = ctypes.c_void_p

    def mapping_of(descriptor: int, size: int) -> mmap.mmap:
        """Before Python 3.13, `mmap` keeps a descriptor for each file. So it reserves room, and the file goes there."""
        room = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        address = np.frombuffer(room, np.uint8).ctypes.data
        if _mmap(address, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0) != address:
            raise OSError(number := ctypes.get_errno(), os.strerror(number))
        return room
