"""Groups of nodes for which the WebGPU provider has one kernel. On a GPU, a small model's time goes on launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from webnn import ops
from webnn.backends.lowering import LoweringTable
from webnn.backends.onnx.quantization import block_gather_objection, lower_block_gather
from webnn.backends.onnx.table import SHORT_REALS
from webnn.backends.onnx.writer import MICROSOFT, OnnxWriter
from webnn.ir import Builder, Checker, Graph, Node, Replay, TensorType, Value, copy, dims, operator
from webnn.ir.types import int32
from webnn.ops.decomposition import decomposes


@operator(a=SHORT_REALS, b=SHORT_REALS, scale=SHORT_REALS)
def add_and_normalize(check: Checker, a: Value, b: Value, scale: Value, *, epsilon: float) -> tuple[TensorType, ...]:
    """The RMS normalisation of a + b along the last axis, and a + b itself."""
    return a.type, a.type


@decomposes(add_and_normalize)
def _add_then_normalize(a: Value, b: Value, scale: Value, epsilon: float) -> Sequence[Value]:
    return ops.rms_normalization(a + b, scale=scale, axes=[a.rank - 1], epsilon=epsilon), a + b


def fused(graph: Graph) -> Graph:
    # Sizes that depend on data are renamed by a replay, and the provider takes no such node anyway.
    return graph if any(node.defines for node in graph.nodes) else _Fusing(graph).graph(graph, Builder())


class _Fusing(Replay):
    """A fused node also gives what some earlier ones did, and takes their place for later readers."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._uses, self._nodes = graph.uses, set(graph.nodes)
        self._first_reader: dict[Value, Node] = {}
        for node in graph.nodes:
            for value in node.inputs:
                self._first_reader.setdefault(value, node)

    def node(self, node: Node) -> tuple[Value, ...]:
        is_fusible = node in self._nodes and node.outputs and node.outputs[0].dtype in SHORT_REALS
        fuse = _FUSIONS.get(node.operator) if is_fusible else None
        with Builder.active().labelled(node.label):
            replaced = fuse(self, node) if fuse else None
        if replaced is None:
            return super().node(node)
        self.values.update(replaced)
        return (self[node.output],)

    def biased_product(self, node: Node) -> dict[Value, Value] | None:
        for term, bias in node.operands, node.operands[::-1]:
            product = term.made_by(ops.matmul)
            if product and self._uses[term] == 1 and product["b"].rank == 2 and bias.shape == term.shape[-1:]:
                *rows, inner = product["a"].shape
                flat = ops.reshape(self[product["a"]], [dims.product(rows), inner])
                return {node.output: ops.reshape(ops.gemm(flat, self[product["b"]], c=self[bias]), term.shape)}
        return None

    def narrow_lookup(self, node: Node) -> dict[Value, Value]:
        """Beyond 32 bits, every index is outside the table alike."""
        indices = self[node["indices"]]
        if indices.dtype is not int32:
            lowest, highest = int32.limits
            indices = ops.cast(
                ops.clamp(indices, min_value=max(lowest, indices.dtype.limits[0]), max_value=highest), int32
            )
        operands = {name: self[value] for name, value in node.operator.operands_in(node.arguments)}
        return {node.output: copy(node, **operands | {"indices": indices})[0]}

    def residual_norm(self, node: Node) -> dict[Value, Value] | None:
        total = node["input"].made_by(ops.add)
        if not total or _norm_objection(node) or node.output.rank not in (2, 3):
            return None
        if total["a"].shape != total["b"].shape or self._first_reader.get(total.output) is not node:
            return None
        results = add_and_normalize(self[total["a"]], self[total["b"]], self[node["scale"]], epsilon=node["epsilon"])
        return dict(zip((node.output, total.output), results))


_FUSIONS: dict[object, Callable[[_Fusing, Node], dict[Value, Value] | None]] = {
    ops.add: _Fusing.biased_product,
    ops.rms_normalization: _Fusing.residual_norm,
    ops.gather_block_quantized: _Fusing.narrow_lookup,
}


def _norm_objection(node: Node) -> str | None:
    is_plain = node["scale"] and list(node["axes"]) == [node.output.rank - 1]
    return None if is_plain else "its kernel has a scale, and runs along the last axis"


def _gather_objection(node: Node) -> str | None:
    return "its kernel takes no zero points" if node["zero_points"] else block_gather_objection(node)


def add_lowerings(table: LoweringTable[OnnxWriter]) -> None:
    @table.lowers(ops.rms_normalization, types=SHORT_REALS, unless=_norm_objection)
    def lower_rms_normalization(out: OnnxWriter, node: Node) -> str:
        return out.op("SimplifiedLayerNormalization", *node.operands, axis=-1, epsilon=float(node["epsilon"]))

    @table.lowers(add_and_normalize)
    def lower_add_and_normalize(out: OnnxWriter, node: Node) -> Sequence[str]:
        kernel, epsilon = "SkipSimplifiedLayerNormalization", float(node["epsilon"])
        normalized, _, _, total = out.ops(kernel, 4, *node.operands, domain=MICROSOFT, epsilon=epsilon, unused=(1, 2))
        return normalized, total

    table.lowers(ops.gather_block_quantized, unless=_gather_objection)(lower_block_gather)
