"""Core operators that combine the elements along axes. Narrow floats accumulate in float32."""

from collections.abc import Sequence

from webnn.ir import Checker, DataType, Dim, Operand, Operator, Shape, TensorType, Trait, Value, dims, operator, ranks
from webnn.ir.types import ANY, NUMBERS, WEBNN, int8, int32, int64, uint8
from webnn.ops.axiswise import with_size

Axes = Sequence[int]
SUMMABLE = Operand(NUMBERS, webnn_types=WEBNN - {int8, uint8})


def reduced_shape(shape: Shape, axes: Axes, keep_dimensions: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep_dimensions or axis not in axes)


def reducer(
    name: str, operand: Operand | frozenset[DataType], what: str, note: str = "", traits: Trait = Trait.NONE
) -> Operator[..., Value]:
    def rule(check: Checker, input: Value, *, axes: Axes | None = None, keep_dimensions: bool = False) -> TensorType:
        axes = range(input.rank) if axes is None else axes
        check.axes(axes, input.rank)
        check.settle(axes=sorted(axes))
        return TensorType(input.dtype, reduced_shape(input.shape, axes, keep_dimensions))

    rule.__name__, rule.__doc__ = name, f"{what} along `axes`; by default, all. {note}".strip()
    return operator(input=operand, traits=traits)(rule)


reduce_sum = reducer("reduce_sum", SUMMABLE, "The sum")
reduce_product = reducer("reduce_product", SUMMABLE, "The product")
reduce_max = reducer(
    "reduce_max", NUMBERS, "The largest element", "No elements give the type's lowest value.", traits=Trait.EXACT
)
reduce_min = reducer(
    "reduce_min", NUMBERS, "The smallest element", "No elements give the type's highest value.", traits=Trait.EXACT
)


def _position(check: Checker, input: Value, axis: int, keep_dimensions: bool, data_type: DataType) -> TensorType:
    check.axis(axis, input.rank)
    check.that(data_type in (int32, int64), f"output_data_type is {data_type}, but must be int32 or int64")
    check.at_most(1, input.shape[axis], "the axis needs at least {} element, but has {}")
    if data_type is int32:
        check.at_most(input.shape[axis], 2**31, "the axis has {} elements, but int32 positions reach only {}")
    return TensorType(data_type, reduced_shape(input.shape, [axis], keep_dimensions))


@operator(input=Operand(NUMBERS, ranks(1)), traits=Trait.DISCONTINUOUS)
def arg_max(
    check: Checker, input: Value, axis: int, *, keep_dimensions: bool = False, output_data_type: DataType = int32
) -> TensorType:
    """The position of the first NaN along `axis`, or else of the first largest element."""
    return _position(check, input, axis, keep_dimensions, output_data_type)


@operator(input=Operand(NUMBERS, ranks(1)), traits=Trait.DISCONTINUOUS)
def arg_min(
    check: Checker, input: Value, axis: int, *, keep_dimensions: bool = False, output_data_type: DataType = int32
) -> TensorType:
    """The position of the first NaN along `axis`, or else of the first smallest element."""
    return _position(check, input, axis, keep_dimensions, output_data_type)


@operator(input=Operand(NUMBERS, ranks(1), webnn_types=SUMMABLE.webnn_types))
def cumulative_sum(
    check: Checker, input: Value, axis: int, *, exclusive: bool = False, reversed: bool = False
) -> TensorType:
    """Running totals along `axis`. An exclusive total leaves out the element at its own position."""
    check.axis(axis, input.rank)
    return input.type


@operator(input=Operand(NUMBERS, ranks(1)), traits=Trait.EXACT | Trait.DISCONTINUOUS)
def top_k(
    check: Checker, input: Value, k: Dim, *, axis: int | None = None, largest: bool = True
) -> Sequence[TensorType]:
    """The `k` largest or smallest elements along `axis` (by default, the last) in order, and their int64 positions.

    Equal elements keep their order, and NaN counts as the largest.
    """
    axis = input.rank - 1 if axis is None else axis
    check.axis(axis, input.rank)
    check.at_most(0, k, "k must be at least {}, not {}")
    check.at_most(k, input.shape[axis], "k is {}, but the axis has only {} elements")
    check.settle(axis=axis)
    shape = with_size(input.shape, axis, k)
    return TensorType(input.dtype, shape), TensorType(int64, shape)


@operator(input=Operand(ANY, ranks(1, 1)), traits=Trait.DISCONTINUOUS)
def non_zero(check: Checker, input: Value) -> TensorType:
    """The positions of a vector's elements that are not zero."""
    return TensorType(int64, [check.new_dimension(0, max(dims.high(input.shape[0]), dims.MAX_SIZE))])
