"""Random numbers, each of which is a hash of its position and of a key.

Without a seed, the key combines the node's name, the iterations of the loops around it and the run's entropy. With one,
the key is the seed, and positions count on from those that the node has drawn so far, which a variable holds.
"""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.importers.hidden import Entropy, StateVariable
from webnn.ir import Builder, Constant, Dim, Graph, Input, Node, Replay, TensorType, Value, dims
from webnn.ir.types import uint32
from webnn.passes.folding import FOLDING

_WORD = TensorType(uint32, ())

# Converters read these two and each `_Drawn`, which belong to no graph until `with_keys` replaces them.
_RUN = Input("run", _WORD)
_ITERATIONS = Input("iterations", _WORD)

_GOLDEN_RATIO = 0x9E3779B9


class _Drawn(Input):
    """How many numbers a node has drawn, before it draws `count` more."""

    __slots__ = ("count",)

    def __init__(self, name: str, count: Dim) -> None:
        super().__init__(name, _WORD)
        self.count = count


def _mixed(bits: Value) -> Value:
    """A bijection in which every bit affects all the others. The constants are those of Wellons's lowbias32."""
    for shift, multiplier in (16, 0x7FEB352D), (15, 0x846CA68B):
        bits = (bits ^ ops.shift_right(bits, bits.like(shift))) * multiplier
    return bits ^ ops.shift_right(bits, bits.like(16))


def _combined(key: Value, more: Value | int) -> Value:
    return _mixed(_mixed(key + _GOLDEN_RATIO) ^ more)


def random_bits(shape: Sequence[Dim], stream: int) -> Value:
    """uint32 noise. Each `stream` below 2 ** 32 gives other numbers, and so does each run."""
    key = _combined(_combined(_RUN, _ITERATIONS), stream)
    return _hashed(shape, key, key)


def seeded_bits(shape: Sequence[Dim], stream: int, drawer: str) -> Value:
    """The next numbers of `stream`, in which each `drawer` has its own position."""
    key = _combined(Constant.of(0, uint32), stream)
    return _hashed(shape, key + _Drawn(f"drawn.{drawer}", dims.product(shape)), key)


def _hashed(shape: Sequence[Dim], start: Value, key: Value) -> Value:
    positions = ops.cast(ops.iota(dims.product(shape)), uint32)
    return ops.reshape(_combined(positions + start, _mixed(key)), shape)


def _drawers(values: Sequence[Value]) -> list[str]:
    return list(dict.fromkeys(value.name for value in values if isinstance(value, _Drawn)))


class _Keying(Replay):
    drawn: dict[str, Value]

    def inline(self, graph: Graph, inputs: Sequence[Value] = ()) -> list[Value]:
        outer = self[_ITERATIONS]
        if inputs:  # Of all regions, only a loop's body has inputs, and the first counts its iterations.
            self.values[_ITERATIONS] = _combined(outer, ops.cast(inputs[0], uint32))
        results = super().inline(graph, inputs)
        self.values[_ITERATIONS] = outer
        return results

    def node(self, node: Node) -> tuple[Value, ...]:
        if node.regions and (drawers := _drawers(node.inputs)):
            with Builder.active().labelled(node.label):
                results = self._loop(node, drawers) if node.operator is ops.loop else self._if_else(node, drawers)
            self.values.update(zip(node.outputs, results))
            self._rename(node, results)
            return results
        for value in node.inputs:
            if isinstance(value, _Drawn) and value not in self.values:
                self.values[value] = self.drawn[value.name]
                self.drawn[value.name] += ops.size_as(self._argument(value.count) % 2**32, uint32)
        return super().node(node)

    def _if_else(self, node: Node, drawers: Sequence[str]) -> tuple[Value, ...]:
        before, branches = self.drawn, {}
        for branch in "then", "otherwise":
            self.drawn = dict(before)
            with Builder.active().region() as region:
                outputs = self.inline(node[branch])
                branches[branch] = region.finish([*(self.drawn[name] for name in drawers), *outputs])
        results = ops.if_else(self[node["condition"]], **branches)
        self.drawn = before | dict(zip(drawers, results))
        return tuple(results[len(drawers) :])

    def _loop(self, node: Node, drawers: Sequence[str]) -> tuple[Value, ...]:
        before = self.drawn
        with Builder.active().region() as region:
            types = [TensorType(old.dtype, self._argument(old.shape)) for old in node["body"].inputs]
            iteration = region.input("iteration", types[0])
            self.drawn = before | {name: region.input(name, _WORD) for name in drawers}
            flag, *outputs = self.inline(node["body"], [iteration, *(region.input("carried", t) for t in types[1:])])
            body = region.finish([flag, *(self.drawn[name] for name in drawers), *outputs])
        initial = [*(before[name] for name in drawers), *self._argument(node["initial"])]
        results = ops.loop(self._argument(node["trip_count"]), self._argument(node["condition"]), initial, body=body)
        self.drawn = before | dict(zip(drawers, results))
        return tuple(results[len(drawers) :])


def with_keys(graph: Graph) -> Graph:
    """Completes a graph that may use `random_bits` and `seeded_bits`."""
    if not graph.captures:
        return graph
    keying = _Keying()
    with Builder(FOLDING) as builder:
        keying.values = {old: builder.input(old.name, old.type) for old in graph.inputs}
        keying.values[_ITERATIONS] = Constant.of(0, uint32)
        if _RUN in graph.captures:
            keying.values[_RUN] = Entropy(builder)
        counters = {
            name: StateVariable(builder, name, _WORD, np.zeros((), np.uint32)) for name in _drawers(graph.captures)
        }
        keying.drawn = dict(counters)
        outputs = dict(zip(graph.outputs, keying.inline(Graph((), graph.nodes, graph.outputs))))
        for name, counter in counters.items():
            counter.pass_on(keying.drawn[name], outputs)
        return builder.finish(outputs)
