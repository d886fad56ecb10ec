"""Rewrites the nodes that a back end refuses into ones that it takes."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from webnn import ops
from webnn.ir import (
    Builder,
    Constant,
    DataType,
    Declined,
    Graph,
    Node,
    Operator,
    Replay,
    Results,
    Rule,
    Trait,
    Value,
    copy,
    dims,
    operators_with,
    rewrite,
)
from webnn.ir.builder import Rewrite
from webnn.ir.types import boolean, float32, float64, int8, int32, int64, uint8
from webnn.passes.abilities import INDEX_OPERATORS, Abilities
from webnn.passes.bounds import Bounds, Interval
from webnn.passes.folding import FOLDING
from webnn.passes.indices import index_refusal

NOT_DATA = ("indices", "condition")
_CARRIERS = (uint8, int8, int32, int64, float32, float64)
_TIED_TO_A_TYPE = (ops.cast, ops.bit_cast, ops.if_else, ops.loop)
_MOVE_ELEMENTS = (*operators_with(Trait.MOVEMENT), ops.select)
_ONLY_COMPARE = (ops.pad, ops.max, ops.min, ops.compare, ops.arg_max, ops.arg_min, ops.top_k, ops.non_zero)
_EXTREMES = (ops.reduce_max, ops.reduce_min)
_WRAP_ALIKE = (ops.add, ops.sub, ops.mul, ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.bitwise_not)


class Legalizer:
    """Tries a back end's own rewrites, then the decomposition, then a wider type.

    A form counts only if the back end takes all of it, so what must move to another back end moves whole.
    """

    def __init__(self, abilities: Abilities) -> None:
        self.abilities = abilities
        self._bounds = Bounds()
        self._rule = Rule((), self._legalize)
        self._reasons: dict[Node, str] = {}
        self._being_rewritten: list[tuple[Any, ...]] = []

    def run(self, graph: Graph, fold: bool = True) -> Graph:
        return rewrite(graph, [*(FOLDING if fold else ()), self._rule], "legalize")

    def refusal(self, node: Node) -> str | None:
        """Why the back end cannot take a node that `run` left, or one in its regions."""
        if node.operator is ops.require:
            return None
        if reason := self._reasons.get(node) or self.abilities.refusal(node):
            return reason
        if node.operator in INDEX_OPERATORS:
            return index_refusal(node, self.abilities.indexing[node.operator])
        inner = (f"it holds {n}, and {why}" for r in node.regions for n in r.nodes if (why := self.refusal(n)))
        return next(inner, None)

    def _legalize(self, node: Node) -> Results | Declined | None:
        if node.operator is ops.require:
            return None
        if (reason := self.abilities.refusal(node)) is None:
            return self._with_narrow_indices(node) if node.operator in INDEX_OPERATORS else None
        kind = (node.operator, *(value.type for value in node.operands), *node.options.values())
        obstacles = []
        if kind not in self._being_rewritten:  # Forms may lead in a circle.
            self._being_rewritten.append(kind)
            try:
                for form in self._other_forms(node):
                    if isinstance(outcome := self._attempt(form, node), Graph):
                        return Replay().inline(outcome)
                    obstacles += [outcome] if outcome else []
            finally:
                self._being_rewritten.pop()
        self._reasons[node] = obstacles[0] if obstacles and node.operator.decomposition else reason
        return None

    def _attempt(self, form: Rewrite, node: Node) -> Graph | str | None:
        """The nodes of another form if the back end takes them all, or else what stands in the way."""
        with Builder([*FOLDING, self._rule], label=Builder.active().label) as trial:
            results = form(node)
            if results is None or isinstance(results, Declined):
                return results.reason if results else None
            expansion = trial.finish([results] if isinstance(results, Value) else results)
        return next(filter(None, map(self.refusal, expansion.nodes)), expansion)

    def _other_forms(self, node: Node) -> Iterator[Rewrite]:
        yield from self.abilities.rewrites.get(node.operator, ())
        if decomposition := node.operator.decomposition:
            yield lambda node: decomposition(**node.arguments)
        elif data := data_operand(node):
            for carrier in carriers(node.operator, data.dtype, node.options):
                yield functools.partial(_computed_in, carrier, data.dtype)

    def _with_narrow_indices(self, node: Node) -> Results | None:
        """Clamps indices before a back end can cut them. Placement leaves that step with the host."""
        indices = node["indices"]
        if indices.dtype not in self.abilities.cut_types or self.refusal(node):
            return None
        if isinstance(indices, Constant) and all(isinstance(size, int) for size in ops.indexed_sizes(node)):
            return None
        if not self._bounds(indices).within(self.abilities.held):
            lowest, highest = self.abilities.held.numeric()
            indices = ops.clamp(indices, min_value=lowest, max_value=highest)
        elif indices.dtype is int32:
            return None
        return copy(node, indices=ops.cast(indices, int32))


def data_operand(node: Node) -> Value | None:
    """The first operand that is no index or condition."""
    return next((value for name, value in node.operator.operands_in(node.arguments) if name not in NOT_DATA), None)


def carriers(operator: Operator[..., Any], dtype: DataType, options: Mapping[str, Any]) -> list[DataType]:
    """The other types in which a core operator gives the same results."""
    if operator in _TIED_TO_A_TYPE or (dtype is boolean and operator is ops.bitwise_not):
        return []
    if dtype.is_float:
        return [float32] if dtype.bits < 32 else []
    moves = operator in _MOVE_ELEMENTS or (operator in INDEX_OPERATORS and options.get("reduction", "none") == "none")
    compares = operator in _ONLY_COMPARE + _EXTREMES or options.get("kind") == "max"

    def suits(carrier: DataType) -> bool:
        if carrier.is_float:
            return (moves or compares) and dtype.bits <= carrier.bits // 2
        same_bits = not dtype.is_signed and carrier.bits == dtype.bits and (moves or operator in _WRAP_ALIKE)
        return same_bits or Interval.of(dtype).fits(carrier)

    return [carrier for carrier in _CARRIERS if carrier != dtype and suits(carrier)]


def _computed_in(carrier: DataType, dtype: DataType, node: Node) -> Results:
    def widened(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(widened, argument))
        return None if argument is None else ops.cast(argument, carrier)

    results = copy(node, **{name: widened(node[name]) for name in node.operator.operands if name not in NOT_DATA})
    if node.operator in _EXTREMES and dtype.is_integer and 0 in map(dims.low, node["input"].shape):
        lowest, highest = dtype.limits  # What no elements give depends on the type.
        results = (ops.clamp(results[0], min_value=lowest, max_value=highest),)
    return [new if new.dtype == old.dtype else ops.cast(new, old.dtype) for old, new in zip(node.outputs, results)]
