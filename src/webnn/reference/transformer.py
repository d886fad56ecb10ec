"""Attention, rotary position embedding, and the key/value cache."""

import numpy as np

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Array
from webnn.reference.registry import implements


@implements(ops.attention)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    key_counts: Array | None,
    query_offsets: Array | None,
    sinks: Array | None,
    scale: float | None,
    causal: bool,
    window: int | None,
    softcap: float | None,
    replacing: float | None,
) -> Array:
    (batch, heads, queries, features), (_, key_heads, keys, _) = query.shape, key.shape
    counts = np.broadcast_to(keys if key_counts is None else np.clip(key_counts, 0, keys), batch)
    offsets = np.broadcast_to(keys - queries if query_offsets is None else query_offsets, batch)
    masks = np.broadcast_to(0.0 if mask is None else mask, (batch, heads, queries, keys))
    result = np.zeros((batch, heads, queries, value.shape[3]))
    for entry, head in np.ndindex(batch, heads):
        valid = entry, head * key_heads // heads, slice(counts[entry])
        scores = query[entry, head] @ key[valid].T * (max(features, 1) ** -0.5 if scale is None else scale)
        if softcap is not None:
            scores = softcap * np.tanh(scores / softcap)
        terms = masks[entry, head, :, : counts[entry]]
        if replacing is not None:
            scores[terms <= replacing] = 0
        scores += terms
        lag = np.subtract.outer(offsets[entry] + np.arange(queries), np.arange(counts[entry]))
        scores[(causal & (lag < 0)) | (lag > (np.inf if window is None else window))] = -np.inf
        scores = np.column_stack([scores, np.full(queries, -np.inf if sinks is None else sinks[head])])
        seeing = ~np.isneginf(scores).all(axis=1)
        powers = np.exp(scores[seeing] - scores[seeing].max(axis=1, keepdims=True))
        result[entry, head, seeing] = powers[:, :-1] @ value[valid] / powers.sum(axis=1, keepdims=True)
    return result


@implements(ops.rotary_embedding)
def rotary_embedding(input: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    pairs = np.arange(cos.shape[-1])
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    result = input.copy()
    result[..., first] = input[..., first] * cos - input[..., second] * sin
    result[..., second] = input[..., first] * sin + input[..., second] * cos
    return result


@implements(ops.extend_cache)
def extend_cache(past: Array, new: Array, starts: Array, length: int) -> Array:
    batch, heads, rows, features = new.shape
    result = np.zeros((batch, heads, length, features), past.dtype)
    for entry, start in enumerate(np.broadcast_to(starts, batch)):
        if rows and not 0 <= start <= length - rows:
            raise OperationError(f"extend_cache: {rows} rows from row {start} are outside [0, {length - 1}]")
        kept = np.clip(start, 0, past.shape[2])
        result[entry, :, :kept] = past[entry, :, :kept]
        result[entry, :, start : start + rows] = new[entry]
    return result
