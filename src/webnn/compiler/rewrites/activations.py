"""Gives activations a form that is more accurate, or cheaper, than their portable decomposition."""

from webnn import ops
from webnn.compiler.operators import logistic, normal_cdf
from webnn.ir import Node, Value, rule
from webnn.ir.types import float32, float64
from webnn.ops.activations import gelu_logit


@rule(ops.gelu, ops.sigmoid)
def activate_by_one_function(node: Node) -> Value | None:
    input: Value = node["input"]
    is_normal = node.operator is ops.gelu and not node["approximate"]
    if input.dtype is float64:
        return input * normal_cdf(input) if is_normal else None
    wide = ops.cast(input, float32)
    if node.operator is ops.sigmoid:
        return ops.cast(logistic(wide), input.dtype)
    return ops.cast(wide * (normal_cdf(wide) if is_normal else logistic(gelu_logit(wide))), input.dtype)
