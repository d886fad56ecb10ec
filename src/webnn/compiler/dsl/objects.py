"""The functions that were compiled last, by the digest of their IR. One entry in the cache hands them on."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from webnn.concurrency import COMPILING
from webnn.runtime import cache

_KEY = "kernels"
_MOST_BYTES = 4 << 20
_MOST_SHARE_OF_CACHE = 1 / 16
_BYTES_WORTH_STORING = 16 << 10  # LLVM takes about 0.1 s over these.


class _Recent:
    """Object files, with the one that was used longest ago first."""

    def __init__(self, most_bytes: float) -> None:
        self.objects: dict[bytes, bytes] = {}
        self._room = most_bytes

    def add(self, objects: Mapping[bytes, bytes]) -> None:
        for digest, code in objects.items():
            self._room += len(self.objects.pop(digest, b"")) - len(code)
            self.objects[digest] = code
        while self._room < 0:
            self._room += len(self.objects.pop(next(iter(self.objects))))


@functools.cache
def _in_process() -> _Recent:
    recent = _Recent(_MOST_BYTES)
    recent.add(cache.load(_KEY) or {})
    return recent


def find(digest: bytes) -> bytes | None:
    with COMPILING:
        if (code := _in_process().objects.get(digest)) is not None:
            _in_process().add({digest: code})
        return code


def keep(objects: Mapping[bytes, bytes]) -> None:
    """If two processes store theirs at once, those of one are lost, which costs only time."""
    with COMPILING:
        _in_process().add(objects)
        if sum(map(len, objects.values())) >= _BYTES_WORTH_STORING:
            stored = _Recent(min(_MOST_BYTES, cache.limit_bytes() * _MOST_SHARE_OF_CACHE))
            stored.add(cache.load(_KEY) or {})
            stored.add(_in_process().objects)
            cache.store(_KEY, stored.objects)
