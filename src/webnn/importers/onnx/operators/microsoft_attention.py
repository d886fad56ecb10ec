"""The attention family of ONNX Runtime's `com.microsoft` domain."""

from collections.abc import Sequence
from typing import Any

from webnn import ops
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.operators.attention import (
    appended,
    attention_stages,
    offsets_after,
    positions_from,
    rotated,
    split_heads,
)
from webnn.importers.onnx.operators.quantized import integer_product
from webnn.importers.onnx.registry import MICROSOFT, converts
from webnn.importers.static import as_scalar, as_tensor
from webnn.ir import Dim, Value, dims
from webnn.ir.types import int64


def _unstacked(input: Value, axis: int, count: int) -> list[Value]:
    return [ops.reshape(part, ops.with_size(input.shape, axis)) for part in ops.split(input, [1] * count, axis=axis)]


def _visible_keys(node: OnnxNode, mask: Value, batch: Dim, keys: Dim) -> Value:
    """A padding mask in any of its forms, as booleans that broadcast to [batch, head, query, key]."""
    if mask.rank in (2, 3):
        return ops.reshape(mask > 0, (mask.shape[0], 1, mask.shape[1] if mask.rank == 3 else 1, mask.shape[-1]))
    if mask.rank != 1:
        node.refuse(f"a mask of rank {mask.rank}")
    count, mask = mask.shape[0], ops.cast(mask, int64)
    visible = ops.iota(keys) < ops.along(ops.slice_axis(mask, 0, 0, batch), 0, 4)
    if count == batch:
        return visible
    # Starts follow the ends only in a mask of twice the batch; the longer form adds running totals that say no more.
    node.require((count - batch) * (count - 2 * batch) * (count - 3 * batch - 2), "the mask has {} entries", count)
    starts = ops.along(ops.slice_axis(mask, 0, count - batch, batch), 0, 4)
    return visible & (ops.iota(keys) >= ops.select(as_scalar(count).equals(as_scalar(2 * batch)), starts, mask.like(0)))


def _attend(
    node: OnnxNode,
    projections: Sequence[Value],
    pasts: Sequence[Value | None],
    past_length: Value | None,
    padding_mask: Value | None,
    bias: Value | None,
) -> Sequence[Value | None]:
    """Gives the result, both caches, and the scores if wanted. With `past_length`, the caches are buffers to fill."""
    query, *news = (split_heads(projection, node.attribute("num_heads")) for projection in projections)
    options: dict[str, Any] = {"scale": node.attribute("scale", 0) or None, "causal": node.flag("unidirectional")}
    queries, new_keys = query.shape[2], news[0].shape[2]
    if past_length and pasts[0] and pasts[1]:
        starts = ops.reshape(ops.cast(past_length, int64), [1])
        key, value = (ops.extend_cache(p, n, starts, length=p.shape[2]) for p, n in zip((pasts[0], pasts[1]), news))
        options |= {
            "query_offsets": starts,
            "key_counts": starts + as_tensor([new_keys]),
        }
        padding_mask, bias = (
            ops.lengthen(mask, mask.rank - 1, key.shape[2]) if mask and mask.rank > 1 else mask
            for mask in (padding_mask, bias)
        )
    else:
        key, value = map(appended, pasts, news)
        if options["causal"]:
            options["query_offsets"] = offsets_after(key.shape[2] - new_keys, query, key)
    if options["causal"] and queries != new_keys:
        # In ONNX Runtime the last query sees every key, however many new keys come with it.
        offsets, rows = options.pop("query_offsets"), ops.along(ops.iota(queries), 2, 4)
        offsets = as_scalar(key.shape[2] - queries) if offsets is None else ops.along(offsets, 0, 4)
        seen = (ops.iota(key.shape[2]) <= rows + offsets) | rows.equals(as_scalar(queries - 1))
        hiding = ops.select(seen, query.like(0), query.like(float("-inf")))
        bias, options["causal"] = hiding if bias is None else bias + hiding, False
    if padding_mask:
        visible = _visible_keys(node, padding_mask, query.shape[0], key.shape[2])
        penalty = ops.select(visible, query.like(0), query.like(node.attribute("mask_filter_value", -10000.0)))
        bias = penalty if bias is None else bias + penalty
    scores = attention_stages(query, key, bias, **options)[2] if node.wants(3) else None
    return ops.merge_heads(ops.attention(query, key, value, bias, **options)), key, value, scores


