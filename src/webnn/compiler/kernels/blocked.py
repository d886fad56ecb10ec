"""Lowers `matmul_n_bits` and `matmul_blocks`: quantised weights stay so until they reach a register."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from webnn import ops
from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.block_panels import panels_of_blocks, panels_of_n_bits
from webnn.compiler.kernels.block_tile import TRAILER_BYTES, BlockTile, RowSums, Unpack
from webnn.compiler.kernels.formats import ROUNDER
from webnn.compiler.kernels.product import ROW, Item, Product, Rows, counters
from webnn.compiler.kernels.site import Site, known_stack, unflatten
from webnn.compiler.kernels.widened import product_for
from webnn.ir import Dim, Node, dims
from webnn.ir.types import float32, int8, int32, int64
from webnn.runtime.memory import CACHE_LINE

_LARGEST_BLOCK = 1024  # A chain of a long sum is at least one.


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
class QuantizeGroups(Kernel):
    """Rounds each group of a row to int8, in the order in which `BlockTile` unpacks the weights."""

    method = "quantizing the input"

    source: Buffer
    offset: Dim
    """Of a row; depends on the counter ROW."""
    rows: Dim
    destination: Buffer
    groups: int
    order: tuple[int, ...]
    sums: RowSums
    refines_lone_row: bool
    """A lone row waits for memory anyway, so what its rounding lost can follow as a second row."""

    @property
    def items(self) -> Dim:
        return self.rows

    @property
    def cost(self) -> Dim:
        return self.rows * self.groups * 20

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        size = len(self.order)

        def quantize(values: Reg, number: Reg) -> Reg:
            """Writes a record, and gives what rounding lost."""
            # As integers, magnitudes order as they do as floats, with NaN on top.
            peak = k.reduce(k.max, values.bits_as(int32) & 0x7FFFFFFF).bits_as(float32)
            scale, shifted = peak * (1 / 127), k.fma(values, k.select(peak > 1e-36, 127 / peak, 0), ROUNDER)
            levels = shifted.bits_as(int32) - k.constant(ROUNDER, float32).bits_as(int32)
            total = k.reduce(Reg.__add__, levels) * self.sums.factor
            total = total.to(float32) if self.sums.as_float else total
            record = k.buffer(self.destination) + number * (size + TRAILER_BYTES)
            record.store(levels.to(int8).shuffle(self.order))
            (record + size).of(float32)[0] = scale
            (record + size).of(total.dtype)[1] = total * scale if self.sums.is_scaled else total
            return k.fma(ROUNDER - shifted, scale, values)

        for row in k.loop(begin, end):
            source = k.buffer(self.source) + k.size(self.offset, {ROW: row})
            for group in k.loop(self.groups):
                remainder = quantize(source.load(group * size, size), row * self.groups + group)
                if self.refines_lone_row:
                    with k.when(k.index(k.size(self.rows)).eq(1)):
                        quantize(remainder, self.groups + group)


@dataclass(frozen=True, kw_only=True)
class UnpackingProduct(Product):
    """Unpacks each panel once for all its tiles, unless the rows are few."""

    tile: BlockTile
    packed_tile: BlockTile
    packed_steps: int

    @property
    def cost(self) -> Dim:
        """A lone row takes as long as its weights take to arrive."""
        weight_bytes = self.panels * self.steps * self.tile.step_bytes
        return dims.maximum(super().cost, weight_bytes // self.target.tuning.weight_bytes_a_cycle)

    @property
    def scratch_bytes(self) -> Dim:
        return self._room + self.packed_steps * self.packed_tile.groups * self.packed_tile.unpacked.step_bytes

    @property
    def _room(self) -> Dim:
        """Where the unpacked panel lies in the scratch."""
        return dims.ceildiv(super().scratch_bytes, CACHE_LINE) * CACHE_LINE

    def unpack(self, k: KernelEmitter, panel: Pointer) -> Pointer:
        room = k.scratch + k.size(self._room)
        k.call(Unpack(self.packed_tile), panel, room, self.packed_steps)
        return room

    def multiply(self, k: KernelEmitter, item: Item) -> None:
        for is_direct in k.branches(self.tile.reads_packed(k.size(self.rows))):
            if is_direct:
                super().multiply(k, item)
                continue
            left = replace(self.left, steps=self.packed_steps * self.tile.groups)
            unpacked = replace(self, tile=self.tile.unpacked, left=left)
            Product.multiply(unpacked, k, item._replace(panel=self.unpack(k, item.panel)))


@dataclass(frozen=True, kw_only=True)
class RoundedProduct(UnpackingProduct):
    """Multiplies rows from `QuantizeGroups`. No byte stands for an infinity, so such a row is done again in floats."""

    source: Buffer
    offset: Dim
    """Of a row before rounding; depends on the counter ROW."""

    def finish(self, k: KernelEmitter, item: Item, top: Reg, height: Index, sums: Pointer) -> None:
        for row in k.loop(height):
            own = sums + row * self.tile.width
            with k.when(~(k.abs(own[0]) < math.inf)):  # A scale that is not finite reaches every column.
                self._multiply_floats(k, item, item.batch * k.size(self.rows) + top + row, own)
        super().finish(k, item, top, height, sums)

    def _multiply_floats(self, k: KernelEmitter, item: Item, row: Reg, sums: Pointer) -> None:
        table = k.stack(int64, 1)
        table[0] = (k.buffer(self.source) + k.size(self.offset, {ROW: row})).address
        tile, steps = self.packed_tile, self.packed_steps
        panel = self.right.panel(k, item.batch, item.number, k.scratch)
        if not tile.is_plain:
            tile, steps, panel = tile.unpacked, steps * tile.groups, self.unpack(k, panel)
        replace(tile, in_bytes=False).run(k, 1, [1], table, 0, 1, steps, panel, sums, 0, panel, 0)


def _rounded(site: Site, tile: BlockTile, source: Buffer, offset: Dim, rows: Dim, steps: int) -> Buffer:
    key = site.node["a"], (tile.order, tile.row_sums, tile.refines_lone_row)
    if key not in site.copies:
        site.copies[key] = site.plan.allocate(int8, (rows + 1) * steps * tile.row_bytes)
        kernel = QuantizeGroups(
            source=source,
            offset=offset,
            rows=rows,
            destination=site.copies[key],
            groups=steps * tile.groups,
            order=tile.order,
            sums=tile.row_sums,
            refines_lone_row=tile.refines_lone_row,
        )
        site.plan.launch(kernel)
    return site.copies[key]


def lower(site: Site) -> None:
    site.plan.launch(product(site))


def product(site: Site) -> Product:
    plan, node = site.plan, site.node
    columns, leading = node["b"].shape[0], node["a"].shape[:-1]
    rows = dims.product(leading)
    _, row, column = counters(1, rows, columns)
    is_n_bits = node.operator is ops.matmul_n_bits
    tile, right, steps = panels_of_n_bits(site) if is_n_bits else panels_of_blocks(site, node["b"])
    view = site.rows(node["a"])
    kernel: Callable[..., Product] = product_for(plan.target, tile)
    left = Rows.over(leading, lambda index, line: Rows(view.buffer, view.at([*index, 0]), 1, steps, line))
    if isinstance(tile, BlockTile) and tile.in_bytes:
        offset = view.at([*unflatten(row, leading), 0])
        rounded = _rounded(site, tile, view.buffer, offset, rows, steps)
        left = Rows(rounded, row * steps * tile.row_bytes, 1, steps, rows)
        kernel = partial(RoundedProduct, packed_tile=tile, packed_steps=steps, source=view.buffer, offset=offset)
    elif isinstance(tile, BlockTile):
        if node["accuracy_level"] == ops.INT8_LEVEL:
            plan.decline(node, "integer kernel", "the instruction set has no dot product for these bytes")
        if not tile.is_plain:
            kernel = partial(UnpackingProduct, packed_tile=tile, packed_steps=steps)
    return kernel(
        tile=tile,
        batches=1,
        rows=rows,
        columns=columns,
        left=left,
        right=right,
        epilogue=site.epilogue(row, column),
        target=plan.target,
        threads=plan.threads,
    )
