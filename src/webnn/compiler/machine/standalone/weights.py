"""The weights file: a header, then every constant as its kernels read it. The description has the checksums."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from webnn.compiler.machine.bundle import Bundle
from webnn.ir import Array, dims
from webnn.runtime.blobs import digest_of, pieces_of
from webnn.runtime.memory import CACHE_LINE

MAGIC = b"webnn weights 1\0"
PIECE_BYTES = 1 << 20
"""Each has a checksum of its own, so that threads can share them."""


class Weights:
    """Equal constants are stored once, whichever programs have them."""

    def __init__(self, bundle: Bundle) -> None:
        self._contents: dict[str, Array] = {}
        for program in bundle.programs:
            self._contents[digest_of(program.constants)] = program.constants
            self._contents.update({blob.digest: data for blob, data in program.contents.items()})
        for carried in bundle.carried:
            if carried.first_value is not None:
                data = bytes_in(carried.first_value)
                self._contents[digest_of(data)] = data
        identity = xxhash.xxh3_128("".join(self._contents).encode())
        for program in bundle.programs:  # A process that still has an older library must not take these for its own.
            for part in program.image.code, program.instructions.tobytes(), program.registers.tobytes():
                identity.update(part)
        self.header = MAGIC + identity.digest()
        self.offsets: dict[str, int] = {}
        """By digest."""
        self.size = CACHE_LINE
        for digest, data in self._contents.items():
            self.offsets[digest] = self.size
            self.size += dims.ceildiv(data.size, CACHE_LINE) * CACHE_LINE

    def offset_of(self, array: Array) -> int:
        return self.offsets[digest_of(bytes_in(array))]

    @cached_property
    def checksums(self) -> bytes:
        return np.array([xxhash.xxh64_intdigest(piece) for piece in self._pieces(PIECE_BYTES)], "<u8").tobytes()

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self._pieces(PIECE_BYTES))

    def _pieces(self, count: int) -> Iterator[bytes]:
        waiting = bytearray(self.header.ljust(CACHE_LINE, b"\0"))
        for data in self._contents.values():
            for part in pieces_of(data):
                waiting += part
                if len(waiting) > count:
                    yield bytes(waiting[:count])
                    del waiting[:count]
            waiting += bytes(-data.size % CACHE_LINE)
        yield bytes(waiting)


def bytes_in(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
