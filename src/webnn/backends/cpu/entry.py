"""The file format of the cache: a pickle, the arrays that it refers to, and a digest of them and of the file's name."""

from __future__ import annotations

import mmap
import os
import pickle
import struct
from collections.abc import Iterator
from io import FileIO
from typing import Any, BinaryIO

import numpy as np
import xxhash

from webnn.backends.cpu.runtime.memory import CACHE_LINE, aligned_bytes
from webnn.ir import Array

_HEADER = struct.Struct("<16sQ")  # The digest, and the count of parts.
_PART = struct.Struct("<Q?")  # Its length, and whether it is to be mapped.
_PIECE = 1 << 19  # Read and hashed while it is in the processor's cache.


class Entry:
    """An item on its way to a file. Its large read-only arrays come back mapped, and so take memory only where used."""

    def __init__(self, item: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
        self._parts = [memoryview(bytearray(pickled)), *(buffer.raw() for buffer in buffers)]
        self._table = b"".join(_PART.pack(len(part), part.readonly and len(part) > _PIECE) for part in self._parts)
        *self._starts, self.size = _starts([len(part) for part in self._parts])

    def write(self, file: BinaryIO, name: str) -> None:
        digest = xxhash.xxh3_128(name.encode() + self._table)
        for start, part in zip(self._starts, self._parts):
            file.seek(start)
            for at in range(0, len(part), _PIECE):
                digest.update(piece := part[at : at + _PIECE])
                file.write(piece)
        file.truncate(self.size)
        file.seek(0)
        file.write(_HEADER.pack(digest.digest(), len(self._parts)) + self._table)


def read(file: FileIO, name: str) -> Any:
    """Raises ValueError or struct.error, before anything is unpickled, unless the file is just as it was written."""
    expected, count = _HEADER.unpack(file.read(_HEADER.size))
    size = os.fstat(file.fileno()).st_size
    table = file.read(min(_PART.size * count, size))
    layout = list(_PART.iter_unpack(table))
    *starts, end = _starts([length for length, _ in layout])
    if end != size:
        raise ValueError("its length is wrong")
    digest, passing = xxhash.xxh3_128(name.encode() + table), np.empty(_PIECE, np.uint8)
    parts: list[Array] = []
    for start, (length, is_mapped) in zip(starts, layout):
        parts.append(_mapped(file)[start : start + length] if is_mapped else aligned_bytes(length))
        file.seek(start)
        for at in range(0, length, _PIECE):
            piece = (passing[: length - at] if is_mapped else parts[-1][at : at + _PIECE]).data
            digest.update(piece[: file.readinto(piece)])
    if digest.digest() != expected:
        raise ValueError("its contents are damaged")
    return pickle.loads(parts[0].data, buffers=parts[1:])


def _starts(lengths: list[int]) -> Iterator[int]:
    """Of each part, and then the end."""
    position = _HEADER.size + _PART.size * len(lengths)
    for length in lengths:
        position += -position % CACHE_LINE
        yield position
        position += length
    yield position


def _mapped(file: FileIO) -> Array:
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
