"""A compiled model with all that it takes to run it where there is no Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from webnn.compiler.isa import Target
from webnn.ir import Array, DataType, Dim, Signature, dims
from webnn.ir.dims import Shape
from webnn.runtime.program import Program

BATCH = dims.named(dims.HiddenName("batch"))
"""The first size of the first input that a state does not hold."""


@dataclass(frozen=True)
class Declared:
    """An input or an output, as callers see it."""

    dtype: DataType
    shape: Shape | None
    """None if its rank varies."""
    is_optional: bool = False
    is_held: bool = False
    """Whether a run with a state leaves it to that state."""


@dataclass(frozen=True)
class Carried:
    """An input that an output of the run before feeds."""

    input: str
    output: str
    dtype: DataType
    first_shape: Sequence[Dim] | None
    """None if the first run must feed it."""
    first_value: Array | None = None
    """That of a variable. A key/value cache has none."""
    is_of_encoder: bool = False
    """Whether only the first run of a merged decoder computes it."""


@dataclass(frozen=True)
class Entry:
    """One variant of the model, for one instruction set."""

    target: Target
    program: Program
    growing: Program | None = None
    """What runs a state, if its caches can grow where they lie."""
    bound: Mapping[str, Array] = field(default_factory=dict)
    """The values that inputs must have."""
    excesses: Sequence[Dim] = ()
    """What must be 0."""
    dropped_axes: Mapping[str, str] = field(default_factory=dict)
    """For an output whose rank varies, the one that says how many of its first axes are padding."""

    @property
    def signature(self) -> Signature:
        return self.program.signature

    @property
    def programs(self) -> list[Program]:
        return [self.program, self.growing] if self.growing else [self.program]


@dataclass(frozen=True)
class Bundle:
    inputs: Mapping[str, Declared]
    outputs: Mapping[str, Declared]
    entries: Sequence[Entry]
    """A run takes the first that suits the processor and its inputs."""
    carried: Sequence[Carried] = ()
    entropy: str | None = None
    """The input for a number that differs in each run."""
    switch: str | None = None
    """The input by which a merged decoder tells its first run from the others."""
    unused_inputs: frozenset[str] = frozenset()
    """Those that the model declares and never reads. A loader that takes inputs by name ignores them."""
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def programs(self) -> list[Program]:
        return [program for entry in self.entries for program in entry.programs]

    @property
    def targets(self) -> list[Target]:
        return list(dict.fromkeys(entry.target for entry in self.entries))

    @property
    def input_sizes(self) -> list[Dim]:
        return [size for declared in self.inputs.values() for size in declared.shape or ()]

    def only(self, target: Target) -> Bundle:
        return replace(self, entries=[entry for entry in self.entries if entry.target == target])
