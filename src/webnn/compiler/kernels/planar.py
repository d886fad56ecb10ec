"""Convolution with too few features to fill a vector, as in a network's last layer. Vectors run along the pixels."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Pointer, Reg
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.site import COLUMN, Epilogue, Site, typical_extent, unflatten
from webnn.ir import Dim, Shape, dims
from webnn.ir.types import float32

_LINE, _FEATURE, _ROW = map(dims.counter_name, ("line", "feature", "row"))
_MOST_VECTORS = 8
_TERMS_A_SUM = 256  # Longer sums are added in parts, which keeps their rounding error small.


@dataclass(frozen=True)
class Planar(Kernel):
    """An item is a strip of one line, for all features."""

    method = "planar"

    input: View
    filter: Buffer
    """[channel, *window, feature]"""
    filter_shape: tuple[int, ...]
    dilations: tuple[int, ...]
    output_shape: Shape
    vectors: int
    lanes: int
    epilogue: Epilogue

    @property
    def strips(self) -> Dim:
        return dims.ceildiv(self.output_shape[-1], self.vectors * self.lanes)

    @property
    def items(self) -> Dim:
        return dims.product(_lines(self.output_shape)) * self.strips

    @property
    def cost(self) -> Dim:
        return self.items * self.vectors * (math.prod(self.filter_shape) + self.filter_shape[0] * self.epilogue.weight)

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return "float32", dims.product(self.output_shape) * math.prod(self.filter_shape[1:])

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        features, strip = self.filter_shape[0], self.vectors * self.lanes
        strips, totals = k.size(self.strips), k.stack(float32, features * strip)
        for item in k.loop(begin, end):
            line, left = item // strips, item % strips * strip
            count = k.min(k.size(self.output_shape[-1]) - left, strip)
            for at in k.loop(0, features * strip, self.lanes):
                totals.store(k.constant(0, float32, self.lanes), at)
            for is_whole in k.branches(True if self.output_shape[-1] % strip == 0 else count.eq(strip)):
                self._accumulate(k, line, left, None if is_whole else count, totals)
            for feature in k.loop(features):
                for at in k.loop(0, count, self.lanes):
                    place = {_LINE: line, _FEATURE: feature, COLUMN: left + at}
                    value = totals.load(feature * strip + at, self.lanes)
                    self.epilogue.finish(k, place, value, k.lanes_below(count - at, self.lanes))

    def _accumulate(self, k: KernelEmitter, line: Reg, left: Reg, count: Reg | None, totals: Pointer) -> None:
        """Adds a strip's products to `totals`, which is [feature, pixel]. `count` is its width, unless it is whole."""
        (features, *leading, taps), lanes = self.filter_shape, self.lanes
        rows, rows_a_sum = math.prod(leading), max(_TERMS_A_SUM // taps, 1)
        sample, *place = unflatten(dims.named(_LINE), _lines(self.output_shape))
        channel, *outer_taps = unflatten(dims.counter(_ROW, rows), tuple(leading))
        outer = [at + tap * dilation for at, tap, dilation in zip(place, outer_taps, self.dilations)]
        offset = self.input.at([sample, channel, *outer, 0])
        starts = range(0, self.vectors * lanes, lanes)
        masks = [None if count is None else k.lanes_below(count - at, lanes) for at in starts]

        for first_row in k.loop(0, rows, rows_a_sum):
            for first_tap in k.loop(0, taps, _TERMS_A_SUM):
                sums = [[k.variable(k.constant(0, float32, lanes)) for _ in starts] for _ in range(features)]
                for row in k.loop(first_row, k.min(first_row + rows_a_sum, rows)):
                    source = k.buffer(self.input.buffer) + k.size(offset, {_LINE: line, _ROW: row}) + left
                    for tap in k.loop(first_tap, k.min(first_tap + _TERMS_A_SUM, taps)):
                        shifted = source + tap * self.dilations[-1]
                        pixels = [shifted.load(at, lanes, mask) for at, mask in zip(starts, masks)]
                        for feature, vectors in enumerate(sums):
                            weight = (k.buffer(self.filter) + (row * taps + tap) * features)[feature]
                            for pixel, total in zip(pixels, vectors):
                                total.value = k.multiply_add(pixel, weight, total.value)
                for number, total in enumerate(itertools.chain(*sums)):
                    totals.store(totals.load(number * lanes, lanes) + total.value, number * lanes)


def _lines(shape: Shape) -> Shape:
    return (shape[0], *shape[2:-1])


def lower(site: Site) -> None:
    plan, node = site.plan, site.node
    shape, filter, lanes = node.output.shape, node["filter"], site.plan.target.lanes(float32)
    needed = dims.ceildiv(typical_extent(shape[-1]), lanes)
    most = min((plan.target.registers - 2) // (filter.shape[0] + 1), _MOST_VECTORS)
    input, weights = site.rows(node["input"]), site.transposed(filter, [*range(1, filter.rank), 0])
    sample, *place = unflatten(dims.counter(_LINE, dims.product(_lines(shape))), _lines(shape))
    row = dims.flatten([sample, dims.counter(_FEATURE, shape[1]), *place], shape[:-1])
    kernel = Planar(
        input=input,
        filter=weights,
        filter_shape=filter.shape,
        dilations=node["dilations"],
        output_shape=shape,
        vectors=dims.ceildiv(needed, dims.ceildiv(needed, most)),
        lanes=lanes,
        epilogue=site.epilogue(row, dims.counter(COLUMN, shape[-1])),
    )
    plan.launch(kernel)
