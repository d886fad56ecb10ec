"""3x3 convolution by Winograd's method: a patch of m x m outputs takes (m + 2)^2 products a channel, not 9 m^2.

Patch and filter are read as polynomials and evaluated at 0, at pairs of points +-p, and at infinity. There the sum over
channels is a plain matrix product. A block of patches goes through all three stages while it is in the cache.
The outputs of a patch that fails the check in `winograd_guard` are computed directly, by the same tile.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Emitter, Index, Pointer, Reg, Routine
from webnn.compiler.isa import Target
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.formats import Format
from webnn.compiler.kernels.product import BATCH, Prepacked, panel_vectors
from webnn.compiler.kernels.site import COLUMN, Epilogue, Results, Site, known_array, typical_extent
from webnn.compiler.kernels.tile import Tile, even_split
from webnn.compiler.kernels.winograd_guard import Energies, channel_gains
from webnn.compiler.loops.vectors import power_of_two
from webnn.ir import Array, Declined, Dim, Node, Shape, dims
from webnn.ir.types import float32, int64

_POINTS = {2: (1.0,), 4: (0.625, 1.5)}  # These round far less than the textbook's 1 and 2.
_SAMPLE, _Y, _X = map(dims.counter_name, ("sample", "y", "x"))
_TAPS = 9
_LEAST_CHANNELS = 16
_THREADS = 2  # The tile size changes the rounding, so the real count must have no say in it.
_SKEW = 16  # Floats between the matrices of different points, which would otherwise fight over cache sets.


class Patches(NamedTuple):
    size: int
    channel_gains: Array


def choose_patches(node: Node, target: Target, direct_cost: float) -> Patches | Declined:
    if isinstance(size := best_size(node, target, direct_cost), Declined):
        return size
    filter = known_array(node["filter"])
    assert filter is not None
    gains = [channel_gains(group) for group in np.split(filter, node["groups"])]
    usable = [each for each in gains if each is not None]
    if len(usable) < len(gains):
        return Declined("it would be less accurate with these weights")
    return Patches(size, np.concatenate(usable))


def best_size(node: Node, target: Target, direct_cost: float = 1) -> int | Declined:
    """The patch size that should be fastest, unless that is the direct method, whose products cost `direct_cost`."""
    (all_features, channels, *window), groups = node["filter"].shape, node["groups"]
    features = all_features // groups
    if not (window == [3, 3] and node["strides"] == node["dilations"] == (1, 1)):
        return Declined("it needs a 3x3 window without strides or dilations")
    if min(features, channels) < _LEAST_CHANNELS:
        return Declined(f"it has fewer than {_LEAST_CHANNELS} input or output channels{' a group' * (groups > 1)}")
    if known_array(node["filter"]) is None:
        return Declined("the filter is not constant")
    samples, *image, _ = node.output.shape
    samples = dims.evaluate(samples, dict.fromkeys(dims.names_in([samples]), 1))
    extents = list(map(typical_extent, image))
    lanes, bytes_a_cycle = target.lanes(float32), target.tuning.memory_bytes_a_cycle

    def cycles(size: int | None) -> float:
        points = (size + 2) ** 2 if size else _TAPS
        patches = max(samples * math.prod(dims.ceildiv(extent, size or 1) for extent in extents), 1)
        products = patches * points * channels * features / (2 * lanes * _THREADS) * (1 if size else direct_cost)
        transforms = patches * points * (channels + features) * 4 / (lanes * _THREADS) if size else 0
        return float(max(products, 4 * points * channels * features / bytes_a_cycle) + transforms)

    most_points = target.tuning.most_winograd_bytes / (4 * channels * all_features)
    sizes = [size for size in _POINTS if (size + 2) ** 2 <= most_points]
    if not sizes:
        return Declined("the transformed filter would be too large")
    return min([None, *sizes], key=cycles) or Declined("the direct method should be faster at this size")


def _combine(k: Emitter, weights: Sequence[float], terms: Sequence[Reg]) -> Reg:
    (weight, term), *rest = sorted(zip(weights, terms), key=lambda pair: pair[0] != 1)
    total = term if weight == 1 else term * weight
    for weight, term in rest:
        total = total + term if weight == 1 else total - term if weight == -1 else k.multiply_add(term, weight, total)
    return total


def _evaluate(k: Emitter, size: int, d: Sequence[Reg]) -> list[Reg]:
    def vanishing_at(points: Sequence[float], shift: int) -> Reg:
        coefficients = np.atleast_1d(np.poly(np.square(points)))[::-1]
        return _combine(k, coefficients.tolist(), d[shift::2])

    points = _POINTS[size]
    values = [vanishing_at(points, 0)]
    for point in points:
        others = [other for other in points if other != point]
        even, odd = vanishing_at(others, 2), vanishing_at(others, 1)
        values += [_combine(k, [1, point], [even, odd]), _combine(k, [1, -point], [even, odd])]
    return [*values, vanishing_at(points, 1)]


def _interpolate(k: Emitter, size: int, values: Sequence[Reg]) -> list[Reg]:
    at_zero, *paired, at_infinity = values
    halves = [[a + b for a, b in zip(paired[::2], paired[1::2])], [a - b for a, b in zip(paired[::2], paired[1::2])]]
    ends = {0: [at_zero], size - 1: [at_infinity]}
    return [
        _combine(k, [*(point**power for point in _POINTS[size]), 1], [*halves[power % 2], *ends.get(power, [])])
        for power in range(size)
    ]


def _filter_transform(size: int) -> Array:
    points = [0.0, *(signed for point in _POINTS[size] for signed in (point, -point))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    one_axis = np.array([*rows, [0, 0, 1]])
    return np.kron(one_axis, one_axis).astype(np.float32)


@dataclass(frozen=True)
class _TransformPatch(Routine):
    """Returns whether the patch passes the check."""

    size: int
    has_tail: bool

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        table, channels, destination, stride, squared_gains, output_rows, output_columns = arguments
        span, lanes = self.size + 2, k.target.lanes(float32)
        energies = Energies(k, span, lanes)
        for channel in k.loop(0, channels, lanes):
            mask = k.lanes_below(channels - channel, lanes) if self.has_tail else None
            columns = []
            for left in range(0, span, 2):
                pair = []
                for x in left, left + 1:
                    pixels = [k.pointer(k.pointer(table, int64)[y * span + x], float32) for y in range(span)]
                    pair.append([pixel.load(channel, lanes, mask) for pixel in pixels])
                energies.add(left, pair, k.pointer(squared_gains, float32).load(channel, lanes, mask))
                columns += [_evaluate(k, self.size, column) for column in pair]
            at = k.pointer(destination, float32) + channel
            for row in zip(*columns):
                for value in _evaluate(k, self.size, row):
                    at.store(value)
                    at = at + stride
        k.ret(energies.are_even(output_rows, output_columns))


class _Block:
    """A block's patches, in a thread's scratch: those that are transformed, and the outputs of all the others."""

    ROWS = 4 + _TAPS

    def __init__(self, start: Pointer, stride: int) -> None:
        self.stride = stride
        self.patch_count, self.output_count, self.patches = start, start + 1, start + 2
        self.places = {name: start + row * stride for row, name in enumerate((_SAMPLE, _Y, _X), 1)}
        self.windows = start + 4 * stride
        """[tap, output], as a tile's table."""


