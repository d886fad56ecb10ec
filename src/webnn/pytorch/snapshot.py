"""Notices changes to a module that call for a new trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter, is_
from typing import Any

import torch

_TABLES = "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"
_type_of = attrgetter("dtype", "shape", "is_cpu")


class Snapshot:
    """Which objects the attributes, parameters, buffers, children and hooks of a module and its descendants are."""

    def __init__(
        self, modules: Sequence[torch.nn.Module], tables: Sequence[Any], weights: Sequence[torch.Tensor]
    ) -> None:
        own = [*tables, *(vars(module)[name] for module in modules for name in _TABLES)]
        self._tables = [*own, *map(vars, modules)]
        self._lengths = list(map(len, self._tables))
        usual = vars(torch.nn.Module()).keys() - {"training"}
        places = [(table, key) for table in own for key in table]
        places += [(vars(module), key) for module in modules for key in vars(module) if key not in usual]
        self._owners, self._keys = [table for table, _ in places], [key for _, key in places]
        self._items = list(self._present())
        self._weights, self._types = weights, list(map(_type_of, weights))

    @staticmethod
    def of(source: Any, weights: Sequence[torch.Tensor]) -> Snapshot:
        if isinstance(source, torch.nn.Module):
            hooks = torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks
            return Snapshot(list(source.modules()), hooks, weights)
        return Snapshot([], [source.state_dict, source.constants], weights)

    def holds(self) -> bool:
        return (
            all(map(is_, self._present(), self._items))
            and list(map(len, self._tables)) == self._lengths
            and list(map(_type_of, self._weights)) == self._types
        )

    def has_lost_weights(self) -> bool:
        """Whether it keeps tensors alive that the module has let go."""
        pairs = zip(self._items, self._present())
        return any(old is not new for old, new in pairs if isinstance(old, torch.Tensor | torch.nn.Module))

    def _present(self) -> Iterator[Any]:
        return map(dict.get, self._owners, self._keys)
