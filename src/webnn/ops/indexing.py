"""Gathers and scatters. Each node carries the rule for indices that its source promised."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from webnn.ir import Checker, Dim, Node, Operand, Shape, TensorType, Trait, Value, dims, operator, ranks, same_as
from webnn.ir.types import ANY, INDICES, NIBBLES
from webnn.ops.axiswise import with_size

ScatterReduction = Literal["none", "add", "mul", "max", "min"]


class IndexRule(StrEnum):
    """What an index means on an axis of N elements."""

    CLAMP = "clamp"
    """WebNN: clamp to [-N, N-1]; negatives count from the end."""
    WRAP = "wrap"
    """ONNX: negatives count from the end; outside [-N, N-1] is an error."""
    ZEROS = "zeros"
    """GatherBlockQuantized: negatives count from the end; outside [-N, N-1] reads zeros."""
    STRICT = "strict"
    """TensorFlow: outside [0, N-1] is an error."""
    VALID = "valid"
    """Whoever made the node guarantees [0, N-1]."""

    def __repr__(self) -> str:
        return self.value


def bad_index_message(node: Node | str, index: int, size: int, rule: IndexRule) -> str:
    """The text of the OperationError that every back end raises for an index that `rule` forbids."""
    if size == 0:
        return f"{node}: index {index} points into an empty axis"
    return f"{node}: index {index} is outside [{0 if rule is IndexRule.STRICT else -size}, {size - 1}]"


def indexed_sizes(node: Node) -> Shape:
    """The sizes of the axes that a node's indices run over: one, or for the ND operators one a component."""
    shape: Shape = node["input"].shape
    if "axis" in node.arguments:
        return (shape[node["axis"]],)
    return shape[: node["indices"].shape[-1]]


_DATA = Operand(ANY, ranks(1))
_INDICES = Operand(INDICES, ranks(1))


@operator(input=_DATA, indices=INDICES, internal=["rule"], traits=Trait.GATHER)
def gather(
    check: Checker, input: Value, indices: Value, *, axis: int = 0, rule: IndexRule = IndexRule.CLAMP
) -> TensorType:
    """Take the slices along `axis` that `indices` name."""
    check.axis(axis, input.rank)
    return TensorType(input.dtype, with_size(input.shape, axis, *indices.shape))


def _check_elements(check: Checker, input: Value, indices: Value, axis: int) -> None:
    check.axis(axis, input.rank)
    check.that(indices.rank == input.rank, f"indices has rank {indices.rank}, but input has {input.rank}")
    check.same_shape(indices.shape, with_size(input.shape, axis, indices.shape[axis]), "indices")


@operator(input=_DATA, indices=_INDICES, internal=["rule"], traits=Trait.GATHER)
def gather_elements(
    check: Checker, input: Value, indices: Value, *, axis: int = 0, rule: IndexRule = IndexRule.CLAMP
) -> TensorType:
    """Take one element for each index, which replaces its own position along `axis`."""
    _check_elements(check, input, indices, axis)
    return TensorType(input.dtype, indices.shape)


def _addressed_shape(check: Checker, input: Value, indices: Value) -> Sequence[Dim]:
    depth = indices.shape[-1]
    if isinstance(depth, dims.Symbolic) or not 1 <= depth <= input.rank:
        check.fail(f"the last axis of indices has size {depth}, but must have a fixed one from 1 to {input.rank}")
    return (*indices.shape[:-1], *input.shape[depth:])


@operator(input=_DATA, indices=_INDICES, internal=["rule"], traits=Trait.GATHER)
def gather_nd(check: Checker, input: Value, indices: Value, *, rule: IndexRule = IndexRule.CLAMP) -> TensorType:
    """Take slices; the last axis of `indices` holds positions on the leading axes of `input`."""
    return TensorType(input.dtype, _addressed_shape(check, input, indices))


def _check_reduction(check: Checker, input: Value, reduction: ScatterReduction) -> None:
    check.that(reduction == "none" or input.dtype not in NIBBLES, f"{input.dtype} has no arithmetic to reduce with")


@operator(
    input=_DATA,
    indices=_INDICES,
    updates=same_as("input", ranks(1)),
    internal=["rule", "reduction"],
    traits=Trait.SCATTER,
)
def scatter_elements(
    check: Checker,
    input: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    rule: IndexRule = IndexRule.CLAMP,
    reduction: ScatterReduction = "none",
) -> TensorType:
    """Copy `input`, with `updates` at the places that `gather_elements` would read. The last duplicate wins."""
    _check_elements(check, input, indices, axis)
    check.same_shape(updates.shape, indices.shape, "updates")
    _check_reduction(check, input, reduction)
    return input.type


@operator(input=_DATA, indices=_INDICES, updates=same_as("input"), internal=["rule", "reduction"], traits=Trait.SCATTER)
def scatter_nd(
    check: Checker,
    input: Value,
    indices: Value,
    updates: Value,
    *,
    rule: IndexRule = IndexRule.CLAMP,
    reduction: ScatterReduction = "none",
) -> TensorType:
    """Copy `input`, with `updates` at the places that `gather_nd` would read. The last duplicate wins."""
    check.same_shape(updates.shape, _addressed_shape(check, input, indices), "updates")
    _check_reduction(check, input, reduction)
    return input.type
