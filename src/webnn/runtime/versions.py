"""Identifies the code that compiles, however it was installed, and without importing any of it."""

import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xxhash

_LIBRARIES = ("llvmlite", "ml_dtypes", "onnx", "tflite")
"""Those that have a say in what is compiled, and that a warm start does not import."""


@cache
def compiler_version() -> str | None:
    """A digest of our code, since a checkout changes without a new version number. None if it cannot be found."""
    if not (files := _own_files()):
        return None
    libraries = [sorted(_marks_of(name)) for name in _LIBRARIES]
    digest = xxhash.xxh3_128(repr((sys.version_info[:2], np.__version__, libraries)).encode())
    for name in files:
        with open(name, "rb", buffering=0) as file:
            while piece := file.read(1 << 16):
                digest.update(piece)
    return digest.hexdigest()


def _own_files() -> list[str]:
    """Our modules, as source or compiled, or else the zip archive or the frozen program that holds them."""
    if archive := getattr(__spec__.loader, "archive", None):
        return [archive]
    files = [sys.executable] if getattr(sys, "frozen", False) else []
    if os.path.isfile(__file__):
        suffixes = tuple(all_suffixes())
        for place, folders, names in os.walk(Path(__file__).parents[1]):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            files += [os.path.join(place, name) for name in sorted(names) if name.endswith(suffixes)]
    return files


def _marks_of(library: str) -> Iterator[str]:
    """The name of the installer's record, which has the version, and a digest of each module that may state it.

    Importing `importlib.metadata` would take a good part of a warm start, and bundles leave the records out.
    """
    if not (spec := find_spec(library)) or not spec.origin or not os.path.isfile(spec.origin):
        return
    package = Path(spec.origin).parent
    yield from (name for name in os.listdir(package.parent) if name.startswith(f"{library}-"))
    for name in os.listdir(package):
        if name.partition(".")[0] in ("__init__", "version", "_version"):
            yield xxhash.xxh3_128_hexdigest((package / name).read_bytes())
