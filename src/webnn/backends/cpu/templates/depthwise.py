"""Convolution in which each channel has a filter of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from webnn.backends.cpu.buffers import Buffer, View
from webnn.backends.cpu.dsl import Index, Pointer, Reg
from webnn.backends.cpu.kernel import Kernel, KernelEmitter
from webnn.backends.cpu.templates.site import COLUMN, Epilogue, Site, unflatten
from webnn.ir import Dim, Shape, dims
from webnn.ir.types import float32, uint64

_LINE, _X, _TAP = map(dims.counter_name, ("line", "x", "tap"))
_MOST_UNROLLED_TAPS = 9
_STRIPS_AN_ITEM = 32
_LONGEST_EPILOGUE = 20


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Computes strips of neighbouring outputs, which share their loads. An item is a few strips of one line."""

    input: View
    filter: Buffer
    """[*window, channel]"""
    zeros: Buffer
    """Stands in for the padding, and is as long as a strip's reach."""
    output_shape: Shape
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[tuple[Dim, Dim], ...]
    strip: int
    lanes: int
    epilogue: Epilogue
    ring: int = 0
    """If not 0, the input's buffer holds only this many lines of an image, each at its number modulo that."""

    @property
    def reach_down(self) -> int:
        return _reach(1, 1, self.window[0], self.dilations[0])

    @property
    def pieces(self) -> Dim:
        return dims.ceildiv(self.output_shape[-2], _STRIPS_AN_ITEM * self.strip)

    @property
    def items(self) -> Dim:
        return dims.product(self.output_shape[:-2]) * self.pieces

    @property
    def cost(self) -> Dim:
        vectors = dims.product(self.output_shape[:-1]) * dims.ceildiv(self.output_shape[-1], self.lanes)
        return vectors * (math.prod(self.window) + self.epilogue.weight)

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return "float32", dims.product(self.output_shape) * math.prod(self.window)

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        width, pieces = k.size(self.output_shape[-2]), k.size(self.pieces)
        for item in k.loop(begin, end):
            line, first = item // pieces, item % pieces * (_STRIPS_AN_ITEM * self.strip)
            last = k.min(first + _STRIPS_AN_ITEM * self.strip, width)
            for fits in k.branches(width >= self.strip):
                strip = self.strip if fits else 1
                for left in k.loop(first, last, strip):
                    # The last strip of a line overlaps the one before, so that none reaches past the end.
                    self._strip(k, line, k.min(left, width - strip), strip)

    def _strip(self, k: KernelEmitter, line: Reg, left: Reg, strip: int) -> None:
        channels, rows, taps = k.size(self.output_shape[-1]), math.prod(self.window[:-1]), self.window[-1]
        for channel, mask in k.vector_loop(channels, self.lanes):
            sums = [k.variable(k.constant(0, float32, self.lanes)) for _ in range(strip)]
            tap_rows: Iterable[Index] = range(rows) if rows * taps <= _MOST_UNROLLED_TAPS else k.loop(rows)
            for tap_row in tap_rows:
                weights = k.buffer(self.filter) + channel + tap_row * taps * channels
                pixels = self._pixels(k, {_LINE: line, _X: left, _TAP: tap_row}, strip, channel, mask)
                for tap in range(taps):
                    weight = weights.load(tap * channels, self.lanes, mask)
                    for number, total in enumerate(sums):
                        pixel = pixels(number * self.strides[-1] + tap * self.dilations[-1])
                        total.value = k.fma(pixel, weight, total.value)
            for number, total in enumerate(sums):
                self.epilogue.finish(k, {_LINE: line, _X: left + number, COLUMN: channel}, total.value, mask)

    def _pixels(
        self, k: KernelEmitter, bound: dict[str, Index], strip: int, channel: Index, mask: Reg | None
    ) -> Callable[[int], Reg]:
        """Loads the pixels of one row of a strip's windows, by their distance from the first."""
        sample, *place = unflatten(dims.named(_LINE), self.output_shape[:-2])
        taps = unflatten(dims.counter(_TAP, math.prod(self.window[:-1])), self.window[:-1])
        options = zip([*place, dims.named(_X)], self.strides, [*taps, 0], self.dilations, self.padding)
        *outer, x = (at * stride + tap * dilation - before for at, stride, tap, dilation, (before, _) in options)

        def unless_outside(position: Dim, size: Dim, pointer: Pointer) -> Pointer:
            is_inside = k.index(k.size(position, bound)).to(uint64) < k.index(k.size(size)).to(uint64)
            return k.select_pointer(is_inside, pointer, k.buffer(self.zeros))

        line = [0, dims.maximum(outer[0], 0) % self.ring] if self.ring else [sample, *outer]
        row = k.buffer(self.input.buffer) + k.size(self.input.at([*line, x, 0]), bound)
        for position, size in zip(outer, self.input.shape[1:]):
            row = unless_outside(position, size, row)
        (before, after), step = self.padding[-1], k.size(self.input.strides[-2])
        farthest = _reach(strip, self.strides[-1], self.window[-1], self.dilations[-1]) - 1

        @cache
        def pixel(distance: int) -> Reg:
            if dims.at_most(before, distance) and dims.at_most(after, farthest - distance):
                return (row + channel).load(distance * step, self.lanes, mask)
            return unless_outside(x + distance, self.input.shape[-2], row + distance * step).load(
                channel, self.lanes, mask
            )

        return pixel


def _reach(strip: int, stride: int, taps: int, dilation: int) -> int:
    return (strip - 1) * stride + (taps - 1) * dilation + 1


def _best_strip(width: Dim, longest: int) -> int:
    if not isinstance(width, int):
        return max(longest * 3 // 4, 1)
    return min(range(1, min(longest, width) + 1), key=lambda strip: dims.ceildiv(width, strip) * (strip + 1))


def lower(site: Site) -> None:
    plan, node = site.plan, site.node
    shape, (channels, _, *window) = node.output.shape, node["filter"].shape
    input = site.rows(node["input"])
    input = input if input.strides[-2] == channels or input.shape[-2] == 1 else site.fuser.dense(node["input"])
    input = replace(input, strides=(*input.strides[:-2], channels, 1))
    weights = site.transposed(node["filter"], [*range(2, len(shape)), 1, 0])
    row = dims.counter(_LINE, dims.product(shape[:-2])) * shape[-2] + dims.counter(_X, shape[-2])
    epilogue = site.epilogue(row, dims.counter(COLUMN, channels))
    strip = _best_strip(shape[-2], plan.target.registers // (8 if epilogue.weight > _LONGEST_EPILOGUE else 4))
    strides, dilations = node["strides"], node["dilations"]
    zeros = plan.packed(float32, _reach(strip, strides[-1], window[-1], dilations[-1]) * channels, lambda room: None)
    geometry = shape, tuple(window), strides, dilations, node["padding"]
    plan.launch(Depthwise(input, weights, zeros, *geometry, strip, plan.target.lanes(float32), epilogue))
