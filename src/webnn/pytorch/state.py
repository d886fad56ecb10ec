"""Finds what a module's code carries from call to call in Python, which one trace cannot repeat."""

from __future__ import annotations

import pickle
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx import Node

from webnn.errors import NotSupportedError
from webnn.pytorch.snapshot import Snapshot

_READS_ONLY_A_TYPE = re.compile(r"aten\.(sym_|new_|\w+_like\.)")


class Effects:
    """What happens, from now on, to a module's attributes and to the generators of Python and NumPy."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._snapshot, self._generators = Snapshot(module), _generators()

    def are_none(self) -> bool:
        return self._snapshot.holds() and self._generators == _generators()

    def lasting(self) -> str | None:
        if self._generators != _generators():
            return "draws random numbers from Python or NumPy"
        return None if self._snapshot.holds_but_for_tensors() else "changes an attribute or a list at every call"


def check_second_call(
    module: torch.nn.Module,
    call: Callable[[Sequence[torch.Tensor]], list[Any]],
    export: Callable[[Callable[..., list[Any]]], torch.export.ExportedProgram],
) -> None:
    """A call that has effects may only have filled a cache. Tracing two in a row tells.

    `export` traces a function of two lists of inputs.
    """
    lasting, counts = [], []

    def twice(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> list[Any]:
        call(first)
        effects, results = Effects(module), call(second)
        lasting.append(effects.lasting())
        counts.append(len(first))
        return results

    graph = export(twice).graph
    if reason := lasting[-1]:
        refuse(reason)
    derived: set[Node] = set(graph.find_nodes(op="placeholder")[-2 * counts[-1] : -counts[-1]])
    for node in graph.nodes:
        if not derived.isdisjoint(node.all_input_nodes) and not _READS_ONLY_A_TYPE.match(str(node.target)):
            derived.add(node)
    if graph.output_node() in derived:
        refuse("keeps state in a plain attribute from one call to the next")


def check_nothing_was_handed_out(before: Snapshot, after: Snapshot) -> None:
    """Tracing restores a module's own attributes, so a fake tensor that remains was meant for someone else."""
    old = set(map(id, before.items))
    if any(isinstance(item, torch.Tensor) and id(item) not in old and is_fake(item) for item in after.items):
        refuse("has a hook or a function that stores a tensor outside the module's results")


@contextmanager
def restored(module: torch.nn.Module) -> Iterator[None]:
    """`torch.export` puts copies in the places of lists, tuples and dictionaries, and leaves new attributes behind."""
    saved: dict[int, tuple[Any, list[Any]]] = {}
    pending: list[Any] = [vars(part) for part in module.modules()]
    while pending:
        if isinstance(item := pending.pop(), dict | list | tuple) and id(item) not in saved:
            saved[id(item)] = item, _contents(item)
            pending += saved[id(item)][1]
    try:
        yield
    finally:
        for container, old in saved.values():
            if list(map(id, _contents(container))) != list(map(id, old)):
                _refill(container, old)


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _refill(container: Any, contents: list[Any]) -> None:
    if isinstance(container, dict):
        old = dict(zip(contents, contents[len(contents) // 2 :]))
        for key in container.keys() - old.keys():
            del container[key]
        container.update(old)
    else:
        container[:] = contents


def refuse(reason: str) -> NoReturn:
    raise NotSupportedError(
        f'the module {reason}, which a loaded model cannot do; torch.compile(module, backend="webnn") can'
    )


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
