"""Reads tensors as numbers and sizes while importing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.ir import Array, Builder, Constant, Dim, Value, dims
from webnn.ir.operator import escaped
from webnn.ir.types import int64
from webnn.passes.folding import known_dimensions
from webnn.passes.shape_arithmetic import MAX_ELEMENTS, moved

MAX_SIZES = 65536
"""The most elements that a tensor of sizes may have."""
MAX_COMPUTED_SIZES = 4096
"""The same where only a run reveals them, since each then takes nodes of its own."""
FAR = 2**41
"""Beyond either end of the longest axis that a tensor may have."""
_REACH = 2**48
_STEPS_TRACED = 8


class NotStatic(NotSupportedError):
    """Importing needs the contents of `values` and the numbers for `sizes`. Binding some inputs may provide them."""

    def __init__(self, values: Sequence[Value] = (), sizes: Sequence[Dim] = ()) -> None:
        super().__init__("a rank or an option that depends on computed data is not supported")
        self.values, self.sizes = values, sizes
        self.where = ""


def array_of(value: Value) -> Array:
    if isinstance(value, Constant):
        return value.array
    if 0 in value.shape:
        return np.zeros([number_of(size) for size in value.shape], value.dtype.numpy)
    raise NotStatic(values=[value])


def number_of(size: Dim) -> int:
    if isinstance(size, int):
        return size
    raise NotStatic(sizes=[size])


def scalar(value: Value) -> Value:
    return ops.reshape(value, [])


def as_tensor(sizes: Sequence[Dim]) -> Value:
    return ops.dimensions(sizes, [len(sizes)])


def as_scalar(size: Dim) -> Value:
    return ops.dimensions([size], [])


def elements_of(value: Value, steps: int = _STEPS_TRACED) -> list[Dim | Value]:
    """Each element of a small tensor: a dimension where that is known, and else an int64 scalar."""
    if (count := number_of(value.type.size)) > MAX_SIZES:
        raise NotSupportedError(f"a list of {count} sizes is not supported; the limit is {MAX_SIZES}")
    if (known := known_dimensions(value := ops.cast(value, int64))) is not None:
        return list(known)
    if value.rank == 1 and (joined := value.made_by(ops.concat)):
        return [element for part in joined["inputs"] for element in elements_of(part, max(steps - 1, 0))]
    # PyTorch shuffles the widths of a padding, of which most are known.
    node = value.made_by(ops.reshape, ops.transpose, ops.slice, ops.reverse)
    if steps and node and not node.dimension_names() and dims.at_most(node["input"].type.size, MAX_ELEMENTS):
        source = np.array(elements_of(node["input"], steps - 1), object).reshape(node["input"].shape)
        return list(moved(node, lambda _: source))
    if count > MAX_COMPUTED_SIZES:
        raise NotSupportedError(f"a list of {count} computed sizes is over the limit of {MAX_COMPUTED_SIZES}")
    flat = ops.reshape(value, [count])
    return [scalar(ops.slice(flat, [position], [1])) for position in range(count)]


def dimensions_of(value: Value, low: int = 0) -> list[Dim]:
    return [ops.dimension_of(each, low) if isinstance(each, Value) else tamed(each) for each in elements_of(value)]


def bounds_of(value: Value) -> list[Dim]:
    return list(map(as_bound, elements_of(value)))


def as_bound(position: Dim | Value) -> Dim:
    """A position that may lie far outside any axis, as the ends of a slice do."""
    if not isinstance(position, Value):
        return position
    return ops.dimension_of(ops.between(position, -FAR, FAR), -FAR, FAR)


def tamed(size: Dim) -> Dim:
    """`size`, or a new name for it if it is so tangled that proofs about it would be slow, and fail anyway."""
    if isinstance(size, int) or size.key.count("(") <= (4 if depends_on_data(size) else 24):
        return size
    return ops.dimension_of(as_scalar(size), max(size.low, -_REACH), min(size.high, _REACH))


def from_front(position: Dim, size: Dim) -> Dim:
    """A position on an axis of `size` elements, where a negative one counts from the end."""
    return tamed(dims.wrapped(tamed(position), size))


def require(zero: Dim, problem: str, *shown: Dim) -> None:
    """Requires `zero == 0`, now or at dispatch. `problem` has a `{}` for each of `shown`."""
    if dims.differ(zero, 0):
        raise InvalidModelError(problem.format(*shown))
    if zero != 0:
        ops.require(zero=zero, message=f"{escaped(Builder.active().label)}: {problem}", shown=shown)


def forbid(flags: Value, problem: str) -> None:
    """Requires all of `flags` to be false, now or at run time."""
    (count,) = dimensions_of(ops.reduce_sum(ops.cast(flags, int64)))
    require(count, escaped(problem))


def depends_on_data(size: Dim) -> bool:
    return dims.has_fresh_names(size)
