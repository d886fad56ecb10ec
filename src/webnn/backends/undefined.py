"""Spells out the arithmetic that the graph defines and that other formats leave to the device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from webnn import ops
from webnn.backends.lowering import LoweringTable
from webnn.ir import Builder, Constant, DataType, Graph, Node, Replay, Value, checkpoint
from webnn.ir.types import float32, int32
from webnn.passes.bounds import Bounds
from webnn.passes.legalize import Legalizer


def spell_out(
    graph: Graph, table: LoweringTable[Any], held_in: Mapping[DataType, DataType], cannot_wrap: frozenset[DataType]
) -> Graph:
    """Leaves no integer division by 0 or -1, and no cast of a float that its integer type cannot hold.

    `held_in` has the types that the back end keeps in others. A cast to one of `cannot_wrap` gets only values that fit.
    """
    replay = _SpellingOut(held_in, cannot_wrap)
    spelled = checkpoint(replay.graph(graph, Builder()), "undefined")
    return Legalizer(table.abilities).run(spelled, fold=False) if replay.changed else graph


class _SpellingOut(Replay):
    def __init__(self, held_in: Mapping[DataType, DataType], cannot_wrap: frozenset[DataType]) -> None:
        super().__init__()
        self.held_in, self.cannot_wrap, self.bounds, self.changed = held_in, cannot_wrap, Bounds(), False

    def node(self, node: Node) -> tuple[Value, ...]:
        with Builder.active().labelled(node.label):
            result = self._safe_form(node)
        if result is None:
            return super().node(node)
        self.values[node.output], self.changed = result, True
        return (result,)

    def _safe_form(self, node: Node) -> Value | None:
        if node.operator not in (ops.cast, ops.div, ops.remainder) or not (dtype := node.output.dtype).is_integer:
            return None
        *first, last = node.operands
        if node.operator is not ops.cast:
            is_safe = not np.isin(last.array, [0, -1]).any() if isinstance(last, Constant) else False
            return None if is_safe or self.bounds(last).numeric()[0] > 0 else _divided(node, self[first[0]], self[last])
        if last.dtype.is_float:
            return _saturated(self[last], dtype, self.held_in.get(dtype, dtype))
        must_wrap = dtype in self.cannot_wrap and not self.bounds(last).fits(dtype)
        return _wrapped(self[last], dtype) if must_wrap else None


def _divided(node: Node, a: Value, b: Value) -> Value:
    traps = b.equals(0) | b.equals(-1) if b.dtype.is_signed else b.equals(0)
    result: Value = node.operator(a, ops.select(traps, b.like(1), b))
    return ops.select(traps, a * b, result) if node.operator is ops.div else result


def _saturated(x: Value, dtype: DataType, held_in: DataType) -> Value:
    x = ops.cast(x, float32) if x.dtype.bits < 32 else x
    lowest, highest = max(dtype.limits[0], held_in.limits[0]), min(dtype.limits[1], held_in.limits[1])
    nearest = x.dtype.numpy.type(highest)
    top = float(nearest if int(nearest) <= highest else np.nextafter(nearest, 0))
    result = ops.cast(ops.clamp(ops.select(x.equals(x), x, x.like(0)), min_value=lowest, max_value=top), dtype)
    return result if top == highest else ops.select(x > top, result.like(highest), result)


def _wrapped(x: Value, dtype: DataType) -> Value:
    (lowest, highest), period = dtype.limits, 1 << dtype.bits
    rest = ops.remainder(x if x.dtype is int32 else ops.cast(x, int32), Constant.of(period, int32))
    return ops.cast(ops.select(rest < lowest, rest + period, ops.select(rest > highest, rest - period, rest)), dtype)
