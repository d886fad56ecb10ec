"""The structure of a TensorFlow Lite file. Flatbuffers trust every index, so this module checks them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import flatbuffers
import tflite

from webnn.errors import InvalidModelError
from webnn.importers.tflite.tensors import TfliteTensor, member, tensor_at, vector
from webnn.ir import Array

_BUILTINS: dict[int, str] = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}
_NO_OPTIONS = flatbuffers.Table(b"\x04\x00\x04\x00\x04\x00\x00\x00", 4)
"""A table without fields, which gives each its default."""


def _text(string: bytes | None) -> str:
    return (string or b"").decode(errors="replace")


def _tables(owner: Any, field: str) -> list[Any]:
    return [getattr(owner, field)(index) for index in range(getattr(owner, f"{field}Length")())]


def _table(owner: Any, field: str, index: int) -> Any:
    count = getattr(owner, f"{field}Length")()
    if not 0 <= index < count:
        raise InvalidModelError(f"it refers to entry {index} of {field}, of which there are {count}")
    return getattr(owner, field)(index)


@dataclass(frozen=True)
class TfliteOperation:
    table: Any
    kind: str
    """The name of a builtin operator, such as CONV_2D, or of a custom one."""
    inputs: list[int]
    """Indices of tensors; -1 for an optional input that is absent."""
    outputs: list[int]

    def options(self, kind: Any) -> Any:
        """The operation's options as the table `kind`. As in LiteRT, any other table counts as none."""
        for field in "BuiltinOptions", "BuiltinOptions2":
            if getattr(self.table, f"{field}Type")() == getattr(getattr(tflite, field), kind.__name__, None):
                return member(kind, getattr(self.table, field)() or _NO_OPTIONS)
        return member(kind, _NO_OPTIONS)

    @property
    def custom_options(self) -> bytes:
        return vector(self.table, "CustomOptions").tobytes()


class Subgraph:
    def __init__(self, file: File, table: Any) -> None:
        self.file, self.table = file, table
        self.inputs: list[int] = vector(table, "Inputs").tolist()
        self.outputs: list[int] = vector(table, "Outputs").tolist()

    def tensor(self, index: int) -> TfliteTensor:
        return tensor_at(self.table, index, self.file.buffer)

    @cached_property
    def operations(self) -> list[TfliteOperation]:
        return [
            TfliteOperation(
                t, self.file.kind(t.OpcodeIndex()), vector(t, "Inputs").tolist(), vector(t, "Outputs").tolist()
            )
            for t in _tables(self.table, "Operators")
        ]


@dataclass(frozen=True)
class EntryPoint:
    subgraph: int
    input_names: dict[int, str]
    output_names: list[tuple[int, str]]


class File:
    def __init__(self, content: Array) -> None:
        self.content = content
        self.table = tflite.Model.GetRootAs(content.data, 0)
        if self.table.Version() != 3:
            raise InvalidModelError(f"its schema has version {self.table.Version()}, not 3")
        self._subgraphs: dict[int, Subgraph] = {}

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._subgraphs:
            self._subgraphs[index] = Subgraph(self, _table(self.table, "Subgraphs", index))
        return self._subgraphs[index]

    def kind(self, index: int) -> str:
        table = _table(self.table, "OperatorCodes", index)
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return f"{_text(table.CustomCode())} (custom)"
        return _BUILTINS.get(code, f"the builtin operator {code}")

    def buffer(self, index: int) -> Array:
        """The bytes of a constant. In a file of over 2 GB, they follow the flatbuffer."""
        if index == 0:
            return self.content[:0]
        table = _table(self.table, "Buffers", index)
        return self.content[table.Offset() :][: table.Size()] if table.Offset() > 1 else vector(table, "Data")

    @cached_property
    def _signatures(self) -> dict[str, Any]:
        return {_text(table.SignatureKey()): table for table in _tables(self.table, "SignatureDefs")}

    def entry_point(self) -> EntryPoint:
        """The default signature, or else the first, or else the first subgraph under its tensors' names."""
        if not self._signatures:
            return EntryPoint(0, {}, [])
        table = self._signatures.get("serving_default") or next(iter(self._signatures.values()))
        inputs, outputs = (
            [(t.TensorIndex(), _text(t.Name())) for t in _tables(table, f)] for f in ("Inputs", "Outputs")
        )
        return EntryPoint(table.SubgraphIndex(), dict(inputs), outputs)

    def metadata(self) -> dict[str, str]:
        found = {"description": _text(self.table.Description()), "signatures": ", ".join(self._signatures)}
        for entry in _tables(self.table, "Metadata"):
            if (text := _text(self.buffer(entry.Buffer())[:4096].tobytes()).rstrip("\0")).isprintable():
                found[_text(entry.Name())] = text
        return {key: text for key, text in found.items() if text}
