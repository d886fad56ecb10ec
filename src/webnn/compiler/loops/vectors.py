"""Operations across the lanes of vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from webnn.compiler.dsl import Emitter, Reg, Routine
from webnn.compiler.dsl.registers import by_register
from webnn.compiler.dsl.registers import joined as joined
from webnn.compiler.dsl.registers import pieces as pieces
from webnn.compiler.dsl.spelling import type_suffix
from webnn.ir.types import DataType, boolean, float32, int32, int64, uint8


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def flipped(x: Reg) -> Reg:
    return x.shuffle(range(x.lanes)[::-1])


def lane_by_lane(scalars: Sequence[Reg]) -> Reg:
    result = scalars[0].k.constant(0, scalars[0].dtype, len(scalars))
    for lane, scalar in enumerate(scalars):
        result = result.with_lane(lane, scalar)
    return result


def compressed(x: Reg, mask: Reg) -> Reg:
    """The lanes of `x` that `mask` enables, moved to the front."""
    name = f"llvm.experimental.vector.compress.{type_suffix(x.dtype, x.lanes)}"
    return x.k.intrinsic(name, x.dtype, x.lanes, x, mask, f"{x.type} undef")


def count_of(mask: Reg) -> Reg:
    k, bits = mask.k, joined([mask, *[mask.k.constant(0, boolean, mask.lanes)] * (32 // mask.lanes - 1)])
    return k.function("ctpop", bits.bits_as(int32)).to(int64)


def permute_lanes(k: Emitter) -> int:
    """The longest table that `permuted` takes."""
    return max(k.target.lanes(float32), 8)


def permuted(table: Reg, positions: Reg) -> Reg:
    """Looks up int32 `positions`, modulo the length, in a table of `permute_lanes` elements of four bytes."""
    k, entries = table.k, table.bits_as(float32)

    def look_up(picks: Reg) -> Reg:
        if words := k.target.permute_words:
            return k.instruction(words, float32, entries, picks)
        picks &= entries.lanes - 1
        if not (k.target.permute_bytes or k.target.select_bytes):
            return lane_by_lane([entries.lane(picks.lane(lane)) for lane in range(picks.lanes)])
        places, (low, high) = (picks * 0x04040404 + 0x03020100).bits_as(uint8), pieces(entries.bits_as(uint8), 16)
        if select := k.target.select_bytes:
            found = k.instruction(select, uint8, low, places) | k.instruction(select, uint8, high, places ^ 16)
            return found.bits_as(float32)
        assert k.target.permute_bytes
        return k.instruction(k.target.permute_bytes, uint8, low, high, places).bits_as(float32)

    return by_register(look_up, positions.bits_as(int32)).bits_as(table.dtype)


def _transposed(rows: Sequence[Reg]) -> list[Reg]:
    """Transposes a square. Zips do so within 128-bit groups, which is cheap everywhere; then the groups swap."""
    rows, side = list(rows), len(rows)
    group = min(16 // rows[0].dtype.itemsize, side)
    half = group // 2
    zips = [
        [lane // group * group + part * half + lane % group // 2 + lane % 2 * side for lane in range(side)]
        for part in (0, 1)
    ]
    for _ in range(group.bit_length() - 1):
        pairs = [row for row in range(side) if row % group < half]
        rows = [rows[row].shuffle(picks, rows[row + half]) for row in pairs for picks in zips]
    while group < side:
        low = [lane + side - group if lane & group else lane for lane in range(side)]
        high = [lane + group for lane in low]
        rows = [rows[row & ~group].shuffle(high if row & group else low, rows[row | group]) for row in range(side)]
        group *= 2
    return rows


@dataclass(frozen=True)
class Transposer(Routine):
    """Takes (source, its row stride, rows, columns, destination), and writes each column as a row."""

    dtype: DataType
    tile_pitch: int | None
    """The row stride of a destination with room for whole squares, which the last row and then zeros fill up.

    Without it, the stride is one more argument, and nothing is written beyond the matrix.
    """

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        source_address, stride, rows, columns, destination_address = arguments[:5]
        source, destination = k.pointer(source_address, self.dtype), k.pointer(destination_address, self.dtype)
        side, pitch = min(k.target.lanes(self.dtype), 16), self.tile_pitch or arguments[5]
        for top in k.loop(0, rows, side):
            starts = [k.min(top + row, rows - 1) * stride for row in range(side)]
            for left, mask in k.vector_loop(columns, side):
                square = _transposed([(source + left).load(start, side, mask) for start in starts])
                corner = destination + (left * pitch + top)
                for row, vector in enumerate(square):
                    if self.tile_pitch:
                        corner.store(vector, row * pitch)
                    else:
                        with k.when(mask is None or columns - left > row):
                            corner.store(vector, row * pitch, k.lanes_below(rows - top, side))
