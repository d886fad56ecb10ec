"""Recognises the activations and normalisations that exporters spell out."""

import math

from webnn import ops
from webnn.ir import Declined, Node, Value, copy, rule
from webnn.ir.builder import Builder
from webnn.ir.patterns import Capture, Pattern, Scalar, call, rewrites

X, AXES = Capture("x"), Capture("axes")


def _product(a: Pattern, b: Pattern, c: Pattern | float) -> Pattern:
    return (a * b * c) | (a * c * b) | (b * c * a)


def _gated(gate: Pattern, divisor: float) -> Pattern:
    """x * gate / divisor, in any order."""
    return _product(X, gate, 1 / divisor) | (X * gate / divisor) | (X / divisor * gate) | (gate / divisor * X)


def _square(value: Pattern) -> Pattern:
    return (value**2) | (value * value)


@rewrites(_gated(call(ops.erf, (X / math.sqrt(2)) | (X * math.sqrt(0.5))) + 1, 2))
def gelu(x: Value) -> Value:
    return ops.gelu(x)


_SLOPE, _BEND = math.sqrt(2 / math.pi), 0.044715
_CUBIC = (X + ((X**3 * _BEND) | (_square(X) * X * _BEND) | (X * _BEND * X * X))) * _SLOPE
_FACTORED_CUBIC = _product(X, _product(X, X, _BEND) + 1, _SLOPE)


@rewrites(_gated(call(ops.tanh, _CUBIC | _FACTORED_CUBIC) + 1, 2))
def approximate_gelu(x: Value) -> Value:
    return ops.gelu(x, approximate=True)


_RAMP = call(ops.clamp, X + 3, min_value=0, max_value=6) | call(ops.min, call(ops.max, X + 3, 0), 6)


@rewrites(_gated(_RAMP, 6) | (X * call(ops.hard_sigmoid, X, alpha=1 / 6, beta=0.5)))
def hard_swish(x: Value) -> Value:
    return ops.hard_swish(x)


# Without the shift the exponentials may overflow, which `softmax` would not reproduce.
_SHIFTED = X - call(ops.reduce_max, X, axes=AXES, keep_dimensions=True)
_WEIGHTS = call(ops.exp, _SHIFTED)


@rewrites(_WEIGHTS / call(ops.reduce_sum, _WEIGHTS, axes=AXES, keep_dimensions=True))
def softmax(x: Value, axes: tuple[int, ...]) -> Value | Declined:
    return ops.softmax(x, axes[0]) if len(axes) == 1 else Declined("it runs along several axes")


@rewrites(_SHIFTED - call(ops.log, call(ops.reduce_sum, _WEIGHTS, axes=AXES, keep_dimensions=True)))
def log_softmax(x: Value, axes: tuple[int, ...]) -> Value | Declined:
    return ops.log_softmax(x, axes[0]) if len(axes) == 1 else Declined("it runs along several axes")


def _mean(value: Pattern) -> Pattern:
    return call(ops.reduce_mean, value, axes=AXES, keep_dimensions=True)


def _over_rms(value: Pattern) -> Pattern:
    power = _mean(_square(value)) + Scalar("epsilon")
    root = call(ops.sqrt, power) | power**0.5
    return (value / root) | (value * (call(ops.reciprocal, root) | (1 / root) | power**-0.5))


@rewrites(_over_rms(X - _mean(X)))
def layer_normalization(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return ops.layer_normalization(x, axes=axes, epsilon=epsilon)


@rewrites(_over_rms(X))
def rms_normalization(x: Value, axes: tuple[int, ...], epsilon: float) -> Value | Declined:
    return ops.rms_normalization(x, axes=axes, epsilon=epsilon) if x.rank else Declined("the input is a scalar")


@rule(ops.mul, ops.add)
def absorb_scale_and_bias(node: Node) -> tuple[Value, ...] | None:
    role = "scale" if node.operator is ops.mul else "bias"
    for normalized, parameter in node.operands, node.operands[::-1]:
        norm = normalized.made_by(ops.layer_normalization, ops.rms_normalization)
        if not norm or role not in norm.arguments or norm[role] or norm.arguments.get("bias"):
            continue
        axes, shape = norm["axes"], normalized.shape
        spread = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
        fits = (1,) * (len(shape) - parameter.rank) + parameter.shape == spread and list(axes) == sorted(axes)
        if fits and not Builder.active().is_shared(normalized):
            return copy(norm, **{role: ops.reshape(parameter, [shape[axis] for axis in axes])})
    return None


RECOGNITION = (
    gelu, approximate_gelu, hard_swish, softmax, log_softmax, layer_normalization, rms_normalization,
    absorb_scale_and_bias,
)  # fmt: skip
