"""Operators that rearrange elements, tell of shapes, or make a tensor from a few numbers."""

from collections.abc import Sequence
from itertools import chain

import tflite

from webnn import ops
from webnn.errors import InvalidModelError
from webnn.importers import checks, idioms, static
from webnn.importers.ranks import is_one
from webnn.importers.shaping import filled, iota_along, unsqueezed
from webnn.importers.tflite.node import TfliteNode, activated, converts, normal_axis
from webnn.importers.tflite.tensors import vector
from webnn.ir import Constant, Dim, Value, dims
from webnn.ir.types import int32, int64


def _zero(node: TfliteNode) -> Value:
    """What stands for 0 in the result."""
    quantization = node.results[0].quantization
    return Constant.of(
        checks.single(quantization.zero_point.ravel().tolist(), "the zero point") if quantization else 0,
        node.result_type,
    )


def _without(x: Value, axes: Sequence[int]) -> Value:
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@converts("SHAPE")
def shape(node: TfliteNode) -> Value:
    return ops.cast(static.as_tensor(node[0].shape), node.result_type)


@converts("RANK")
def rank(node: TfliteNode) -> Value:
    return Constant.of(node[0].rank, int32)


@converts("BROADCAST_ARGS")
def broadcast_args(node: TfliteNode) -> Value:
    a, b = (filled(0, int32, node.sizes(index)) for index in (0, 1))
    return ops.cast(static.as_tensor((a + b).shape), node.result_type)


@converts("FILL")
def fill(node: TfliteNode) -> Value:
    return ops.expand(static.scalar(node[1]), node.sizes(0))


@converts("ZEROS_LIKE")
def zeros_like(node: TfliteNode) -> Value:
    return filled(0, node[0].dtype, node[0].shape)


@converts("RANGE")
def number_range(node: TfliteNode) -> Value:
    return idioms.number_range(node[0], node[1], node[2])


@converts("ONE_HOT")
def one_hot(node: TfliteNode) -> Value:
    axis = normal_axis(node.options("OneHot").Axis(), node[0].rank + 1)
    indices = unsqueezed(ops.cast(node[0], int64), axis)
    is_hot = indices.equals(iota_along(0, [*node.sizes(1), *indices.shape[axis + 1 :]]))
    return ops.select(is_hot, static.scalar(node[2]), static.scalar(node[3]))


@converts("RESHAPE")
def reshape(node: TfliteNode) -> Value:
    if node.has(1) and node[1].rank == 1 and node[1].dtype is int32:
        return idioms.reshaped(node[0], static.elements_of(node[1]))
    target = vector(node.options("Reshape"), "NewShape").tolist()
    return idioms.reshaped(node[0], [] if target == [0] else target)  # Old converters spell a scalar's shape [0].


@converts("SQUEEZE")
def squeeze(node: TfliteNode) -> Value:
    x, axes = node[0], vector(node.options("Squeeze"), "SqueezeDims").tolist()
    return _without(x, [normal_axis(axis, x.rank) for axis in axes] or [a for a, n in enumerate(x.shape) if is_one(n)])


@converts("EXPAND_DIMS")
def expand_dims(node: TfliteNode) -> Value:
    return unsqueezed(node[0], node.axis(1, node[0].rank + 1))


@converts("TRANSPOSE")
def transpose(node: TfliteNode) -> Value:
    return ops.transpose(node[0], permutation=[normal_axis(axis, node[0].rank) for axis in node.numbers(1)])


@converts("BROADCAST_TO")
def broadcast_to(node: TfliteNode) -> Value:
    return ops.expand(node[0], node.sizes(1))


@converts("TILE")
def tile(node: TfliteNode) -> Value:
    return ops.tile(node[0], node.sizes(1))


@converts("REVERSE_V2")
def reverse(node: TfliteNode) -> Value:
    return ops.reverse(node[0], axes=[normal_axis(axis, node[0].rank) for axis in node.numbers(1)])


@converts("REVERSE_SEQUENCE")
def reverse_sequence(node: TfliteNode) -> Value:
    options = node.options("ReverseSequence")
    time, batch = (normal_axis(axis, node[0].rank) for axis in (options.SeqDim(), options.BatchDim()))
    return idioms.reversed_within(node[0], node[1], time, batch)


