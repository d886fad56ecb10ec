"""Operators on a constant matrix whose rows are the bytes of blocks, as a GGUF file holds them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from webnn.ir import Array, Checker, Constant, DataType, Operand, TensorType, Value, dims, operator, ranks
from webnn.ir.types import float32, int32, int64, uint8
from webnn.ops.block_formats import BLOCK_FORMATS, BlockFormat
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast
from webnn.ops.indexing import IndexRule, gather
from webnn.ops.movement import reshape, transpose
from webnn.ops.packed import matmul_n_bits, unpacked

_BLOCKS = Operand(frozenset({uint8}), ranks(2, 2))
_respelled_parts: WeakValueDictionary[tuple[Constant, BlockFormat, str], Constant] = WeakValueDictionary()
"""So that the matmul and the gather of a tied table go on sharing it."""


def _row_length(check: Checker, blocks: Value, name: str) -> int:
    check.that(name in BLOCK_FORMATS, f"the format is {name!r}, but must be one of {', '.join(BLOCK_FORMATS)}")
    if not isinstance(blocks, Constant) or not blocks.array.size:
        check.fail("the blocks must be a constant that is not empty")
    format, row_bytes = BLOCK_FORMATS[name], int(blocks.array.shape[1])
    weights, size = (1, format.itemsize) if isinstance(format, DataType) else (format.weights, format.block_bytes)
    check.that(row_bytes % size == 0, f"a row has {row_bytes} bytes, but a block of {name} has {size}")
    return row_bytes // size * weights


@operator(a=Operand(frozenset({float32}), ranks(1)), b=_BLOCKS)
def matmul_blocks(check: Checker, a: Value, b: Value, *, format: str, accuracy_level: int = 0) -> TensorType:
    """Multiply `a` by the transpose of the matrix that `b` holds. `accuracy_level` is that of `matmul_n_bits`."""
    check.that(0 <= accuracy_level <= 4, f"accuracy_level is {accuracy_level}, but must be from 0 to 4")
    check.equal(a.shape[-1], _row_length(check, b, format), "a row of a has {} elements, but a row of b holds {}")
    return TensorType(float32, (*a.shape[:-1], b.shape[0]))


@operator(input=_BLOCKS, indices=frozenset({int32, int64}))
def gather_blocks(check: Checker, input: Value, indices: Value, *, format: str) -> TensorType:
    """Take rows of the matrix that `input` holds. An index that is negative or beyond the last row is an error."""
    return TensorType(float32, (*indices.shape, _row_length(check, input, format)))


def floats_in(blocks: Constant, dtype: DataType) -> Array:
    return np.ascontiguousarray(blocks.array).view(dtype.numpy)


class _Respelled(NamedTuple):
    """The same weights with each group a block of `matmul_n_bits`, and perhaps an offset to add to each group."""

    levels: Constant
    scales: Constant
    offsets: Constant | None
    bits: int

    @staticmethod
    def of(blocks: Constant, format: BlockFormat) -> _Respelled:
        bodies, floats = format.split(np.ascontiguousarray(blocks.array))
        scales, offsets = format.scales_and_offsets(bodies, floats)
        rows, bits = len(bodies), 4 if format.levels.bits <= 4 else 8
        levels = format.levels.unsigned(bodies).reshape(rows, -1, format.group)
        if offsets is None:
            levels += (1 << bits - 1) - format.levels.zero
        if bits == 4:
            levels = levels[..., ::2] | levels[..., 1::2] << 4

        def shared(part: str, array: Array) -> Constant:
            return _respelled_parts.setdefault((blocks, format, part), Constant(array, f"{blocks.name}.{part}"))

        added = None if offsets is None else shared("offsets", offsets.reshape(rows, -1))
        return _Respelled(shared("levels", levels), shared("scales", scales.reshape(rows, -1)), added, bits)

    def rows(self, take: Callable[[Value], Value]) -> Value:
        """As floats, those that `take` picks from a tensor's first axis."""
        levels, scales = unpacked(take(self.levels), self.bits), take(self.scales)
        per_group = (*scales.shape, 1)
        if self.offsets is None:
            groups = (levels - (1 << self.bits - 1)) * reshape(scales, per_group)
        else:
            groups = levels * reshape(scales, per_group) + reshape(take(self.offsets), per_group)
        return reshape(groups, (*groups.shape[:-2], dims.product(groups.shape[-2:])))


@decomposes(matmul_blocks)
def _matmul_respelled(a: Value, b: Constant, format: str, accuracy_level: int) -> Value:
    layout = BLOCK_FORMATS[format]
    if isinstance(layout, DataType):
        matrix = cast(transpose(Constant(floats_in(b, layout), b.name)), float32)
    elif (respelled := _Respelled.of(b, layout)).offsets is None:
        levels, scales, _, bits = respelled
        return matmul_n_bits(a, levels, scales, bits=bits, block_size=layout.group, accuracy_level=accuracy_level)
    else:
        matrix = transpose(respelled.rows(lambda whole: whole))
    rows = reshape(a, (dims.product(a.shape[:-1]), a.shape[-1]))
    return reshape(rows @ matrix, (*a.shape[:-1], b.shape[0]))


@decomposes(gather_blocks)
def _gather_respelled(input: Constant, indices: Value, format: str) -> Value:
    layout, take = BLOCK_FORMATS[format], partial(gather, indices=indices, rule=IndexRule.STRICT)
    if isinstance(layout, DataType):
        return cast(take(Constant(floats_in(input, layout), input.name)), float32)
    return _Respelled.of(input, layout).rows(take)
