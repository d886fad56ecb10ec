"""Rules that remove nodes which do nothing, and merge chains of movement or of casts."""

import numpy as np

from webnn import ops
from webnn.ir import Builder, Constant, DataType, Node, Replay, Results, Value, dims, rule
from webnn.ir.types import bfloat16, float16, float32, float64

_LARGEST_INSPECTED = 4096
_MOST_PARTS_SEARCHED = 64
_MOST_TERMS = 8


def uniform_value(value: Value) -> float | None:
    """The number that a small constant, or an expansion of one, holds throughout."""
    expanded = value.made_by(ops.expand)
    source = expanded["input"] if expanded else value
    if not isinstance(source, Constant) or not 0 < source.array.size <= _LARGEST_INSPECTED:
        return None
    first = source.array.flat[:1]
    number: float = first.item()
    return number if source.array.tobytes() == first.tobytes() * source.array.size else None


def holds(wide: DataType, narrow: DataType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if narrow.is_float:
        return wide is narrow or (wide.is_float and wide.bits > narrow.bits)
    low, high = narrow.limits
    if wide.is_float:
        return bool(high <= 2 ** {float64: 53, float32: 24, float16: 11, bfloat16: 8}[wide])
    return wide.limits[0] <= low and high <= wide.limits[1]


@rule(ops.require)
def drop_met_requirement(node: Node) -> Results | None:
    required = Builder.active().required
    if node["zero"] == 0 or node["zero"] in required:
        return ()
    required.add(node["zero"])
    return None


@rule(ops.if_else)
def take_known_branch(node: Node) -> Results | None:
    if not isinstance(condition := node["condition"], Constant):
        return None
    return Replay().inline(node["then" if condition.array else "otherwise"])


@rule(ops.reshape)
def merge_reshapes(node: Node) -> Value | None:
    input: Value = node["input"]
    if input.shape == node.output.shape:
        return input
    inner = input.made_by(ops.reshape)
    return ops.reshape(inner["input"], node["new_shape"]) if inner else None


@rule(ops.transpose)
def merge_transposes(node: Node) -> Value | None:
    input, permutation = node["input"], node["permutation"]
    moved = [axis for axis in permutation if input.shape[axis] != 1]
    if moved == sorted(moved):
        return ops.reshape(input, node.output.shape)
    inner: Node | None = input.made_by(ops.transpose)
    return (
        ops.transpose(inner["input"], permutation=[inner["permutation"][axis] for axis in permutation])
        if inner
        else None
    )


@rule(ops.expand)
def merge_expansions(node: Node) -> Value | None:
    input, shape = node["input"], node["new_shape"]
    if (1,) * (len(shape) - input.rank) + input.shape == shape:
        return ops.reshape(input, shape)
    inner: Node | None = input.made_by(ops.expand)
    return ops.expand(inner["input"], shape) if inner else None


@rule(ops.slice)
def merge_slices(node: Node) -> Value | None:
    input: Value = node["input"]
    if input.shape == node.output.shape:
        return input
    if (inner := input.made_by(ops.slice)) and set(inner["strides"]) == {1}:
        if any(len(dims.terms_of(start)) > _MOST_TERMS for start in inner["starts"]):
            return None
        starts = [a + b for a, b in zip(inner["starts"], node["starts"])]
        return ops.slice(inner["input"], starts, node["sizes"], strides=node["strides"])
    return None


@rule(ops.slice)
def slice_one_part(node: Node) -> Value | None:
    """A slice that lies within one input of a concatenation reads that input."""
    if not (joined := node["input"].made_by(ops.concat)) or len(joined["inputs"]) > _MOST_PARTS_SEARCHED:
        return None
    axis, starts = joined["axis"], list(node["starts"])
    for part in joined["inputs"]:
        if dims.at_most(0, starts[axis]) and dims.at_most(starts[axis] + node["sizes"][axis], part.shape[axis]):
            return ops.slice(part, starts, node["sizes"], strides=node["strides"])
        starts[axis] -= part.shape[axis]
    return None


@rule(ops.concat)
def drop_empty_parts(node: Node) -> Value | None:
    parts = [part for part in node.operands if part.shape[node["axis"]] != 0] or node.operands[:1]
    if len(parts) == 1:
        return parts[0]
    return ops.concat(parts, node["axis"]) if len(parts) < len(node.operands) else None


@rule(ops.pad)
def drop_empty_padding(node: Node) -> Value | None:
    return node.operands[0] if {*node["beginning_padding"], *node["ending_padding"]} <= {0} else None


@rule(ops.reverse, ops.reduce_sum, ops.reduce_product, ops.reduce_max, ops.reduce_min)
def skip_axes_of_one(node: Node) -> Value | None:
    input = node["input"]
    return ops.reshape(input, node.output.shape) if all(input.shape[axis] == 1 for axis in node["axes"]) else None


@rule(ops.cast, ops.bit_cast)
def merge_casts(node: Node) -> Value | None:
    input: Value = node["input"]
    target = node["data_type"]
    if input.dtype is target:
        return input
    if not (inner := input.made_by(node.operator)):
        return None
    source = inner["input"].dtype
    if node.operator is ops.bit_cast:
        return ops.bit_cast(inner["input"], target)
    # From a float, an integer saturates; from another integer, it wraps.
    would_wrap = source.is_integer and input.dtype.is_float and target.is_integer and not holds(target, source)
    return ops.cast(inner["input"], target) if holds(input.dtype, source) and not would_wrap else None


@rule(ops.add, ops.sub, ops.mul, ops.div, ops.pow)
def drop_neutral_operand(node: Node) -> Value | None:
    for kept, other in node.operand_orders():
        if (number := uniform_value(other)) != (0 if node.operator in (ops.add, ops.sub) else 1):
            continue
        # Adding 0.0 turns -0.0 into 0.0, so the neutral term of a float sum is -0.0.
        if number or not kept.dtype.is_float or np.signbit(float(number)) == (node.operator is ops.add):
            return ops.expand(kept, node.output.shape)
    return None


@rule(ops.bitwise_and, ops.bitwise_or)
def drop_known_truth(node: Node) -> Value | None:
    if node.output.dtype is not DataType.boolean:
        return None
    for other, known in node.operand_orders():
        if (truth := uniform_value(known)) is not None:
            return ops.expand(other if truth == (node.operator is ops.bitwise_and) else known, node.output.shape)
    return None


@rule(ops.neg, ops.bitwise_not)
def cancel_negations(node: Node) -> Value | None:
    inner = node.operands[0].made_by(node.operator)
    return inner.operands[0] if inner else None


@rule(ops.select)
def simplify_selection(node: Node) -> Value | None:
    condition, true_value, false_value = node.operands
    if (truth := uniform_value(condition)) is not None:
        return ops.expand(true_value if truth else false_value, node.output.shape)
    negated = condition.made_by(ops.bitwise_not)
    return ops.select(negated["input"], false_value, true_value) if negated else None


IDENTITIES = (
    drop_met_requirement, take_known_branch, merge_reshapes, merge_transposes, merge_expansions, merge_slices,
    slice_one_part, drop_empty_parts, drop_empty_padding, skip_axes_of_one, merge_casts, drop_neutral_operand,
    drop_known_truth, cancel_negations, simplify_selection,
)  # fmt: skip
