"""Reads model files into graphs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from webnn.importers.files import HUB_PREFIX, HubFile, LocalFile, map_file, nothing_beside
from webnn.importers.model import ImportedModel, NeedsInputs, Variants

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["ImportedModel", "ModelSource", "NeedsInputs", "Variants", "read_model"]

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"


def read_model(source: ModelSource, sizes: Mapping[str, int] | None = None) -> ImportedModel:
    """Reads an ONNX or TensorFlow Lite model, told apart by content. `sizes` pins named dimensions."""
    if isinstance(source, str | os.PathLike):
        on_hub = isinstance(source, str) and source.startswith(HUB_PREFIX)
        file = HubFile.at(str(source)) if on_hub else LocalFile(Path(source).absolute())
        origin: Path | bytes = (path := file.fetch())
        name, content, beside = os.fspath(source), map_file(path), file.beside
    elif isinstance(source, bytes | bytearray | memoryview):
        origin = bytes(source)
        name, content, beside = "the data", np.frombuffer(origin, np.uint8), nothing_beside
    else:
        from webnn.importers.onnx import read_proto

        return read_proto(source, sizes)
    if content[4:8].tobytes() == b"TFL3":
        from webnn.importers import tflite

        return tflite.read(origin, sizes)
    from webnn.importers.onnx import read

    return read(name, content, beside, sizes)
