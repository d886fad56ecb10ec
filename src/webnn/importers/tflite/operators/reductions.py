"""Operators that combine the elements along an axis."""

from collections.abc import Callable, Sequence

from webnn import ops
from webnn.importers import checks
from webnn.importers.tflite.node import TfliteNode, activated, converts, normal_axis
from webnn.ir import Value, dims
from webnn.ir.types import boolean, uint8

_REDUCERS: dict[str, Callable[..., Value]] = {
    "SUM": ops.reduce_sum,
    "MEAN": ops.reduce_mean,
    "REDUCE_PROD": ops.reduce_product,
    "REDUCE_MAX": ops.reduce_max,
    "REDUCE_MIN": ops.reduce_min,
    "REDUCE_ANY": lambda x, **options: ops.cast(ops.reduce_max(ops.cast(x, uint8), **options), boolean),
    "REDUCE_ALL": lambda x, **options: ops.cast(ops.reduce_min(ops.cast(x, uint8), **options), boolean),
}


@converts(*_REDUCERS)
def reduce(node: TfliteNode) -> Value:
    x = node.real(0)
    axes = sorted({normal_axis(axis, x.rank) for axis in node.numbers(1)}) if x.rank else []
    return _REDUCERS[node.operation.kind](x, axes=axes, keep_dimensions=bool(node.options("Reducer").KeepDims()))


@converts("ARG_MAX", "ARG_MIN")
def position(node: TfliteNode) -> Value:
    x = ops.cast(node[0], uint8) if node[0].dtype is boolean else node[0]
    find = ops.arg_max if node.operation.kind == "ARG_MAX" else ops.arg_min
    return find(x, node.axis(1, x.rank), output_data_type=node.result_type)


@converts("CUMSUM")
def cumulative_sum(node: TfliteNode) -> Value:
    options = node.options("Cumsum")
    axis = node.axis(1, node[0].rank)
    return ops.cumulative_sum(node[0], axis, exclusive=bool(options.Exclusive()), reversed=bool(options.Reverse()))


@converts("TOPK_V2")
def top_k(node: TfliteNode) -> Sequence[Value]:
    values, positions = ops.top_k(node[0], node.size(1))
    return values, ops.cast(positions, checks.counted(node.results, 2, "the list of outputs")[1].dtype)


@converts("SOFTMAX")
def softmax(node: TfliteNode) -> Value:
    x, beta = node.real(0), node.options("Softmax").Beta()
    return ops.softmax(x if beta == 1 else x * beta, x.rank - 1)


@converts("LOG_SOFTMAX")
def log_softmax(node: TfliteNode) -> Value:
    return ops.log_softmax(node.real(0), node[0].rank - 1)


@converts("L2_NORMALIZATION")
def l2_normalization(node: TfliteNode) -> Value:
    x = node.real(0)
    length = ops.reduce_l2(x, axes=[x.rank - 1], keep_dimensions=True)
    return activated(x / ops.max(length, x.like(1e-6)), node.options("L2Norm").FusedActivationFunction())


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: TfliteNode) -> Value:
    x, options = node[0], node.options("LocalResponseNormalization")
    radius = options.Radius()
    squares = ops.reshape(x * x, (dims.product(x.shape[:-1]), 1, x.shape[-1]))
    sums = ops.pool(
        squares, kind="sum", window=[2 * radius + 1], strides=[1], dilations=[1], padding=[(radius, radius)]
    )
    return x * ops.pow(ops.reshape(sums, x.shape) * options.Alpha() + options.Bias(), x.like(-options.Beta()))
