"""A package computes integers in float32. This adds a check wherever one may be too large to be exact.

A large integer may pass through nodes that keep its order, such as a clamp: rounded, it is still large. It is checked
where it is computed, where its digits matter, and where it leaves the package.
"""

from webnn import ops
from webnn.backends.coreml.table import EXACT
from webnn.errors import NotSupportedError
from webnn.ir import Builder, Constant, Graph, Node, Value, checkpoint, copy
from webnn.ir.types import float32, int32
from webnn.passes.abilities import Abilities
from webnn.passes.bounds import Bounds, Interval
from webnn.passes.indices import Guarded
from webnn.passes.legalize import NOT_DATA, Legalizer
from webnn.passes.status import StatusReplay

_SUMMING = (ops.matmul, ops.reduce_sum, ops.reduce_product, ops.cumulative_sum)
_ARITHMETIC = (ops.add, ops.sub, ops.mul, ops.div, *_SUMMING)
_PROBLEM = "an integer is too large for Core ML, whose floats of 32 bits are exact below 2**24"


def may_be_inexact(graph: Graph) -> list[Node]:
    """The nodes whose result is not proven to be exact."""
    bounds, found = Bounds(), []
    bounds.bound_iterations(graph)
    for node in graph.walk():
        if _needs_check(node, bounds):
            found.append(node)
            for value in _integers(node):
                if isinstance(value, Constant) and not bounds(value).within(EXACT):
                    raise NotSupportedError(f"{node}: {_PROBLEM}, and a constant spans {list(bounds(value))}")
            if _computes(node) and node.output.dtype.bits >= 32:
                bounds.assume(node.output, Interval(EXACT.low if node.output.dtype.is_signed else 0, EXACT.high))
    return found


def with_checks(guarded: Guarded, nodes: list[Node], abilities: Abilities) -> Guarded:
    """Reports through the status output when one of `nodes`, or an output, holds an integer that is too large."""
    bounds = Bounds()
    outputs = {name: value for name, value in guarded.results.items() if _is_large(value, bounds)}
    if not nodes and not outputs:
        return guarded
    replay = _Checking(abilities, guarded, nodes, outputs)
    graph = checkpoint(replay.with_status(guarded.graph), "overflow")
    return Guarded(Legalizer(abilities).run(graph, fold=False), replay.checks)


def _is_large(value: Value, bounds: Bounds) -> bool:
    return value.dtype.is_integer and not bounds(value).within(EXACT)


def _integers(node: Node) -> list[Value]:
    operands = node.operator.operands_in(node.arguments)
    return [value for name, value in operands if name not in NOT_DATA and value.dtype.is_integer]


def _computes(node: Node) -> bool:
    """Whether a node makes integers that are not among its operands'."""
    if node.operator is ops.cast:
        source, target = node["input"].dtype, node.output.dtype
        return target.is_integer and target.bits >= 32 and source.is_signed and not target.is_signed
    grows = node.operator in _ARITHMETIC or node.options.get("reduction") in ("add", "mul")
    return grows and node.output.dtype.is_integer


def _needs_check(node: Node, bounds: Bounds) -> bool:
    large = [_is_large(value, bounds) for value in _integers(node)]
    if _computes(node):
        return any(large) or _is_large(node.output, bounds)
    if node.operator is ops.compare:
        return large == [True, True]
    wraps = node.operator is ops.cast and node.output.dtype.is_integer and node.output.dtype.bits < 32
    return (wraps or node.operator is ops.top_k) and any(large)


def _is_exact(value: Value) -> Value:
    return ops.abs(ops.cast(value, float32)) <= EXACT.numeric()[1]


class _Checking(StatusReplay):
    def __init__(self, abilities: Abilities, guarded: Guarded, nodes: list[Node], outputs: dict[str, Value]) -> None:
        super().__init__(abilities, frozenset(), guarded.checks)
        self.nodes, self.outputs = set(nodes), outputs

    def node(self, node: Node) -> tuple[Value, ...]:
        results = super().node(node)
        if node in self.nodes:
            with Builder.active().labelled(node.label):
                for value in _integers(node):
                    if not isinstance(value, Constant):
                        self.check(_is_exact(self[value]), f"{node}: {_PROBLEM}")
                if _computes(node):
                    self.check(self._has_exact_result(node), f"{node}: {_PROBLEM}")
        return results

    def check_outputs(self) -> None:
        for name, value in self.outputs.items():
            self.check(_is_exact(self[value]), f'the output "{name}": {_PROBLEM}')

    def _has_exact_result(self, node: Node) -> Value:
        """Repeats the node on floats, which do not wrap around. Magnitudes stand for the partial results of a sum."""
        result = self[node.output]
        if node.operator is ops.div:
            return _is_exact(result)
        operands = {name: self[value] for name, value in node.operator.operands_in(node.arguments)}
        for name in sorted(operands.keys() - NOT_DATA):
            operands[name] = ops.cast(operands[name], float32)
            if node.operator in _SUMMING or "reduction" in node.options:
                operands[name] = ops.abs(operands[name])
        is_exact = _is_exact(result if node.operator is ops.cast else copy(node, **operands)[0])
        return is_exact if result.dtype.is_signed else is_exact & (ops.cast(result, int32) >= 0)
