"""Reads `.safetensors` files: a 64-bit length, a JSON header of that length, and then the data."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from webnn.errors import NotSupportedError, OperationError
from webnn.importers.held import hold
from webnn.ir import Array, DataType

_DATA_TYPES = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "I64": "int64", "U64": "uint64",
    "I32": "int32", "U32": "uint32", "I16": "int16", "U16": "uint16", "I8": "int8", "U8": "uint8", "BOOL": "bool",
}  # fmt: skip


class Arrays(Mapping[str, Array]):
    """The tensors of a file, as read-only views of a private copy of it, or of its `content` if that is at hand."""

    def __init__(self, path: str | os.PathLike[str], content: Array | None = None) -> None:
        self._path = path
        if content is None:
            content = hold(lambda: Path(path)).content()
        end = 8 + int.from_bytes(content[:8].tobytes(), "little")
        try:
            if content[:23].tobytes() == b"version https://git-lfs":
                raise ValueError("it is a Git LFS pointer; run `git lfs pull` to fetch it")
            if end > len(content):
                raise ValueError("its header is longer than the file")
            self._entries: dict[str, Any] = {**json.loads(content[8:end].tobytes())}
        except (TypeError, ValueError) as error:
            raise OperationError(f"{path} is not a safetensors file: {error}") from None
        self._entries.pop("__metadata__", None)
        self._data = content[end:]

    def __getitem__(self, name: str) -> Array:
        entry = self._entries[name]
        try:
            if entry["dtype"] not in _DATA_TYPES:
                raise NotSupportedError(f'"{name}" in {self._path} has the unsupported data type {entry["dtype"]}')
            begin, end = entry["data_offsets"]
            if not 0 <= begin <= end <= len(self._data):
                raise ValueError("its data lies outside the file")
            array: Array = self._data[begin:end].view(DataType(_DATA_TYPES[entry["dtype"]]).numpy)
            return array.reshape(entry["shape"])
        except (KeyError, TypeError, ValueError) as error:
            raise OperationError(f'"{name}" in {self._path} is damaged: {error}') from None

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
