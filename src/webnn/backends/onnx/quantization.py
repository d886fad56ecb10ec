"""Quantised operators in ONNX. Keeping them whole keeps the weights small, and lets runtimes use integer kernels."""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.backends.onnx.table import ONNX
from webnn.backends.onnx.windows import window_attributes, window_objection
from webnn.backends.onnx.writer import MICROSOFT, OnnxWriter
from webnn.ir import Array, Builder, Constant, Graph, Node, Replay, Value, copy, dims
from webnn.ir.types import NIBBLES, float16, float32, int8, int16, int32, uint8, uint16
from webnn.reference import evaluate_node

_LEVELS = NIBBLES | {int8, uint8, int16, uint16}


def granularity(node: Node) -> dict[str, int] | None:
    """ONNX's attributes for one scale, one along an axis, or blocks along an axis, if the scales fit one of those."""
    shape, counts = node["input"].shape, node["scale"].shape
    varying = [axis for axis, count in enumerate(counts) if count != 1]
    blocked = [axis for axis, count in enumerate(counts) if count != shape[axis]]
    if dims.names_in(counts):
        return None
    if not varying:
        return {}
    if len(varying) == 1 and varying[0] not in blocked:
        return {"axis": varying[0]}
    if len(blocked) != 1 or not isinstance(shape[axis := blocked[0]], int):
        return None
    block_size = node["block_sizes"][axis] if node["block_sizes"] else shape[axis] // counts[axis]
    return {"axis": axis, "block_size": block_size}


def _linear_objection(node: Node) -> str | None:
    zero_point: Value = node["zero_point"]
    is_plain_int32 = zero_point.dtype is int32 and isinstance(zero_point, Constant) and not zero_point.array.any()
    if zero_point.dtype not in _LEVELS and not (is_plain_int32 and node.operator is ops.dequantize_linear):
        return f"ONNX does not quantise to {zero_point.dtype}"
    if node["scale"].dtype not in (float32, float16):
        return f"ONNX Runtime has no {node['scale'].dtype} scales"
    if zero_point.dtype in NIBBLES and not isinstance(zero_point, Constant):
        return "ONNX Runtime cannot reshape 4-bit zero points"
    return "ONNX has blocks along one axis only" if granularity(node) is None else None


@ONNX.lowers(ops.quantize_linear, ops.dequantize_linear, unless=_linear_objection)
def lower_linear(out: OnnxWriter, node: Node) -> str:
    attributes = granularity(node) or {}
    counts = node["scale"].shape
    shape = counts if "block_size" in attributes else [counts[attributes["axis"]]] if attributes else []
    op_type = "QuantizeLinear" if node.operator is ops.quantize_linear else "DequantizeLinear"
    scale, zero_point = out.reshaped(node["scale"], shape), out.reshaped(node["zero_point"], shape)
    return out.op(op_type, node["input"], scale, zero_point, **attributes)


@ONNX.lowers(ops.dynamic_quantize_linear)
def lower_dynamic_quantize_linear(out: OnnxWriter, node: Node) -> Sequence[str]:
    return out.ops("DynamicQuantizeLinear", 3, node["input"])


def _is_single(zero_point: Value | None) -> bool:
    return zero_point is None or zero_point.type.size == 1


def _matmul_integer_objection(node: Node) -> str | None:
    a_zero, b_zero = node["a_zero_point"], node["b_zero_point"]
    is_per_column = b_zero and node["b"].rank == 2 and isinstance(b_zero.type.size, int)
    return None if _is_single(a_zero) and (_is_single(b_zero) or is_per_column) else "its zero points vary too finely"


@ONNX.lowers(ops.matmul_integer, unless=_matmul_integer_objection)
def lower_matmul_integer(out: OnnxWriter, node: Node) -> str:
    zero_points = node["a_zero_point"], node["b_zero_point"]
    flat = [value and out.reshaped(value, [] if _is_single(value) else [value.type.size]) for value in zero_points]
    return out.op("MatMulInteger", node["a"], node["b"], *flat)


@ONNX.lowers(
    ops.convolution_integer,
    unless=lambda node: window_objection(node) if _is_single(node["filter_zero_point"]) else "its zero points vary",
)
def lower_convolution_integer(out: OnnxWriter, node: Node) -> str:
    given = node["input_zero_point"], node["filter_zero_point"]
    zero_points = [out.reshaped(value, []) if value else None for value in given]
    return out.op("ConvInteger", node["input"], node["filter"], *zero_points, **window_attributes(node))


