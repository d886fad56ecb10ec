"""Chooses the tile for a matrix of blocks, and lays the matrix out as that tile's panels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from webnn.compiler.isa import Target
from webnn.compiler.kernels.block_tile import BlockTile
from webnn.compiler.kernels.formats import Format, narrowest_format
from webnn.compiler.kernels.product import Prepacked
from webnn.compiler.kernels.site import Site, Stacked, known_stack
from webnn.compiler.kernels.tile import Tile
from webnn.ir import Array, Constant, DataType, Dim, Node, dims
from webnn.ir.mapping import release_mapped_pages
from webnn.ir.types import float16, float32, uint8
from webnn.ops import BLOCK_FORMATS, INT8_LEVEL, floats_in
from webnn.ops.block_formats import BlockFormat, Integers, plane

_GROUP = 32  # Rows are rounded in groups of at most this many.
_SLICE_BYTES = 1 << 22  # Of a mapped file, about this much is resident at a time.
_VECTORS = 2


class Panels(NamedTuple):
    tile: Tile
    weights: Prepacked
    steps: int


def _tile(target: Target, layout: BlockFormat, accuracy_level: int) -> BlockTile:
    dot = target.byte_dot or target.byte_pairs or (target.small_byte_dot if layout.levels.bits < 8 else None)
    in_bytes = accuracy_level == INT8_LEVEL and dot is not None
    height = target.registers // 4
    if in_bytes:  # A dot product that also adds takes longer, so more must be in flight.
        height = 6 if target.byte_dot else target.registers // 8 + 2
    is_signed = in_bytes and target.byte_dot is not None and target.byte_dot_type is not uint8
    return BlockTile(
        Format(),
        height,
        _VECTORS,
        target.lanes(float32),
        layout=layout,
        level_bits=layout.levels.bits,
        repeats=1,
        float_type=float16,
        has_zero_points=False,
        in_bytes=in_bytes,
        flip=128 if is_signed and layout.levels.bits == 8 else 0,
        refines_lone_row=False,
    )


def _packed(
    site: Site,
    tile: BlockTile,
    bodies: Array,
    floats: Array,
    position: Dim = 0,
    rearrange: Callable[[Array], None] | None = None,
) -> Panels:
    """Both arrays are [matrix, column, step, element]. `rearrange` changes words of [panel, step, word, column]."""
    count, columns, steps, _ = bodies.shape
    panels, panel_size, split = dims.ceildiv(columns, tile.width), steps * tile.step_bytes, 4 * tile.words * tile.width
    at_once = dims.ceildiv(_SLICE_BYTES, panel_size)

    def transpose(source: Array, room: Array) -> Array:
        whole, destination = len(source) // tile.width, room.reshape(len(room), steps, -1, tile.width)
        by_column = destination.transpose(0, 3, 1, 2)
        by_column[:whole] = source[: whole * tile.width].reshape(whole, *by_column.shape[1:])
        by_column[whole:, : len(source) % tile.width] = source[whole * tile.width :]
        return destination

    def fill(room: Array) -> None:
        for matrix, own_bodies, own_floats in zip(room.reshape(count, panels, steps, -1), bodies, floats):
            for first in range(0, panels, at_once):
                part, own = matrix[first : first + at_once], slice(first * tile.width, (first + at_once) * tile.width)
                source = own_bodies[own] if bodies.strides[-1] == 1 else np.ascontiguousarray(own_bodies[own])
                words = transpose(source.view(np.uint32), part[..., :split].view(np.uint32))
                transpose(own_floats[own], part[..., split:].view(tile.float_type.numpy))
                if rearrange:
                    rearrange(words)
                if panels > at_once:
                    release_mapped_pages()

    buffer = site.plan.packed(uint8, count * panels * panel_size, fill)
    return Panels(tile, Prepacked(buffer, panel_size, position * panels), steps)


def _stacked(node: Node, name: str) -> Stacked:
    stacked = known_stack(node[name])
    assert stacked
    return stacked


def _floats_of_n_bits(node: Node) -> Array:
    """[matrix, column, block, scale or zero point]"""
    scales, bits = _stacked(node, "scales").stack, node["bits"]
    if node["zero_points"] is None:
        return scales[..., None]
    zero_points = _stacked(node, "zero_points").stack
    if zero_points.dtype == np.uint8:
        unpacked = zero_points[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
        zero_points = unpacked.reshape(*scales.shape[:2], -1)[..., : scales.shape[2]]
    return np.stack([scales.astype(np.float32), zero_points.astype(np.float32)], -1)


def panels_of_n_bits(site: Site) -> Panels:
    node, target = site.node, site.plan.target
    bits, group, floats = node["bits"], min(node["block_size"], _GROUP), _floats_of_n_bits(node)
    has_zero_points = node["zero_points"] is not None
    levels = Integers((plane(0, bits, group, run=1),), zero=0 if has_zero_points else 1 << bits - 1)
    tile = _tile(target, BlockFormat(levels), node["accuracy_level"])
    tile = replace(
        tile,
        vectors=tile.vectors if tile.in_bytes else target.registers // 16 + 1,
        repeats=node["block_size"] // group,
        float_type=narrowest_format(floats).stored,
        has_zero_points=has_zero_points,
        refines_lone_row=True,
    )
    stack, position = _stacked(node, "b")
    return _packed(site, tile, stack, floats, position)


def _with_bits_spread(layout: BlockFormat) -> tuple[BlockFormat, Callable[[Array], None] | None]:
    """A tile wants the bits of four neighbouring levels in four bytes. Some formats have all the top bits in a row."""
    *lower, top = layout.levels.parts
    first = top.positions[0]
    if top != plane(first // 8, 1, 32, run=1):
        return layout, None
    spread = plane(first // 8, 1, 32, run=4)
    tables = [_moving_table(spread.positions[at : at + 8]) for at in range(0, 32, 8)]

    def rearrange(words: Array) -> None:
        word = words[:, :, first // 32]
        word[...] = sum(table.take(word >> 8 * byte & 255) for byte, table in enumerate(tables))

    return replace(layout, levels=replace(layout.levels, parts=(*lower, spread))), rearrange


def _moving_table(positions: Sequence[int]) -> Array:
    """For each byte, the word that has its bits at `positions`."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    return np.asarray(bits @ (1 << np.array(positions) % 32), np.uint32)


def panels_of_blocks(site: Site, blocks: Constant) -> Panels:
    """A matmul and a gather of the same constant get the same panels."""
    node, target = site.node, site.plan.target
    format = BLOCK_FORMATS[node["format"]]
    if isinstance(format, DataType):
        matrix = floats_in(blocks, format)
        stored = Format() if format is float32 else narrowest_format(matrix)
        tile = Tile.choose(target, stored, 1, *matrix.shape)
        panels = Panels(tile, Prepacked.of(site.plan, tile, matrix.T[None], 0), matrix.shape[1])
    else:
        bodies, floats = format.split(np.ascontiguousarray(blocks.array)[None])
        layout, rearrange = _with_bits_spread(format)
        tile = _tile(target, layout, node.arguments.get("accuracy_level", 0))
        panels = _packed(site, tile, bodies, floats, rearrange=rearrange)
    buffer = site.copies.setdefault((blocks, node["format"]), panels.weights.buffer)
    return panels._replace(weights=replace(panels.weights, buffer=buffer))
