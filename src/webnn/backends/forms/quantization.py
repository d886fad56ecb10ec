"""Quantised products and weights."""

import functools

import numpy as np

from webnn import ops
from webnn.ir import Array, Constant, Node, Value, dims
from webnn.ir.types import float32, int32, uint4, uint8

# This many products of two centred bytes add up to less than 2 ** 24, so float32 holds every partial sum.
_EXACT_TERMS = 256


def unpacked_levels(packed: Array, bits: int) -> Array:
    """A byte for each of the levels that share the bytes of the last axis."""
    levels: Array = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return levels.reshape(*packed.shape[:-1], -1)


def has_even_blocks(node: Node) -> bool:
    """Whether a quantisation's blocks follow from the shape of its scale, as they must in WebNN."""
    blocks = zip(node["input"].shape, node["scale"].shape, node["block_sizes"] or ())
    return all(count == 1 or count * block == size for size, count, block in blocks)


def integer_product_in_floats(node: Node) -> Value | None:
    """`matmul_integer` or `convolution_integer`, as float32 products of pieces short enough to be exact."""
    a, b, a_zero, b_zero = (node[name] for name in node.operator.operands)
    is_matmul = node.operator is ops.matmul_integer
    if is_matmul:
        a_axis, b_axis, taps = a.rank - 1, b.rank - 2, 1
    else:
        a_axis, b_axis = a.rank - 1 if node["channels_last"] else 1, 1
        taps, b_zero = dims.high(dims.product(b.shape[2:])), ops.along(b_zero, 0, b.rank) if b_zero else None
    length, step = b.shape[b_axis], _EXACT_TERMS // taps
    if not isinstance(length, int) or not length or not step or (length > step and node.options.get("groups", 1) > 1):
        return None

    def piece(levels: Value, zero: Value | None, axis: int, start: int) -> Value:
        if length > step:
            levels = ops.slice_axis(levels, axis, start, min(step, length - start))
        return ops.cast(levels, float32) - (0 if zero is None else ops.cast(zero, float32))

    def multiply(x: Value, y: Value) -> Value:
        return x @ y if is_matmul else ops.convolution(x, y, **node.options)

    products = (multiply(piece(a, a_zero, a_axis, at), piece(b, b_zero, b_axis, at)) for at in range(0, length, step))
    return functools.reduce(ops.add, (ops.cast(product, int32) for product in products))


def matmul_after_dequantize(node: Node) -> Value | None:
    """`matmul_n_bits` on constant weights, which are unpacked now and stay quantised."""
    a, packed, scales, zero_points, bits = node["a"], node["b"], node["scales"], node["zero_points"], node["bits"]
    has_packed_zeros = isinstance(zero_points, Constant) and zero_points.dtype is uint8
    if not isinstance(packed, Constant) or not (zero_points is None or has_packed_zeros):
        return None
    (columns, blocks), dtype = scales.shape, uint8 if bits == 8 else uint4

    def unpacked(source: Constant, count: int) -> Constant:
        levels = unpacked_levels(source.array, bits)
        return Constant(levels.reshape(columns, -1)[:, :count].astype(dtype.numpy), source.name)

    middle = Constant.of(np.full(scales.shape, 1 << bits - 1), dtype)
    zeros = unpacked(zero_points, blocks) if zero_points else middle
    weights = ops.dequantize_linear(unpacked(packed, blocks * node["block_size"]), scales, zeros)
    rows = ops.reshape(a, [dims.product(a.shape[:-1]), a.shape[-1]])
    return ops.reshape(ops.gemm(rows, ops.slice_axis(weights, 1, 0, a.shape[-1]), b_transpose=True), node.output.shape)
