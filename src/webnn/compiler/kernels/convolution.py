"""Lowers a channels-last `convolution` or `narrow_convolution`. Its bias has become part of the epilogue."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.isa import Target
from webnn.compiler.kernels import depthwise, winograd
from webnn.compiler.kernels.chains import LONGEST_UNCUT
from webnn.compiler.kernels.formats import Format, format_for
from webnn.compiler.kernels.product import RUN, STEP, Prepacked, Product, Rows, Staged, Weights, counters
from webnn.compiler.kernels.site import FLOATS, Site, known_array, typical_extent, unflatten
from webnn.compiler.kernels.sparse import TYPICAL_COST, SparseProduct, sparse_tile
from webnn.compiler.kernels.tile import Tile
from webnn.compiler.kernels.tiles import choose_tile
from webnn.compiler.kernels.widened import product_for
from webnn.compiler.plan import Plan
from webnn.ir import Constant, Dim, Input, Node, dims
from webnn.ir.types import float32

_FEW_CHANNELS = 12
_FEW_TAPS = 16
_MOST_COLOURS = 4
_WIDEST_FIRST_WINDOW = 7  # Its weights fit beside the sums, even in 16 registers.
_LEAST_FIRST_WIDTH = 16
_STRIP_COST = 0.6  # Beside that of a tile that is one vector wide.
_WIDEST_ROW = 256  # The depthwise kernel unrolls a row of its window, and keeps as long a row of zeros.


def declines(node: Node) -> str | None:
    if node["input"].dtype not in FLOATS:
        return f"the type is {node['input'].dtype}"
    if not has_fixed_filter(node):
        return "the filter is empty, or its shape is not fixed"
    is_light = dims.at_most(dims.product(node["filter"].shape[2:]), _FEW_TAPS) or node["groups"] < _FEW_CHANNELS
    if is_depthwise(node) and is_light and not node["channels_last"] and isinstance(node["input"], Input):
        return "making the input channels-last would take longer than the convolution"
    return None


def has_fixed_filter(node: Node) -> bool:
    return all(isinstance(size, int) and size > 0 for size in node["filter"].shape)


def _has_short_rows(node: Node) -> bool:
    return dims.at_most(node["strides"][-1] + node["filter"].shape[-1] * node["dilations"][-1], _WIDEST_ROW)


def is_depthwise(node: Node) -> bool:
    return node["filter"].shape[:2] == (node["groups"], 1) and node["groups"] > 1 and _has_short_rows(node)


def groups_a_vector(node: Node, lanes: int) -> int:
    """How many groups the depthwise kernel could put side by side. Their inputs must fit in two vectors."""
    if is_depthwise(node):
        return lanes
    groups, (features, channels, *_, taps) = node["groups"], node["filter"].shape
    if node["input"].dtype is not float32 or not _has_short_rows(node) or channels * taps > _WIDEST_ROW:
        return 1
    most = min(lanes // (features // groups), 2 * lanes // channels)
    return max((count for count in range(1, most + 1) if groups % count == 0), default=1)


def _suits_strips(node: Node) -> bool:
    """Whether neighbouring windows overlap, and so share loads, and each sum is one chain."""
    _, *terms = node["filter"].shape
    overlaps = node["dilations"][-1] == 1 and terms[-1] > node["strides"][-1] and _has_short_rows(node)
    return node["input"].dtype is float32 and overlaps and math.prod(terms) <= LONGEST_UNCUT


def _group_fills_a_vector(node: Node, lanes: int) -> bool:
    """A tile that is one vector wide would need a load for each multiply-add."""
    return node["groups"] > 1 and node["filter"].shape[0] // node["groups"] <= lanes and _suits_strips(node)


def reads_colours(node: Node, target: Target) -> bool:
    """Whether it is like a network's first. Strips read its image where it lies, in any layout and without padding."""
    features, channels, *window = node["filter"].shape
    if node["groups"] > 1 or channels > _MOST_COLOURS or len(window) != 2 or window[-1] > _WIDEST_FIRST_WINDOW:
        return False
    if node["strides"][-1] > 1 and features > target.tuning.most_strided_strip_features:
        return False
    return typical_extent(node.output.shape[-2]) >= _LEAST_FIRST_WIDTH and _suits_strips(node)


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
    return Rows(
        input.buffer,
        offset,
        runs=runs,
        steps=channels // depth,
        line=line,
        limits=tuple(limits),
        padding=padding if limits else None,
    )


