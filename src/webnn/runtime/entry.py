"""The format of an entry in the cache: a digest of the file's name and of the rest, which is a pickle."""

import pickle
from pathlib import Path
from typing import Any

import xxhash

_DIGEST_BYTES = 16


def encode(item: object, name: str) -> bytes:
    pickled = pickle.dumps(item, protocol=5)
    return _digest(name, pickled) + pickled


def read(path: Path) -> Any:
    """Raises ValueError, before anything is unpickled, unless the file is just as it was written."""
    contents = memoryview(path.read_bytes())
    if _digest(path.name, pickled := contents[_DIGEST_BYTES:]) != contents[:_DIGEST_BYTES]:
        raise ValueError("its contents are damaged")
    return pickle.loads(pickled)


def _digest(name: str, pickled: bytes | memoryview) -> bytes:
    return xxhash.xxh3_128_digest(name.encode() + xxhash.xxh3_128_digest(pickled))
