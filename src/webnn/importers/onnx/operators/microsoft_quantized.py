"""The quantised operators of the `com.microsoft` domain."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from webnn import ops
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.operators.microsoft_fused import as_standard, biased, embed_layer_normalization
from webnn.importers.onnx.operators.quantized import dequantized, integer_product, quantized
from webnn.importers.onnx.operators.windows import average_over_whole_windows
from webnn.importers.onnx.registry import MICROSOFT, converts
from webnn.importers.shaping import flattened, gathered, move_axis, precomputed, widened
from webnn.ir import Array, Builder, Constant, Node, Replay, Value, dims, rule
from webnn.ir.types import float32, int32, uint8, unpack_bits
from webnn.ops.packed import unpacked
from webnn.passes.folding import FOLDING
from webnn.passes.quantization import QUANTIZATION


@converts("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(node: OnnxNode) -> Value:
    a, zero_points = node[0], node.optional(3)
    inner, columns, block_size = map(node.attribute, ("K", "N", "block_size"))
    if node.flag("weight_prepacked"):
        node.refuse("a weight that is packed for one device")
    if block_size <= 0:
        node.fail(f"block_size is {block_size}, but must be positive")
    bits, blocks = node.attribute("bits", 4), dims.ceildiv(inner, block_size)
    if zero_points:
        width = dims.ceildiv(blocks * bits, 8) if zero_points.dtype == uint8 else blocks
        zero_points = ops.reshape(zero_points, (columns, width))
    a, scales = ops.reshape(a, (*a.shape[:-1], inner)), ops.reshape(node[2], (columns, blocks))
    b = ops.reshape(node[1], (columns, blocks, block_size * bits // 8))
    if node.has(4):
        if bits not in (2, 4, 8):
            node.fail(f"bits is {bits}, but must be 2, 4 or 8")
        groups = ops.slice(flattened(node[4]), [0], [inner])
        if not (isinstance(groups, Constant) and isinstance(b, Constant)):
            return biased(_product_by_groups(a, b, scales, zero_points, groups, bits), node.optional(5))
        if not np.array_equal(groups.array, np.arange(inner) // block_size):
            a, b, scales, zero_points = _sorted_by_group(node, a, b.array, scales, zero_points, groups.array, bits)
    accuracy_level = node.attribute("accuracy_level", 0)
    product = ops.matmul_n_bits(
        a, b, scales, zero_points, bits=bits, block_size=block_size, accuracy_level=accuracy_level
    )
    return biased(product, node.optional(5))


def _product_by_groups(a: Value, b: Value, scales: Value, zero_points: Value | None, groups: Value, bits: int) -> Value:
    """`groups` names the block whose scale and zero point each term of the sum takes."""
    (columns, blocks), (inner,) = scales.shape, groups.shape

    def by_term(parameter: Value) -> Value:
        return ops.gather(parameter, groups, axis=1, rule=ops.IndexRule.STRICT)

    levels = unpacked(ops.reshape(b, (columns, dims.product(b.shape[1:]))), bits, inner)
    zero = by_term(unpacked(zero_points, bits, blocks)) if zero_points else 1 << bits - 1
    product = ops.reshape(widened(a), (dims.product(a.shape[:-1]), inner)) @ ops.transpose(
        (levels - zero) * by_term(widened(scales))
    )
    return ops.cast(ops.reshape(product, (*a.shape[:-1], columns)), a.dtype)


def _sorted_by_group(
    node: OnnxNode, a: Value, b: Array, scales: Value, zero_points: Value | None, groups: Array, bits: int
) -> tuple[Value, Value, Value, Value | None]:
    """Operands without `groups` that give the same product. Zeros fill each group up to whole blocks."""
    (columns, blocks, block_bytes), inner = b.shape, len(groups)
    block_size = block_bytes * 8 // bits
    if (outside := groups[(groups < 0) | (groups >= blocks)]).size:
        node.fail(f"g_idx holds {outside[0]}, but there are {blocks} blocks")
    members = [np.flatnonzero(groups == group) for group in range(blocks)]
    terms = np.concatenate([np.pad(each, (0, -each.size % block_size), constant_values=inner) for each in members])
    owners = Constant(groups[terms[::block_size]])
    fields = unpack_bits(b, bits).reshape(columns, -1).take(terms, axis=1, mode="clip").reshape(-1, 8 // bits)
    packed = functools.reduce(np.bitwise_or, (field << position * bits for position, field in enumerate(fields.T)))

    def of_owners(parameter: Value) -> list[Value]:
        return [ops.cast(gathered(unpacked(parameter, bits, blocks), owners, 1), scales.dtype)]

    last = a.rank - 1
    rows = gathered(ops.lengthen(a, last, inner + 1) if terms.size > inner else a, Constant(terms), last)
    offsets = precomputed(of_owners, zero_points)[0] if zero_points else None
    return rows, Constant(packed.reshape(columns, -1, block_bytes)), precomputed(of_owners, scales)[0], offsets


_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [
    -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
]  # fmt: skip
_CODE_BOOKS = {0: [*_FP4, *(-number for number in _FP4)], 1: _NF4}


@converts("MatMulBnb4", domain=MICROSOFT)
def matmul_bitsandbytes(node: OnnxNode) -> Value:
    """A weight is an entry of a code book times its block's scale. Blocks run through the whole flattened matrix."""
    inner, columns, block_size = map(node.attribute, ("K", "N", "block_size"))
    if node.attribute("quant_type") not in _CODE_BOOKS or block_size <= 0:
        node.fail("quant_type must be 0 or 1, and block_size positive")
    nibbles = ops.shift_right(ops.reshape(node[1], (node[1].type.size, 1)), Constant.of([4, 0], uint8)) & 15
    codes = gathered(Constant.of(_CODE_BOOKS[node.attribute("quant_type")], node[0].dtype), ops.cast(nibbles, int32))
    parts = flattened(codes), ops.repeat_each(flattened(node[2]), 0, block_size)
    weights = ops.mul(*(ops.slice(part, [0], [columns * inner]) for part in parts))
    matrix = ops.reshape(weights, (columns, inner))
    return as_standard(node, "MatMul", node[0], ops.transpose(matrix) if node.flag("transB", True) else matrix)[0]


