"""Gives matrix products the shapes that their kernels need."""

from webnn import ops
from webnn.compiler import kernels
from webnn.compiler.kernels.site import known_stack
from webnn.ir import Node, Results, Value, copy, dims, rule
from webnn.ir.operator import MAX_RANK
from webnn.ir.types import float32
from webnn.ops.axiswise import lengthen

_PIECE = 1024  # Terms of a sum, few enough that a panel of them stays in the L2 cache.
_FEW_LINES = 64
_FEW_BATCHES = 4


@rule(ops.matmul_n_bits)
def fill_last_block(node: Node) -> Results | None:
    a, terms = node["a"], node["b"].shape[1] * node["block_size"]
    return copy(node, a=lengthen(a, a.rank - 1, terms)) if a.shape[-1] != terms else None


@rule(ops.matmul)
def split_long_sum(node: Node) -> Value | None:
    """Few rows and columns give threads nothing to share, so pieces of the sum become a batch.

    Only shapes decide, so that results do not depend on the number of threads.
    """
    a, b = node["a"], node["b"]
    (rows, terms), columns, rank = a.shape[-2:], b.shape[-1], node.output.rank
    batches = dims.product(node.output.shape[:-2])
    is_narrow = max(dims.high(rows), dims.high(columns)) <= _FEW_LINES and dims.low(batches) <= _FEW_BATCHES
    if not is_narrow or dims.at_most(terms, 4 * _PIECE - 1):
        return None
    if not kernels.takes(node) or a.dtype != float32 or known_stack(b) is not None or rank == MAX_RANK:
        return None
    return ops.multiply_in_pieces(a, b, _PIECE, ops.matmul)
