"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable

from webnn import ops
from webnn.importers.idioms import floored_remainder
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import filled, widened
from webnn.ir import Constant, Value
from webnn.ir.types import boolean, float64

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": lambda x: ops.abs(x) if x.dtype.is_signed else x,
    "Atan": ops.atan,
    "BitwiseNot": ops.bitwise_not,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "HardSwish": ops.hard_swish,
    "IsNaN": lambda x: ops.compare(x, x, relation="!="),
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Neg": ops.neg,
    "Not": ops.bitwise_not,
    "Reciprocal": ops.reciprocal,
    "Relu": ops.relu,
    "Round": ops.round_even,
    "Sigmoid": ops.sigmoid,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Softplus": ops.softplus,
    "Softsign": ops.softsign,
    "Sqrt": ops.sqrt,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
}

_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": ops.add,
    "And": ops.bitwise_and,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Div": ops.div,
    "Equal": Value.equals,
    "Greater": Value.__gt__,
    "GreaterOrEqual": Value.__ge__,
    "Less": Value.__lt__,
    "LessOrEqual": Value.__le__,
    "Mul": ops.mul,
    "Or": ops.bitwise_or,
    "PRelu": ops.prelu,
    "Sub": ops.sub,
    "Xor": ops.bitwise_xor,
}


@converts(*_UNARY)
def unary(node: OnnxNode) -> Value:
    return _UNARY[node.op_type](node[0])


# Before opset 7, these operators broadcast by other rules.
@converts(*_BINARY, since=7)
def binary(node: OnnxNode) -> Value:
    return _BINARY[node.op_type](node[0], node[1])


def _cosh(x: Value) -> Value:
    root = ops.exp(ops.abs(x) * 0.5)  # exp(x) overflows before cosh(x) does
    return root * 0.5 * root + 0.5 / root / root


def _log_of_double_if_large(x: Value, otherwise: Value) -> Value:
    return ops.select(x > 1e8, ops.log(x) + math.log(2), otherwise)


def _asinh(x: Value) -> Value:
    size = ops.abs(x)
    return ops.sign(x) * _log_of_double_if_large(size, ops.log1p(size + x * x / (1 + ops.sqrt(1 + x * x))))


_FORMULAS: dict[str, Callable[[Value], Value]] = {
    "Acos": lambda x: 2 * ops.atan(ops.sqrt((1 - x) / (1 + x))),
    "Acosh": lambda x: _log_of_double_if_large(x, ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))),
    "Asin": lambda x: ops.atan(x / ops.sqrt((1 - x) * (1 + x))),
    "Asinh": _asinh,
    "Atanh": lambda x: (ops.log1p(x) - ops.log1p(-x)) * 0.5,
    "Cosh": _cosh,
    "Sinh": lambda x: ops.tanh(x) * _cosh(x),
}


@converts(*_FORMULAS)
def formula(node: OnnxNode) -> Value:
    return ops.cast(_FORMULAS[node.op_type](widened(node[0])), node[0].dtype)


@converts("Max", "Min", "Sum")
def combine(node: OnnxNode) -> Value:
    return functools.reduce({"Max": ops.max, "Min": ops.min, "Sum": ops.add}[node.op_type], node.tensors)


@converts("Mean")
def mean(node: OnnxNode) -> Value:
    return ops.cast(functools.reduce(ops.add, map(widened, node.tensors)) / len(node.inputs), node[0].dtype)


@converts("Pow", since=7)
def power(node: OnnxNode) -> Value:
    base, exponent = node[0], node[1]
    if base.dtype != exponent.dtype:
        base = ops.cast(base, float64) if base.dtype.is_integer and exponent.dtype.is_float else widened(base)
    return ops.cast(ops.pow(base, ops.cast(exponent, base.dtype)), node[0].dtype)


@converts("Mod")
def mod(node: OnnxNode) -> Value:
    return ops.remainder(node[0], node[1]) if node.flag("fmod") else floored_remainder(node[0], node[1])


@converts("BitShift")
def bit_shift(node: OnnxNode) -> Value:
    left = node.choice("direction", {"LEFT": True, "RIGHT": False})
    return (ops.shift_left if left else ops.shift_right)(node[0], node[1])


@converts("IsInf")
def is_inf(node: OnnxNode) -> Value:
    found = filled(False, boolean, node[0].shape)
    for name, infinity in ("detect_negative", -math.inf), ("detect_positive", math.inf):
        if node.flag(name, True):
            found |= node[0].equals(infinity)
    return found


@converts("Where")
def where(node: OnnxNode) -> Value:
    return ops.select(node[0], node[1], node[2])


def _clamped(input: Value, low: float | None, high: float | None) -> Value:
    # Where the bounds cross, the upper one wins.
    return ops.clamp(input, min_value=low if low is None or high is None else min(low, high), max_value=high)


@converts("Clip")
def clip_by_attributes(node: OnnxNode) -> Value:
    return _clamped(node[0], node.attribute("min", None), node.attribute("max", None))


@converts("Clip", since=11)
def clip(node: OnnxNode) -> Value:
    result, bounds = node[0], [node.optional(1), node.optional(2)]
    if all(bound is None or isinstance(bound, Constant) for bound in bounds):
        return _clamped(result, *(node.constant(index).item() if node.has(index) else None for index in (1, 2)))
    for limit, bound in zip((ops.max, ops.min), bounds):
        result = result if bound is None else limit(result, ops.reshape(bound, []))
    return result


@converts("Elu")
def elu(node: OnnxNode) -> Value:
    return ops.elu(node[0], alpha=node.attribute("alpha", 1.0))


@converts("Selu", since=6)
def selu(node: OnnxNode) -> Value:
    alpha, gamma = node.attribute("alpha", 1.6732631921768188), node.attribute("gamma", 1.0507010221481323)
    return ops.cast(ops.elu(widened(node[0]), alpha=alpha) * float(gamma), node[0].dtype)


@converts("LeakyRelu")
def leaky_relu(node: OnnxNode) -> Value:
    return ops.leaky_relu(node[0], alpha=node.attribute("alpha", 0.01))


@converts("HardSigmoid")
def hard_sigmoid(node: OnnxNode) -> Value:
    return ops.hard_sigmoid(node[0], alpha=node.attribute("alpha", 0.2), beta=node.attribute("beta", 0.5))


@converts("Gelu", since=20)
def gelu(node: OnnxNode) -> Value:
    return ops.gelu(node[0], approximate=node.choice("approximate", {"none": False, "tanh": True}, "none"))


@converts("Dropout", since=7)
def dropout(node: OnnxNode) -> list[Value]:
    if node.has(2) and node.constant(2).any() and (not node.has(1) or node.constant(1).any()):
        node.refuse("dropout in training mode")
    return [node[0], filled(1, boolean if node.opset >= 10 else node[0].dtype, node[0].shape)]
