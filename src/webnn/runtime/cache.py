"""The disk cache. It is disposable: whatever is wrong with an entry or with the folder costs only time."""

from __future__ import annotations

import logging
import os
import stat
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

from webnn.runtime import entry
from webnn.runtime.trust import is_private, is_private_folder
from webnn.runtime.versions import compiler_version

logger = logging.getLogger("webnn.cache")

SUFFIX = ".compiled"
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


def entries() -> dict[Path, os.stat_result]:
    found = {}
    for path in place.glob(f"*{SUFFIX}") if (place := folder()) else []:
        with suppress(FileNotFoundError):  # Another process may evict it at any moment.
            found[path] = path.lstat()
    return found


def load(key: object) -> Any:
    """What was stored under `key` by this very compiler, or None."""
    if (path := _path(key)) is None:
        return None
    try:
        _check_folder(path.parent)
        if not stat.S_ISREG((status := path.lstat()).st_mode) or not is_private(status):
            _warn_once(f"not using {path}, because other users could have written it")
            return None
        item = entry.read(path)
    except (OSError, ValueError, struct.error) as error:
        logger.debug("cannot use %s: %s", path, error)
        return None
    with suppress(OSError):
        os.utime(path)
    return item


def store(key: object, item: object) -> None:
    if (path := _path(key)) is None or (contents := entry.Entry(item)).size > limit_bytes():
        return
    # A writer that dies leaves an entry under a name that nothing asks for, which is evicted like any other.
    draft = path.with_name(f"{os.urandom(8).hex()}{SUFFIX}")
    try:
        for missing in reversed([place for place in path.parents if not place.exists()]):
            missing.mkdir(0o755, exist_ok=True)
        _check_folder(path.parent)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
            evict(limit_bytes() - contents.size)
            contents.write(file, path.name)
        draft.replace(path)
    except OSError as error:
        logger.debug("cannot write %s: %s", path, error)
    finally:
        with suppress(OSError):
            draft.unlink()


def evict(room: int) -> None:
    """Deletes the entries that were used longest ago, until the rest fit in `room` bytes."""
    for path, status in sorted(entries().items(), key=lambda pair: -pair[1].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            with suppress(OSError):  # Windows keeps a file that a process has mapped.
                path.unlink()


def _check_folder(place: Path) -> None:
    if not is_private_folder(place):
        _warn_once(problem := f"not using {place} as a cache, because other users can write to it or to a folder above")
        raise PermissionError(problem)


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def _path(key: object) -> Path | None:
    if any(map(os.environ.get, _DEBUG_SETTINGS)) or (place := folder()) is None:
        return None
    if (version := compiler_version()) is None:
        _warn_once("not using the cache, because the files that webnn was imported from cannot be found")
        return None
    return place / f"{xxhash.xxh3_128_hexdigest(repr((version, key)).encode())}{SUFFIX}"
