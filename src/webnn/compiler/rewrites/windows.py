"""Gives windows a form that wastes less work."""

from webnn import ops
from webnn.ir import Node, Results, copy, dims, rule

_LEAST_SAVING = 1.8
"""A rewrite costs a pass through memory, so it must divide the arithmetic by this."""


@rule(ops.pool)
def pool_axis_by_axis(node: Node) -> Results | None:
    (taps, *others), (_, *strides) = node["window"], node["strides"]
    rest = dims.product(others)
    if node["kind"] == "average" or not isinstance(taps, int) or not isinstance(rest, int):
        return None
    if node.output.dtype.bits < 32 and node["kind"] == "sum":
        return None
    if taps * rest < _LEAST_SAVING * (taps * dims.high(dims.product(strides)) + rest):
        return None
    neutral = {"window": 1, "strides": 1, "dilations": 1, "padding": (0, 0)}
    (first,) = copy(node, **{name: [node[name][0], *[plain] * len(others)] for name, plain in neutral.items()})
    return copy(node, input=first, **{name: [plain, *node[name][1:]] for name, plain in neutral.items()})
