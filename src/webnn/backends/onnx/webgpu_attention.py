"""Attention in the WebGPU provider's own kernels, which take only the usual runs: nothing empty, no padded cache."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from webnn import ops, reference
from webnn.backends.lowering import MISFITS, LoweringTable
from webnn.backends.onnx.decoder_attention import Decoder, DecoderFusing, append_and_attend, lower_grouped, side_by_side
from webnn.backends.onnx.table import SHORT_REALS
from webnn.backends.onnx.writer import MICROSOFT, OnnxWriter
from webnn.backends.partitioned import Loaded
from webnn.errors import NotSupportedError, OperationError
from webnn.ir import (
    Builder,
    Checker,
    Constant,
    DataType,
    Dim,
    Graph,
    Node,
    Output,
    TensorType,
    Value,
    dims,
    operator,
)
from webnn.ir.types import float32, int32, int64
from webnn.ops.decomposition import decomposes
from webnn.passes.decomposition import decompose

CanStream = Callable[[DataType, int], bool]
"""Whether the device's flash attention is right for a data type and a size of head."""

_PROBED_QUERIES = 77  # More than one block of the kernel for prompts, and a part of another.


@operator(query=SHORT_REALS, key=SHORT_REALS, value=SHORT_REALS, mask=SHORT_REALS)
def attend_by_heads(
    check: Checker, query: Value, key: Value, value: Value, mask: Value | None = None, *, heads: int, scale: float
) -> TensorType:
    """Attention on [batch, position, head * feature]."""
    return query.type


@decomposes(attend_by_heads)
def _attend_by_heads(query: Value, key: Value, value: Value, mask: Value | None, heads: int, scale: float) -> Value:
    query, key, value = (ops.split_heads(each, heads) for each in (query, key, value))
    return ops.merge_heads(ops.attention(query, key, value, mask, scale=scale, softmax="plain"))


def with_fused_attention(graph: Graph, can_stream: CanStream = lambda dtype, features: False) -> Graph:
    if any(node.defines for node in graph.nodes):  # A replay would rename sizes that depend on data.
        return graph
    fusing = _Fusing(graph, can_stream)
    with Builder() as builder:
        inputs = [builder.input(value.name, value.type) for value in graph.inputs]
        outputs = dict(zip(graph.outputs, fusing.inline(graph, inputs)))
        if not fusing.misfits:
            return graph
        return builder.finish(outputs | {MISFITS: functools.reduce(ops.add, fusing.misfits)})


class _Fusing(DecoderFusing):
    def __init__(self, graph: Graph, can_stream: CanStream) -> None:
        super().__init__(graph)
        self._can_stream = can_stream
        self.misfits: dict[Value, None] = {}
        """Counts, each of which is 0 in a run that the fused nodes take."""

    def fused(self, node: Node) -> Value | None:
        return super().fused(node) or self._encoder(node)

    def total(self, decoder: Decoder) -> Dim | None:
        node, keys, values, rotation = decoder.attention, decoder.keys, decoder.values, decoder.rotation
        (batch, _, queries, _), past, length = node["query"].shape, keys["past"].shape[2], keys["length"]
        starts = node["query_offsets"], keys["starts"], values["starts"]
        expected: dict[Value, Dim] = dict.fromkeys(starts, past) | {node["key_counts"]: length}
        # The kernel leaves no room in a cache, and continues no batch by several tokens.
        zeros = [past + queries - length, (batch - 1) * (queries - 1) * past]
        never_fits = any(isinstance(zero, int) and zero for zero in zeros)
        counted = [*expected, rotation.positions] if rotation else expected
        if never_fits or not all(map(side_by_side, decoder.parts)) or not all(map(_is_counted_from_inputs, counted)):
            return None

        for given, size in expected.items():
            self._assume(self[given].equals(_size(size)))
        for zero in zeros:
            self._assume(_size(zero).equals(0))
        self._assume(_size(batch * queries) > 0)
        if rotation:
            self._assume(self[rotation.positions].equals(ops.iota(queries) + _size(past)))
            self._assume(_size(length) <= _size(rotation.cos.shape[0]))
        total: Dim = length
        return total

    def streams(self, dtype: DataType, features: int) -> bool:
        return self._can_stream(dtype, features)

    def _encoder(self, node: Node) -> Value | None:
        parts = [side_by_side(node[name]) for name in ("query", "key", "value")]
        (batch, heads, queries, _), (_, key_heads, keys, _), mask = node["query"].shape, node["key"].shape, node["mask"]
        sees_all = not node["causal"] and node["window"] is None and not node["key_counts"]
        may_be_blind = mask and node["softmax"] != "plain"
        if None in parts or heads != key_heads or not sees_all or may_be_blind or node.output.dtype is not float32:
            return None
        self._assume(_size(batch * queries * keys) > 0)
        if mask:
            mask = ops.expand(_with_nan_in_blind_rows(self[mask]), (*(1, 1, 1, 1, *mask.shape)[-4:-2], queries, keys))
        query, key, value = (self[part] for part in parts if part)
        return attend_by_heads(query, key, value, mask, heads=heads, scale=node["scale"])

    def _assume(self, condition: Value) -> None:
        self.misfits[ops.reduce_sum(1 - ops.cast(condition, int64))] = None


