"""The standard Attention and RotaryEmbedding, and the parts that Microsoft's variants share with them."""

import math
from collections.abc import Sequence
from typing import Any

from webnn import ops
from webnn.importers import checks
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import widened
from webnn.importers.static import as_tensor
from webnn.ir import Dim, Value
from webnn.ir.types import boolean, float64, int64


def split_heads(input: Value, heads: Dim) -> Value:
    """An input of rank 4 has its heads split already."""
    if input.rank == 4:
        return input
    checks.shape_of(input, 3)
    return ops.split_heads(input, heads)


def appended(past: Value | None, new: Value) -> Value:
    return new if past is None else ops.concat([past, new], 2)


def offsets_after(past_length: Dim, query: Value, key: Value) -> Value | None:
    """The `query_offsets` of queries that follow `past_length` keys, unless that is the default."""
    return None if past_length + query.shape[2] == key.shape[2] else as_tensor([past_length])


def attention_stages(query: Value, key: Value, mask: Value | None, **options: Any) -> list[Value]:
    """The scores that a model may ask for as an output, computed in at least float32."""

    def wide(value: Any) -> Any:
        return widened(value) if isinstance(value, Value) else value

    stages = ops.attention_stages(wide(query), wide(key), wide(mask), **{k: wide(v) for k, v in options.items()})
    return [ops.cast(stage, query.dtype) for stage in stages]


def _hiding(allowed: Value, like: Value) -> Value:
    return ops.select(allowed, like.like(0), like.like(-math.inf))


def _additive_mask(node: OnnxNode, query: Value, keys: Dim) -> Value | None:
    if (mask := node.optional(3)) is None:
        return None
    mask = _hiding(mask, query) if mask.dtype == boolean else ops.cast(mask, query.dtype)
    may_be_short = node.opset >= 24 and mask.rank > 0
    return ops.lengthen(mask, mask.rank - 1, keys, -math.inf) if may_be_short else mask


@converts("Attention", since=23)
def attention(node: OnnxNode) -> Sequence[Value | None]:
    heads, key_heads = (node.attribute(name) if node[0].rank == 3 else 0 for name in ("q_num_heads", "kv_num_heads"))
    if node.has(4) != node.has(5) or (node.has(4) and node.has(6)):
        node.fail("past_key and past_value must come together, and without nonpad_kv_seqlen")
    query, new_key = split_heads(node[0], heads), split_heads(node[1], key_heads)
    presents = appended(node.optional(4), new_key), appended(node.optional(5), split_heads(node[2], key_heads))
    dtype = float64 if node.data_type("softmax_precision", query.dtype) == float64 else query.dtype
    query, key, value = (ops.cast(tensor, dtype) for tensor in (query, *presents))
    queries, keys, counts = query.shape[2], key.shape[2], node.optional(6)
    past_length = keys - new_key.shape[2]
    offsets = counts - as_tensor([queries]) if counts else offsets_after(past_length, query, key)

    mask = _additive_mask(node, query, keys)
    behind, ahead = node.attribute("left_window_size", -1), node.attribute("right_window_size", -1)
    if min(behind, ahead) < -1:
        node.fail("a window size must be -1 or more")
    causal = node.flag("is_causal") or ahead == 0
    if ahead > 0 and not causal:
        positions = ops.along(ops.iota(queries), 2, 4) + ops.along(offsets or as_tensor([past_length]), 0, 4)
        horizon = _hiding(ops.iota(keys) <= positions + ahead, query)
        mask = horizon if mask is None else mask + horizon

    options: dict[str, Any] = {
        "key_counts": counts,
        "query_offsets": offsets if causal or behind >= 0 else None,
        "scale": node.attribute("scale", None),
        "causal": causal,
        "window": behind if behind >= 0 else None,
        "softcap": max(node.attribute("softcap", 0), 0) or None,
    }
    result = ops.cast(ops.attention(query, key, value, mask, **options), node[0].dtype)
    scores = None
    if node.wants(3):
        stages = dict(enumerate(attention_stages(query, key, mask, **options)))
        scores = ops.cast(node.choice("qk_matmul_output_mode", stages, 0), result.dtype)
    return ops.merge_heads(result) if node[0].rank == 3 else result, *presents, scores


def rotated(input: Value, cos: Value, sin: Value, positions: Value | None, interleaved: bool) -> Value:
    """Rotate `input`, which has its heads split. The angles are [batch, position, pair], or tables for `positions`."""

    def for_all_heads(angles: Value) -> Value:
        if positions is not None:
            angles = ops.gather(angles, positions, rule=ops.IndexRule.STRICT)
        return ops.reshape(ops.cast(angles, input.dtype), (angles.shape[0], 1, *angles.shape[1:]))

    return ops.rotary_embedding(input, for_all_heads(cos), for_all_heads(sin), interleaved=interleaved)


def positions_from(first: Value, count: Dim) -> Value:
    """[batch, position]: `count` positions from each element of `first`."""
    return ops.along(ops.cast(first, int64), 0, 2) + ops.iota(count)


@converts("RotaryEmbedding", since=23)
def rotary_embedding(node: OnnxNode) -> Value:
    input = split_heads(node[0], node.attribute("num_heads") if node[0].rank == 3 else 0)
    pairs, width = node[1].shape[-1], node.attribute("rotary_embedding_dim", 0) or input.shape[3]
    node.require(2 * pairs - width, "the caches hold {} angles for {} features", pairs, width)
    result = rotated(input, node[1], node[2], node.optional(3), node.flag("interleaved"))
    return ops.merge_heads(result) if node[0].rank == 3 else result
