"""Turns a value of the graph, at an index, into an expression."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from webnn.compiler.buffers import View
from webnn.compiler.kernel import IndexSite
from webnn.compiler.loops.algebra import Loop, index_type
from webnn.compiler.loops.arithmetic import identity
from webnn.compiler.loops.expressions import (
    Apply,
    Expr,
    Given,
    Literal,
    Load,
    Lookup,
    Reduce,
    Row,
    Size,
    computed_as,
    own_weight,
    walk,
)
from webnn.ir import Constant, DataType, Dim, Node, Operator, Output, Shape, Trait, Value, dims
from webnn.ir.types import boolean, float32, int32, int64, uint32, uint64
from webnn.ops.indexing import IndexRule

Formula = Callable[["Tracer", Node, Shape], Expr]
FORMULAS: dict[Operator[..., Any], Formula] = {}
"""For each operator that can be fused, the element of its result at an index."""

MOST_ELEMENTS = 400
"""How many elements of lazy values one expression may involve."""
WORTH_KEEPING = 6
"""The weight from which a row is kept in scratch memory rather than computed again."""

E = TypeVar("E", bound=Expr)


class TooLarge(Exception):
    """The expression has outgrown `MOST_ELEMENTS`."""


@dataclass
class Sources:
    """Where a tracer stops."""

    constant: Callable[[Constant], View]
    stored: dict[Value, View] = field(default_factory=dict)
    given: set[Value] = field(default_factory=set)
    depths: dict[Value, int] = field(default_factory=dict)
    """For each lazy value, the longest chain of lazy values that ends in it."""


class Tracer:
    """Builds the expressions of one kernel. Equal nodes are made once."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.elements: dict[tuple[Value, Shape, tuple[Expr, ...]], Expr] = {}
        """What each lazy value came to at each index."""
        self._nodes: dict[Hashable, Any] = {}
        self._lookups: dict[str, Lookup] = {}
        self._rows: dict[tuple[Value, tuple[Dim | None, ...]], Row] = {}
        self._guards: tuple[Expr, ...] = ()
        self._names = 0

    def at(self, value: Value, index: Sequence[Dim]) -> Expr:
        index = tuple(0 if size == 1 else position for position, size in zip(index, value.shape, strict=True))
        dtype = computed_as(value.dtype)
        if 0 in value.shape:
            return self.literal(0, dtype)
        if value in self.sources.stored:
            return self.cast(self.load(self.sources.stored[value], index), dtype)
        if value in self.sources.given:
            return self._make(Given, dtype)
        if isinstance(value, Constant):
            if value.array.size == 1 and _is_plain(value.array.item()):
                return self.literal(value.array.item(), dtype)
            return self.cast(self.load(self.sources.constant(value), index), dtype)
        key = value, index, self._guards
        if key not in self.elements:
            if len(self.elements) > MOST_ELEMENTS:
                raise TooLarge
            if recalled := self._recall(value, index):
                return recalled
            assert isinstance(value, Output), f"{value} is not bound"
            element = FORMULAS[value.node.operator](self, value.node, index)
            if may_round(value.node):  # A reader in this kernel must see what one in another kernel would load.
                element = self.cast(self.cast(element, value.dtype), dtype)
            self.elements[key] = element
        return self.elements[key]

    def _make(self, kind: Callable[..., E], *fields: Any) -> E:
        key = kind, *(repr(part) if isinstance(part, float) else part for part in fields)
        if key not in self._nodes:
            self._nodes[key] = kind(*fields)
        node: E = self._nodes[key]
        return node

    # Arithmetic

    def literal(self, value: float, dtype: DataType) -> Expr:
        return self._make(Literal, dtype, float(value) if dtype.is_float else int(value))

    def apply(self, operation: str, *arguments: Expr | float, dtype: DataType | None = None) -> Expr:
        """Numbers, and by default the result, take the type of the last expression."""
        like = next(argument for argument in reversed(arguments) if isinstance(argument, Expr)).dtype
        operands = tuple(x if isinstance(x, Expr) else self.literal(x, like) for x in arguments)
        return self._make(Apply, dtype or like, operation, operands)

    def compare(self, a: Expr | float, relation: str, b: Expr | float) -> Expr:
        if relation == "!=" and isinstance(a, Expr) and isinstance(b, Literal) and b.value == 0:
            return self.cast(a, boolean)
        low, high = _position_in(a), _position_in(b)
        if relation in ("<", "<=") and low is not None and high is not None:
            if dims.at_most(low + int(relation == "<"), high):
                return self.literal(True, boolean)
            a, b = (self.size(side, index_type(low, high)) for side in (low, high))
        return self.apply(relation, a, b, dtype=boolean)

    def cast(self, x: Expr, dtype: DataType) -> Expr:
        if x.dtype is dtype:
            return x
        if isinstance(x, Apply) and x.operation == "cast":
            source = x.arguments[0].dtype
            if source is boolean or (source, x.dtype) == (int32, int64) or computed_as(source) is x.dtype is float32:
                return self.cast(x.arguments[0], dtype)  # The first cast changed no value.
        return self.apply("cast", x, dtype=dtype)

    def size(self, value: Dim, dtype: DataType) -> Expr:
        if isinstance(value, int):
            return self.literal(value, dtype)
        return self.cast(self._make(Size, index_type(value), self.lookups_in(value), value), dtype)

    # Memory

    def load(self, view: View, index: Sequence[Dim]) -> Load:
        offset = view.at(index)
        return self._make(Load, view.buffer.dtype, self.lookups_in(offset), view.buffer, offset, self._guards)

    def within(self, position: Dim, size: Dim) -> list[Expr]:
        """The condition that `position` is in [0, size), unless that is certain."""
        if dims.at_most(0, position) and dims.at_most(position + 1, size):
            return []
        unsigned = uint32 if index_type(position, size) is int32 else uint64
        return [self.compare(self.size(position, unsigned), "<", self.size(size, unsigned))]

    @contextmanager
    def guarded(self, conditions: Sequence[Expr]) -> Iterator[None]:
        """Loads made inside touch memory only where `conditions` hold."""
        outer, self._guards = self._guards, (*self._guards, *conditions)
        yield
        self._guards = outer

    def provided(self, conditions: Sequence[Expr], value: Expr, otherwise: float) -> Expr:
        for condition in conditions:
            value = self.apply("select", condition, value, otherwise)
        return value

    def look_up(self, node: Node, index: Expr, size: Dim) -> tuple[Dim, list[Expr]]:
        """The position that `index` means under the node's rule, and the conditions on which it means one."""
        rule: IndexRule = node["rule"]
        if isinstance(index, Literal):
            fixed = int(index.value) + (size if index.value < 0 and rule is not IndexRule.STRICT else 0)
            if not self.within(fixed, size):
                return fixed, []
        if (node, index, size) not in self._nodes:
            site = IndexSite(str(node), rule) if can_fail(node) else None
            wraps = rule not in (IndexRule.STRICT, IndexRule.VALID)
            lookup = Lookup(index_type(size), self._name(), index, size, wraps, site)
            self._nodes[node, index, size] = self._lookups[lookup.name] = lookup
        position = dims.counter(self._nodes[node, index, size].name, size)
        if rule is not IndexRule.ZEROS:
            return position, []
        wide = self.cast(index, int64)
        return position, [
            self.compare(self.size(-size, int64), "<=", wide),
            self.compare(wide, "<", self.size(size, int64)),
        ]

    def lookups_in(self, *sizes: Dim) -> tuple[Lookup, ...]:
        return tuple(lookup for name, lookup in self._lookups.items() if name in dims.names_in(sizes))

    # Loops

    def _name(self) -> str:
        self._names += 1
        return dims.counter_name(str(self._names))

    def loop(self, extent: Dim, most: Dim | None = None) -> Loop:
        return Loop(self._name(), extent, extent if most is None else most)

    def loops(self, shape: Sequence[Dim]) -> tuple[list[Loop], Shape]:
        """Loops over the axes that need one, and the index that they run through."""
        loops = [None if size == 1 else self.loop(size) for size in shape]
        return [loop for loop in loops if loop], tuple(loop.counter if loop else 0 for loop in loops)

    def reduce(self, operation: str, loops: Sequence[Loop], body: Expr) -> Expr:
        if any(loop.most == 0 for loop in loops):
            return self.literal(identity(operation, body.dtype), body.dtype)
        if not loops:
            return body
        result = Reduce(body.dtype, self.lookups_in(*(loop.extent for loop in loops)), operation, tuple(loops), body)
        if not self._guards and all(loop.extent == loop.most for loop in loops):
            self._offer_rows(result)
        return result

    def _offer_rows(self, filler: Reduce) -> None:
        """Notes the costly values that a reduction runs through, so that later loops can read them back."""
        counters: list[Dim] = [loop.counter for loop in filler.loops]
        own, extents = dims.names_in(counters), tuple(loop.extent for loop in filler.loops)
        for (value, index, guards), kept in self.elements.items():
            if guards or not own <= kept.names:
                continue
            axes = [axis for axis, position in enumerate(index) if position in counters]
            others = dims.names_in(position for position in index if position not in counters)
            whole = [(index[axis], value.shape[axis]) for axis in axes] == list(zip(counters, extents))
            if not whole or own & others or any(dims.is_counter_name(name) for name in filler.names - others):
                continue
            if sum(map(own_weight, walk(kept, stop=lambda node: not own & node.names))) >= WORTH_KEEPING:
                pattern = tuple(None if axis in axes else position for axis, position in enumerate(index))
                offset = dims.flatten(counters, extents)
                self._rows.setdefault((value, pattern), Row(kept.dtype, filler, kept, offset))

    def _recall(self, value: Value, index: Shape) -> Expr | None:
        for (kept, pattern), row in self._rows.items():
            if kept is value and not self._guards and all(a is None or a == b for a, b in zip(pattern, index)):
                inside = tuple(position for fixed, position in zip(pattern, index) if fixed is None)
                offset = dims.flatten(inside, row.filler.sizes)
                return self._make(Load, row.dtype, self.lookups_in(offset), row, offset)
        return None


def _position_in(x: Expr | float) -> Dim | None:
    """What an int64 is in terms of counters and sizes, if it is that simple."""
    if not isinstance(x, Expr) or x.dtype is not int64:
        return None
    if isinstance(x, Literal):
        return int(x.value) if abs(x.value) < 2**31 else None
    source = x.arguments[0] if isinstance(x, Apply) and x.operation == "cast" else x
    return source.value if isinstance(source, Size) and not source.lookups else None


def may_round(node: Node) -> bool:
    """Whether the result, computed in a wider type, may be a number that its own type lacks."""
    return not node.has(Trait.EXACT) and node.arguments.get("kind") != "max"


def can_fail(node: Node) -> bool:
    return node.arguments.get("rule") in (IndexRule.WRAP, IndexRule.STRICT)


def _is_plain(number: float) -> bool:
    """Scales and zero points differ from layer to layer. Left in memory, they let those layers share their code."""
    return isinstance(number, int) or not math.isfinite(number) or (16 * math.frexp(number)[0]).is_integer()
