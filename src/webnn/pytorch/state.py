"""Finds what a module's code carries from call to call in Python, which one trace cannot repeat."""

from __future__ import annotations

import pickle
import random
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any, NoReturn

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_arg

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


def refuse(reason: str) -> NoReturn:
    raise NotSupportedError(
        f'the module {reason}, which a loaded model cannot do; torch.compile(module, backend="webnn") can'
    )


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
