"""The block formats of GGUF files, as data: where the bits of each number lie.

A block has one or two float16 numbers, and a body of small integers. Its weights come in groups, and each weight is
`scale * level + minimum_sign * minimum`. The scale and the minimum are the block's floats, times the group's own
multipliers if the format has those.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from webnn.ir import Array, DataType
from webnn.ir.types import bfloat16, float16, float32


class Bits(NamedTuple):
    """Some bits of each integer in a sequence. They never straddle two bytes."""

    width: int
    positions: tuple[int, ...]
    """Counted in bits from the start of the body."""


def plane(start: int, width: int, count: int, *, run: int) -> Bits:
    """From the byte `start` on, `run` bytes hold as many integers in their low bits, then the next ones above those."""
    per_byte = 8 // width
    bytes_at = (start + number // (run * per_byte) * run + number % run for number in range(count))
    return Bits(width, tuple(8 * byte + number // run % per_byte * width for number, byte in enumerate(bytes_at)))


@dataclass(frozen=True)
class Integers:
    """Each is `(its parts joined ^ flip) - zero`."""

    parts: tuple[Bits, ...]
    """The lowest bits first."""
    zero: int = 0
    flip: int = 0

    def __len__(self) -> int:
        return len(self.parts[0].positions)

    @property
    def bits(self) -> int:
        return sum(part.width for part in self.parts)

    def unsigned(self, bodies: Array) -> Array:
        """For bodies of [..., byte], the integers plus `zero`."""
        joined, below = np.full((*bodies.shape[:-1], len(self)), self.flip, np.uint8), 0
        for width, positions in self.parts:
            bytes_at, shifts = np.divmod(positions, 8)
            joined ^= (bodies.take(bytes_at, -1) >> shifts.astype(np.uint8) & (1 << width) - 1) << below
            below += width
        return joined

    def read(self, bodies: Array) -> Array:
        return self.unsigned(bodies).astype(np.float32) - self.zero


@dataclass(frozen=True)
class BlockFormat:
    levels: Integers
    scale_multipliers: Integers | None = None
    minimum_multipliers: Integers | None = None
    minimum_sign: int = 0
    """0 if there is no minimum."""
    floats_last: bool = False

    @property
    def weights(self) -> int:
        return len(self.levels)

    @property
    def groups(self) -> int:
        return len(self.scale_multipliers) if self.scale_multipliers else 1

    @property
    def group(self) -> int:
        return self.weights // self.groups

    @property
    def floats(self) -> int:
        return 2 if self.minimum_sign else 1

    @property
    def body_bytes(self) -> int:
        sequences = self.levels, self.scale_multipliers, self.minimum_multipliers
        return sum(len(each) * each.bits for each in sequences if each) // 8

    @property
    def block_bytes(self) -> int:
        return self.body_bytes + float16.itemsize * self.floats

    def split(self, rows: Array) -> tuple[Array, Array]:
        """Views of contiguous rows of blocks: the bodies as [..., block, byte], the floats as [..., block, float]."""
        blocks = rows.reshape(*rows.shape[:-1], rows.shape[-1] // self.block_bytes, self.block_bytes)
        if self.floats_last:
            return blocks[..., : self.body_bytes], blocks[..., self.body_bytes :].view(np.float16)
        return blocks[..., -self.body_bytes :], blocks[..., : -self.body_bytes].view(np.float16)

    def scales_and_offsets(self, bodies: Array, floats: Array) -> tuple[Array, Array | None]:
        """As float32 of [..., block, group], which holds them exactly. An offset is a minimum with its sign."""

        def of_each_group(number: int, multipliers: Integers | None) -> Array:
            factor = floats[..., number, None].astype(np.float32)
            return factor * multipliers.read(bodies) if multipliers else factor

        offsets = of_each_group(1, self.minimum_multipliers) * self.minimum_sign if self.minimum_sign else None
        return of_each_group(0, self.scale_multipliers), offsets


def _signed_bytes(start: int, count: int) -> Integers:
    return Integers((plane(start, 8, count, run=1),), zero=128, flip=128)


def _six_bits(start: int, nibble: int) -> Integers:
    """Four lie in the bytes from `start`. Four more take those bytes' top bits, and a nibble of the bytes from 8."""
    own = [8 * byte for byte in range(start, start + 4)]
    low = Bits(4, (*own, *(8 * byte + 4 * nibble for byte in range(8, 12))))
    return Integers((low, Bits(2, tuple(position + shift for shift in (4, 6) for position in own))))


def _nibble_of_each_byte(nibble: int, count: int) -> Integers:
    return Integers((Bits(4, tuple(8 * byte + 4 * nibble for byte in range(count))),))


_FOUR_BITS = (plane(0, 4, 32, run=16),)
_FIVE_BITS = plane(4, 4, 32, run=16), plane(0, 1, 32, run=1)

BLOCK_FORMATS: dict[str, BlockFormat | DataType] = {
    "F32": float32,
    "F16": float16,
    "BF16": bfloat16,
    "Q4_0": BlockFormat(Integers(_FOUR_BITS, zero=8)),
    "Q4_1": BlockFormat(Integers(_FOUR_BITS), minimum_sign=1),
    "Q5_0": BlockFormat(Integers(_FIVE_BITS, zero=16)),
    "Q5_1": BlockFormat(Integers(_FIVE_BITS), minimum_sign=1),
    "Q8_0": BlockFormat(_signed_bytes(0, 32)),
    "Q2_K": BlockFormat(
        Integers((plane(16, 2, 256, run=32),)),
        scale_multipliers=_nibble_of_each_byte(0, 16),
        minimum_multipliers=_nibble_of_each_byte(1, 16),
        minimum_sign=-1,
        floats_last=True,
    ),
    "Q3_K": BlockFormat(
        Integers((plane(32, 2, 256, run=32), plane(0, 1, 256, run=32)), zero=4),
        scale_multipliers=Integers((plane(96, 4, 16, run=8), plane(104, 2, 16, run=4)), zero=32),
        floats_last=True,
    ),
    "Q4_K": BlockFormat(
        Integers((plane(12, 4, 256, run=32),)),
        scale_multipliers=_six_bits(0, nibble=0),
        minimum_multipliers=_six_bits(4, nibble=1),
        minimum_sign=-1,
    ),
    "Q5_K": BlockFormat(
        Integers((plane(44, 4, 256, run=32), plane(12, 1, 256, run=32))),
        scale_multipliers=_six_bits(0, nibble=0),
        minimum_multipliers=_six_bits(4, nibble=1),
        minimum_sign=-1,
    ),
    "Q6_K": BlockFormat(
        Integers((plane(0, 4, 256, run=64), plane(128, 2, 256, run=32)), zero=32),
        scale_multipliers=_signed_bytes(192, 16),
        floats_last=True,
    ),
}
"""By GGUF's names. Plain floats are among them so that a tied table of floats is held once too."""
