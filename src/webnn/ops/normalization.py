"""Softmax and the normalisations."""

from webnn.ir import Checker, Operand, Shape, TensorType, Value, operator, ranks, same_as
from webnn.ir.types import FLOATS, float32
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, exp, log1p, select, sqrt
from webnn.ops.movement import reshape, transpose
from webnn.ops.reduction import Axes, reduce_max, reduce_sum
from webnn.ops.statistics import centre_of, reduce_mean
from webnn.ops.windows import InputLayout

_VECTOR = same_as("input", ranks(1, 1))


@operator(input=Operand(FLOATS, ranks(1)))
def softmax(check: Checker, input: Value, axis: int) -> TensorType:
    """exp(x), scaled to sum to 1 along `axis`."""
    check.axis(axis, input.rank)
    return input.type


@operator(input=Operand(FLOATS, ranks(1)))
def log_softmax(check: Checker, input: Value, axis: int) -> TensorType:
    """The logarithm of `softmax`."""
    check.axis(axis, input.rank)
    return input.type


def _check_along(check: Checker, input: Value, axes: Axes, **parameters: Value | None) -> TensorType:
    check.axes(axes, input.rank)
    for name, parameter in parameters.items():
        if parameter is not None:
            check.same_shape(parameter.shape, [input.shape[axis] for axis in axes], name)
    return input.type


@operator(input=Operand(FLOATS, ranks(1)), mean=_VECTOR, variance=_VECTOR, scale=_VECTOR, bias=_VECTOR)
def batch_normalization(
    check: Checker,
    input: Value,
    mean: Value,
    variance: Value,
    *,
    scale: Value | None = None,
    bias: Value | None = None,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> TensorType:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with one of each for every position along `axis`."""
    return _check_along(check, input, [axis], mean=mean, variance=variance, scale=scale, bias=bias)


@operator(input=Operand(FLOATS, ranks(3), webnn_ranks=ranks(4, 4)), scale=_VECTOR, bias=_VECTOR)
def instance_normalization(
    check: Checker,
    input: Value,
    *,
    scale: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    layout: InputLayout = "nchw",
) -> TensorType:
    """Give each channel of each sample a mean of 0 and a variance of 1, then apply that channel's scale and bias."""
    return _check_along(check, input, [_channel_axis(input, layout)], scale=scale, bias=bias)


def _channel_axis(input: Value, layout: InputLayout) -> int:
    return 1 if layout == "nchw" else input.rank - 1


@operator(input=FLOATS, scale=same_as("input"), bias=same_as("input"))
def layer_normalization(
    check: Checker,
    input: Value,
    *,
    scale: Value | None = None,
    bias: Value | None = None,
    axes: Axes | None = None,
    epsilon: float = 1e-5,
) -> TensorType:
    """Give a mean of 0 and a variance of 1 along `axes` (by default, all but the first), then scale and add a bias.

    `scale` and `bias` have the sizes of `axes`, in that order.
    """
    axes = range(1, input.rank) if axes is None else axes
    check.settle(axes=axes)
    return _check_along(check, input, axes, scale=scale, bias=bias)


@operator(input=Operand(FLOATS, ranks(1)), scale=same_as("input"))
def rms_normalization(
    check: Checker, input: Value, *, scale: Value | None = None, axes: Axes | None = None, epsilon: float = 1e-5
) -> TensorType:
    """x / sqrt(mean(x * x) + epsilon) * scale along `axes`; by default, the last. `scale` has the sizes of `axes`."""
    axes = [input.rank - 1] if axes is None else axes
    check.settle(axes=axes)
    return _check_along(check, input, axes, scale=scale)


def _below_peak(input: Value, axis: int) -> Value:
    return input - reduce_max(input, axes=[axis], keep_dimensions=True)


@decomposes(softmax, compute_in=float32)
def _softmax(input: Value, axis: int) -> Value:
    weights = exp(_below_peak(input, axis))
    return weights * (1 / reduce_sum(weights, axes=[axis], keep_dimensions=True))


@decomposes(log_softmax, compute_in=float32)
def _log_softmax(input: Value, axis: int) -> Value:
    shifted = _below_peak(input, axis)
    # The peak's own 1 stays out of the sum, so that a probability near 1 keeps its small logarithm.
    at_peak = shifted.equals(0)
    peaks = reduce_sum(cast(at_peak, input.dtype), axes=[axis], keep_dimensions=True)
    rest = reduce_sum(select(at_peak, input.like(0), exp(shifted)), axes=[axis], keep_dimensions=True)
    return shifted - log1p(rest + (peaks - 1))


def _spread(parameter: Value, axes: Axes, shape: Shape) -> Value:
    """`parameter`, whose axes stand for `axes`, made to broadcast to `shape`."""
    if list(axes) != sorted(axes):
        parameter = transpose(parameter, permutation=[axes.index(axis) for axis in sorted(axes)])
    sizes = [shape[axis] if axis in axes else 1 for axis in range(min(axes, default=len(shape)), len(shape))]
    return reshape(parameter, sizes)


def _scaled(input: Value, scale: Value | None, bias: Value | None, axes: Axes) -> Value:
    scaled = input if scale is None else input * _spread(scale, axes, input.shape)
    return scaled if bias is None else scaled + _spread(bias, axes, input.shape)


def _over_rms(input: Value, axes: Axes, epsilon: float) -> Value:
    return input * (1 / sqrt(reduce_mean(input * input, axes=axes, keep_dimensions=True) + epsilon))


def _standardized(input: Value, axes: Axes, epsilon: float) -> Value:
    # The variance is taken after centring, so that a large mean cancels nothing.
    return _over_rms(input - centre_of(input, axes), axes, epsilon)


@decomposes(batch_normalization, compute_in=float32)
def _batch_normalization(
    input: Value, mean: Value, variance: Value, scale: Value | None, bias: Value | None, axis: int, epsilon: float
) -> Value:
    gain = (input.like(1) if scale is None else scale) / sqrt(variance + epsilon)
    return _scaled(input - _spread(mean, [axis], input.shape), gain, bias, [axis])


@decomposes(instance_normalization, compute_in=float32)
def _instance_normalization(
    input: Value, scale: Value | None, bias: Value | None, epsilon: float, layout: InputLayout
) -> Value:
    channel = _channel_axis(input, layout)
    spatial = [axis for axis in range(1, input.rank) if axis != channel]
    return _scaled(_standardized(input, spatial, epsilon), scale, bias, [channel])


@decomposes(layer_normalization, compute_in=float32)
def _layer_normalization(input: Value, scale: Value | None, bias: Value | None, axes: Axes, epsilon: float) -> Value:
    return _scaled(_standardized(input, axes, epsilon), scale, bias, axes)


@decomposes(rms_normalization, compute_in=float32)
def _rms_normalization(input: Value, scale: Value | None, axes: Axes, epsilon: float) -> Value:
    return _scaled(_over_rms(input, axes, epsilon), scale, None, axes)