def _self_attend(node: OnnxNode, projected: Value, past: Value | None, *rest: Value | None) -> Sequence[Value | None]:
    if node.flag("do_rotary"):
        node.refuse("do_rotary")
    projections = ops.split(projected, node.attribute("qkv_hidden_sizes", None) or 3, axis=2)
    result, *caches, _ = _attend(node, projections, _unstacked(past, 0, 2) if past else (None, None), *rest)
    if not node.wants(1):
        return [result]
    return result, ops.concat([ops.reshape(cache, (1, *cache.shape)) for cache in caches if cache], 0)


@converts("Attention", domain=MICROSOFT)
def attention(node: OnnxNode) -> Sequence[Value | None]:
    projected = node[0] @ node[1] + node[2] if node.has(2) else node[0] @ node[1]
    past_length = node.optional(6) if node.flag("past_present_share_buffer") else None
    return _self_attend(node, projected, node.optional(4), past_length, node.optional(3), node.optional(5))


@converts("QAttention", domain=MICROSOFT)
def quantized_attention(node: OnnxNode) -> Sequence[Value | None]:
    if node.flag("past_present_share_buffer"):
        node.refuse("past_present_share_buffer")
    product = integer_product(node[0], node[1], node.optional(6), node.optional(7), (node[3], node[4]))
    return _self_attend(
        node, ops.cast(product, node[2].dtype) + node[2], node.optional(8), None, node.optional(5), None
    )


