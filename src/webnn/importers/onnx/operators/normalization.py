"""Softmax and the normalisations."""

from collections.abc import Callable, Sequence

from webnn import ops
from webnn.importers import checks
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import iota_along, widened
from webnn.ir import Value, dims
from webnn.ir.types import float32, int64


def _hardmax(input: Value, axis: int) -> Value:
    first = ops.arg_max(input, axis, keep_dimensions=True, output_data_type=int64)
    return ops.cast(first.equals(iota_along(axis, input.shape)), input.dtype)


_ALONG_AN_AXIS: dict[str, Callable[[Value, int], Value]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": ops.log_softmax,
    "Softmax": ops.softmax,
}


@converts(*_ALONG_AN_AXIS)
def over_trailing_axes(node: OnnxNode) -> Value:
    input = node[0]
    axis = node.axis(input.rank, min(1, input.rank - 1))
    rows = ops.reshape(input, [*input.shape[:axis], dims.product(input.shape[axis:])])
    return ops.reshape(_ALONG_AN_AXIS[node.op_type](rows, axis), input.shape)


@converts(*_ALONG_AN_AXIS, since=13)
def along_one_axis(node: OnnxNode) -> Value:
    return _ALONG_AN_AXIS[node.op_type](node[0], node.axis(node[0].rank, -1))


def _moments(input: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = ops.centre_of(input, axes)
    return mean, ops.reduce_mean((input - mean) * (input - mean), axes=axes, keep_dimensions=True)


@converts("MeanVarianceNormalization", since=9)
def mean_variance_normalization(node: OnnxNode) -> Value:
    """The standard's original function subtracts the squared mean from the mean square, which cancels."""
    input = widened(node[0])
    axes = [axis + input.rank if axis < 0 else axis for axis in node.attribute("axes", [0, 2, 3])]
    mean, variance = _moments(input, axes or range(input.rank))
    return ops.cast((input - mean) / (ops.sqrt(variance) + node.attribute("epsilon", 1e-9)), node[0].dtype)


@converts("BatchNormalization", since=7)
def batch_normalization(node: OnnxNode) -> list[Value]:
    # Since opset 15, the parameters may be wider than the input.
    dtype = max((tensor.dtype for tensor in node.tensors), key=lambda dtype: dtype.bits)
    input, scale, bias, mean, variance = (ops.cast(tensor, dtype) for tensor in node.tensors)
    if input.rank == 1 or not node.flag("spatial", True):
        input = ops.reshape(input, [input.shape[0], dims.product(input.shape[1:])])
        scale, bias, mean, variance = (ops.reshape(x, input.shape[1:]) for x in (scale, bias, mean, variance))
    running = []
    if node.flag("training_mode"):
        momentum, earlier = node.attribute("momentum", 0.9), (mean, variance)
        moments = _moments(widened(input), [0, *range(2, input.rank)])
        mean, variance = (ops.cast(ops.reshape(moment, input.shape[1:2]), dtype) for moment in moments)
        running = [old * momentum + new * (1 - momentum) for old, new in zip(earlier, (mean, variance))]
    epsilon = node.attribute("epsilon", 1e-5)
    result = ops.batch_normalization(input, mean, variance, scale=scale, bias=bias, epsilon=epsilon)
    return [ops.cast(ops.reshape(result, node[0].shape), node[0].dtype), *(ops.cast(x, node[3].dtype) for x in running)]


@converts("InstanceNormalization")
def instance_normalization(node: OnnxNode) -> Value:
    return ops.instance_normalization(node[0], scale=node[1], bias=node[2], epsilon=node.attribute("epsilon", 1e-5))


def _along(parameter: Value | None, input: Value, axis: int) -> Value | None:
    """`parameter` in the shape of the axes from `axis` on, unless it also varies along an earlier one."""
    if parameter is None or parameter.dtype != input.dtype:
        return None
    surplus = max(parameter.rank - (input.rank - axis), 0)
    if any(size != 1 for size in parameter.shape[:surplus]):
        return None
    return ops.expand(ops.reshape(parameter, parameter.shape[surplus:]), input.shape[axis:])


@converts("LayerNormalization")
def layer_normalization(node: OnnxNode) -> list[Value]:
    input, axis, epsilon = node[0], node.axis(node[0].rank, -1), node.attribute("epsilon", 1e-5)
    axes = range(axis, input.rank)
    scale, bias = _along(node[1], input, axis), _along(node.optional(2), input, axis)
    if scale and (bias or not node.has(2)):
        result = ops.layer_normalization(input, scale=scale, bias=bias, axes=axes, epsilon=epsilon)
    else:
        result = ops.cast(ops.layer_normalization(input, axes=axes, epsilon=epsilon), node[1].dtype) * node[1]
        result = result + node[2] if node.has(2) else result
    if node.output_count == 1:
        return [result]
    mean, variance = _moments(widened(input), axes)
    stashed = node.data_type("stash_type", float32)
    return [result, ops.cast(mean, stashed), ops.cast(1 / ops.sqrt(variance + epsilon), stashed)]


@converts("RMSNormalization", since=23)
def rms_normalization(node: OnnxNode) -> Value:
    input, axis, epsilon = node[0], node.axis(node[0].rank, -1), node.attribute("epsilon", 1e-5)
    scale = _along(node[1], input, axis)
    result = ops.rms_normalization(input, scale=scale, axes=range(axis, input.rank), epsilon=epsilon)
    return result if scale else ops.cast(result, node[1].dtype) * node[1]


@converts("GroupNormalization", since=18)
def group_normalization(node: OnnxNode) -> Value:
    input, groups = node[0], node.attribute("num_groups")
    batch, channels, *spatial = input.shape
    grouped = ops.reshape(input, [batch, groups, channels // groups * dims.product(spatial)])
    epsilon = node.attribute("epsilon", 1e-5)
    if node.opset < 21:  # the scale and the bias belong to groups, and later to channels
        result = ops.instance_normalization(grouped, scale=node[1], bias=node[2], epsilon=epsilon)
        return ops.reshape(result, input.shape)
    scale, bias = (ops.reshape(node[index], [channels, *[1] * len(spatial)]) for index in (1, 2))
    return ops.reshape(ops.instance_normalization(grouped, epsilon=epsilon), input.shape) * scale + bias


@converts("LpNormalization")
def lp_normalization(node: OnnxNode) -> Value:
    input, reduce = widened(node[0]), node.choice("p", {1: ops.reduce_l1, 2: ops.reduce_l2}, 2)
    norm = reduce(input, axes=[node.axis(input.rank, -1)], keep_dimensions=True)
    return ops.cast(ops.select(norm.equals(0), input.like(0), input / norm), node[0].dtype)


@converts("LRN")
def local_response_normalization(node: OnnxNode) -> Value:
    input, size = widened(node[0]), node.attribute("size")
    batch, channels, *spatial = checks.shape_of(input, 2, or_more=True)
    squares = ops.reshape(input * input, [batch, 1, channels, dims.product(spatial)])
    padding = [((size - 1) // 2, size // 2), (0, 0)]
    sums = ops.pool(squares, kind="sum", window=[size, 1], strides=[1, 1], dilations=[1, 1], padding=padding)
    base = ops.reshape(sums, input.shape) * (node.attribute("alpha", 1e-4) / size) + node.attribute("bias", 1.0)
    return ops.cast(input / ops.pow(base, base.like(node.attribute("beta", 0.75))), node[0].dtype)
