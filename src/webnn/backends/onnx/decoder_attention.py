"""A decoder's attention, with its rotation and its caches, as one GroupQueryAttention."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from webnn import ops
from webnn.backends.onnx.table import SHORT_REALS
from webnn.backends.onnx.writer import MICROSOFT, OnnxWriter, Tensor
from webnn.ir import Builder, Checker, Constant, DataType, Dim, Graph, Node, Replay, TensorType, Value, dims, operator
from webnn.ir.types import int32, int64
from webnn.ops.decomposition import decomposes
from webnn.passes.folding import known_dimensions


@operator(
    query=SHORT_REALS,
    past_key=SHORT_REALS,
    past_value=SHORT_REALS,
    last=frozenset({int32}),
    total=frozenset({int32}),
    key=SHORT_REALS,
    value=SHORT_REALS,
    cos=SHORT_REALS,
    sin=SHORT_REALS,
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
    The caches get `length` rows. `last` is each entry's last position, and `total` is one more than the largest.
    """
    (batch, key_heads, _, _), features = past_key.shape, _features(query, past_key, key, heads)
    cache = TensorType(query.dtype, (batch, key_heads, length, features))
    return TensorType(query.dtype, (*query.shape[:2], heads * features)), cache, cache


def _features(query: Value, past_key: Value, key: Value | None, heads: int) -> Dim:
    """Of one head. A file may leave that open in the shape of its caches."""
    return query.shape[2] // (heads if key else heads + 2 * past_key.shape[1])


@decomposes(append_and_attend)
def _append_then_attend(
    query: Value, past_key: Value, past_value: Value, heads: int, length: Dim, interleaved: bool, **rest: Any
) -> Sequence[Value]:
    """For caches without padding or room to spare."""
    (_, key_heads, past, _), features = past_key.shape, _features(query, past_key, rest["key"], heads)
    counts = heads, key_heads, key_heads
    parts = query, rest["key"], rest["value"]
    query, key, value = map(
        ops.split_heads, parts if rest["key"] else ops.split(query, [n * features for n in counts], axis=2), counts
    )
    if rest["cos"]:
        cos, sin = (
            ops.gather(rest[name], ops.iota(query.shape[2]) + ops.size_as(past, int64)) for name in ("cos", "sin")
        )
        query, key = (ops.rotary_embedding(each, cos, sin, interleaved=interleaved) for each in (query, key))
    starts = ops.reshape(ops.size_as(past, int64), [1])
    key, value = (ops.extend_cache(*pair, starts, length=length) for pair in ((past_key, key), (past_value, value)))
    result = ops.attention(query, key, value, scale=rest["scale"], causal=True, window=rest["window"])
    return ops.merge_heads(result), key, value


class _Rotation(NamedTuple):
    cos: Value
    sin: Value
    positions: Value
    interleaved: bool


class Decoder(NamedTuple):
    attention: Node
    keys: Node
    values: Node
    """The `extend_cache` of each."""
    parts: tuple[Value, Value, Value]
    """The query, the new keys and the new values, before `rotation`."""
    rotation: _Rotation | None


