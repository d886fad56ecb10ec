"""Max pool of channels-first images, first down the columns and then along the lines, through a thread's scratch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

from webnn.compiler.buffers import View
from webnn.compiler.dsl import Pointer, Reg
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.site import COLUMN, Epilogue, Site, element
from webnn.compiler.loops.access import load_strided
from webnn.ir import Dim, Shape, dims
from webnn.ir.types import float32

_LINE = dims.counter_name("line")
_LINES_AN_ITEM = 8  # A load that straddles two stores is slow until they have reached the cache.


@dataclass(frozen=True)
class MaxPool(Kernel):
    """An item is a few lines of one channel. Every window holds a pixel."""

    input: View
    output_shape: Shape
    window: tuple[int, ...]
    strides: tuple[int, ...]
    corner: tuple[Dim, ...]
    """The padding above and on the left."""
    lanes: int
    epilogue: Epilogue

    @property
    def bands(self) -> Dim:
        return dims.ceildiv(self.output_shape[2], _LINES_AN_ITEM)

    @property
    def items(self) -> Dim:
        return dims.product(self.output_shape[:2]) * self.bands

    @property
    def cost(self) -> Dim:
        return dims.product(self.output_shape) * (self.window[0] * self.strides[1] + self.window[1]) // self.lanes

    @property
    def pitch(self) -> Dim:
        """Of a padded line in the scratch, with room for what a whole last vector reads."""
        return self.input.shape[3] + 2 * self.window[1] + self.lanes * self.strides[1]

    @property
    def scratch_bytes(self) -> Dim:
        return (_LINES_AN_ITEM * self.pitch + self.lanes) * float32.itemsize

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        peaks, pitch, bands = k.scratch.of(float32), k.size(self.pitch), k.size(self.bands)
        height = k.size(self.output_shape[2])
        with k.unless_prepared(0):
            for at in k.loop(0, _LINES_AN_ITEM * pitch, self.lanes):
                peaks.store(k.constant(-math.inf, float32, self.lanes), at)
        for item in k.loop(begin, end):
            plane, top = item // bands, item % bands * _LINES_AN_ITEM
            lines = k.min(height - top, _LINES_AN_ITEM)
            for line in k.loop(lines):
                self._pool_down(k, plane, top + line, peaks + line * pitch + k.size(self.corner[1]))
            for line in k.loop(lines):
                self._pool_across(k, peaks + line * pitch, plane * height + top + line)

    def _pool_down(self, k: KernelEmitter, plane: Reg, y: Reg, peaks: Pointer) -> None:
        """In place of a line of padding, it takes the nearest line of the image once more."""
        channels, height, width = (k.size(size) for size in self.input.shape[1:])
        first = y * self.strides[0] - k.size(self.corner[0])
        numbers = [k.min(k.max(first + tap, 0), height - 1) for tap in range(self.window[0])]
        lines = [element(k, self.input, plane // channels, plane % channels, number) for number in numbers]
        for x, mask in k.vector_loop(width, self.lanes):
            peak = reduce(k.max, [line.load(x, self.lanes, mask) for line in lines])
            peaks.store(peak if mask is None else k.select(mask, peak, -math.inf), x)

    def _pool_across(self, k: KernelEmitter, peaks: Pointer, line: Reg) -> None:
        stride = self.strides[1]
        for x, mask in k.vector_loop(k.size(self.output_shape[3]), self.lanes):
            taps = [load_strided(peaks + x * stride + tap, stride, self.lanes, None) for tap in range(self.window[1])]
            self.epilogue.finish(k, {_LINE: line, COLUMN: x}, reduce(k.max, taps), mask)


def lower(site: Site) -> None:
    node, shape = site.node, site.node.output.shape
    kernel = MaxPool(
        input=site.rows(node["input"]),
        output_shape=shape,
        window=node["window"],
        strides=node["strides"],
        corner=tuple(before for before, _ in node["padding"]),
        lanes=site.plan.target.lanes(float32),
        epilogue=site.epilogue(dims.counter(_LINE, dims.product(shape[:-1])), dims.counter(COLUMN, shape[-1])),
    )
    site.plan.launch(kernel)
