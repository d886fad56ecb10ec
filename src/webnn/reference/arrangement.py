"""Composites that copy, cut, repeat or mask a tensor."""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.ir import Array
from webnn.reference.registry import implements


@implements(ops.identity, widen=False)
def identity(input: Array) -> Array:
    return input


@implements(ops.split, widen=False)
def split(input: Array, splits: Sequence[int], axis: int) -> list[Array]:
    return np.split(input, np.cumsum(splits)[:-1], axis)


@implements(ops.tile, widen=False)
def tile(input: Array, repetitions: Sequence[int]) -> Array:
    return np.tile(input, repetitions)


@implements(ops.triangular, widen=False)
def triangular(input: Array, upper: bool, diagonal: int) -> Array:
    return np.triu(input, diagonal) if upper else np.tril(input, diagonal)
