"""Reads the settings and tensors of a GGUF file, with the `gguf` package."""

from __future__ import annotations

import math
import struct
import tempfile
from typing import Any

import numpy as np

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers.language.settings import Settings
from webnn.importers.language.weights import Tensor
from webnn.ir import Array, DataType
from webnn.ops import BLOCK_FORMATS

try:
    import gguf
except ImportError:
    raise NotSupportedError("GGUF files need the gguf package: pip install gguf") from None

_LENGTH, _ARRAY_HEADER = struct.Struct("<Q"), struct.Struct("<IQ")
_DAMAGE = (ValueError, LookupError, OverflowError, struct.error)


class GgufFile:
    def __init__(self, name: str, content: Array) -> None:
        self.name = name
        if content[:4].tobytes() != b"GGUF":
            start = content[:24].tobytes()
            raise InvalidModelError(f"{name} is not a GGUF file, since it starts with {start!r}; download it again")
        if content[4:6].tobytes() == bytes(2) and content[6:8].any():
            raise NotSupportedError(f"{name} is big-endian, which is not supported")
        try:
            self._reader = _Reader(content)
            self.settings = Settings(name, {key: self._reader.value_of(key) for key in self._reader.fields})
        except _DAMAGE as error:
            if "GGMLQuantizationType" in str(error):
                raise NotSupportedError(f"{name} has a type of tensor that is not supported: {error}") from None
            raise InvalidModelError(f"{name} is damaged or cut short ({error}); download it again") from None

    def tensors(self) -> list[Tensor]:
        return [self._tensor(each) for each in self._reader.tensors]

    def _tensor(self, stored: gguf.ReaderTensor) -> Tensor:
        if (format := stored.tensor_type.name) not in BLOCK_FORMATS:
            raise NotSupportedError(
                f'"{stored.name}" in {self.name} is stored as {format}, which is not supported; '
                f"the formats are {', '.join(BLOCK_FORMATS)}"
            )
        shape, layout = tuple(reversed(stored.shape.tolist())), BLOCK_FORMATS[format]
        if not shape or math.prod(shape) != stored.n_elements:
            raise InvalidModelError(f'{self.name} is damaged: "{stored.name}" has the shape {list(shape)}')
        data = stored.data.view(layout.numpy) if isinstance(layout, DataType) else stored.data
        return Tensor(stored.name, shape, format, np.require(data, requirements=["A"]))


class _Reader(gguf.GGUFReader):
    """Reads bytes that are at hand, and takes each list whole. One by one, a vocabulary's entries take many seconds."""

    def __init__(self, content: Array) -> None:
        self._content = content
        self._lists: dict[int, list[Any]] = {}
        with tempfile.TemporaryFile() as stand_in, np.errstate(over="ignore"):  # The package insists on mapping a file.
            stand_in.truncate(1)
            super().__init__(stand_in)  # type: ignore[arg-type]
            self.data = content  # type: ignore[assignment]

    def value_of(self, key: str) -> Any:
        field = self.fields[key]
        return self._lists[id(field.parts[-1])] if field.types[0] == gguf.GGUFValueType.ARRAY else field.contents()

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: object = None) -> Array:
        self.data = self._content  # type: ignore[assignment]
        if count < 0 or int(offset) + int(count) * np.dtype(dtype).itemsize > len(self._content):
            raise ValueError("it ends too soon")
        return np.frombuffer(self._content, dtype, int(count), int(offset))

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, list[Array], list[int], list[Any]]:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind, count = _ARRAY_HEADER.unpack_from(self._content.data, orig_offs)
        start = orig_offs + _ARRAY_HEADER.size
        if kind == gguf.GGUFValueType.STRING:
            values, end = _strings(self._content.data, start, count)
        else:
            numbers = self._get(start, self.gguf_scalar_to_np[kind], count)
            values, end = numbers.tolist(), start + numbers.nbytes
        whole = self._get(orig_offs, np.uint8, end - orig_offs)
        self._lists[id(whole)] = values
        return whole.nbytes, [whole], [], [gguf.GGUFValueType.ARRAY]


def _strings(content: memoryview, position: int, count: int) -> tuple[list[str], int]:
    if count * _LENGTH.size > len(content):
        raise ValueError("a list is longer than the file")
    strings = []
    for _ in range(count):
        start = position + _LENGTH.size
        if (position := start + _LENGTH.unpack_from(content, position)[0]) > len(content):
            raise ValueError("it ends too soon")
        strings.append(str(content[start:position], "utf-8", "replace"))
    return strings, position
