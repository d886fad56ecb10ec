"""Computes at build time what does not depend on the inputs' data. `FOLDING` suits any builder."""

import os
from collections.abc import Iterable

from webnn import ops
from webnn.errors import NotSupportedError, OperationError
from webnn.ir import Builder, Constant, Declined, Node, Results, Rule, Trait, Value, copy, dims, operators_with, rule
from webnn.passes.identities import IDENTITIES
from webnn.passes.shape_arithmetic import fold_shape_arithmetic, known_dimensions
from webnn.reference import evaluate_node

__all__ = ["FOLDING", "known_dimensions"]

MAX_BYTES = 2**28
"""The largest constant that folding makes. A view of another constant costs nothing, and has no limit."""
MAX_GROWN_BYTES = 2**20
"""The largest constant that folding makes from smaller ones."""
MAX_WIDENED_BYTES = 2**15
"""The same for a cast or an expansion, which a back end does for free as it loads."""
MAX_TOTAL_BYTES = 2**30
"""After a pass has made this much, it folds only views and tensors of sizes."""

_ALWAYS_FOLDED_ELEMENTS = 16
_MOST_RESIZED_ROWS = 8192

_VIEWS = [view for view in operators_with(Trait.VIEW) if view is not ops.expand]  # A folded `expand` takes memory.


def _bytes(values: Iterable[Value]) -> int:
    return sum(dims.high(value.type.size) * value.dtype.bits for value in set(values)) // 8


def _reason_to_wait(node: Node) -> str | None:
    if os.environ.get("WEBNN_FOLD") == "0" and not all(
        dims.high(value.type.size) <= _ALWAYS_FOLDED_ELEMENTS for value in (*node.operands, *node.outputs)
    ):
        return "WEBNN_FOLD=0 leaves all but tensors of sizes"
    if node.operator is ops.dequantize_linear:
        return "quantised weights stay quantised"
    if node.operator in _VIEWS:
        return None
    if node.operator is ops.resize and sum(node["sizes"]) > _MOST_RESIZED_ROWS:
        return "the reference resizes one row at a time"
    before = _bytes(node.operands)
    after = before if node.defines else _bytes(node.outputs)
    if Builder.active().spent["folding"] + after > MAX_TOTAL_BYTES and after > 8 * _ALWAYS_FOLDED_ELEMENTS:
        return f"folding would have made over {MAX_TOTAL_BYTES} bytes in all"
    grown = MAX_WIDENED_BYTES if node.operator in (ops.cast, ops.expand) else MAX_GROWN_BYTES
    return f"the result would take {after} bytes" if after > min(max(before, grown), MAX_BYTES) else None


@rule()
def fold_constants(node: Node) -> Results | Declined | None:
    if not all(isinstance(operand, Constant) for operand in node.operands):
        return None
    if node.regions or node.operator.effect or node.operator is ops.read_dimension:
        return None
    if node.dimension_names() - dims.names_in(node.defines):
        return None
    if reason := _reason_to_wait(node):
        return Declined(reason)
    try:
        results = evaluate_node(node)
    except (OperationError, NotSupportedError, MemoryError) as error:
        return Declined(f"it fails only if it runs: {error}")
    Builder.active().spent["folding"] += 0 if node.operator in _VIEWS else sum(result.nbytes for result in results)
    name = next((operand.name for operand in node.operands if isinstance(operand, Constant)), "")
    return [Constant(result, name if node.operator in _VIEWS else "") for result in results]


@rule(*_VIEWS)
def view_weights_before_widening(node: Node) -> Value | None:
    """Keeps a widening cast next to the node that reads it, where a back end looks for narrow weights."""
    widened = node["input"].made_by(ops.cast)
    if not widened or not isinstance(widened["input"], Constant) or node.dimension_names():
        return None
    return ops.cast(copy(node, input=widened["input"])[0], widened["data_type"])


FOLDING: tuple[Rule, ...] = (*IDENTITIES, fold_constants, fold_shape_arithmetic, view_weights_before_widening)
