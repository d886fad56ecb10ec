"""Products for `precision="int16"`, whose operands are rounded in blocks along the sum.

A block is some int16 terms and then a float32 scale, in rows and in weights alike. The 2-norms of the terms are so
small that, by the Cauchy-Schwarz inequality, no sum over a block leaves int32. A block lies within one row, or one
group of one pixel, so no value coarsens an output that does not read it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from webnn.compiler import loops
from webnn.compiler.buffers import View
from webnn.compiler.dsl import Emitter, Pointer, Reg, Routine
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.formats import ROUNDER, ScaledShorts, Shorts
from webnn.compiler.kernels.product import ROW, row_expression
from webnn.compiler.kernels.site import COLUMN, Site
from webnn.compiler.kernels.tile import Sums, Tile
from webnn.ir import Array, Dim, dims
from webnn.ir.types import float32, float64, int16, int32, int64

LONGEST_BLOCK = 256
LARGEST_WEIGHT = 1e30
"""A block's sum meets the weights' scale first, which must not make it overflow."""
_ROW_NORM, _WEIGHT_NORM = 32_700, 65_400
"""Rounding adds at most 16 to each. A row's norm bounds its terms too, so nothing need look for its peak."""
_LEAST_FLOAT = 2.0**-149
_SAFE_SQUARES = 1e-25, 1e35
"""Outside this range, a sum of squares in float32 may have lost terms or overflowed."""


def block_length(terms: int) -> int:
    """Even, and such that the last block needs little padding."""
    return 2 * dims.ceildiv(terms, 2 * dims.ceildiv(terms, LONGEST_BLOCK))


