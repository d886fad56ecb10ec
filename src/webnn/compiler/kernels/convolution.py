"""Lowers a channels-last `convolution` or `narrow_convolution`. Its bias has become part of the epilogue."""

from __future__ import annotations

from functools import partial

import numpy as np

from webnn import ops
from webnn.compiler.buffers import Buffer, View
from webnn.compiler.kernels import depthwise, winograd
from webnn.compiler.kernels.formats import format_for
from webnn.compiler.kernels.product import RUN, STEP, Packed, Product, Rows, Staged, Weights, counters
from webnn.compiler.kernels.site import FLOATS, Site, known_array, unflatten
from webnn.compiler.kernels.sparse import TYPICAL_COST, SparseProduct, sparse_tile
from webnn.compiler.kernels.tile import Tile
from webnn.compiler.kernels.winograd_guard import channel_gains
from webnn.ir import Constant, Dim, Input, Node, Value, dims
from webnn.ir.types import float32

_FEW_CHANNELS = 12
_FEW_TAPS = 16
_WIDEST_ROW = 256  # The depthwise kernel unrolls a row of its window, and keeps as long a row of zeros.


def takes(node: Node) -> bool:
    is_light = dims.at_most(dims.product(node["filter"].shape[2:]), _FEW_TAPS) or node["groups"] < _FEW_CHANNELS
    if is_depthwise(node) and is_light and not node["channels_last"] and isinstance(node["input"], Input):
        return False  # Changing the layout would take longer than the convolution.
    return node["input"].dtype in FLOATS and has_fixed_filter(node)


def has_fixed_filter(node: Node) -> bool:
    return all(isinstance(size, int) and size > 0 for size in node["filter"].shape)


def _has_short_rows(node: Node) -> bool:
    return dims.at_most(node["strides"][-1] + node["filter"].shape[-1] * node["dilations"][-1], _WIDEST_ROW)


def is_depthwise(node: Node) -> bool:
    return node["filter"].shape[:2] == (node["groups"], 1) and node["groups"] > 1 and _has_short_rows(node)


def padded_beforehand(node: Node, input: Value, fill: Value) -> Value | None:
    """With few channels, a row of the window is better read as one run, which needs the padding in memory."""
    if node["groups"] > 1 or not dims.at_most(input.shape[-1], _FEW_CHANNELS) or node["padding"][-1] == (0, 0):
        return None
    widths = zip((0, 0), *node["padding"], (0, 0))
    return ops.pad(input, *widths) if input.dtype.is_float else ops.pad(input ^ fill, *widths) ^ fill


def groups_a_vector(node: Node, lanes: int) -> int:
    """How many groups the depthwise kernel could put side by side. Their inputs must fit in two vectors."""
    if is_depthwise(node):
        return lanes
    groups, (features, channels, *_, taps) = node["groups"], node["filter"].shape
    if node["input"].dtype is not float32 or not _has_short_rows(node) or channels * taps > _WIDEST_ROW:
        return 1
    most = min(lanes // (features // groups), 2 * lanes // channels)
    return max((count for count in range(1, most + 1) if groups % count == 0), default=1)


def _windows(node: Node, input: View, group: Dim, padding: Buffer, depth: int, index: list[Dim], line: Dim) -> Rows:
    """Each output position as a row, whose runs are the taps of its window."""
    _, channels, *window = node["filter"].shape
    if node["padding"][-1] == (0, 0) and node["dilations"][-1] == 1 and input.strides[-2] == channels:
        channels, window[-1] = channels * window[-1], 1
    runs, (sample, *place) = dims.product(window), index
    taps = unflatten(0 if runs == 1 else dims.counter(RUN, runs), tuple(window))
    options = zip(place, taps, node["strides"], node["dilations"], node["padding"])
    positions = [at * stride + tap * dilation - before for at, tap, stride, dilation, (before, _) in options]
    limits = [(at, size) for at, size, widths in zip(positions, input.shape[1:], node["padding"]) if widths != (0, 0)]
    offset = input.at([sample, *positions, group * channels])
    return Rows(input.buffer, offset, runs, channels // depth, line, tuple(limits), padding if limits else None)


def lower(site: Site) -> None:
    plan, node = site.plan, site.node
    input, filter, groups = node["input"], node["filter"], node["groups"]
    side_by_side = groups_a_vector(node, plan.target.lanes(float32))
    if side_by_side > 1:
        depthwise.lower(site, side_by_side)
        return
    features, channels, *window = filter.shape
    rows, columns, array = dims.product(node.output.shape[:-1]), features // groups, known_array(filter)
    format = format_for(input.dtype, array, rows)
    sparse = sparse_tile(plan.target, format, input, array, channels, columns)
    size = winograd.best_size(node, plan, TYPICAL_COST if sparse else 1) if input.dtype is float32 else None
    if size and array is not None and (gains := channel_gains(array)) is not None:
        winograd.lower(site, size, gains)
        return
    group, row, column = counters(groups, rows, columns)
    steps = channels * dims.product(window) // format.depth
    tile = sparse or Tile.choose(plan.target, format, rows, columns, steps)

    right: Weights
    if array is not None:
        grouped = array.reshape(groups, columns, channels, *window)
        right = Packed.of(plan, tile, grouped.transpose(0, *range(3, grouped.ndim), 2, 1), group)
    else:
        buffer = site.transposed(filter, [*range(2, filter.rank), 1, 0])
        right = Staged(buffer, dims.counter(STEP, steps) * features + group * columns, steps, columns, tile)
    fill = node.arguments.get("fill") or Constant(np.zeros(channels * window[-1], input.dtype.numpy))
    windows = partial(_windows, node, site.rows(input), group, site.transposed(fill, [0]), format.depth)
    left = Rows.over(node.output.shape[:-1], windows)
    epilogue = site.epilogue(row, group * columns + column)
    kernel = SparseProduct if sparse else Product
    plan.launch(kernel(tile, groups, rows, columns, left, right, epilogue, plan.target.l2_bytes, plan.threads))
