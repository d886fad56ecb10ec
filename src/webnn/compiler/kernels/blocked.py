"""Lowers `matmul_n_bits`: weights that are quantised in blocks stay so until they reach a register.

A step of a panel is one block: its 32-bit words as they came, then the scales, then perhaps the zero points.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Emitter, Index, Pointer, Reg, Routine, Variable
from webnn.compiler.isa import Target
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.formats import ROUNDER, Format, dot_bytes, dot_shorts, narrowest_format
from webnn.compiler.kernels.product import ROW, Item, Prepacked, Product, Rows, counters
from webnn.compiler.kernels.site import Site, Stacked, known_stack, unflatten
from webnn.compiler.kernels.tile import Sums, Tile
from webnn.ir import Array, DataType, Dim, Node, dims
from webnn.ir.types import float32, int8, int16, int32, int64, uint8
from webnn.runtime.memory import CACHE_LINE

_INT8_LEVEL = 4
_LARGEST_BLOCK = 1024  # A tile unrolls one.
_GROUP = 32  # Rows are quantised in groups of at most this many, each followed by its scale and its sum.
_TRAILER_BYTES = 8


def declines(node: Node) -> str | None:
    if not isinstance(node["a"].shape[-1], int):
        return "the length of the sum is not fixed"
    if node["block_size"] > _LARGEST_BLOCK:
        return f"a block has over {_LARGEST_BLOCK} weights"
    weights = [known_stack(node[name]) for name in ("b", "scales", "zero_points") if node[name] is not None]
    if not all(each and each.stack.size for each in weights):
        return "the weights, scales or zero points are empty or not constant"
    if len({(len(each.stack), each.position) for each in weights if each}) > 1:
        return "the weights, scales and zero points are not picked from their stacks alike"
    return None


@dataclass(frozen=True)
class BlockTile(Tile):
    bits: int
    block: int
    parameter_type: DataType
    has_zero_points: bool
    in_bytes: bool
    """Whether the rows come from `QuantizeRows`, or are plain float32."""

    @property
    def words(self) -> int:
        return self.block * self.bits // 32

    @property
    def step_bytes(self) -> int:
        return self.width * (4 * self.words + self.parameter_type.itemsize * (2 if self.has_zero_points else 1))

    @property
    def group(self) -> int:
        return min(self.block, _GROUP)

    @property
    def row_bytes(self) -> int:
        return self.block + self.block // self.group * _TRAILER_BYTES if self.in_bytes else 4 * self.block

    @property
    def products(self) -> int:
        return self.block // 3 if self.in_bytes else self.block

    @property
    def roundings(self) -> int:
        return self.block // self.group if self.in_bytes else self.block

    @property
    def arithmetic(self) -> tuple[str, int]:
        return "int8" if self.in_bytes else "float32", self.block

    def rows_at(self, addresses: Pointer, steps: Reg) -> list[Pointer]:
        rows = super().rows_at(addresses, steps)
        return [rows[0], rows[0] + steps * self.row_bytes] if self.in_bytes and self.height == 1 else rows

    def step(self, k: Emitter, sums: Sums, rows: list[Pointer], weights: Pointer) -> None:
        words = weights.of(int32)
        parameters = (words + self.words * self.width).of(self.parameter_type)
        if not self.in_bytes:
            self._add_floats(k, sums.rows, [row.of(float32) for row in rows], words, parameters)
            return
        for group in k.loop(self.block // self.group) if self.block > self.group else [0]:
            starts = [(row.of(uint8) + group * (self.group + _TRAILER_BYTES)).of(int32) for row in rows]
            first_word = words + group * (self.group * self.bits // 32 * self.width)
            self._add_bytes(k, sums.rows * (len(rows) // self.height), starts, first_word, parameters)

    @property
    def unpacked(self) -> BlockTile:
        """The tile for a panel that `Unpack` has written."""
        return replace(self, bits=8, parameter_type=float32)

    def levels(self, packed: Reg, part: int) -> Reg:
        """The weights that lie in one part of each byte."""
        return packed >> part * self.bits & 0x01010101 * ((1 << self.bits) - 1)

    def _vectors(self, first: Pointer) -> list[Reg]:
        return [first.load(at, self.lanes) for at in range(0, self.width, self.lanes)]

    def _add_floats(
        self, k: Emitter, sums: list[list[Variable]], rows: list[Pointer], words: Pointer, parameters: Pointer
    ) -> None:
        per_word, middle = 32 // self.bits, 1 << self.bits - 1
        scales = [scale.to(float32) for scale in self._vectors(parameters)]
        zeros = [k.constant(middle, float32)] * self.vectors
        if self.has_zero_points:
            zeros = [zero.to(float32) for zero in self._vectors(parameters + self.width)]
        for word in k.loop(self.words):
            packed = self._vectors(words + word * self.width)
            for term in range(per_word):
                levels = [(vector >> term * self.bits & (1 << self.bits) - 1).to(float32) for vector in packed]
                weights = [(level - zero) * scale for level, zero, scale in zip(levels, zeros, scales)]
                for row, totals in zip(rows, sums):
                    factor = (row + word * per_word)[term]
                    for total, weight in zip(totals, weights):
                        total.value = k.multiply_add(factor, weight, total.value)

    def _add_bytes(
        self, k: Emitter, sums: list[list[Variable]], rows: list[Pointer], words: Pointer, parameters: Pointer
    ) -> None:
        per_byte, trailer = 8 // self.bits, self.group // 4

        def start(row: Pointer) -> Reg:
            """The default zero point is taken off beforehand: the trailer holds its product with the row's sum."""
            return (k.constant(0, int32) if self.has_zero_points else row[trailer + 1]).spread(self.lanes)

        # Without an instruction for it, products are summed as int16, which holds a group of 4-bit ones.
        is_direct = k.target.byte_dot is not None
        dots = [[start(row) if is_direct else k.constant(0, int16, 2 * self.lanes)] * self.vectors for row in rows]
        for word in range(trailer // per_byte):
            packed = self._vectors(words + word * self.width)
            for part in range(per_byte):
                levels = [self.levels(vector, part) for vector in packed]
                for number, row in enumerate(rows):
                    factors = row[word * per_byte + part].spread(self.lanes)
                    dots[number] = [dot_bytes(k, level, factors, dot) for level, dot in zip(levels, dots[number])]
        scales = [scale.to(float32) for scale in self._vectors(parameters)]
        for row, totals, row_dots in zip(rows, sums, dots):
            if not is_direct:
                ones, first = k.constant(1, int16, 2 * self.lanes), start(row)
                row_dots = [dot_shorts(k, dot, ones, first) for dot in row_dots]
            exact = [dot.to(float32) for dot in row_dots]
            if self.has_zero_points:
                zeros, negated_sum = self._vectors(parameters + self.width), row[trailer + 1].to(float32)
                exact = [k.fma(zero.to(float32), negated_sum, dot) for zero, dot in zip(zeros, exact)]
            row_scale = row.of(float32)[trailer]
            for total, dot, scale in zip(totals, exact, scales):
                total.value = k.multiply_add(dot, scale * row_scale, total.value)


@dataclass(frozen=True)
class Unpack(Routine):
    """Gives each weight of a panel a byte of its own, and makes the scales and zero points float32."""

    tile: BlockTile

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        panel, room, steps = arguments
        tile, wide, per_byte = self.tile, self.tile.unpacked, 8 // self.tile.bits
        for step in k.loop(steps):
            source = k.pointer(panel + step * tile.step_bytes, int32)
            destination = k.pointer(room + step * wide.step_bytes, int32)
            for word in k.loop(tile.words):
                for at in range(0, tile.width, tile.lanes):
                    packed = source.load(word * tile.width + at, tile.lanes)
                    for part in range(per_byte):
                        destination.store(tile.levels(packed, part), (word * per_byte + part) * tile.width + at)
            parameters = (source + tile.words * tile.width).of(tile.parameter_type)
            for at in range(0, tile.width * (2 if tile.has_zero_points else 1), tile.lanes):
                numbers = parameters.load(at, tile.lanes).to(float32)
                (destination + wide.words * tile.width).of(float32).store(numbers, at)


@dataclass(frozen=True)
class QuantizeRows(Kernel):
    """Rounds each group of a row to int8, in the order in which `BlockTile` unpacks the weights.

    A lone row waits for memory anyway, so what its rounding lost follows as a second row, and comes for free.
    """

    method = "quantizing the input"

    source: Buffer
    offset: Dim
    """Of a row; depends on the counter ROW."""
    rows: Dim
    destination: Buffer
    groups: int
    group: int
    per_byte: int
    sum_factor: int

    @property
    def items(self) -> Dim:
        return self.rows

    @property
    def cost(self) -> Dim:
        return self.rows * self.groups * 20

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        size, span = self.group, 4 * self.per_byte
        order = [
            start + byte * self.per_byte + part
            for start in range(0, size, span)
            for part in range(self.per_byte)
            for byte in range(4)
        ]

        def quantize(values: Reg, number: Reg) -> Reg:
            """Writes a record, and gives what rounding lost."""
            # As integers, magnitudes order as they do as floats, with NaN on top.
            peak = k.reduce(k.max, values.bits_as(int32) & 0x7FFFFFFF).bits_as(float32)
            scale, shifted = peak * (1 / 127), k.fma(values, k.select(peak > 1e-36, 127 / peak, 0), ROUNDER)
            levels = shifted.bits_as(int32) - k.constant(ROUNDER, float32).bits_as(int32)
            record = k.buffer(self.destination) + number * (size + _TRAILER_BYTES)
            record.store(levels.to(int8).shuffle(order))
            (record + size).of(float32)[0] = scale
            (record + size).of(int32)[1] = k.reduce(Reg.__add__, levels) * self.sum_factor
            return k.fma(ROUNDER - shifted, scale, values)

        for row in k.loop(begin, end):
            source = k.buffer(self.source) + k.size(self.offset, {ROW: row})
            for group in k.loop(self.groups):
                remainder = quantize(source.load(group * size, size), row * self.groups + group)
                with k.when(k.index(k.size(self.rows)).eq(1)):
                    quantize(remainder, self.groups + group)


@dataclass(frozen=True, kw_only=True)
class RoundedProduct(Product):
    """Multiplies rows from `QuantizeRows`. No byte stands for an infinity, so such a row is done again in floats."""

    tile: BlockTile
    floats: BlockTile
    source: Buffer
    offset: Dim
    """Of a row before rounding; depends on the counter ROW."""

    @property
    def scratch_bytes(self) -> Dim:
        return self._room + self.steps * self.tile.unpacked.step_bytes

    @property
    def _room(self) -> Dim:
        """Where the unpacked panel lies in the scratch."""
        return dims.ceildiv(super().scratch_bytes, CACHE_LINE) * CACHE_LINE

    def multiply(self, k: KernelEmitter, item: Item) -> None:
        """Unpacks the panel once for all its tiles, unless one tile holds every row."""
        for is_direct in k.branches(self.tile.bits == 8 or k.size(self.rows) <= self.tile.height):
            if is_direct:
                super().multiply(k, item)
                continue
            room = k.scratch + k.size(self._room)
            k.call(Unpack(self.tile), item.panel, room, k.size(self.steps))
            Product.multiply(replace(self, tile=self.tile.unpacked), k, item._replace(panel=room))

    def finish(self, k: KernelEmitter, item: Item, top: Reg, height: Index, sums: Pointer) -> None:
        for row in k.loop(height):
            own = sums + row * self.tile.width
            with k.when(~(k.abs(own[0]) < math.inf)):  # A scale that is not finite reaches every column.
                table = k.stack(int64, 1)
                table[0] = (k.buffer(self.source) + k.size(self.offset, {ROW: top + row})).address
                panel = self.right.panel(k, item.batch, item.number, k.scratch)
                self.floats.run(k, 1, [1], table, 0, 1, k.size(self.steps), panel, own, 0, panel, 0)
        super().finish(k, item, top, height, sums)


def _stacked(node: Node, name: str) -> Stacked:
    stacked = known_stack(node[name])
    assert stacked
    return stacked


def _parameters(node: Node) -> Array:
    """[scales or zero points, matrix, column, block]"""
    scales, bits = _stacked(node, "scales").stack, node["bits"]
    if node["zero_points"] is None:
        return scales[None]
    zero_points = _stacked(node, "zero_points").stack
    if zero_points.dtype == np.uint8:
        unpacked = zero_points[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
        zero_points = unpacked.reshape(*scales.shape[:2], -1)[..., : scales.shape[2]]
    return np.stack([scales.astype(np.float32), zero_points.astype(np.float32)])


def _tile(target: Target, node: Node, parameters: Array) -> BlockTile:
    bits, lanes = node["bits"], target.lanes(float32)
    if bits == 8:  # Such weights fit only unsigned bytes, and their pairs would saturate.
        has_instruction = target.byte_dot is not None and target.byte_dot_type is uint8
    else:
        has_instruction = target.byte_dot is not None or target.byte_pairs is not None
    in_bytes = node["accuracy_level"] == _INT8_LEVEL and has_instruction
    height, vectors = target.registers // 4, target.registers // 16 + 1
    if in_bytes:  # A dot product that also adds takes longer, so more must be in flight.
        height, vectors = 6 if target.byte_dot else target.registers // 8 + 2, 2
    stored = narrowest_format(parameters).stored
    return BlockTile(
        Format(),
        height,
        vectors,
        lanes,
        bits=bits,
        block=node["block_size"],
        parameter_type=stored,
        has_zero_points=len(parameters) > 1,
        in_bytes=in_bytes,
    )


def _packed(site: Site, tile: BlockTile, parameters: Array) -> Prepacked:
    stack, position = _stacked(site.node, "b")
    count, columns, blocks, _ = stack.shape
    panels, whole = dims.ceildiv(columns, tile.width), columns // tile.width

    def fill_matrix(steps: Array, levels: Array, numbers: Array) -> None:
        split = 4 * tile.words * tile.width
        words = np.ascontiguousarray(levels).view(np.uint32)
        for source, part in (
            (words, steps[..., :split].view(np.uint32)),
            (numbers, steps[..., split:].view(tile.parameter_type.numpy)),
        ):
            by_column = part.reshape(panels, blocks, -1, tile.width).transpose(0, 3, 1, 2)
            by_column[:whole] = source[: whole * tile.width].reshape(whole, *by_column.shape[1:])
            by_column[whole:, : columns % tile.width] = source[whole * tile.width :]

    def fill(room: Array) -> None:
        for matrix in zip(room.reshape(count, panels, blocks, tile.step_bytes), stack, np.moveaxis(parameters, 0, 3)):
            fill_matrix(*matrix)

    panel_size = blocks * tile.step_bytes
    return Prepacked(site.plan.packed(uint8, count * panels * panel_size, fill), panel_size, position * panels)


def _rounded(site: Site, tile: BlockTile, source: Buffer, offset: Dim, rows: Dim, blocks: int) -> Buffer:
    plan, a = site.plan, site.node["a"]
    if (key := (a, (tile.block, tile.bits, tile.has_zero_points))) not in site.copies:
        site.copies[key] = plan.allocate(int8, (rows + 1) * blocks * tile.row_bytes)
        kernel = QuantizeRows(
            source=source,
            offset=offset,
            rows=rows,
            destination=site.copies[key],
            groups=blocks * tile.block // tile.group,
            group=tile.group,
            per_byte=8 // tile.bits,
            sum_factor=-1 if tile.has_zero_points else -(1 << tile.bits - 1),
        )
        plan.launch(kernel)
    return site.copies[key]


def lower(site: Site) -> None:
    site.plan.launch(product(site))


def product(site: Site) -> Product:
    plan, node = site.plan, site.node
    (columns, blocks, _), leading = node["b"].shape, node["a"].shape[:-1]
    rows = dims.product(leading)
    _, row, column = counters(1, rows, columns)
    parameters = _parameters(node)
    tile = _tile(plan.target, node, parameters)
    if node["accuracy_level"] == _INT8_LEVEL and not tile.in_bytes:
        plan.decline(node, "integer kernel", "the instruction set has no dot product for these bytes")
    view = site.rows(node["a"])
    kernel: Callable[..., Product] = Product
    if tile.in_bytes:
        offset = view.at([*unflatten(row, leading), 0])
        rounded = _rounded(site, tile, view.buffer, offset, rows, blocks)
        left = Rows(rounded, row * blocks * tile.row_bytes, 1, blocks, rows)
        kernel = partial(RoundedProduct, floats=replace(tile, in_bytes=False), source=view.buffer, offset=offset)
    else:
        left = Rows.over(leading, lambda index, line: Rows(view.buffer, view.at([*index, 0]), 1, blocks, line))
    right, epilogue = _packed(site, tile, parameters), site.epilogue(row, column)
    return kernel(
        tile=tile,
        batches=1,
        rows=rows,
        columns=columns,
        left=left,
        right=right,
        epilogue=epilogue,
        target=plan.target,
        threads=plan.threads,
    )
