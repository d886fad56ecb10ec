"""A decoder's tensors, as operands. They go by GGUF's names, whichever file they are from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.ir import Array, Constant, Dim, Shape, Value
from webnn.ir.types import float32

EMBEDDING, OUTPUT = "token_embd", "output"


@dataclass(frozen=True)
class Tensor:
    name: str
    """As its file has it."""
    shape: tuple[int, ...]
    format: str
    """A key of `BLOCK_FORMATS`."""
    data: Array
    """Floats, or else the bytes of each row's blocks."""

    @property
    def is_quantized(self) -> bool:
        return self.data.dtype == np.uint8

    @cached_property
    def blocks(self) -> Constant:
        return Constant(self.data.view(np.uint8), self.name)

    def split(self, sizes: Sequence[int]) -> list[Tensor]:
        return [
            replace(self, shape=(end - start, *self.shape[1:]), data=self.data[start:end])
            for start, end in pairwise(accumulate(sizes, initial=0))
        ]


class Weights:
    """`spell` turns one of GGUF's names into the file's own."""

    def __init__(self, where: str, tensors: Mapping[str, Tensor], spell: Callable[[str], str] = str) -> None:
        self._where, self._tensors, self._spell = where, tensors, spell
        self._unused = set(tensors)

    @property
    def is_quantized(self) -> bool:
        return any(tensor.is_quantized for tensor in self._tensors.values())

    def vector(self, name: str, size: Dim) -> Array:
        if (tensor := self._take(name, (size,))).is_quantized:
            raise NotSupportedError(f'the vector "{tensor.name}" in {self._where} is quantised, as {tensor.format}')
        return tensor.data.astype(np.float32)

    def embed(self, ids: Value, vocabulary: int, width: int) -> Value:
        table = self._take(f"{EMBEDDING}.weight", (vocabulary, width))
        if table.is_quantized or not self._has(f"{OUTPUT}.weight"):
            return ops.gather_blocks(table.blocks, ids, format=table.format)
        return ops.cast(ops.gather(Constant(table.data, table.name), ids, rule=ops.IndexRule.STRICT), float32)

    def score(self, input: Value, vocabulary: int) -> Value:
        """Without a matrix of its own, it multiplies by the embedding, which is then held once."""
        if self._has(f"{OUTPUT}.weight"):
            return self.project(input, OUTPUT, [vocabulary], 0)
        return _multiply_blocks(input, self._tensors[self._spell(f"{EMBEDDING}.weight")])

    def project(self, input: Value, name: str, sizes: Sequence[int], part: int) -> Value:
        """By one of several matrices that lie one below the other."""
        matrix = self._take(f"{name}.weight", (sum(sizes), input.shape[-1])).split(sizes)[part]
        if matrix.is_quantized:
            product = _multiply_blocks(input, matrix)
        else:
            product = input @ ops.cast(Constant(matrix.data.T, matrix.name), float32)
        if not self._has(f"{name}.bias"):
            return product
        bias = self.vector(f"{name}.bias", sum(sizes))[sum(sizes[:part]) :]
        return product + Constant(bias[: sizes[part]], self._spell(f"{name}.bias"))

    def refuse_unused(self) -> None:
        if self._unused:
            raise NotSupportedError(f'{self._where} has the tensor "{min(self._unused)}", which is not supported')

    def _has(self, name: str) -> bool:
        return self._spell(name) in self._tensors

    def _take(self, name: str, shape: Shape) -> Tensor:
        if (tensor := self._tensors.get(name := self._spell(name))) is None:
            raise InvalidModelError(f'{self._where} lacks the tensor "{name}"')
        if tensor.shape != shape:
            raise InvalidModelError(
                f'"{name}" in {self._where} has the shape {list(tensor.shape)}, but its settings call for {list(shape)}'
            )
        self._unused.discard(name)
        return tensor


def _multiply_blocks(input: Value, matrix: Tensor) -> Value:
    level = ops.INT8_LEVEL if matrix.is_quantized else 0
    return ops.matmul_blocks(input, matrix.blocks, format=matrix.format, accuracy_level=level)