@converts("CONCATENATION")
def concatenation(node: TfliteNode) -> Value:
    options = node.options("Concatenation")
    function = options.FusedActivationFunction()
    parts = list(map(node.real if function else node.like_result, range(len(node.operands))))
    return activated(ops.concat(parts, normal_axis(options.Axis(), node[0].rank)), function)


@converts("PACK")
def pack(node: TfliteNode) -> Value:
    axis = normal_axis(node.options("Pack").Axis(), node[0].rank + 1)
    return ops.concat([unsqueezed(value, axis) for value in node.values], axis)


@converts("UNPACK")
def unpack(node: TfliteNode) -> Sequence[Value]:
    axis = normal_axis(node.options("Unpack").Axis(), node[0].rank)
    return [_without(part, [axis]) for part in ops.split(node[0], [1] * len(node.results), axis=axis)]


@converts("SPLIT")
def split(node: TfliteNode) -> Sequence[Value]:
    return ops.split(node[1], len(node.results), axis=node.axis(0, node[1].rank))


@converts("SPLIT_V")
def split_by_sizes(node: TfliteNode) -> Sequence[Value]:
    axis, sizes = node.axis(2, node[0].rank), node.sizes(1)
    rest = node[0].shape[axis] - dims.total(size for size in sizes if size != -1)
    return ops.split(node[0], [rest if size == -1 else size for size in sizes], axis=axis)


@converts("SLICE")
def slice_by_sizes(node: TfliteNode) -> Value:
    """A size of -1 reaches to the end."""
    x, starts = node[0], checks.counted(node.sizes(1), node[0].rank, "begin")
    bounds = zip(x.shape, starts, checks.counted(node.sizes(2, low=-1), x.rank, "size"))
    return ops.slice(x, starts, [static.from_front(size, extent - start + 1) for extent, start, size in bounds])


@converts("STRIDED_SLICE")
def strided_slice(node: TfliteNode) -> Value:
    """Python's subscript. Masks say which entries are `...`, `None` or a single index, and which bounds are open."""
    x, options = node[0], node.options("StridedSlice")
    steps = static.array_of(ops.cast(node[3], int64)).ravel().tolist()
    starts, ends = (checks.counted(static.bounds_of(node[index]), len(steps), f"input {index}") for index in (1, 2))
    entries = list(zip(starts, ends, steps))
    ellipsis = options.EllipsisMask() & -options.EllipsisMask()
    new_axes = options.NewAxisMask() & ~ellipsis
    indexed = sum(not (ellipsis | new_axes) >> position & 1 for position in range(len(entries)))
    if indexed > x.rank:
        raise InvalidModelError(f"it slices {indexed} axes of a tensor that has {x.rank}")
    axis, far = 0, static.FAR
    kept: list[int | None] = []
    for position, (start, end, step) in enumerate(entries):
        bit = 1 << position
        if bit & new_axes:
            kept.append(None)
            continue
        count = x.rank - indexed if bit & ellipsis else 1
        start = (0 if step > 0 else far) if bit & options.BeginMask() else start
        if bit & ~ellipsis & options.ShrinkAxisMask():
            x = ops.slice_axis(x, axis, static.from_front(start, x.shape[axis]), 1)
        else:
            kept += range(axis, axis + count)
            end = (far if step > 0 else -far) if bit & options.EndMask() else start + end if options.Offset() else end
            x = x if bit & ellipsis else idioms.sliced(x, [axis], [start], [end], [step], as_in_python=True)
        axis += count
    return ops.reshape(x, [*(1 if old is None else x.shape[old] for old in kept), *x.shape[axis:]])


def _widths(node: TfliteNode, index: int, rows: int) -> tuple[Sequence[Dim], Sequence[Dim]]:
    """The first and the second column of an input that has a row for each axis."""
    pairs = checks.counted(node.sizes(index), 2 * rows, f"input {index}")
    return pairs[::2], pairs[1::2]


@converts("PAD", "PADV2")
def pad(node: TfliteNode) -> Value:
    return idioms.padded_with(node[0], *_widths(node, 1, node[0].rank), node[2] if node.has(2) else _zero(node))


