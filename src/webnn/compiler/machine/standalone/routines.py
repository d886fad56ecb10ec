"""Turns Python functions of a system and some words into functions of the generated code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from webnn.compiler.dsl import Emitter, Index, Reg, Routine
from webnn.compiler.machine.standalone.layout import Record, root_of
from webnn.compiler.machine.standalone.records import Description, Status
from webnn.compiler.machine.system import System

P = ParamSpec("P")
S = TypeVar("S", bound=System)
Body = Callable[..., int | Reg | None]


def kinds_of_words(body: Body) -> list[Any]:
    """The annotations of the parameters that follow the system."""
    return [parameter.annotation for parameter in inspect.signature(body, eval_str=True).parameters.values()][1:]


def emit_body(body: Body, system: System) -> None:
    """A word arrives as the record that its parameter is annotated with, if any."""
    arguments = [
        kind(word) if isinstance(kind, type) and issubclass(kind, Record) else word
        for kind, word in zip(kinds_of_words(body), system.k.parameters, strict=True)
    ]
    result = body(system, *arguments)
    system.k.ret(0 if result is None else result)


@dataclass(frozen=True)
class _Function(Routine):
    body: Body
    system: type[System]

    def emit(self, k: Emitter, *arguments: Reg) -> None:
        emit_body(self.body, self.system(k))


def routine(body: Callable[Concatenate[S, P], Index | None]) -> Callable[Concatenate[S, P], Reg]:
    """The body is emitted once, and each use emits a call."""

    @functools.wraps(body)
    def call(system: S, /, *arguments: Any, **_: Any) -> Reg:
        words = (argument.address if isinstance(argument, Record) else argument for argument in arguments)
        return system.k.call(_Function(body, type(system)), *words)

    return call


def return_if(condition: Reg, result: Index = 0) -> None:
    with condition.k.when(condition):
        condition.k.ret(result)


def check(status: Reg) -> None:
    """Returns the status of a call that failed."""
    return_if(status.ne(Status.OK), status)


def description_of(system: System) -> Description:
    return Description(root_of(system.description()))
