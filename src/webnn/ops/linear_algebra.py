"""Matrix products."""

from collections.abc import Callable

from webnn.ir import Checker, Operand, TensorType, Value, operator, ranks, same_as
from webnn.ir.types import FLOATS, NUMBERS, float32
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast
from webnn.ops.movement import reshape, slice_axis, transpose
from webnn.ops.reduction import reduce_sum


@operator(a=Operand(NUMBERS, ranks(2), webnn_types=FLOATS), b=same_as("a", ranks(2)))
def matmul(check: Checker, a: Value, b: Value) -> TensorType:
    """Multiply the last two axes of `a` and `b`; leading axes broadcast."""
    *batch_a, rows, inner_a = a.shape
    *batch_b, inner_b, columns = b.shape
    hint = "b would fit if its last two axes were transposed" if inner_a == columns else ""
    check.equal(inner_a, inner_b, "a has {} columns but b has {} rows", hint)
    return TensorType(a.dtype, (*check.broadcast(batch_a, batch_b), rows, columns))


def multiply_in_pieces(a: Value, b: Value, piece: int, multiply: Callable[[Value, Value], Value]) -> Value:
    """A matrix product whose sum is cut into pieces of `piece` terms, and a shorter rest.

    `multiply` gets the whole pieces as one more batch axis, the last, and then the rest.
    """
    terms = a.shape[-1]
    pieces, rest = terms // piece, terms % piece
    whole = pieces * piece
    left = reshape(slice_axis(a, a.rank - 1, 0, whole), (*a.shape[:-1], pieces, piece))
    left = transpose(left, permutation=(*range(a.rank - 2), a.rank - 1, a.rank - 2, a.rank))
    right = reshape(slice_axis(b, b.rank - 2, 0, whole), (*b.shape[:-2], pieces, piece, b.shape[-1]))
    products = multiply(left, right)
    total = reduce_sum(products, axes=[products.rank - 3])
    if rest == 0:
        return total
    return total + multiply(slice_axis(a, a.rank - 1, whole, rest), slice_axis(b, b.rank - 2, whole, rest))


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
        a, b, c = cast(a, float32), cast(b, float32), cast(c, float32) if c else None
    result = (transpose(a) if a_transpose else a) @ (transpose(b) if b_transpose else b)
    if alpha != 1:
        result *= alpha
    if c is not None:
        result += c if beta == 1 else c * beta
    return result if result.dtype == dtype else cast(result, dtype)
