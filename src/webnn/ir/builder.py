"""Makes graphs. A builder may rewrite each node as it arrives, so one sweep reaches a fixed point."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import Token
from dataclasses import dataclass
from typing import Any, Self

from webnn.ir import dims
from webnn.ir.graph import OPERATORS, Constant, Graph, Input, Node, Value
from webnn.ir.operator import ACTIVE_BUILDER, Checker, Condition, NodeSink, Operator, Results
from webnn.ir.types import TensorType

logger = logging.getLogger("webnn.rewrite")

# Small constants are compared by value when looking for equal nodes; large ones by identity.
_SMALL = 16


@dataclass(frozen=True)
class Declined:
    """Why a rule that nearly matched left its node alone."""

    reason: str


Rewrite = Callable[[Node], Results | Declined | None]


@dataclass(frozen=True)
class Rule:
    """Builds a replacement for a node whose operands are already rewritten. No `operators` means all."""

    operators: tuple[Operator[..., Any], ...]
    rewrite: Rewrite


def rule(*operators: Operator[..., Any]) -> Callable[[Rewrite], Rule]:
    return lambda rewrite: Rule(operators, rewrite)


class Builder:
    """Collects the nodes that are made inside `with builder:`. With `share`, equal nodes are made once."""

    def __init__(self, rules: Iterable[Rule] = (), *, share: bool = True, label: str = "") -> None:
        self.rules, self.share, self.label = tuple(rules), share, label
        self.inputs: list[Input] = []
        self.nodes: list[Node] = []
        self.readers: Counter[Value] = Counter()
        self.required: set[dims.Dim] = set()
        """What earlier `require` nodes have shown to be 0, for a rule to keep."""
        self.spent: Counter[str] = Counter()
        """How much of each budget the rules have used, here and in regions."""
        self._rules_for: dict[Operator[..., Any], list[Rewrite]] = {}
        self._made: dict[Hashable, tuple[Value, ...]] = {}
        self._tokens: list[Token[NodeSink]] = []

    @staticmethod
    def active() -> Builder:
        builder = ACTIVE_BUILDER.get()
        assert isinstance(builder, Builder)
        return builder

    def __enter__(self) -> Self:
        self._tokens.append(ACTIVE_BUILDER.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        ACTIVE_BUILDER.reset(self._tokens.pop())

    def region(self) -> Builder:
        """A builder for a nested graph, which may read this one's values."""
        inner = Builder(self.rules, share=self.share, label=self.label)
        inner.readers, inner.spent = self.readers, self.spent
        return inner

    @contextmanager
    def labelled(self, label: str) -> Iterator[None]:
        outer, self.label = self.label, label
        try:
            yield
        finally:
            self.label = outer

    def input(self, name: str, type: TensorType) -> Input:
        self.inputs.append(Input(name, type))
        return self.inputs[-1]

    def is_shared(self, value: Value) -> bool:
        """While a graph is being rewritten: whether more than one node reads `value`."""
        return self.readers[value] > 1

    def apply(self, operator: Operator[..., Any], arguments: dict[str, Any]) -> tuple[Value, ...]:
        key = (operator, _identity(tuple(arguments.values()))) if self.share else None
        if key in self._made:
            return self._made[key]
        check = Checker(operator, arguments, self.label)
        types = operator.infer(check)
        for condition in check.conditions:
            self.require(condition)
        node = Node(operator, arguments, types, self.label, check.defines)
        results = self._rewritten(node)
        if results is None:
            self.nodes.append(node)
            results = node.outputs
        if key:
            self._made[key] = results
        return results

    def require(self, condition: Condition) -> None:
        OPERATORS["require"](zero=condition.zero, message=condition.message, shown=condition.shown)

    def _rewritten(self, node: Node) -> tuple[Value, ...] | None:
        if node.operator not in self._rules_for:
            self._rules_for[node.operator] = [
                rule.rewrite for rule in self.rules if not rule.operators or node.operator in rule.operators
            ]
        for rewrite in self._rules_for[node.operator]:
            outcome = rewrite(node)
            if isinstance(outcome, Declined):
                logger.debug("%s declined %s: %s", rewrite.__name__, node, outcome.reason)
            elif outcome is not None:
                results = (outcome,) if isinstance(outcome, Value) else tuple(outcome)
                if len(results) != len(node.outputs) or not all(map(_may_replace, results, node.outputs)):
                    raise AssertionError(f"{rewrite.__name__} turned {node.outputs} into {results}")
                return results
        return None

    def finish(self, outputs: Mapping[str, Value] | Sequence[Value]) -> Graph:
        """The graph of those nodes that `outputs` need. A region's outputs need no names."""
        named = outputs if isinstance(outputs, Mapping) else {str(index): v for index, v in enumerate(outputs)}
        needed = set(named.values())
        follow_names = any(node.defines for node in self.nodes)
        names = set(dims.names_in(dim for value in needed for dim in value.shape))
        kept = []
        for node in reversed(self.nodes):
            defines_needed = not names.isdisjoint(dims.names_in(node.defines))
            if node.operator.effect or defines_needed or not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
                if follow_names:
                    names |= node.dimension_names()
        return Graph(self.inputs, kept[::-1], named)


def _identity(argument: Any) -> Hashable:
    if isinstance(argument, tuple):
        return tuple(map(_identity, argument))
    if isinstance(argument, Constant) and argument.array.size <= _SMALL:
        return argument.type, argument.array.tobytes()
    result: Hashable = repr(argument) if isinstance(argument, float) else argument  # -0.0 == 0.0, but they differ
    return result


def _may_replace(new: Value, old: Value) -> bool:
    return (
        new.dtype == old.dtype
        and new.rank == old.rank
        and not any(a != b and dims.differ(a, b) for a, b in zip(new.shape, old.shape))
    )


def copy(node: Node, **changes: Any) -> tuple[Value, ...]:
    """Adds a node like `node` to the active builder, with other operands or options."""
    return Builder.active().apply(node.operator, node.operator.bind((), {**node.arguments, **changes}))
