"""Operators on weights that are quantised in blocks and packed several to a byte, the first in the low bits."""

from __future__ import annotations

from webnn.ir import Checker, Constant, Dim, Operand, TensorType, Value, dims, operator, ranks, same_as
from webnn.ir.types import NIBBLES, float32, int32, int64, uint8
from webnn.ops import elementwise
from webnn.ops.axiswise import repeat_each, with_size
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, select, shift_right
from webnn.ops.indexing import IndexRule, gather
from webnn.ops.movement import reshape, slice_axis, transpose
from webnn.ops.quantization import SCALES
from webnn.ops.sizes import iota

INT8_LEVEL = 4
"""The `accuracy_level` at which a kernel may round each block of its rows to int8, which makes it far faster."""


def _check_format(check: Checker, bits: int, block_size: int) -> None:
    check.that(bits in (2, 4, 8), f"bits is {bits}, but must be 2, 4 or 8")
    is_power_of_two = block_size & (block_size - 1) == 0
    check.that(block_size >= 16 and is_power_of_two, f"block_size is {block_size}, but must be 16, 32, 64 and so on")


def unpacked(packed: Value, bits: int, count: Dim | None = None) -> Value:
    """The values along the last axis as float32, or only the first `count`."""
    if packed.dtype == uint8 and bits < 8:
        shifted = shift_right(reshape(packed, (*packed.shape, 1)), Constant.of(range(0, 8, bits), uint8))
        packed = reshape(shifted & (1 << bits) - 1, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))
    return cast(packed if count is None else slice_axis(packed, packed.rank - 1, 0, count), float32)


@operator(
    a=Operand(SCALES, ranks(1)),
    b=Operand(frozenset({uint8}), ranks(3, 3)),
    scales=same_as("a", ranks(2, 2)),
    zero_points=Operand(SCALES | {uint8}, ranks(2, 2)),
)
def matmul_n_bits(
    check: Checker,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int,
    block_size: int,
    accuracy_level: int = 0,
) -> TensorType:
    """Multiply `a` by a matrix whose columns are quantised in blocks: a weight is (level - zero point) * scale.

    `b` is [column, block, byte] and `scales` is [column, block]; the last block may be partly unused. `zero_points` are
    floats like `scales`, or uint8 packed like `b` with each column padded to whole bytes; by default, 2 ** (bits - 1).
    `accuracy_level` lets a back end narrow `a`: 0 not at all, 1 to float32, 2 to float16, 3 to bfloat16, 4 to int8.
    """
    _check_format(check, bits, block_size)
    check.that(0 <= accuracy_level <= 4, f"accuracy_level is {accuracy_level}, but must be from 0 to 4")
    columns, blocks = b.shape[0], dims.ceildiv(a.shape[-1], block_size)
    check.same_shape(b.shape, (columns, blocks, block_size * bits // 8), "b")
    check.same_shape(scales.shape, (columns, blocks), "scales")
    if zero_points is not None:
        width = dims.ceildiv(blocks * bits, 8) if zero_points.dtype == uint8 else blocks
        check.same_shape(zero_points.shape, (columns, width), "zero_points")
    return TensorType(a.dtype, (*a.shape[:-1], columns))


@decomposes(matmul_n_bits, compute_in=float32)
def _matmul_unpacked(
    a: Value, b: Value, scales: Value, zero_points: Value | None, bits: int, block_size: int, accuracy_level: int
) -> Value:
    columns, blocks = scales.shape
    per_block = (columns, blocks, 1)
    zero = 1 << bits - 1 if zero_points is None else reshape(unpacked(zero_points, bits, blocks), per_block)
    weights = reshape((unpacked(b, bits) - zero) * reshape(scales, per_block), (columns, blocks * block_size))
    rows = reshape(a, (dims.product(a.shape[:-1]), a.shape[-1]))
    return reshape(rows @ transpose(slice_axis(weights, 1, 0, a.shape[-1])), (*a.shape[:-1], columns))


_TABLES = NIBBLES | {uint8}


@operator(
    input=Operand(_TABLES, ranks(1), webnn_types=_TABLES),
    indices=frozenset({int32, int64}),
    scales=SCALES,
    zero_points=same_as("input"),
    internal=["rule"],
)
def gather_block_quantized(
    check: Checker,
    input: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
    rule: IndexRule = IndexRule.ZEROS,
) -> TensorType:
    """Gather from a table that is quantised in blocks along `quantize_axis`, and dequantise only what was gathered.

    Negative indices count from the end, and those outside the table give zeros. An int4 or uint4 table has its logical
    shape, and zero points that are 0 by default. A uint8 table packs values of `bits` bits along its last axis; its
    zero points are packed alike, each row padded to whole bytes, and are 2 ** (bits - 1) by default.
    """
    _check_format(check, bits, block_size)
    check.axis(gather_axis, input.rank)
    check.axis(quantize_axis, input.rank)
    if input.dtype == uint8:
        check.that(gather_axis == 0, f"gather_axis is {gather_axis}, but must be 0 for a packed uint8 table")
    else:
        check.that(bits == 4, f"bits is {bits}, but must be 4 for a table of {input.dtype}")
    per_element = input.dtype.bits // bits
    shape = (*input.shape[:-1], input.shape[-1] * per_element)
    blocks = with_size(shape, quantize_axis, dims.ceildiv(shape[quantize_axis], block_size))
    check.same_shape(scales.shape, blocks, "scales")
    if zero_points is not None:
        check.same_shape(zero_points.shape, (*blocks[:-1], dims.ceildiv(blocks[-1], per_element)), "zero_points")
    return TensorType(scales.dtype, with_size(shape, gather_axis, *indices.shape))


@decomposes(gather_block_quantized)
def _gather_then_dequantize(
    input: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None,
    gather_axis: int,
    quantize_axis: int,
    block_size: int,
    bits: int,
    rule: IndexRule,
) -> Value:
    def rows(table: Value, indices: Value, rule: IndexRule, width: Dim | None = None) -> Value:
        # Indices count values, not the bytes that hold them.
        if gather_axis == table.rank - 1 and table.dtype == uint8:
            return gather(unpacked(table, bits, width), indices, rule=rule)
        gathered = gather(table, indices, axis=gather_axis, rule=rule)
        return unpacked(gathered, bits, width if table.dtype == uint8 else None)

    levels = rows(input, indices, rule)

    if gather_axis == quantize_axis:
        size = input.shape[gather_axis] * (input.dtype.bits // bits if gather_axis == input.rank - 1 else 1)
        ordinals = gather(iota(size) + 1, indices, rule=rule)  # 0 marks an index outside the table.
        blocks = elementwise.max(ordinals - 1, ordinals.like(0)) / block_size

        def parameter(table: Value) -> Value:
            return rows(table, blocks, IndexRule.VALID, scales.shape[-1])

        inside = reshape(ordinals > 0, with_size([1] * input.rank, gather_axis, *indices.shape))
        scale = select(inside, parameter(scales), levels.like(0))
    else:
        axis = quantize_axis + (indices.rank - 1 if quantize_axis > gather_axis else 0)

        def parameter(table: Value) -> Value:
            repeated = repeat_each(rows(table, indices, rule, scales.shape[-1]), axis, block_size)
            return slice_axis(repeated, axis, 0, levels.shape[axis])

        scale = parameter(scales)  # An index outside the table reads a scale of 0.

    default_zero = 1 << bits - 1 if input.dtype == uint8 else 0
    return cast((levels - (default_zero if zero_points is None else parameter(zero_points))) * scale, scales.dtype)
