"""Matrix products."""

from webnn.ir import Checker, Operand, TensorType, Value, operator, ranks, same_as
from webnn.ir.types import FLOATS, NUMBERS, float32
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast
from webnn.ops.movement import transpose


@operator(a=Operand(NUMBERS, ranks(2), webnn_types=FLOATS), b=same_as("a", ranks(2)))
def matmul(check: Checker, a: Value, b: Value) -> TensorType:
    """Multiply the last two axes of `a` and `b`; leading axes broadcast."""
    *batch_a, rows, inner_a = a.shape
    *batch_b, inner_b, columns = b.shape
    hint = "b would fit if its last two axes were transposed" if inner_a == columns else ""
    check.equal(inner_a, inner_b, "a has {} columns but b has {} rows", hint)
    return TensorType(a.dtype, (*check.broadcast(batch_a, batch_b), rows, columns))


@operator(a=Operand(FLOATS, ranks(2, 2)), b=same_as("a", ranks(2, 2)), c=same_as("a", ranks(0, 2)))
def gemm(
    check: Checker,
    a: Value,
    b: Value,
    *,
    c: Value | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    a_transpose: bool = False,
    b_transpose: bool = False,
) -> TensorType:
    """alpha * a @ b + beta * c, where either matrix may be transposed first."""
    rows, inner_a = a.shape[::-1] if a_transpose else a.shape
    inner_b, columns = b.shape[::-1] if b_transpose else b.shape
    hint = f"b would fit with b_transpose={not b_transpose}" if inner_a == columns else ""
    check.equal(inner_a, inner_b, "a has {} columns but b has {} rows", hint)
    if c is not None:
        check.broadcasts_to(c.shape, (rows, columns))
    return TensorType(a.dtype, (rows, columns))


@decomposes(gemm)
def _gemm(
    a: Value, b: Value, c: Value | None, alpha: float, beta: float, a_transpose: bool, b_transpose: bool
) -> Value:
    dtype = a.dtype
    if dtype.bits < 32 and (alpha != 1 or beta != 1):  # a term may overflow before it is scaled
        a, b, c = cast(a, float32), cast(b, float32), c and cast(c, float32)
    result = (transpose(a) if a_transpose else a) @ (transpose(b) if b_transpose else b)
    if alpha != 1:
        result *= alpha
    if c is not None:
        result += c if beta == 1 else c * beta
    return result if result.dtype == dtype else cast(result, dtype)