@ONNX.rewrites(ops.convolution_integer)
def share_zero_point(node: Node) -> Value | None:
    zero_points = node["filter_zero_point"]
    if _is_single(zero_points) or not isinstance(zero_points, Constant) or len(np.unique(zero_points.array)) != 1:
        return None
    return copy(node, filter_zero_point=Constant(zero_points.array[0]))[0]


def _n_bits_objection(node: Node) -> str | None:
    if dims.names_in([node["a"].shape[-1], *node["b"].shape]):
        return "its weights have no fixed size"
    has_float_zeros = node["zero_points"] and node["zero_points"].dtype is not uint8
    return "MatMulNBits lacks that format" if node["bits"] == 2 or has_float_zeros or node["block_size"] > 256 else None


@ONNX.lowers(ops.matmul_n_bits, types={float32, float16}, unless=_n_bits_objection)
def lower_matmul_n_bits(out: OnnxWriter, node: Node) -> str:
    sizes = {"K": node["a"].shape[-1], "N": node["b"].shape[0]}
    return out.op("MatMulNBits", *node.operands, domain=MICROSOFT, **sizes, **node.options)


def _reads_packed_rows(node: Node) -> bool:
    is_plain = node["input"].rank == 2 and (node["gather_axis"], node["quantize_axis"]) == (0, 1)
    is_packed = node["input"].dtype is uint8 and node["bits"] in (4, 8) and isinstance(node["input"], Constant)
    return is_plain and is_packed and node["input"].array.size > 0 and node.output.dtype in (float32, float16)


def block_gather_objection(node: Node) -> str | None:
    if not _reads_packed_rows(node):
        return "GatherBlockQuantized reads rows of packed bytes"
    return None if node["rule"] is ops.IndexRule.ZEROS else "GatherBlockQuantized gives zeros outside its table"


def lower_block_gather(out: OnnxWriter, node: Node) -> str:
    options = {name: node[name] for name in ("gather_axis", "quantize_axis", "block_size", "bits")}
    return out.op("GatherBlockQuantized", *node.operands, domain=MICROSOFT, **options)


def gather_positions_first(node: Node) -> Value | None:
    """A plain gather applies the rule for indices, so that the table meets none that lie outside it."""
    if not _reads_packed_rows(node):
        return None
    rows = ops.cast(ops.iota(node["input"].shape[0]), int32)
    positions = ops.gather(rows, node["indices"], rule=node["rule"])
    return copy(node, indices=positions, rule=ops.IndexRule.ZEROS)[0]


def with_tied_tables(graph: Graph) -> Graph:
    """A table that holds the bytes of a matmul's weights becomes a reshape of those, so that a file has them once."""
    nodes = list(graph.walk())
    tables = {node["input"] for node in nodes if node.operator is ops.gather_block_quantized}
    matrices = [node["b"] for node in nodes if node.operator is ops.matmul_n_bits and isinstance(node["b"], Constant)]
    ties = {
        table: matrix
        for table in tables
        for matrix in matrices
        if isinstance(table, Constant) and np.array_equal(table.array, matrix.array.reshape(len(matrix.array), -1))
    }
    if not ties:
        return graph
    replay = Replay()
    with Builder() as builder:
        inputs = [builder.input(old.name, old.type) for old in graph.inputs]
        replay.values.update({table: ops.reshape(matrix, table.shape) for table, matrix in ties.items()})
        return builder.finish(dict(zip(graph.outputs, replay.inline(graph, inputs))))


def _constant_scales(value: Value) -> Array | None:
    while moved := value.made_by(ops.transpose, ops.reshape, ops.pad):
        value = moved["input"]
    source = value.made_by(ops.dequantize_linear)
    return source["scale"].array.ravel() if source and isinstance(source["scale"], Constant) else None


def misscaled_bias(node: Node) -> str | None:
    """The name of a constant int32 bias whose scale is not known to be the product of its factors' scales."""
    sums = [(list(node.operator.operands)[-1], node)]
    if node.operator is ops.add:
        sums = [(name, term) for name, other in ("ab", "ba") if (term := node[other].made_by(ops.matmul))]
    for name, product in sums:
        bias = node[name] and node[name].made_by(ops.dequantize_linear)
        if not bias or bias["input"].dtype is not int32 or not all(isinstance(v, Constant) for v in bias.operands):
            continue
        a, b, own = map(_constant_scales, (*product.operands[:2], bias.output))
        if a is None or b is None or own is None or len({a.size, b.size, own.size} - {1}) > 1:
            return name
        if not np.allclose(own, a * b, rtol=1e-6, atol=0):
            return name
    return None


def dequantize_bias(node: Node) -> Value | None:
    name = misscaled_bias(node)
    return copy(node, **{name: Constant(evaluate_node(node[name].node)[0])})[0] if name else None
