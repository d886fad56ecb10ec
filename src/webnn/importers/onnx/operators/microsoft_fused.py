"""Operators of the `com.microsoft` domain that stand for a few standard ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from webnn import ops
from webnn.importers import checks
from webnn.importers.onnx.containers import Item
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.protos import NodeProto
from webnn.importers.onnx.registry import CONVERTERS, MICROSOFT, converts
from webnn.importers.shaping import widened
from webnn.ir import Value
from webnn.ir.types import float32, int32


def as_standard(node: OnnxNode, op_type: str, *inputs: Item | None, opset: int = 19) -> list[Value]:
    """Converts a standard operator that has the attributes and outputs of `node`."""
    converter = CONVERTERS.find(op_type, version=opset)
    assert converter is not None
    proto = NodeProto(op_type=op_type, output=node.proto.output)
    results = converter(replace(node, proto=proto, opset=opset, inputs=inputs))
    return [each for each in (results if isinstance(results, Sequence) else [results]) if isinstance(each, Value)]


def biased(input: Value, bias: Value | None) -> Value:
    return input if bias is None else input + bias


@converts("GatherND", "Trilu", domain=MICROSOFT)
def later_standardized(node: OnnxNode) -> Sequence[Value]:
    return as_standard(node, node.op_type, *node.inputs)


_LATER_DEFAULTS = {"ndim": 1, "state_window": 0, "channels_last": 0, "state_channels_last": 0}


@converts("CausalConvWithState", "LinearAttention", domain=MICROSOFT)
def by_standard_function(node: OnnxNode) -> Sequence[Item | None]:
    """Opset 29 took these over, without the options for other layouts and for rolling a state back."""
    import onnx

    standard = onnx.defs.get_schema(node.op_type).attributes
    for name in node.attributes.keys() - standard.keys():
        if node.attribute(name) != _LATER_DEFAULTS.get(name):
            node.refuse(f"{name}={node.attribute(name)}")
    proto = NodeProto(op_type=node.op_type, input=node.proto.input, output=node.proto.output)
    attributes = {name: attribute for name, attribute in node.attributes.items() if name in standard}
    return node.scope.expand(replace(node, proto=proto, opset=29, attributes=attributes))


@converts("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: OnnxNode) -> Value:
    return ops.gelu(biased(node[0], node.optional(1)), approximate=node.op_type == "FastGelu")


@converts("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: OnnxNode) -> Value:
    input = widened(node[0])
    return ops.cast(input * ops.sigmoid(input * node.attribute("alpha", 1.702)), node[0].dtype)


def _statistics(node: OnnxNode, input: Value, axes: Sequence[int], epsilon: float, centered: bool) -> list[Value]:
    """The mean and the inverse deviation that a normalisation uses, which training reads."""
    input = ops.cast(input, node.data_type("stash_type", float32))
    mean = ops.cast(ops.centre_of(widened(input), axes), input.dtype)
    mean = mean if centered else ops.expand(input.like(0), mean.shape)
    variance = ops.reduce_mean((input - mean) * (input - mean), axes=axes, keep_dimensions=True)
    return [mean, 1 / ops.sqrt(variance + epsilon)]


@converts("SimplifiedLayerNormalization")
@converts("SimplifiedLayerNormalization", domain=MICROSOFT)
def simplified_layer_normalization(node: OnnxNode) -> Sequence[Value]:
    input, scale, epsilon = node[0], node[1], node.attribute("epsilon", 1e-5)
    axes = range(node.axis(input.rank, -1), input.rank)
    if scale.dtype == input.dtype and scale.shape == input.shape[axes[0] :]:
        result = ops.rms_normalization(input, scale=scale, axes=axes, epsilon=epsilon)
    else:
        result = ops.cast(ops.rms_normalization(input, axes=axes, epsilon=epsilon), scale.dtype) * scale
    return [result, _statistics(node, input, axes, epsilon, centered=False)[1]] if node.wants(1) else [result]


@converts("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(node: OnnxNode) -> Sequence[Value | None]:
    centered = node.op_type == "SkipLayerNormalization"
    total = biased(node[0], node.optional(4 if centered else 3)) + node[1]
    axes, epsilon = [total.rank - 1], node.attribute("epsilon", 1e-12)
    if centered:
        result = ops.layer_normalization(total, scale=node[2], bias=node.optional(3), axes=axes, epsilon=epsilon)
    else:
        result = ops.rms_normalization(total, scale=node[2], axes=axes, epsilon=epsilon)
    is_training = node.wants(1) or node.wants(2)
    return result, *(_statistics(node, total, axes, epsilon, centered) if is_training else (None, None)), total


@converts("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(node: OnnxNode) -> Sequence[Value]:
    def rows(table: int, indices: Value) -> Value:
        return ops.gather(node[table], indices, rule=ops.IndexRule.STRICT)

    batch, length = checks.shape_of(node[0], 2)
    total = rows(2, node[0]) + rows(3, node.optional(8) or ops.iota(length))
    if node.has(1):
        total += rows(4, node[1])
    epsilon = node.attribute("epsilon", 1e-12)
    result = ops.layer_normalization(total, scale=node[5], bias=node[6], axes=[2], epsilon=epsilon)
    mask = node.optional(7) or ops.expand(node[0].like(0), (batch, length))
    return result, ops.reduce_sum(ops.cast(mask.equals(1), int32), axes=[1]), total


@converts("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(node: OnnxNode) -> Value:
    def arranged(input: Value, letter: str) -> Value:
        order = list(range(input.rank))
        if node.flag(f"transBatch{letter}"):
            order[:-1] = [*order[1:-1], 0]
        if node.flag(f"trans{letter}"):
            order[-2:] = order[:-3:-1]
        return ops.transpose(input, permutation=order)

    a, b, alpha = node[0], node[1], float(node.attribute("alpha", 1.0))
    if alpha != 1:  # The product may overflow before it is scaled.
        a, b = widened(a), widened(b)
    (product,) = as_standard(node, "MatMul", arranged(a, "A"), arranged(b, "B"))
    return ops.cast(product * alpha, node[0].dtype)


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "": lambda x, *_: x,
    "Relu": lambda x, *_: ops.relu(x),
    "Tanh": lambda x, *_: ops.tanh(x),
    "Sigmoid": lambda x, *_: ops.sigmoid(x),
    "Softplus": lambda x, *_: ops.softplus(x),
    "Softsign": lambda x, *_: ops.softsign(x),
    "HardSwish": lambda x, *_: ops.hard_swish(x),
    "Elu": lambda x, alpha=1.0, *_: ops.elu(x, alpha=alpha),
    "LeakyRelu": lambda x, alpha=0.01, *_: ops.leaky_relu(x, alpha=alpha),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5, *_: ops.hard_sigmoid(x, alpha=alpha, beta=beta),
    "Clip": lambda x, low, high, *_: ops.clamp(x, min_value=low, max_value=high),
}


def _activated(node: OnnxNode, input: Value, parameters: Sequence[float]) -> Value:
    if (name := node.attribute("activation", "")) not in _ACTIVATIONS:
        node.refuse(f"the fused activation {name}")
    return _ACTIVATIONS[name](input, *parameters)


@converts("FusedConv", domain=MICROSOFT)
def fused_conv(node: OnnxNode) -> Value:
    (result,) = as_standard(node, "Conv", *node.inputs[:3])
    return _activated(node, biased(result, node.optional(3)), node.attribute("activation_params", []))


@converts("FusedGemm", domain=MICROSOFT)
def fused_gemm(node: OnnxNode) -> Value:
    names = [name for name in ("activation_alpha", "activation_beta") if name in node.attributes]
    return _activated(node, as_standard(node, "Gemm", *node.inputs)[0], [node.attribute(name) for name in names])
