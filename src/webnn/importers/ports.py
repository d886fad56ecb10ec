"""Inputs and outputs of kinds that the graph lacks: sequences, optionals, and tensors of 8 bits or fewer.

Each is spelled in plain tensors. This takes no importer, so a model from the cache can do it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from webnn.errors import BadFeedError, NotSupportedError
from webnn.ir import Array, DataType, TensorType
from webnn.ir.arrays import has_data_type, narrowed
from webnn.ir.signature import input_array
from webnn.ir.types import extension_dtype

SHAPES = "webnn.shapes."
"""Before the name of a sequence: a row for each of its tensors, which holds the rank and then the sizes."""
PRESENT = "webnn.present."
"""Before the name of an optional output: whether it has a value."""


@dataclass(frozen=True)
class Port:
    """The tensor of the port's own name holds a byte for each encoded element, or a sequence's elements end to end."""

    type: TensorType
    """That of the tensor, or of a sequence's tensors."""
    encoding: str | None = None
    """The name of the elements' type in `ml_dtypes`, if the graph lacks that type."""
    sequence: bool = False
    optional: bool = False

    @property
    def is_plain(self) -> bool:
        return not (self.encoding or self.sequence or self.optional)

    @property
    def numpy(self) -> np.dtype[Any]:
        return extension_dtype(self.encoding) if self.encoding else self.type.dtype.numpy

    @property
    def data_type(self) -> str:
        name = self.encoding or self.type.dtype.value
        name = f"sequence<{name}>" if self.sequence else name
        return f"optional<{name}>" if self.optional else name

    def spell(self, name: str, given: Any) -> dict[str, Any]:
        """The feeds that stand for `given`. An empty optional has none."""
        if self.optional and given is None:
            return {}
        if self.sequence:
            return _spell_sequence(name, given, self.type.dtype)
        if self.encoding is None:
            return {name: given}
        if not has_data_type(given):
            given = narrowed(what := f'input "{name}"', input_array(what, given, DataType.float64), self.numpy)
        if (array := np.asarray(given)).dtype != self.numpy:
            advice = f"convert it with .astype(ml_dtypes.{self.encoding}), or read its bits with .view()"
            raise BadFeedError(f'input "{name}" is {array.dtype.name}, but must be {self.encoding}; {advice}')
        return {name: array.view(np.uint8)}

    def companions(self, name: str) -> list[str]:
        """The names of the other outputs that belong to an output."""
        return [prefix + name for prefix, has in ((SHAPES, self.sequence), (PRESENT, self.optional)) if has]

    def read(self, name: str, results: dict[str, Array]) -> Array | list[Array] | None:
        """What an output stands for. Its companions are taken out of `results`."""
        data = results[name].view(self.numpy)
        shapes = results.pop(SHAPES + name).tolist() if self.sequence else None
        if self.optional and not results.pop(PRESENT + name):
            return None
        if shapes is None:
            return data
        tensors, start = [], 0
        for rank, *sizes in shapes:
            end = start + math.prod(sizes[:rank])
            tensors.append(data[start:end].reshape(sizes[:rank]))
            start = end
        return tensors


class PortName(str):
    """The name of a graph's output that is no plain tensor to the model's caller."""

    port: Port

    @staticmethod
    def of(name: str, port: Port) -> PortName:
        marked = PortName(name)
        marked.port = port
        return marked


def spell_feeds(ports: Mapping[str, Port], feeds: Mapping[str, Any]) -> dict[str, Any]:
    spelled = {name: given for name, given in feeds.items() if name not in ports}
    for name, port in ports.items():
        if name in feeds:
            spelled.update(port.spell(name, feeds[name]))
        elif port.sequence and not port.optional:
            raise BadFeedError(f'missing inputs; pass "{name}": a list of {port.type.dtype} arrays')
    return spelled


def _spell_sequence(name: str, given: Any, dtype: DataType) -> dict[str, Array]:
    if not isinstance(given, list | tuple):
        raise BadFeedError(f'input "{name}" is a sequence, so it must be a list of arrays, not {type(given).__name__}')
    tensors = [input_array(f'tensor {index} of input "{name}"', each, dtype) for index, each in enumerate(given)]
    if not tensors:
        return {name: np.empty(0, dtype.numpy), SHAPES + name: np.empty((0, 0), np.int64)}
    if len(ranks := sorted({tensor.ndim for tensor in tensors})) > 1:
        raise NotSupportedError(f'the tensors of input "{name}" have the ranks {ranks}, but must share one')
    shapes = np.array([(tensor.ndim, *tensor.shape) for tensor in tensors], np.int64)
    return {name: np.concatenate(tensors, axis=None), SHAPES + name: shapes}
