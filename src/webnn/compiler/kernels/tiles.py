"""Which tile multiplies each format."""

from webnn.compiler.isa import Target
from webnn.compiler.kernels.byte_tiles import MatrixTile, PairTile
from webnn.compiler.kernels.formats import ByteMatrices, BytePairs, Format, ScaledShorts
from webnn.compiler.kernels.scaled import ScaledTile
from webnn.compiler.kernels.tile import Tile
from webnn.ir import Dim


def choose_tile(target: Target, format: Format, rows: Dim, columns: Dim, steps: Dim) -> Tile:
    if isinstance(format, BytePairs):
        return PairTile.fitting(target, columns)
    if isinstance(format, ByteMatrices):
        return MatrixTile.fitting(target)
    tile = Tile.choose(target, format, rows, columns, steps)
    return ScaledTile(format, tile.height, tile.vectors, tile.lanes) if isinstance(format, ScaledShorts) else tile
