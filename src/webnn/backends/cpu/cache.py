"""The disk cache. It is disposable: whatever is wrong with an entry or with the folder costs only time."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import stat
import struct
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import platformdirs
import xxhash

from webnn.backends.cpu.dsl.native import LLVM_VERSION
from webnn.backends.cpu.runtime.memory import aligned_bytes

logger = logging.getLogger("webnn.cache")

T = TypeVar("T")

SUFFIX = ".compiled"
_DEFAULT_MEGABYTES = 4096
_HEADER = struct.Struct("<16sQ")  # The digest of the parts, and their count. Their lengths follow.
_PIECE = 1 << 19  # Read and hashed while it is in the processor's cache.


def folder() -> Path | None:
    """WEBNN_CACHE names the folder; empty, it turns the cache off."""
    setting = os.environ.get("WEBNN_CACHE")
    if setting is None:
        return platformdirs.user_cache_path("webnn", appauthor=False)
    return Path(setting) if setting else None


def limit_bytes() -> int:
    return int(os.environ.get("WEBNN_CACHE_MEGABYTES", _DEFAULT_MEGABYTES)) << 20


def entries() -> list[Path]:
    place = folder()
    return sorted(place.glob(f"*{SUFFIX}")) if place else []


def remembered(key: object, make: Callable[[], T]) -> T:
    found: T | None = load(key)
    if found is None:
        store(key, found := make())
    return found


def load(key: object) -> Any:
    """What was stored under `key` by this very compiler, or None."""
    if (path := _path(key)) is None:
        return None
    try:
        with path.open("rb", buffering=0) as file:
            if not _is_private(os.fstat(file.fileno())) or not _is_private(path.parent.stat()):
                logger.warning("not using %s, because other users could have written it", path)
                return None
            pickled, *buffers = _read_parts(file, path.name)
    except (OSError, ValueError, struct.error) as error:
        logger.debug("cannot use %s: %s", path, error)
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return pickle.loads(pickled, buffers=buffers)


def store(key: object, item: object) -> None:
    if (path := _path(key)) is None:
        return
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
    parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
    if (size := sum(map(len, parts))) > limit_bytes():
        return
    try:
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        evict(limit_bytes() - size)
        # A writer that dies leaves an entry under a name that nothing asks for, which is evicted like any other.
        with tempfile.NamedTemporaryFile(suffix=SUFFIX, dir=path.parent, delete=False) as file:
            file.write(_HEADER.pack(_digest(path.name, parts), len(parts)))
            file.write(struct.pack(f"<{len(parts)}Q", *map(len, parts)))
            file.writelines(parts)
        os.chmod(file.name, 0o644)
        os.replace(file.name, path)
    except OSError as error:
        logger.debug("cannot write %s: %s", path, error)


def _digest(name: str, parts: Iterable[memoryview]) -> bytes:
    digest = xxhash.xxh3_128(name.encode())
    for part in parts:
        digest.update(part)
    return digest.digest()


def _read_parts(file: BinaryIO, name: str) -> list[Any]:
    expected, count = _HEADER.unpack(file.read(_HEADER.size))
    size = os.fstat(file.fileno()).st_size
    lengths = struct.unpack(f"<{count}Q", file.read(min(8 * count, size)))
    if _HEADER.size + 8 * count + sum(lengths) != size:
        raise ValueError("its length is wrong")
    parts = [aligned_bytes(length) for length in lengths]
    pieces = (part[start : start + _PIECE].data for part in parts for start in range(0, len(part), _PIECE))
    if _digest(name, (piece[: file.readinto(piece)] for piece in pieces)) != expected:  # type: ignore[attr-defined]
        raise ValueError("its contents are damaged")
    return parts


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user and the administrator can write it. Windows sees to that for the profile folder."""
    if sys.platform == "win32":
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def evict(room: int) -> None:
    """Deletes the entries that were used longest ago, until the rest fit in `room` bytes."""
    files = [(path.stat(), path) for path in entries()]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)


def _path(key: object) -> Path | None:
    place = folder()
    if place is None or any(os.environ.get(setting) for setting in ("WEBNN_DUMP", "WEBNN_GUARD_PAGES", "WEBNN_FOLD")):
        return None
    return place / f"{xxhash.xxh3_128_hexdigest(repr((_compiler_version(), key)).encode())}{SUFFIX}"


@cache
def _compiler_version() -> str:
    """A digest of the source, since a checkout changes without a new version number."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return _digest(f"{LLVM_VERSION} {sys.version_info[:2]}", (memoryview(path.read_bytes()) for path in sources)).hex()
