"""The file format of the cache: a pickle, the arrays that it refers to, and a digest of them and of the file's name."""

from __future__ import annotations

import os
import pickle
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash

from webnn.concurrency import together
from webnn.ir.mapping import mapping_of, release_mapped_pages
from webnn.runtime.memory import CACHE_LINE, aligned_bytes

_HEADER = struct.Struct("<16sQ")  # The digest, and the count of parts.
_PART = struct.Struct("<Q?")  # Its length, and whether it is to be mapped.
_PIECE_BYTES = 1 << 19  # Read and hashed while it is in the processor's cache.
_PIECES_A_READER, _MOST_READERS = 16, 4


class _Piece(NamedTuple):
    start: int
    data: memoryview


class Entry:
    """An item on its way to a file. Its large read-only arrays come back mapped, and so take memory only where used."""

    def __init__(self, item: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
        self._table = b"".join(_PART.pack(len(part), part.readonly and len(part) > _PIECE_BYTES) for part in parts)
        *starts, self.size = _starts([len(part) for part in parts])
        self._pieces = _pieces(starts, parts)

    def write(self, file: BinaryIO, name: str) -> None:
        digests = []
        for start, data in self._pieces:
            digests.append(xxhash.xxh3_128_digest(data))
            file.seek(start)
            file.write(data)
            if data.readonly and len(digests) % _PIECES_A_READER == 0:  # It may lie in a model's file.
                release_mapped_pages()
        file.truncate(self.size)
        file.seek(0)
        file.write(_HEADER.pack(_digest(name, self._table, digests), len(self._table) // _PART.size) + self._table)


def read(path: Path) -> Any:
    """Raises ValueError or struct.error, before anything is unpickled, unless the file is just as it was written."""
    with path.open("rb") as file:
        expected, count = _HEADER.unpack(file.read(_HEADER.size))
        status = os.fstat(file.fileno())
        table = file.read(min(_PART.size * count, status.st_size))
        layout = list(_PART.iter_unpack(table))
        *starts, end = _starts([length for length, _ in layout])
        if end != status.st_size:
            raise ValueError("its length is wrong")
        whole = memoryview(mapping_of(file.fileno(), status.st_size))
    parts = [
        whole[start : start + length] if is_mapped else aligned_bytes(length).data
        for start, (length, is_mapped) in zip(starts, layout)
    ]
    pieces = _pieces(starts, parts)
    readers = min(len(pieces) // _PIECES_A_READER + 1, _MOST_READERS, os.cpu_count() or 1)
    shares = (pieces[len(pieces) * n // readers : len(pieces) * (n + 1) // readers] for n in range(readers))
    digests = together(*(partial(_fill, path, status, share) for share in shares))
    if _digest(path.name, table, [digest for share in digests for digest in share]) != expected:
        raise ValueError("its contents are damaged")
    return pickle.loads(parts[0], buffers=parts[1:])


def _fill(path: Path, status: os.stat_result, pieces: Sequence[_Piece]) -> list[bytes]:
    """Gives the digest of each piece. One that is mapped is read elsewhere, lest it become resident."""
    elsewhere, digests = np.empty(_PIECE_BYTES, np.uint8).data, []
    with path.open("rb", buffering=0) as file:
        if not os.path.samestat(os.fstat(file.fileno()), status):
            raise ValueError("another process has replaced it")
        for start, data in pieces:
            room = elsewhere[: len(data)] if data.readonly else data
            file.seek(start)
            digests.append(xxhash.xxh3_128_digest(room[: file.readinto(room)]))
    return digests


def _digest(name: str, table: bytes, of_pieces: Sequence[bytes]) -> bytes:
    return xxhash.xxh3_128_digest(b"".join([name.encode(), table, *of_pieces]))


def _starts(lengths: Sequence[int]) -> Iterator[int]:
    """Of each part, and then the end."""
    position = _HEADER.size + _PART.size * len(lengths)
    for length in lengths:
        position += -position % CACHE_LINE
        yield position
        position += length
    yield position


def _pieces(starts: Sequence[int], parts: Sequence[memoryview]) -> list[_Piece]:
    return [
        _Piece(start + at, part[at : at + _PIECE_BYTES])
        for start, part in zip(starts, parts)
        for at in range(0, len(part), _PIECE_BYTES)
    ]
