"""Takes a module's arguments and results apart into named tensors, and puts the results together again."""

from __future__ import annotations

import inspect
import io
import pickle
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from torch.utils import _pytree as pytree

from webnn.errors import BadFeedError, NotSupportedError

_TRACED = torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool
_CONSTANTS = type(None), bool, int, float, str


class Arguments:
    """The form of a module's arguments: where the tensors lie, and what all the others are."""

    def __init__(self, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._signature = signature
        self.given = self._by_name(args, kwargs)
        self._positional = list(self.given)[: len(args)]
        leaves, self._spec = pytree.tree_flatten_with_path(self.given)
        for path, leaf in leaves:
            if not isinstance(leaf, (torch.Tensor, *_CONSTANTS, Enum, torch.dtype, torch.device)):
                raise TypeError(
                    f'the example input "{_name(path)}" is a {type(leaf).__name__}; give tensors and plain constants, '
                    "alone or in tuples, lists and dictionaries"
                )
        self.paths = [path for path, leaf in leaves if isinstance(leaf, torch.Tensor)]
        self.names = unique_names(self.paths, "input")
        self.examples = [leaf for _, leaf in leaves if isinstance(leaf, torch.Tensor)]
        self._leaves = leaves

    def tensors(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        """Raises unless these arguments have the same form."""
        given = self._by_name(args, kwargs)
        try:
            leaves = self._spec.flatten_up_to(given)
        except ValueError as error:
            names = f"those are {', '.join(self.given)}, and these are {', '.join(given)}"
            detail = error if given.keys() == self.given.keys() else names
            raise BadFeedError(f"the arguments must have the form of the example inputs: {detail}") from None
        tensors = []
        for (path, example), leaf in zip(self._leaves, leaves):
            if isinstance(example, torch.Tensor):
                if not isinstance(leaf, torch.Tensor):
                    raise BadFeedError(
                        f'"{_name(path)}" must be a tensor, not {type(leaf).__name__}; run() takes arrays'
                    )
                if leaf.dtype != example.dtype:
                    raise BadFeedError(f'"{_name(path)}" is {leaf.dtype}, but the model was loaded for {example.dtype}')
                tensors.append(leaf)
            elif leaf is not example and (type(leaf) is not type(example) or leaf != example):
                raise BadFeedError(f'"{_name(path)}" is {leaf!r:.40}, but the model was loaded for {example!r:.40}')
        return tensors

    def filled(self, tensors: Sequence[torch.Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments that hold these tensors."""
        rest = iter(tensors)
        leaves = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for _, leaf in self._leaves]
        given = pytree.tree_unflatten(leaves, self._spec)
        return [given.pop(name) for name in self._positional], given

    def emptied(self) -> Arguments:
        """The same form without the examples, which may be fake tensors, or large."""
        return Arguments(self._signature, *self.filled([torch.empty(0, dtype=x.dtype) for x in self.examples]))

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise BadFeedError(f"the arguments do not fit the module's forward(): {error}") from None
        given = {}
        for name, item in bound.items():
            kind = self._signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                given.update({f"{name}_{position}": each for position, each in enumerate(item)})
            else:
                given.update(item if kind is inspect.Parameter.VAR_KEYWORD else {name: item})
        return given


@dataclass(frozen=True)
class _Pickled:
    """An object that PyTorch cannot take apart, such as a key/value cache, with numbers in place of its tensors."""

    data: bytes

    def filled(self, values: Sequence[Any]) -> Any:
        class Filling(pickle.Unpickler):
            def persistent_load(self, position: int) -> Any:
                return values[position]

        return Filling(io.BytesIO(self.data)).load()


@dataclass(frozen=True)
class _Slot:
    position: int

    def filled(self, values: Sequence[Any]) -> Any:
        return values[self.position]


@dataclass(frozen=True)
class Results:
    """The form of what a module returns."""

    paths: list[pytree.KeyPath]
    _leaves: list[Any]
    _spec: pytree.TreeSpec

    @staticmethod
    def split(result: Any) -> tuple[Results, list[Any]]:
        """Its form, and its tensors and symbolic numbers."""
        found, spec = pytree.tree_flatten_with_path(result)
        paths, values, leaves = [], list[Any](), list[Any]()
        for path, leaf in found:
            if isinstance(leaf, _TRACED):
                leaves.append(_Slot(len(values)))
                paths.append(path)
                values.append(leaf)
            elif isinstance(leaf, _CONSTANTS):
                leaves.append(leaf)
            else:
                leaves.append(_pickled(leaf, values))
                paths += [(*path, pytree.SequenceKey(number)) for number in range(len(values) - len(paths))]
        return Results(paths, leaves, spec), values

    def filled(self, values: Sequence[Any]) -> Any:
        leaves = [leaf.filled(values) if isinstance(leaf, _Slot | _Pickled) else leaf for leaf in self._leaves]
        return pytree.tree_unflatten(leaves, self._spec)


def _pickled(item: object, values: list[Any]) -> _Pickled:
    class Emptying(pickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            if not isinstance(part, _TRACED):
                return None
            values.append(part)
            return len(values) - 1

    try:
        Emptying(file := io.BytesIO()).dump(item)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise NotSupportedError(
            f"the module returns a {type(item).__name__}, which cannot be rebuilt: {error}"
        ) from None
    return _Pickled(file.getvalue())


def unique_names(paths: Sequence[pytree.KeyPath], usual: str, taken: Container[str] = ()) -> list[str]:
    """Such as "logits" for a key, "output_0" for a position, and "output" for a lone tensor."""
    names: dict[str, None] = {}
    for path in paths:
        is_named = path and not isinstance(path[0], pytree.SequenceKey)
        name = _name(path) if is_named else "_".join(filter(None, [usual, _name(path)]))
        while not name or name in taken or name in names:
            name += f"_{usual}"
        names[name] = None
    return list(names)


def key_of(step: Any) -> Any:
    if isinstance(step, pytree.SequenceKey):
        return step.idx
    return step.key if isinstance(step, pytree.MappingKey) else step.name


def _name(path: pytree.KeyPath) -> str:
    return "_".join(str(key_of(step)) for step in path)
