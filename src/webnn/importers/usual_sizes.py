"""Keeps sizes symbolic through arithmetic in floats that rounds only for huge inputs, such as `ceil(n / 2)`."""

from collections.abc import Mapping

from webnn import ops
from webnn.ir import Builder, Dim, Graph, Node, Replay, Rule, TensorType, Value, dims
from webnn.passes.shape_arithmetic import FOLDED_OPERATORS, folded, is_always_below

_MOST_GROWTH = 64
"""A steeper formula would round for sizes that are not huge, and is computed at run time."""
_TOO_LARGE = "the inputs are too large for this form of the model, whose sizes would round in float32"


class UsualSizes:
    """`rule` folds what the portable passes cannot prove exact. That holds while all of `excesses` are 0."""

    def __init__(self, inputs: Mapping[str, TensorType]) -> None:
        self._names = dims.names_in(size for type in inputs.values() for size in type.shape)
        self.excesses: list[Dim] = []
        self.rule = Rule(FOLDED_OPERATORS, self._fold)

    def _fold(self, node: Node) -> Value | None:
        assumed: list[Dim] = []

        def is_below(size: Dim, limit: int) -> bool:
            if is_always_below(size, limit):
                return True
            growth = sum(abs(coefficient) for monomial, coefficient in dims.terms_of(size).items() if monomial)
            assumed.append(excess := dims.maximum(size - limit + 1, 1 - limit - size, 0))
            return growth <= _MOST_GROWTH and dims.names_in([size]) <= self._names and dims.low(excess) == 0

        if not any(value.dtype.is_float for value in node.operands) or (result := folded(node, is_below)) is None:
            return None
        self.excesses = list(dict.fromkeys([*self.excesses, *assumed]))
        return result

    def guarded(self, graph: Graph) -> Graph:
        """`graph`, refusing the sizes that it would be wrong for. A model runs those on a variant."""
        if not self.excesses:
            return graph
        with Builder() as builder:
            inputs = [builder.input(value.name, value.type) for value in graph.inputs]
            for excess in self.excesses:
                ops.require(zero=excess, message=_TOO_LARGE, shown=())
            return builder.finish(dict(zip(graph.outputs, Replay().inline(graph, inputs))))
