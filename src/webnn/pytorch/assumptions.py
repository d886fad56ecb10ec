"""What a module's code asked of its sizes as it was traced, as conditions in the graph.

A loaded model traces again where an answer differs. What is made from its graph cannot, so it must refuse those sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import CeilToInt, FloorToInt, IntTrueDiv, Mod, PythonMod, ToFloat

from webnn import ops
from webnn.errors import NotSupportedError
from webnn.ir import Builder, Dim, Graph, Replay, dims
from webnn.ir.operator import escaped
from webnn.pytorch.sizes import is_from_an_operator

_SHAPE_RULES = "fake_impls.py", "_meta_registrations.py"
"""These files of PyTorch's describe the results of operators that stay whole in the trace."""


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


def with_assumptions(
    graph: Graph, examples: Mapping[str, torch.Tensor], guards: Sequence[Any], conditions: Sequence[Any]
) -> Graph:
    """`examples` are the fake tensors that stood for its inputs. `conditions` were assumed without any guard."""
    sizes = {
        symbol: size
        for input in graph.inputs
        if input.name in examples
        for traced, size in zip(examples[input.name].shape, input.shape)
        if isinstance(traced, torch.SymInt)
        for symbol in (traced.node._expr, traced.node.expr)
    }
    failures = {}
    for expression, size in list(sizes.items()):
        if (symbol := _lone_symbol(expression)) is not None:  # The graph does not know that such a size is derived.
            factor, offset = int(expression.coeff(symbol)), int(expression.subs(symbol, 0))
            root = sizes.setdefault(symbol, (size - offset) // factor)
            failures[_distance(size, root * factor + offset)] = expression
    failures |= {_as_dim(each, sizes): each for each in conditions if each.free_symbols <= sizes.keys()}
    without_ones = {symbol: size + _excess(1, _distance(size, 1)) for symbol, size in sizes.items()}
    for guard in filter(_may_change_results, guards):
        if not is_from_an_operator(guard):
            failures[_as_dim(guard.expr, sizes)] = guard.expr
        elif guard.expr.free_symbols <= sizes.keys():  # As in `fits`, it may take a size of 1 for one of 2.
            failures[dims.minimum(_as_dim(guard.expr, sizes), _as_dim(guard.expr, without_ones))] = guard.expr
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


def _lone_symbol(expression: Any) -> Any:
    """That of a size such as `2 * batch + 1`."""
    (factor, symbol) = expression.as_coeff_Add()[1].as_coeff_Mul()
    return symbol if symbol.is_Symbol and factor > 0 and symbol != expression else None


def _may_change_results(guard: Any) -> bool:
    """An operator may ask for a size to choose its steps, as adaptive pooling does, or only for strides and checks."""
    if not is_from_an_operator(guard):  # PyTorch's norms check their batch, but only to raise.
        return getattr(guard.sloc.framework_loc, "name", None) != "_verify_batch_size"
    if guard.sloc.framework_loc.filename.endswith(_SHAPE_RULES):
        return False
    if isinstance(condition := guard.expr, sympy.Ne) and condition.rhs in (0, 1):
        return bool(condition.has(Mod, PythonMod))
    return not (isinstance(condition, sympy.Ge) and condition.rhs == 0 and condition.has(ToFloat))


def _as_dim(expression: Any, sizes: Mapping[Any, Dim]) -> Dim:
    if expression in sizes:
        return sizes[expression]
    if getattr(expression, "is_Integer", False):
        return int(expression)
    if isinstance(expression, CeilToInt | FloorToInt) and isinstance(quotient := expression.args[0], IntTrueDiv):
        dividend, divisor = (_as_dim(argument, sizes) for argument in quotient.args)
        return -(-dividend // divisor) if isinstance(expression, CeilToInt) else dividend // divisor
    if not (function := _FUNCTIONS.get(type(expression).__name__)):
        raise NotSupportedError(
            f"the module's path depends on {expression}, which a graph cannot check; give those axes fixed sizes"
        )
    return function(*(_as_dim(argument, sizes) for argument in expression.args))
