"""Finds the variables that a module's code can read, by the names in its bytecode, at any depth."""

from __future__ import annotations

import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch

from webnn.api.graph import Compiled

GLOBAL_HOOKS = torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks

_FIXED_PACKAGES = sys.stdlib_module_names - {"__main__"} | {"numpy", "torch", "webnn"}
"""Their own variables are caches and settings, which change without changing a trace."""

_IMPLICIT = "forward", "_modules", "_forward_hooks", "_forward_pre_hooks"
"""What PyTorch reads or calls when it calls a module."""
_OPERATOR = re.compile(r"__(?!(init|new|del|repr|reduce|deepcopy|[gs]etstate)_)\w+__")
"""Python calls such a method without its name. The exceptions have no part in a call of the module."""


class Reach:
    """A name stands for that attribute of every object that is reached, since bytecode does not say of which."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.variables: list[tuple[Mapping[str, Any], str]] = []
        """Each as a namespace and a name."""
        self.namespaces: list[Mapping[str, Any]] = []
        """Those of objects and classes, where a new attribute may hide another."""
        self._found: dict[int, Any] = {}
        self._names, self._pending = set(_IMPLICIT), [module, *GLOBAL_HOOKS]
        self._homes = {kind.__module__ for layer in set(map(type, module.modules())) for kind in layer.__mro__}
        self._unnamed = defaultdict[str, list[Mapping[str, Any]]](list)
        self._read = set[tuple[int, str]]()
        while self._pending:
            if id(item := self._pending.pop()) not in self._found and not isinstance(item, str | int | float | None):
                self._found[id(item)] = item
                self._visit(item)

    def all_of(self, kinds: Any) -> list[Any]:
        return [item for item in self._found.values() if issubclass(type(item), kinds)]

    def _visit(self, item: Any) -> None:
        if isinstance(item, torch.Tensor | ModuleType | Compiled):
            return
        if isinstance(item, FunctionType):
            return self._visit_function(item)
        if isinstance(item, type):
            return self._visit_class(item)
        self._pending += [type(item), *_parts(item)]
        if type(item).__dictoffset__:
            self._offer(vars(item))
        if getattr(type(item), "__slots__", None):
            self._offer(_Slots(item))

    def _visit_class(self, kind: type) -> None:
        self._pending += kind.__bases__
        # People do replace the `forward` of PyTorch's layers, but PyTorch itself patches their base as it traces.
        if not _is_fixed(kind.__module__) or (issubclass(kind, torch.nn.Module) and kind is not torch.nn.Module):
            self._offer(vars(kind))

    def _visit_function(self, function: FunctionType) -> None:
        self._pending += function.__closure__ or ()  # A decorator holds the user's function there.
        home, is_installed = function.__globals__.get("__name__"), "-packages" in function.__code__.co_filename
        # Beyond the files of its layers, names would lead through all of a library, with its loggers and caches.
        if _is_fixed(home) or (is_installed and home not in self._homes):
            return
        self._pending += function.__defaults__, function.__kwdefaults__
        names = dict.fromkeys(_names_in(function.__code__))
        scopes = [function.__globals__]
        for scope in scopes:
            for name in filter(scope.__contains__, names):
                value = scope[name]
                if scope is function.__globals__ or not _is_fixed(scope.get("__name__")) or _is_routine(value):
                    self._read_variable(scope, name)
                if isinstance(value, ModuleType) and not any(vars(value) is known for known in scopes):
                    scopes.append(vars(value))
        for name in names.keys() - self._names:
            self._names.add(name)
            for namespace in self._unnamed.pop(name, ()):
                self._read_variable(namespace, name)

    def _offer(self, namespace: Mapping[str, Any]) -> None:
        self.namespaces.append(namespace)
        for name in list(namespace):
            if name in self._names or (isinstance(namespace[name], FunctionType) and _OPERATOR.match(str(name))):
                self._read_variable(namespace, name)
            else:
                self._unnamed[name].append(namespace)

    def _read_variable(self, namespace: Mapping[str, Any], name: str) -> None:
        if (id(namespace), name) not in self._read:
            self._read.add((id(namespace), name))
            self.variables.append((namespace, name))
            self._pending.append(namespace.get(name))


class _Slots(Mapping[str, Any]):
    """The attributes of an object that has no dictionary for them."""

    def __init__(self, owner: object) -> None:
        members = [each for kind in type(owner).__mro__ for each in vars(kind).values()]
        self._owner, self._names = owner, [each.__name__ for each in members if isinstance(each, MemberDescriptorType)]

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable is not bound.
        return None


def _parts(item: Any) -> list[Any]:
    if isinstance(item, dict):
        return list(dict.values(item))
    if isinstance(item, list | tuple | set | deque):
        return list(item)
    if isinstance(item, MethodType):
        return [item.__self__, item.__func__]
    if isinstance(item, staticmethod | classmethod):
        return [item.__func__]
    if isinstance(item, CellType):
        return [contents_of(item)]
    if isinstance(item, cached_property):
        return [item.func]
    if isinstance(item, property):
        return [item.fget]
    if isinstance(item, partial):
        return [item.func, item.args, item.keywords]
    return []


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # It may be for `getattr`.
            yield constant


def _is_fixed(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _FIXED_PACKAGES


def _is_routine(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)