class Method(NamedTuple):
    """At most one of the first three is set. With none, the kernel is a plain `Product`."""

    groups_a_vector: int | None = None
    winograd_patches: winograd.Patches | None = None
    sparse_tile: Tile | None = None
    format: Format = Format()


def choose_method(plan: Plan, node: Node) -> Method:
    if (side_by_side := groups_a_vector(node, plan.target.lanes(float32))) > 1:
        return Method(groups_a_vector=side_by_side)
    input, array = node["input"], known_array(node["filter"])
    features, channels, *window = node["filter"].shape
    format = format_for(
        plan.target, input.dtype, array, dims.product(node.output.shape[:-1]), node.arguments.get("block", 0)
    )
    skipping = sparse_tile(plan.target, format, input, array, channels, features // node["groups"])
    fills_a_vector = _group_fills_a_vector(node, plan.target.lanes(float32))
    if window == [3, 3] and input.dtype is float32:
        direct_cost = _STRIP_COST if fills_a_vector else TYPICAL_COST if isinstance(skipping, Tile) else 1
        if patches := plan.unless_declined(node, "Winograd", winograd.choose_patches(node, plan.target, direct_cost)):
            return Method(winograd_patches=patches)
    if fills_a_vector or reads_colours(node, plan.target):
        return Method(groups_a_vector=1)
    return Method(sparse_tile=plan.unless_declined(node, "sparse", skipping), format=format)


def lower(site: Site) -> None:
    method = choose_method(site.plan, site.node)
    if method.groups_a_vector:
        site.plan.launch(depthwise.kernel(site, method.groups_a_vector))
    elif method.winograd_patches:
        winograd.lower(site, method.winograd_patches)
    else:
        site.plan.launch(product(site, method))


def product(site: Site, method: Method) -> Product:
    plan, node = site.plan, site.node
    input, filter, groups = node["input"], node["filter"], node["groups"]
    features, channels, *window = filter.shape
    rows, columns, array = dims.product(node.output.shape[:-1]), features // groups, known_array(filter)
    format, sparse = method.format, method.sparse_tile
    group, row, column = counters(groups, rows, columns)
    steps = channels * dims.product(window) // format.depth
    tile = sparse or choose_tile(plan.target, format, rows, columns, steps)

    right: Weights
    if array is not None:
        grouped = array.reshape(groups, columns, channels, *window)
        right = Prepacked.of(plan, tile, grouped.transpose(0, *range(3, grouped.ndim), 2, 1), group)
    else:
        buffer = site.transposed(filter, [*range(2, filter.rank), 1, 0])
        right = Staged(buffer, dims.counter(STEP, steps) * features + group * columns, steps, columns, tile)
    fill = node.arguments.get("fill") or Constant(np.zeros(channels * window[-1], input.dtype.numpy))
    windows = partial(_windows, node, site.rows(input), group, site.transposed(fill, [0]), format.depth)
    left = Rows.over(node.output.shape[:-1], windows)
    epilogue = site.epilogue(row, group * columns + column)
    kernel = SparseProduct if sparse else product_for(plan.target, tile)
    return kernel(
        tile=tile,
        batches=groups,
        rows=rows,
        columns=columns,
        left=left,
        right=right,
        epilogue=epilogue,
        target=plan.target,
        threads=plan.threads,
    )
