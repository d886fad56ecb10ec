"""The disk cache. It is disposable: whatever is wrong with an entry or with the folder costs only time."""

from __future__ import annotations

import logging
import os
import stat
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import xxhash

from webnn.concurrency import together
from webnn.ir import Array
from webnn.runtime import blobs, entry
from webnn.runtime.blobs import Blob
from webnn.runtime.trust import is_private, is_private_folder
from webnn.runtime.versions import compiler_version

logger = logging.getLogger("webnn.cache")

_ENTRY, _MINOR_ENTRY, _BLOB = ".compiled", ".minor", ".weights"
_MOST_MINOR_ENTRIES = 256
_DEFAULT_MEGABYTES = 4096
_DEBUG_SETTINGS = ("WEBNN_DUMP", "WEBNN_GUARD_PAGES", "WEBNN_FOLD")


def folder() -> Path | None:
    """WEBNN_CACHE names the folder; empty, it turns the cache off. So does having no home folder."""
    if (setting := os.environ.get("WEBNN_CACHE")) is not None:
        return Path(os.path.expanduser(setting)).absolute() if setting else None
    import platformdirs

    with suppress(RuntimeError):
        if (default := platformdirs.user_cache_path("webnn", appauthor=False)).is_absolute():
            return default
    return None


def limit_bytes() -> int:
    setting = os.environ.get("WEBNN_CACHE_MEGABYTES", "").strip()
    if setting and not setting.isdecimal():
        _warn_once(f'WEBNN_CACHE_MEGABYTES is "{setting}", but must be a whole number; using {_DEFAULT_MEGABYTES}')
    return (int(setting) if setting.isdecimal() else _DEFAULT_MEGABYTES) << 20


def files() -> dict[Path, os.stat_result]:
    """The entries and the blobs."""
    found = {}
    for path in place.glob("*") if (place := folder()) else []:
        if path.suffix in (_ENTRY, _MINOR_ENTRY, _BLOB):
            with suppress(FileNotFoundError):  # Another process may evict it at any moment.
                found[path] = path.lstat()
    return found


def entries() -> list[Path]:
    return [path for path in files() if path.suffix != _BLOB]


def is_on() -> bool:
    return _path(None) is not None


def load(key: object, *, is_minor: bool = False) -> Any:
    """What was stored under `key` by this very compiler, or None."""
    if (path := _path(key, is_minor)) is None or not os.path.lexists(path):
        return None
    try:
        _check_folder(path.parent)
        return entry.read(_claimed(path))
    except (OSError, ValueError) as error:
        logger.debug("cannot use %s: %s", path, error)
        return None


def load_blobs(wanted: Iterable[Blob]) -> dict[Blob, Array] | None:
    """Those of an entry that was just loaded, or None if one is missing or damaged."""
    if (place := folder()) is None:
        return None
    try:
        return blobs.read({blob: _claimed(_blob_path(place, blob)) for blob in wanted})
    except (OSError, ValueError) as error:
        logger.debug("cannot use the weights in %s: %s", place, error)
        return None


def store(key: object, item: object, contents: Mapping[Blob, Array] | None = None, *, is_minor: bool = False) -> None:
    """`contents` are the blobs that `item` names. Only so many minor entries are kept, however small they are."""
    if (path := _path(key, is_minor)) is None:
        return
    encoded, contents = entry.encode(item, path.name), contents or {}
    if (size := len(encoded) + sum(blob.size for blob in contents)) > limit_bytes():
        return
    try:
        for missing in reversed([place for place in path.parents if not place.exists()]):
            missing.mkdir(0o755, exist_ok=True)
        _check_folder(path.parent)
        paths = {blob: _blob_path(path.parent, blob) for blob in contents}
        absent = [blob for blob in contents if not _holds(paths[blob], blob)]
        evict(limit_bytes() - size, sparing={path, *paths.values()})
        writes = [partial(_write, paths[blob], blobs.pieces_of(contents[blob])) for blob in absent]
        if writes:  # The system's copying takes much of a cold start, and releases the GIL.
            together(lambda: [write() for write in writes[::2]], lambda: [write() for write in writes[1::2]])
        _write(path, [memoryview(encoded)])
    except OSError as error:
        logger.debug("cannot write %s: %s", path, error)


def evict(room: int, sparing: Container[Path] = ()) -> None:
    """Deletes the files that were used longest ago, until the rest, but for those spared, fit in `room` bytes."""
    minor_entries = 0
    for path, status in sorted(files().items(), key=lambda pair: -pair[1].st_mtime_ns):
        if path in sparing:
            continue
        minor_entries += path.suffix == _MINOR_ENTRY
        is_surplus = path.suffix == _MINOR_ENTRY and minor_entries >= _MOST_MINOR_ENTRIES
        room -= status.st_size
        if room < 0 or is_surplus:
            with suppress(OSError):  # Windows keeps a file that a process has mapped.
                path.unlink()


def _claimed(path: Path) -> Path:
    """Marks a file as just used. Raises unless it can be trusted."""
    if not stat.S_ISREG((status := path.lstat()).st_mode) or not is_private(status):
        _warn_once(problem := f"not using {path}, because other users could have written it")
        raise PermissionError(problem)
    with suppress(OSError):
        os.utime(path)
    return path


def _holds(path: Path, blob: Blob) -> bool:
    try:
        blobs.check(blob, _claimed(path))
    except (OSError, ValueError):
        return False
    return True


def _write(path: Path, pieces: Iterable[memoryview]) -> None:
    """Never writes into a file that is there, which a process may have mapped."""
    # A writer that dies leaves a file under a name that nothing asks for, which is evicted like any other.
    draft = path.with_stem(os.urandom(8).hex())
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
            file.writelines(pieces)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _blob_path(place: Path, blob: Blob) -> Path:
    return place / f"{blob.digest}{_BLOB}"


def _check_folder(place: Path) -> None:
    if not is_private_folder(place):
        _warn_once(problem := f"not using {place} as a cache, because other users can write to it or to a folder above")
        raise PermissionError(problem)


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def _path(key: object, is_minor: bool = False) -> Path | None:
    if any(map(os.environ.get, _DEBUG_SETTINGS)) or (place := folder()) is None:
        return None
    if (version := compiler_version()) is None:
        _warn_once("not using the cache, because the files that webnn was imported from cannot be found")
        return None
    suffix = _MINOR_ENTRY if is_minor else _ENTRY
    return place / f"{xxhash.xxh3_128_hexdigest(repr((version, key)).encode())}{suffix}"
