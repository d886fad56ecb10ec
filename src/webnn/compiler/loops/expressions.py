"""What one element of a tensor is: a graph of loads, arithmetic and reductions over loop counters."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

from webnn.compiler.buffers import Buffer
from webnn.compiler.kernel import IndexSite
from webnn.compiler.loops.algebra import Loop, replaced
from webnn.compiler.loops.arithmetic import OPERATIONS
from webnn.ir import DataType, Dim, Shape, Symbolic, dims
from webnn.ir.types import bfloat16, float16, float32

T = TypeVar("T")


def computed_as(dtype: DataType) -> DataType:
    return float32 if dtype in (float16, bfloat16) else dtype


@dataclass(frozen=True, eq=False)
class Expr:
    dtype: DataType

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    @property
    def sizes(self) -> Shape:
        """The dimensions that this node itself evaluates."""
        return ()

    @cached_property
    def names(self) -> frozenset[str]:
        """The counters and named sizes that the value depends on."""
        return dims.names_in(self.sizes).union(*(operand.names for operand in self.operands))


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    value: float


@dataclass(frozen=True, eq=False)
class Given(Expr):
    """What a tuned kernel has in its registers."""


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    operation: str
    """A key of `OPERATIONS`."""
    arguments: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Lookup(Expr):
    """The position in [0, size) that an index from the data means. Dimensions refer to it by `name`."""

    name: str
    index: Expr
    size: Dim
    wraps: bool
    site: IndexSite | None
    """Who is blamed for an index that had to be clamped."""

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Indexed(Expr):
    """A node whose `sizes` may mention lookups."""

    lookups: tuple[Lookup, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.lookups


@dataclass(frozen=True, eq=False)
class Size(Indexed):
    value: Dim

    @property
    def sizes(self) -> Shape:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class Load(Indexed):
    source: Buffer | Row
    offset: Dim
    guards: tuple[Expr, ...] = ()
    """Unless all of these hold, no memory is touched and the value is arbitrary."""

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (*self.lookups, *self.guards, *([self.source] if isinstance(self.source, Row) else []))

    @property
    def sizes(self) -> Shape:
        return (self.offset,)


@dataclass(frozen=True, eq=False)
class Reduce(Indexed):
    operation: str
    loops: tuple[Loop, ...]
    body: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (*self.lookups, self.body)

    @property
    def sizes(self) -> Shape:
        return tuple(loop.extent for loop in self.loops)

    @property
    def rounds(self) -> bool:
        """Whether the order of the terms matters."""
        return self.dtype.is_float and self.operation in ("add", "mul")

    @cached_property
    def names(self) -> frozenset[str]:
        inside = dims.names_in(self.sizes).union(*(operand.names for operand in self.operands))
        return inside - {loop.name for loop in self.loops}


@dataclass(frozen=True, eq=False)
class Row(Expr):
    """Scratch memory in which `filler` leaves the values of `kept` as it meets them, each at `offset`."""

    filler: Reduce
    kept: Expr
    offset: Dim

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.filler,)


@dataclass(frozen=True)
class Store:
    place: Load
    value: Expr
    operation: str | None = None
    """How the value is combined with what is there."""


def walk(*roots: Expr, stop: Callable[[Expr], bool] = lambda node: False) -> list[Expr]:
    """Each node once, after its operands. Those for which `stop` holds are left out, and not entered."""
    seen: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in seen and not stop(node):
            for operand in node.operands:
                visit(operand)
            seen[node] = None

    for root in roots:
        visit(root)
    return list(seen)


def own_weight(node: Expr) -> int:
    if isinstance(node, Apply):
        return OPERATIONS[node.operation].weight
    return 4 if isinstance(node, Lookup) else int(isinstance(node, Load | Size | Reduce))


def weight(expr: Expr) -> int:
    """Roughly the instructions that one vector takes."""
    return sum(map(own_weight, walk(expr)))


class Renaming:
    """A change of counters: `values` gives the old ones, and `loops` each reduction's new ones. Then come `later`."""

    def __init__(
        self, values: Mapping[str, Dim], loops: Mapping[Reduce, Sequence[Loop]], later: Sequence[Mapping[str, Dim]] = ()
    ) -> None:
        self._steps, self._loops = [step for step in (values, *later) if step], loops
        self._done: dict[Expr, Expr] = {}

    def __call__(self, part: T) -> T:
        result: Any = part
        if isinstance(part, Symbolic):
            result = functools.reduce(replaced, self._steps, cast(Dim, part))
        elif isinstance(part, tuple):
            result = tuple(map(self, part))
        elif isinstance(part, Loop | Store):
            result = self._rebuilt(part)
        elif isinstance(part, Expr) and (self._steps or self._loops):
            if part not in self._done:
                self._done[part] = self._rebuilt(part)
            result = self._done[part]
        return cast(T, result)

    def _rebuilt(self, part: Any) -> Any:
        fields = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
        if isinstance(part, Reduce):
            fields["loops"] = tuple(self._loops.get(part, part.loops))
        return type(part)(*map(self, fields.values()))
