"""Core element-wise operators. Operands broadcast, integers wrap around, and NaN survives."""

import inspect
from typing import Literal

from webnn.ir import Checker, DataType, Operand, TensorType, Trait, Value, operator, same_as
from webnn.ir.operator import Operator
from webnn.ir.types import ANY, FLOATS, INTEGERS, NUMBERS, SIGNED, boolean

Relation = Literal["==", "!=", "<", "<="]
BITS = INTEGERS | {boolean}


def unary(
    name: str, types: Operand | frozenset[DataType], doc: str, traits: Trait = Trait.NONE
) -> Operator[[Value], Value]:
    def rule(check: Checker, input: Value) -> TensorType:
        return input.type

    rule.__name__, rule.__doc__ = name, inspect.cleandoc(doc)
    return operator(input=types, traits=Trait.ELEMENTWISE | traits)(rule)


def binary(
    name: str, types: frozenset[DataType], doc: str, traits: Trait = Trait.NONE
) -> Operator[[Value, Value], Value]:
    def rule(check: Checker, a: Value, b: Value) -> TensorType:
        return TensorType(a.dtype, check.broadcast(a.shape, b.shape))

    rule.__name__, rule.__doc__ = name, inspect.cleandoc(doc)
    return operator(a=types, b=same_as("a"), traits=Trait.ELEMENTWISE | traits)(rule)


abs = unary("abs", SIGNED, "The absolute value.", traits=Trait.EXACT)
neg = unary("neg", SIGNED, "The negation.", traits=Trait.EXACT)
ceil = unary("ceil", FLOATS, "Round up.", traits=Trait.EXACT | Trait.DISCONTINUOUS)
floor = unary("floor", FLOATS, "Round down.", traits=Trait.EXACT | Trait.DISCONTINUOUS)
round_even = unary(
    "round_even",
    FLOATS,
    "Round to the nearest integer, and ties to the even one.",
    traits=Trait.EXACT | Trait.DISCONTINUOUS,
)
sqrt = unary("sqrt", FLOATS, "The square root.")
exp = unary("exp", FLOATS, "e to the power of the input.")
expm1 = unary("expm1", FLOATS, "exp(x) - 1, accurate near 0.")
log = unary("log", FLOATS, "The natural logarithm.")
log1p = unary("log1p", FLOATS, "log(1 + x), accurate near 0.")
sin = unary("sin", FLOATS, "The sine.")
cos = unary("cos", FLOATS, "The cosine.")
tan = unary("tan", FLOATS, "The tangent.")
atan = unary("atan", FLOATS, "The inverse tangent.")
tanh = unary("tanh", FLOATS, "The hyperbolic tangent.")
erf = unary("erf", FLOATS, "The error function.")
bitwise_not = unary("bitwise_not", BITS, "Flip every bit of an integer, or negate a boolean.")

add = binary("add", NUMBERS, "Add.", traits=Trait.COMMUTATIVE)
sub = binary("sub", NUMBERS, "Subtract `b` from `a`.")
mul = binary("mul", NUMBERS, "Multiply.", traits=Trait.COMMUTATIVE)
div = binary("div", NUMBERS, "Divide. Integer division rounds toward zero, and gives 0 for a divisor of 0.")
remainder = binary(
    "remainder",
    NUMBERS,
    "What `div` leaves, with the sign of `a`. An integer divisor of 0 gives 0.",
    traits=Trait.EXACT | Trait.DISCONTINUOUS,
)
max = binary("max", NUMBERS, "The larger of two, or NaN if either is.", traits=Trait.COMMUTATIVE | Trait.EXACT)
min = binary("min", NUMBERS, "The smaller of two, or NaN if either is.", traits=Trait.COMMUTATIVE | Trait.EXACT)
pow = binary("pow", NUMBERS, "Raise `a` to the power `b`. A negative integer power gives 0 unless `a` is 1 or -1.")
bitwise_and = binary("bitwise_and", BITS, "Bits that are set in both.", traits=Trait.COMMUTATIVE)
bitwise_or = binary("bitwise_or", BITS, "Bits that are set in either.", traits=Trait.COMMUTATIVE)
bitwise_xor = binary("bitwise_xor", BITS, "Bits that are set in just one.", traits=Trait.COMMUTATIVE)
shift_left = binary("shift_left", INTEGERS, "Shift left. A count outside the type's width gives 0.")
shift_right = binary(
    "shift_right", INTEGERS, "Shift right, keeping the sign. A count outside the width shifts all out."
)


@operator(a=NUMBERS | {boolean}, b=same_as("a"), traits=Trait.ELEMENTWISE | Trait.DISCONTINUOUS)
def compare(check: Checker, a: Value, b: Value, *, relation: Relation) -> TensorType:
    """Compare to give booleans. Only `!=` holds for NaN."""
    return TensorType(boolean, check.broadcast(a.shape, b.shape))


@operator(
    condition=frozenset({boolean}),
    true_value=ANY,
    false_value=same_as("true_value"),
    traits=Trait.ELEMENTWISE | Trait.EXACT,
)
def select(check: Checker, condition: Value, true_value: Value, false_value: Value) -> TensorType:
    """Choose between two values by a boolean."""
    return TensorType(true_value.dtype, check.broadcast(condition.shape, true_value.shape, false_value.shape))


@operator(input=ANY, traits=Trait.ELEMENTWISE | Trait.DISCONTINUOUS)
def cast(check: Checker, input: Value, data_type: DataType) -> TensorType:
    """Convert to another data type.

    A float becomes an integer by rounding toward zero and saturating, and NaN becomes 0. Integers wrap around.
    Everything but zero becomes true.
    """
    return TensorType(data_type, input.shape)


@operator(input=NUMBERS, traits=Trait.ELEMENTWISE | Trait.EXACT | Trait.DISCONTINUOUS)
def bit_cast(check: Checker, input: Value, data_type: DataType) -> TensorType:
    """Read the same bits as another data type of the same width."""
    check.that(data_type in NUMBERS and data_type.bits == input.dtype.bits, f"{data_type} has another width")
    return TensorType(data_type, input.shape)
