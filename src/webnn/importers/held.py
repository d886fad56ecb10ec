"""Keeps what a file held when it was opened, whatever happens to the file afterwards.

A mapping keeps a file's contents through replacing and deleting, at no cost in time, memory or descriptors. It shows
what is written in place, though, and touching a page that the file has lost ends the process. So nothing here touches
it: whoever needs the bytes gets a private copy, which the system makes and the digest confirms.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from webnn.errors import OperationError
from webnn.ir import Array
from webnn.ir.mapping import map_open_file, release_mapped_pages

SMALL_BYTES = 1 << 16
"""A file up to this size is held in memory."""

_PIECE_BYTES = 1 << 18  # Read and hashed while it is in the processor's cache.
_RESIDENT_BYTES = 1 << 23
_MAPPING_LOCKS = sys.platform == "win32"  # Nobody can replace or delete a file there while it is open or mapped.


class FileChangedError(OperationError):
    """A file's contents are needed again, and are gone."""


def hold(find: Callable[[], Path]) -> Held:
    """`find` gives the file's path, here and wherever the result is unpickled."""
    held = HeldFile(find)
    return HeldBytes(held.content().tobytes(), held.path) if held.size <= SMALL_BYTES else held


class HeldBytes:
    def __init__(self, data: bytes, path: Path | None = None) -> None:
        self._data, self.path, self.digest = data, path, xxhash.xxh3_128_hexdigest(data)

    def content(self) -> Array:
        return np.frombuffer(self._data, np.uint8)


class HeldFile:
    def __init__(self, find: Callable[[], Path]) -> None:
        self._find, self.path = find, find().absolute()
        digest, room = xxhash.xxh3_128(), memoryview(bytearray(_PIECE_BYTES))
        with self.path.open("rb", buffering=0) as file:
            self._stamp = _stamp(status := os.fstat(file.fileno()))
            self.size = status.st_size
            self._is_copy = _MAPPING_LOCKS or self.size <= SMALL_BYTES
            if self._is_copy:
                self._bytes = _copied(lambda: _rewound(file, room), self.size, digest)
            else:
                self._bytes = map_open_file(file)
                for piece in _rewound(file, room):
                    digest.update(piece)
            if _stamp(os.fstat(file.fileno())) != self._stamp:
                raise FileChangedError(f"{self.path} has changed while it was being read; load it again")
        self.digest = digest.hexdigest()
        self._copy_in_use: Callable[[], Array | None] = lambda: None

    def content(self) -> Array:
        """The bytes that were loaded, read-only, in a place where they cannot change."""
        if self._is_copy:
            return self._bytes
        if (copy := self._copy_in_use()) is None:
            copy = _copied(partial(_through_a_pipe, self._bytes), self.size, digest := xxhash.xxh3_128())
            if digest.hexdigest() != self.digest:
                raise _changed(self.path)
            self._copy_in_use = weakref.ref(copy)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        """As the way to the file while that leads to it, and otherwise as its bytes."""
        with suppress(OSError):
            if _stamp(self.path.stat()) == self._stamp:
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


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _copied(pieces: Callable[[], Iterable[bytes | memoryview]], size: int, digest: xxhash.xxh3_128) -> Array:
    """A large copy goes to a file without a name, whose pages need not stay in memory, if there is room for one."""
    if size > SMALL_BYTES:
        import tempfile

        with suppress(OSError), tempfile.TemporaryFile() as file:
            for piece in pieces():
                digest.update(piece)
                file.write(piece)
            file.flush()
            return map_open_file(file)
    digest.reset()
    data = bytearray()
    for piece in pieces():
        digest.update(piece)
        data += piece
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)


def _rewound(file: FileIO, room: memoryview) -> Iterator[memoryview]:
    file.seek(0)
    while count := file.readinto(room):
        yield room[:count]


def _through_a_pipe(mapped: Array) -> Iterator[bytes]:
    """The system answers a lost page with an error, not with a signal. The pieces then end early."""
    outlet, inlet = os.pipe()
    try:
        os.set_blocking(inlet, False)  # A write then takes as much as fits.
        position = released = 0
        while position < mapped.size:
            try:
                count = os.write(inlet, mapped.data[position : position + _PIECE_BYTES])
            except OSError:
                return
            yield (piece := os.read(outlet, count))
            position += len(piece)
            if position - released >= _RESIDENT_BYTES or position == mapped.size:
                release_mapped_pages()
                released = position
    finally:
        os.close(outlet)
        os.close(inlet)
