"""Gathers, scatters and the operators whose sizes depend on data. Indices pass through untouched, under ONNX's rule."""

from collections.abc import Callable
from functools import partial

from webnn import ops
from webnn.importers import checks, static
from webnn.importers.idioms import floored_remainder
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.regions import count_through
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import (
    filled,
    flattened,
    gathered,
    iota_along,
    move_axis,
    unsqueezed,
    widened,
)
from webnn.ir import Value, dims
from webnn.ir.types import boolean, float64, int64, uint8
from webnn.ops import IndexRule


@converts("Gather")
def gather(node: OnnxNode) -> Value:
    return ops.gather(node[0], node[1], axis=node.axis(node[0].rank, 0), rule=IndexRule.WRAP)


@converts("GatherElements")
def gather_elements(node: OnnxNode) -> Value:
    input, indices, axis = node[0], node[1], node.axis(node[0].rank, 0)
    # Off the axis, ONNX lets the indices cover only the beginning of the input.
    covered = ops.slice(input, [0] * input.rank, ops.with_size(indices.shape, axis, input.shape[axis]))
    return ops.gather_elements(covered, indices, axis=axis, rule=IndexRule.WRAP)


def _coordinates(node: OnnxNode) -> Value:
    """The indices of an ND operator, whose last size fixes a rank."""
    return ops.reshape(node[1], [*node[1].shape[:-1], node.fixed(node[1].shape[-1])])


@converts("GatherND")
def gather_nd(node: OnnxNode) -> Value:
    indices = _coordinates(node)
    column = [*indices.shape[:-1], 1]
    if batch_axes := range(node.attribute("batch_dims", 0)):
        batches = [ops.expand(ops.cast(iota_along(axis, column), indices.dtype), column) for axis in batch_axes]
        indices = ops.concat([*batches, indices], indices.rank - 1)
    return ops.gather_nd(node[0], indices, rule=IndexRule.WRAP)


def _scattered(node: OnnxNode, scatter: Callable[..., Value], input: Value, indices: Value) -> Value:
    reduction = node.choice("reduction", {name: name for name in ("none", "add", "mul", "max", "min", "mean")}, "none")
    scatter, updates = partial(scatter, rule=IndexRule.WRAP), node[2]
    if reduction != "mean":
        if input.dtype is boolean and reduction != "none":
            input, updates = ops.cast(input, uint8), ops.cast(updates, uint8)
            reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
        return ops.cast(scatter(input, indices, updates, reduction=reduction), node[0].dtype)
    counts = scatter(filled(1, int64, input.shape), indices, filled(1, int64, updates.shape), reduction="add")
    wide = float64 if input.dtype.is_float else int64
    total = scatter(ops.cast(input, wide), indices, ops.cast(updates, wide), reduction="add")
    if not input.dtype.is_float:
        total -= floored_remainder(total, counts)
    return ops.cast(total / ops.cast(counts, wide), input.dtype)


@converts("Scatter", "ScatterElements")
def scatter_elements(node: OnnxNode) -> Value:
    indices, axis = node[1], node.axis(node[0].rank, 0)

    def scattered(input: Value) -> Value:
        for other, (size, covered) in enumerate(zip(input.shape, checks.shape_of(indices, input.rank))):
            if other != axis and size != covered:
                head, tail = ops.split(input, [covered, size - covered], axis=other)
                return ops.concat([scattered(head), tail], other)
        return _scattered(node, partial(ops.scatter_elements, axis=axis), input, indices)

    return ops.reshape(scattered(node[0]), node[0].shape)


@converts("ScatterND")
def scatter_nd(node: OnnxNode) -> Value:
    input, indices = node[0], _coordinates(node)
    if indices.shape[-1] == 0:  # every update addresses the whole input
        input, indices = unsqueezed(input, 0), filled(0, int64, [*indices.shape[:-1], 1])
    return ops.reshape(_scattered(node, ops.scatter_nd, input, indices), node[0].shape)


