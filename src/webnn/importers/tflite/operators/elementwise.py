"""Element-wise operators. On quantised tensors they compute in float32, and round once."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from webnn import ops
from webnn.importers import checks
from webnn.importers.idioms import floored_remainder
from webnn.importers.tflite.node import TfliteNode, activated, converts
from webnn.importers.tflite.tensors import vector
from webnn.ir import Constant, DataType, Value
from webnn.ir.types import int32


def _floor_div(a: Value, b: Value) -> Value:
    if a.dtype.is_float:
        return ops.floor(a / b)
    return a / b - ops.cast(~ops.remainder(a, b).equals(0) & ((a < 0) ^ (b < 0)), a.dtype)


def _atan2(y: Value, x: Value) -> Value:
    def is_negative(value: Value) -> Value:
        return (value < 0) | (1 / value < 0)  # -0.0 counts

    angle = ops.atan(ops.select(x.equals(0) & y.equals(0), y, y / x))
    return ops.select(is_negative(x), angle + ops.select(is_negative(y), y.like(-math.pi), y.like(math.pi)), angle)


_UNARY: dict[str, Callable[[Value], Value]] = {
    "ABS": ops.abs,
    "CEIL": ops.ceil,
    "COS": ops.cos,
    "ELU": ops.elu,
    "EXP": ops.exp,
    "FLOOR": ops.floor,
    "HARD_SWISH": ops.hard_swish,
    "LOG": ops.log,
    "LOGICAL_NOT": operator.invert,
    "LOGISTIC": ops.sigmoid,
    "NEG": ops.neg,
    "QUANTIZE": lambda x: x,
    "RELU": ops.relu,
    "RELU6": lambda x: ops.clamp(x, min_value=0, max_value=6),
    "RELU_0_TO_1": lambda x: ops.clamp(x, min_value=0, max_value=1),
    "RELU_N1_TO_1": lambda x: ops.clamp(x, min_value=-1, max_value=1),
    "ROUND": ops.round_even,
    "RSQRT": lambda x: 1 / ops.sqrt(x),
    "SIGN": ops.sign,
    "SIN": ops.sin,
    "SQRT": ops.sqrt,
    "SQUARE": lambda x: x * x,
    "TANH": ops.tanh,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "ATAN2": _atan2,
    "BITWISE_XOR": operator.xor,
    "EQUAL": Value.equals,
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": floored_remainder,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "LOGICAL_AND": operator.and_,
    "LOGICAL_OR": operator.or_,
    "MAXIMUM": ops.max,
    "MINIMUM": ops.min,
    "NOT_EQUAL": lambda a, b: ops.compare(a, b, relation="!="),
    "POW": ops.pow,
    "PRELU": ops.prelu,
    "RIGHT_SHIFT": ops.shift_right,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) * (a - b),
}


def _operands(node: TfliteNode, count: int) -> list[Value]:
    checks.counted(node.operands, count, "the list of inputs")
    return [node.real(index) for index in range(count)]


@converts(*_UNARY)
def unary(node: TfliteNode) -> Value:
    return _UNARY[node.operation.kind](*_operands(node, 1))


@converts(*_BINARY)
def binary(node: TfliteNode) -> Value:
    return _BINARY[node.operation.kind](*_operands(node, 2))


@converts("SELECT_V2")
def select_with_broadcasting(node: TfliteNode) -> Value:
    return ops.select(*_operands(node, 3))


@converts("ADD_N")
def add_all(node: TfliteNode) -> Value:
    return reduce(operator.add, map(node.real, range(1, len(node.operands))), node.real(0))


@converts("ADD", "SUB", "MUL", "DIV")
def arithmetic(node: TfliteNode) -> Value:
    kind = node.operation.kind
    result = {"ADD": ops.add, "SUB": ops.sub, "MUL": ops.mul, "DIV": ops.div}[kind](node.real(0), node.real(1))
    return activated(result, node.options(kind.title()).FusedActivationFunction())


@converts("LEAKY_RELU")
def leaky_relu(node: TfliteNode) -> Value:
    return ops.leaky_relu(node.real(0), alpha=node.options("LeakyRelu").Alpha())


@converts("GELU")
def gelu(node: TfliteNode) -> Value:
    return ops.gelu(node.real(0), approximate=bool(node.options("Gelu").Approximate()))


@converts("SELECT")
def select(node: TfliteNode) -> Value:
    """Unlike in SELECT_V2, a vector of conditions chooses along the first axis."""
    condition = ops.along(node[0], 0, node[1].rank) if node[0].rank == 1 and node[1].rank > 1 else node[0]
    return ops.select(condition, node.like_result(1), node.like_result(2))


@converts("CAST")
def cast(node: TfliteNode) -> Value:
    return ops.cast(node[0], node.result_type)


@converts("BITCAST")
def bit_cast(node: TfliteNode) -> Value:
    """Between widths, the narrower type has one more axis, which holds the parts of a number from the lowest up."""
    x, new = node[0], node.result_type
    if x.dtype.bits == new.bits:
        return ops.bit_cast(x, new)
    narrow, wide = sorted([x.dtype.bits, new.bits])
    part, whole = DataType(f"uint{narrow}"), DataType(f"uint{wide}")
    shifts = Constant.of(range(0, wide, narrow), whole)
    if new.bits == wide:
        parts = ops.shift_left(ops.cast(ops.bit_cast(x, part), whole), shifts)
        return ops.bit_cast(ops.reduce_sum(parts, axes=[x.rank - 1]), new)
    parts = ops.shift_right(ops.reshape(ops.bit_cast(x, whole), (*x.shape, 1)), shifts)
    return ops.bit_cast(ops.cast(parts, part), new)


@converts("DEQUANTIZE")
def dequantize(node: TfliteNode) -> Value:
    return ops.cast(node.real(0), node.result_type)


@converts("DENSIFY")
def densify(node: TfliteNode) -> Value:
    """A sparse constant is expanded as it is read."""
    return node[0]


@converts("BUCKETIZE")
def bucketize(node: TfliteNode) -> Value:
    boundaries = Constant(vector(node.options("Bucketize"), "Boundaries").astype(np.float64))
    column = ops.reshape(ops.cast(node[0], boundaries.dtype), (*node[0].shape, 1))
    return ops.reduce_sum(ops.cast(~(column < boundaries), int32), axes=[node[0].rank])
