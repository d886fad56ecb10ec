"""Lowers `gather_blocks`. It reads the panels of a matmul, so that a table which serves both is held once."""

from __future__ import annotations

from dataclasses import dataclass

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Pointer, Reg
from webnn.compiler.kernel import IndexSite, Kernel, KernelEmitter
from webnn.compiler.kernels.block_panels import panels_of_blocks
from webnn.compiler.kernels.block_tile import BlockTile, quads_of
from webnn.compiler.kernels.product import Prepacked
from webnn.compiler.kernels.site import Site
from webnn.compiler.kernels.tile import Tile
from webnn.ir import Dim
from webnn.ir.types import float32, uint8
from webnn.ops.indexing import IndexRule

_CYCLES_A_TERM = 4


@dataclass(frozen=True)
class GatherBlocks(Kernel):
    """An item is one index. Its row is a column of a panel."""

    tile: Tile
    table: Prepacked
    steps: int
    rows: int
    indices: View
    count: Dim
    destination: Buffer
    offset: Dim
    site: IndexSite

    @property
    def terms(self) -> int:
        """In a step."""
        return self.tile.arithmetic[1]

    @property
    def items(self) -> Dim:
        return self.count

    @property
    def cost(self) -> Dim:
        return self.count * self.steps * self.terms * _CYCLES_A_TERM

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        tile = self.tile
        for item in k.loop(begin, end):
            index = k.index(k.buffer(self.indices.buffer)[k.size(self.indices.offset) + item])
            is_inside = (index >= 0) & (index < self.rows)
            with k.when(~is_inside):
                k.report_bad_index(self.site, index, self.rows)
            row = k.select(is_inside, index, 0)
            panel, column = self.table.panel(k, 0, row // tile.width, k.scratch).of(uint8), row % tile.width
            for step in k.loop(self.steps):
                source = panel + step * tile.step_bytes
                results = k.buffer(self.destination) + k.size(self.offset) + (item * self.steps + step) * self.terms
                if isinstance(tile, BlockTile):
                    _dequantize(tile, source, column, results)
                else:
                    results[0] = source.of(tile.format.stored)[column].to(float32)


def _dequantize(tile: BlockTile, step: Pointer, column: Reg, results: Pointer) -> None:
    layout, block = tile.layout, tile.block(step, 0, column, 1)
    for number, (first, *_) in enumerate(quads_of(layout.levels)):  # GGUF's quads are neighbours.
        group = first // layout.group
        weights = (block.quad(number).bits_as(uint8).to(float32) - layout.levels.zero) * block.scale(group)
        if layout.minimum_sign:
            weights += block.minimum(group) * float(layout.minimum_sign)
        results.store(weights, first)


def lower(site: Site) -> None:
    node, result = site.node, site.destination()
    tile, table, steps = panels_of_blocks(site, node["input"])
    kernel = GatherBlocks(
        tile=tile,
        table=table,
        steps=steps,
        rows=node["input"].shape[0],
        indices=site.fuser.dense(node["indices"]),
        count=node["indices"].type.size,
        destination=result.buffer,
        offset=result.offset,
        site=IndexSite(str(node), IndexRule.STRICT),
    )
    site.plan.launch(kernel)
