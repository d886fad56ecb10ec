"""How commands speak: results on standard output, and everything else on standard error."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from webnn.api.descriptor import MLOperandDescriptor
from webnn.ir import Array, TensorType
from webnn.ir.choices import ASCII_SIGNS
from webnn.progress import shown

progress = shown


class Status(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    """A file could not be read, or a model could not be compiled or run."""
    MISUSE = 2
    """The command line or an input is wrong."""
    DIFFERENT = 3
    """`compare` found a difference or a NaN, or `backends --check` a wrong result."""
    INTERRUPTED = 130


def note(text: str) -> None:
    print(text, file=sys.stderr)


def type_of(given: Array | list[Array]) -> MLOperandDescriptor:
    """That of a sequence has the shape of its first tensor."""
    if isinstance(given, list):
        return MLOperandDescriptor(f"sequence<{given[0].dtype.name}>", given[0].shape)
    return MLOperandDescriptor(given.dtype.name, given.shape)


def printable(text: object) -> str:
    """Names come from files, and must not be able to steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    if text.encode(encoding, "ignore").decode(encoding) == text:
        return text
    return text.translate(ASCII_SIGNS).encode(encoding, "backslashreplace").decode(encoding)


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    cells = [[_encodable(printable(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def as_json(data: Any) -> str:
    """JSON has no NaN and no infinities, so these become the strings "NaN", "Infinity" and "-Infinity"."""
    return json.dumps(_plain(data), allow_nan=False)


def _plain(data: Any) -> Any:
    if isinstance(data, np.ndarray):
        return data.tolist() if np.isfinite(data).all() else _plain(data.tolist())
    if isinstance(data, TensorType):
        return _plain(MLOperandDescriptor.of(data))
    if isinstance(data, MLOperandDescriptor):
        return {
            "data_type": data.data_type,
            "shape": [size if isinstance(size, int) else str(size) for size in data.shape],
        }
    if isinstance(data, dict):
        return {key: _plain(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_plain, data))
    return json.dumps(data) if isinstance(data, float) and not math.isfinite(data) else data
