"""The tensors of a `.safetensors` file, as constants of a builder."""

import os
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from webnn.api.operand import MLOperand
from webnn.importers.safetensors import Arrays
from webnn.ir import Array, DataType
from webnn.ir.types import bfloat16, boolean, float32, uint8


class Constants(Mapping[str, MLOperand]):
    """The tensors of a file. Each becomes a constant when it is first asked for."""

    def __init__(
        self, path: str | os.PathLike[str], float_type: DataType | None, constant: Callable[[Array, str], MLOperand]
    ) -> None:
        self._arrays, self._float_type, self._constant = Arrays(path), float_type, constant
        self._made: dict[str, MLOperand] = {}

    def __getitem__(self, name: str) -> MLOperand:
        if name not in self._made:
            array = self._arrays[name]
            held = DataType.of(array.dtype)
            usual = {bfloat16: float32, boolean: uint8}.get(held, held)
            wanted = self._float_type if self._float_type and held.is_float else usual
            self._made[name] = self._constant(np.require(array, wanted.numpy, ["A"]), name)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)
