"""Other ways to move elements, for the tables of back ends that lack an operator or limit its ranks."""

import functools
import itertools
from collections.abc import Sequence

from webnn import ops
from webnn.ir import Builder, Constant, Dim, Node, Replay, TensorType, Value, copy, dims
from webnn.passes.folding import known_dimensions


def pad_from_concat(node: Node) -> Value:
    result: Value = node["input"]
    for axis, widths in enumerate(zip(node["beginning_padding"], node["ending_padding"])):
        before, after = ([_margin(node, result, axis, w, end)] if w != 0 else [] for end, w in enumerate(widths))
        result = ops.concat([*before, result, *after], axis)
    return result


def _margin(node: Node, input: Value, axis: int, width: Dim, at_end: int) -> Value:
    last = input.shape[axis] - 1
    if node["mode"] == "reflection":
        return ops.reverse(ops.slice_axis(input, axis, last - width if at_end else 1, width), axes=[axis])
    edge = ops.slice_axis(input, axis, last * at_end, 1) if node["mode"] == "edge" else input.like(node["value"])
    return ops.expand(edge, ops.with_size(input.shape, axis, width))


def elements_from_coordinates(node: Node) -> Value:
    """`gather_elements` or `scatter_elements` as its ND kin, on a view of [before, axis, after]."""
    input, indices, axis = node["input"], node["indices"], node["axis"]
    before, after = dims.product(input.shape[:axis]), dims.product(input.shape[axis + 1 :])
    grid = (before, indices.shape[axis], after)
    places = [place for place, size in enumerate(grid) if place == 1 or size != 1]

    def coordinate(place: int) -> Value:
        if place == 1:
            return ops.reshape(indices, [indices.type.size, 1])
        counts = ops.along(ops.cast(ops.iota(grid[place]), indices.dtype), place, 3)
        return ops.reshape(ops.expand(counts, grid), [indices.type.size, 1])

    view = ops.reshape(input, [input.shape[axis] if place == 1 else grid[place] for place in places])
    coordinates = ops.concat(list(map(coordinate, places)), 1)
    if node.operator is ops.gather_elements:
        return ops.reshape(ops.gather_nd(view, coordinates, rule=node["rule"]), indices.shape)
    updates = ops.reshape(node["updates"], [indices.type.size])
    scattered = ops.scatter_nd(view, coordinates, updates, rule=node["rule"], reduction=node["reduction"])
    return ops.reshape(scattered, input.shape)


def unless_in_rows(node: Node) -> str | None:
    return None if node["indices"].rank == 2 else "its indices are not a matrix"


def indices_in_rows(node: Node) -> Value | None:
    """`gather_nd` or `scatter_nd` with a matrix of indices, one row a slice."""
    if node["indices"].rank == 2:
        return None
    *leading, depth = node["indices"].shape
    count = dims.product(leading)
    operands = {"indices": ops.reshape(node["indices"], [count, depth])}
    if "updates" in node.arguments:
        operands["updates"] = ops.reshape(node["updates"], [count, *node["input"].shape[depth:]])
    return ops.reshape(copy(node, **operands)[0], node.output.shape)


def ends_long_shuffle(node: Node) -> bool:
    """Whether a reshape follows a transpose of over five axes, which follows a reshape."""
    transposed = node["input"].made_by(ops.transpose)
    return bool(transposed and transposed.output.rank > 5 and transposed["input"].made_by(ops.reshape))


def shuffle_in_four_axes(node: Node) -> Value | None:
    """A pixel shuffle or the like, by moving one axis at a time."""
    if not ends_long_shuffle(node):
        return None
    transposed = node["input"].node
    split = transposed["input"].node
    result, sizes, order = split["input"], split.output.shape, list(range(split.output.rank))
    for place, axis in enumerate(transposed["permutation"]):
        found = order.index(axis)
        groups = order[:place], order[place:found], [axis], order[found + 1 :]
        view = ops.reshape(result, [dims.product(sizes[member] for member in group) for group in groups])
        result = ops.transpose(view, permutation=[0, 2, 1, 3])
        order.insert(place, order.pop(found))
    return ops.reshape(result, node.output.shape)


