"""Convolution in which each channel has a filter of its own, or whose groups are narrower than a vector."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.site import COLUMN, Epilogue, Site, unflatten
from webnn.ir import Dim, Shape, dims
from webnn.ir.types import float32, uint64

_LINE, _X, _TAP = map(dims.counter_name, ("line", "x", "tap"))
_STRIPS_AN_ITEM = 32


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Computes strips of neighbouring outputs, which share their loads. An item is a few strips of one line."""

    input: View
    filter: Buffer
    """[*window, channel in the group, feature]"""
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
    group_channels: int
    group_features: int
    groups_a_vector: int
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
        return vectors * (math.prod(self.window) * self.group_channels + self.epilogue.weight)

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return "float32", dims.product(self.output_shape) * math.prod(self.window) * self.group_channels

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

    def _vectors(self, k: KernelEmitter) -> Iterator[tuple[Index, Reg | None]]:
        """The first feature and the mask of each vector of results."""
        features, each = k.size(self.output_shape[-1]), self.groups_a_vector * self.group_features
        if each == self.lanes:
            yield from k.vector_loop(features, self.lanes)
        else:
            yield from ((feature, k.lanes_below(each, self.lanes)) for feature in k.loop(0, features, each))

    def _inputs(self, pixel: Pointer, feature: Index, mask: Reg | None, member: int) -> Reg:
        """In each lane of a vector of results, the channel that is number `member` in that lane's group."""
        if self.group_channels == self.group_features == 1:
            return pixel.load(feature, self.lanes, mask)
        k, count = pixel.k, self.groups_a_vector * self.group_channels
        first = pixel + feature // self.group_features * self.group_channels
        low, *high = (
            first.load(at, self.lanes, k.lanes_below(count - at, self.lanes) if count - at < self.lanes else None)
            for at in range(0, count, self.lanes)
        )
        groups = [min(lane // self.group_features, self.groups_a_vector - 1) for lane in range(self.lanes)]
        return low.shuffle([group * self.group_channels + member for group in groups], *high)

    def _strip(self, k: KernelEmitter, line: Reg, left: Reg, strip: int) -> None:
        features, rows, taps = k.size(self.output_shape[-1]), math.prod(self.window[:-1]), self.window[-1]
        terms = taps * self.group_channels
        for feature, mask in self._vectors(k):
            sums = [k.variable(k.constant(0, float32, self.lanes)) for _ in range(strip)]
            unrolls = rows * terms <= k.target.tuning.most_unrolled_taps
            tap_rows: Iterable[Index] = range(rows) if unrolls else k.loop(rows)
            for tap_row in tap_rows:
                weights = k.buffer(self.filter) + feature + tap_row * terms * features
                pixels = self._pixels(k, {_LINE: line, _X: left, _TAP: tap_row}, strip, feature, mask)
                for member, tap in itertools.product(range(self.group_channels), range(taps)):
                    weight = weights.load((tap * self.group_channels + member) * features, self.lanes, mask)
                    for number, total in enumerate(sums):
                        pixel = pixels(number * self.strides[-1] + tap * self.dilations[-1], member)
                        total.value = k.multiply_add(pixel, weight, total.value)
            for number, total in enumerate(sums):
                self.epilogue.finish(k, {_LINE: line, _X: left + number, COLUMN: feature}, total.value, mask)

    def _pixels(
        self, k: KernelEmitter, bound: dict[str, Index], strip: int, feature: Index, mask: Reg | None
    ) -> Callable[[int, int], Reg]:
        """Loads one row of a strip's windows, by a pixel's distance from the first and a channel of the group."""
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
        def pixel(distance: int, member: int) -> Reg:
            address = row + distance * step
            if not (dims.at_most(before, distance) and dims.at_most(after, farthest - distance)):
                address = unless_outside(x + distance, self.input.shape[-2], address)
            return self._inputs(address, feature, mask, member)

        return pixel


def _reach(strip: int, stride: int, taps: int, dilation: int) -> int:
    return (strip - 1) * stride + (taps - 1) * dilation + 1


def _best_strip(width: Dim, longest: int) -> int:
    if not isinstance(width, int):
        return max(longest * 3 // 4, 1)
    return min(range(1, min(longest, width) + 1), key=lambda strip: dims.ceildiv(width, strip) * (strip + 1))


def kernel(site: Site, groups_a_vector: int) -> Depthwise:
    plan, node = site.plan, site.node
    shape, (features, group_channels, *window) = node.output.shape, node["filter"].shape
    channels = node["groups"] * group_channels
    input = site.rows(node["input"])
    input = input if input.strides[-2] == channels or input.shape[-2] == 1 else site.fuser.dense(node["input"])
    input = replace(input, strides=(*input.strides[:-2], channels, 1))
    weights = site.transposed(node["filter"], [*range(2, len(shape)), 1, 0])
    row = dims.counter(_LINE, dims.product(shape[:-2])) * shape[-2] + dims.counter(_X, shape[-2])
    epilogue = site.epilogue(row, dims.counter(COLUMN, features))
    is_heavy = epilogue.weight > plan.target.tuning.longest_epilogue
    strip = _best_strip(shape[-2], plan.target.registers // (8 if is_heavy else 4))
    strides, dilations = node["strides"], node["dilations"]
    zeros = plan.packed(float32, _reach(strip, strides[-1], window[-1], dilations[-1]) * channels, lambda room: None)
    return Depthwise(
        input=input,
        filter=weights,
        zeros=zeros,
        output_shape=shape,
        window=tuple(window),
        strides=strides,
        dilations=dilations,
        padding=node["padding"],
        strip=strip,
        lanes=plan.target.lanes(float32),
        epilogue=epilogue,
        group_channels=group_channels,
        group_features=features // node["groups"],
        groups_a_vector=groups_a_vector,
    )