@converts("MIRROR_PAD")
def mirror_pad(node: TfliteNode) -> Value:
    x, (before, after) = node[0], _widths(node, 1, node[0].rank)
    if node.options("MirrorPad").Mode() == tflite.MirrorPadMode.REFLECT:
        return ops.pad(x, before, after, mode="reflection")
    for axis, (size, first, last) in enumerate(zip(x.shape, before, after, strict=True)):
        ends = ops.slice_axis(x, axis, 0, first), ops.slice_axis(x, axis, size - last, last)
        head, tail = (ops.reverse(end, axes=[axis]) for end in ends)
        x = ops.concat([head, x, tail], axis)
    return x


@converts("DEPTH_TO_SPACE")
def depth_to_space(node: TfliteNode) -> Value:
    batch, height, width, channels = checks.shape_of(node[0], 4)
    block = checks.positive(node.options("DepthToSpace").BlockSize(), "block_size")
    depth = channels // block**2
    parts = ops.reshape(node[0], (batch, height, width, block, block * depth))
    return ops.reshape(ops.transpose(parts, permutation=(0, 1, 3, 2, 4)), (batch, height * block, width * block, depth))


@converts("SPACE_TO_DEPTH")
def space_to_depth(node: TfliteNode) -> Value:
    batch, height, width, channels = checks.shape_of(node[0], 4)
    block = checks.positive(node.options("SpaceToDepth").BlockSize(), "block_size")
    parts = ops.reshape(node[0], (batch, height // block, block, width // block, block * channels))
    moved = ops.transpose(parts, permutation=(0, 1, 3, 2, 4))
    return ops.reshape(moved, (*moved.shape[:3], block * block * channels))


def _blocks(node: TfliteNode) -> list[int]:
    blocks = [checks.positive(block, "a block's size") for block in node.numbers(1)]
    checks.shape_of(node[0], 1 + len(blocks), or_more=True)
    return blocks


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(node: TfliteNode) -> Value:
    blocks = _blocks(node)
    before, after = _widths(node, 2, len(blocks))
    count, rest = len(blocks), node[0].shape[len(blocks) + 1 :]
    unpadded = [0] * len(rest)
    padded = idioms.padded_with(node[0], [0, *before, *unpadded], [0, *after, *unpadded], _zero(node))
    batch, cells = padded.shape[0], [size // block for size, block in zip(padded.shape[1:], blocks)]
    parts = ops.reshape(padded, (batch, *chain(*zip(cells, blocks)), dims.product(rest)))
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    return ops.reshape(ops.transpose(parts, permutation=order), (batch * dims.product(blocks), *cells, *rest))


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(node: TfliteNode) -> Value:
    x, blocks = node[0], _blocks(node)
    count, batch = len(blocks), x.shape[0] // dims.product(blocks)
    cells, rest = x.shape[1 : count + 1], x.shape[count + 1 :]
    parts = ops.reshape(x, (*blocks, batch, *cells, dims.product(rest)))
    order = (count, *chain(*((count + 1 + axis, axis) for axis in range(count))), 2 * count + 1)
    x = ops.reshape(ops.transpose(parts, permutation=order), (batch, *(n * b for n, b in zip(cells, blocks)), *rest))
    for axis, (first, last) in enumerate(zip(*_widths(node, 2, count)), 1):
        x = ops.slice_axis(x, axis, first, x.shape[axis] - first - last)
    return x


@converts("MATRIX_DIAG", "MATRIX_SET_DIAG")
def set_diagonal(node: TfliteNode) -> Value:
    diagonal = node[1 if node.has(1) else 0]
    length = checks.shape_of(diagonal, 1, or_more=True)[-1]
    matrix = node[0] if node.has(1) else filled(0, diagonal.dtype, (*diagonal.shape, length))
    rows, columns = checks.shape_of(matrix, 2, or_more=True)[-2:]
    by_row = unsqueezed(ops.lengthen(diagonal, diagonal.rank - 1, rows), diagonal.rank)
    return ops.select(ops.iota(columns).equals(iota_along(0, (rows, columns))), by_row, matrix)
