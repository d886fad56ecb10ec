"""Files as arrays, which is how constants stay where they are stored."""

import mmap
from pathlib import Path
from weakref import WeakSet

import numpy as np

from webnn.ir.types import Array

_mappings: WeakSet[mmap.mmap] = WeakSet()


def map_file(path: Path) -> Array:
    """A file's bytes, read-only. Pages are read when first touched, and the system may drop them again."""
    if path.stat().st_size == 0:
        return np.empty(0, np.uint8)
    with path.open("rb") as file:
        _mappings.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return np.frombuffer(mapping, np.uint8)


def release_mapped_pages() -> None:
    """For whoever has read weights for the last time: they stop counting toward this process's memory."""
    for mapping in list(_mappings) if hasattr(mmap, "MADV_DONTNEED") else []:
        mapping.madvise(mmap.MADV_DONTNEED)
