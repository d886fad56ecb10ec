"""Sequences and optionals, which the graph lacks. While importing they are Python objects that hold tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers import static
from webnn.importers.onnx.encodings import Encoded
from webnn.importers.shaping import filled, flattened, gathered, move_axis, unsqueezed
from webnn.ir import Constant, DataType, Dim, Shape, Value, dims
from webnn.ir.types import boolean, int64

PartialShape: TypeAlias = "tuple[Dim | None, ...]"
"""A shape with `None` for each size that varies."""

TRUE, FALSE = Constant.of(True, boolean), Constant.of(False, boolean)


def shared_shape(a: PartialShape | None, b: PartialShape | None) -> PartialShape | None:
    """What two shapes of one rank have in common. `None` is the shape of no tensor at all."""
    if a is None or b is None:
        return b if a is None else a
    if len(a) != len(b):
        raise NotSupportedError(
            f"a value whose rank changes while running, from {len(a)} to {len(b)}, is not supported"
        )
    return tuple(x if x == y else None for x, y in zip(a, b))


def lasting(shape: Shape) -> PartialShape:
    """Forgets the sizes that depend on data, since their names may belong to a region."""
    return tuple(None if static.depends_on_data(size) else size for size in shape)


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known."""

    dtype: DataType
    tensors: tuple[Value, ...]

    @property
    def length(self) -> Dim:
        return len(self.tensors)

    @property
    def common(self) -> PartialShape | None:
        shape = None
        for tensor in self.tensors:
            shape = shared_shape(shape, lasting(tensor.shape))
        return shape

    def packed(self, common: PartialShape | None = None) -> PackedSequence:
        if (common := shared_shape(common, self.common)) is None:
            raise InvalidModelError("the sequence is empty")
        sizes = [size for tensor in self.tensors for size in tensor.shape]
        data = ops.concat([*map(flattened, self.tensors)], 0) if self.tensors else filled(0, self.dtype, [0])
        return PackedSequence(data, ops.dimensions(sizes, [len(self.tensors), len(common)]), common)

    def at(self, position: Dim) -> Value:
        return self.tensors[position] if isinstance(position, int) else self.packed().at(position)

    def spliced(self, start: Dim, end: Dim, *tensors: Value) -> TensorSequence:
        """The sequence with `tensors` in place of those from `start` up to `end`."""
        if isinstance(start, int) and isinstance(end, int):
            return Listed(self.dtype, (*self.tensors[:start], *tensors, *self.tensors[end:]))
        return self.packed(Listed(self.dtype, tensors).common).spliced(start, end, *tensors)

    def joined(self, axis: int, new_axis: bool) -> Value:
        return ops.concat([unsqueezed(tensor, axis) if new_axis else tensor for tensor in self.tensors], axis)


