"""Keeps ONNX Runtime's optimiser from changing results. It works in the graph, since a file has no options."""

from collections.abc import Iterator

import numpy as np

from webnn import ops
from webnn.backends.onnx.quantization import granularity
from webnn.backends.onnx.table import ONNX
from webnn.backends.onnx.writer import OnnxWriter
from webnn.backends.readers import fenced, telling_values
from webnn.ir import Builder, Constant, Graph, Node, Replay, Value, copy, dims
from webnn.ir.types import float16, int4, int8, int16, uint8, uint16

_PRODUCTS = (ops.matmul, ops.gemm, ops.convolution, ops.transposed_convolution)
_CROSSED_BY_QUANTIZATION = (ops.reshape, ops.transpose, ops.slice, ops.reverse, ops.pool)
_LONGEST_INT32_SUM = 2**31 // 255**2


@ONNX.lowers(ops.identity)
def lower_fence(out: OnnxWriter, node: Node) -> str:
    """The optimiser leaves a concatenation of one tensor alone, but widens a float16 node that stands by itself."""
    input = node["input"]
    result = out[input] if input.rank else out.reshaped(input, [1])
    for _ in range(2 if input.dtype is float16 else 1):
        result = out.op("Concat", result, axis=0)
    return result if input.rank else out.op("Squeeze", result)


def with_fences(graph: Graph) -> Graph:
    """The CPU provider computes float16 nodes in float32, and rounds between them only at a fence."""
    unrounded = {value for value in telling_values(graph) if value.dtype is float16}
    return fenced(graph, {*unrounded, *_wrongly_fused(graph)})


def _wrongly_fused(graph: Graph) -> Iterator[Value]:
    """The values across which a fusion would change the result."""
    nodes = list(graph.walk())
    quantized = {node["input"] for node in nodes if node.operator is ops.quantize_linear}
    for node in nodes:
        if node.operator in _PRODUCTS and node.output in quantized and _is_for_an_npu(node):
            continue  # An NPU needs such a group whole.
        if node.operator in _PRODUCTS and not _suits_integer_kernel(node):
            # Float operands would be rounded to the levels of the others.
            yield from filter(_is_dequantized, node.operands)
        elif node.operator is ops.add and not any(map(_is_dequantized, node.operands)):
            # So would a float bias, once it and the product have become one Gemm.
            yield from (term for term in node.operands if node.output in quantized and _is_integer_product(term))
        elif node.operator is ops.quantize_linear and _is_dequantized(node["input"]):
            yield node["input"]  # Two roundings in a row would become one.
        elif node.operator in _CROSSED_BY_QUANTIZATION and _is_dequantized(node["input"]) != (node.output in quantized):
            # A quantisation on one side would be copied to the other, which on x86 gives invalid int8 nodes.
            yield node.output if node.output in quantized else node["input"]
        elif node.operator is ops.mul:
            yield from filter(_is_inverse, node.operands)  # 1 / a * b would become b / a, for integers too.
        if node.operator is ops.pool and node.output in quantized and set(node["dilations"]) != {1}:
            yield node.output  # A quantised average has no dilations.
        if node.operator is ops.pool and _is_padded(node["input"]):
            yield node["input"]  # The zeros would become the pool's own padding, which does not count.


def _is_dequantized(value: Value) -> bool:
    return value.made_by(ops.dequantize_linear) is not None


def _is_integer_product(value: Value) -> bool:
    product = value.made_by(ops.matmul)
    return product is not None and _suits_integer_kernel(product)


def _suits_integer_kernel(node: Node) -> bool:
    """Whether all operands are quantised, the factors to bytes without blocks, and int32 holds any sum."""
    if not all(map(_is_dequantized, node.operands)):
        return False
    a, b = node.operands[:2]
    for factor in filter(None, (a.made_by(ops.dequantize_linear), b.made_by(ops.dequantize_linear))):
        if factor["input"].dtype not in (int8, uint8) or "block_size" in (granularity(factor) or {}):
            return False
    if node.operator in (ops.matmul, ops.gemm):
        terms = a.shape[0 if node.options.get("a_transpose") else -1]
    else:
        terms = dims.product(b.shape[1:])
    return dims.high(terms) <= _LONGEST_INT32_SUM


def _is_for_an_npu(node: Node) -> bool:
    """Whether all operands are quantised without blocks, to widths for which only NPUs have kernels."""
    sources = [source for value in node.operands if (source := value.made_by(ops.dequantize_linear))]
    if len(sources) < len(node.operands) or any("block_size" in (granularity(source) or {}) for source in sources):
        return False
    return sources[0]["input"].dtype is uint16 or (sources[0]["input"].dtype, sources[1]["input"].dtype) == (
        uint8,
        int4,
    )


def _is_inverse(value: Value) -> bool:
    quotient = value.made_by(ops.div)
    return quotient is not None and isinstance(one := quotient["a"], Constant) and one.array.ravel().tolist() == [1]


def _is_padded(value: Value) -> bool:
    cast = value.made_by(ops.cast)
    return (cast["input"] if cast else value).made_by(ops.pad) is not None


def with_unsigned_weights(graph: Graph) -> Graph:
    """On x86 without VNNI, products of uint8 and int8 saturate in pairs. Those of two uint8 do not."""
    return _Unsigning().graph(graph, Builder())


class _Unsigning(Replay):
    def node(self, node: Node) -> tuple[Value, ...]:
        if node.operator is ops.matmul_integer and (node["a"].dtype, node["b"].dtype) == (uint8, int8):
            changes = self._shifted(node, "b", "b_zero_point")
        elif node.operator is ops.convolution_integer and (node["input"].dtype, node["filter"].dtype) == (uint8, int8):
            changes = self._shifted(node, "filter", "filter_zero_point")
        elif node.operator in _PRODUCTS and _suits_integer_kernel(node):
            name = list(node.operator.operands)[1]
            changes = {name: self._dequantized_from_unsigned(node[name].node)}
        else:
            return super().node(node)
        operands = {name: self[value] for name, value in node.operator.operands_in(node.arguments)}
        with Builder.active().labelled(node.label):
            (self.values[node.output],) = copy(node, **operands | changes)
        return (self[node.output],)

    def _dequantized_from_unsigned(self, node: Node) -> Value:
        if node["input"].dtype is uint8 or not isinstance(node["input"], Constant):
            return self[node.output]
        with Builder.active().labelled(node.label):
            return copy(node, scale=self[node["scale"]], **self._shifted(node, "input", "zero_point"))[0]

    def _shifted(self, node: Node, levels: str, zero_point: str) -> dict[str, Value]:
        given = {levels: node[levels], zero_point: node[zero_point] or Constant.of(0, int8)}
        return {name: self._unsigned(value) for name, value in given.items()}

    def _unsigned(self, value: Value) -> Value:
        if isinstance(value, Constant):
            return Constant(np.asarray(value.array.view(np.uint8) ^ 128), value.name)
        return ops.cast(ops.cast(self[value], int16) + 128, uint8)