class DecoderFusing(Replay, ABC):
    """The kernel works its positions out for itself, so a subclass must see to it that they are the graph's."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._nodes, self._uses = set(graph.nodes), graph.uses

    @abstractmethod
    def total(self, decoder: Decoder) -> Dim | None:
        """What the kernel is told of the longest sequence, or None if it cannot stand for these nodes."""

    def streams(self, dtype: DataType, features: int) -> bool:
        return True

    def node(self, node: Node) -> tuple[Value, ...]:
        attention = _merged(node) if node in self._nodes else None
        made = attention.made_by(ops.attention) if attention and self._uses[attention] == 1 else None
        if made and _has_plain_options(made):
            with Builder.active().labelled(made.label):
                if result := self.fused(made):
                    self.values[node.output] = ops.reshape(result, node.output.shape)
                    return (self[node.output],)
        return super().node(node)

    def fused(self, node: Node) -> Value | None:
        """The result of an attention, as [batch, position, head * feature]."""
        if not (decoder := _decoder(node)) or (total := self.total(decoder)) is None:
            return None
        _, keys, values, _, rotation = decoder
        batch, heads, _, features = node["query"].shape
        parts = [side_by_side(part) or ops.merge_heads(self[part]) for part in decoder.parts]
        packed = parts[0].made_by(ops.split)
        if packed and list(packed.outputs) == parts and packed["axis"] == 2:
            parts = [packed["input"]]
        query, *others = (self[part] for part in parts)
        result, self.values[keys.output], self.values[values.output] = append_and_attend(
            query,
            self[keys["past"]],
            self[values["past"]],
            last=ops.cast(ops.expand(self[node["key_counts"]] - 1, [batch]), int32),
            total=ops.cast(ops.reshape(ops.size_as(total, int64), [1]), int32),
            key=others[0] if others else None,
            value=others[1] if others else None,
            cos=rotation.cos if rotation else None,
            sin=rotation.sin if rotation else None,
            heads=heads,
            length=keys["length"],
            scale=node["scale"],
            window=node["window"],
            interleaved=bool(rotation and rotation.interleaved),
            streams=self.streams(query.dtype, features),
        )
        return result


def with_grouped_attention(graph: Graph) -> Graph:
    """For a file, which can check nothing as it runs: only what was a GroupQueryAttention becomes one again."""
    if any(node.defines for node in graph.nodes) or not any(node.operator is ops.extend_cache for node in graph.nodes):
        return graph
    return _Restoring(graph).graph(graph, Builder())


class _Restoring(DecoderFusing):
    def total(self, decoder: Decoder) -> Dim | None:
        node, keys, values, _, rotation = decoder
        starts, queries = node["query_offsets"], node["query"].shape[2]
        are_alike = keys["starts"] is starts and values["starts"] is starts and keys["length"] == values["length"]
        if not are_alike or not _is_room_before(starts, node["key_counts"], queries):
            return None
        if rotation and not _counts_from(rotation.positions, starts):
            return None
        # A cache may be a buffer that is longer than any sequence.
        past, length = keys["past"].shape[2], keys["length"]
        without_past = dims.substitute(length, {dims.name_of(past) or "": 0})
        total: Dim = without_past if dims.maximum(without_past, past) == length else length
        return total


def _is_room_before(starts: Value, counts: Value, queries: Dim) -> bool:
    """Whether `starts` is max(counts - queries, 0)."""
    floor = starts.made_by(ops.max)
    difference = floor["a"].made_by(ops.sub) if floor and _is_size(floor["b"], 0) else None
    return bool(difference and difference["a"] is counts and _is_size(difference["b"], queries))


def _is_size(value: Value, size: Dim) -> bool:
    return set(known_dimensions(value) or ()) == {size}


def _counts_from(positions: Value, starts: Value) -> bool:
    """Whether each row of `positions` counts up from its element of `starts`."""
    total = positions.made_by(ops.add)
    column = total["a"].made_by(ops.reshape) if total and total["b"].made_by(ops.iota) else None
    return bool(column and column["input"] is starts and column.output.shape[1:] == (1,))


def _decoder(node: Node) -> Decoder | None:
    keys, values = (node[name].made_by(ops.extend_cache) for name in ("key", "value"))
    if not (keys and values and node["key_counts"] and node["query_offsets"] and node["causal"]) or node["mask"]:
        return None
    _, _, queries, features = node["query"].shape
    if keys["new"].shape[2] != queries or values["past"].shape[2] != keys["past"].shape[2] or features % 8:
        return None
    query, key, rotation = _unrotated(node["query"], keys["new"])
    return Decoder(node, keys, values, (query, key, values["new"]), rotation)


def _has_plain_options(node: Node) -> bool:
    query, key, value = node["query"], node["key"], node["value"]
    is_fixed = not dims.names_in([query.shape[1], key.shape[1], query.shape[3]]) and value.shape[3] == query.shape[3]
    has_extras = node["sinks"] or node["softcap"] or node["replaced"] or node["query_scale"] != 1
    has_scale = node["scale"]  # The kernel takes 0 for its default.
    return bool(query.dtype in SHORT_REALS and is_fixed and has_scale and not has_extras)


def _merged(node: Node) -> Value | None:
    """The [batch, head, position, feature] whose elements `node` puts in the order of their positions."""
    if node.operator is ops.transpose and tuple(node["permutation"]) == ops.HEADS_AND_POSITIONS:
        return node.operands[0]
    return node.operands[0] if node.operator is ops.reshape and 1 in node["input"].shape[1:3] else None


def side_by_side(value: Value) -> Value | None:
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
    if is_by_position and are_tables and is_aligned and positions.dtype is int64:
        return first["input"], second["input"], _Rotation(tables[0], tables[1], positions, first["interleaved"])
    return query, key, None


def lower_grouped(out: OnnxWriter, node: Node, *more_inputs: Tensor, **more_attributes: Any) -> Sequence[str]:
    names = "query", "key", "value", "past_key", "past_value", "last", "total", "cos", "sin"
    return out.ops(
        "GroupQueryAttention",
        3,
        *(node[name] for name in names),
        *more_inputs,
        domain=MICROSOFT,
        num_heads=node["heads"],
        kv_num_heads=node["past_key"].shape[1],
        scale=node["scale"],
        local_window_size=-1 if node["window"] is None else node["window"] + 1,
        do_rotary=int(bool(node["cos"])),
        rotary_interleaved=int(node["interleaved"]),
        **more_attributes,
    )
