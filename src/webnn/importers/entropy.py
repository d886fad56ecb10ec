"""Random numbers in graphs that have no state: each is a hash of its position and of a key.

A key combines the node's seed, the iterations of the loops around it and, if the node has no seed, the run's entropy.
Entropy is a hidden input of the graph, which whoever runs it fills with `fresh_entropy`.
"""

from collections.abc import Sequence

from webnn import ops
from webnn.importers.model import ENTROPY
from webnn.ir import Builder, Constant, Dim, Graph, Input, Replay, TensorType, Value, dims
from webnn.ir.types import uint32
from webnn.passes.folding import FOLDING

# Converters read these two, which belong to no graph until `with_keys` replaces them.
_RUN = Input(ENTROPY, TensorType(uint32, ()))
_ITERATIONS = Input("iterations", TensorType(uint32, ()))

_GOLDEN_RATIO = 0x9E3779B9


def _mixed(bits: Value) -> Value:
    """A bijection in which every bit affects all the others. The constants are those of Wellons's lowbias32."""
    for shift, multiplier in (16, 0x7FEB352D), (15, 0x846CA68B):
        bits = (bits ^ ops.shift_right(bits, bits.like(shift))) * multiplier
    return bits ^ ops.shift_right(bits, bits.like(16))


def _combined(key: Value, more: Value | int) -> Value:
    return _mixed(_mixed(key + _GOLDEN_RATIO) ^ more)


def random_bits(shape: Sequence[Dim], stream: int, *, repeatable: bool) -> Value:
    """uint32 noise. Each `stream` below 2 ** 32 gives other numbers; unless `repeatable`, so does each run."""
    key = _combined(_ITERATIONS if repeatable else _combined(_RUN, _ITERATIONS), stream)
    positions = ops.cast(ops.iota(dims.product(shape)), uint32)
    return ops.reshape(_combined(positions + key, _mixed(key)), shape)


class _Keying(Replay):
    def inline(self, graph: Graph, inputs: Sequence[Value] = ()) -> list[Value]:
        outer = self[_ITERATIONS]
        if inputs:  # Of all regions, only a loop's body has inputs, and the first counts its iterations.
            self.values[_ITERATIONS] = _combined(outer, ops.cast(inputs[0], uint32))
        results = super().inline(graph, inputs)
        self.values[_ITERATIONS] = outer
        return results


def with_keys(graph: Graph) -> Graph:
    """Completes a graph that may use `random_bits`."""
    if _ITERATIONS not in graph.captures:
        return graph
    keying = _Keying()
    with Builder(FOLDING) as builder:
        needed = [*graph.inputs, _RUN] if _RUN in graph.captures else graph.inputs
        keying.values = {
            _ITERATIONS: Constant.of(0, uint32),
            **{old: builder.input(old.name, old.type) for old in needed},
        }
        return builder.finish(dict(zip(graph.outputs, keying.inline(Graph((), graph.nodes, graph.outputs)))))
