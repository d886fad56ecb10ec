"""Matrix products."""

from typing import Any

from webnn import ops
from webnn.ir import Array
from webnn.reference.registry import implements


@implements(ops.matmul)
def matmul(a: Array, b: Array) -> Any:
    return a @ b
