"""Matrix products."""

from webnn.ir import Checker, Operand, TensorType, Value, operator, ranks, same_as
from webnn.ir.types import FLOATS, NUMBERS


@operator(a=Operand(NUMBERS, ranks(2), webnn_types=FLOATS), b=same_as("a", ranks(2)))
def matmul(check: Checker, a: Value, b: Value) -> TensorType:
    """Multiply the last two axes of `a` and `b`; leading axes broadcast."""
    *batch_a, rows, inner_a = a.shape
    *batch_b, inner_b, columns = b.shape
    hint = "b would fit if its last two axes were transposed" if inner_a == columns else ""
    check.equal(inner_a, inner_b, "a has {} columns but b has {} rows", hint)
    return TensorType(a.dtype, (*check.broadcast(batch_a, batch_b), rows, columns))
