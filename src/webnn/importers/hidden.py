"""The inputs and outputs that an importer adds to a graph, and that a model's caller does not see."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from webnn.importers.ports import Port, PortName
from webnn.ir import Array, Builder, Graph, Input, Replay, Signature, TensorType, Value
from webnn.ir.types import uint32

STATE, NEXT_STATE = "webnn.state.", "webnn.next_state."
"""Before the name of a variable: the input that has its value before a run, and the output that has it after."""

ENTROPY: ContextVar[Callable[[int], bytes]] = ContextVar("entropy", default=os.urandom)
"""Gives the bytes that make a run's unseeded random numbers its own."""


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


class _HiddenInput(Input):
    """Its class tells it from the model's own inputs, which may have any name."""

    __slots__ = ()

    def __init__(self, builder: Builder, name: str, type: TensorType) -> None:
        super().__init__(_unused(name, {value.name for value in builder.inputs}), type)
        builder.inputs.append(self)


class Entropy(_HiddenInput):
    """A number that differs in each run."""

    __slots__ = ()

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder, "webnn.entropy", TensorType(uint32, ()))


class StateVariable(_HiddenInput):
    """An input that an output of the run before feeds. The first run gets `initial`."""

    __slots__ = ("initial", "output")

    def __init__(self, builder: Builder, name: str, type: TensorType, initial: Array) -> None:
        super().__init__(builder, STATE + name, type)
        self.initial, self.output = initial, NEXT_STATE + name

    def pass_on(self, value: Value, outputs: dict[str, Value]) -> None:
        """Adds the output that gives the next run `value`."""
        self.output = _unused(self.output, outputs)
        outputs[self.output] = value


class DroppedAxes(str):
    """The name of an output that says how many of the first axes of `output`, whose rank varies, are padding."""

    output: str

    @staticmethod
    def of(output: str, taken: Container[str]) -> DroppedAxes:
        name = DroppedAxes(_unused(f"webnn.dropped_axes.{output}", taken))
        name.output = output
        return name


@dataclass(frozen=True, eq=False)
class Hidden:
    """What must be added to the feeds of one graph, and taken from its results."""

    entropy: str | None = None
    initial: Mapping[str, Array] = field(default_factory=dict)
    """The first value of each variable, by the name of its input."""
    following: Mapping[str, str] = field(default_factory=dict)
    """The output that has its next value."""
    dropped_axes: Mapping[str, str] = field(default_factory=dict)
    ports: Mapping[str, Port] = field(default_factory=dict)
    """The outputs that are no plain tensors."""

    @staticmethod
    def of(graph: Graph) -> Hidden:
        variables = [value for value in graph.inputs if isinstance(value, StateVariable)]
        return Hidden(
            next((value.name for value in graph.inputs if isinstance(value, Entropy)), None),
            {variable.name: variable.initial for variable in variables},
            {variable.name: variable.output for variable in variables},
            {name.output: str(name) for name in graph.outputs if isinstance(name, DroppedAxes)},
            {str(name): name.port for name in graph.outputs if isinstance(name, PortName)},
        )

    def __bool__(self) -> bool:
        return bool(self.entropy or self.initial or self.dropped_axes or self.ports)

    def visible(self, whole: Signature) -> Signature:
        inputs, outputs = {self.entropy, *self.initial}, {*self.following.values(), *self.dropped_axes.values()}
        outputs.update(companion for name, port in self.ports.items() for companion in port.companions(name))
        types = {**whole.outputs, **{name: port.type for name, port in self.ports.items()}}
        return Signature(
            {name: type for name, type in whole.inputs.items() if name not in inputs},
            {str(name): type for name, type in types.items() if name not in outputs},
            whole.defaults,
        )

    def feeds(self, held: Mapping[str, Array]) -> dict[str, Array]:
        """The hidden inputs of a run that starts with the variables in `held`."""
        feeds = {name: held.get(name, initial) for name, initial in self.initial.items()}
        if self.entropy:
            feeds[self.entropy] = np.array(int.from_bytes(ENTROPY.get()(4)), np.uint32)
        return feeds

    def take(self, results: dict[str, Any]) -> dict[str, Array]:
        """Leaves in `results` what the caller sees, and gives the next values of the variables."""
        for name, dropped in self.dropped_axes.items():
            results[name] = results[name].reshape(results[name].shape[int(results.pop(dropped)) :])
        for name, port in self.ports.items():
            results[name] = port.read(name, results)
        # An engine may give one array as two outputs, of which the caller may change the other.
        return {name: results.pop(output).copy() for name, output in self.following.items()}


def with_inputs_of(source: Graph, graph: Graph) -> Graph:
    """A pass makes plain inputs, but those of an imported graph say which of them are a model's variables."""
    with Builder() as builder:
        builder.inputs += [old if old.type == new.type else new for old, new in zip(source.inputs, graph.inputs)]
        return builder.finish(dict(zip(source.outputs, Replay().inline(graph, builder.inputs))))
