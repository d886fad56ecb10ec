"""Operators that rearrange elements, and those that tell of shapes."""

from collections.abc import Sequence
from itertools import pairwise

from webnn import ops
from webnn.importers import checks, idioms, ranks, static
from webnn.importers.onnx.containers import Item
from webnn.importers.onnx.encodings import codes_of
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import iota_along
from webnn.ir import Constant, Dim, Value, dims
from webnn.ir.types import int64


def listed_axes(node: OnnxNode, index: int) -> list[int] | None:
    """The axes that older opsets give as an attribute, and newer ones as the input `index`."""
    axes: list[int] | None = node.ints(index) if node.has(index) else node.attribute("axes", None)
    return axes


@converts("Identity")
def identity(node: OnnxNode) -> Item:
    return node.item(0)


@converts("Shape")
def shape(node: OnnxNode) -> Value:
    return static.as_tensor(codes_of(node.stored(0)).shape[node.attribute("start", 0) : node.attribute("end", None)])


@converts("Size")
def size(node: OnnxNode) -> Value:
    return static.as_scalar(codes_of(node.stored(0)).type.size)


@converts("Reshape", since=5)
def reshape(node: OnnxNode) -> Value:
    input, target = node[0], static.elements_of(node[1])
    if not node.flag("allowzero"):
        target[: input.rank] = [_or_copied(size, own, input.type.size) for size, own in zip(target, input.shape)]
    return idioms.reshaped(input, target)


def _or_copied(size: Dim | Value, own: Dim, count: Dim) -> Dim | Value:
    """A size of 0 stands for the input's `own`."""
    if isinstance(size, Value):
        return ops.select(size.equals(0), static.as_scalar(own), size)
    if size == 0 or size == own:
        return own
    # A share of the input's elements is 0 only when there are none, and what follows needs it in this plain form.
    if dims.differ(size, 0) or dims.names_in([size]) <= dims.names_in([count]):
        return size
    return size + own * (1 - dims.minimum(dims.maximum(size, -size), 1))


@converts("Flatten")
def flatten(node: OnnxNode) -> Value:
    input = node[0]
    axis = input.rank if node.attribute("axis", 1) == input.rank else node.axis(input.rank, 1)
    return ops.reshape(input, [dims.product(input.shape[:axis]), dims.product(input.shape[axis:])])


@converts("Squeeze")
def squeeze(node: OnnxNode) -> Value:
    input = node[0]
    axes = listed_axes(node, 1) or [axis for axis, size in enumerate(input.shape) if ranks.is_one(size)]
    for axis in (axes := node.axes(axes, input.rank)):
        node.require(input.shape[axis] - 1, f"axis {axis} has size {{}}, so it cannot be squeezed", input.shape[axis])
    return ops.reshape(input, [size for axis, size in enumerate(input.shape) if axis not in axes])


@converts("Unsqueeze")
def unsqueeze(node: OnnxNode) -> Value:
    given = node.ints(1) if node.opset >= 13 else node.attribute("axes")
    rank, sizes = node[0].rank + len(given), iter(node[0].shape)
    if len(axes := set(node.axes(given, rank))) < len(given):
        node.fail(f"the axes {given} repeat")
    return ops.reshape(node[0], [1 if axis in axes else next(sizes) for axis in range(rank)])


@converts("Transpose")
def transpose(node: OnnxNode) -> Value:
    return ops.transpose(node[0], permutation=node.attribute("perm", None))


@converts("Expand")
def expand(node: OnnxNode) -> Value:
    input, wanted = node[0], node.dimensions(1)
    rank = max(input.rank, len(wanted))
    own, wanted = [*[1] * (rank - input.rank), *input.shape], [*[1] * (rank - len(wanted)), *wanted]
    target = list(map(dims.broadcast, own, wanted))
    for a, b, size in zip(own, wanted, target):
        node.require((b - 1) * (b - size), "the sizes {} and {} do not broadcast", a, b)
    return ops.expand(input, target)


@converts("Tile", since=6)
def tile(node: OnnxNode) -> Value:
    return ops.tile(node[0], node.dimensions(1))


