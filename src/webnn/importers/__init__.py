"""Reads model files into graphs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import xxhash

from webnn.errors import within_resources
from webnn.importers.files import HUB_PREFIX, HubFile, LocalFile, nothing_beside
from webnn.importers.model import ImportedModel, NeedsInputs, Variants
from webnn.ir.mapping import map_file

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["ImportedModel", "ModelSource", "NeedsInputs", "Origin", "Variants", "read_model"]

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"

_PIECE = 1 << 18


def read_model(source: ModelSource, sizes: Mapping[str, int] | None = None) -> ImportedModel:
    """Reads an ONNX or TensorFlow Lite model, told apart by content. `sizes` pins named dimensions."""
    return Origin(source).read(sizes)


class Origin:
    """Where a model comes from."""

    def __init__(self, source: ModelSource) -> None:
        self._beside: Callable[[str], Path] = nothing_beside
        self._name = "the data"
        self._content: Path | bytes | ModelProto
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self.companions: set[str] = set()
        """The locations of the external data that has been read."""
        if isinstance(source, str | os.PathLike):
            on_hub = isinstance(source, str) and source.startswith(HUB_PREFIX)
            file = HubFile.at(str(source)) if on_hub else LocalFile(Path(source).absolute())
            self._name, self._content, self._beside = os.fspath(source), file.fetch(), file.beside
        else:
            self._content = bytes(source) if isinstance(source, bytes | bytearray | memoryview) else source

    @within_resources("reading the model")
    def read(self, sizes: Mapping[str, int] | None = None) -> ImportedModel:
        if not isinstance(self._content, Path | bytes):
            from webnn.importers.onnx import read_proto

            return read_proto(self._content, sizes)
        content = map_file(self._content) if isinstance(self._content, Path) else np.frombuffer(self._content, np.uint8)
        if content[4:8].tobytes() == b"TFL3":
            from webnn.importers import tflite

            return tflite.read(self._content, sizes)
        from webnn.importers.onnx import read

        return read(self._name, content, self._companion, sizes)

    def _companion(self, location: str) -> Path:
        self.companions.add(location)
        self._stamps.setdefault(path := self._beside(location), _stamp(path))
        return path

    def digest(self, companion: str | None = None) -> str | None:
        """Of the model's bytes, or of one file of its external data. A `ModelProto` has none."""
        content = self._content if companion is None else self._beside(companion)
        if not isinstance(content, Path):
            return xxhash.xxh3_128_hexdigest(content) if isinstance(content, bytes) else None
        self._stamps.setdefault(content, _stamp(content))
        digest, piece = xxhash.xxh3_128(), memoryview(bytearray(_PIECE))
        with content.open("rb", buffering=0) as file:
            while count := file.readinto(piece):
                digest.update(piece[:count])
        return digest.hexdigest()

    def is_untouched(self) -> bool:
        """Whether no file has been written to since it was first read or digested."""
        try:
            return all(_stamp(path) == stamp for path, stamp in self._stamps.items())
        except OSError:
            return False


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
