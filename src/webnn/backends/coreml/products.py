"""Quantised products whose sums may be too large for Core ML's integers, but are only wanted as floats."""

from webnn import ops
from webnn.ir import Graph, Node, Value, rewrite, rule
from webnn.ir.types import float32

_INTEGER_PRODUCTS = (ops.matmul_integer, ops.convolution_integer)


def with_float_products(graph: Graph) -> Graph:
    has_any = any(node.operator in _INTEGER_PRODUCTS for node in graph.walk())
    return rewrite(graph, [multiply_as_floats], "products") if has_any else graph


@rule(ops.cast)
def multiply_as_floats(node: Node) -> Value | None:
    product = node["input"].made_by(*_INTEGER_PRODUCTS)
    if product is None or node.output.dtype is not float32:
        return None
    a, b, a_zero, b_zero = (product[name] for name in product.operator.operands)
    if product.operator is ops.matmul_integer:
        return _centered(a, a_zero) @ _centered(b, b_zero)
    filter = _centered(b, ops.along(b_zero, 0, b.rank) if b_zero else None)
    return ops.convolution(_centered(a, a_zero), filter, **product.options)


def _centered(levels: Value, zero_point: Value | None) -> Value:
    return (
        ops.cast(levels, float32) if zero_point is None else ops.cast(levels, float32) - ops.cast(zero_point, float32)
    )
