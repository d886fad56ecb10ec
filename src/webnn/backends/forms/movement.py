"""Padding, gathers and scatters, and operators on too many axes."""

from itertools import groupby

from webnn import ops
from webnn.ir import Dim, Node, Value, copy, dims


def elementwise_in_fewer_axes(node: Node) -> Value | None:
    """Merges the neighbouring axes along which the same operands broadcast."""
    shape = node.output.shape
    padded = [(1,) * (len(shape) - value.rank) + value.shape for value in node.operands]
    if any(size not in (1, shape[axis]) for sizes in padded for axis, size in enumerate(sizes)):
        return None
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    groups = [list(group) for _, group in groupby(axes, lambda axis: [sizes[axis] == 1 for sizes in padded])]
    if max(len(groups), 1) >= len(shape):
        return None
    merged = {
        name: ops.reshape(value, [dims.product(sizes[axis] for axis in group) for group in groups or [[]]])
        for (name, value), sizes in zip(node.operator.operands_in(node.arguments), padded)
    }
    return ops.reshape(copy(node, **merged)[0], shape)


def gather_in_three_axes(node: Node) -> Value | None:
    """A gather from [before, axis, after] with a vector of indices."""
    input, indices, axis = node["input"], node["indices"], node["axis"]
    groups = [group for group in (input.shape[:axis], input.shape[axis : axis + 1], input.shape[axis + 1 :]) if group]
    if len(groups) == input.rank and indices.rank == 1:
        return None
    flat = ops.reshape(input, list(map(dims.product, groups)))
    (rows,) = copy(node, input=flat, indices=ops.reshape(indices, [indices.type.size]), axis=min(axis, 1))
    return ops.reshape(rows, node.output.shape)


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
