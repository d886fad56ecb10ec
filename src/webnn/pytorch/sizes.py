"""The axes that `dynamic_shapes` lets vary, and the sizes for which a trace holds."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import Dim, ExportedProgram
from torch.utils._pytree import tree_leaves

from webnn.errors import BadFeedError
from webnn.pytorch.structure import Arguments, key_of

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Axis:
    name: str | None
    least: int | None = None
    most: int | None = None
    must_vary: bool = True

    def check(self, input: str, number: int, size: int) -> None:
        if size < (self.least or 0) or (self.most is not None and size > self.most):
            limits = f"at least {self.least}" if size < (self.least or 0) else f"at most {self.most}"
            raise BadFeedError(f'axis {number} of input "{input}" has the size {size}, but must be {limits}')


def dynamic_axes(dynamic_shapes: Any, arguments: Arguments) -> list[dict[int, Axis]]:
    """For each tensor. The forms are those of `torch.export`, where a string may stand for a `Dim`."""
    if isinstance(dynamic_shapes, list | tuple):
        if len(dynamic_shapes) != len(arguments.given):
            raise TypeError(f"dynamic_shapes has {len(dynamic_shapes)} entries for {len(arguments.given)} arguments")
        dynamic_shapes = dict(zip(arguments.given, dynamic_shapes))
    if not isinstance(dynamic_shapes, Mapping | None):
        raise TypeError(f"dynamic_shapes must be a dictionary or a tuple, not {dynamic_shapes!r:.80}")
    for name in dynamic_shapes or ():
        if name not in arguments.given:
            raise TypeError(f"dynamic_shapes names {name!r}, but the arguments are {', '.join(arguments.given)}")
    return [
        _axes(_entry(dynamic_shapes, path, name), name, tensor.ndim)
        for path, name, tensor in zip(arguments.paths, arguments.names, arguments.examples)
    ]


def _entry(entry: Any, path: Sequence[Any], name: str) -> Any:
    for key in map(key_of, path):
        if isinstance(entry, Mapping):
            entry = entry.get(key)
        elif isinstance(entry, list | tuple) and isinstance(key, int) and key < len(entry):
            entry = entry[key]
        elif entry is not None:
            raise TypeError(f'dynamic_shapes does not have the form of the example inputs, on the way to "{name}"')
    return entry


def _axes(entry: Any, name: str, rank: int) -> dict[int, Axis]:
    if not isinstance(entry, Mapping | list | tuple | None):
        raise TypeError(f'dynamic_shapes gives {entry!r:.80} for "{name}", but must give axes, as in {{0: "batch"}}')
    axes = {}
    for number, dim in entry.items() if isinstance(entry, Mapping) else enumerate(entry or ()):
        if not isinstance(number, int) or not -rank <= number < rank:
            raise TypeError(f'dynamic_shapes names the axis {number!r} of "{name}", which has {rank} axes')
        if axis := _axis(dim, name):
            axes[number % rank] = axis
    return axes


def _axis(dim: Any, name: str) -> Axis | None:
    if isinstance(dim, str):
        return Axis(dim)
    if isinstance(dim, Dim):
        return Axis(dim.__name__, _limit(dim.min), _limit(dim.max))
    if isinstance(dim, type(Dim.AUTO)):
        is_static = dim.type is Dim.STATIC.type
        return None if is_static else Axis(None, dim.min, dim.max, must_vary=dim.type is Dim.DYNAMIC.type)
    if isinstance(dim, int | None):
        return None
    raise TypeError(f'dynamic_shapes gives {dim!r:.80} for an axis of "{name}"; give a name or a torch.export.Dim')


def _limit(bound: Any) -> int | None:
    return int(bound) if isinstance(bound, int | sympy.Integer) else None


def size_names(
    examples: Sequence[torch.Tensor], names: Sequence[str], axes: Sequence[Mapping[int, Axis]]
) -> dict[str, str]:
    """For each symbol, the first name that the user gave it, or else that of the first axis that has it."""
    given: dict[str, str] = {}
    made: dict[str, str] = {}
    for example, name, own in zip(examples, names, axes):
        for number, size in enumerate(example.shape):
            made.setdefault(str(size), f"{name}.shape[{number}]")
            if number in own and (chosen := own[number].name):
                given.setdefault(str(size), chosen)
    return {symbol: name for symbol, name in (made | given).items() if not symbol.isdecimal()}


def with_sizes(examples: Sequence[torch.Tensor], sizes: Mapping[str, int]) -> Shapes:
    """Their shapes, if the symbols that are named had these sizes, and the others those of the trace."""
    nodes = [dim.node for example in examples for dim in example.shape if not isinstance(dim, int)]
    symbols = {node.expr: sympy.Integer(sizes.get(str(node.expr), node.hint)) for node in nodes if node.expr.is_Symbol}

    def size_of(dim: Any) -> int:
        if isinstance(dim, int):
            return dim
        size = sympy.sympify(sizes.get(str(dim), dim.node.expr)).xreplace(symbols)
        return int(size if size.is_Integer else dim.node.hint)

    return tuple(tuple(map(size_of, example.shape)) for example in examples)


def fits(examples: Sequence[torch.Tensor], shapes: Shapes, shape_env: Any, squeezes: bool) -> bool:
    """Whether all that tracing has assumed of the `examples` holds for these shapes.

    PyTorch's operators ask whether a size is 1 only to choose strides, unless the module `squeezes` such an axis.
    """
    pairs = [(dim, size) for example, shape in zip(examples, shapes) for dim, size in zip(example.shape, shape)]
    if any(dim != size for dim, size in pairs if isinstance(dim, int)):
        return False
    # A size keeps its first expression, in which the guards are written, after another has replaced it.
    symbolic = [(dim.node, sympy.Integer(size)) for dim, size in pairs if not isinstance(dim, int)]
    if squeezes and any(size == 1 for _, size in symbolic):
        return False
    sizes = {node._expr: size for node, size in symbolic if node._expr.is_Symbol}
    for node, size in symbolic:
        if len(unknown := (expression := node.expr.xreplace(sizes)).free_symbols) == 1:
            sizes.update({symbol: root for root in sympy.solve(expression - size) for symbol in unknown})
    if any(node.expr.xreplace(sizes) != size for node, size in symbolic):
        return False
    if not all(limit.xreplace(sizes) for symbol in sizes for limit in _limits_of(symbol, shape_env.var_to_range)):
        return False
    broken = [guard for guard in shape_env.guards if _verdict(guard, sizes) is sympy.false]
    without_ones = {symbol: sympy.Integer(2) if size == 1 else size for symbol, size in sizes.items()}
    return all(is_from_an_operator(guard) and _verdict(guard, without_ones) is sympy.true for guard in broken)


def _verdict(guard: Any, sizes: Mapping[Any, Any]) -> Any:
    try:
        return guard.expr.xreplace(sizes)
    except ZeroDivisionError:  # An earlier guard, which these sizes break, ruled that out.
        return sympy.false


def conditions_of(program: ExportedProgram) -> list[Any]:
    """What `fits` asks of a program's sizes, beside its guards."""
    ranges, squeezes = program.range_constraints, squeezes_varying_axis(program.graph)
    limits = [limit for symbol in ranges for limit in _limits_of(symbol, ranges)]
    return limits + [sympy.Ne(symbol, 1) for symbol in ranges if squeezes]


def _limits_of(symbol: Any, ranges: Mapping[Any, Any]) -> list[Any]:
    """As conditions. As in PyTorch, a lower limit of 2 is only a habit of the tracer."""
    if not (limits := ranges.get(symbol)):
        return []
    least, most = _limit(limits.lower) or 0, _limit(limits.upper)
    return ([symbol >= least] if least > 2 else []) + ([] if most is None else [symbol <= most])


def is_from_an_operator(guard: Any) -> bool:
    place = guard.sloc.framework_loc
    return str(getattr(place, "filename", "")).startswith(os.path.join(os.path.dirname(torch.__file__), "_"))


def squeezes_varying_axis(graph: torch.fx.Graph) -> bool:
    for node in graph.nodes:
        if str(node.target).startswith("aten.squeeze"):
            shape = node.args[0].meta["val"].shape
            axes = tree_leaves(node.args[1:]) or range(len(shape))
            if shape and not all(isinstance(shape[axis], int) for axis in axes):
                return True
    return False
