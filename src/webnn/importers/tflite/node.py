"""What a converter sees of an operation, and which converter serves which operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import tflite

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers import checks
from webnn.importers.registry import Registry
from webnn.importers.static import array_of, dimensions_of
from webnn.importers.tflite.file import TfliteOperation
from webnn.importers.tflite.tensors import Quantization, TfliteTensor
from webnn.importers.tflite.variables import Variables
from webnn.ir import Array, Constant, DataType, Dim, Results, Value
from webnn.ir.types import float32, int64


@dataclass(frozen=True)
class StoredValue:
    """A value as it is stored, with what its integers stand for if it is quantised."""

    value: Value
    quantization: Quantization | None
    variable: str | None = None
    """The name of the variable, if the tensor is one."""

    def real(self) -> Value:
        if self.quantization is None:
            return self.value
        scale, zero_point = _parameters(self.quantization, self.value.rank)
        if self.value.dtype is int64:
            return ops.cast(self.value, float32) * scale
        return ops.dequantize_linear(self.value, scale, zero_point)

    def transposed(self, *permutation: int) -> StoredValue:
        value, old = ops.transpose(self.value, permutation=permutation), self.quantization
        if old is None or old.scale.size == 1:
            return StoredValue(value, old)
        return StoredValue(value, Quantization(old.scale.transpose(permutation), old.zero_point.transpose(permutation)))


def _parameters(quantization: Quantization, rank: int) -> tuple[Value, Value]:
    shape = quantization.scale.shape if quantization.scale.size > 1 else (1,) * rank
    return Constant(quantization.scale.reshape(shape)), Constant(quantization.zero_point.reshape(shape))


def quantized(value: Value, quantization: Quantization) -> Value:
    return ops.quantize_linear(value, *_parameters(quantization, value.rank))


class Caller(Protocol):
    variables: Variables
    handles: list[str]
    """The names of the resource variables, by their numbers."""

    def evaluated(self, subgraph: int) -> dict[str, Array]:
        """What a subgraph without inputs assigns to variables, when it runs before all else."""

    def inline(self, subgraph: int, inputs: Sequence[Value]) -> list[Value]:
        """Adds a subgraph's operations to the active builder, and returns its outputs."""

    def unchanged(self, subgraph: int) -> list[bool]:
        """For each input of a subgraph, whether it is also the output at that position."""


@dataclass(frozen=True)
class TfliteNode:
    """`node[i]` is input `i` as it is stored. A converter that returns floats has them quantised for it."""

    operation: TfliteOperation
    operands: Sequence[StoredValue | None]
    results: Sequence[TfliteTensor]
    caller: Caller

    def has(self, index: int) -> bool:
        return index < len(self.operands) and self.operands[index] is not None

    def operand(self, index: int) -> StoredValue:
        if index >= len(self.operands) or (operand := self.operands[index]) is None:
            raise InvalidModelError(f"input {index} is missing")
        return operand

    def __getitem__(self, index: int) -> Value:
        return self.operand(index).value

    @property
    def values(self) -> list[Value]:
        return [self[index] for index in range(len(self.operands))]

    def real(self, index: int) -> Value:
        """The numbers that an input stands for."""
        return self.operand(index).real()

    def like_result(self, index: int) -> Value:
        """An input, in the quantisation of the first output."""
        old, new = self.operand(index).quantization, self.results[0].quantization
        if old is None or new is None or all(map(np.array_equal, vars(old).values(), vars(new).values())):
            return self[index]
        return quantized(self.real(index), new)

    @property
    def result_type(self) -> DataType:
        return self.results[0].dtype

    def options(self, name: str) -> Any:
        """The table of options that the schema calls `name` + "Options"."""
        return self.operation.options(getattr(tflite, f"{name}Options"))

    def numbers(self, index: int) -> list[Any]:
        """The elements of an input that must be constant."""
        return list(array_of(self[index]).ravel().tolist())

    def sizes(self, index: int, low: int = 0) -> list[Dim]:
        return dimensions_of(self[index], low)

    def size(self, index: int) -> Dim:
        return checks.single(self.sizes(index), f"input {index}")

    def axis(self, index: int, rank: int) -> int:
        return normal_axis(checks.single(self.numbers(index), f"input {index}"), rank)


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidModelError(f"axis {axis} is outside [{-rank}, {rank - 1}]")
    return axis % rank


def activated(value: Value, function: int, unit: float = 1) -> Value:
    """Applies a fused activation function to a value that counts in steps of `unit`."""
    match function:
        case tflite.ActivationFunctionType.NONE:
            return value
        case tflite.ActivationFunctionType.RELU:
            return ops.relu(value)
        case tflite.ActivationFunctionType.RELU_N1_TO_1:
            return ops.clamp(value, min_value=-1 / unit, max_value=1 / unit)
        case tflite.ActivationFunctionType.RELU6:
            return ops.clamp(value, min_value=0, max_value=6 / unit)
        case tflite.ActivationFunctionType.TANH if unit == 1:
            return ops.tanh(value)
    raise NotSupportedError(f"the fused activation function {function} is not supported")


CONVERTERS: Registry[TfliteNode, Results] = Registry()
converts = CONVERTERS.converts
