"""Element-wise operators in ONNX."""

from webnn import ops
from webnn.backends import forms
from webnn.backends.lowering import AnyOperator
from webnn.backends.onnx.table import NUMBERS, ONNX, ORDERED, REALS, SUMMABLE, direct
from webnn.backends.onnx.writer import OnnxWriter
from webnn.ir import Constant, Node
from webnn.ir.types import INTEGERS, NIBBLES, SIGNED, boolean, int8, int32, uint32, uint64

_UNSIGNED = INTEGERS - SIGNED
_CLIPPED = ORDERED | {uint32, uint64}

_ON_REALS: dict[AnyOperator, str] = {
    ops.ceil: "Ceil", ops.floor: "Floor", ops.round_even: "Round", ops.sqrt: "Sqrt", ops.exp: "Exp", ops.log: "Log",
    ops.sin: "Sin", ops.cos: "Cos", ops.tan: "Tan", ops.atan: "Atan", ops.tanh: "Tanh", ops.erf: "Erf",
    ops.reciprocal: "Reciprocal", ops.sigmoid: "Sigmoid", ops.softplus: "Softplus", ops.softsign: "Softsign",
    ops.hard_swish: "HardSwish",
}  # fmt: skip
_ON_BITS: dict[AnyOperator, str] = {
    ops.bitwise_not: "Not", ops.bitwise_and: "And", ops.bitwise_or: "Or", ops.bitwise_xor: "Xor",
}  # fmt: skip

for _operator, _op_type in _ON_REALS.items():
    ONNX.lowers(_operator, types=REALS)(direct(_op_type))

ONNX.lowers(ops.abs, types=NUMBERS)(direct("Abs"))
ONNX.lowers(ops.neg, types=NUMBERS)(direct("Neg"))
ONNX.lowers(ops.sign, types=NUMBERS)(direct("Sign"))
ONNX.lowers(ops.add, types=NUMBERS)(direct("Add"))
ONNX.lowers(ops.sub, types=NUMBERS)(direct("Sub"))
ONNX.lowers(ops.mul, types=NUMBERS)(direct("Mul"))
ONNX.lowers(ops.div, types=NUMBERS)(direct("Div"))
ONNX.lowers(ops.pow, types=SUMMABLE)(direct("Pow"))
ONNX.lowers(ops.max, types=_CLIPPED)(direct("Max"))
ONNX.lowers(ops.min, types=_CLIPPED)(direct("Min"))
ONNX.lowers(ops.remainder, types=REALS)(direct("Mod", fmod=1))
ONNX.lowers(ops.select, types=ORDERED | {uint32})(direct("Where"))
ONNX.lowers(ops.relu, types=REALS | {int8, int32})(direct("Relu"))
ONNX.lowers(ops.elu, types=REALS)(direct("Elu", "alpha"))
ONNX.lowers(ops.leaky_relu, types=REALS)(direct("LeakyRelu", "alpha"))
ONNX.lowers(ops.hard_sigmoid, types=REALS)(direct("HardSigmoid", "alpha", "beta"))
ONNX.lowers(ops.prelu, types=REALS)(direct("PRelu"))
ONNX.restrict(ops.prelu, unless=lambda node: node.output.shape != node["input"].shape and "its slope widens the input")

for _operator, _op_type in _ON_BITS.items():
    ONNX.lowers(_operator, types={boolean})(direct(_op_type))
    ONNX.lowers(_operator, types=INTEGERS)(direct(f"Bitwise{_op_type}"))

ONNX.rewrites(ops.expm1)(forms.expm1_from_exp)
ONNX.rewrites(ops.log1p)(forms.log1p_from_log)
ONNX.rewrites(ops.remainder)(forms.remainder_from_div)
ONNX.rewrites(ops.shift_left, ops.shift_right)(forms.unsigned_shift)
ONNX.rewrites(ops.bit_cast)(forms.integer_bit_cast)


@ONNX.lowers(ops.gelu, types=REALS)
def lower_gelu(out: OnnxWriter, node: Node) -> str:
    return out.op("Gelu", node["input"], approximate="tanh" if node["approximate"] else "none")


@ONNX.lowers(ops.clamp, types=_CLIPPED)
def lower_clamp(out: OnnxWriter, node: Node) -> str:
    # An absent bound means the largest finite number, which would clip infinities.
    dtype = node.output.dtype
    given = node["min_value"], node["max_value"]
    bounds = [out.constant(limit if bound is None else bound, dtype) for bound, limit in zip(given, dtype.limits)]
    return out.op("Clip", node["input"], *bounds)


@ONNX.lowers(ops.compare, types=NUMBERS)
def lower_compare(out: OnnxWriter, node: Node) -> str:
    if node["relation"] == "!=":
        return out.op("Not", out.op("Equal", *node.operands))
    return out.op({"==": "Equal", "<": "Less", "<=": "LessOrEqual"}[node["relation"]], *node.operands)


@ONNX.lowers(ops.shift_left, ops.shift_right, types=_UNSIGNED)
def lower_shift(out: OnnxWriter, node: Node) -> str:
    a, count = node.operands
    shifted = out.op("BitShift", a, count, direction="LEFT" if node.operator is ops.shift_left else "RIGHT")
    if isinstance(count, Constant) and (count.array < a.dtype.bits).all():
        return shifted
    return out.op("Mul", shifted, out.cast(out.op("Less", count, count.like(a.dtype.bits)), a.dtype))


@ONNX.lowers(ops.cast)
def lower_cast(out: OnnxWriter, node: Node) -> str:
    input, dtype = node["input"], node.output.dtype
    # ONNX rounds to the nearest 4-bit integer, but toward zero for the others.
    return out.cast(out.cast(input, int8) if input.dtype.is_float and dtype in NIBBLES else input, dtype)