@converts("Concat", since=4)
def concat(node: OnnxNode) -> Value:
    # Exporters pass an empty vector for a missing cache, whatever the rank of the rest.
    inputs = [input for input in node.tensors if input.shape != (0,)] or node.tensors
    return ops.concat(inputs, node.axis(inputs[0].rank))


@converts("Split", since=2)
def split(node: OnnxNode) -> Sequence[Value]:
    input, count = node[0], node.output_count
    axis = node.axis(input.rank, 0)
    sizes = node.dimensions(1) if node.has(1) else node.attribute("split", None)
    if not sizes and node.opset >= 18:
        extent, most = input.shape[axis], dims.ceildiv(input.shape[axis], count)
        ends = [*(dims.minimum(most * part, extent) for part in range(count)), extent]
        sizes = [end - start for start, end in pairwise(ends)]
    if sizes and len(sizes) != count:
        node.fail(f"there are {len(sizes)} sizes for {count} outputs")
    return ops.split(input, sizes or count, axis=axis)


@converts("Slice")
def slice_by_attributes(node: OnnxNode) -> Value:
    return _sliced(node, node.attribute("starts"), node.attribute("ends"), node.attribute("axes", None), None)


@converts("Slice", since=10)
def slice_by_inputs(node: OnnxNode) -> Value:
    axes, steps = listed_axes(node, 3), node.ints(4) if node.has(4) else None
    count = len(axes or steps or ())
    starts, ends = _slice_bounds(node, 1, count, 0), _slice_bounds(node, 2, count, static.FAR)
    if steps:
        checks.counted(ends, len(steps), "ends")
        ends = [_backward_end(end) if step < 0 else end for end, step in zip(ends, steps)]
    return _sliced(node, list(map(static.as_bound, starts)), list(map(static.as_bound, ends)), axes, steps)


def _slice_bounds(node: OnnxNode, index: int, count: int, neutral: int) -> list[Dim | Value]:
    """The starts or the ends. Data may decide how many there are, as in PyTorch's `EmbeddingBag`.

    Then there must be `count`, or as many as of the other kind. If nothing says, each axis gets one that is `neutral`.
    """
    bounds, lengths = node[index], [node[each].type.size for each in (1, 2)]
    if not static.depends_on_data(length := bounds.type.size):
        return static.elements_of(bounds)
    if count := count or next((each for each in lengths if isinstance(each, int)), 0):
        return static.elements_of(ops.reshape(bounds, [count]))
    node.require(lengths[0] - lengths[1], "there are {} starts and {} ends", *lengths)
    return static.elements_of(ops.lengthen(ops.reshape(ops.cast(bounds, int64), [length]), 0, node[0].rank, neutral))


def _backward_end(end: Dim | Value) -> Dim | Value:
    """To ONNX Runtime, and in files made for it, the largest int32 or int64 means "to the end" in either direction."""
    lowest, open_ends = -static.FAR, (2**31 - 1, 2**63 - 1)
    if isinstance(end, Value):
        return ops.select(end.equals(open_ends[0]) | end.equals(open_ends[1]), end.like(lowest), end)
    return lowest if end in open_ends else end


def _sliced(
    node: OnnxNode, starts: list[Dim], ends: list[Dim], axes: Sequence[int] | None, steps: Sequence[int] | None
) -> Value:
    input = node[0]
    axes, steps = node.axes(axes or range(len(starts)), input.rank), steps or [1] * len(starts)
    return idioms.sliced(input, axes, starts, ends, steps)


@converts("Pad", since=2)
def pad(node: OnnxNode) -> Value:
    input = node[0]
    pads = node.dimensions(1, -dims.MAX_SIZE) if node.opset >= 11 else node.attribute("pads")
    axes = node.axes(node.ints(3), input.rank) if node.has(3) else range(input.rank)
    if len(pads) != 2 * len(axes):
        node.fail(f"there are {len(pads)} pads for {len(axes)} axes")
    sides = [[dict(zip(axes, side)).get(axis, 0) for axis in range(input.rank)] for side in (pads, pads[len(axes) :])]
    # Where a width's sign is unknown, padding and cropping leave a formula that hides this simple one.
    sizes = [static.tamed(dims.total(parts)) for parts in zip(input.shape, *sides)]
    return ops.slice(_padded_and_cropped(node, sides), [0] * input.rank, sizes)


