"""Runs a graph, one node at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from webnn import ops, stopping
from webnn.errors import BadIndexError, NotSupportedError, OperationError
from webnn.ir import Array, Condition, Constant, Graph, Node, Operator, Signature, Symbolic, Value, dims
from webnn.reference.indexing import BadIndex
from webnn.reference.registry import IMPLEMENTATIONS, NOT_WIDENED

Observer = Callable[[Node, Sequence[Array]], None]


def evaluate(graph: Graph, feeds: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Array]:
    """The outputs of `graph`, as arrays that nothing else holds. `observe` sees the results of each node."""
    arrays, sizes = Signature.of(graph).bind(feeds)
    results = _Environment({}, sizes, observe).run(graph, [arrays[value.name] for value in graph.inputs])
    return {name: np.array(result, order="C") for name, result in zip(graph.outputs, results)}


def evaluate_node(
    node: Node, values: Mapping[Value, Array] | None = None, sizes: Mapping[str, int] | None = None
) -> list[Array]:
    """The results of `node`, which may be views. `values` has an array for each input that is not a constant."""
    return _Environment(values or {}, sizes or {}).compute(node)


class _Environment:
    """The values and sizes that one run of a graph or region knows."""

    def __init__(self, values: Mapping[Value, Array], sizes: Mapping[str, int], observe: Observer | None = None):
        self.values, self.sizes, self.observe = dict(values), dict(sizes), observe

    def __getitem__(self, value: Value) -> Array:
        return value.array if isinstance(value, Constant) else self.values[value]

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        self.values.update(zip(graph.inputs, inputs))
        reads_left = graph.uses.copy()
        for node in graph.nodes:
            stopping.check()
            results = self.compute(node)
            if self.observe:
                self.observe(node, results)
            self.values.update(zip(node.outputs, results))
            reads_left.subtract(node.inputs)
            for value in (*node.inputs, *node.outputs):
                if not reads_left[value]:
                    self.values.pop(value, None)
        return [self[value] for value in graph.outputs.values()]

    def compute(self, node: Node) -> list[Array]:
        with np.errstate(all="ignore"):
            results = _NEEDS_SCOPE.get(node.operator, _Environment._call)(self, node)
            arrays = [
                np.asarray(r).astype(v.dtype.numpy, copy=False) for v, r in zip(node.outputs, results, strict=True)
            ]
        for output, array in zip(node.outputs, arrays):
            found = dict(zip(output.shape, array.shape))
            self.sizes.update((dim.name, found[dim]) for dim in node.defines if dim in found)
            if array.shape != (expected := self._resolved(output.shape)):
                raise AssertionError(f"the reference gives {node} the shape {array.shape}, not {expected}")
        return arrays

    def _resolved(self, argument: Any, widen: bool = False) -> Any:
        if isinstance(argument, Value):
            return self[argument].astype(np.float64) if widen and argument.dtype.is_float else self[argument]
        if isinstance(argument, tuple):
            return tuple(self._resolved(item, widen) for item in argument)
        return dims.evaluate(argument, self.sizes) if isinstance(argument, Symbolic) else argument

    def _call(self, node: Node) -> Sequence[Array]:
        if node.operator not in IMPLEMENTATIONS:
            raise NotSupportedError(f"{node} has no reference implementation")
        widen = node.operator not in NOT_WIDENED
        arguments = {name: self._resolved(argument, widen) for name, argument in node.arguments.items()}
        try:
            results = IMPLEMENTATIONS[node.operator](**arguments)
        except BadIndex as bad:
            raise BadIndexError(ops.bad_index_message(node, *bad.args)) from None
        return [results] if node.operator.has_one_output else list(results)

    def _region(self, region: Graph, inputs: Sequence[Array] = ()) -> list[Array]:
        scope = _Environment({value: self[value] for value in region.captures}, self.sizes, self.observe)
        for value, array in zip(region.inputs, inputs):
            named = ((dims.name_of(dim), size) for dim, size in zip(value.shape, array.shape))
            scope.sizes.update((name, size) for name, size in named if name)
        return scope.run(region, inputs)

    def _require(self, node: Node) -> Sequence[Array]:
        if self._resolved(node["zero"]):
            raise TypeError(Condition.of(node).describe(self.sizes))
        return []

    def _read_dimension(self, node: Node) -> Sequence[Array]:
        size = int(self[node["input"]])
        if not node["low"] <= size <= node["high"]:
            raise OperationError(f"{node}: the size {size} is outside [{node['low']}, {node['high']}]")
        self.sizes[node.defines[0].name] = size
        return [self[node["input"]]]

    def _if_else(self, node: Node) -> Sequence[Array]:
        return self._region(node["then" if self[node["condition"]] else "otherwise"])

    def _loop(self, node: Node) -> Sequence[Array]:
        trip_count, condition, carried = self._resolved((node["trip_count"], node["condition"], node["initial"]))
        count = len(carried)
        scans: list[list[Array]] = [[] for _ in node.outputs[count:]]
        iteration = 0
        while (trip_count is None or iteration < trip_count) and (condition is None or condition):
            condition, *results = self._region(node["body"], [np.array(iteration, np.int64), *carried])
            carried = results[:count]
            for scan, result in zip(scans, results[count:]):
                scan.append(result)
            iteration += 1
            stopping.check()  # The body may have no nodes.
        return [*carried, *(self._stacked(node, output, scan) for output, scan in zip(node.outputs[count:], scans))]

    def _stacked(self, node: Node, output: Value, scan: Sequence[Array]) -> Array:
        if len({array.shape for array in scan}) > 1:
            raise OperationError(f"{node}: a scanned value changes its shape between iterations")
        if not scan:
            return np.empty([0 if dim in node.defines else self._resolved(dim) for dim in output.shape])
        return np.stack(scan)


_NEEDS_SCOPE: dict[Operator[..., Any], Callable[[_Environment, Node], Sequence[Array]]] = {
    ops.require: _Environment._require,
    ops.read_dimension: _Environment._read_dimension,
    ops.if_else: _Environment._if_else,
    ops.loop: _Environment._loop,
}
