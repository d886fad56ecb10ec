"""The activation functions and their kin."""

import math
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import OPERATORS, Array
from webnn.reference.elementwise import each
from webnn.reference.registry import IMPLEMENTATIONS, implements


def activate(activation: ops.Activation, input: Array) -> Any:
    operator = OPERATORS[activation.kind]
    return IMPLEMENTATIONS[operator](**operator.bind([input], dict(activation.options)))


@implements(ops.relu)
def relu(input: Array) -> Any:
    return np.maximum(input, 0)


@implements(ops.sign)
def sign(input: Array) -> Any:
    return np.sign(input)


@implements(ops.reciprocal)
def reciprocal(input: Array) -> Any:
    return 1 / input


@implements(ops.sigmoid)
def sigmoid(input: Array) -> Any:
    return np.exp(np.minimum(input, 0)) / (1 + np.exp(-np.abs(input)))


@implements(ops.hard_swish)
def hard_swish(input: Array) -> Any:
    return input * np.clip(input + 3, 0, 6) / 6


@implements(ops.softplus)
def softplus(input: Array) -> Any:
    return np.logaddexp(input, 0)


@implements(ops.softsign)
def softsign(input: Array) -> Any:
    return input / (1 + np.abs(input))


@implements(ops.clamp)
def clamp(input: Array, min_value: float | None, max_value: float | None) -> Any:
    return input if min_value is None and max_value is None else np.clip(input, min_value, max_value)


@implements(ops.elu)
def elu(input: Array, alpha: float) -> Any:
    return np.where(input < 0, alpha * np.expm1(input), input)


@implements(ops.gelu)
def gelu(input: Array, approximate: bool) -> Any:
    # 1 + tanh(u) and 1 + erf(u) would cancel for negative inputs.
    if approximate:
        return input * sigmoid(2 * np.sqrt(2 / np.pi) * (input + 0.044715 * input**3))
    return input * normal_cdf(input)


def normal_cdf(input: Array) -> Array:
    return each(math.erfc, input / -np.sqrt(2)) / 2


@implements(ops.hard_sigmoid)
def hard_sigmoid(input: Array, alpha: float, beta: float) -> Any:
    return np.clip(alpha * input + beta, 0, 1)


@implements(ops.leaky_relu)
def leaky_relu(input: Array, alpha: float) -> Any:
    return np.where(input < 0, alpha * input, input)


@implements(ops.linear)
def linear(input: Array, alpha: float, beta: float) -> Any:
    return alpha * input + beta


@implements(ops.prelu)
def prelu(input: Array, slope: Array) -> Any:
    return np.where(input < 0, slope * input, input)