@dataclass(frozen=True)
class PackedSequence:
    """A sequence of any length: the elements of its tensors end to end, and a row of `shapes` for each tensor."""

    data: Value
    shapes: Value
    common: PartialShape

    @staticmethod
    def cut(input: Value, axis: int, lengths: Value, length: Dim | None) -> PackedSequence:
        """The parts of `input` along `axis` that have `lengths`. `length` is given if they are all equal."""
        outer, inner = dims.product(input.shape[:axis]), dims.product(input.shape[axis + 1 :])
        (count,) = lengths.shape
        if length is None:
            rows = ops.reshape(input, [outer * input.shape[axis], inner])
            places = unsqueezed(flattened(_packed_rows(lengths, outer, input.shape[axis])), 1)
            data = ops.scatter_nd(rows, places, rows, rule=ops.IndexRule.WRAP)
        else:
            data = move_axis(ops.reshape(input, [outer, count, length * inner]), 1, 0)
        shapes = ops.select(ops.iota(input.rank).equals(axis), unsqueezed(lengths, 1), static.as_tensor(input.shape))
        common = list(lasting(ops.with_size(input.shape, axis, dims.fresh() if length is None else length)))
        return PackedSequence(flattened(data), shapes, tuple(common))

    @property
    def dtype(self) -> DataType:
        return self.data.dtype

    @property
    def length(self) -> Dim:
        return self.shapes.shape[0]

    def packed(self, common: PartialShape | None = None) -> PackedSequence:
        return self

    def at(self, position: Dim) -> Value:
        shape = self._shape(position)
        return ops.reshape(ops.slice(self.data, [self._offset(position)], [dims.product(shape)]), shape)

    def spliced(self, start: Dim, end: Dim, *tensors: Value) -> PackedSequence:
        def spliced(whole: Value, start: Dim, end: Dim, middle: Value) -> Value:
            rest = ops.slice_axis(whole, 0, end, whole.shape[0] - end)
            return ops.concat([ops.slice_axis(whole, 0, 0, start), middle, rest], 0)

        new = Listed(self.dtype, tensors).packed(self.common)
        data = spliced(self.data, self._offset(start), self._offset(end), new.data)
        return PackedSequence(data, spliced(self.shapes, start, end, new.shapes), new.common)

    def joined(self, axis: int, new_axis: bool) -> Value:
        static.require(1 - dims.minimum(self.length, 1), "the sequence is empty")
        shape = self._shape(0)
        if None in self.common:
            differing = ~self.shapes.equals(static.as_tensor(shape))
            must_agree = TRUE if new_axis else ~ops.iota(len(shape)).equals(axis)
            static.forbid(differing & must_agree, "the shapes of the sequence's tensors do not fit together")
        if new_axis or self.common[axis] is not None:
            stacked = move_axis(ops.reshape(self.data, [self.length, *shape]), 0, axis)
            return stacked if new_axis else ops.reshape(stacked, ops.with_size(shape, axis, self.length * shape[axis]))
        lengths = flattened(ops.slice_axis(self.shapes, 1, axis, 1))
        (total,) = static.dimensions_of(ops.reduce_sum(lengths))
        outer, inner = dims.product(shape[:axis]), dims.product(shape[axis + 1 :])
        rows = gathered(ops.reshape(self.data, [outer * total, inner]), _packed_rows(lengths, outer, total))
        return ops.reshape(rows, ops.with_size(shape, axis, total))

    def _shape(self, position: Dim) -> list[Dim]:
        return [
            static.dimensions_of(ops.slice(self.shapes, [position, axis], [1, 1]))[0] if size is None else size
            for axis, size in enumerate(self.common)
        ]

    def _offset(self, position: Dim) -> Dim:
        if position == self.length:
            return self.data.shape[0]
        if len(known := [size for size in self.common if size is not None]) == len(self.common):
            return position * dims.product(known)
        earlier = ops.slice_axis(self.shapes, 0, 0, position)
        return static.dimensions_of(ops.reduce_sum(ops.reduce_product(earlier, axes=[1])))[0]


def _packed_rows(lengths: Value, outer: Dim, total: Dim) -> Value:
    """Where each cell of an [outer, total] table lies, once its parts of `lengths` columns are laid end to end."""
    columns, ends = ops.iota(total), ops.cumulative_sum(lengths, 0)
    part = ops.reduce_sum(ops.cast(unsqueezed(columns, 1) >= ends, int64), axes=[1])
    start, length = ops.gather(ends - lengths, part), ops.gather(lengths, part)
    return start * static.as_scalar(outer) + unsqueezed(ops.iota(outer), 1) * length + (columns - start)


TensorSequence: TypeAlias = Listed | PackedSequence


@dataclass(frozen=True)
class Maybe:
    """An optional. `content` means something only if `present` holds, and is `None` if it never does."""

    present: Value
    content: Value | Encoded | TensorSequence | None

    @staticmethod
    def of(item: Item) -> Maybe:
        return item if isinstance(item, Maybe) else Maybe(TRUE, item)

    def get(self) -> Value | Encoded | TensorSequence:
        if self.content is None:
            raise InvalidModelError("the optional is empty")
        if self.present is not TRUE:
            static.forbid(~self.present, "the optional is empty")
        return self.content


Item: TypeAlias = Value | Encoded | TensorSequence | Maybe
"""What a name in an ONNX graph can stand for."""


def only_tensors(items: Sequence[Item], what: str) -> list[Value]:
    if len(tensors := [item for item in items if isinstance(item, Value)]) < len(items):
        raise NotSupportedError(f"a sequence, an optional or a tensor such as float8 is not supported as {what}")
    return tensors
