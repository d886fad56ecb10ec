"""Notices changes to a module that call for a new trace."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import attrgetter, is_
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from webnn.api.graph import Compiled
from webnn.ir import Array
from webnn.pytorch.tensors import DATA_TYPES, as_array, oddity

_DEEPEST = 4
"""How many containers and objects may lie between a module and what is watched."""
_LONGEST = 2048
"""Of a longer container, such as a vocabulary, only the length is watched."""
_MOST_NUMBERS = 64
"""A module may read so small a tensor or array into Python, and its numbers then lie in the trace."""

_MODULE_TABLES = "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"
_BOOKKEEPING = vars(torch.nn.Module()).keys()
_type_of = attrgetter("dtype", "shape", "is_cpu")


class Snapshot:
    """Which objects a module holds: its attributes, weights, children and hooks, and what those hold in turn."""

    def __init__(self, source: Any, weights: Sequence[torch.Tensor] = ()) -> None:
        """`source` may also be an `ExportedProgram`."""
        self._modules: list[torch.nn.Module] = []
        self._containers: list[Collection[Any]] = []
        self._views: list[Collection[Any]] = []
        self._small_tensors: list[torch.Tensor] = []
        self._small_arrays: list[Array] = []
        self._seen = set(map(id, weights))
        hooks = torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks
        for root in (source, *hooks) if isinstance(source, torch.nn.Module) else (source.state_dict, source.constants):
            self._visit(root, 0)
        self._weights = weights
        self.items, self._outline = list(self._present()), self._present_outline()

    def holds(self) -> bool:
        return all(map(is_, self._present(), self.items)) and self._present_outline() == self._outline

    def holds_but_for_tensors(self) -> bool:
        """Tensors may have taken the places of others, and so may equal numbers."""
        pairs = zip(self.items, self._present())
        return self._present_outline() == self._outline and all(_are_alike(old, new) for old, new in pairs)

    def has_lost_weights(self) -> bool:
        """Whether it keeps tensors alive that the module has let go."""
        present = set(map(id, self._present()))
        return any(id(old) not in present for old in self.items if isinstance(old, torch.Tensor | torch.nn.Module))

    def _present(self) -> Iterator[Any]:
        return chain.from_iterable(self._views)

    def _present_outline(self) -> object:
        return (
            list(map(len, self._containers)),
            list(map(type, self._modules)),
            list(map(_type_of, self._weights)),
            [array.tobytes() for array in chain(map(as_array, self._small_tensors), self._small_arrays)],
        )

    def _visit(self, item: Any, depth: int) -> None:
        if id(item) in self._seen or (depth > _DEEPEST and not isinstance(item, torch.nn.Module)):
            return
        self._seen.add(id(item))
        if isinstance(item, torch.nn.Module):
            self._modules.append(item)
            self._watch(own := vars(item), own.values())
            for name, part in own.items():
                if name in _MODULE_TABLES or name not in _BOOKKEEPING:
                    self._visit(part, 0)
        elif isinstance(item, torch.Tensor):
            if not oddity(item) and item.numel() <= _MOST_NUMBERS and item.dtype in DATA_TYPES:
                self._small_tensors.append(item)
        elif isinstance(item, np.ndarray) and item.size <= _MOST_NUMBERS:
            self._small_arrays.append(item)
        else:
            for part in self._watch_parts(item):
                self._visit(part, depth + 1)

    def _watch_parts(self, item: Any) -> Collection[Any]:
        if isinstance(item, dict):
            return self._watch(item, item.keys(), item.values())
        if isinstance(item, list | tuple | set | deque):
            return self._watch(item, item)
        if isinstance(item, MethodType):
            return item.__self__, item.__func__
        if isinstance(item, partial):
            return item.func, *item.args, *item.keywords.values()
        if isinstance(item, FunctionType):
            return _outer_variables(item)
        if type(item).__dictoffset__ and not isinstance(item, type | ModuleType | Compiled):
            return self._watch(vars(item), vars(item).values())
        return ()

    def _watch(self, container: Collection[Any], *views: Collection[Any]) -> Collection[Any]:
        """Gives the last of the live views of its contents, unless it is too long to look through."""
        self._containers.append(container)
        if not 0 < len(container) <= _LONGEST:
            return ()
        self._views += views
        return list(views[-1])


def _outer_variables(function: FunctionType) -> list[Any]:
    """The containers and objects that it shares with its surroundings, as a hook does to hand over a result."""
    values = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable is not bound yet.
            values.append(cell.cell_contents)
    return [value for value in values if not isinstance(value, FunctionType)]


def _are_alike(old: Any, new: Any) -> bool:
    return old is new or not isinstance(new, int | float | str) or (type(old) is type(new) and old == new)
