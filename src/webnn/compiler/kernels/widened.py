"""Products whose weights become float32 a panel at a time, where tiles are too low to do that as they go."""

from __future__ import annotations

from dataclasses import dataclass, replace

from webnn.compiler.dsl import Emitter, Reg, Routine
from webnn.compiler.isa import Target
from webnn.compiler.kernel import KernelEmitter
from webnn.compiler.kernels.formats import Format
from webnn.compiler.kernels.product import Item, Product
from webnn.compiler.kernels.tile import Tile
from webnn.ir import Dim, dims
from webnn.ir.types import float32, uint8
from webnn.runtime.memory import CACHE_LINE


def product_for(target: Target, tile: Tile) -> type[Product]:
    """For a tile that multiplies every term."""
    is_narrow = tile.arithmetic[0] == "float32" and tile.step_bytes < _float_bytes(tile)
    return WidenedProduct if is_narrow and target.tuning.widens_panels else Product


def _float_bytes(tile: Tile) -> int:
    """Of one step, once it is float32."""
    return tile.arithmetic[1] * tile.width * float32.itemsize


@dataclass(frozen=True)
class _Widen(Routine):
    tile: Tile

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        panel, room, steps = arguments
        for step in k.loop(steps):
            source = k.pointer(panel, uint8) + step * self.tile.step_bytes
            self.tile.widen(source, (k.pointer(room, uint8) + step * _float_bytes(self.tile)).of(float32))


@dataclass(frozen=True)
class WidenedProduct(Product):
    """Rows that one tile holds take the weights as they are stored."""

    @property
    def _room(self) -> Dim:
        """Where the float32 panel lies in the scratch."""
        return dims.ceildiv(super().scratch_bytes, CACHE_LINE) * CACHE_LINE

    @property
    def scratch_bytes(self) -> Dim:
        return self._room + self.steps * _float_bytes(self.tile)

    def multiply(self, k: KernelEmitter, item: Item) -> None:
        tile = self.tile
        for is_direct in k.branches(k.size(self.rows) <= tile.height):
            if is_direct:
                super().multiply(k, item)
                continue
            room = k.scratch + k.size(self._room)
            k.call(_Widen(tile), item.panel, room, k.size(self.steps))
            left = replace(self.left, steps=self.left.steps * tile.arithmetic[1])
            wide = replace(self, tile=Tile(Format(), tile.height, tile.vectors, tile.lanes), left=left)
            Product.multiply(wide, k, item._replace(panel=room))
