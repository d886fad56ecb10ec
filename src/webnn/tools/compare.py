"""Finds where two back ends, or two precisions, stop agreeing."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from webnn import backends
from webnn.api.context import MLContext, create_context
from webnn.api.graph import Compiled
from webnn.ir import Array, DataType, Graph, Output, Signature, Value
from webnn.ir.types import NIBBLES

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Difference:
    node: str
    error: float
    detail: str


@dataclass(frozen=True)
class Comparison:
    errors: dict[str, float]
    """For each output: the largest difference, for floats as a share of the baseline's largest value."""
    tolerance: float
    first_difference: Difference | None = None
    first_nan: str | None = None
    """If an output of the subject has a NaN, the first input or node that has one."""
    first_infinity: str | None = None
    """If an output has an infinity, or a NaN that one may have caused, the first input or node that has an infinity."""

    @property
    def agree(self) -> bool:
        return all(error <= self.tolerance for error in self.errors.values())


def compare(
    subject: Compiled, feeds: Mapping[str, Any], baseline: MLContext | None = None, tolerance: float = TOLERANCE
) -> Comparison:
    """Runs a model or a graph where it was compiled, and on `baseline`: by default, the reference back end."""
    graph, (_, inputs) = subject.graph_for(feeds), subject.executable_for(feeds)
    arrays, _ = Signature.of(graph).bind(inputs)
    pair = _Pair(graph, arrays, subject.context, baseline or create_context("reference"))
    outputs = pair.run(len(graph.nodes), list(graph.outputs.values()))
    errors = {name: _error(*outputs[value]) for name, value in graph.outputs.items()}
    has_nan, has_infinity = (any(test(ours).any() for ours, _ in outputs.values()) for test in (np.isnan, np.isinf))
    agree = Comparison(errors, tolerance).agree
    if agree and not has_nan and not has_infinity:
        return Comparison(errors, tolerance)
    everything = pair.run(len(graph.nodes), _source_results(graph))
    difference = None if agree else _first_difference(everything, tolerance) or _bisected(pair, tolerance)
    suspects = {value: arrays[value.name] for value in graph.inputs} | {v: ours for v, (ours, _) in everything.items()}

    def first(test: Callable[[Array], Array], is_in_outputs: bool) -> str | None:
        found = (_name(value) for value, array in suspects.items() if test(array).any())
        return next(found, "the outputs" if is_in_outputs else None)

    nan = first(np.isnan, True) if has_nan else None
    infinity = first(np.isinf, has_infinity) if has_nan or has_infinity else None
    return Comparison(errors, tolerance, difference, nan, infinity)


_Results = dict[Value, tuple[Array, Array]]


class _Pair:
    def __init__(self, graph: Graph, feeds: Mapping[str, Array], *contexts: MLContext) -> None:
        self.graph, self.feeds = graph, feeds
        self.backends = [backends.create(context.backend, context.options) for context in contexts]

    def run(self, node_count: int, values: Sequence[Value]) -> _Results:
        """What each back end makes of `values`, given the first `node_count` nodes."""
        outputs = {f"value {index}": value for index, value in enumerate(values)}
        part = Graph(self.graph.inputs, self.graph.nodes[:node_count], outputs)
        ours, theirs = (backend.compile(part).run(self.feeds) if values else {} for backend in self.backends)
        return {value: (ours[name], theirs[name]) for name, value in outputs.items()}


def _source_results(graph: Graph) -> list[Value]:
    """The values that depend on an input and leave their source node, of which an importer may make several nodes."""
    variable: set[Value] = set(graph.inputs)
    leaving = set(graph.outputs.values())
    for node in graph.nodes:
        if not variable.isdisjoint(node.inputs):
            variable.update(node.outputs)
        leaving.update(
            v for v in node.inputs if not (node.label and isinstance(v, Output) and v.node.label == node.label)
        )
    wanted = variable & leaving
    return [value for node in graph.nodes for value in node.outputs if value in wanted and value.dtype not in NIBBLES]


def _bisected(pair: _Pair, tolerance: float) -> Difference | None:
    """Making every value an output stops fusion, and with it some faults. Cutting the graph short does not."""
    nodes, candidates = pair.graph.nodes, _source_results(pair.graph)

    @cache
    def difference_after(count: int) -> Difference | None:
        made = {value for node in nodes[:count] for value in node.outputs}
        needed = {*pair.graph.outputs.values(), *(value for node in nodes[count:] for value in node.inputs)}
        return _first_difference(pair.run(count, [v for v in candidates if v in made and v in needed]), tolerance)

    return difference_after(bisect.bisect(range(len(nodes)), False, key=lambda n: difference_after(n) is not None))


def _first_difference(results: _Results, tolerance: float) -> Difference | None:
    for value, (ours, theirs) in results.items():
        if (error := _error(ours, theirs)) > tolerance:
            if ours.shape != theirs.shape:
                return Difference(_name(value), error, f"the shape is {list(ours.shape)}, not {list(theirs.shape)}")
            worst = np.unravel_index(_distances(ours, theirs).argmax(), ours.shape)
            detail = f"element {list(map(int, worst))} is {ours[worst]!s}, not {theirs[worst]!s}"
            return Difference(_name(value), error, detail)
    return None


def _distances(ours: Array, theirs: Array) -> Array:
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    with np.errstate(all="ignore"):
        distances = np.abs(ours.astype(np.float64) - theirs.astype(np.float64))
    least = 0 if DataType.of(ours.dtype).is_float else 1  # float64 cannot tell all integers apart
    return np.where(same, 0, np.where(np.isnan(distances), math.inf, np.maximum(distances, least)))


def _error(ours: Array, theirs: Array) -> float:
    if ours.shape != theirs.shape:
        return math.inf
    distance = float(_distances(ours, theirs).max(initial=0))
    if not DataType.of(ours.dtype).is_float:
        return distance
    return distance / (float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0)) or 1)


def _name(value: Value) -> str:
    return repr(value.node) if isinstance(value, Output) else repr(value)