@dataclass(frozen=True)
class Winograd(Kernel):
    """An item is one block of patches times one panel of one group's filter."""

    method = "Winograd"

    size: int
    tile: Tile
    input: View
    zeros: Buffer
    padding: tuple[Dim, ...]
    filter: Buffer
    """[group, panel, point, channel, column]"""
    plain_filter: Prepacked
    squared_gains: Buffer
    output_shape: Shape
    groups: int
    epilogue: Epilogue
    most_patches: int
    blocks: Dim

    @property
    def points(self) -> int:
        return (self.size + 2) ** 2

    @property
    def channels(self) -> int:
        """Of one group, as are `features` and `panels`."""
        return dims.evaluate(self.input.shape[-1], {}) // self.groups

    @property
    def features(self) -> int:
        return dims.evaluate(self.output_shape[-1], {}) // self.groups

    @property
    def panels(self) -> Dim:
        return dims.ceildiv(self.features, self.tile.width)

    @property
    def items(self) -> Dim:
        return self.blocks * self.groups * self.panels

    @property
    def cost(self) -> Dim:
        vectors = self.groups * self.panels * self.tile.vectors
        return _patches(self.output_shape, self.size) * self.points * self.channels * vectors

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return "float32", _patches(self.output_shape, self.size) * self.points * self.channels * self.output_shape[-1]

    @property
    def _row_floats(self) -> int:
        return dims.ceildiv(self.channels, self.tile.lanes) * self.tile.lanes

    @property
    def _input_stride(self) -> int:
        return self.most_patches * self._row_floats + _SKEW

    @property
    def _sums_stride(self) -> int:
        return (self.most_patches + 1) * self.tile.width + _SKEW

    @property
    def _block_stride(self) -> int:
        return self.most_patches * self.size**2 + 1

    @property
    def _floats(self) -> int:
        return self.points * (self._input_stride + self._sums_stride)

    @property
    def scratch_bytes(self) -> Dim:
        return 4 * self._floats + 8 * _Block.ROWS * self._block_stride

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        patches = k.size(_patches(self.output_shape, self.size))
        blocks, panels = k.size(self.blocks), k.size(self.panels)
        inputs = k.scratch.of(float32)
        sums = inputs + self.points * self._input_stride
        block = _Block((inputs + self._floats).of(int64), self._block_stride)
        for item in k.loop(begin, end):
            number, panel = item // panels // self.groups, item % panels
            group: Index = 0 if self.groups == 1 else item // panels % self.groups
            with k.unless_prepared(item // panels):
                block.patch_count[0] = block.output_count[0] = 0
                for patch in k.loop(number * patches // blocks, (number + 1) * patches // blocks):
                    self._transform(k, patch, group, inputs, block)
            count = block.patch_count[0]
            self._multiply(k, inputs, count, group * panels + panel, sums)
            for position in k.loop(count):
                self._finish(k, block.patches[position], group, panel, sums + position * self.tile.width)
            self._convolve_directly(k, block, group, panel, sums)

    def _corner(self, k: KernelEmitter, patch: Reg) -> tuple[Reg, Reg, Reg]:
        down, across = (k.size(dims.ceildiv(extent, self.size)) for extent in self.output_shape[1:3])
        return patch // across // down, patch // across % down * self.size, patch % across * self.size

    def _transform(self, k: KernelEmitter, patch: Reg, group: Index, inputs: Pointer, block: _Block) -> None:
        span, lanes = self.size + 2, power_of_two(self.size + 2)
        table = k.stack(int64, self.points + lanes)
        sample, top, left = self._corner(k, patch)
        height, width = (k.size(extent) for extent in self.input.shape[1:3])
        offset = self.input.at([*map(dims.named, (_SAMPLE, _Y, _X)), 0]) * float32.itemsize
        first_channel = group * self.channels
        origin = (k.buffer(self.input.buffer) + first_channel).address
        x = k.vector(range(lanes), int64) + (left - k.size(self.padding[1]))
        is_between, across = (x >= 0) & (x < width), x * k.size(self.input.strides[2] * float32.itemsize)
        for row in k.loop(span):
            y = top + row - k.size(self.padding[0])
            pixels = across + (origin + k.size(offset, {_SAMPLE: sample, _Y: y, _X: 0}))
            is_inside = is_between & ((y >= 0) & (y < height))
            table.store(k.select(is_inside, pixels, k.buffer(self.zeros).address), row * span)
        routine = _TransformPatch(self.size, self.channels % self.tile.lanes != 0)
        rows = k.min(k.size(self.output_shape[1]) - top, self.size)
        columns = k.min(k.size(self.output_shape[2]) - left, self.size)
        count = block.patch_count[0]
        destination = inputs + count * self._row_floats, self._input_stride
        gains = k.buffer(self.squared_gains) + first_channel
        passes = k.call(routine, table, self.channels, *destination, gains, rows, columns)
        # With a branch, the next patch's stores need not wait for the verdict.
        with k.when(passes.ne(0)):
            block.patches[count], block.patch_count[0] = patch, count + 1
        with k.when(passes.eq(0)):
            first = block.output_count[0]
            block.output_count[0] = first + rows * columns
            for row in k.loop(rows):
                for across in k.loop(columns):
                    output = first + row * columns + across
                    for places, position in zip(block.places.values(), (sample, top + row, left + across)):
                        places[output] = position
                    for tap in k.loop(_TAPS):
                        address = table[(row + tap // 3) * span + across + tap % 3]
                        # Twice, since a tile may be one taller than its rows.
                        block.windows.store(address.spread(2), tap * block.stride + output)

    def _convolve_directly(self, k: KernelEmitter, block: _Block, group: Index, panel: Reg, sums: Pointer) -> None:
        tile, count = self.tile, block.output_count[0]
        tiles = (count + tile.height - 1) // tile.height
        weights = self.plain_filter.panel(k, group, panel, k.scratch)
        for number in k.loop(tiles):
            top, bottom = (even_split(k, count, tiles, part) for part in (number, number + 1))
            runs = block.windows + top, block.stride, _TAPS, self.channels
            tile.run(k, bottom - top, tile.heights_for(dims.named(_X)), *runs, weights, sums, tile.width, weights, 0)
            for output in k.loop(top, bottom):
                place = {name: places[output] for name, places in block.places.items()}
                for at, mask in panel_vectors(k, tile, self.features, panel, unroll=False):
                    value = sums.load((output - top) * tile.width + at, tile.lanes)
                    self.epilogue.finish(
                        k, {**place, COLUMN: group * self.features + panel * tile.width + at}, value, mask
                    )

    def _multiply(self, k: KernelEmitter, inputs: Pointer, count: Reg, panel: Reg, sums: Pointer) -> None:
        tile, table = self.tile, k.stack(int64, self.tile.height)
        matrix_floats = self.channels * tile.width
        tiles = (count + tile.height - 1) // tile.height
        ahead_stride = (tile.step_bytes - 1) // tiles + 1
        for point in k.loop(self.points):
            weights = k.buffer(self.filter) + (panel * self.points + point) * matrix_floats
            for number in k.loop(tiles):
                top, bottom = (even_split(k, count, tiles, part) for part in (number, number + 1))
                for row in range(tile.height):
                    table[row] = (
                        inputs + point * self._input_stride + k.min(top + row, count - 1) * self._row_floats
                    ).address
                results = sums + point * self._sums_stride + top * tile.width, tile.width
                prefetch = (weights + matrix_floats).address + number * self.channels * ahead_stride, ahead_stride
                heights = tile.heights_for(dims.named(_X))
                tile.run(k, bottom - top, heights, table, 0, 1, self.channels, weights, *results, *prefetch)

    def _finish(self, k: KernelEmitter, patch: Reg, group: Index, panel: Reg, sums: Pointer) -> None:
        size, span, lanes = self.size, self.size + 2, self.tile.lanes
        sample, top, left = self._corner(k, patch)
        height, width = (k.size(extent) for extent in self.output_shape[1:3])
        halfway, kept = k.stack(float32, size * span * lanes), k.stack(float32, size * lanes)
        for at, mask in panel_vectors(k, self.tile, self.features, panel, unroll=False):
            for x in k.loop(span):
                column = [
                    (sums + at + x * self._sums_stride).load(y * span * self._sums_stride, lanes) for y in range(span)
                ]
                for y, value in enumerate(_interpolate(k, size, column)):
                    (halfway + x * lanes).store(value, y * span * lanes)
            for row in k.loop(k.min(height - top, size)):
                values = [(halfway + row * span * lanes).load(number * lanes, lanes) for number in range(span)]
                feature = group * self.features + panel * self.tile.width + at
                first: dict[str, Index] = {_SAMPLE: sample, _Y: top + row, _X: left, COLUMN: feature}
                outputs = _interpolate(k, size, values)
                if self.epilogue.is_heavy:
                    for number, value in enumerate(outputs):
                        kept.store(value, number * lanes)
                    count = k.min(width - left, size)
                    self.epilogue.finish_along(k, first, _X, count, size, Results(kept, lanes, lanes), mask)
                    continue
                for number, value in enumerate(outputs):
                    with k.when(self.output_shape[2] % size == 0 or left + number < width):
                        self.epilogue.finish(k, {**first, _X: left + number}, value, mask)


def _patches(output_shape: Shape, size: int) -> Dim:
    samples, height, width, _ = output_shape
    return samples * dims.ceildiv(height, size) * dims.ceildiv(width, size)


def lower(site: Site, patches: Patches) -> None:
    plan, node, size = site.plan, site.node, patches.size
    array, shape = known_array(node["filter"]), node.output.shape
    assert array is not None
    groups, points = node["groups"], (size + 2) ** 2
    grouped = array.reshape(groups, -1, *array.shape[1:]).transpose(0, 3, 4, 2, 1)
    *_, channels, features = grouped.shape
    tile = Tile.choose(plan.target, Format(), _patches(shape, size), features, channels)
    panels = dims.ceildiv(features, tile.width)

    def fill(room: Array) -> None:
        places = itertools.product(grouped, range(0, features, tile.width))
        for panel, (filter, first) in zip(room.reshape(groups * panels, points, channels, -1), places):
            taps = filter[..., first : first + tile.width].astype(np.float32).reshape(_TAPS, -1)
            panel[..., : min(tile.width, features - first)] = (_filter_transform(size) @ taps).reshape(
                points, channels, -1
            )

    # A filter that stays in the cache needs few patches at a time; one that streams past needs many to pay for that.
    floats, cache_floats = groups * panels * points * channels * tile.width, plan.target.l2_bytes // 4
    fitting = cache_floats * 3 // 4 // (points * (channels + tile.width) * tile.height)
    most_patches = tile.height * (2 if floats < cache_floats * 0.6 else max(fitting, 3))
    blocks = dims.ceildiv(_patches(shape, size), most_patches)
    even = dims.minimum(dims.ceildiv(blocks, plan.threads) * plan.threads, _patches(shape, size))
    blocks = dims.choose(groups * panels % plan.threads + dims.low(blocks) // plan.threads, even, blocks)

    input = site.rows(node["input"])
    sample, y, x = map(dims.counter, (_SAMPLE, _Y, _X), shape)
    epilogue = site.epilogue((sample * shape[1] + y) * shape[2] + x, dims.counter(COLUMN, shape[-1]))
    kernel = Winograd(
        size=size,
        tile=tile,
        input=input,
        zeros=plan.constant(np.zeros(channels, np.float32)),
        padding=tuple(before for before, _ in node["padding"]),
        filter=plan.packed(float32, floats, fill),
        plain_filter=Prepacked.of(plan, tile, grouped, 0 if groups == 1 else dims.counter(BATCH, groups)),
        squared_gains=plan.constant(np.square(patches.channel_gains)),
        output_shape=shape,
        groups=groups,
        epilogue=epilogue,
        most_patches=most_patches,
        blocks=blocks,
    )
    plan.launch(kernel)
