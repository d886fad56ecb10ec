"""Convolution in which each channel has a filter of its own."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from webnn.backends.cpu.buffers import Buffer, View
from webnn.backends.cpu.dsl import Index, Pointer, Reg
from webnn.backends.cpu.kernel import Kernel, KernelEmitter
from webnn.backends.cpu.templates.site import COLUMN, Epilogue, Site, unflatten
from webnn.ir import Dim, Shape, dims
from webnn.ir.types import float32

_LINE, _X, _TAP = "line#", "x#", "tap#"
_MOST_UNROLLED_TAPS = 25


@dataclass(frozen=True)
class Depthwise(Kernel):
    """An item is a strip of neighbouring outputs, which share their loads. Taps in the padding read from `zeros`."""

    input: View
    filter: Buffer
    """[*window, channel]"""
    zeros: Buffer
    output_shape: Shape
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[Dim, ...]
    strip: int
    lanes: int
    epilogue: Epilogue

    @property
    def items(self) -> Dim:
        return dims.product(self.output_shape[:-2]) * dims.ceildiv(self.output_shape[-2], self.strip)

    @property
    def cost(self) -> Dim:
        vectors = self.items * self.strip * dims.ceildiv(self.output_shape[-1], self.lanes)
        return vectors * (math.prod(self.window) + self.epilogue.weight)

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return "float32", dims.product(self.output_shape) * math.prod(self.window)

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        width, channels = (k.size(size) for size in self.output_shape[-2:])
        strips = k.size(dims.ceildiv(self.output_shape[-2], self.strip))
        *outer_window, taps = self.window
        for item in k.loop(begin, end):
            line, left = item // strips, item % strips * self.strip
            for channel, mask in k.vector_loop(channels, self.lanes):
                sums = [k.variable(k.constant(0, float32, self.lanes)) for _ in range(self.strip)]
                rows = math.prod(outer_window)
                tap_rows: Iterable[Index] = range(rows) if rows * taps <= _MOST_UNROLLED_TAPS else k.loop(rows)
                for tap_row in tap_rows:
                    weights = k.buffer(self.filter) + tap_row * taps * channels + channel
                    loaded: dict[int, Reg] = {}
                    for tap in range(taps):
                        weight = weights.load(tap * channels, self.lanes, mask)
                        for number, total in enumerate(sums):
                            reach = number * self.strides[-1] + tap * self.dilations[-1]
                            if reach not in loaded:
                                source = self._source(k, {_LINE: line, _X: left, _TAP: tap_row}, reach)
                                loaded[reach] = source.load(channel, self.lanes, mask)
                            total.value = k.fma(loaded[reach], weight, total.value)
                for number, total in enumerate(sums):
                    with k.when(self.output_shape[-2] % self.strip == 0 or left + number < width):
                        self.epilogue.finish(k, {_LINE: line, _X: left + number, COLUMN: channel}, total.value, mask)

    def _source(self, k: KernelEmitter, bound: dict[str, Index], reach: int) -> Pointer:
        sample, *place = unflatten(dims.named(_LINE), self.output_shape[:-2])
        taps = unflatten(dims.counter(_TAP, math.prod(self.window[:-1])), self.window[:-1])
        reaches = [*(tap * dilation for tap, dilation in zip(taps, self.dilations)), reach]
        options = zip([*place, dims.named(_X)], self.strides, reaches, self.padding)
        positions = [at * stride + extra - before for at, stride, extra, before in options]
        source = k.buffer(self.input.buffer) + k.size(self.input.at([sample, *positions, 0]), bound)
        for at, size in zip(positions, self.input.shape[1:]):
            position = k.index(k.size(at, bound))
            source = k.select_pointer((position >= 0) & (position < k.size(size)), source, k.buffer(self.zeros))
        return source


def _strip(width: Dim, choices: Sequence[int]) -> int:
    if not isinstance(width, int):
        return choices[len(choices) // 2]
    return min(choices, key=lambda strip: -(-width // strip) * (strip + 1))


def lower(site: Site) -> None:
    plan, node = site.plan, site.node
    shape, filter = node.output.shape, node["filter"]
    input, weights = site.rows(node["input"]), site.transposed(filter, [*range(2, filter.rank), 1, 0])
    row = dims.counter(_LINE, dims.product(shape[:-2])) * shape[-2] + dims.counter(_X, shape[-2])
    epilogue = site.epilogue(row, dims.counter(COLUMN, shape[-1]))
    longest = plan.target.registers // (8 if epilogue.is_heavy else 4)
    kernel = Depthwise(
        input,
        weights,
        plan.constant(np.zeros(filter.shape[0], np.float32)),
        shape,
        filter.shape[2:],
        node["strides"],
        node["dilations"],
        tuple(before for before, _ in node["padding"]),
        _strip(shape[-2], range(1, longest + 1)),
        plan.target.lanes(float32),
        epilogue,
    )
    plan.launch(kernel)
