"""Lowers `matmul` of floats, and `narrow_matmul`."""

from __future__ import annotations

import math

from webnn.compiler.kernels.formats import format_for
from webnn.compiler.kernels.product import STEP, Prepacked, Product, Rows, Staged, Weights, counters
from webnn.compiler.kernels.site import FLOATS, Site, known_stack, unflatten
from webnn.compiler.kernels.sparse import SparseProduct, sparse_tile
from webnn.compiler.kernels.tiles import choose_tile
from webnn.compiler.kernels.widened import product_for
from webnn.compiler.loops.algebra import broadcast_index
from webnn.ir import Dim, Node, dims


def declines(node: Node) -> str | None:
    a, b = node["a"], node["b"]
    if a.dtype not in FLOATS:
        return f"the type is {a.dtype}"
    # Where no element is used twice, copying it into a panel costs more than a plain loop's whole work.
    if b.shape[-1] == 1 or (a.shape[-2] == 1 and a.shape[:-2] == b.shape[:-2] and known_stack(b) is None):
        return "one operand is a vector, for which a plain loop is faster"
    return None


def lower(site: Site) -> None:
    site.plan.launch(product(site))


def product(site: Site) -> Product:
    plan, a, b = site.plan, site.node["a"], site.node["b"]
    *leading, columns = site.node.output.shape
    outer = tuple(leading[:-1])
    # Leading axes along which `b` does not vary are just more rows.
    varying = max((axis + 1 for axis, size in enumerate(b.shape[:-2], len(outer) + 2 - b.rank) if size != 1), default=0)
    batches, rows = dims.product(leading[:varying]), dims.product(leading[varying:])
    batch, row, column = counters(batches, rows, columns)
    matrix = broadcast_index((*unflatten(batch, outer[:varying]), *[0] * len(outer[varying:])), outer, b.shape[:-2])
    array, position = known_stack(b) or (None, 0)
    format = format_for(plan.target, a.dtype, array, rows, site.node.arguments.get("block", 0))
    steps = a.shape[-1] // format.depth
    sparse = plan.unless_declined(site.node, "sparse", sparse_tile(plan.target, format, a, array, steps, columns))
    tile, left = sparse or choose_tile(plan.target, format, rows, columns, steps), site.rows(a)
    right: Weights
    if array is not None:
        matrices = array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:])
        right = Prepacked.of(plan, tile, matrices, dims.flatten([position, *matrix], array.shape[:-2]))
    else:
        view = site.rows(b)
        right = Staged(view.buffer, view.at([*matrix, dims.counter(STEP, steps), 0]), steps, columns, tile)

    def rows_at(index: list[Dim], line: Dim) -> Rows:
        place = broadcast_index((*unflatten(batch, outer[:varying]), *index[:-1]), outer, a.shape[:-2])
        return Rows(left.buffer, left.at([*place, index[-1], 0]), 1, steps, line)

    source = Rows.over(tuple(leading[varying:]), rows_at)
    epilogue = site.epilogue(batch * rows + row, column)
    kernel = SparseProduct if sparse else product_for(plan.target, tile)
    return kernel(
        tile=tile,
        batches=batches,
        rows=rows,
        columns=columns,
        left=source,
        right=right,
        epilogue=epilogue,
        target=plan.target,
        threads=plan.threads,
    )
