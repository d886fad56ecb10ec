"""Large constants, known by their contents, so that programs share them in memory and on disk."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from webnn.concurrency import together
from webnn.ir import Array
from webnn.ir.mapping import mapping_of, release_mapped_pages
from webnn.runtime.memory import adjacent_bytes

LEAST_BYTES = 1 << 16
"""A smaller constant is not worth a file."""
_PIECE_BYTES = 1 << 19  # Read and hashed while it is in the processor's cache.
_PIECES_A_READER, _MOST_READERS = 16, 4

_in_memory: WeakValueDictionary[str, Array] = WeakValueDictionary()
"""By digest. It has no mapped file, whose contents could have changed since they were checked."""


class Blob(NamedTuple):
    digest: str
    size: int
    is_table: bool
    """No product reads it. From the cache it is mapped, so that only the rows in use are resident."""


class _Piece(NamedTuple):
    path: Path
    status: os.stat_result
    start: int
    room: memoryview | None


def pieces_of(data: Array) -> Iterator[memoryview]:
    """Bytes that lie in a model's file stay resident only while their turn lasts."""
    for number, start in enumerate(range(0, data.size, _PIECE_BYTES), 1):
        yield data.data[start : start + _PIECE_BYTES]
        if number % _PIECES_A_READER == 0:
            release_mapped_pages()


def digest_of(data: Array) -> str:
    return _joined(map(xxhash.xxh3_128_digest, pieces_of(data)))


def shared(blob: Blob, data: Array) -> Array:
    """The process's one copy of `data`, which is from `adjacent_bytes`."""
    data.flags.writeable = False
    return _in_memory.setdefault(blob.digest, data)


def read(paths: Mapping[Blob, Path]) -> dict[Blob, Array]:
    """Those that the process lacks come to lie in the order given. Raises ValueError if one is not as it should be."""
    found = {blob: data for blob in paths if (data := _in_memory.get(blob.digest)) is not None}
    copied = [blob for blob in paths if blob not in found and not blob.is_table]
    rooms = dict(zip(copied, adjacent_bytes([blob.size for blob in copied])))
    pieces = {}
    for blob in [blob for blob in paths if blob not in found]:
        if blob.is_table:
            with paths[blob].open("rb", buffering=0) as file:
                pieces[blob] = _pieces(blob, paths[blob], os.fstat(file.fileno()), None)
                found[blob] = np.frombuffer(mapping_of(file.fileno(), blob.size), np.uint8)
        else:
            pieces[blob] = _pieces(blob, paths[blob], paths[blob].stat(), rooms[blob].data)
    _fill_and_check(pieces)
    return found | {blob: shared(blob, room) for blob, room in rooms.items()}


def check(blob: Blob, path: Path) -> None:
    """Raises ValueError unless the file holds the blob."""
    _fill_and_check({blob: _pieces(blob, path, path.stat(), None)})


def _pieces(blob: Blob, path: Path, status: os.stat_result, room: memoryview | None) -> list[_Piece]:
    if status.st_size != blob.size:
        raise ValueError(f"the length of {path.name} is wrong")
    starts = range(0, blob.size, _PIECE_BYTES)
    return [_Piece(path, status, at, None if room is None else room[at : at + _PIECE_BYTES]) for at in starts]


def _fill_and_check(by_blob: Mapping[Blob, Sequence[_Piece]]) -> None:
    pieces = [piece for own in by_blob.values() for piece in own]
    readers = min(len(pieces) // _PIECES_A_READER + 1, _MOST_READERS, os.cpu_count() or 1)
    shares = (pieces[len(pieces) * n // readers : len(pieces) * (n + 1) // readers] for n in range(readers))
    digests = (digest for share in together(*(partial(_fill, share) for share in shares)) for digest in share)
    for blob, own in by_blob.items():
        if _joined(islice(digests, len(own))) != blob.digest:
            raise ValueError(f"{own[0].path.name} is damaged")


def _fill(pieces: Sequence[_Piece]) -> list[bytes]:
    """Gives the digest of each piece. One that is mapped is read elsewhere, lest it become resident."""
    elsewhere, digests = np.empty(_PIECE_BYTES, np.uint8).data, []
    for (path, status), run in groupby(pieces, lambda piece: (piece.path, piece.status)):
        with open(path, "rb", buffering=0) as file:
            if not os.path.samestat(os.fstat(file.fileno()), status):
                raise ValueError(f"another process has replaced {path.name}")
            for piece in run:
                room = elsewhere if piece.room is None else piece.room
                file.seek(piece.start)
                digests.append(xxhash.xxh3_128_digest(room[: file.readinto(room)]))
    return digests


def _joined(digests: Iterable[bytes]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(digests))
