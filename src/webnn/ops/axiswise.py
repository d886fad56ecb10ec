"""Shorthands for decompositions and importers that work on one axis at a time."""

from collections.abc import Sequence

from webnn.ir import Dim, Shape, Value
from webnn.ops import elementwise, movement


def with_size(shape: Sequence[Dim], axis: int, *replacement: Dim) -> Shape:
    """`shape`, with any number of sizes in place of the one on `axis`."""
    return (*shape[:axis], *replacement, *shape[axis + 1 :])


def along(vector: Value, axis: int, rank: int) -> Value:
    """Lay `vector` out so that it broadcasts along `axis` of a tensor of `rank`."""
    return movement.reshape(vector, with_size([1] * rank, axis, vector.type.size))


def lengthen(input: Value, axis: int, size: Dim, value: float = 0) -> Value:
    """Append `value` along `axis` until it has `size` elements."""
    nothing = [0] * input.rank
    return movement.pad(input, nothing, with_size(nothing, axis, size - input.shape[axis]), value=value)


def repeat_each(input: Value, axis: int, times: Dim) -> Value:
    if times == 1:
        return input
    size = input.shape[axis]
    single = movement.reshape(input, with_size(input.shape, axis, size, 1))
    repeated = movement.expand(single, with_size(input.shape, axis, size, times))
    return movement.reshape(repeated, with_size(input.shape, axis, size * times))


def between(input: Value, low: Value | float, high: Value | float) -> Value:
    return elementwise.min(elementwise.max(input, input.like(low)), input.like(high))
