"""Finds what a module's code carries from call to call in Python, which one trace cannot repeat."""

from __future__ import annotations

import gc
import pickle
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import _lru_cache_wrapper
from itertools import cycle
from types import CellType
from typing import Any, NoReturn

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from webnn.errors import NotSupportedError
from webnn.pytorch.reach import Reach, contents_of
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
        return (
            None
            if self._snapshot.holds_but_for_tensors()
            else "changes a variable, an attribute or a list at every call"
        )


def check_second_call(
    module: torch.nn.Module,
    call: Callable[[Sequence[torch.Tensor]], list[Any]],
    export: Callable[[Callable[..., list[Any]]], ExportedProgram],
    once: ExportedProgram,
    examples: Sequence[torch.Tensor],
) -> None:
    """A call that has effects may only have filled a cache. Tracing two in a row tells.

    `export` traces a function of two lists of inputs like `examples`, and `once` is the trace of the first call.
    """
    lasting, counts = [], []

    def twice(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> list[Any]:
        call(first)
        effects, results = Effects(module), call(second)
        lasting.append(effects.lasting())
        counts.append(len(first))
        return results

    graph = (both := export(twice)).graph
    if reason := lasting[-1]:
        refuse(reason)
    derived: set[Node] = set(graph.find_nodes(op="placeholder")[-2 * counts[-1] : -counts[-1]])
    for node in graph.nodes:
        if not derived.isdisjoint(node.all_input_nodes) and not _READS_ONLY_A_TYPE.match(str(node.target)):
            derived.add(node)
    if graph.output_node() in derived:
        refuse("keeps state in a plain attribute from one call to the next")
    if _traced_operators(both) != 2 * _traced_operators(once) and _ends_otherwise(once, both, examples):
        refuse("gives another result at its first call than at later ones; call it once before loading it")


def _traced_operators(program: ExportedProgram) -> list[Any]:
    """With their constant arguments, and with the names of the weights that they read."""
    weights = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    return [(node.target, map_arg((node.args, node.kwargs), lambda each: weights.get(each.name))) for node in calls]


def _ends_otherwise(once: ExportedProgram, both: ExportedProgram, examples: Sequence[torch.Tensor]) -> bool:
    """Whether a call that is repeated ends otherwise than the two calls do, on made-up inputs."""

    def last_results(program: ExportedProgram, repeats: int) -> list[Any]:
        held = {name: item.clone() for name, item in (*program.named_buffers(), *program.constants.items())}
        held |= dict(program.named_parameters())
        torch.default_generator.manual_seed(0)
        made_up = [torch.rand_like(x) if x.is_floating_point() else torch.ones_like(x) for x in examples]
        for _ in range(repeats):
            inputs, specs = (x.clone() for x in cycle(made_up)), program.graph_signature.input_specs
            results = program.graph_module(*(held[spec.target] if spec.target else next(inputs) for spec in specs))
        return list(map(torch.as_tensor, results))

    with torch.random.fork_rng(devices=[]), suppress(IndexError, RuntimeError):  # It may not take such inputs.
        try:
            torch.testing.assert_close(last_results(once, 2), last_results(both, 1), equal_nan=True)
        except AssertionError:
            return True
    return False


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
    with _refilled(saved.values()):
        yield


@contextmanager
def surroundings_restored(module: torch.nn.Module) -> Iterator[None]:
    """What its code writes outside the module as it is traced, such as fake tensors in a global cache."""
    reach = Reach(module)
    variables = [(space, name, space[name]) for space, name in reach.variables if isinstance(space, dict)]
    cells = [(cell, contents_of(cell)) for cell in reach.all_of(CellType)]
    classes = [(kind, dict(vars(kind))) for kind in reach.all_of(type)]
    objects = [(space, set(space)) for space in reach.namespaces if isinstance(space, dict)]
    try:
        with _refilled([(container, _contents(container)) for container in reach.all_of(dict | list)]):
            yield
    finally:
        for space, name, old in variables:
            space[name] = old
        for cell, old in cells:
            if contents_of(cell) is not old:
                cell.cell_contents = old
        for space, names in objects:
            for name in space.keys() - names:
                if _has_fakes(space[name]):
                    del space[name]
        for kind, attributes in classes:
            _remove_fakes(kind, attributes)
        for cached in reach.all_of(_lru_cache_wrapper):
            if _has_fakes(gc.get_referents(cached)):  # Nothing else shows its results.
                cached.cache_clear()


def _remove_fakes(kind: type, old: dict[str, Any]) -> None:
    for name, item in list(vars(kind).items()):
        if item is not old.get(name) and _has_fakes(item):
            if name in old:
                setattr(kind, name, old[name])
            else:
                delattr(kind, name)


def _has_fakes(item: Any) -> bool:
    return any(isinstance(leaf, torch.Tensor) and is_fake(leaf) for leaf in tree_leaves(item))


@contextmanager
def _refilled(saved: Iterable[tuple[Any, list[Any]]]) -> Iterator[None]:
    try:
        yield
    finally:
        for container, old in saved:
            if list(map(id, _contents(container))) != list(map(id, old)):
                _refill(container, old)


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _refill(container: Any, contents: list[Any]) -> None:
    if isinstance(container, dict):
        old = dict(zip(contents, contents[len(contents) // 2 :]))
        for key in container.keys() - old.keys():
            del container[key]
        for key, item in old.items():  # The `update` of a `Counter` would add.
            container[key] = item
    else:
        container[:] = contents


def refuse(reason: str) -> NoReturn:
    raise NotSupportedError(
        f'the module {reason}, which a loaded model cannot do; torch.compile(module, backend="webnn") can'
    )


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
