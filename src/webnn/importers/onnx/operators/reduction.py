"""Reductions and running totals."""

from webnn import ops
from webnn.importers import checks, static
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.operators.movement import listed_axes
from webnn.importers.onnx.regions import count_through
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import filled, gathered, move_axis, widened
from webnn.ir import Operator, Value
from webnn.ir.types import boolean, float64, int64, uint8

_REDUCTIONS: dict[str, Operator[..., Value]] = {
    "ReduceL1": ops.reduce_l1,
    "ReduceL2": ops.reduce_l2,
    "ReduceLogSum": ops.reduce_log_sum,
    "ReduceLogSumExp": ops.reduce_log_sum_exp,
    "ReduceMax": ops.reduce_max,
    "ReduceMean": ops.reduce_mean,
    "ReduceMin": ops.reduce_min,
    "ReduceProd": ops.reduce_product,
    "ReduceSum": ops.reduce_sum,
    "ReduceSumSquare": ops.reduce_sum_square,
}


@converts(*_REDUCTIONS)
def reduce(node: OnnxNode) -> Value:
    input, reduction = node[0], _REDUCTIONS[node.op_type]
    # No axes mean all of them here, and none of them in the graph.
    axes = listed_axes(node, 1) or ([] if node.flag("noop_with_empty_axes") else range(input.rank))
    if input.dtype not in reduction.operands["input"].types:
        input = ops.cast(input, uint8 if input.dtype is boolean else float64)
    result = reduction(input, axes=sorted({*node.axes(axes, input.rank)}), keep_dimensions=node.flag("keepdims", True))
    return ops.cast(result, node[0].dtype)


@converts("ArgMax", "ArgMin")
def arg_extreme(node: OnnxNode) -> Value:
    input, axis, last = node[0], node.axis(node[0].rank, 0), node.flag("select_last_index")
    find = ops.arg_max if node.op_type == "ArgMax" else ops.arg_min
    searched = ops.reverse(input, axes=[axis]) if last else input
    found = find(searched, axis, keep_dimensions=node.flag("keepdims", True), output_data_type=int64)
    return static.as_scalar(input.shape[axis] - 1) - found if last else found


@converts("CumSum")
def cumulative_sum(node: OnnxNode) -> Value:
    (axis,) = node.axes(checks.counted(node.ints(1), 1, "the axis"), node[0].rank)
    return ops.cumulative_sum(node[0], axis, exclusive=node.flag("exclusive"), reversed=node.flag("reverse"))


@converts("CumProd")
def cumulative_product(node: OnnxNode) -> Value:
    (axis,) = node.axes(checks.counted(node.ints(1), 1, "the axis"), node[0].rank)
    turned = [axis] if node.flag("reverse") else []
    input = ops.reverse(widened(node[0]), axes=turned)

    def multiply(step: Value, product: Value) -> list[Value]:
        following = product * gathered(input, step, axis)
        return [following, product if node.flag("exclusive") else following]

    _, products = count_through(input.shape[axis], [filled(1, input.dtype, ops.with_size(input.shape, axis))], multiply)
    return ops.cast(ops.reverse(move_axis(products, 0, axis), axes=turned), node[0].dtype)
