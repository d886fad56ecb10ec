"""Patterns that read as formulas: `x * call(ops.sigmoid, x)`, where `x = Capture("x")`.

The matcher tries commuted operands, and refuses a match whose intermediates something else reads.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from webnn.ir.builder import Builder, Declined, Rule
from webnn.ir.graph import OPERATORS, Constant, Node, Value
from webnn.ir.operator import Operator

_DIGITS_WRITTEN = 2e-6
"""How closely a model's author is expected to have spelled a constant such as sqrt(2 / pi)."""


@dataclass(frozen=True)
class Match:
    named: Mapping[str, Any] = field(default_factory=dict)
    nodes: frozenset[Node] = frozenset()

    def naming(self, name: str, found: object) -> Iterator[Match]:
        """A name that occurs twice stands for the same thing both times."""
        if self.named.get(name, found) == found:
            yield Match({**self.named, name: found}, self.nodes)


class Pattern:
    def matches(self, value: Value, so_far: Match) -> Iterator[Match]:
        raise NotImplementedError

    @property
    def roots(self) -> tuple[Operator[..., Any], ...]:
        """The operators that can make a matching value."""
        raise NotImplementedError

    def __add__(self, other: Pattern | float) -> Call:
        return call(OPERATORS["add"], self, other)

    def __sub__(self, other: Pattern | float) -> Call:
        return call(OPERATORS["sub"], self, other)

    def __mul__(self, other: Pattern | float) -> Call:
        return call(OPERATORS["mul"], self, other)

    def __truediv__(self, other: Pattern | float) -> Call:
        return call(OPERATORS["div"], self, other)

    def __rtruediv__(self, other: float) -> Call:
        return call(OPERATORS["div"], other, self)

    def __pow__(self, other: Pattern | float) -> Call:
        return call(OPERATORS["pow"], self, other)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)


@dataclass(frozen=True)
class Capture(Pattern):
    """Any value, or as an option of `call`, any option."""

    name: str

    def matches(self, value: Value, so_far: Match) -> Iterator[Match]:
        return so_far.naming(self.name, value)


def scalar_of(value: Value) -> float | None:
    """The number in a float constant of one element."""
    if isinstance(value, Constant) and value.array.size == 1 and value.dtype.is_float:
        return float(value.array.item())
    return None


@dataclass(frozen=True)
class Scalar(Pattern):
    """A float constant of one element: any, under a name, or a given number as well as its type can hold it."""

    wanted: str | float

    def matches(self, value: Value, so_far: Match) -> Iterator[Match]:
        if (number := scalar_of(value)) is None:
            return
        if isinstance(self.wanted, str):
            yield from so_far.naming(self.wanted, number)
        elif _agree(number, self.wanted) or number == scalar_of(value.like(self.wanted)):
            yield so_far


def _agree(found: object, wanted: object) -> bool:
    if isinstance(found, float) and isinstance(wanted, float) and not wanted.is_integer():
        return math.isclose(found, wanted, rel_tol=_DIGITS_WRITTEN)
    return found == wanted


@dataclass(frozen=True)
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def matches(self, value: Value, so_far: Match) -> Iterator[Match]:
        yield from self.first.matches(value, so_far)
        yield from self.second.matches(value, so_far)

    @property
    def roots(self) -> tuple[Operator[..., Any], ...]:
        return self.first.roots + self.second.roots


@dataclass(frozen=True)
class Call(Pattern):
    operator: Operator[..., Any]
    operands: tuple[Pattern, ...]
    options: Mapping[str, Any]

    @property
    def roots(self) -> tuple[Operator[..., Any], ...]:
        return (self.operator,)

    def matches(self, value: Value, so_far: Match) -> Iterator[Match]:
        node = value.made_by(self.operator)
        if node is None or len(node.operands) != len(self.operands) or _scalar_adds_axes(node):
            return
        start = [Match(so_far.named, so_far.nodes | {node})]
        for name, wanted in self.options.items():
            if isinstance(wanted, Capture):
                start = [match for before in start for match in before.naming(wanted.name, node[name])]
            elif not _agree(node[name], wanted):
                return
        for operands in node.operand_orders():
            found = start
            for pattern, operand in zip(self.operands, operands):
                found = [match for before in found for match in pattern.matches(operand, before)]
            yield from found


def _scalar_adds_axes(node: Node) -> bool:
    return all(value.rank < node.output.rank for value in node.operands if scalar_of(value) is None)


def call(operator: Operator[..., Any], *operands: Pattern | float, **options: Any) -> Call:
    """A node with just these operands, and at least these options."""
    return Call(operator, tuple(each if isinstance(each, Pattern) else Scalar(each) for each in operands), options)


def match(pattern: Pattern, value: Value) -> Mapping[str, Any] | None:
    """What `pattern` names if `value` fits it, whatever else reads the intermediates."""
    return next((found.named for found in pattern.matches(value, Match())), None)


def rewrites(pattern: Pattern) -> Callable[[Callable[..., Value | Declined]], Rule]:
    """Makes a rule of a function, which gets what `pattern` names as keywords and builds the replacement."""

    def define(replacement: Callable[..., Value | Declined]) -> Rule:
        @functools.wraps(replacement)
        def rewrite(root: Node) -> Value | Declined | None:
            outcome: Value | Declined | None = None
            for match in pattern.matches(root.output, Match()):
                reads = Counter(value for node in match.nodes for value in node.operands)
                readers = Builder.active().readers
                if any(readers[node.output] > reads[node.output] for node in match.nodes - {root}):
                    outcome = Declined("something else reads an intermediate")
                elif isinstance(outcome := replacement(**match.named), Value):
                    break
            return outcome

        return Rule(pattern.roots, rewrite)

    return define
