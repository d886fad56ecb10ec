"""Operators that are planned at once, because one expression cannot give their elements, or not fast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import add
from typing import Any

from webnn import ops
from webnn.compiler.buffers import View
from webnn.compiler.loops.algebra import Loop, typical
from webnn.compiler.loops.empty_indexing import check_indices_if_empty, may_index_nothing
from webnn.compiler.loops.expressions import Store, computed_as
from webnn.compiler.loops.formulas import REDUCERS, addressed, reduced_elements
from webnn.compiler.loops.fuser import Fuser
from webnn.compiler.loops.scans import Columns, CumulativeSum, NonZero
from webnn.compiler.loops.sorting import TopK
from webnn.compiler.loops.tracing import Tracer
from webnn.ir import Node, Operator, Value, dims
from webnn.ir.types import int64
from webnn.ops.axiswise import with_size

STAGE_ELEMENTS = 1 << 14
"""How many elements each partial result of a long reduction covers."""
WIDE_VECTOR = 64
MANY_PIECES = 32


def lower(fuser: Fuser, node: Node, inline: bool = False) -> None:
    """Plans `node` or leaves it lazy. With `inline`, the result is only ever part of a `Fuser.expression`."""
    check_indices_if_empty(fuser, node)
    procedure = _reduce_in_stages if _has_few_results(node) else _PROCEDURES.get(node.operator)
    if inline:
        fuser.defer(node, inline=True)
    elif procedure:
        procedure(fuser, node)
    else:
        fuser.defer(node)
        if may_index_nothing(node):
            fuser.view(node.output)  # Fused, its loads could move out of a loop that has no steps.


def _concat(fuser: Fuser, node: Node) -> None:
    whole, axis = fuser.destination(node.output), node["axis"]
    offset = whole.offset
    # Many pieces get their place as an argument, so that they share their code.
    place = dims.fresh(0, dims.high(offset + node.output.type.size)) if len(node["inputs"]) > MANY_PIECES else None
    for piece in node["inputs"]:
        if place is not None:
            fuser.plan.define(place, offset)
        fuser.write(piece, View(whole.buffer, piece.shape, whole.strides, offset if place is None else place))
        offset += piece.shape[axis] * whole.strides[axis]
    fuser.bind(node.output, whole)


def _scatter(fuser: Fuser, node: Node) -> None:
    result, updates = fuser.destination(node.output), node["updates"]

    def statement(t: Tracer) -> tuple[Store, Sequence[Loop]]:
        loops, index = t.loops(updates.shape)
        place, conditions = addressed(t, node, index)
        value, operation = t.at(updates, index), None if node["reduction"] == "none" else node["reduction"]
        with t.guarded(conditions):
            return Store(t.load(result, place), value if operation else t.cast(value, updates.dtype), operation), loops

    fuser.write(node["input"], result)
    if 0 not in (*updates.shape, *result.shape):
        fuser.launch([node["indices"], updates], statement)
    fuser.bind(node.output, result)


def _columns(view: View, axis: int) -> Columns:
    return Columns(view.buffer, view.offset, view.shape[axis], dims.product(view.shape[axis + 1 :]))


def _cumulative_sum(fuser: Fuser, node: Node) -> None:
    source, axis = fuser.dense(node["input"]), node["axis"]
    result, outer = fuser.destination(node.output), dims.product(source.shape[:axis])
    columns = _columns(source, axis), _columns(result, axis)
    fuser.plan.launch(CumulativeSum(*columns, outer, node["exclusive"], node["reversed"]))
    fuser.bind(node.output, result)


def _top_k(fuser: Fuser, node: Node) -> None:
    source, axis = fuser.dense(node["input"]), node["axis"]
    values, positions = map(fuser.destination, node.outputs)
    columns = (_columns(view, axis) for view in (source, values, positions))
    fuser.plan.launch(TopK(dims.product(source.shape[:axis]), node["largest"], *columns))
    for output, view in zip(node.outputs, (values, positions)):
        fuser.bind(output, view)


def _non_zero(fuser: Fuser, node: Node) -> None:
    source = _columns(fuser.dense(node["input"]), 0)
    positions, count = (fuser.plan.allocate(int64, size) for size in (source.length + NonZero.LANES, 1))
    fuser.plan.launch(NonZero(source, positions, count))
    fuser.plan.define(node.defines[0], count)
    fuser.bind(node.output, positions.view(node.output.shape))


def _across(node: Node) -> int:
    """How many results of a reduction lie side by side, so that one vector loop computes them together."""
    return min(typical(dims.product(node["input"].shape[max(node["axes"]) + 1 :])), WIDE_VECTOR) or 1


def _has_few_results(node: Node) -> bool:
    """Whether a reduction is long, and its results are too few to keep threads busy."""
    if node.operator not in REDUCERS or not node["axes"]:
        return False
    size, pieces = node["input"].type.size, typical(node.output.type.size) // _across(node)
    if isinstance(size, int):
        return pieces < 8 and size >= 4 * STAGE_ELEMENTS
    return pieces == 1 and isinstance(node.output.type.size, int) and dims.high(size) >= 4 * STAGE_ELEMENTS


def _reduce_in_stages(fuser: Fuser, node: Node) -> None:
    """Reduces stretches of a length that the shape alone decides, so that threads cannot change the result."""
    input: Value = node["input"]
    operation, axes, room = REDUCERS[node.operator], list(node["axes"]), STAGE_ELEMENTS // _across(node)
    whole = []
    while len(axes) > 1 and typical(input.shape[axes[-1]]) <= room // 2:
        whole.append(axes.pop())
        room //= max(typical(input.shape[whole[-1]]), 1)
    cut = axes[-1]
    kept = tuple(1 if axis in whole else size for axis, size in enumerate(input.shape))
    shape = with_size(kept, cut, dims.ceildiv(input.shape[cut], room))
    partial = fuser.plan.allocate(computed_as(input.dtype), dims.product(shape)).view(shape)

    def first(t: Tracer) -> tuple[Store, Sequence[Loop]]:
        loops, index = t.loops(shape)
        start = index[cut] * room
        stretch = t.loop(dims.minimum(input.shape[cut] - start, room), room)
        inner_loops, inner = t.loops([size if axis in whole else 1 for axis, size in enumerate(input.shape)])
        element = t.at(input, with_size(tuple(map(add, index, inner)), cut, start + stretch.counter))
        return Store(t.load(partial, index), t.reduce(operation, [stretch, *inner_loops], element)), loops

    fuser.launch([input], first)
    result = fuser.destination(node.output)

    def second(t: Tracer) -> tuple[Store, Sequence[Loop]]:
        loops, index = t.loops(node.output.shape)
        inner_loops, inner = reduced_elements(t, node, shape, node["axes"], index)
        total = t.reduce(operation, inner_loops, t.load(partial, inner))
        return Store(t.load(result, index), t.cast(total, input.dtype)), loops

    fuser.launch([], second)
    fuser.bind(node.output, result)


_PROCEDURES: dict[Operator[..., Any], Callable[[Fuser, Node], None]] = {
    ops.concat: _concat,
    ops.scatter_elements: _scatter,
    ops.scatter_nd: _scatter,
    ops.cumulative_sum: _cumulative_sum,
    ops.top_k: _top_k,
    ops.non_zero: _non_zero,
}
