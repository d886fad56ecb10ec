"""The lowering table: the one record of what a back end supports, and of how it writes each operator."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from webnn import ops
from webnn.ir import DataType, Dim, Graph, Node, Operand, Operator, Value, dims
from webnn.ir.builder import Rewrite
from webnn.ir.operator import MAX_RANK, describe_ranks
from webnn.ir.types import ANY
from webnn.passes.abilities import Abilities, Indexing
from webnn.passes.bounds import INT32, Interval
from webnn.passes.legalize import NOT_DATA, carriers, data_operand
from webnn.passes.placement import Placement

Writer = TypeVar("Writer")
AnyOperator = Operator[..., Any]
Objection = Callable[[Node], str | Literal[False] | None]
"""Says why a node is declined, in words that can follow "because"."""

ANY_RANK = range(MAX_RANK + 1)
MISFITS = "webnn:misfits"
"""The output that a speculating pass adds. The host computes it first, and it is 0 if the pass guessed rightly."""


@dataclass(frozen=True)
class LoweringLimits:
    """What a lowering takes. `types` and `ranks` apply to the data: the first operand that is no index or condition."""

    types: frozenset[DataType] = ANY
    ranks: range = ANY_RANK
    unless: tuple[Objection, ...] = ()

    def objection(self, node: Node, backend: str) -> str | None:
        if data := data_operand(node):
            if data.dtype not in self.types:
                return f"{backend} has no {node.operator.name} for {data.dtype}"
            if data.rank not in self.ranks:
                return f"{backend} needs {describe_ranks(self.ranks)} for {node.operator.name}, not {data.rank}"
        return next((reason for objection in self.unless if (reason := objection(node))), None)

    def __and__(self, other: LoweringLimits) -> LoweringLimits:
        ranks = range(max(self.ranks.start, other.ranks.start), min(self.ranks.stop, other.ranks.stop))
        return LoweringLimits(self.types & other.types, ranks, self.unless + other.unless)


@dataclass(frozen=True)
class Lowering(Generic[Writer]):
    lower: Callable[[Writer, Node], Any]
    limits: LoweringLimits


@dataclass(frozen=True)
class LoweringTable(Generic[Writer]):
    """Maps operators to functions `(writer, node)`. The writer, and what the functions return, are the back end's own.

    A node that no entry takes is rewritten, decomposed or widened if that helps, and otherwise moves to `cpu`.
    """

    name: str
    indexing: Mapping[AnyOperator, Indexing]
    types: frozenset[DataType] = ANY
    """The types that any tensor may have."""
    max_rank: int = MAX_RANK
    sizes: Literal["fixed", "named", "any"] = "any"
    """Whether sizes must be numbers, may follow from those of the inputs, or may also depend on data."""
    empty_tensors: bool = True
    fails_on_empty: tuple[AnyOperator, ...] = ()
    """Operators that must not meet an empty tensor. A run in which one would is compiled for its own sizes."""
    cut_types: frozenset[DataType] = frozenset()
    """Integer types of which the back end gets only those values that provably lie in `held`."""
    held: Interval = INT32
    loses_nan: tuple[AnyOperator, ...] = ()
    """The searches for an extreme that pass over NaN, and so get a guard."""
    prepare: Callable[[Graph], Graph] = field(default=lambda graph: graph)
    """A pass of the back end's own, which runs before any node is decomposed."""
    speculate: Callable[[Graph], Graph] = field(default=lambda graph: graph)
    """A pass before that, for forms that suit most runs. The others take a second program, made without it."""
    spreads_nan: Callable[[Node], Dim] = field(default=lambda node: 0)
    """A size that is 0 unless such a form may carry NaN too far. A run that then gives NaN takes the second program."""
    on_host: Callable[[Graph], Mapping[Node, Placement]] = field(default=lambda graph: {})
    """The nodes that must stay on the host for the sake of their readers."""
    entries: dict[AnyOperator, tuple[Lowering[Writer], ...]] = field(default_factory=dict)
    other_forms: dict[AnyOperator, tuple[Rewrite, ...]] = field(default_factory=dict)

    def lowers(
        self,
        *operators: AnyOperator,
        types: Iterable[DataType] = ANY,
        ranks: range = ANY_RANK,
        unless: Objection | None = None,
    ) -> Callable[[Callable[[Writer, Node], Any]], Callable[[Writer, Node], Any]]:
        """Registers a lowering. Of several for one operator, the first that takes a node lowers it."""

        def register(lower: Callable[[Writer, Node], Any]) -> Callable[[Writer, Node], Any]:
            entry = Lowering(lower, LoweringLimits(frozenset(types), ranks, (unless,) if unless else ()))
            for operator in operators:
                self.entries[operator] = (*self.entries.get(operator, ()), entry)
            return lower

        return register

    def rewrites(self, *operators: AnyOperator) -> Callable[[Rewrite], Rewrite]:
        """Registers a way to write a refused node in other operators. It returns None where it does not apply."""

        def register(rewrite: Rewrite) -> Rewrite:
            for operator in operators:
                self.other_forms[operator] = (*self.other_forms.get(operator, ()), rewrite)
            return rewrite

        return register

    def derive(self, **changes: Any) -> LoweringTable[Writer]:
        """A copy with other fields, whose entries can change without touching this table's."""
        return dataclasses.replace(self, entries=dict(self.entries), other_forms=dict(self.other_forms), **changes)

    def restrict(
        self,
        *operators: AnyOperator,
        types: Iterable[DataType] = ANY,
        ranks: range = ANY_RANK,
        unless: Objection | None = None,
    ) -> None:
        limits = LoweringLimits(frozenset(types), ranks, (unless,) if unless else ())
        for operator in operators:
            self.entries[operator] = tuple(Lowering(e.lower, e.limits & limits) for e in self.entries[operator])

    def remove(self, *operators: AnyOperator) -> None:
        for operator in operators:
            del self.entries[operator]

    def lower(self, writer: Writer, node: Node) -> Any:
        """Writes a node. A `require` without an entry writes nothing: the shared pipeline has seen to it."""
        if node.operator is ops.require and ops.require not in self.entries:
            return ()
        # An objection may rest on bounds that were proven in the whole graph, and that a part no longer shows.
        data, entries = data_operand(node), self.entries[node.operator]
        fitting = [entry for entry in entries if data is None or data.dtype in entry.limits.types]
        assert fitting, f"{node} cannot be lowered, because {self.refusal(node)}"
        first = next((entry for entry in fitting[:-1] if not entry.limits.objection(node, self.name)), fitting[-1])
        return first.lower(writer, node)

    def refusal(self, node: Node) -> str | None:
        if node.operator not in self.entries:
            return f"{self.name} has no {node.operator.name}"
        if self.sizes == "fixed" and (names := node.dimension_names()):
            return f"{self.name} needs fixed sizes, and {min(names)} is not pinned"
        if node.operator in self.fails_on_empty and any(0 in value.shape for value in node.operands):
            return f"{self.name} has no {node.operator.name} of empty tensors"
        indices = node["indices"] if node.operator in self.indexing else None
        for value in (*node.operands, *node.outputs):
            if reason := self.tensor_refusal(value, any_type=value is indices):
                return reason
        objections = [entry.limits.objection(node, self.name) for entry in self.entries[node.operator]]
        return objections[-1] if all(objections) else None

    def tensor_refusal(self, value: Value, any_type: bool = False) -> str | None:
        if value.dtype not in self.types and not any_type:
            return f"{self.name} has no {value.dtype} tensors"
        if value.rank > self.max_rank:
            return f"{self.name} takes at most {self.max_rank} axes, not {value.rank}"
        if not self.empty_tensors and 0 in map(dims.high, value.shape):
            return f"{self.name} has no empty tensors"
        return None

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            name=self.name,
            refusal=self.refusal,
            indexing=self.indexing,
            rewrites=self.other_forms,
            data_dependent_sizes=self.sizes == "any",
            cut_types=self.cut_types,
            held=self.held,
        )

    def operand_limits(self, operator: AnyOperator, name: str) -> Operand:
        """Types and ranks beyond which that operand certainly moves its node, for `op_support_limits`."""
        if operator in self.indexing and name == "indices":
            return Operand(ranks=range(self.max_rank + 1))
        entries = self.entries.get(operator, ())
        if name in NOT_DATA or operator.decomposition or operator in self.other_forms:
            return Operand(self.types, range(self.max_rank + 1))
        taken = frozenset[DataType]().union(*(entry.limits.types for entry in entries))
        widened = {dtype for dtype in ANY if not taken.isdisjoint(carriers(operator, dtype, {}))}
        highest = max((entry.limits.ranks.stop for entry in entries), default=0)
        return Operand((taken | widened) & self.types, range(min(highest, self.max_rank + 1)))
