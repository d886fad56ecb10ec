"""NumPy's basic indexing, written with `reverse`, `slice` and `reshape`."""

from dataclasses import dataclass
from typing import Any

from webnn.api.descriptor import MLDimension, Size, is_integer, shown
from webnn.ir import Dim, Shape, dims


@dataclass(frozen=True)
class Subscript:
    """The axes to reverse, the slice to take after that, and the shape of the result."""

    backward: list[int]
    starts: list[Size]
    sizes: list[Size]
    strides: list[int]
    shape: Shape


def read_subscript(key: object, extents: Shape) -> Subscript:
    starts: list[Size] = []
    sizes, strides, backward = [], [], []
    shape: list[Dim] = []
    for item in _one_for_each_axis(key, len(extents)):
        if item is None:
            shape.append(1)
            continue
        axis = len(starts)
        if isinstance(item, slice):
            start, size, step = _span(item, extents[axis])
            if size == 0:
                raise TypeError(f"the slice takes nothing from axis {axis}, but a fixed size must be at least 1")
            shape.append(dims.ceildiv(size, abs(step)))
        else:
            start, size, step = _position(item, extents[axis]), 1, 1
            if dims.at_most(start, -1) or dims.at_most(extents[axis], start):
                raise IndexError(f"index {item} is outside axis {axis}, whose size is {extents[axis]}")
        starts.append(shown(start))
        sizes.append(shown(size))
        strides.append(max(min(abs(step), dims.high(size)), 1))  # WebNN allows no stride beyond the size
        if step < 0:
            backward.append(axis)
    return Subscript(backward=backward, starts=starts, sizes=sizes, strides=strides, shape=tuple(shape))


def _one_for_each_axis(key: object, rank: int) -> list[object]:
    """The items of `key`, with the ellipsis written out."""
    items = list(key) if isinstance(key, tuple) else [key]
    gaps = [position for position, item in enumerate(items) if item is ...]
    used = sum(item is not None for item in items) - len(gaps)
    if len(gaps) > 1:
        raise IndexError("an index may have only one ellipsis")
    if used > rank:
        raise IndexError(f"there are {used} indices for {rank} axes")
    gap = gaps[0] if gaps else len(items)
    return [*items[:gap], *[slice(None)] * (rank - used), *items[gap + 1 :]]


def _position(index: Any, extent: Dim) -> Dim:
    if isinstance(index, MLDimension):
        return dims.wrapped(index.dim, extent)
    if not is_integer(index):
        raise TypeError(f"an index must be an integer, a slice, None or ..., not {index!r:.80}; see builder.gather")
    return dims.wrapped(int(index), extent)


def _span(item: slice, extent: Dim) -> tuple[Dim, Dim, int]:
    """The start, length and step. With a negative step, the start is on the reversed axis."""
    step = 1 if item.step is None else item.step
    if not is_integer(step) or step == 0:
        raise TypeError(f"a slice's step must be an integer other than 0, not {step!r}")

    def bound(index: object, default: Dim) -> Dim:
        if index is None:
            return default
        position = _position(index, extent)
        return dims.minimum(dims.maximum(position if step > 0 else extent - 1 - position, 0), extent)

    start = bound(item.start, 0)
    return start, dims.maximum(bound(item.stop, extent) - start, 0), int(step)
