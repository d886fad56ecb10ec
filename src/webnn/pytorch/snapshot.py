"""Notices changes to a module that call for a new trace."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter, is_
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from webnn.api.graph import Compiled
from webnn.ir import Array
from webnn.pytorch.reach import GLOBAL_HOOKS, NewNames, Reach, contents_of
from webnn.pytorch.tensors import DATA_TYPES, as_array, oddity
from webnn.pytorch.watching import array_digest

# These limits are for what a module holds but its code does not name, which `getattr` or a library may still read.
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
    """Which objects a module holds, as attributes, weights, children and hooks, and which its code can read."""

    def __init__(self, source: Any, weights: Sequence[torch.Tensor] = ()) -> None:
        """`source` may also be an `ExportedProgram`."""
        self._modules: list[torch.nn.Module] = []
        self._containers: list[Collection[Any]] = []
        self._views: list[Collection[Any]] = []
        self._small_tensors: list[torch.Tensor] = []
        self._small_arrays: list[Array] = []
        self._large_arrays: list[Array] = []
        self._variables: list[tuple[Mapping[str, Any], str]] = []
        self._cells: list[CellType] = []
        self._new_names = NewNames([], set())
        self._seen, self._viewed = set(map(id, weights)), set[int]()
        is_module = isinstance(source, torch.nn.Module)
        for root in (source, *GLOBAL_HOOKS) if is_module else (source.state_dict, source.constants):
            self._visit(root, 0)
        if is_module:
            self._watch_all(Reach(source))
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
        variables = [namespace.get(name) for namespace, name in self._variables]
        return chain(variables, map(contents_of, self._cells), chain.from_iterable(self._views))

    def _present_outline(self) -> object:
        return (
            self._new_names.are_none(),
            list(map(len, self._containers)),
            list(map(type, self._modules)),
            list(map(_type_of, self._weights)),
            [array.tobytes() for array in chain(map(as_array, self._small_tensors), self._small_arrays)],
            list(map(array_digest, self._large_arrays)),
        )

    def _watch_all(self, reach: Reach) -> None:
        for item in reach.all_of(torch.nn.Module | torch.Tensor | np.ndarray):
            self._visit(item, 0)
        for item in reach.all_of(Mapping):  # A library's configuration hides its items behind names of its own.
            if not isinstance(item, dict):
                self._visit(item, 0)
        for item in reach.all_of(dict | list | set | deque):
            if id(item) not in self._viewed:
                self._watch(item, *((item.keys(), item.values()) if isinstance(item, dict) else [item]), most=len(item))
        self._variables = [(space, name) for space, name in reach.variables if id(space) not in self._viewed]
        self._new_names = NewNames([space for space in reach.namespaces if id(space) not in self._viewed], reach.names)
        self._cells = reach.all_of(CellType)
        arrays = reach.all_of(np.ndarray)
        self._large_arrays = [array for array in arrays if array.size > _MOST_NUMBERS and not array.dtype.hasobject]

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
        if type(item).__dictoffset__ and not isinstance(item, type | FunctionType | ModuleType | Compiled):
            return self._watch(vars(item), vars(item).values())
        return ()

    def _watch(self, container: Collection[Any], *views: Collection[Any], most: int = _LONGEST) -> Collection[Any]:
        """Gives the last of the live views of its contents, unless it is too long to look through."""
        self._containers.append(container)
        if len(container) > most:
            return ()
        self._viewed.add(id(container))
        self._views += views if container else ()
        return list(views[-1])


def _are_alike(old: Any, new: Any) -> bool:
    return old is new or not isinstance(new, int | float | str) or (type(old) is type(new) and old == new)
