"""Matrix products."""

from typing import Any

from webnn import ops
from webnn.ir import Array
from webnn.reference.registry import implements


@implements(ops.matmul)
def matmul(a: Array, b: Array) -> Any:
    return a @ b


@implements(ops.gemm)
def gemm(a: Array, b: Array, c: Array | None, alpha: float, beta: float, a_transpose: bool, b_transpose: bool) -> Any:
    product = (a.T if a_transpose else a) @ (b.T if b_transpose else b)
    return alpha * product + (0 if c is None else beta * c)
