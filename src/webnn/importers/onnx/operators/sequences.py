"""Operators on sequences and optionals."""

from dataclasses import replace

from webnn import ops
from webnn.importers import static
from webnn.importers.onnx.containers import FALSE, Item, Listed, Maybe, PackedSequence, TensorSequence
from webnn.importers.onnx.encodings import Encoded
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.ir import Dim, Value, dims
from webnn.ir.types import float32, int64

MAX_LISTED = 1024
"""A tensor that is cut into more parts than this stays in one piece."""


def _sequence(node: OnnxNode) -> TensorSequence:
    content = Maybe.of(node.item(0)).get()
    return node.fail("input 0 must be a sequence") if isinstance(content, Value | Encoded) else content


def _position(node: OnnxNode, index: int, last: Dim) -> Dim:
    """The position that an input gives, from 0 to `last`, which is also the default."""
    length = _sequence(node).length
    given = node.dimension(index, -dims.MAX_SIZE) if node.has(index) else last
    position = static.from_front(given, length) if node.has(index) else given
    outside = dims.maximum(-position, position - last, 0)
    node.require(outside, "position {} is outside a sequence of {} tensors", given, length)
    return position


@converts("SequenceEmpty")
def empty(node: OnnxNode) -> Item:
    return Listed(node.data_type("dtype", float32), ())


@converts("SequenceConstruct")
def construct(node: OnnxNode) -> Item:
    return Listed(node[0].dtype, tuple(node.tensors))


@converts("SequenceLength")
def length(node: OnnxNode) -> Value:
    return static.as_scalar(_sequence(node).length)


@converts("SequenceAt")
def at(node: OnnxNode) -> Value:
    sequence = _sequence(node)
    return sequence.at(_position(node, 1, sequence.length - 1))


@converts("SequenceInsert")
def insert(node: OnnxNode) -> Item:
    sequence = _sequence(node)
    if sequence.length == 0:  # exporters often leave the data type of an empty list at its default
        sequence = Listed(node[1].dtype, ())
    position = _position(node, 2, sequence.length)
    return sequence.spliced(position, position, node[1])


@converts("SequenceErase")
def erase(node: OnnxNode) -> Item:
    sequence = _sequence(node)
    position = _position(node, 1, sequence.length - 1)
    return sequence.spliced(position, position + 1)


@converts("ConcatFromSequence")
def concat_from_sequence(node: OnnxNode) -> Value:
    sequence, new_axis = _sequence(node), node.flag("new_axis")
    if (shape := sequence.common) is None:
        node.fail("the sequence is empty")
    return sequence.joined(node.axis(len(shape) + new_axis), new_axis)


@converts("SplitToSequence")
def split_to_sequence(node: OnnxNode) -> Item:
    input, axis = node[0], node.axis(node[0].rank, 0)
    extent, keeps_axis = input.shape[axis], node.has(1) or node.flag("keepdims", True)
    if node.has(1) and node[1].rank == 1:
        lengths, step = ops.cast(node[1], int64), None
    else:
        step = node.dimension(1, 1) if node.has(1) else 1
        starts = ops.iota(dims.ceildiv(extent, step)) * static.as_scalar(step)
        lengths = ops.min(static.as_scalar(extent) - starts, static.as_scalar(step))
    if isinstance(count := lengths.shape[0], int) and count <= MAX_LISTED:
        parts = ops.split(input, static.dimensions_of(lengths), axis=axis)
        return Listed(
            input.dtype, tuple(x if keeps_axis else ops.reshape(x, ops.with_size(x.shape, axis)) for x in parts)
        )
    wrong = ~ops.reduce_sum(lengths).equals(static.as_scalar(extent))
    static.forbid(wrong | (lengths < 0), "the parts do not add up to the axis")
    packed = PackedSequence.cut(input, axis, lengths, step if step is not None and extent % step == 0 else None)
    if keeps_axis:
        return packed
    before, _, after = ops.split(packed.shapes, [axis, 1, input.rank - axis - 1], axis=1)
    common = packed.common[:axis] + packed.common[axis + 1 :]
    return replace(packed, shapes=ops.concat([before, after], 1), common=common)


@converts("Optional")
def optional(node: OnnxNode) -> Item:
    return Maybe.of(node.item(0)) if node.has(0) else Maybe(FALSE, None)


@converts("OptionalHasElement")
def has_element(node: OnnxNode) -> Value:
    return Maybe.of(node.item(0)).present if node.has(0) else FALSE


@converts("OptionalGetElement")
def get_element(node: OnnxNode) -> Item:
    return Maybe.of(node.item(0)).get()
