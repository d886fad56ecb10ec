"""Reductions, normalisations and matrix products in ONNX.

Batch normalisation is left to its decomposition: ONNX Runtime folds the mean into the bias, which cancels digits.
"""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.backends.onnx.table import ONNX, ORDERED, REALS, SUMMABLE, direct
from webnn.backends.onnx.writer import OnnxWriter, Tensor
from webnn.ir import Node, Value, dims
from webnn.ir.types import boolean, float32, int32, int64, uint8, uint32, uint64

_REDUCTIONS = {
    ops.reduce_sum: "ReduceSum", ops.reduce_product: "ReduceProd", ops.reduce_max: "ReduceMax",
    ops.reduce_min: "ReduceMin", ops.reduce_mean: "ReduceMean",
}  # fmt: skip

ONNX.lowers(ops.matmul, types=SUMMABLE | {uint32, uint64})(direct("MatMul"))


@ONNX.lowers(ops.reduce_sum, ops.reduce_product, types=SUMMABLE)
@ONNX.lowers(ops.reduce_max, ops.reduce_min, types=ORDERED)
@ONNX.lowers(ops.reduce_mean, types=REALS)
def lower_reduction(out: OnnxWriter, node: Node) -> str:
    if not node["axes"]:  # ONNX would reduce everything.
        return out[node["input"]]
    axes = out.constant(node["axes"])
    return out.op(_REDUCTIONS[node.operator], node["input"], axes, keepdims=int(node["keep_dimensions"]))


@ONNX.lowers(ops.arg_max, ops.arg_min, types=ORDERED)
def lower_position(out: OnnxWriter, node: Node) -> str:
    op_type = "ArgMax" if node.operator is ops.arg_max else "ArgMin"
    position = out.op(op_type, node["input"], axis=node["axis"], keepdims=int(node["keep_dimensions"]))
    return position if node.output.dtype is int64 else out.cast(position, int32)


@ONNX.lowers(ops.cumulative_sum, types=SUMMABLE)
def lower_cumulative_sum(out: OnnxWriter, node: Node) -> str:
    axis = out.constant(node["axis"], int32)
    return out.op("CumSum", node["input"], axis, exclusive=int(node["exclusive"]), reverse=int(node["reversed"]))


@ONNX.lowers(ops.top_k, types=ORDERED)
def lower_top_k(out: OnnxWriter, node: Node) -> Sequence[str]:
    return out.ops("TopK", 2, node["input"], out.sizes([node["k"]]), axis=node["axis"], largest=int(node["largest"]))


@ONNX.lowers(ops.non_zero)
def lower_non_zero(out: OnnxWriter, node: Node) -> str:
    input = node["input"]
    tested = input if input.dtype in (boolean, float32, int32, int64, uint8) else out.cast(input, boolean)
    return out.op("Squeeze", out.op("NonZero", tested), out.constant([0]))


@ONNX.lowers(ops.gemm, types=REALS, unless=lambda node: node["c"] and node["beta"] == 0 and "ONNX would ignore c")
def lower_gemm(out: OnnxWriter, node: Node) -> str:
    scales = {name: float(node[name]) for name in ("alpha", "beta")}
    return out.op("Gemm", *node.operands, **scales, transA=int(node["a_transpose"]), transB=int(node["b_transpose"]))


@ONNX.lowers(ops.softmax, ops.log_softmax, types=REALS)
def lower_softmax(out: OnnxWriter, node: Node) -> str:
    return out.op("Softmax" if node.operator is ops.softmax else "LogSoftmax", node["input"], axis=node["axis"])


def _scale_and_bias(out: OnnxWriter, node: Node, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    input: Value = node["input"]
    shape = [dims.evaluate(input.shape[axis], {}) for axis in axes]
    scale = node["scale"] or out.constant(np.ones(shape), input.dtype)
    return scale, node["bias"] or out.constant(np.zeros(shape), input.dtype)


def _unsuitable_axes(node: Node, axes: Sequence[int], wanted: Sequence[int]) -> str | None:
    if not axes or list(axes) != list(wanted):
        return "ONNX normalises along other axes"
    return "its parameters have no fixed size" if dims.names_in(node["input"].shape[axis] for axis in axes) else None


def layer_normalization_objection(node: Node) -> str | None:
    return _unsuitable_axes(node, node["axes"], range(node.output.rank)[-len(node["axes"]) :])


def lower_layer_normalization(out: OnnxWriter, node: Node, input: Tensor = None) -> str:
    operands = input or node["input"], *_scale_and_bias(out, node, node["axes"])
    return out.op("LayerNormalization", *operands, axis=node["axes"][0], epsilon=float(node["epsilon"]))


ONNX.lowers(ops.layer_normalization, types=REALS, unless=layer_normalization_objection)(lower_layer_normalization)


@ONNX.lowers(
    ops.instance_normalization,
    types=REALS,
    unless=lambda node: _unsuitable_axes(node, [1 if node["layout"] == "nchw" else -1], [1]),
)
def lower_instance_normalization(out: OnnxWriter, node: Node) -> str:
    parameters = _scale_and_bias(out, node, [1])
    return out.op("InstanceNormalization", node["input"], *parameters, epsilon=float(node["epsilon"]))
