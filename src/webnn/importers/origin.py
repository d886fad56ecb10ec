"""Where a model comes from, and which importer reads it."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from webnn.errors import within_resources
from webnn.importers import language
from webnn.importers.files import UnavailableError, nothing_beside
from webnn.importers.held import Held, HeldBytes, hold
from webnn.importers.model import ImportedModel
from webnn.importers.repository import file_at, is_tflite, locations_beside
from webnn.ir import Array
from webnn.ir.mapping import map_file

if TYPE_CHECKING:
    from onnx import ModelProto

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"


def read_model(source: ModelSource, sizes: Mapping[str, int] | None = None) -> ImportedModel:
    """Reads a model for use at once: its constants lie in its files. `sizes` pins named dimensions."""
    if not isinstance(source, str | os.PathLike):
        return Origin(source).read(sizes)
    file = file_at(source)
    path = file.fetch()
    return _read(_name_of(source, path), map_file(path), lambda location: map_file(file.beside(location)), sizes)


def model_files(source: str | os.PathLike[str]) -> list[Path]:
    """The absolute path of a model's file and of all its external data that is there, without importing it."""
    file = file_at(source)
    paths = [file.fetch()]
    for location in locations_beside(paths[0]):
        with suppress(UnavailableError):
            paths.append(file.beside(location))
    return paths


class Origin:
    """A model's bytes and external data as they were when first seen. It pickles as the same, or fails to unpickle."""

    def __init__(self, source: ModelSource | ImportedModel, extra_outputs: Sequence[str] = ()) -> None:
        self.extra_outputs = tuple(dict.fromkeys(extra_outputs))
        self._name = "the data"
        self._beside: Callable[[str], Path] = nothing_beside
        self._companions: dict[str, Held | str] = {}
        """By location, each file of external data, or why it could not be had."""
        self._model: Held | ModelProto | ImportedModel
        if isinstance(source, str | os.PathLike):
            file = file_at(source)
            self._model = hold(file.fetch)
            assert self._model.path
            self._name, self._beside = _name_of(source, self._model.path), file.beside
        elif isinstance(source, bytes | bytearray | memoryview):
            self._model = HeldBytes(bytes(source))
        elif isinstance(source, ImportedModel):
            self._model = source
        else:
            from webnn.importers.onnx import as_proto

            self._model = copy.deepcopy(as_proto(source))

    @property
    def digest(self) -> str | None:
        """Of the model's own file. A `ModelProto` has none, nor has a model that is given as a graph."""
        return self._model.digest if isinstance(self._model, Held) else None

    @property
    def files(self) -> list[Path]:
        """The absolute path of the model's file, if it has one, and of the external data seen so far."""
        parts = self._model, *self._companions.values()
        return [part.path for part in parts if isinstance(part, Held) and part.path]

    @property
    def lies_elsewhere(self) -> bool:
        """Whether reading it makes a copy, which is worth giving back."""
        return bool(self.files)

    def content(self) -> Array:
        """The bytes of the model's own file."""
        assert isinstance(self._model, Held)
        return self._model.content()

    def companion_digests(self, locations: Iterable[str] = ()) -> dict[str, str | None]:
        """Of the external data seen so far and at `locations`, all of which is held from here on."""
        for location in locations:
            self._hold(location)
        return {at: None if isinstance(held, str) else held.digest for at, held in self._companions.items()}

    def read(self, sizes: Mapping[str, int] | None = None) -> ImportedModel:
        if isinstance(self._model, Held):
            return _read(self._name, self.content(), self._companion, sizes, self.extra_outputs)
        if isinstance(self._model, ImportedModel):
            return self._model
        from webnn.importers.onnx import read_proto

        with within_resources("reading the model"):
            return read_proto(self._model, sizes, self.extra_outputs)

    def _hold(self, location: str) -> Held | str:
        if location not in self._companions:
            try:
                self._companions[location] = hold(partial(self._beside, location))
            except UnavailableError as error:
                self._companions[location] = str(error)
        return self._companions[location]

    def _companion(self, location: str) -> Array:
        if isinstance(held := self._hold(location), str):
            raise UnavailableError(held)
        return held.content()


def _name_of(source: str | os.PathLike[str], path: Path) -> str:
    """As the user wrote it, unless that was a repository, which stands for one of its files."""
    return os.fspath(source) if Path(source).name == path.name else str(path)


@within_resources("reading the model")
def _read(
    name: str,
    content: Array,
    beside: Callable[[str], Array],
    sizes: Mapping[str, int] | None,
    extra_outputs: Sequence[str] = (),
) -> ImportedModel:
    if is_tflite(content):
        from webnn.importers import tflite

        return tflite.read(name, content, sizes, extra_outputs)
    if language.is_checkpoint(name, content):
        return language.read(name, content, beside, sizes, extra_outputs)
    from webnn.importers import onnx

    return onnx.read(name, content, beside, sizes, extra_outputs)
