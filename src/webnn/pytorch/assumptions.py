"""What a module's code asked of its sizes as it was traced, as conditions in the graph.

A loaded model traces again where an answer differs. What is made from its graph cannot, so it must refuse those sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from webnn import ops
from webnn.errors import NotSupportedError
from webnn.ir import Builder, Dim, Graph, Replay, dims
from webnn.ir.operator import escaped
from webnn.pytorch.sizes import is_from_an_operator


def _distance(a: Dim, b: Dim) -> Dim:
    return dims.maximum(a - b, b - a)


def _excess(a: Dim, b: Dim) -> Dim:
    return dims.maximum(a - b, 0)


# By the names of SymPy's classes and PyTorch's. A condition becomes a number that is 0 if it holds, and else positive.
_FUNCTIONS: Mapping[str, Callable[..., Dim]] = {
    "Add": lambda *terms: dims.total(terms),
    "Mul": lambda *factors: dims.product(factors),
    "Pow": lambda base, exponent: dims.product([base] * exponent),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": dims.minimum,
    "Max": dims.maximum,
    "Equality": _distance,
    "Unequality": lambda a, b: _excess(1, _distance(a, b)),
    "LessThan": _excess,
    "GreaterThan": lambda a, b: _excess(b, a),
    "StrictLessThan": lambda a, b: _excess(a + 1, b),
    "StrictGreaterThan": lambda a, b: _excess(b + 1, a),
    "And": dims.maximum,
    "Or": dims.minimum,
    "Not": lambda failure: _excess(1, failure),
}


def with_assumptions(graph: Graph, examples: Mapping[str, torch.Tensor], guards: Sequence[Any]) -> Graph:
    """`examples` are the fake tensors that stood for its inputs."""
    sizes = {
        symbol: size
        for input in graph.inputs
        if input.name in examples
        for traced, size in zip(examples[input.name].shape, input.shape)
        if isinstance(traced, torch.SymInt)
        for symbol in (traced.node._expr, traced.node.expr)
    }
    failures = {_as_dim(guard.expr, sizes): guard.expr for guard in guards if not is_from_an_operator(guard)}
    if not (failures := {zero: condition for zero, condition in failures.items() if zero != 0}):
        return graph
    with Builder() as builder:
        builder.inputs.extend(graph.inputs)
        for zero, condition in failures.items():
            shown = sorted({sizes[symbol] for symbol in condition.free_symbols & sizes.keys()}, key=str)
            where = " and ".join(f"{escaped(str(size))} is {{}}" for size in shown)
            message = f"the module takes another path where {where}; for that, load it again with fixed sizes"
            with builder.labelled("the module takes another path for these sizes"):
                ops.require(zero=zero, message=message, shown=shown, implied=False)
        return builder.finish(dict(zip(graph.outputs, Replay().inline(graph, graph.inputs))))


def _as_dim(expression: Any, sizes: Mapping[Any, Dim]) -> Dim:
    if expression in sizes:
        return sizes[expression]
    if getattr(expression, "is_Integer", False):
        return int(expression)
    if not (function := _FUNCTIONS.get(type(expression).__name__)):
        raise NotSupportedError(
            f"the module's path depends on {expression}, which a graph cannot check; give those axes fixed sizes"
        )
    return function(*(_as_dim(argument, sizes) for argument in expression.args))
