"""What a back end can do, as the data that passes get."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from webnn import ops  # noqa: F401  # It defines the operators that are looked up below.
from webnn.ir import DataType, Node, Operator, Trait, operators_with
from webnn.ir.builder import Rewrite
from webnn.passes.bounds import INT32, Interval

INDEX_OPERATORS = operators_with(Trait.GATHER | Trait.SCATTER)


@dataclass(frozen=True)
class Indexing:
    """What a back end's own gather or scatter does with run-time indices, on an axis of N elements."""

    types: tuple[DataType, ...]
    """The index types that it takes, with the best first."""
    wraps: bool
    """Whether [-N, -1] count from the end."""
    outside: Literal["clamps", "raises", "unsafe"]
    """What becomes of an index outside [-N, N-1], or outside [0, N-1] if it does not wrap."""


@dataclass(frozen=True)
class Abilities:
    name: str
    refusal: Callable[[Node], str | None]
    """Why the back end cannot take a node as it stands. The node's regions and its index type are judged apart."""
    indexing: Mapping[Operator[..., Any], Indexing]
    rewrites: Mapping[Operator[..., Any], Sequence[Rewrite]] = field(default_factory=dict)
    """Other ways to write a refused node, which are tried before its decomposition."""
    data_dependent_sizes: bool = True
    """Whether a size may be unknown until the node that defines it has run."""
    cut_types: frozenset[DataType] = frozenset()
    """Integer types that it cuts or rounds, unless their values lie in `held`."""
    held: Interval = INT32
