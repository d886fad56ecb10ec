"""Searches, and operators that combine elements."""

from collections.abc import Sequence

from webnn import ops
from webnn.ir import Builder, Constant, Node, TensorType, Value, dims
from webnn.ir.types import boolean, int32, int64

_MOST_SEARCHES = 512
_MOST_PAIRS = 2**26


def sum_from_running_totals(node: Node) -> Value | None:
    total: Value = node["input"]
    if total.dtype.is_float:
        return None
    for axis in node["axes"]:
        widths = [int(other == axis) for other in range(total.rank)]  # A leading zero serves an empty axis.
        totals = ops.cumulative_sum(ops.pad(total, widths, [0] * total.rank), axis)
        total = ops.slice_axis(totals, axis, total.shape[axis], 1)
    return ops.reshape(total, node.output.shape)


def product_from_loop(node: Node) -> Value:
    """Multiplies by one slice at a time."""
    product: Value = node["input"]
    for axis in node["axes"]:
        ones = ops.expand(product.like(1), ops.with_size(product.shape, axis, 1))
        with Builder.active().region() as region:
            place = ops.reshape(region.input("iteration", TensorType(int64, ())), [1])
            factor = ops.gather(product, place, axis=axis, rule=ops.IndexRule.VALID)
            body = region.finish([Constant.of(True, boolean), region.input("product", ones.type) * factor])
        (product,) = ops.loop(ops.size_as(product.shape[axis], int64), None, [ones], body=body)
    return ops.reshape(product, node.output.shape)


def position_from_extreme(node: Node) -> Value:
    """`arg_max` or `arg_min`, as the least position at which the extreme or a NaN stands."""
    x, axis = node["input"], node["axis"]
    reduce = ops.reduce_max if node.operator is ops.arg_max else ops.reduce_min
    is_found = x.equals(reduce(x, axes=[axis], keep_dimensions=True))
    if x.dtype.is_float:
        is_found |= ops.compare(x, x, relation="!=")
    positions = ops.along(ops.cast(ops.iota(x.shape[axis]), int32), axis, x.rank)
    candidates = ops.select(is_found, positions, ops.size_as(x.shape[axis] - 1, int32))
    return ops.cast(ops.reduce_min(candidates, axes=[axis], keep_dimensions=node["keep_dimensions"]), node.output.dtype)


def top_k_from_searches(node: Node) -> Sequence[Value] | None:
    """Finds the best of what is left, `k` times."""
    x, axis, largest = node["input"], node["axis"], node["largest"]
    if not isinstance(node["k"], int) or not 0 < node["k"] <= _MOST_SEARCHES:
        return None
    count, along_axis = ops.size_as(x.shape[axis], int32), {"axes": [axis], "keep_dimensions": True}
    places = ops.along(ops.cast(ops.iota(x.shape[axis]), int32), axis, x.rank)
    # NaN ties with infinity, and a late place in the order settles which comes first.
    is_number = x.equals(x)
    keys = ops.select(is_number, x, x.like(x.dtype.limits[1]))
    order = ops.select(is_number if largest else ~is_number, places + count, places)
    is_left: Value = Constant.of(True, boolean)
    found = []
    for _ in range(node["k"]):
        left = ops.select(is_left, keys, x.like(x.dtype.limits[not largest]))
        best = (ops.reduce_max if largest else ops.reduce_min)(left, **along_axis)
        first = ops.reduce_min(ops.select(keys.equals(best) & is_left, order, count * 2), **along_axis)
        found.append(ops.select(first < count, first, first - count))
        is_left &= ~order.equals(first)
    positions = ops.concat(found, axis)
    return ops.gather_elements(x, positions, axis=axis, rule=ops.IndexRule.VALID), ops.cast(positions, int64)


def scatter_from_reduction(node: Node) -> Value | None:
    """A `scatter_nd` that combines, by holding each update against each place."""
    input, indices = node["input"], node["indices"]
    depth, rows = indices.shape[-1], dims.product(indices.shape[:-1])
    if node["reduction"] == "none" or dims.low(input.type.size * rows) > _MOST_PAIRS:
        return None
    combine, reduce, neutral = {
        "add": (ops.add, ops.reduce_sum, 0),
        "mul": (ops.mul, ops.reduce_product, 1),
        "max": (ops.max, ops.reduce_max, input.dtype.limits[0]),
        "min": (ops.min, ops.reduce_min, input.dtype.limits[1]),
    }[node["reduction"]]
    places = ops.cast(ops.iota(dims.product(input.shape[:depth])), int32)
    targets = ops.gather_nd(ops.reshape(places, input.shape[:depth]), indices, rule=node["rule"])
    is_hit = ops.along(targets, 0, 3).equals(ops.along(places, 1, 3))
    updates = ops.reshape(node["updates"], [rows, 1, dims.product(input.shape[depth:])])
    return combine(input, ops.reshape(reduce(ops.select(is_hit, updates, input.like(neutral)), axes=[0]), input.shape))
