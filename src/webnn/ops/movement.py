"""Core operators that rearrange elements without looking at them."""

from collections.abc import Sequence
from typing import Literal

from webnn.ir import Checker, Dim, Operand, TensorType, Trait, Value, dims, operator, ranks
from webnn.ir.scalars import cast_number
from webnn.ir.types import ANY

PaddingMode = Literal["constant", "edge", "reflection"]


@operator(input=ANY, traits=Trait.VIEW)
def reshape(check: Checker, input: Value, new_shape: Sequence[Dim]) -> TensorType:
    """Give the same elements, in the same order, another shape."""
    check.sizes(*new_shape)
    check.equal(input.type.size, dims.product(new_shape), "the input has {} elements but the new shape holds {}")
    return TensorType(input.dtype, new_shape)


@operator(input=ANY, traits=Trait.VIEW)
def transpose(check: Checker, input: Value, *, permutation: Sequence[int] | None = None) -> TensorType:
    """Reorder the axes; by default, reverse them."""
    permutation = range(input.rank)[::-1] if permutation is None else permutation
    check.length("permutation", permutation, input.rank)
    check.axes(permutation, input.rank)
    check.settle(permutation=permutation)
    return TensorType(input.dtype, (input.shape[axis] for axis in permutation))


@operator(input=ANY, traits=Trait.VIEW)
def expand(check: Checker, input: Value, new_shape: Sequence[Dim]) -> TensorType:
    """Broadcast to `new_shape`."""
    check.sizes(*new_shape)
    check.broadcasts_to(input.shape, new_shape)
    return TensorType(input.dtype, new_shape)


@operator(input=ANY, traits=Trait.VIEW)
def slice(
    check: Checker, input: Value, starts: Sequence[Dim], sizes: Sequence[Dim], *, strides: Sequence[int] | None = None
) -> TensorType:
    """On each axis, take every `stride`th element of the `size` elements that begin at `start`."""
    strides = [1] * input.rank if strides is None else strides
    for name, option in ("starts", starts), ("sizes", sizes), ("strides", strides):
        check.length(name, option, input.rank)
    for axis, (start, size, stride, extent) in enumerate(zip(starts, sizes, strides, input.shape)):
        check.that(stride > 0, f"the stride on axis {axis} is {stride}, but must be positive")
        check.at_most(0, start, "a start must be at least {}, not {}")
        check.sizes(size)
        check.at_most(start + size, extent, f"the slice ends at {{}} on axis {axis}, whose size is {{}}")
    check.settle(strides=strides)
    return TensorType(input.dtype, map(dims.ceildiv, sizes, strides))


def slice_axis(input: Value, axis: int, start: Dim, size: Dim) -> Value:
    """The `size` elements that begin at `start` along one axis."""
    starts = [start if other == axis else 0 for other in range(input.rank)]
    return slice(input, starts, (*input.shape[:axis], size, *input.shape[axis + 1 :]))


@operator(input=ANY, traits=Trait.VIEW)
def reverse(check: Checker, input: Value, *, axes: Sequence[int] | None = None) -> TensorType:
    """Reverse the order of elements along `axes`; by default, all."""
    axes = range(input.rank) if axes is None else axes
    check.axes(axes, input.rank)
    check.settle(axes=sorted(axes))
    return input.type


@operator(inputs=Operand(ANY, ranks(1), same_as="inputs"), traits=Trait.MOVEMENT)
def concat(check: Checker, inputs: Sequence[Value], axis: int) -> TensorType:
    """Join tensors along `axis`."""
    check.that(len(inputs) > 0, "there is nothing to join")
    check.axis(axis, inputs[0].rank)
    shape = inputs[0].shape
    for position, other in enumerate(inputs[1:], 1):
        wanted = (*shape[:axis], *other.shape[axis : axis + 1], *shape[axis + 1 :])
        check.that(other.rank == len(shape), f"input {position} has rank {other.rank}, but the first has {len(shape)}")
        shape = check.same_shape(other.shape, wanted, f"input {position}")
    joined = dims.total(value.shape[axis] for value in inputs)
    return TensorType(inputs[0].dtype, (*shape[:axis], joined, *shape[axis + 1 :]))


@operator(input=ANY, traits=Trait.EXACT)
def pad(
    check: Checker,
    input: Value,
    beginning_padding: Sequence[Dim],
    ending_padding: Sequence[Dim],
    *,
    mode: PaddingMode = "constant",
    value: float = 0,
) -> TensorType:
    """Widen each axis with `value`, with its edge element, or with its mirror image about that element."""
    check.length("beginning_padding", beginning_padding, input.rank)
    check.length("ending_padding", ending_padding, input.rank)
    for size, *widths in zip(input.shape, beginning_padding, ending_padding):
        for width in (width for width in widths if width != 0):
            check.at_most(0, width, "padding must be at least {}, not {}")
            if mode == "reflection":
                check.at_most(width, dims.maximum(size - 1, 0), "a reflection of {} is wider than the {} there are")
            elif mode == "edge":
                check.at_most(dims.minimum(width, 1), size, "edge padding needs {} element, but the axis has {}")
    check.settle(value=cast_number(value, input.dtype))
    return TensorType(input.dtype, map(dims.total, zip(beginning_padding, input.shape, ending_padding)))
