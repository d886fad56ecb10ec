"""Gives activations a form that is more accurate than their portable decomposition."""

from webnn import ops
from webnn.compiler.operators import normal_cdf
from webnn.ir import Node, Value, rule
from webnn.ir.types import float32, float64


@rule(ops.gelu)
def gelu_without_cancelling(node: Node) -> Value | None:
    if node["approximate"]:
        return None
    input: Value = node["input"]
    wide = input if input.dtype is float64 else ops.cast(input, float32)
    return ops.cast(wide * normal_cdf(wide), input.dtype)
