"""Element-wise composites: the activation functions and their kin."""

import math
from dataclasses import dataclass
from typing import Any

from webnn.ir import OPERATORS, Checker, Operand, TensorType, Trait, Value, operator, same_as
from webnn.ir.scalars import cast_number
from webnn.ir.types import FLOATS, NUMBERS, SIGNED, float32
from webnn.ops import elementwise
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import erf, exp, expm1, log1p, select, unary
from webnn.ops.normal_tail import KNEE, ratio_polynomial

TAIL_START = -1.5


@dataclass(frozen=True)
class Activation:
    """An element-wise operator and its options, as the option of another operator."""

    kind: str
    options: tuple[tuple[str, Any], ...] = ()

    @staticmethod
    def of(kind: str, **options: Any) -> "Activation":
        return Activation(kind, tuple(options.items()))

    def __call__(self, input: Value) -> Value:
        result: Value = OPERATORS[self.kind](input, **dict(self.options))
        return result

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(f'{name}={value}' for name, value in self.options)})"


_SIGNED_IN_WEBNN = Operand(NUMBERS, webnn_types=SIGNED)

relu = unary("relu", _SIGNED_IN_WEBNN, "max(x, 0).", traits=Trait.EXACT)
sign = unary(
    "sign", _SIGNED_IN_WEBNN, "-1, 0 or 1, by the sign of the input.", traits=Trait.EXACT | Trait.DISCONTINUOUS
)
reciprocal = unary("reciprocal", FLOATS, "1 / x.")
sigmoid = unary("sigmoid", FLOATS, "1 / (1 + exp(-x)).")
hard_swish = unary("hard_swish", FLOATS, "x * clamp(x + 3, 0, 6) / 6.")
softplus = unary("softplus", FLOATS, "log(1 + exp(x)), without overflow.")
softsign = unary("softsign", FLOATS, "x / (1 + abs(x)).")


@operator(input=NUMBERS, traits=Trait.ELEMENTWISE | Trait.EXACT)
def clamp(
    check: Checker, input: Value, *, min_value: float | None = None, max_value: float | None = None
) -> TensorType:
    """Limit to a range. Each bound takes the input's data type, and one that is absent or NaN has no effect."""
    low, high = (
        None if bound is None or bound != bound else cast_number(bound, input.dtype) for bound in (min_value, max_value)
    )
    check.that(low is None or high is None or low <= high, f"min_value is {low}, above the max_value of {high}")
    lowest, highest = input.dtype.limits
    check.settle(min_value=None if low == lowest else low, max_value=None if high == highest else high)
    return input.type


@operator(input=FLOATS, traits=Trait.ELEMENTWISE)
def elu(check: Checker, input: Value, *, alpha: float = 1.0) -> TensorType:
    """x where it is not negative, and alpha * (exp(x) - 1) elsewhere."""
    return input.type


@operator(input=FLOATS, internal=["approximate"], traits=Trait.ELEMENTWISE)
def gelu(check: Checker, input: Value, *, approximate: bool = False) -> TensorType:
    """x * (1 + erf(x / sqrt(2))) / 2."""
    return input.type


@operator(input=FLOATS, traits=Trait.ELEMENTWISE)
def hard_sigmoid(check: Checker, input: Value, *, alpha: float = 0.2, beta: float = 0.5) -> TensorType:
    """clamp(alpha * x + beta, 0, 1)."""
    return input.type


@operator(input=FLOATS, traits=Trait.ELEMENTWISE)
def leaky_relu(check: Checker, input: Value, *, alpha: float = 0.01) -> TensorType:
    """x where it is not negative, and alpha * x elsewhere."""
    return input.type


@operator(input=FLOATS, traits=Trait.ELEMENTWISE)
def linear(check: Checker, input: Value, *, alpha: float = 1.0, beta: float = 0.0) -> TensorType:
    """alpha * x + beta."""
    return input.type


@operator(input=_SIGNED_IN_WEBNN, slope=same_as("input"), traits=Trait.ELEMENTWISE)
def prelu(check: Checker, input: Value, slope: Value) -> TensorType:
    """x where it is not negative, and slope * x elsewhere."""
    return TensorType(input.dtype, check.broadcast(input.shape, slope.shape))


@decomposes(relu)
def _relu(input: Value) -> Value:
    return elementwise.max(input, input.like(0))


@decomposes(sign)
def _sign(input: Value) -> Value:
    not_positive = select(input < 0, input.like(-1), input) if input.dtype.is_signed else input
    return select(input > 0, input.like(1), not_positive)


@decomposes(reciprocal)
def _reciprocal(input: Value) -> Value:
    return 1 / input


@decomposes(sigmoid, compute_in=float32)
def _sigmoid(input: Value) -> Value:
    return _times_sigmoid(input.like(1), input)


def _times_sigmoid(factor: Value, input: Value) -> Value:
    small = exp(-elementwise.abs(input))  # exp(-x) would overflow long before the result is 0
    return select(input < 0, factor * small, factor) / (1 + small)


@decomposes(hard_swish, compute_in=float32)
def _hard_swish(input: Value) -> Value:
    return input * (clamp(input + 3, min_value=0, max_value=6) * (1 / 6))


@decomposes(softplus, compute_in=float32)
def _softplus(input: Value) -> Value:
    return relu(input) + log1p(exp(-elementwise.abs(input)))


@decomposes(softsign, compute_in=float32)
def _softsign(input: Value) -> Value:
    return input / (1 + elementwise.abs(input))


@decomposes(clamp)
def _clamp(input: Value, min_value: float | None, max_value: float | None) -> Value:
    raised = input if min_value is None else elementwise.max(input, input.like(min_value))
    return raised if max_value is None else elementwise.min(raised, input.like(max_value))


@decomposes(elu, compute_in=float32)
def _elu(input: Value, alpha: float) -> Value:
    return select(input < 0, expm1(input) * alpha, input)


def gelu_logit(input: Value) -> Value:
    """The 2u in the approximate form's (1 + tanh(u)) / 2. That is sigmoid(2u), which costs less and does not cancel."""
    factor = 2 * math.sqrt(2 / math.pi)
    return input * (input * input * (0.044715 * factor) + factor)


@decomposes(gelu, compute_in=float32)
def _gelu(input: Value, approximate: bool) -> Value:
    if approximate:
        return _times_sigmoid(input, gelu_logit(input))
    body = erf(input * math.sqrt(0.5)) * 0.5 + 0.5
    inverse = 1 / (KNEE - input)
    position, (*rest, highest) = (-KNEE - input) * inverse, ratio_polynomial(input.dtype)
    series = input.like(highest)
    for coefficient in reversed(rest):
        series = series * position + coefficient
    return select(input < TAIL_START, exp(input * input * -0.5) * (series * inverse * input), input * body)


@decomposes(hard_sigmoid, compute_in=float32)
def _hard_sigmoid(input: Value, alpha: float, beta: float) -> Value:
    return clamp(input * alpha + beta, min_value=0, max_value=1)


@decomposes(leaky_relu, compute_in=float32)
def _leaky_relu(input: Value, alpha: float) -> Value:
    return select(input < 0, input * alpha, input)


@decomposes(linear, compute_in=float32)
def _linear(input: Value, alpha: float, beta: float) -> Value:
    return input * alpha + beta


@decomposes(prelu)
def _prelu(input: Value, slope: Value) -> Value:
    return select(input < 0, input * slope, input)
