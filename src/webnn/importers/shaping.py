"""Small steps that many converters share."""

from collections.abc import Callable, Sequence

from webnn import ops
from webnn.ir import Builder, Constant, DataType, Dim, Value
from webnn.ir.types import float32
from webnn.reference import evaluate


def filled(number: float, dtype: DataType, shape: Sequence[Dim]) -> Value:
    return ops.expand(Constant.of(number, dtype), shape)


def iota_along(axis: int, shape: Sequence[Dim]) -> Value:
    """Each element's position on `axis`, in a tensor that broadcasts to `shape`."""
    return ops.reshape(ops.iota(shape[axis]), [shape[axis], *[1] * (len(shape) - axis - 1)])


def move_axis(input: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(input.rank) if axis != source]
    order.insert(destination, source)
    return ops.transpose(input, permutation=order)


def unsqueezed(input: Value, axis: int) -> Value:
    return ops.reshape(input, [*input.shape[:axis], 1, *input.shape[axis:]])


def flattened(input: Value) -> Value:
    return ops.reshape(input, [input.type.size])


def gathered(input: Value, indices: Value, axis: int = 0) -> Value:
    """A gather whose indices the converter has computed, so that they are in range."""
    return ops.gather(input, indices, axis=axis, rule=ops.IndexRule.VALID)


def widened(input: Value) -> Value:
    """A narrow float as float32, for a formula that should round only once."""
    return ops.cast(input, float32) if input.dtype.is_float and input.dtype.bits < 32 else input


def precomputed(compute: Callable[..., Sequence[Value]], *operands: Value) -> Sequence[Value]:
    """What `compute` makes of `operands`: constants if they all are, even where folding would find those too large."""
    if not all(isinstance(operand, Constant) for operand in operands):
        return compute(*operands)
    with Builder(label=Builder.active().label) as builder:
        graph = builder.finish(compute(*operands))
    return [Constant(array) for array in evaluate(graph, {}).values()]