def window_in_two_dimensions(node: Node) -> Value | None:
    """A convolution or pool along one axis, as one over images of a single row."""
    if node["input"].rank != 3:
        return None
    row_axis = 1 if node["channels_last"] else 2
    neutral = {"strides": 1, "dilations": 1, "window": 1, "padding": (0, 0), "output_padding": 0}
    changes: dict[str, object] = {name: (neutral[name], *node[name]) for name in neutral if name in node.arguments}
    for name, axis in ("input", row_axis), ("filter", 2):
        if value := node.arguments.get(name):
            changes[name] = ops.reshape(value, (*value.shape[:axis], 1, *value.shape[axis:]))
    return ops.reshape(copy(node, **changes)[0], node.output.shape)


def spread_then_cut(node: Node) -> Value | None:
    """A transposed convolution without padding of either kind, whose result is then cut to size."""
    extras, padding = node["output_padding"], node["padding"]
    if all(cut == (0, 0) for cut in padding) and set(extras) == {0}:
        return None
    channels_last, bias = node["channels_last"], node["bias"]
    added = [dims.maximum(extra - end, 0) for extra, (_, end) in zip(extras, padding)]
    has_bias = set(added) == {0}
    (whole,) = copy(
        node, bias=bias if has_bias else None, padding=[(0, 0)] * len(extras), output_padding=[0] * len(extras)
    )
    whole = ops.pad(whole, [0] * whole.rank, ops.join_layout(0, 0, added, channels_last))
    result = ops.slice(whole, ops.join_layout(0, 0, [start for start, _ in padding], channels_last), node.output.shape)
    return (
        result
        if has_bias or not bias
        else result + ops.along(bias, result.rank - 1 if channels_last else 1, result.rank)
    )


def pool_from_slices(node: Node) -> Value | None:
    """An unpadded pool, as one strided slice for each tap of the window."""
    if any(width != 0 for pair in node["padding"] for width in pair) or dims.names_in(node["window"]):
        return None
    input, layout = node["input"], functools.partial(ops.join_layout, channels_last=node["channels_last"])
    strides = layout(1, 1, node["strides"])
    spans = [(count - 1) * stride + 1 for count, stride in zip(node.output.shape, strides)]
    offsets = (range(0, taps * step, step) for taps, step in zip(node["window"], node["dilations"]))
    taps = [
        ops.slice(input, layout(0, 0, starts), spans, strides=[dims.high(stride) for stride in strides])
        for starts in itertools.product(*offsets)
    ]
    combined = functools.reduce(ops.max if node["kind"] == "max" else ops.add, taps)
    return combined / len(taps) if node["kind"] == "average" else combined


def trip_count(node: Node) -> Dim | None:
    """How often a loop runs, if that follows from dimensions alone."""
    flags = [flag for flag in (node["condition"], next(iter(node["body"].outputs.values()))) if flag]
    counts = node["trip_count"] and known_dimensions(node["trip_count"])
    never_stops = all(isinstance(flag, Constant) and flag.array for flag in flags)
    return dims.maximum(counts[0], 0) if counts and never_stops else None


def unless_scans(node: Node) -> str | None:
    return "it stacks a number of results that depends on data" if len(node.outputs) > len(node["initial"]) else None


def scan_into_buffers(node: Node) -> Sequence[Value] | None:
    """A counted loop that writes its scanned values into carried buffers, so that their sizes are known."""
    body, count, carried = node["body"], trip_count(node), len(node["initial"])
    if count is None or len(node.defines) != 1 or not unless_scans(node):
        return None
    buffers = [TensorType(value.dtype, (count, *value.shape[1:])) for value in node.outputs[carried:]]
    with Builder.active().region() as region:
        inputs = [region.input(old.name, old.type) for old in body.inputs]
        results = Replay().inline(body, inputs)
        row = ops.reshape(inputs[0], [1])
        for place, type in enumerate(buffers, 1 + carried):
            buffer = region.input(f"scanned{place}", type)
            results[place] = ops.scatter_nd(buffer, row, results[place], rule=ops.IndexRule.VALID)
        filling = region.finish(results)
    blanks = [ops.expand(Constant.of(0, type.dtype), type.shape) for type in buffers]
    return copy(node, initial=[*node["initial"], *blanks], body=filling)
