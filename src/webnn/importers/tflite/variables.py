"""What a model keeps between runs: resource variables, and the tensors that recurrent layers update."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from webnn.errors import NotSupportedError
from webnn.importers.hidden import STATE, StateVariable
from webnn.ir import Array, Builder, Constant, Graph, TensorType, Value, dims


@dataclass
class Declarations:
    """What the translations of a model have found out about its variables. It is translated until this settles."""

    has_variants: bool
    """Other graphs of the model may then read and assign what this one does not."""
    initial: dict[str, Array] = field(default_factory=dict)
    types: dict[str, TensorType] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    """The variables that no run assigns, which are constants."""


class Variables:
    """The value of each variable, at the operation that a translation has reached."""

    def __init__(self, builder: Builder, declared: Declarations) -> None:
        self.builder, self.declared = builder, declared
        self.assigned: dict[str, Value] = {}
        self._before: dict[str, Value] = {}

    def declare(self, name: str, initial: Array, type: TensorType) -> None:
        """Only the first declaration of a name counts."""
        self.declared.initial.setdefault(name, initial)
        self.declared.types.setdefault(name, type)

    def __getitem__(self, name: str) -> Value:
        return self.assigned[name] if name in self.assigned else self._at_start(name)

    def __setitem__(self, name: str, value: Value) -> None:
        old = self.declared.types[name]
        if (old.dtype, old.rank) != (value.dtype, value.rank):
            raise NotSupportedError(f'the variable "{name}" changes from {old} to {value.type}, which is not supported')
        self.assigned[name] = value

    @property
    def is_at_start(self) -> bool:
        """Whether every run gets here, and before it has used any variable."""
        return Builder.active() is self.builder and not self.assigned and not self._before

    def start_with(self, name: str, initial: Array) -> None:
        self.declared.initial[name] = initial
        self.declared.types.setdefault(name, Constant(initial).type)

    def is_always_true(self, flag: str) -> bool:
        """For a flag that is never cleared."""
        return bool(self.declared.initial[flag])

    def _at_start(self, name: str) -> Value:
        if name not in self._before:
            initial = self.declared.initial[name]
            if name in self.declared.frozen:
                self._before[name] = Constant(initial, name)
            else:
                self._before[name] = StateVariable(self.builder, name, self.declared.types[name], initial)
        return self._before[name]

    @contextmanager
    def in_region(self, entering: Mapping[str, Value]) -> Iterator[dict[str, Value]]:
        """Keeps a region's assignments from what follows it. They are in the dictionary given, once it has ended."""
        outer, changed = self.assigned, dict[str, Value]()
        self.assigned = {**outer, **entering}
        try:
            yield changed
            changed.update({name: value for name, value in self.assigned.items() if value is not outer.get(name)})
        finally:
            self.assigned = outer

    def finish(self, outputs: dict[str, Value]) -> Graph | None:
        """The graph, with an output for each variable. Gives None if it must be made again, with what was learnt."""
        if self.declared.has_variants:
            for name in self.assigned:
                self._at_start(name)
        inputs = {name: value for name, value in self._before.items() if isinstance(value, StateVariable)}
        frozen = {name for name, value in inputs.items() if self[name] is value}
        types = {name: widened(name, value.type, self[name].type) for name, value in inputs.items()}
        if any(types[name] != value.type for name, value in inputs.items()):
            self.declared.types.update(types)
            return None
        if frozen and not self.declared.has_variants:
            self.declared.frozen |= frozen
            return None
        for name, variable in inputs.items():
            variable.pass_on(self[name], outputs)
        return self.builder.finish(outputs)


def widened(name: str, before: TensorType, after: TensorType) -> TensorType:
    """The type of a variable, with a name for each size that changes."""
    shape = [
        dims.named(f"{STATE}{name}.{axis}") if isinstance(old, int) and old != new else old
        for axis, (old, new) in enumerate(zip(before.shape, after.shape))
    ]
    return TensorType(before.dtype, shape)


def zeros(type: TensorType) -> Array:
    """A stand-in for a value that is never read."""
    return np.broadcast_to(np.zeros((), type.dtype.numpy), [n if isinstance(n, int) else 0 for n in type.shape])