@converts("QEmbedLayerNormalization", domain=MICROSOFT)
def q_embed_layer_normalization(node: OnnxNode) -> Sequence[Value]:
    tables = [dequantized(node[at], node[at + 6], node[at + 11]) if node.has(at) else None for at in range(2, 7)]
    return embed_layer_normalization(replace(node, inputs=[node[0], node.optional(1), *tables, node.optional(7)]))[:2]


@converts("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(node: OnnxNode) -> Value:
    return ops.gather_block_quantized(
        node[0],
        node[1],
        node[2],
        node.optional(3),
        gather_axis=node.axis(node[0].rank, 0, "gather_axis"),
        quantize_axis=node.axis(node[0].rank, 1, "quantize_axis"),
        block_size=node.attribute("block_size", 128),
        bits=node.attribute("bits", 4),
    )


def _are_swapped(a_scale: Value, b_scale: Value) -> bool:
    """ONNX Runtime's optimiser writes the scales in either order, and its kernel tells them apart by their shapes."""
    if a_scale.rank > 1 or a_scale.type.size != 1:
        return a_scale.rank == 1 or a_scale.shape[-1] != 1
    return b_scale.rank > 1 and b_scale.shape[-2] != 1


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(node: OnnxNode) -> Value:
    scales = (node[3], node[2]) if _are_swapped(node[2], node[3]) else (node[2], node[3])
    product = integer_product(node[0], node[1], node.optional(4), node.optional(5), scales)
    return biased(ops.cast(product, node[2].dtype), node.optional(6))


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(node: OnnxNode) -> Value:
    a, scale, zero_point = ops.dynamic_quantize_linear(node[0])
    return biased(integer_product(a, node[1], zero_point, node.optional(3), (scale, node[2])), node.optional(4))


@converts("QGemm", domain=MICROSOFT)
def q_gemm(node: OnnxNode) -> Value:
    a = ops.transpose(node[0]) if node.flag("transA") else node[0]
    b = ops.transpose(node[3]) if node.flag("transB") else node[3]
    sums = biased(integer_product(a, b, node[2], node[5]), node.optional(6))
    result = ops.cast(sums, float32) * (node[1] * node.attribute("alpha", 1.0) * node[4])
    return quantized(result, node[7], node.optional(8), a.dtype) if node.has(7) else result


@rule(ops.matmul)
def _quantize_activations(node: Node) -> Value | None:
    if node["a"].made_by(ops.dequantize_linear) or not node["b"].made_by(ops.dequantize_linear):
        return None
    levels, *parameters = ops.dynamic_quantize_linear(node["a"])
    restored = ops.dequantize_linear(levels, *(ops.reshape(each, [1] * levels.rank) for each in parameters))
    return ops.matmul(restored, node["b"])


@converts("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(node: OnnxNode) -> Sequence[Value]:
    def weights(levels: Value, *parameters: Value) -> Value:
        scale, zero_point = (ops.reshape(each, (each.shape[0], dims.product(each.shape[1:]), 1)) for each in parameters)
        return ops.dequantize_linear(ops.transpose(levels, permutation=(0, 2, 1)), scale, zero_point)

    matrices = weights(node[1], node[8], node[9]), weights(node[2], node[10], node[11])
    with Builder([*FOLDING, _quantize_activations, *QUANTIZATION], label=node.label) as layer:
        graph = layer.finish(as_standard(node, "LSTM", node[0], *matrices, *node.inputs[3:8]))
    return Replay().inline(graph)


def _operand(node: OnnxNode, first: int) -> Value:
    """The numbers that three inputs stand for: levels, a scale and a zero point."""
    return dequantized(node[first], node[first + 1], node.optional(first + 2))


@converts("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def q_linear_binary(node: OnnxNode) -> Value:
    combine = ops.add if node.op_type == "QLinearAdd" else ops.mul
    return quantized(combine(_operand(node, 0), _operand(node, 3)), node[6], node.optional(7), node[0].dtype)


@converts("QLinearConv", "NhwcMaxPool", domain=MICROSOFT)
def window_in_either_layout(node: OnnxNode) -> Value:
    op_type = node.op_type.removeprefix("Nhwc")
    if op_type == "QLinearConv" and not node.flag("channels_last"):
        return as_standard(node, op_type, *node.inputs)[0]
    last = node[0].rank - 1
    return move_axis(as_standard(node, op_type, move_axis(node[0], last, 1), *node.inputs[1:])[0], 1, last)


@converts("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", domain=MICROSOFT)
@converts("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def q_linear_unary(node: OnnxNode) -> Value:
    input, op_type = _operand(node, 0), node.op_type.removeprefix("QLinear")
    if node.flag("channels_last"):
        input = move_axis(input, input.rank - 1, 1)
    if op_type == "Softmax":  # Its axis is the last by default, whichever opset gives the axis its meaning.
        axis = node.axis(input.rank, -1)
        merged = (*input.shape[:axis], dims.product(input.shape[axis:]))
        rows = ops.reshape(input, merged) if node.attribute("opset") < 13 else input
        result = ops.reshape(ops.softmax(rows, axis), input.shape)
    elif op_type == "AveragePool" and node.flag("count_include_pad"):
        result = average_over_whole_windows(node, input)
    else:
        (result,) = as_standard(node, op_type, input)
    if node.flag("channels_last"):
        result = move_axis(result, 1, result.rank - 1)
    return quantized(result, node[3], node.optional(4), node[0].dtype)


@converts("QLinearConcat", domain=MICROSOFT)
def q_linear_concat(node: OnnxNode) -> Value:
    parts = [_operand(node, first) for first in range(2, len(node.inputs), 3)]
    return quantized(ops.concat(parts, node.axis(node[2].rank)), node[0], node[1])


@converts("QLinearWhere", domain=MICROSOFT)
def q_linear_where(node: OnnxNode) -> Value:
    return quantized(ops.select(node[0], _operand(node, 1), _operand(node, 4)), node[7], node[8])
