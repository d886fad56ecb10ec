"""Keeps what a file held when it was opened, whatever happens to the file afterwards.

A mapping keeps a file's contents through replacing and deleting, at no cost in time, memory or descriptors. It shows
what is written in place, though, and touching a page that the file has lost ends the process. So nothing here touches
it: whoever needs the bytes gets a private copy, which the system makes and the digest confirms.
"""

from __future__ import annotations

import mmap
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from webnn.errors import OperationError
from webnn.ir import Array
from webnn.ir.mapping import map_open_file, mapping_of, release_mapped_pages, release_pages

_SMALL_BYTES = 1 << 16  # A file up to this size is held in memory.
_PIECE_BYTES = 1 << 18  # Read and hashed while it is in the processor's cache.
_RESIDENT_BYTES = 1 << 23  # Small writes make a copy several times slower.
_MAPPING_LOCKS = sys.platform == "win32"  # Nobody can replace or delete a file there while it is open or mapped.


class FileChangedError(OperationError):
    """A file's contents are needed again, and are gone."""


def hold(find: Callable[[], Path]) -> Held:
    """`find` gives the file's path, here and wherever the result is unpickled."""
    path = find().absolute()
    with path.open("rb", buffering=0) as file:
        stamp = _Stamp.of(os.fstat(file.fileno()))
        held = HeldBytes(file.read(), path) if stamp.size <= _SMALL_BYTES else HeldFile(file, stamp, path, find)
        if _Stamp.of(os.fstat(file.fileno())) != stamp:
            raise FileChangedError(f"{path} has changed while it was being read; load it again")
    return held


class _Stamp(NamedTuple):
    inode: int
    size: int
    modified: int

    @staticmethod
    def of(status: os.stat_result) -> _Stamp:
        return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


class HeldBytes:
    def __init__(self, data: bytes, path: Path | None = None) -> None:
        self._data, self.path, self.digest = data, path, xxhash.xxh3_128_hexdigest(data)

    def content(self) -> Array:
        return np.frombuffer(self._data, np.uint8)


class HeldFile:
    def __init__(self, file: FileIO, stamp: _Stamp, path: Path, find: Callable[[], Path]) -> None:
        self.path, self._stamp, self._find = path, stamp, find
        mapping = mapping_of(file.fileno(), stamp.size)
        self._kept = _copy_of(mapping) if _MAPPING_LOCKS else mapping
        self._copy_in_use: Callable[[], Array | None] = lambda: None
        self.digest = _digest_of_copy(self._kept) if isinstance(self._kept, np.ndarray) else _digest_of_file(file)

    def content(self) -> Array:
        """The bytes that were loaded, read-only, in a place where they cannot change."""
        if isinstance(self._kept, np.ndarray):
            return self._kept
        if (copy := self._copy_in_use()) is None:
            if _digest_of_copy(copy := _copy_of(self._kept)) != self.digest:
                raise _changed(self.path)
            self._copy_in_use = weakref.ref(copy)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        """As the way to the file while that leads to it, and otherwise as its bytes."""
        with suppress(OSError):
            if _Stamp.of(self.path.stat()) == self._stamp:
                return _found_again, (self._find, str(self.path), self.digest)
        return HeldBytes, (self.content().tobytes(), self.path)


Held = HeldBytes | HeldFile


def _found_again(find: Callable[[], Path], name: str, digest: str) -> Held:
    try:
        held = hold(find)
    except (OSError, OperationError) as error:
        raise FileChangedError(f"{name} has changed or gone since it was loaded: {error}") from error
    if held.digest != digest:
        raise _changed(name)
    return held


def _changed(name: object) -> FileChangedError:
    return FileChangedError(f"{name} has changed since it was loaded; load it again")


def _digest_of_file(file: FileIO) -> str:
    digest, room = xxhash.xxh3_128(), memoryview(bytearray(_PIECE_BYTES))
    while count := file.readinto(room):
        digest.update(room[:count])
    return digest.hexdigest()


def _digest_of_copy(copy: Array) -> str:
    digest = xxhash.xxh3_128()
    for start in range(0, copy.size, _RESIDENT_BYTES):
        digest.update(copy.data[start : start + _RESIDENT_BYTES])
        release_mapped_pages()
    return digest.hexdigest()


def _copy_of(mapping: mmap.mmap) -> Array:
    """In a file without a name, whose pages need not stay in memory, or in memory if there is no room for one.

    Only `os.write` reads the mapping: it answers a lost page with an error, not with a signal. The copy is then short.
    """
    import tempfile

    with suppress(OSError), tempfile.TemporaryFile(buffering=0) as file:
        position = 0
        while position < len(mapping):
            position += os.write(file.fileno(), memoryview(mapping)[position : position + _RESIDENT_BYTES])
            release_pages(mapping)
        return map_open_file(file)
    data = mapping[:] if _MAPPING_LOCKS else _through_a_pipe(mapping)  # A locked file loses no page.
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)


def _through_a_pipe(mapping: mmap.mmap) -> bytearray:
    data = bytearray()
    outlet, inlet = os.pipe()
    with open(outlet, "rb", buffering=0) as reader, open(inlet, "wb", buffering=0), suppress(OSError):
        os.set_blocking(inlet, False)  # A write then takes as much as fits.
        while len(data) < len(mapping):
            data += reader.read(os.write(inlet, memoryview(mapping)[len(data) : len(data) + _PIECE_BYTES]))
    release_pages(mapping)
    return data
