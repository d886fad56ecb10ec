"""Gathers and scatters."""

from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array
from webnn.ops.indexing import IndexRule
from webnn.reference.registry import implements

Places = tuple[Array, ...]


class BadIndex(Exception):
    """Holds (index, size of the axis, rule). The interpreter, which knows the node, reports it."""


def resolve_indices(indices: Array, size: int, rule: IndexRule) -> tuple[Array, Array]:
    """The position in [0, size) that each index means, and whether it means one at all."""
    indices = indices.astype(np.int64)
    lowest = 0 if rule in (IndexRule.STRICT, IndexRule.VALID) else -size
    inside = np.asarray((lowest <= indices) & (indices < size))
    if not inside.all() and (size == 0 or rule not in (IndexRule.CLAMP, IndexRule.ZEROS)):
        raise BadIndex(int(indices[~inside][0]), size, rule)
    clamped = np.clip(indices, -size, size - 1)
    return np.where(clamped < 0, clamped + size, clamped), np.asarray(inside | (rule is IndexRule.CLAMP))


def _element_places(input: Array, indices: Array, axis: int, rule: IndexRule) -> tuple[Places, Array]:
    places: list[Any] = list(np.indices(indices.shape))
    places[axis], found = resolve_indices(indices, input.shape[axis], rule)
    return tuple(places), found


def _nd_places(input: Array, indices: Array, rule: IndexRule) -> tuple[Places, Array]:
    places, found = zip(*(resolve_indices(indices[..., i], input.shape[i], rule) for i in range(indices.shape[-1])))
    return places, np.asarray(np.all(found, axis=0))


def _zero_unless(found: Array, gathered: Array, trailing_axes: int) -> Array:
    return np.where(found.reshape(found.shape + (1,) * trailing_axes), gathered, np.zeros((), gathered.dtype))


@implements(ops.gather, widen=False)
def gather(input: Array, indices: Array, axis: int, rule: IndexRule) -> Array:
    positions, found = resolve_indices(indices, input.shape[axis], rule)
    return _zero_unless(found, input[(slice(None),) * axis + (positions,)], input.ndim - axis - 1)


@implements(ops.gather_elements, widen=False)
def gather_elements(input: Array, indices: Array, axis: int, rule: IndexRule) -> Array:
    places, found = _element_places(input, indices, axis, rule)
    return _zero_unless(found, input[places], 0)


@implements(ops.gather_nd, widen=False)
def gather_nd(input: Array, indices: Array, rule: IndexRule) -> Array:
    places, found = _nd_places(input, indices, rule)
    return _zero_unless(found, input[places], input.ndim - len(places))


def _scattered(input: Array, places: Places, found: Array, updates: Array, reduction: str) -> Array:
    result = input.copy()
    places, updates = tuple(place[found] for place in places), updates[found]
    if reduction == "none":
        result[places] = updates  # NumPy assigns in order, so the last duplicate wins.
    else:
        combine: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        combine[reduction].at(result, places, updates)
    return result


@implements(ops.scatter_elements, widen=False)
def scatter_elements(input: Array, indices: Array, updates: Array, axis: int, rule: IndexRule, reduction: str) -> Array:
    return _scattered(input, *_element_places(input, indices, axis, rule), updates, reduction)


@implements(ops.scatter_nd, widen=False)
def scatter_nd(input: Array, indices: Array, updates: Array, rule: IndexRule, reduction: str) -> Array:
    return _scattered(input, *_nd_places(input, indices, rule), updates, reduction)
