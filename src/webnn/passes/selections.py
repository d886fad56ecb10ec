"""The part of a tensor that a slice or a gather reads, described so that it can be taken from other tensors too."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from webnn import ops
from webnn.ir import Builder, Dim, Node, Shape, Value, copy, dims
from webnn.ir.types import int64
from webnn.ops.axiswise import with_size
from webnn.ops.indexing import IndexRule, indexed_sizes

_TYPICAL_SIZE = 64
_LARGEST_SHARE = 0.75
"""Of the positions. Taking more of them saves too little to pay for the copies."""


@dataclass(frozen=True)
class Place:
    """Where a selection's positions lie in a tensor: its axes [first, end), merged, are [before, positions, after].

    The selected part has the same rank. All of those axes but the last have the size 1 there.
    """

    first: int
    end: int
    before: Dim = 1
    after: Dim = 1

    @property
    def axes(self) -> range:
        return range(self.first, self.end)

    def shifted(self, distance: int) -> Place:
        return Place(self.first + distance, self.end + distance, self.before, self.after)

    def tightened(self, shape: Shape) -> Place | None:
        """Without the axes of size 1 at its ends."""
        return self.in_reshaped(shape, shape)

    def in_reshaped(self, shape: Shape, other: Shape) -> Place | None:
        """The fewest axes of `other` that hold the positions which this place has in `shape`."""
        if not other or 0 in shape or dims.product(shape) != dims.product(other):
            return None
        outer, inner = dims.product(shape[: self.first]) * self.before, self.after * dims.product(shape[self.end :])
        first, end = 0, len(other)
        while first < end - 1 and (rest := _exact_quotient(outer, other[first])) is not None:
            first, outer = first + 1, rest
        while first < end - 1 and (rest := _exact_quotient(inner, other[end - 1])) is not None:
            end, inner = end - 1, rest
        return Place(first, end, outer, inner)


def _exact_quotient(a: Dim, b: Dim) -> Dim | None:
    quotient = a // b
    return quotient if quotient * b == a else None


@dataclass(frozen=True, eq=False)
class Selection(ABC):
    """What `node` reads: `count` of the positions on the axes of its input that `place` gives."""

    node: Node
    place: Place
    count: Dim

    @property
    def sizes(self) -> Shape:
        shape: Shape = self.node["input"].shape
        return shape[self.place.first : self.place.end]

    @property
    def is_small(self) -> bool:
        """A gather may also repeat positions, and so have more results than there are positions."""
        positions = dims.product(self.sizes)
        if not dims.names_in([self.count]) <= dims.names_in([positions]):
            return self.node.operator is ops.slice
        typical = dict.fromkeys(dims.names_in([positions]), _TYPICAL_SIZE)
        return 0 < dims.evaluate(self.count, typical) <= _LARGEST_SHARE * dims.evaluate(positions, typical)

    @property
    def is_consecutive(self) -> bool:
        return self.count == 1

    def shape_of_part(self, shape: Shape, place: Place) -> Shape:
        ones = [1] * (len(place.axes) - 1)
        return (*shape[: place.first], *ones, place.before * self.count * place.after, *shape[place.end :])

    def first_position(self) -> Value:
        """As a scalar, if it `is_consecutive`."""
        return ops.reshape(self.take(ops.iota(dims.product(self.sizes)), Place(0, 1)), [])

    def take(self, value: Value, place: Place) -> Value:
        outer, inner = value.shape[: place.first], value.shape[place.end :]
        if (place.before, place.after) != (1, 1):
            outer, inner = (dims.product(outer) * place.before,), (place.after * dims.product(inner),)
        with Builder.active().labelled(self.node.label):  # An error names the node that the model has.
            return ops.reshape(self._take(value, outer, inner), self.shape_of_part(value.shape, place))

    @abstractmethod
    def _take(self, value: Value, outer: Shape, inner: Shape) -> Value:
        """The elements of [*outer, count, *inner] in any shape, from those of [*outer, positions, *inner]."""

    def result(self, part: Value) -> Value:
        """What the node gives, from the part of its input."""
        return ops.reshape(part, self.node.output.shape)


class _Range(Selection):
    @property
    def is_consecutive(self) -> bool:
        return self.count == 1 or self.node["strides"][self.place.first] == 1

    def first_position(self) -> Value:
        return ops.size_as(self.node["starts"][self.place.first], int64)

    def _take(self, value: Value, outer: Shape, inner: Shape) -> Value:
        start, size, stride = (self.node[option][self.place.first] for option in ("starts", "sizes", "strides"))
        whole, axis = ops.reshape(value, (*outer, *self.sizes, *inner)), len(outer)
        starts, strides = with_size([0] * whole.rank, axis, start), [1] * whole.rank
        strides[axis] = stride
        return ops.slice(whole, starts, with_size(whole.shape, axis, size), strides=strides)

    def result(self, part: Value) -> Value:
        node, axis = self.node, self.place.first
        starts, sizes = with_size(node["starts"], axis, 0), with_size(node["sizes"], axis, self.count)
        return copy(node, input=part, starts=starts, sizes=sizes, strides=with_size(node["strides"], axis, 1))[0]


class _Indices(Selection):
    def _take(self, value: Value, outer: Shape, inner: Shape) -> Value:
        whole, indices = ops.reshape(value, (*outer, *self.sizes, *inner)), self.node["indices"]
        if indices.rank > 1:
            indices = ops.reshape(indices, [self.count])
        return copy(self.node, input=whole, indices=indices, axis=len(outer))[0]


class _Points(Selection):
    """For `gather_nd` and `gather_elements`, which read positions on the leading axes."""

    def _take(self, value: Value, outer: Shape, inner: Shape) -> Value:
        node, before, after = self.node, dims.product(outer), dims.product(inner)
        whole = _swapped(ops.reshape(value, (before, dims.product(self.sizes), after)))
        whole, indices = ops.reshape(whole, (*self.sizes, before * after)), node["indices"]
        if node.operator is ops.gather_elements:
            leading = indices.shape[: self.place.end]
            trailing = [1] * (indices.rank - len(leading))
            distinct = ops.expand(indices.node["input"], (*leading, *trailing))
            indices = ops.expand(ops.reshape(distinct, (*leading, 1)), (*leading, before * after))
        (part,) = copy(node, input=whole, indices=indices)
        return _swapped(ops.reshape(part, (self.count, before, after)))


def _swapped(value: Value) -> Value:
    return ops.transpose(value, permutation=(1, 0, 2))


def selection_of(node: Node) -> Selection | None:
    """None unless `node` reads a small part of its input."""
    return next((selection for selection in _readings(node) if selection.is_small), None)


def _readings(node: Node) -> list[Selection]:
    if node.operator is ops.slice:
        return [_Range(node, Place(axis, axis + 1), count) for axis, count in _cut_axes(node)]
    # Zeros for a bad index would not stay zeros through the nodes that follow.
    if node.operator not in (ops.gather, ops.gather_nd, ops.gather_elements) or node["rule"] is IndexRule.ZEROS:
        return []
    indices: Value = node["indices"]
    if node.operator is ops.gather:
        return [_Indices(node, Place(node["axis"], node["axis"] + 1), indices.type.size)]
    if node.operator is ops.gather_nd:
        return [_Points(node, Place(0, len(indexed_sizes(node))), dims.product(indices.shape[:-1]))]
    end = node["axis"] + 1
    if _repeats_from(indices, end) and indices.shape[: end - 1] == node["input"].shape[: end - 1]:
        return [_Points(node, Place(0, end), dims.product(indices.shape[:end]))]
    return []


def _cut_axes(node: Node) -> list[tuple[int, Dim]]:
    return [(axis, count) for axis, count in enumerate(node.output.shape) if count != node["input"].shape[axis]]


def _repeats_from(indices: Value, axis: int) -> bool:
    """Whether `indices` is the same all along `axis` and those after it, none of which is empty."""
    trailing, expansion = indices.shape[axis:], indices.made_by(ops.expand)
    if not trailing or not expansion or 0 in map(dims.low, trailing):
        return False
    return all(size == 1 for size in expansion["input"].shape[-len(trailing) :])
