"""Exporters build attention masks with steps that would have to reach memory. These rules give forms that need not."""

from webnn import ops
from webnn.ir import Constant, Node, Value, dims, rule
from webnn.ir.patterns import scalar_of


@rule(ops.concat)
def pad_square(node: Node) -> Value | None:
    """The triangle for the new tokens, behind a constant block for the cached ones."""
    if len(node["inputs"]) != 2 or not 0 < node["axis"] == node.output.rank - 1:
        return None
    block, square = node["inputs"]
    filled = block.made_by(ops.expand)
    if not filled or (fill := scalar_of(filled["input"])) is None or square.shape[-1] != square.shape[-2]:
        return None
    nothing = [0] * square.rank
    return ops.pad(square, [*nothing[1:], block.shape[-1]], nothing, value=fill)


@rule(ops.scatter_nd)
def assign_whole(node: Node) -> Value | None:
    """`mask[:, :, :, :n] = updates`, where that is all of the mask."""
    updates: Value = node["updates"]
    indices = node["indices"].made_by(ops.concat)
    if not indices or node["reduction"] != "none" or updates.shape != node.output.shape:
        return None
    if [part.shape for part in indices["inputs"]] != [(*updates.shape, 1)] * updates.rank:
        return None
    return updates if all(_counts_along(part, axis) for axis, part in enumerate(indices["inputs"])) else None


def _counts_along(value: Value, axis: int) -> bool:
    """Whether each element is its own position on `axis`."""
    node = value.made_by(ops.expand, ops.reshape)
    if value.shape[axis] == 1:
        while node:
            value, node = node["input"], node["input"].made_by(ops.expand, ops.reshape)
        return isinstance(value, Constant) and not value.array.any()
    if node is None:
        return value.made_by(ops.iota) is not None
    source: Value = node["input"]
    if node.operator is ops.expand:
        candidates = [axis - value.rank + source.rank]
    else:
        inner = dims.product(value.shape[axis + 1 :])
        candidates = [each for each in range(source.rank) if dims.product(source.shape[each + 1 :]) == inner]
    return any(
        each >= 0 and source.shape[each] == value.shape[axis] and _counts_along(source, each) for each in candidates
    )
