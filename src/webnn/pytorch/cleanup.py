"""Takes away what tracing leaves in a module and around it."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import _lru_cache_wrapper
from types import CellType
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves

from webnn.pytorch.reach import Reach, contents_of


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


@contextmanager
def fakes_removed(module: torch.nn.Module) -> Iterator[None]:
    """Those that its code stores outside the module, as in a global cache. Other writes may be another thread's."""
    reach = Reach(module)
    scopes = {id(space): space for space in (*reach.namespaces, *(space for space, _ in reach.variables))}
    tables = [(table, dict.copy(table)) for table in (*scopes.values(), *reach.all_of(dict)) if isinstance(table, dict)]
    classes = [(kind, dict(vars(kind))) for kind in reach.all_of(type)]
    lists = [(items, [*items]) for items in reach.all_of(list)]
    cells = [(cell, contents_of(cell)) for cell in reach.all_of(CellType)]
    try:
        yield
    finally:
        for table, old in tables:
            for name in _with_new_fakes(dict.copy(table), old):
                if name in old:
                    table[name] = old[name]
                else:
                    del table[name]
        for kind, old in classes:
            for name in _with_new_fakes(dict(vars(kind)), old):
                if name in old:
                    setattr(kind, name, old[name])
                else:
                    delattr(kind, name)
        for items, old_items in lists:
            if _with_new_fakes(dict(enumerate(items)), dict(enumerate(old_items))):
                items[:] = old_items
        for cell, item in cells:
            if contents_of(cell) is not item and _has_fakes(contents_of(cell)):
                cell.cell_contents = item
        for cached in reach.all_of(_lru_cache_wrapper):
            if _has_fakes(gc.get_referents(cached)):  # Nothing else shows its results.
                cached.cache_clear()


def _with_new_fakes(new: dict[Any, Any], old: dict[Any, Any]) -> list[Any]:
    return [key for key, item in new.items() if item is not old.get(key) and _has_fakes(item)]


def _has_fakes(item: Any) -> bool:
    leaves = tree_leaves(item)
    leaves += tree_leaves([vars(leaf) for leaf in leaves if type(leaf).__dictoffset__ and not isinstance(leaf, type)])
    return any(isinstance(leaf, torch.SymInt) or (isinstance(leaf, torch.Tensor) and is_fake(leaf)) for leaf in leaves)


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
