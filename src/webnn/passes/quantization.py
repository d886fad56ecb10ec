"""Makes models that spell quantisation out with `dequantize_linear` compute in integers, and keep weights small.

Dequantisation sinks past whatever only moves elements, until it meets a quantisation that undoes it or a product that
can take the levels themselves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.ir import Array, Constant, Declined, Dim, Node, Results, Rule, Value, copy, dims, rule
from webnn.ir.operator import MAX_RANK
from webnn.ir.types import float32, int32
from webnn.ops.quantization import BYTES
from webnn.ops.windows import split_layout
from webnn.reference import evaluate_node

_MAX_EXACT_TERMS = (2**31 - 1) // (255 * 255)
"""The most products of two levels that int32 is sure to hold."""
_PIECE = 2**15  # Of a sum whose length has a name, and so may turn out to be longer than that.
_FLOAT32 = np.finfo(np.float32)


def _dequantization(value: Value) -> Node | None:
    return value.made_by(ops.dequantize_linear)


def _block_size(source: Node, axis: int) -> Dim:
    sizes: Sequence[int] | None = source["block_sizes"]
    return sizes[axis] if sizes else source["input"].shape[axis] // source["scale"].shape[axis]


def _is_uniform(source: Node) -> bool:
    return bool(source["scale"].type.size == 1)


def _same_levels(a: Node, b: Node) -> bool:
    """Whether two nodes have the same known scales, which are usable, and the same zero points."""
    pairs = [(a[name], b[name]) for name in ("scale", "zero_point")]
    if not all(isinstance(x, Constant) and isinstance(y, Constant) and x.type == y.type for x, y in pairs):
        return False
    is_usable = ((a["scale"].array > 0) & np.isfinite(a["scale"].array)).all()
    return is_usable and a["block_sizes"] == b["block_sizes"] and all((x.array == y.array).all() for x, y in pairs)


def _uniformly_dequantized(levels: Value, source: Node) -> Value:
    scale, zero_point = (ops.reshape(source[name], [1] * levels.rank) for name in ("scale", "zero_point"))
    return ops.dequantize_linear(levels, scale, zero_point)


@rule(ops.dequantize_linear)
def dequantize_biases(node: Node) -> Value | None:
    if node.output.rank > 1 or not all(isinstance(operand, Constant) for operand in node.operands):
        return None
    return Constant(evaluate_node(node)[0])


@rule(ops.quantize_linear)
def cancel_requantization(node: Node) -> Value | Declined | None:
    if not (source := _dequantization(node["input"])) or not _same_levels(node, source):
        return None
    if node.output.dtype.bits > source.output.dtype.bits // 2:
        return Declined(f"{source.output.dtype} cannot tell all the levels apart")
    levels: Value = source["input"]
    return levels


@rule(ops.transpose)
def transpose_levels(node: Node) -> Value | None:
    if not (source := _dequantization(node["input"])):
        return None
    blocks = source["block_sizes"] and [source["block_sizes"][axis] for axis in node["permutation"]]
    levels, scale, zero_point = (copy(node, input=operand)[0] for operand in source.operands)
    return ops.dequantize_linear(levels, scale, zero_point, block_sizes=blocks)


@rule(ops.reshape, ops.slice, ops.reverse, ops.resize, ops.pool)
def move_levels(node: Node) -> Value | Declined | None:
    if not (source := _dequantization(node["input"])) or not _is_uniform(source):
        return None
    if node.operator is ops.resize and (node["mode"] != "nearest" or node["region"]):
        return None
    if node.operator is ops.pool:
        if node["kind"] != "max" or source["input"].dtype not in BYTES or not _same_levels(source, source):
            return None
        _, _, spatial = split_layout(node["input"].shape, node["channels_last"])
        for size, taps, dilation, widths in zip(spatial, node["window"], node["dilations"], node["padding"]):
            longest = dims.maximum(*widths) if dims.at_most(1, size) else sum(widths)  # An empty axis joins the two.
            if widths != (0, 0) and (dilation > 1 or not dims.at_most(longest + 1, taps)):
                return Declined("a window may hold only padding, which gives 0 and not the zero point")
    return _uniformly_dequantized(copy(node, input=source["input"])[0], source)


@rule(ops.slice, ops.reshape)
def take_part_of_weights(node: Node) -> Value | None:
    """As a recurrent layer does, for each direction. There is a scale for each element of an axis, or one for all."""
    source = _byte_source(node["input"], ())
    if not source or not all(isinstance(operand, Constant) for operand in source.operands):
        return None
    shape = node["input"].shape
    if node.dimension_names() or (node.operator is ops.reshape and shape != (1, *node.output.shape)):
        return None

    def part(operand: Value) -> Value:
        if node.operator is ops.reshape:
            return ops.reshape(operand, operand.shape[1:])
        spans = [span if own != 1 else (0, 1) for own, *span in zip(operand.shape, node["starts"], node["sizes"])]
        return ops.slice(operand, *zip(*spans), strides=node["strides"])

    return ops.dequantize_linear(*map(part, source.operands)) if 0 not in node.output.shape else None


@rule(ops.concat)
def join_levels(node: Node) -> Value | None:
    sources = list(filter(None, map(_dequantization, node["inputs"])))
    if len(sources) < len(node["inputs"]) or not all(_is_uniform(s) and _same_levels(s, sources[0]) for s in sources):
        return None
    return _uniformly_dequantized(ops.concat([source["input"] for source in sources], node["axis"]), sources[0])


@rule(ops.gather)
def gather_levels(node: Node) -> Value | None:
    """Dequantises only the rows that are asked for."""
    if not (source := _dequantization(node["input"])) or node["rule"] is ops.IndexRule.ZEROS:
        return None
    axis, indices, table = node["axis"], node["indices"], source["input"]

    def gathered(parameter: Value) -> Value:
        if parameter.shape[axis] == 1 and not source["block_sizes"]:
            return ops.reshape(parameter, ops.with_size(parameter.shape, axis, *[1] * indices.rank))
        if parameter.shape[axis] == table.shape[axis]:
            return copy(node, input=parameter)[0]
        positions = ops.gather(ops.iota(table.shape[axis]), indices, rule=node["rule"])
        blocks = positions / ops.size_as(_block_size(source, axis), positions.dtype)
        return ops.gather(parameter, blocks, axis=axis, rule=ops.IndexRule.VALID)

    levels, scale, zero_point = copy(node, input=table)[0], gathered(source["scale"]), gathered(source["zero_point"])
    sizes = source["block_sizes"]
    blocks = sizes and (*sizes[:axis], *[1] * indices.rank, *sizes[axis + 1 :])
    return ops.dequantize_linear(levels, scale, zero_point, block_sizes=blocks)


@rule(ops.gemm, ops.conv2d, ops.lstm, ops.gru, ops.rnn)
def open_quantized_products(node: Node) -> Results | None:
    """Exposes the matmul or convolution inside to the rules that follow."""
    if not _dequantization(node.operands[1]) or node.operator.decomposition is None:
        return None
    return node.operator.decomposition(**node.arguments)


def _byte_source(value: Value, uniform_axes: Sequence[int]) -> Node | None:
    """The dequantisation of 8-bit levels that gives `value`, if it has no blocks and is uniform along some axes."""
    if not (source := _dequantization(value)) or source["input"].dtype not in BYTES:
        return None
    counts = source["scale"].shape
    has_blocks = any(count not in (1, size) for count, size in zip(counts, value.shape))
    return None if has_blocks or any(counts[axis] != 1 for axis in uniform_axes) else source


def _may_overflow(terms: Dim) -> bool:
    return dims.high(terms) > _MAX_EXACT_TERMS


def _scale_of(source: Node) -> Value:
    return ops.cast(source["scale"], float32)


def _scales_leave_range(a: Node, b: Node) -> bool:
    """Whether the product of two known scales may overflow or lose bits, before any sum has been multiplied by it."""
    if not isinstance(a["scale"], Constant) or not isinstance(b["scale"], Constant):
        return False
    first, second = (np.abs(source["scale"].array.astype(np.float64)) for source in (a, b))
    least = float(first[first != 0].min(initial=math.inf)) * float(second[second != 0].min(initial=math.inf))
    most = float(first.max(initial=0)) * float(second.max(initial=0))
    return not (least >= float(_FLOAT32.smallest_normal) and most <= float(_FLOAT32.max))


@rule(ops.matmul)
def multiply_in_integers(node: Node) -> Value | Declined | None:
    if not (a := _byte_source(node["a"], [-1])) or not (b := _byte_source(node["b"], [-2])):
        return None
    if _scales_leave_range(a, b):
        return Declined(f"the product of the scales is beyond the range of {float32}")

    def multiply(left: Value, right: Value) -> Value:
        zero_points = [source["zero_point"] for source in (a, b)]
        if left.rank > node["a"].rank:  # The pieces of a sum share them.
            zero_points = [ops.reshape(z, (*z.shape[:-2], 1, *z.shape[-2:])) for z in zero_points]
        return ops.cast(ops.matmul_integer(left, right, *zero_points), float32)

    terms = node["a"].shape[-1]
    if not _may_overflow(terms) or not _may_overflow(node["b"].shape[-2]):
        sums = multiply(a["input"], b["input"])
    elif isinstance(terms, int) or node.output.rank == MAX_RANK:
        return Declined(f"a sum of {terms} products may overflow {int32}")
    else:
        sums = ops.multiply_in_pieces(a["input"], b["input"], _PIECE, multiply)
    return ops.cast(sums * (_scale_of(a) * _scale_of(b)), node.output.dtype)


@rule(ops.convolution)
def convolve_in_integers(node: Node) -> Value | Declined | None:
    rank = node.output.rank
    if not (x := _byte_source(node["input"], range(rank))) or not (w := _byte_source(node["filter"], range(1, rank))):
        return None
    if _may_overflow(terms := dims.product(node["filter"].shape[1:])):
        return Declined(f"a sum of {terms} products may overflow {int32}")
    if _scales_leave_range(x, w):
        return Declined(f"the product of the scales is beyond the range of {float32}")
    zero_points = ops.reshape(x["zero_point"], []), ops.reshape(w["zero_point"], w["scale"].shape[:1])
    sums = ops.convolution_integer(x["input"], w["input"], *zero_points, **node.options)
    channel = rank - 1 if node["channels_last"] else 1
    result = ops.cast(sums, float32) * ops.along(_scale_of(x) * _scale_of(w), channel, rank)
    if node["bias"]:
        result += ops.along(ops.cast(node["bias"], float32), channel, rank)
    return ops.cast(result, node.output.dtype)


def _packed(levels: Array, bits: int, multiple: int) -> Array:
    """`levels` made unsigned, padded to a `multiple` along the last axis, and packed into bytes."""
    offset = 0 if levels.dtype.name.startswith("u") else 1 << bits - 1
    unsigned = np.pad((levels.astype(np.int16) + offset).astype(np.uint8), [(0, 0), (0, -levels.shape[1] % multiple)])
    return np.ascontiguousarray(unsigned if bits == 8 else unsigned[:, ::2] | unsigned[:, 1::2] << 4)


@rule(ops.matmul)
def multiply_by_packed_weights(node: Node) -> Value | Declined | None:
    source = _dequantization(node["b"])
    if not source or node["b"].rank != 2 or not all(isinstance(operand, Constant) for operand in source.operands):
        return None
    levels, bits = source["input"].array, source["input"].dtype.bits
    if bits > 8 or not levels.size:
        return None
    (inner, columns), (rows_a_block, columns_a_block) = (
        levels.shape,
        (dims.high(_block_size(source, a)) for a in (0, 1)),
    )
    block_size = max(32, math.gcd(inner, 128)) if rows_a_block >= inner else math.gcd(rows_a_block, 256)
    if block_size < 16:
        return Declined(f"blocks of {rows_a_block} rows are not a multiple of 16")
    chosen = np.ix_(np.arange(0, inner, block_size) // rows_a_block, np.arange(columns) // columns_a_block)
    scales, zero_points = (source[name].array[chosen].T for name in ("scale", "zero_point"))
    is_symmetric = (zero_points.astype(np.int16) == (0 if source["input"].dtype.is_signed else 1 << bits - 1)).all()
    return ops.matmul_n_bits(
        node["a"],
        Constant(
            _packed(levels.T, bits, block_size).reshape(columns, -1, block_size * bits // 8), source["input"].name
        ),
        Constant(np.ascontiguousarray(scales)),
        None if is_symmetric else Constant(_packed(zero_points, bits, 8 // bits)),
        bits=bits,
        block_size=block_size,
    )


QUANTIZATION: tuple[Rule, ...] = (
    dequantize_biases,
    cancel_requantization,
    transpose_levels,
    move_levels,
    take_part_of_weights,
    join_levels,
    gather_levels,
    open_quantized_products,
    multiply_in_integers,
    convolve_in_integers,
    multiply_by_packed_weights,
)