def _padded_and_cropped(node: OnnxNode, sides: Sequence[Sequence[Dim]]) -> Value:
    input = node[0]
    before, after = ([dims.maximum(width, 0) for width in side] for side in sides)
    mode = node.choice("mode", {name: name for name in ("constant", "edge", "reflect", "wrap")}, "constant")
    if mode == "constant":
        # Cropping comes last, since it may cut into the padding of the other side.
        return _cropped(_padded_with(node, before, after), *sides)
    input = _cropped(input, *sides)
    too_wide = any(dims.at_most(size, dims.maximum(*widths)) for size, *widths in zip(input.shape, before, after))
    if mode == "edge" or (mode == "reflect" and not too_wide):
        return ops.pad(input, before, after, mode="edge" if mode == "edge" else "reflection")
    for axis, (size, first, last) in enumerate(zip(input.shape, before, after)):
        if (first, last) != (0, 0):
            period = static.as_scalar(size if mode == "wrap" else dims.maximum(2 * size - 2, 1))
            phase = idioms.floored_remainder(ops.iota(first + size + last) - static.as_scalar(first), period)
            input = ops.gather(input, phase if mode == "wrap" else ops.min(phase, period - phase), axis=axis)
    return input


def _cropped(input: Value, before: Sequence[Dim], after: Sequence[Dim]) -> Value:
    starts = [dims.maximum(-width, 0) for width in before]
    sizes = [size - start - dims.maximum(-width, 0) for size, start, width in zip(input.shape, starts, after)]
    return ops.slice(input, starts, sizes)


def _padded_with(node: OnnxNode, before: Sequence[Dim], after: Sequence[Dim]) -> Value:
    input, filler = node[0], node.optional(2)
    if filler is None or filler.type.size == 0:
        return ops.pad(input, before, after, value=node.attribute("value", 0))
    return idioms.padded_with(input, before, after, filler)


@converts("DepthToSpace")
def depth_to_space(node: OnnxNode) -> Value:
    (batch, channels, height, width), block = node[0].shape, node.attribute("blocksize")
    depth = channels // block**2
    if node.choice("mode", {"DCR": True, "CRD": False}, "DCR"):
        parts, order = [batch, block, block, depth, height, width], [0, 3, 4, 1, 5, 2]
    else:
        parts, order = [batch, depth, block, block, height, width], [0, 1, 4, 2, 5, 3]
    moved = ops.transpose(ops.reshape(node[0], parts), permutation=order)
    return ops.reshape(moved, [batch, depth, height * block, width * block])


@converts("SpaceToDepth")
def space_to_depth(node: OnnxNode) -> Value:
    (batch, channels, height, width), block = node[0].shape, node.attribute("blocksize")
    parts = ops.reshape(node[0], [batch, channels, height // block, block, width // block, block])
    order = node.choice("mode", {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]}, "DCR")
    moved = ops.transpose(parts, permutation=order)
    return ops.reshape(moved, [batch, channels * block**2, height // block, width // block])


@converts("Trilu")
def trilu(node: OnnxNode) -> Value:
    input, diagonal, upper = node[0], node.optional(1) or Constant.of(0, int64), node.flag("upper", True)
    if isinstance(diagonal, Constant):
        places = max(-dims.MAX_SIZE, min(checks.single(diagonal.array.ravel().tolist(), "k"), dims.MAX_SIZE))
        return ops.triangular(input, upper=upper, diagonal=places)
    above = iota_along(1, input.shape[-2:]) - iota_along(0, input.shape[-2:])
    return ops.select(above >= diagonal if upper else above <= diagonal, input, input.like(0))


@converts("ReverseSequence")
def reverse_sequence(node: OnnxNode) -> Value:
    return idioms.reversed_within(node[0], node[1], node.axis(2, 0, "time_axis"), node.axis(2, 1, "batch_axis"))
