"""Convolution whose outputs each read few channels: a depthwise one, one of narrow groups, or a network's first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

import numpy as np

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Index, Pointer, Reg, Variable
from webnn.compiler.isa import Target
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.site import COLUMN, Epilogue, Results, Site, element, known_array, typical_extent, unflatten
from webnn.ir import Dim, Shape, dims
from webnn.ir.types import float32, uint64
from webnn.runtime.memory import CACHE_LINE

_PLANE, _Y, _X = map(dims.counter_name, ("plane", "y", "x"))
_STRIPS_AN_ITEM = 32
_USUAL_STRIP = 7
_ITEMS_A_THREAD = 4
_LEAST_PAIRED_HEIGHT = 32  # With few pairs of lines, threads get uneven shares, and not the lines that they wrote.


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Computes strips of neighbouring outputs, which share their loads. An item is a few strips, side by side.

    A signal counts as an image of one line, and the images in a batch or a volume are planes.
    """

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
    lines: int
    """How tall a strip is."""
    lanes: int
    epilogue: Epilogue
    group_channels: int
    group_features: int
    groups_a_vector: int
    """If 1, a vector's lanes all read the same channel, and the input may have any layout."""
    unrolls: bool
    """Whether the rows of the window are written out. If not, a strip is one line tall."""
    is_finite: bool
    """Whether every weight is known to be, so that padding adds nothing."""
    threads: Dim
    ring: int = 0
    """If not 0, the input's buffer holds only this many lines of an image, each at its number modulo that."""

    @property
    def reach_down(self) -> int:
        return _reach(self.lines, self.strides[-2], self.window[-2], self.dilations[-2])

    @property
    def bands(self) -> Dim:
        """The rows of strips in a plane."""
        return dims.ceildiv(self.output_shape[-3], self.lines)

    def into_ring(self, ring: Buffer, lines: int) -> Depthwise:
        """The same for images, but each line goes to the place in `ring` that is its number modulo `lines`."""
        _, height, width, features = self.output_shape
        pixel = dims.counter(_Y, height) % lines * width + dims.counter(_X, width)
        offset = pixel * features + dims.counter(COLUMN, features)
        return replace(self, epilogue=replace(self.epilogue, buffer=ring, offset=offset), threads=1)

    @property
    def pieces(self) -> Dim:
        return dims.ceildiv(self.output_shape[-2], _STRIPS_AN_ITEM * self.strip)

    @property
    def places(self) -> Dim:
        return dims.product(self.output_shape[:-3]) * self.bands * self.pieces

    @property
    def step(self) -> int:
        """How many features lie between one vector of results and the next."""
        each = self.groups_a_vector * self.group_features
        return self.lanes if each == self.output_shape[-1] else min(each, self.lanes)

    @property
    def shares(self) -> Dim:
        """Of the features. Threads divide those too, if a small image has too few places for them."""
        if self.threads == 1:
            return 1
        wanted = dims.ceildiv(_ITEMS_A_THREAD * self.threads, dims.maximum(self.places, 1))
        return dims.minimum(wanted, dims.ceildiv(self.output_shape[-1], self.step))

    @property
    def items(self) -> Dim:
        return self.shares * self.places

    @property
    def cost(self) -> Dim:
        vectors = dims.product(self.output_shape[:-1]) * dims.ceildiv(self.output_shape[-1], self.lanes)
        return vectors * (math.prod(self.window) * self.group_channels + self.epilogue.weight)

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return "float32", dims.product(self.output_shape) * math.prod(self.window) * self.group_channels

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        width, bands, pieces = (k.size(size) for size in (self.output_shape[-2], self.bands, self.pieces))
        places = k.size(self.places)
        for item in k.loop(begin, end):
            share, place = (0, item) if self.shares == 1 else (item // places, item % places)
            band, first = place // pieces, place % pieces * (_STRIPS_AN_ITEM * self.strip)
            last = k.min(first + _STRIPS_AN_ITEM * self.strip, width)
            for fits in k.branches(width >= self.strip):
                strip = self.strip if fits else 1
                for left in k.loop(first, last, strip):
                    # The last strip of a line overlaps the one before, so that none reaches past the end.
                    corner = {_PLANE: band // bands, _Y: band % bands * self.lines, _X: k.min(left, width - strip)}
                    for feature, mask in self._vectors(k, share):
                        _Strip(k, self, {**corner, COLUMN: feature}, strip, mask).emit()

    def _vectors(self, k: KernelEmitter, share: Index) -> Iterator[tuple[Index, Reg | None]]:
        """The first feature and the mask of each vector of results in a share."""
        features, step, shares = dims.evaluate(self.output_shape[-1], {}), self.step, k.size(self.shares)
        first, end = (number * dims.ceildiv(features, step) // shares * step for number in (share, share + 1))
        whole = features // step * step
        if whole:
            mask = None if step == self.lanes else k.lanes_below(step, self.lanes)
            yield from ((feature, mask) for feature in k.loop(first, k.min(end, whole), step))
        if whole < features:
            with k.when(end > whole):
                yield whole, k.lanes_below(features - whole, self.lanes)


class _Strip:
    """One vector of features for each output of a strip."""

    def __init__(
        self, k: KernelEmitter, kernel: Depthwise, corner: Mapping[str, Index], length: int, mask: Reg | None
    ) -> None:
        self.k, self.kernel, self.corner, self.length, self.mask = k, kernel, corner, length, mask
        zero = k.constant(0, float32, kernel.lanes)
        self.sums = [[k.variable(zero) for _ in range(length)] for _ in range(kernel.lines)]
        self.weights: dict[Index, Reg] = {}

    def emit(self) -> None:
        k, kernel, corner = self.k, self.kernel, self.corner
        if kernel.epilogue.is_heavy:  # Its stores come too far apart for their misses to overlap.
            for line, number in itertools.product(range(kernel.lines), range(self.length)):
                kernel.epilogue.claim(k, {**corner, _Y: corner[_Y] + line, _X: corner[_X] + number}, 1)
        if kernel.unrolls:
            readers: dict[tuple[Index, ...], list[tuple[list[Variable], Index]]] = {}
            for line, sums in enumerate(self.sums):
                for number in range(math.prod(kernel.window[:-1])):
                    readers.setdefault(self._distances(line, number), []).append((sums, number))
            for distances in sorted(readers):
                self._add_row(*self._row(distances), readers[distances])
        else:
            for counter in k.loop(math.prod(kernel.window[:-1])):
                row, is_inside = self._row(self._distances(0, counter))
                with k.when(is_inside | int(not kernel.is_finite)):
                    self._add_row(row, is_inside, [(self.sums[0], counter)])
        self._finish()

    def _distances(self, line: int, window_row: Index) -> tuple[Index, ...]:
        """How far a row of a line's windows lies from the strip's first, along each axis but the last."""
        window, strides, dilations = self.kernel.window[:-1], self.kernel.strides, self.kernel.dilations
        *deep, down = (
            window_row // math.prod(window[axis + 1 :]) % taps * dilations[axis] for axis, taps in enumerate(window)
        )
        return *deep, down + line * strides[-2]

    def _row(self, distances: Sequence[Index]) -> tuple[Pointer, Reg]:
        """The leftmost pixel that the strip reads in a line of the input, and whether that line is no padding."""
        k, kernel, input = self.k, self.kernel, self.kernel.input
        sample, *deep = (k.size(at, self.corner) for at in unflatten(dims.named(_PLANE), kernel.output_shape[:-3]))
        options = zip([*deep, self.corner[_Y]], distances, kernel.strides, kernel.padding)
        outer = [k.index(at * stride + distance - k.size(before)) for at, distance, stride, (before, _) in options]
        is_inside = reduce(and_, map(self._is_inside, outer, input.shape[1:]))
        line = [0, k.max(outer[0], 0) % kernel.ring] if kernel.ring else [sample, *outer]
        return k.select_pointer(is_inside, element(k, input, *line, self._left), k.buffer(kernel.zeros)), is_inside

    @property
    def _left(self) -> Index:
        return self.corner[_X] * self.kernel.strides[-1] - self.k.size(self.kernel.padding[-1][0])

    @property
    def _first_channel(self) -> Index:
        return self.corner[COLUMN] // self.kernel.group_features * self.kernel.group_channels

    def _is_inside(self, position: Index, size: Dim) -> Reg:
        return self.k.index(position).to(uint64) < self.k.index(self.k.size(size)).to(uint64)

    def _pixel(self, row: Pointer, distance: int) -> Pointer:
        k, kernel = self.k, self.kernel
        pixel, (before, after) = row + distance * k.size(kernel.input.strides[-2]), kernel.padding[-1]
        farthest = _reach(self.length, kernel.strides[-1], kernel.window[-1], kernel.dilations[-1]) - 1
        if dims.at_most(before, distance) and dims.at_most(after, farthest - distance):
            return pixel
        is_inside = self._is_inside(self._left + distance, kernel.input.shape[-2])
        return k.select_pointer(is_inside, pixel, k.buffer(kernel.zeros))

    def _add_row(self, row: Pointer, is_inside: Reg, readers: Sequence[tuple[list[Variable], Index]]) -> None:
        """Each reader is a line's sums, and the row of the window that they take. Weights stay while pixels pass."""
        k, kernel, taps = self.k, self.kernel, self.kernel.window[-1]
        at_once, spreads = _taps_at_once(k.target, taps), kernel.groups_a_vector == 1
        members: Iterable[Index] = k.loop(kernel.group_channels) if spreads else range(kernel.group_channels)
        for member in members:
            start = row
            if spreads:
                start += (self._first_channel + member) * k.select(is_inside, k.size(kernel.input.strides[-1]), 0)
                self._prefetch_below(start)
            for first in range(0, taps, at_once):
                uses: dict[int, list[tuple[Variable, Reg]]] = {}
                for (sums, window_row), tap in itertools.product(readers, range(first, min(first + at_once, taps))):
                    weight = self._weight((window_row * taps + tap) * kernel.group_channels + member)
                    for number, total in enumerate(sums):
                        distance = number * kernel.strides[-1] + tap * kernel.dilations[-1]
                        uses.setdefault(distance, []).append((total, weight))
                for distance in sorted(uses):
                    inputs = self._inputs(self._pixel(start, distance), member)
                    for total, weight in uses[distance]:
                        total.value = k.multiply_add(inputs, weight, total.value)

    def _prefetch_below(self, start: Pointer) -> None:
        """A network's image is in no near cache, and the processor does not follow so many short runs."""
        k, kernel = self.k, self.kernel
        if kernel.group_features == kernel.output_shape[-1]:
            *_, line, pixel, _ = kernel.input.strides
            below = start + k.size(line * kernel.strides[-2])
            for at in range(0, dims.evaluate(self.length * kernel.strides[-1] * pixel, {}), CACHE_LINE // 4):
                below.prefetch(at, level=2)

    def _weight(self, term: Index) -> Reg:
        kernel = self.kernel
        if term not in self.weights:
            weights = self.k.buffer(kernel.filter) + self.corner[COLUMN]
            self.weights[term] = weights.load(term * self.k.size(kernel.output_shape[-1]), kernel.lanes, self.mask)
        return self.weights[term]

    def _inputs(self, pixel: Pointer, member: Index) -> Reg:
        """In each lane of a vector of results, the channel that is number `member` in that lane's group."""
        k, kernel, lanes = self.k, self.kernel, self.kernel.lanes
        if isinstance(member, Reg):  # It has one group, and `pixel` points at that channel.
            return pixel[0].spread(lanes)
        if kernel.group_channels == kernel.group_features == 1:
            return pixel.load(self.corner[COLUMN], lanes, self.mask)
        first = pixel + self._first_channel
        count = kernel.groups_a_vector * kernel.group_channels
        low, *high = (
            first.load(at, lanes, k.lanes_below(count - at, lanes) if count - at < lanes else None)
            for at in range(0, count, lanes)
        )
        groups = [min(lane // kernel.group_features, kernel.groups_a_vector - 1) for lane in range(lanes)]
        return low.shuffle([group * kernel.group_channels + member for group in groups], *high)

    def _finish(self) -> None:
        k, kernel, corner, length = self.k, self.kernel, self.corner, self.length
        epilogue, lanes, height = kernel.epilogue, kernel.lanes, kernel.output_shape[-3]
        if epilogue.is_heavy:
            kept = k.stack(float32, kernel.lines * length * lanes)
            for number, total in enumerate(itertools.chain(*self.sums)):
                kept.store(total.value, number * lanes)
            for counter in k.loop(k.min(k.size(height) - corner[_Y], kernel.lines)):
                results = Results(kept + counter * length * lanes, lanes, lanes)
                epilogue.finish_along(k, {**corner, _Y: corner[_Y] + counter}, _X, length, length, results, self.mask)
            return
        for line, sums in enumerate(self.sums):
            y = k.index(corner[_Y] + line)
            with k.when(line == 0 or height % kernel.lines == 0 or y < k.size(height)):
                for number, total in enumerate(sums):
                    epilogue.finish(k, {**corner, _Y: y, _X: corner[_X] + number}, total.value, self.mask)


def _reach(strip: int, stride: int, taps: int, dilation: int) -> int:
    return (strip - 1) * stride + (taps - 1) * dilation + 1


def _taps_at_once(target: Target, taps: int) -> int:
    """Their weights leave over half of the registers to the sums."""
    return dims.ceildiv(taps, dims.ceildiv(taps, target.registers // 2 - 1))


def _best_strip(width: Dim, longest: int) -> int:
    if not isinstance(width, int):
        return min(longest, max(_USUAL_STRIP, typical_extent(width) // 8))
    return min(range(1, min(longest, width) + 1), key=lambda strip: dims.ceildiv(width, strip) * (strip + 1))


def kernel(site: Site, groups_a_vector: int) -> Depthwise:
    plan, node, target = site.plan, site.node, site.plan.target
    shape, (features, group_channels, *window) = node.output.shape, node["filter"].shape
    channels = node["groups"] * group_channels
    input = site.fuser.view(node["input"])
    if node["groups"] > 1 or input.strides[-2] != 1:
        input = site.rows(node["input"])
        input = input if input.strides[-2] == channels or input.shape[-2] == 1 else site.fuser.dense(node["input"])
        input = replace(input, strides=(*input.strides[:-2], channels, 1))
    weights = site.transposed(node["filter"], [*range(2, len(shape)), 1, 0])
    strides, dilations, padding = node["strides"], node["dilations"], node["padding"]
    if len(window) == 1:
        shape, window = (shape[0], 1, *shape[1:]), [1, *window]
        strides, dilations, padding = (1, *strides), (1, *dilations), ((0, 0), *padding)
        input = replace(input, shape=(shape[0], 1, *input.shape[1:]), strides=(input.strides[0], 0, *input.strides[1:]))
    plane = dims.counter(_PLANE, dims.product(shape[:-3]))
    row = (plane * shape[-3] + dims.counter(_Y, shape[-3])) * shape[-2] + dims.counter(_X, shape[-2])

    unrolls = math.prod(window) * group_channels <= target.tuning.most_unrolled_taps and groups_a_vector > 1
    shares_rows = (
        unrolls
        and window[-2] > strides[-2]
        and dilations[-2] == 1
        and typical_extent(shape[-3]) >= _LEAST_PAIRED_HEIGHT
    )
    weights_a_line = _taps_at_once(target, window[-1])
    lines = 2 if shares_rows and 2 * (_USUAL_STRIP + weights_a_line) < target.registers else 1
    strip = _best_strip(shape[-2], min((target.registers - 1) // lines - weights_a_line, 2 * _USUAL_STRIP))
    zeros = plan.packed(float32, _reach(strip, strides[-1], window[-1], dilations[-1]) * channels, lambda room: None)
    array = known_array(node["filter"])
    return Depthwise(
        input=input,
        filter=weights,
        zeros=zeros,
        output_shape=shape,
        window=tuple(window),
        strides=strides,
        dilations=dilations,
        padding=padding,
        strip=strip,
        lines=lines,
        lanes=target.lanes(float32),
        epilogue=site.epilogue(row, dims.counter(COLUMN, features)),
        group_channels=group_channels,
        group_features=features // node["groups"],
        groups_a_vector=groups_a_vector,
        unrolls=unrolls,
        threads=plan.threads,
        is_finite=array is not None and bool(np.isfinite(array).all()),
    )
