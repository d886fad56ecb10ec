"""The tensors of a TensorFlow Lite file: their types, their quantisation and their data."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.ir import Array, DataType, dims
from webnn.ir.operator import MAX_RANK
from webnn.ir.types import NIBBLES, boolean, int32, uint64, unpack_bits

TYPE_NAMES = {code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()} | {20: "uint4"}


def data_type(code: int) -> DataType:
    name = TYPE_NAMES.get(code, f"with the code {code}")
    if name not in list(DataType):
        raise NotSupportedError(f"the data type {name} is not supported")
    return DataType(name)


def vector(table: Any, field: str) -> Array:
    """A field that holds numbers, as a view of the file."""
    array: Array = getattr(table, f"{field}AsNumpy")() if getattr(table, f"{field}Length")() else np.empty(0, np.int32)
    return array


def member(kind: Any, union: Any) -> Any:
    """The table in a union field, as a `kind`."""
    if union is None:
        raise InvalidModelError(f"a {kind.__name__} is missing")
    table = kind()
    table.Init(union.Bytes, union.Pos)
    return table


@dataclass(frozen=True)
class Quantization:
    """A level stands for `scale * (level - zero_point)`. Both arrays have the rank of the tensor, or one element."""

    scale: Array
    zero_point: Array


@dataclass(frozen=True)
class TfliteTensor:
    """One entry in a subgraph's list of tensors. Each field is read when it is asked for."""

    table: Any
    subgraph: Any
    buffer: Callable[[int], Array]

    @property
    def name(self) -> str:
        return bytes(self.table.Name() or b"").decode(errors="replace")

    @property
    def dtype(self) -> DataType:
        if self.table.Type() == tflite.TensorType.RESOURCE:
            return int32  # A handle is the number of its variable.
        return uint64 if self.is_complex else data_type(self.table.Type())

    @property
    def is_complex(self) -> bool:
        return bool(self.table.Type() == tflite.TensorType.COMPLEX64)

    @property
    def shape(self) -> list[int]:
        """The shape when the model was converted. -1 never occurs in it."""
        shape: list[int] = vector(self.table, "Shape").tolist()
        if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) > dims.MAX_SIZE:
            raise InvalidModelError(f'the tensor "{self.name}" has the impossible shape {shape[:MAX_RANK]}')
        return shape

    @property
    def shape_signature(self) -> list[int]:
        """The shape, with -1 for each size that may change."""
        shape, signature = self.shape, vector(self.table, "ShapeSignature").tolist()
        return [-1 if len(signature) == len(shape) and signature[axis] < 0 else n for axis, n in enumerate(shape)]

    @property
    def is_variable(self) -> bool:
        return bool(self.table.IsVariable())

    @property
    def data(self) -> Array | None:
        """The contents of a constant; a view of the file, unless they are sparse or packed."""
        content, shape = self.buffer(self.table.Buffer()), self.shape
        if len(content) == 0:
            return np.empty(shape, self.dtype.numpy) if 0 in shape else None
        if sparsity := self.table.Sparsity():
            return _densified(self._elements(content), shape, sparsity)
        elements, count = self._elements(content), math.prod(shape)
        if len(elements) < count:
            raise InvalidModelError(f'the tensor "{self.name}" needs {count} elements, but has {len(elements)}')
        return elements[:count].reshape(shape)

    def _elements(self, content: Array) -> Array:
        if self.dtype in NIBBLES:
            return unpack_bits(content, 4).view(self.dtype.numpy)
        if self.dtype is boolean:
            return content.astype(bool)
        content = content[: content.size - content.size % self.dtype.numpy.itemsize]
        return np.require(content.view(self.dtype.numpy), requirements=["A"])

    @property
    def quantization(self) -> Quantization | None:
        table = self.table.Quantization()
        if table is None or not self.dtype.is_integer:
            return None
        if table.DetailsType():
            return self._blockwise(table.DetailsType(), table.Details())
        scale, zero_point = vector(table, "Scale"), vector(table, "ZeroPoint")
        if not scale.any():
            return None
        if zero_point.size not in (0, 1, scale.size):
            raise InvalidModelError(
                f'the tensor "{self.name}" has {scale.size} scales, but {zero_point.size} zero points'
            )
        zero_point = np.broadcast_to(zero_point if zero_point.size else 0, scale.shape).astype(self.dtype.numpy)
        if scale.size == 1:
            return Quantization(scale, zero_point)
        shape = self.shape
        axis = table.QuantizedDimension() if len(shape) > 1 else 0  # Old converters give a bias its filter's axis.
        if not 0 <= axis < len(shape) or shape[axis] != scale.size:
            raise InvalidModelError(
                f'the tensor "{self.name}" has {scale.size} scales for axis {axis} of the shape {shape}'
            )
        layout = [scale.size if other == axis else 1 for other in range(len(shape))]
        return Quantization(scale.reshape(layout), zero_point.reshape(layout))

    def _blockwise(self, kind: int, details: Any) -> Quantization:
        """Blocks along the last axis. The `tflite` package predates this table, so its fields go by their offsets."""
        if kind != 2 or details is None or details.Offset(10):
            raise NotSupportedError(f'the quantisation scheme of the tensor "{self.name}" is not supported')
        scales, zero_points, block_size = (details.GetSlot(offset, 0, Int32Flags) for offset in (4, 6, 8))
        *rows, columns = self.shape
        if block_size <= 0 or columns % block_size:
            raise InvalidModelError(f'the {columns} columns of "{self.name}" do not divide into blocks of {block_size}')
        shape = [*rows, columns // block_size]
        scale = self._parameters(scales, shape)
        zero_point = np.zeros(shape, np.int8) if zero_points < 0 else self._parameters(zero_points, shape)
        return Quantization(scale.astype(np.float32), zero_point.astype(self.dtype.numpy))

    def _parameters(self, index: int, shape: list[int]) -> Array:
        if (data := tensor_at(self.subgraph, index, self.buffer).data) is None:
            raise InvalidModelError(f'the scales or zero points of "{self.name}" are not constant')
        return data.reshape(shape)


def tensor_at(subgraph: Any, index: int, buffer: Callable[[int], Array]) -> TfliteTensor:
    if not 0 <= index < subgraph.TensorsLength():
        raise InvalidModelError(f"there is no tensor {index}")
    return TfliteTensor(subgraph.Tensors(index), subgraph, buffer)


_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def _densified(values: Array, shape: list[int], sparsity: Any) -> Array:
    """Expands TACO's format: a tree with a level for each axis of blocks and each axis within a block.

    A level is dense, or lists for each entry of the level above which of its children are present.
    """
    order, blocked = vector(sparsity, "TraversalOrder").tolist(), vector(sparsity, "BlockMap").tolist()
    if sorted(order) != list(range(len(shape) + len(blocked))) or sparsity.DimMetadataLength() != len(order):
        raise InvalidModelError("a sparse tensor does not describe each of its axes once")
    if not all(0 <= axis < len(shape) for axis in blocked):
        raise InvalidModelError("a sparse tensor has blocks along an axis that it lacks")
    levels = [sparsity.DimMetadata(position) for position in range(len(order))]
    coordinates: dict[int, Array] = {}
    count = 1
    for axis, level in zip(order, levels):
        if level.Format() == tflite.DimensionType.DENSE:
            if not 0 <= count * level.DenseSize() <= math.prod(shape):
                raise InvalidModelError("a sparse tensor has more entries than elements")
            children, own = level.DenseSize(), np.tile(np.arange(level.DenseSize()), count)
        else:
            if not {level.ArraySegmentsType(), level.ArrayIndicesType()} <= _INDEX_VECTORS.keys():
                raise InvalidModelError("a sparse tensor lacks the segments or the indices of an axis")
            segments = vector(member(_INDEX_VECTORS[level.ArraySegmentsType()], level.ArraySegments()), "Values")
            own = vector(member(_INDEX_VECTORS[level.ArrayIndicesType()], level.ArrayIndices()), "Values").astype(int)
            children = np.diff(segments.astype(int))
            if len(children) != count or children.sum() != len(own):
                raise InvalidModelError("a sparse tensor's segments do not match its indices")
        coordinates = {above: np.repeat(places, children) for above, places in coordinates.items()} | {axis: own}
        count = len(own)
    for inner, axis in enumerate(blocked, len(shape)):
        coordinates[axis] = coordinates[axis] * levels[order.index(inner)].DenseSize() + coordinates[inner]
    dense = np.zeros(shape, values.dtype)
    places = [coordinates[axis] for axis in range(len(shape))]
    if values.size != count or any(((place < 0) | (place >= size)).any() for place, size in zip(places, shape)):
        raise InvalidModelError("a sparse tensor's indices do not fit its shape or its values")
    dense.flat[np.ravel_multi_index(places, shape)] = values.reshape(count)
    return dense
