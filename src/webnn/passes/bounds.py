"""Proves bounds on the elements of integer tensors."""

from collections.abc import Mapping
from typing import NamedTuple

from webnn import ops
from webnn.ir import Constant, DataType, Dim, Graph, Node, Output, Trait, Value, dims

_DEEPEST = 64


class Interval(NamedTuple):
    """Both ends are included."""

    low: Dim
    high: Dim

    @staticmethod
    def of(dtype: DataType) -> "Interval":
        return Interval(*map(int, dtype.limits))

    def fits(self, dtype: DataType) -> bool:
        lowest, highest = dtype.limits
        return lowest <= dims.low(self.low) and dims.high(self.high) <= highest

    def within(self, other: "Interval") -> bool:
        return dims.high(other.low) <= dims.low(self.low) and dims.high(self.high) <= dims.low(other.high)

    def numeric(self) -> tuple[int, int]:
        return dims.low(self.low), dims.high(self.high)


INT32 = Interval.of(DataType.int32)


def _hull(*intervals: Interval) -> Interval:
    lows, highs = zip(*intervals)
    return Interval(dims.minimum(*lows), dims.maximum(*highs))


def _positions(size: Dim) -> Interval:
    return Interval(0, size - 1 if dims.high(size) <= dims.MAX_SIZE else dims.high(size) - 1)


class Bounds:
    """`bounds(value)` is an interval that holds every element. `known` gives those of inputs."""

    def __init__(self, known: Mapping[Value, Interval] | None = None) -> None:
        self._found = dict(known or {})
        self._depth = 0

    def assume(self, value: Value, interval: Interval) -> None:
        self._found[value] = interval

    def bound_iterations(self, graph: Graph) -> None:
        """Learns from their trip counts how far the loops in `graph` count."""
        for node in graph.walk():
            if node.operator is ops.loop and node["trip_count"]:
                self.assume(node["body"].inputs[0], Interval(0, dims.maximum(self(node["trip_count"]).high - 1, 0)))

    def __call__(self, value: Value) -> Interval:
        if value not in self._found:
            self._depth += 1
            proven = self._prove(value) if self._depth < _DEEPEST else None
            self._depth -= 1
            # Beyond its type's range a result wraps around, and might be anything.
            self._found[value] = proven if proven and proven.fits(value.dtype) else Interval.of(value.dtype)
        return self._found[value]

    def _prove(self, value: Value) -> Interval | None:
        if isinstance(value, Constant):
            return Interval(int(value.array.min()), int(value.array.max())) if value.array.size else Interval(0, 0)
        if not isinstance(value, Output):
            return None
        node = value.node
        if node.operator in (ops.arg_max, ops.arg_min) or (node.operator is ops.top_k and value.index == 1):
            return _positions(node["input"].shape[node["axis"]])
        if node.operator in (ops.iota, ops.non_zero):
            return _positions(node["size"] if node.operator is ops.iota else node["input"].shape[0])
        if node.operator is ops.dimensions:
            return _hull(*(Interval(size, size) for size in node["values"] or [0]))
        if any(operand.dtype.is_float for operand in node.operands):
            return None
        return self._moved(node) or self._computed(node)

    def _moved(self, node: Node) -> Interval | None:
        if node.operator is ops.concat:
            return _hull(*map(self, node.operands))
        if node.has(Trait.MOVEMENT) or node.operator in (ops.top_k, ops.cast):
            return self(node["input"])
        if node.has(Trait.GATHER):
            found = self(node["input"])
            return _hull(found, Interval(0, 0)) if node["rule"] is ops.IndexRule.ZEROS else found
        if node.has(Trait.SCATTER) and node["reduction"] in ("none", "max", "min"):
            return _hull(self(node["input"]), self(node["updates"]))
        if node.operator in (ops.reduce_max, ops.reduce_min):
            is_filled = all(dims.low(node["input"].shape[axis]) > 0 for axis in node["axes"])
            return self(node["input"]) if is_filled else None
        if node.operator in (ops.select, ops.where):
            return _hull(self(node["true_value"]), self(node["false_value"]))
        if node.operator is ops.pad:
            return _hull(self(node["input"]), Interval(node["value"], node["value"]))
        return None

    def _computed(self, node: Node) -> Interval | None:
        if node.operator in (ops.clamp, ops.relu):
            low, high = self(node["input"])
            least, most = (0, None) if node.operator is ops.relu else (node["min_value"], node["max_value"])
            for limit, apply in (least, dims.maximum), (most, dims.minimum):
                if limit is not None:
                    low, high = apply(low, limit), apply(high, limit)
            return Interval(low, high)
        if node.operator in (ops.reduce_sum, ops.cumulative_sum):
            axes = node["axes"] if node.operator is ops.reduce_sum else [node["axis"]]
            count = dims.high(dims.product(node["input"].shape[axis] for axis in axes))
            least, most = self(node["input"]).numeric()
            return Interval(min(least, 0) * count, max(most, 0) * count)
        if node.operator in (ops.abs, ops.neg):
            least, most = self(node["input"]).numeric()
            return Interval(0, max(-least, most)) if node.operator is ops.abs else Interval(-most, -least)
        if node.operator is ops.matmul:
            corners = [0, *(x * y for x in self(node["a"]).numeric() for y in self(node["b"]).numeric())]
            count = dims.high(node["a"].shape[-1])
            return Interval(min(corners) * count, max(corners) * count)
        if node.operator in (ops.add, ops.sub, ops.mul, ops.div, ops.remainder, ops.max, ops.min, ops.bitwise_and):
            return _arithmetic(node, self(node["a"]), self(node["b"]))
        return None


def _arithmetic(node: Node, a: Interval, b: Interval) -> Interval | None:
    match node.operator:
        case ops.add:
            return Interval(a.low + b.low, a.high + b.high)
        case ops.sub:
            return Interval(a.low - b.high, a.high - b.low)
        case ops.max:
            return Interval(dims.maximum(a.low, b.low), dims.maximum(a.high, b.high))
        case ops.min:
            return Interval(dims.minimum(a.low, b.low), dims.minimum(a.high, b.high))
        case ops.mul:
            corners = [x * y for x in a.numeric() for y in b.numeric()]
            return Interval(min(corners), max(corners))
    if dims.low(a.low) < 0 or dims.low(b.low) < 0:
        reach = max(map(abs, a.numeric()))
        return None if node.operator is ops.bitwise_and else Interval(-reach, reach)
    if node.operator is ops.div:
        return Interval(0, a.high // max(dims.low(b.low), 1))
    return Interval(0, dims.minimum(a.high, dims.maximum(b.high - 1, 0) if node.operator is ops.remainder else b.high))
