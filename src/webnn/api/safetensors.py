"""Reads `.safetensors` files in place: a 64-bit length, a JSON header of that length, and then the data."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from webnn.api.operand import MLOperand
from webnn.errors import NotSupportedError, OperationError
from webnn.importers.files import map_file
from webnn.ir import Array, DataType
from webnn.ir.types import bfloat16, float32

_DATA_TYPES = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "I64": "int64", "U64": "uint64",
    "I32": "int32", "U32": "uint32", "I16": "int16", "U16": "uint16", "I8": "int8", "U8": "uint8", "BOOL": "uint8",
}  # fmt: skip


class Constants(Mapping[str, MLOperand]):
    """The tensors of a file. Each becomes a constant when it is first asked for."""

    def __init__(
        self, path: str | os.PathLike[str], float_type: DataType | None, constant: Callable[[Array, str], MLOperand]
    ) -> None:
        self._path, self._float_type, self._constant = path, float_type, constant
        self._made: dict[str, MLOperand] = {}
        content = map_file(Path(path))
        end = 8 + int.from_bytes(content[:8].tobytes(), "little")
        try:
            if end > len(content):
                raise ValueError("its header is longer than the file")
            self._entries: dict[str, Any] = {**json.loads(content[8:end].tobytes())}
        except (TypeError, ValueError) as error:
            raise OperationError(f"{path} is not a safetensors file: {error}") from None
        self._entries.pop("__metadata__", None)
        self._data = content[end:]

    def __getitem__(self, name: str) -> MLOperand:
        if name not in self._made:
            array = self._mapped(name, self._entries[name])
            held = DataType.of(array.dtype)
            wanted = (self._float_type or (float32 if held is bfloat16 else held)) if held.is_float else held
            self._made[name] = self._constant(np.require(array, wanted.numpy, ["A"]), name)
        return self._made[name]

    def _mapped(self, name: str, entry: Any) -> Array:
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
