"""Tells which graph of a model a run needs. This takes no importer, so a model from the cache can do it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from webnn.ir import Dim, Signature, Symbolic, TensorType, dims

UNKNOWN_RANK = (dims.named(dims.FreshName("...")),)

MAX_BOUND_ELEMENTS = 256
"""Only inputs this small are bound to their values: a larger one is data, which differs in every run."""


@dataclass(frozen=True)
class Needs:
    """What must be known of a run's inputs before the graph can be made."""

    values: frozenset[str] = frozenset()
    sizes: frozenset[str] = frozenset()
    rough_sizes: frozenset[str] = frozenset()
    """Dimensions of which it only matters whether they are 0, 1 or more."""

    def __or__(self, other: Needs) -> Needs:
        return Needs(self.values | other.values, self.sizes | other.sizes, self.rough_sizes | other.rough_sizes)


class Variant(NamedTuple):
    """All that decides one graph: the type of each input, and the shape and bytes of those bound to their values."""

    types: tuple[tuple[str, TensorType], ...]
    contents: tuple[tuple[str, tuple[int, ...], bytes], ...]

    def __repr__(self) -> str:
        """With the bounds of named dimensions, since it is part of the cache's keys."""
        types = [(name, t.dtype, [s.key if isinstance(s, Symbolic) else s for s in t.shape]) for name, t in self.types]
        return repr((types, self.contents))


@dataclass(frozen=True)
class Selector:
    inputs: Mapping[str, TensorType]
    """As declared, those with an initialiser included."""
    optional: frozenset[str]
    needs: Needs = field(default_factory=Needs)
    excesses: tuple[Dim, ...] = ()
    """What the usual graph takes to be 0, because only huge sizes make it more. Variants assume nothing."""

    @cached_property
    def _named_axes(self) -> list[tuple[str, str, int]]:
        return [
            (name, input, axis)
            for input, type in self.inputs.items()
            for axis, size in enumerate(type.shape)
            if (name := dims.name_of(size))
        ]

    @property
    def shares_names(self) -> bool:
        """Whether two axes have one name, so that a run's sizes can clash."""
        return len({name for name, _, _ in self._named_axes}) < len(self._named_axes)

    @property
    def twins(self) -> tuple[tuple[str, int, str, int], ...]:
        """Each axis of a required input whose name came before, and where it did: two pairs of input and axis."""
        first: dict[str, tuple[str, int]] = {}
        return tuple(
            (input, axis, *first[name])
            for name, input, axis in self._named_axes
            if input not in self.optional and first.setdefault(name, (input, axis)) != (input, axis)
        )

    def clash(self, feeds: Mapping[str, Any]) -> TypeError | None:
        """If `feeds` give one name several sizes, what the declared inputs have to say against them."""
        declared = self._declared(feeds)
        shapes = {name: array.shape for name, array in declared.arrays(feeds).items()}
        try:
            declared.sizes(shapes)
        except TypeError as error:
            return None if _told_apart(declared.inputs, shapes) == declared.inputs else error
        return None

    def is_huge(self, feeds: Mapping[str, Any]) -> bool:
        """Whether `feeds` are too large for the usual graph."""
        if not self.excesses:
            return False
        try:
            sizes = {name: np.shape(feeds[input])[axis] for name, input, axis in self._named_axes if input in feeds}
            return any(dims.evaluate(excess, sizes) for excess in self.excesses)
        except (LookupError, TypeError, ValueError):  # Running says what is wrong with them.
            return False

    def pattern(self, feeds: Mapping[str, Any]) -> tuple[int, ...] | None:
        """Which axes of one name have equal sizes, if that alone selects. Far quicker than `select`; checks nothing."""
        if self.optional or self.excesses or self.needs != Needs():
            return None
        try:
            axes = [(name, feeds[input].shape[axis]) for name, input, axis in self._named_axes]
        except (AttributeError, LookupError, TypeError):
            return None
        first: dict[tuple[str, int], int] = {}
        return tuple(map(first.setdefault, axes, range(len(axes))))

    def select(self, feeds: Mapping[str, Any]) -> Variant:
        declared = self._declared(feeds)
        arrays = declared.arrays(feeds)
        types, shapes = declared.inputs, {name: array.shape for name, array in arrays.items()}
        try:
            sizes = declared.sizes(shapes)
        except TypeError:
            types = _told_apart(types, shapes)
            sizes = Signature(types, {}).sizes(shapes)
        known: dict[str, Dim] = {
            name: size if name in self.needs.sizes or size < 2 else dims.named(name, low=2)
            for name, size in sizes.items()
            if name in self.needs.rough_sizes
        }
        bound = {name: a for name, a in arrays.items() if name in self.needs.values and a.size <= MAX_BOUND_ELEMENTS}
        return Variant(
            tuple(
                (name, TensorType(t.dtype, [dims.substitute(s, known) for s in t.shape])) for name, t in types.items()
            ),
            tuple((name, array.shape, array.tobytes()) for name, array in bound.items()),
        )

    def _declared(self, feeds: Mapping[str, Any]) -> Signature:
        types = {name: type for name, type in self.inputs.items() if name in feeds or name not in self.optional}
        for name, type in types.items():
            if type.shape == UNKNOWN_RANK and name in feeds:
                shape = [dims.named(f"{name}.shape[{axis}]") for axis in range(np.ndim(feeds[name]))]
                types[name] = TensorType(type.dtype, shape)
        return Signature(types, {})


def _told_apart(types: Mapping[str, TensorType], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, TensorType]:
    """Where one name has several sizes, each is named after its first axis."""
    if any(type.rank != len(shapes[name]) for name, type in types.items()):
        return dict(types)
    places: defaultdict[Dim, dict[int, str]] = defaultdict(dict)
    for name, type in types.items():
        for axis, (dim, size) in enumerate(zip(type.shape, shapes[name])):
            if isinstance(dim, Symbolic):
                places[dim].setdefault(size, f"{name}.shape[{axis}]")
    apart: dict[tuple[Dim, int], Dim] = {
        (dim, size): dims.named(place)
        for dim, by_size in places.items()
        if len(by_size) > 1
        for size, place in by_size.items()
    }
    return {
        name: TensorType(type.dtype, [apart.get((dim, size), dim) for dim, size in zip(type.shape, shapes[name])])
        for name, type in types.items()
    }