@converts("TensorScatter")
def tensor_scatter(node: OnnxNode) -> Value:
    cache, update, axis = node[0], node[1], node.axis(node[0].rank, -2)
    places = iota_along(axis, update.shape)
    if node.has(2):
        places += ops.reshape(node[2], [update.shape[0], *[1] * (update.rank - 1)])
    if node.choice("mode", {"linear": False, "circular": True}, "linear"):
        places = floored_remainder(places, static.as_scalar(cache.shape[axis]))
    return ops.scatter_elements(cache, ops.expand(places, update.shape), update, axis=axis, rule=IndexRule.STRICT)


@converts("NonZero")
def non_zero(node: OnnxNode) -> Value:
    shape, positions = node[0].shape, ops.non_zero(flattened(node[0]))
    if len(shape) == 1:
        return unsqueezed(positions, 0)
    strides, sizes = (unsqueezed(static.as_tensor(each), 1) for each in (dims.strides(shape), shape))
    return ops.remainder(positions / strides, sizes)


def _along_axis_or_flat(node: OnnxNode) -> tuple[Value, int]:
    return (node[0], node.axis(node[0].rank)) if "axis" in node.attributes else (flattened(node[0]), 0)


@converts("Compress")
def compress(node: OnnxNode) -> Value:
    input, axis = _along_axis_or_flat(node)
    return ops.gather(input, ops.non_zero(node[1]), axis=axis, rule=IndexRule.WRAP)


@converts("TopK")
def top_k(node: OnnxNode) -> tuple[Value, ...]:
    count = node.dimension(1) if node.opset >= 10 else node.attribute("k")
    return ops.top_k(node[0], count, axis=node.axis(node[0].rank, -1), largest=node.flag("largest", True))


def _ascending(keys: Value) -> Value:
    return ops.top_k(keys, keys.shape[0], largest=False)[1]


def _inverse(permutation: Value, values: Value) -> Value:
    return ops.scatter_elements(values, permutation, values, rule=IndexRule.VALID)


@converts("Unique")
def unique(node: OnnxNode) -> list[Value]:
    input, axis = _along_axis_or_flat(node)
    count, width = input.shape[axis], dims.product(ops.with_size(input.shape, axis))
    keys = ops.cast(input, uint8) if input.dtype is boolean else widened(input)
    rows = ops.reshape(move_axis(keys, axis, 0), [count, width])

    # Stable sorts, from the last column to the first, put the rows in lexicographic order.
    def sort_by(step: Value, order: Value) -> list[Value]:
        column = gathered(rows, static.as_scalar(width - 1) - step, 1)
        return [gathered(order, _ascending(gathered(column, order)))]

    if width == 1:
        ordered, order = ops.top_k(rows, count, axis=0, largest=False)
        order = ops.reshape(order, [count])
    else:
        (order,) = count_through(width, [ops.iota(count)], sort_by)
        ordered = gathered(rows, order)
    previous = ops.slice_axis(ops.pad(ordered, [1, 0], [0, 0]), 0, 0, count)
    same = ordered.equals(previous) | (~ordered.equals(ordered) & ~previous.equals(previous))
    begins = ops.max(ops.reduce_max(ops.cast(~same, int64), axes=[1]), ops.cast(ops.iota(count).equals(0), int64))
    starts = ops.non_zero(begins)
    ends = ops.slice(ops.concat([starts, static.as_tensor([count])], 0), [1], starts.shape)
    firsts, groups, counts = gathered(order, starts), _inverse(order, ops.cumulative_sum(begins, 0) - 1), ends - starts
    if not node.flag("sorted", True):
        seen = _ascending(firsts)
        firsts, counts = gathered(firsts, seen), gathered(counts, seen)
        groups = gathered(_inverse(seen, ops.iota(seen.shape[0])), groups)
    return [gathered(input, firsts, axis), firsts, groups, counts]