def _with_nan_in_blind_rows(mask: Value) -> Value:
    """The kernel makes up weights for a row that is minus infinity throughout. Layers that share a mask share this."""
    seen = ops.cast(mask > -math.inf, mask.dtype)
    if mask.rank:
        seen = ops.reduce_sum(seen, axes=[mask.rank - 1], keep_dimensions=True)
    return mask + 0 / seen


def _size(size: Dim) -> Value:
    return ops.size_as(size, int64)


def _is_counted_from_inputs(value: Value) -> bool:
    """Then the host knows it before the device starts."""
    pending = [value]
    seen = set(pending)
    for each in pending:
        if each.dtype.is_float:
            return False
        if isinstance(each, Output):
            pending += [operand for operand in each.node.inputs if operand not in seen]
            seen.update(each.node.inputs)
    return True


def hides_values(node: Node) -> Dim:
    """Is 0 if every query sees every value. The kernel multiplies a hidden one by 0, which spreads NaN and infinity."""
    if node.operator is not append_and_attend:
        return 0
    earlier_queries: Dim = node["query"].shape[1] - 1
    return earlier_queries + (0 if node["window"] is None else dims.maximum(node["length"] - node["window"], 0))


def streams_rightly(load: Callable[[Graph], Loaded], dtype: DataType, features: int) -> bool:
    """Tries the kernel on the device. On Mesa's driver it is wrong from 32 queries on."""
    random = np.random.default_rng(0)
    shapes = {"query": (1, _PROBED_QUERIES, 3 * features), "keys": (1, 1, 5, features), "values": (1, 1, 5, features)}
    feeds = {name: random.standard_normal(shape).astype(dtype.numpy) for name, shape in shapes.items()}
    length = _PROBED_QUERIES + 5
    with Builder() as builder:
        query, keys, values = (builder.input(name, TensorType(dtype, shape)) for name, shape in shapes.items())
        last, total = Constant.of([length - 1], int32), Constant.of([length], int32)
        options: dict[str, Any] = {"heads": 1, "length": length, "scale": features**-0.5, "streams": True}
        graph = builder.finish(append_and_attend(query, keys, values, last, total, **options))
    definition = decompose(graph, lambda node: node.operator is ops.attention)
    expected, *_ = reference.evaluate(definition, feeds).values()
    try:
        result, *_ = load(graph).call(list(feeds.values()))
    except (NotSupportedError, OperationError):  # It needs more of a device than the plain kernels do.
        return False
    return bool(np.allclose(result, expected, rtol=0, atol=64 * np.finfo(dtype.numpy).eps))


def add_lowerings(table: LoweringTable[OnnxWriter]) -> None:
    @table.lowers(attend_by_heads)
    def lower_attend_by_heads(out: OnnxWriter, node: Node) -> str:
        query, heads = node["query"], node["heads"]
        inputs = query, node["key"], node["value"], None, None, node["mask"]
        options = {"domain": MICROSOFT, "num_heads": heads, "scale": node["scale"], "unused": (1, 2)}
        # Asking for the scores turns flash attention off, which takes a mask of the lowest float for its own padding.
        result, _, _, scores = out.ops("MultiHeadAttention", 4, *inputs, **options)
        out.declare(scores, TensorType(query.dtype, (query.shape[0], heads, query.shape[1], node["key"].shape[1])))
        return result

    @table.lowers(append_and_attend)
    def lower_append_and_attend(out: OnnxWriter, node: Node) -> Sequence[str]:
        dtype, heads = node["query"].dtype, node["heads"]
        # A smooth softmax turns flash attention off. Its extra score is too low to get any weight.
        sinks = None if node["streams"] else out.constant([np.finfo(dtype.numpy).min] * heads, dtype)
        return lower_grouped(out, node, None, None, sinks, smooth_softmax=int(not node["streams"]))