@converts("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(node: OnnxNode) -> Sequence[Value | None]:
    if node.has(9):
        node.refuse("cache_indirection")
    projections: list[Value] = []
    for given in filter(None, map(node.optional, range(3))):
        if given.rank == 5:  # [batch, position, head, which projection, feature]
            batch, positions, heads, count, features = given.shape
            parts = _unstacked(given, 3, node.fixed(count))
            projections += [ops.reshape(part, (batch, positions, heads * features)) for part in parts]
        else:
            projections.append(given)
    if len(projections) != 3:
        node.fail("the inputs do not hold exactly a query, a key and a value")
    if bias := node.optional(3):
        width = projections[0].shape[2]
        biases = ops.split(bias, [width, width, bias.shape[0] - 2 * width])
        # Keys and values that come with their heads split are a cache, which has its bias already.
        projections = [part + its_bias if part.rank == 3 else part for part, its_bias in zip(projections, biases)]
    pasts = node.optional(6), node.optional(7)
    return _attend(node, projections, pasts, node.optional(8), node.optional(4), node.optional(5))


def _grouped_projections(node: OnnxNode) -> tuple[Value, Value, Value]:
    heads, key_heads = node.attribute("num_heads"), node.attribute("kv_num_heads")
    counts = heads, key_heads, key_heads
    if node.has(1):
        parts: Sequence[Value] = node[0], node[1], node[2]
    else:
        parts = ops.split(node[0], [count * (node[0].shape[2] // sum(counts)) for count in counts], axis=2)
    query, key, value = map(split_heads, parts, counts)
    if node.has(14):
        epsilon = node.attribute("qk_norm_epsilon", 1e-6)
        query = ops.rms_normalization(query, scale=node[14], epsilon=node.attribute("q_norm_epsilon", epsilon))
        key = ops.rms_normalization(key, scale=node[15], epsilon=node.attribute("k_norm_epsilon", epsilon))
    return query, key, value


def _rotary_positions(node: OnnxNode, offsets: Value, queries: Dim, total: Dim) -> Value:
    if (given := node.optional(9)) is None:
        return positions_from(offsets, queries)
    given = ops.slice_axis(given, 1, 0, queries)
    is_first_prompt = as_scalar(queries).equals(as_scalar(total))
    return ops.select(is_first_prompt, positions_from(ops.slice(given, [0, 0], [1, 1]), queries), given)


@converts("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(node: OnnxNode) -> Sequence[Value | None]:
    if {node.attribute(name, "NONE") for name in ("k_quant_type", "v_quant_type")} != {"NONE"}:
        node.refuse("a quantised key/value cache")
    query, key, value = _grouped_projections(node)
    batch, heads, queries, _ = query.shape
    counts, total = ops.reshape(ops.cast(node[5], int64), [batch]) + 1, node.dimension(6)

    def earlier(new: Dim) -> Value:
        """How many cached tokens precede the new ones. A first prompt may be padded on the right."""
        real = ops.cast(node[16], int64) if node.has(16) else as_scalar(new)
        return ops.max(counts - real, counts.like(0))

    offsets = earlier(queries)
    if node.flag("do_rotary"):
        angles = node[7], node[8], _rotary_positions(node, offsets, queries, total), node.flag("rotary_interleaved")
        query, key = rotated(query, *angles), key if key.shape[2] == 0 else rotated(key, *angles)
    bias, span, evicted = node.optional(10), node.attribute("local_window_size", -1), None
    if node.has(3):
        starts, length = earlier(key.shape[2]), dims.maximum(total, node[3].shape[2])
        if node.flag("sliding_window_cache"):  # From here on, positions count from the cache's first row.
            gone, length = _evicted(node, starts), node[3].shape[2] + key.shape[2]
            evicted = _evicted(node, counts) - gone
            starts, offsets, counts = starts - gone, offsets - gone, counts - gone
        key = ops.extend_cache(node[3], key, starts, length=length)
        value = ops.extend_cache(node[4], value, starts, length=length)

    if bias:
        bias = ops.lengthen(ops.slice_axis(bias, 3, 0, total), 3, key.shape[2])
    options: dict[str, Any] = {
        "key_counts": counts,
        "query_offsets": offsets,
        "sinks": node.optional(11)
        or (ops.expand(query.like(0), [heads]) if node.attribute("smooth_softmax", 0) == 1 else None),
        "scale": node.attribute("scale", 0) or None,
        "causal": node.flag("causal", True),
        "window": span - 1 if span > 0 else None,  # The span counts the query's own token.
        "softcap": max(node.attribute("softcap", 0), 0) or None,
    }
    scores = None
    if node.wants(3):
        *_, masked, weights = attention_stages(query, key, bias, **options)
        before_softmax = ops.select(masked.equals(float("-inf")), masked.like(0), masked)
        scores = ops.slice_axis(node.choice("qk_output", {1: before_softmax, 2: weights}), 3, 0, total)
    result = ops.merge_heads(ops.attention(query, key, value, bias, **options))
    if evicted:
        rows = ops.along(evicted, 0, 4) + ops.along(ops.iota(node[3].shape[2]), 2, 4)
        rows = ops.between(rows, 0, as_scalar(key.shape[2] - 1))
        key, value = (
            ops.gather_elements(cache, ops.expand(rows, past.shape), axis=2, rule=ops.IndexRule.VALID)
            for cache, past in ((key, node[3]), (value, node[4]))
        )
    return result, key, value, scores


def _evicted(node: OnnxNode, tokens: Value) -> Value:
    """How many of `tokens` have left a sliding cache. When it overflows, it keeps only the window."""
    capacity, span = node[3].shape[2], node.attribute("local_window_size")
    if node.has(10) or node.wants(3):
        node.refuse("a bias or an output of scores beside sliding_window_cache")
    if span <= 0:
        node.fail("sliding_window_cache needs a positive local_window_size")
    node.require(dims.maximum(span - capacity, 0), f"a sliding cache has {{}} rows, but needs {span}", capacity)
    at_once = as_scalar(capacity - span + 1)
    return ops.max(tokens - span, tokens.like(0)) / at_once * at_once


@converts("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(node: OnnxNode) -> Value:
    if node.flag("is_packed_batching"):
        node.refuse("is_packed_batching")
    positions, cos, sin = node[1], node[2], node[3]
    input = split_heads(node[0], node.attribute("num_heads", 0) or node[0].shape[-1] // (2 * cos.shape[1]))
    if width := node.attribute("rotary_embedding_dim", 0):
        cos, sin = (ops.slice_axis(table, 1, 0, width // 2) for table in (cos, sin))
    if positions.rank < 2:
        positions = positions_from(positions, input.shape[2])
    result = rotated(input, cos, sin, positions, node.flag("interleaved"))
    return ops.merge_heads(result) if node[0].rank == 3 else result
