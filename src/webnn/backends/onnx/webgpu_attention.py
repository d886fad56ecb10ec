"""Attention in the WebGPU provider's own kernels, which take only the usual runs: nothing empty, no padded cache."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from webnn import ops, reference
from webnn.backends.lowering import MISFITS, LoweringTable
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
    Replay,
    TensorType,
    Value,
    dims,
    operator,
)
from webnn.ir.types import float16, float32, int32, int64
from webnn.ops.decomposition import decomposes
from webnn.passes.decomposition import decompose

CanStream = Callable[[DataType, int], bool]
"""Whether the device's flash attention is right for a data type and a size of head."""

_REALS = frozenset({float16, float32})
_PROBED_QUERIES = 77  # More than one block of the kernel for prompts, and a part of another.


@operator(query=_REALS, key=_REALS, value=_REALS, mask=_REALS)
def attend_by_heads(
    check: Checker, query: Value, key: Value, value: Value, mask: Value | None = None, *, heads: int, scale: float
) -> TensorType:
    """Attention on [batch, position, head * feature]."""
    return query.type


@decomposes(attend_by_heads)
def _attend_by_heads(query: Value, key: Value, value: Value, mask: Value | None, heads: int, scale: float) -> Value:
    query, key, value = (ops.split_heads(each, heads) for each in (query, key, value))
    return ops.merge_heads(ops.attention(query, key, value, mask, scale=scale, softmax="plain"))


@operator(
    query=_REALS,
    past_key=_REALS,
    past_value=_REALS,
    last=frozenset({int32}),
    total=frozenset({int32}),
    key=_REALS,
    value=_REALS,
    cos=_REALS,
    sin=_REALS,
)
def append_and_attend(
    check: Checker,
    query: Value,
    past_key: Value,
    past_value: Value,
    last: Value,
    total: Value,
    key: Value | None = None,
    value: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    *,
    heads: int,
    length: Dim,
    scale: float,
    window: int | None = None,
    interleaved: bool = False,
    streams: bool = False,
) -> tuple[TensorType, ...]:
    """A decoder's causal attention on [batch, position, head * feature], and both caches with the new rows added.

    Without `key`, `query` holds all three side by side. `cos` and `sin` are tables with a row for each position.
    The caches get `length` rows. The kernel is told so twice more: by `total`, and by `last`, which is one less.
    """
    batch, key_heads, _, features = past_key.shape
    cache = TensorType(query.dtype, (batch, key_heads, length, features))
    return TensorType(query.dtype, (*query.shape[:2], heads * features)), cache, cache


@decomposes(append_and_attend)
def _append_then_attend(
    query: Value, past_key: Value, past_value: Value, heads: int, length: Dim, interleaved: bool, **rest: Any
) -> Sequence[Value]:
    _, key_heads, past, features = past_key.shape
    counts = heads, key_heads, key_heads
    parts = query, rest["key"], rest["value"]
    query, key, value = map(
        ops.split_heads, parts if rest["key"] else ops.split(query, [n * features for n in counts], axis=2), counts
    )
    if rest["cos"]:
        cos, sin = (ops.gather(rest[name], ops.iota(query.shape[2]) + _size(past)) for name in ("cos", "sin"))
        query, key = (ops.rotary_embedding(each, cos, sin, interleaved=interleaved) for each in (query, key))
    starts = ops.reshape(_size(past), [1])
    key, value = (ops.extend_cache(*pair, starts, length=length) for pair in ((past_key, key), (past_value, value)))
    result = ops.attention(query, key, value, scale=rest["scale"], causal=True, window=rest["window"])
    return ops.merge_heads(result), key, value


class _Rotation(NamedTuple):
    cos: Value
    sin: Value
    positions: Value
    interleaved: bool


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


