"""Finds the variables that a module's code can read, by the names in its bytecode, at any depth."""

from __future__ import annotations

import dis
import re
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache, partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, NoneType
from typing import Any

import torch

from webnn.api.graph import Compiled

GLOBAL_HOOKS = torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks

_FIXED_PACKAGES = sys.stdlib_module_names - {"__main__"} | {"numpy", "torch", "webnn"}
"""Their own variables are caches and settings, which change without changing a trace."""

_OPAQUE: tuple[type, ...] = str, int, float, NoneType, *weakref.ProxyTypes
"""A proxy poses as its object, and raises once that is gone."""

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
        self.names, self._pending = set(_IMPLICIT), [module, *GLOBAL_HOOKS]
        self._homes = {kind.__module__ for layer in set(map(type, module.modules())) for kind in layer.__mro__}
        self._unnamed = defaultdict[str, list[Mapping[str, Any]]](list)
        self._read = set[tuple[int, str]]()
        while self._pending:
            if id(item := self._pending.pop()) not in self._found and not issubclass(type(item), _OPAQUE):
                self._found[id(item)] = item
                self._visit(item)

    def all_of(self, kinds: Any) -> list[Any]:
        return [item for item in self._found.values() if issubclass(type(item), kinds)]

    def _visit(self, item: Any) -> None:
        if isinstance(item, torch.Tensor | Compiled):
            return
        if isinstance(item, ModuleType):
            return self._visit_file(vars(item))
        if isinstance(item, FunctionType):
            return self._visit_function(item)
        if isinstance(item, type):
            return self._visit_class(item)
        self._pending += [type(item), *_parts(item)]
        if type(item).__dictoffset__:
            self._offer(vars(item))
        if getattr(type(item), "__slots__", None):
            self._offer(_Slots(item))

    def _visit_file(self, scope: Mapping[str, Any]) -> None:
        """People pass a file of settings around as they would an object."""
        if not _is_fixed(scope.get("__name__")) and not _is_installed(scope.get("__file__")):
            self._offer(scope)

    def _visit_class(self, kind: type) -> None:
        self._pending += kind.__bases__
        # People do replace the `forward` of PyTorch's layers, but PyTorch itself patches their base as it traces.
        if not _is_fixed(kind.__module__) or (issubclass(kind, torch.nn.Module) and kind is not torch.nn.Module):
            self._offer(vars(kind))

    def _visit_function(self, function: FunctionType) -> None:
        self._pending += function.__closure__ or ()  # A decorator holds the user's function there.
        home = function.__globals__.get("__name__")
        # Beyond the files of its layers, names would lead through all of a library, with its loggers and caches.
        if _is_fixed(home) or (_is_installed(function.__code__.co_filename) and home not in self._homes):
            return
        self._pending += function.__defaults__, function.__kwdefaults__
        names = dict.fromkeys(_names_in(function.__code__))
        modules: list[ModuleType] = []

        def read(scope: Mapping[str, Any], name: str) -> None:
            if not _is_fixed(scope.get("__name__")) or _is_routine(scope[name]):
                self._read_variable(scope, name)
            if isinstance(scope[name], ModuleType) and scope[name] not in modules:
                modules.append(scope[name])

        # A script's `output` or `logits` is not what `self.output` or a key of that name stands for.
        for name in names if "globals" in names else _globals_in(function.__code__):
            if name in function.__globals__:
                read(function.__globals__, name)
            else:  # The function may import it.
                self._pending.append(sys.modules.get(name))
        for module in modules:
            for name in filter(vars(module).__contains__, names):
                read(vars(module), name)
        for name in names.keys() - self.names:
            self.names.add(name)
            for namespace in self._unnamed.pop(name, ()):
                self._read_variable(namespace, name)

    def _offer(self, namespace: Mapping[str, Any]) -> None:
        self.namespaces.append(namespace)
        for name in list(namespace):
            if _is_read(namespace, name, self.names):
                self._read_variable(namespace, name)
            else:
                self._unnamed[name].append(namespace)

    def _read_variable(self, namespace: Mapping[str, Any], name: str) -> None:
        if (id(namespace), name) not in self._read:
            self._read.add((id(namespace), name))
            self.variables.append((namespace, name))
            self._pending.append(namespace.get(name))


class NewNames:
    """Notices a new attribute that may hide another. Python adds some of its own, as when it copies an object."""

    def __init__(self, namespaces: list[Mapping[str, Any]], names: set[str]) -> None:
        self._namespaces, self._names = namespaces, names
        self._lengths, self._counts = list(map(len, namespaces)), self._present_counts()

    def are_none(self) -> bool:
        if (lengths := list(map(len, self._namespaces))) != self._lengths and self._present_counts() == self._counts:
            self._lengths = lengths
        return lengths == self._lengths

    def _present_counts(self) -> list[int]:
        return [sum(_is_read(space, name, self._names) for name in list(space)) for space in self._namespaces]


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


def _is_read(namespace: Mapping[str, Any], name: str, names: set[str]) -> bool:
    return name in names or (isinstance(namespace.get(name), FunctionType) and bool(_OPERATOR.match(str(name))))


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


@lru_cache(maxsize=4096)
def _globals_in(code: CodeType) -> tuple[str, ...]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname.endswith(("_GLOBAL", "_NAME"))]
    return *own, *(name for each in code.co_consts if isinstance(each, CodeType) for name in _globals_in(each))


def _is_fixed(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _FIXED_PACKAGES


def _is_installed(path: object) -> bool:
    return "-packages" in str(path)


def _is_routine(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)
