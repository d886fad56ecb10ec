"""Gathers and scatters. In TensorFlow, an index outside [0, N-1] is an error, negative ones included."""

from typing import Any

import numpy as np

from webnn import ops
from webnn.errors import InvalidModelError
from webnn.importers import static
from webnn.importers.shaping import filled, iota_along, unsqueezed
from webnn.importers.tflite.node import StoredValue, TfliteNode, converts, normal_axis
from webnn.importers.tflite.operators.products import weights_of
from webnn.ir import Constant, Dim, Value, dims
from webnn.ir.types import INDICES, boolean, int32, int64
from webnn.ops import IndexRule


def _indices(value: Value) -> Value:
    return value if value.dtype in INDICES or not value.dtype.is_integer else ops.cast(value, int32)


@converts("GATHER")
def gather(node: TfliteNode) -> Value:
    x, indices, options = node[0], _indices(node[1]), node.options("Gather")
    axis = normal_axis(options.Axis(), x.rank)
    shared = options.BatchDims() + (indices.rank if options.BatchDims() < 0 else 0)
    if not 0 <= shared <= min(axis, indices.rank):
        raise InvalidModelError(f"batch_dims is {shared}, but must lie between 0 and the axis")
    if shared == 0:
        return ops.cast(ops.gather(x, indices, axis=axis, rule=IndexRule.STRICT), node.result_type)
    before, picked, after = x.shape[:axis], indices.shape[shared:], x.shape[axis + 1 :]
    flat = ops.reshape(indices, (*before[:shared], *[1] * (axis - shared), dims.product(picked), *[1] * len(after)))
    spread = ops.expand(flat, (*before, dims.product(picked), *after))
    return ops.reshape(ops.gather_elements(x, spread, axis=axis, rule=IndexRule.STRICT), (*before, *picked, *after))


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(node: TfliteNode) -> Value:
    """A quantised table stays so: the rows are taken first, each with its own scales."""
    table = weights_of(node, 1)

    def rows(value: Value) -> Value:
        return ops.gather(value, _indices(node[0]), rule=IndexRule.STRICT)

    if table.quantization is None or not node.result_type.is_float:
        return rows(table.value)
    if table.quantization.scale.shape[0] == 1:
        return StoredValue(rows(table.value), table.quantization).real()
    scale, zero_point = Constant(table.quantization.scale), Constant(table.quantization.zero_point)
    return ops.dequantize_linear(rows(table.value), rows(scale), rows(zero_point))


@converts("GATHER_ND")
def gather_nd(node: TfliteNode) -> Value:
    return ops.gather_nd(node[0], _indices(node[1]), rule=IndexRule.STRICT)


@converts("SCATTER_ND")
def scatter_nd(node: TfliteNode) -> Value:
    """It starts from zeros, and adds the updates of duplicate indices."""
    updates = ops.cast(node[1], int32) if node[1].dtype is boolean else node[1]
    zeros = filled(0, updates.dtype, node.sizes(2))
    sums = ops.scatter_nd(zeros, _indices(node[0]), updates, rule=IndexRule.STRICT, reduction="add")
    return ops.cast(sums, node[1].dtype)


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(node: TfliteNode) -> Value:
    indices = node[0] if node[0].rank == 2 else ops.reshape(node[0], (node[0].type.size, 1))
    background = ops.expand(static.scalar(node[3]), node.sizes(1))
    return ops.scatter_nd(background, indices, ops.expand(node[2], indices.shape[:1]), rule=IndexRule.STRICT)


@converts("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(node: TfliteNode) -> Value:
    """The starts are moved as far as they must be for the update to fit."""
    x, update = node[0], node[1]
    starts = ops.split(ops.cast(node[2], int64), x.rank)
    depth = max((axis + 1 for axis in range(x.rank) if x.shape[axis] != update.shape[axis]), default=0)
    if depth == 0:
        return update
    column = (*update.shape[:depth], 1)
    places = [
        iota_along(axis, column) + ops.between(starts[axis], 0, static.as_scalar(x.shape[axis] - update.shape[axis]))
        for axis in range(depth)
    ]
    indices = ops.concat([ops.expand(place, column) for place in places], depth)
    return ops.scatter_nd(x, indices, update, rule=IndexRule.STRICT)


def _by_segment(x: Value, segments: Value, count: Dim, reduction: Any, empty: float) -> Value:
    start = filled(empty, x.dtype, (count, *x.shape[segments.rank :]))
    return ops.scatter_nd(start, unsqueezed(segments, segments.rank), x, rule=IndexRule.STRICT, reduction=reduction)


@converts("SEGMENT_SUM")
def segment_sum(node: TfliteNode) -> Value:
    (count,) = static.dimensions_of(ops.max(ops.reduce_max(node[1]), node[1].like(-1)) + 1)
    return _by_segment(node[0], node[1], count, "add", 0)


@converts("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def unsorted_segments(node: TfliteNode) -> Value:
    """Negative segments are dropped, which here means that they go to a spare one in front."""
    x, count = node[0], node.size(2)
    limits = np.finfo(x.dtype.numpy) if x.dtype.is_float else np.iinfo(x.dtype.numpy)
    ways = {"SUM": ("add", 0), "PROD": ("mul", 1), "MAX": ("max", limits.min), "MIN": ("min", limits.max)}
    segments = ops.relu(ops.cast(node[1], int64) + 1)
    combined = _by_segment(x, segments, count + 1, *ways[node.operation.kind.rpartition("_")[2]])
    return ops.slice_axis(combined, 0, 1, count)


@converts("WHERE")
def where(node: TfliteNode) -> Value:
    shape = node[0].shape
    found = unsqueezed(ops.non_zero(ops.reshape(node[0], [node[0].type.size])), 1)
    return ops.remainder(found / static.as_tensor(dims.strides(shape)), static.as_tensor(shape))
