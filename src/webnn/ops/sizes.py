"""Core operators that cross between dimensions and data."""

from collections.abc import Sequence

from webnn.ir import Checker, Constant, DataType, Dim, Operand, Symbolic, TensorType, Value, dims, operator, ranks
from webnn.ir.types import int64
from webnn.ops.elementwise import cast


@operator(effect=True)
def require(
    check: Checker, *, zero: Dim, message: str, shown: Sequence[Dim], implied: bool = True
) -> Sequence[TensorType]:
    """Fail with a TypeError unless `zero` is 0. `message` has a `{}` for each of `shown`.

    An `implied` condition is one that an operator's own check of its shapes would find.
    """
    return ()


@operator()
def dimensions(check: Checker, values: Sequence[Dim], shape: Sequence[int]) -> TensorType:
    """A small tensor that holds the values of dimensions, in row-major order."""
    check.equal(len(values), dims.product(shape), "there are {} values for {} elements")
    return TensorType(int64, shape)


@operator()
def iota(check: Checker, size: Dim) -> TensorType:
    """Count from 0 to `size - 1`."""
    check.sizes(size)
    return TensorType(int64, [size])


@operator(input=Operand(frozenset({int64}), ranks(0, 0)))
def read_dimension(check: Checker, input: Value, *, low: int, high: int) -> TensorType:
    """Define a dimension with the value of `input`, which is passed on. Outside [low, high] is an OperationError."""
    check.new_dimension(low, high)
    return input.type


def dimension_of(scalar: Value, low: int = 0, high: int = dims.MAX_SIZE) -> Symbolic:
    """The run-time value of an int64 scalar, as a dimension."""
    node = read_dimension(scalar, low=low, high=high).made_by(read_dimension)
    assert node is not None
    return node.defines[0]


def size_as(size: Dim, dtype: DataType) -> Value:
    """The value of a dimension, as a scalar."""
    return Constant.of(size, dtype) if isinstance(size, int) else cast(dimensions([size], []), dtype)
