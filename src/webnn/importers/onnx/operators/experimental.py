"""Operators that ONNX withdrew before opset 10, and that files converted from Caffe, Core ML and Keras still hold."""

from webnn import ops
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.operators.movement import slice_by_inputs
from webnn.importers.onnx.registry import converts
from webnn.ir import Constant, Value

converts("DynamicSlice")(slice_by_inputs)


@converts("Affine")
def affine(node: OnnxNode) -> Value:
    return ops.linear(node[0], alpha=node.attribute("alpha", 1.0), beta=node.attribute("beta", 0.0))


@converts("Scale", "ImageScaler")
def scale(node: OnnxNode) -> Value:
    scaled: Value = node[0] * node.attribute("scale", 1.0)
    bias = node.attribute("bias", None)
    return scaled + ops.along(Constant.of(bias, scaled.dtype), 1, 4) if bias else scaled


@converts("ScaledTanh", "ParametricSoftplus")
def scaled_activation(node: OnnxNode) -> Value:
    activate = ops.tanh if node.op_type == "ScaledTanh" else ops.softplus
    result: Value = activate(node[0] * node.attribute("beta")) * node.attribute("alpha")
    return result


@converts("Crop")
def crop(node: OnnxNode) -> Value:
    (batch, channels, height, width), (left, top, right, bottom) = node[0].shape, node.attribute("border")
    sizes = node.attribute("scale", None) or [height - top - bottom, width - left - right]
    return ops.slice(node[0], [0, 0, top, left], [batch, channels, *sizes])