def rounded_weights(weights: Array, axis: int, block: int) -> Array:
    """Finite weights, as blocks along `axis`."""
    terms = np.moveaxis(weights, axis, 0).astype(np.float32, order="C", copy=False)
    if missing := -len(terms) % block:
        terms = np.pad(terms, [(0, missing), *[(0, 0)] * (terms.ndim - 1)])
    result = np.empty((len(terms) // block, block + 2, *terms.shape[1:]), np.int16)
    for values, room in zip(np.split(terms, len(result)), result):
        norms = np.sqrt(np.einsum("i...,i...", values, values, dtype=np.float64))
        sizes = np.abs(values)
        scales = np.maximum(norms / _WEIGHT_NORM, sizes.max(axis=0) / np.iinfo(np.int16).max)
        scales = np.maximum(scales, np.finfo(np.float32).smallest_normal).astype(np.float32, order="C")
        # Only 0 becomes 0, because an infinity times any other weight is not NaN.
        room[:block] = np.copysign(np.maximum(np.rint(sizes / scales), sizes > 0), values)
        room[block:] = np.moveaxis(scales[..., None].view(np.int16), -1, 0)
    return np.moveaxis(result.reshape(-1, *terms.shape[1:]), 0, axis)


def _levels(shifted: Reg) -> Reg:
    """Of numbers to which `ROUNDER` has been added."""
    return shifted.bits_as(int32).to(int16)


@dataclass(frozen=True)
class RoundExtremes(Routine):
    """Rounds a block whose squares float32 cannot sum.

    If a term is not finite, neither is the scale, and the levels only mark the infinities with their signs.
    """

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        first, block, length = arguments
        values, levels, squares = k.pointer(first, float32), k.pointer(block, int16), k.variable(k.constant(0, float64))
        for at in k.loop(length):
            squares.value += (value := values[at].to(float64)) * value
        # A subnormal scale is coarse, so it is rounded up before anything is divided by it.
        scale = (k.function("sqrt", squares.value) / _ROW_NORM + _LEAST_FLOAT).to(float32)
        for at in k.loop(length):
            value = values[at].to(float64)
            level = k.select(k.abs(value) < math.inf, value / scale.to(float64), k.min(k.max(value, -1), 1))
            levels[at] = k.rounded("roundeven", level).to(int16)
        (levels + length).of(float32)[0] = scale


@dataclass(frozen=True)
class RoundRows(Kernel):
    """An item is a row. It computes the element-wise nodes before it, so their floats never reach memory."""

    source: loops.Expr
    """Depends on the counters ROW and COLUMN."""
    rows: Dim
    blocks: int
    block: int
    destination: View

    @property
    def items(self) -> Dim:
        return self.rows

    @property
    def cost(self) -> Dim:
        return self.rows * self.blocks * (40 + self.block * (loops.weight(self.source) + 8) // 16)

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        block, lanes = self.block, k.target.lanes(float32)
        lanes *= next((count for count in (4, 2) if block % (count * lanes) == 0), 1)
        values = k.stack(float32, dims.ceildiv(block, lanes) * lanes)
        for row in k.loop(begin, end):
            for number in k.loop(self.blocks):
                squares, bits = k.variable(k.constant(0, float32, lanes)), k.variable(k.constant(0, int32, lanes))
                for at, mask in k.vector_loop(block, lanes):
                    vector = loops.evaluate(
                        k, self.source, {ROW: row, COLUMN: number * block + at}, COLUMN, lanes, mask
                    )
                    if mask is not None:
                        vector = k.select(mask, vector, 0)
                    values.store(vector, at)
                    squares.value = k.multiply_add(vector, vector, squares.value)
                    bits.value |= vector.bits_as(int32)
                position = k.size(self.destination.offset) + (row * self.blocks + number) * (block + 2)
                self._round(k, values, squares.value, bits.value, k.buffer(self.destination.buffer) + position)

    def _round(self, k: Emitter, values: Pointer, squares: Reg, bits: Reg, levels: Pointer) -> None:
        block, lanes, (least, most) = self.block, squares.lanes, _SAFE_SQUARES
        total = k.reduce(Reg.__add__, squares)
        scale = k.function("sqrt", total) * (1 / _ROW_NORM)
        factor, whole = 1 / k.max(scale, 1e-30), block // lanes * lanes
        for at in k.loop(0, whole, lanes):
            levels.store(_levels(k.multiply_add(values.load(at, lanes), factor, ROUNDER)), at)
        if whole < block:
            rest = _levels(k.multiply_add(values.load(whole, lanes), factor, ROUNDER))
            levels.store(rest.shuffle(range(block - whole)), whole)
        (levels + block).of(float32)[0] = scale
        with k.when(~((total > least) & (total < most))), k.when(k.any((bits << 1).ne(0))):
            k.call(RoundExtremes(), values, levels, block)


@dataclass(frozen=True)
class AddInfinities(Routine):
    """Adds each infinite term to a row's sums singly, so that those of opposite signs give NaN."""

    words: int
    width: int

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        entry, table_stride, runs, steps, panel, first_sum = arguments
        sums = k.pointer(first_sum, float32)
        for run in k.loop(runs):
            row = k.pointer(k.pointer(entry, int64)[run * table_stride], int16)
            weights = k.pointer(panel, int16) + run * steps * (2 * self.width)
            for first in k.loop(0, steps, self.words + 1):
                scale = row.of(float32)[first + self.words]
                for term in k.loop(2 * first, 2 * (first + k.select(scale.eq(math.inf), self.words, 0))):
                    with k.when(row[term].ne(0)):
                        for column in k.loop(self.width):
                            weight = weights[2 * (term // 2 * self.width + column) + term % 2]
                            sums[column] += row[term].to(float32) * scale * weight.to(float32)


@dataclass(frozen=True)
class ScaledTile(Tile):
    """Sums each block as integers in registers, and then adds that, scaled, to floats in memory."""

    format: ScaledShorts

    @property
    def arithmetic(self) -> tuple[str, int]:
        return "int16", 2

    @property
    def roundings(self) -> int:
        return 0  # One for each block, which is nothing beside the rounding of the operands.

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        table, table_stride, runs, steps, _, _, panel, sums_address, sums_stride, ahead, ahead_stride = arguments
        integers, words, lanes = (
            Tile(Shorts(), self.height, self.vectors, self.lanes),
            self.format.block // 2,
            self.lanes,
        )
        totals = [k.pointer(sums_address, float32) + sums_stride * row for row in range(self.height)]
        columns, addresses = range(0, self.width, lanes), k.pointer(table, int64)
        for total in totals:
            for at in columns:
                total.store(k.constant(0, float32, lanes), at)
        weights, prefetched = k.variable(panel), k.variable(ahead)
        for run in k.loop(runs):
            rows = self.rows_at(addresses + run * table_stride, steps)
            for first in k.loop(0, steps, words + 1):
                sums = Sums(k, integers.format, [[k.constant(0, int32, lanes)] * self.vectors] * self.height)
                integers.add_steps(k, sums, rows, first, first + words, weights, prefetched, ahead_stride)
                scales = [k.pointer(weights.value, float32).load(at, lanes) for at in columns]
                for row, total, dots in zip(rows, totals, sums.rows):
                    row_scale = row.of(float32)[first + words]
                    for at, dot, scale in zip(columns, dots, scales):
                        total.store(k.multiply_add(dot.value.to(float32) * scale, row_scale, total.load(at, lanes)), at)
                weights.value += self.step_bytes
                prefetched.value += ahead_stride
        # A scale that is not finite reaches every column.
        with k.when(~(k.abs(sum((total[0] for total in totals[1:]), totals[0][0])) < math.inf)):
            for number in k.loop(self.height):
                left = addresses + number, table_stride, runs, steps
                k.call(AddInfinities(words, self.width), *left, panel, totals[0] + sums_stride * number)


def lower(site: Site) -> None:
    input, block = site.node["input"], site.node["block"]
    *leading, terms = input.shape
    source = row_expression(site.fuser, input)
    site.plan.launch(RoundRows(source, dims.product(leading), terms // block, block, site.destination()))