class _Fusing(Replay):
    def __init__(self, graph: Graph, can_stream: CanStream) -> None:
        super().__init__()
        self._nodes, self._uses, self._can_stream = set(graph.nodes), graph.uses, can_stream
        self.misfits: dict[Value, None] = {}
        """Counts, each of which is 0 in a run that the fused nodes take."""

    def node(self, node: Node) -> tuple[Value, ...]:
        attention = _merged(node) if node in self._nodes else None
        made = attention.made_by(ops.attention) if attention and self._uses[attention] == 1 else None
        if made and _has_plain_options(made):
            with Builder.active().labelled(made.label):
                if result := self._decoder(made) or self._encoder(made):
                    self.values[node.output] = ops.reshape(result, node.output.shape)
                    return (self[node.output],)
        return super().node(node)

    def _encoder(self, node: Node) -> Value | None:
        parts = [_side_by_side(node[name]) for name in ("query", "key", "value")]
        (batch, heads, queries, _), (_, key_heads, keys, _), mask = node["query"].shape, node["key"].shape, node["mask"]
        sees_all = not node["causal"] and node["window"] is None and not node["key_counts"]
        may_be_blind = mask and node["softmax"] != "plain"
        if None in parts or heads != key_heads or not sees_all or may_be_blind or node.output.dtype is not float32:
            return None
        self._assume(_size(batch * queries * keys) > 0)
        if mask:
            mask = ops.expand(self[mask], (*(1, 1, 1, 1, *mask.shape)[-4:-2], queries, keys))
        query, key, value = (self[part] for part in parts if part)
        return attend_by_heads(query, key, value, mask, heads=heads, scale=node["scale"])

    def _decoder(self, node: Node) -> Value | None:
        keys, values = (node[name].made_by(ops.extend_cache) for name in ("key", "value"))
        counts, offsets = node["key_counts"], node["query_offsets"]
        if not (keys and values and counts and offsets and node["causal"]) or node["mask"]:
            return None
        batch, heads, queries, features = node["query"].shape
        past, length = keys["past"].shape[2], keys["length"]
        if keys["new"].shape[2] != queries or values["past"].shape[2] != past or features % 8:
            return None
        query, key, rotation = _unrotated(node["query"], keys["new"])
        parts = [part for part in map(_side_by_side, (query, key, values["new"])) if part]
        expected: dict[Value, Dim] = {offsets: past, keys["starts"]: past, values["starts"]: past, counts: length}
        # The kernel leaves no room in a cache, and continues no batch by several tokens.
        zeros = [past + queries - length, (batch - 1) * (queries - 1) * past]
        never_fits = any(isinstance(zero, int) and zero for zero in zeros)
        if len(parts) < 3 or never_fits or not all(map(_is_counted_from_inputs, expected)):
            return None

        for given, size in expected.items():
            self._assume(self[given].equals(_size(size)))
        for zero in zeros:
            self._assume(_size(zero).equals(0))
        self._assume(_size(batch * queries) > 0)
        if rotation:
            self._assume(self[rotation.positions].equals(ops.iota(queries) + _size(past)))
            self._assume(_size(length) <= _size(rotation.cos.shape[0]))
        packed = parts[0].made_by(ops.split)
        if packed and list(packed.outputs) == parts and packed["axis"] == 2:
            parts = [packed["input"]]
        cache_shape = ops.with_size(keys.output.shape, 2, past)  # A file may leave the size of its heads open.
        query, *others = (self[part] for part in parts)
        past_key, past_value = (ops.reshape(self[each["past"]], cache_shape) for each in (keys, values))
        result, self.values[keys.output], self.values[values.output] = append_and_attend(
            query,
            past_key,
            past_value,
            last=ops.cast(ops.expand(self[counts] - 1, [batch]), int32),
            total=ops.cast(ops.reshape(_size(length), [1]), int32),
            key=others[0] if others else None,
            value=others[1] if others else None,
            cos=rotation.cos if rotation else None,
            sin=rotation.sin if rotation else None,
            heads=heads,
            length=length,
            scale=node["scale"],
            window=node["window"],
            interleaved=bool(rotation and rotation.interleaved),
            streams=self._can_stream(query.dtype, features),
        )
        return result

    def _assume(self, condition: Value) -> None:
        self.misfits[ops.reduce_sum(1 - ops.cast(condition, int64))] = None


def _size(size: Dim) -> Value:
    return ops.size_as(size, int64)


def _has_plain_options(node: Node) -> bool:
    query, key, value = node["query"], node["key"], node["value"]
    is_fixed = not dims.names_in([query.shape[1], key.shape[1], query.shape[3]]) and value.shape[3] == query.shape[3]
    has_extras = node["sinks"] or node["softcap"] or node["replaced"] or node["query_scale"] != 1
    return bool(query.dtype in _REALS and is_fixed and node["scale"] and not has_extras)  # Its scale of 0 is a default.


def _merged(node: Node) -> Value | None:
    """The [batch, head, position, feature] whose elements `node` puts in the order of their positions."""
    if node.operator is ops.transpose and tuple(node["permutation"]) == ops.HEADS_AND_POSITIONS:
        return node.operands[0]
    return node.operands[0] if node.operator is ops.reshape and 1 in node["input"].shape[1:3] else None


def _side_by_side(value: Value) -> Value | None:
    """The [batch, position, head * feature] from which the heads of `value` were split."""
    batch, heads, positions, features = value.shape
    swap = value.made_by(ops.transpose)
    by_position = _merged(swap) if swap else value if 1 in (heads, positions) else None
    view = by_position.made_by(ops.reshape) if by_position else None
    return view["input"] if view and view["input"].shape == (batch, positions, heads * features) else None


def _unrotated(query: Value, key: Value) -> tuple[Value, Value, _Rotation | None]:
    """Both before a rotation that the kernel can do, and that rotation."""
    first, second = (each.made_by(ops.rotary_embedding) for each in (query, key))
    if not first or not second or any(first[name] is not second[name] for name in ("cos", "sin", "interleaved")):
        return query, key, None
    views = [first[name].made_by(ops.reshape) for name in ("cos", "sin")]
    lookups = [lookup for view in views if view and (lookup := view["input"].made_by(ops.gather))]
    if len(lookups) < 2 or lookups[0]["indices"] is not lookups[1]["indices"] or any(each["axis"] for each in lookups):
        return query, key, None
    tables, positions = [lookup["input"] for lookup in lookups], lookups[0]["indices"]
    batch, _, queries, features = query.shape
    pairs = first["cos"].shape[-1]
    is_by_position = positions.shape == (batch, queries) and first["cos"].shape == (batch, 1, queries, pairs)
    are_tables = all(isinstance(table, Constant) and table.shape == (tables[0].shape[0], pairs) for table in tables)
    is_aligned = features % 16 == 0 and pairs % 8 == 0
    if is_by_position and are_tables and is_aligned and positions.dtype is int64 and _is_counted_from_inputs(positions):
        return first["input"], second["input"], _Rotation(tables[0], tables[1], positions, first["interleaved"])
    return query, key, None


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
        names = "query", "key", "value", "past_key", "past_value", "last", "total", "cos", "sin"
        return out.ops(
            "GroupQueryAttention",
            3,
            *(node[name] for name in names),
            None,
            None,
            sinks,
            domain=MICROSOFT,
            num_heads=heads,
            kv_num_heads=node["past_key"].shape[1],
            scale=node["scale"],
            local_window_size=-1 if node["window"] is None else node["window"] + 1,
            do_rotary=int(bool(node["cos"])),
            rotary_interleaved=int(node["interleaved"]),
            smooth_softmax=int(not node["streams"]),
        )
