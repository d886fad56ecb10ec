"""Attention."""

import math

from webnn import ops
from webnn.ir import Builder, Node, Value
from webnn.ops.transformer import grouped_matmul, weigh_in_view, weigh_values


def attention_with_a_branch(node: Node) -> Value:
    """Takes the two further products that keep hidden NaNs and infinities out only in a run that has any."""
    return weigh_values(weigh=_weigh_plainly_if_finite, **node.arguments)


def _weigh_plainly_if_finite(weights: Value, value: Value, in_view: Value) -> Value:
    with Builder.active().region() as region:
        plain = region.finish([grouped_matmul(weights, value)])
    with Builder.active().region() as region:
        careful = region.finish([weigh_in_view(weights, value, in_view)])
    return ops.if_else(ops.abs(ops.reduce_sum(value)) < math.inf, then=plain, otherwise=careful)[0]
