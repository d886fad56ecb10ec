"""Attention, rotary position embedding, and the key/value cache."""

import numpy as np

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Array
from webnn.reference.registry import implements


@implements(ops.attention, widen=False)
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
    replaced: Array | None,
    query_scale: float,
    softmax: str,
) -> Array:
    (batch, heads, queries, features), (_, key_heads, keys, _) = query.shape, key.shape
    score_type = np.float64 if query.dtype == np.float64 else np.float32
    query, key, value = (operand.astype(np.float64) for operand in (query, key, value))

    def rounded(scores: Array) -> Array:
        """Rounding is part of the meaning here: a very low mask absorbs a score, and a product may overflow."""
        return scores.astype(score_type).astype(np.float64)

    counts = np.broadcast_to(keys if key_counts is None else np.clip(key_counts, 0, keys), batch)
    offsets = np.broadcast_to(keys - queries if query_offsets is None else query_offsets, batch)
    masks = np.broadcast_to(0.0 if mask is None else mask.astype(np.float64), (batch, heads, queries, keys))
    replacements = np.broadcast_to(False if replaced is None else replaced != 0, masks.shape)
    result = np.zeros((batch, heads, queries, value.shape[3]))
    for entry, head in np.ndindex(batch, heads):
        valid = entry, head * key_heads // heads, slice(counts[entry])
        products = rounded((query[entry, head] * query_scale) @ key[valid].T)
        scores = products * (max(features, 1) ** -0.5 if scale is None else scale)
        if softcap is not None:
            scores = softcap * np.tanh(scores / softcap)
        scores[replacements[entry, head, :, : counts[entry]]] = 0
        scores = rounded(scores + masks[entry, head, :, : counts[entry]])
        lag = np.subtract.outer(offsets[entry] + np.arange(queries), np.arange(counts[entry]))
        unseen = (causal & (lag < 0)) | (lag > (np.inf if window is None else window))
        scores[unseen] = -np.inf
        scores = np.column_stack([scores, np.full(queries, -np.inf if sinks is None else float(sinks[head]))])
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights = powers[:, :-1] / powers.sum(axis=1, keepdims=True)
        if softmax == "guarded":
            weights[np.isnan(weights)] = 0
        result[entry, head] = _weighted_values(weights, value[valid], ~unseen)
        if softmax == "blind_zeros":
            result[entry, head, np.isneginf(scores).all(axis=1)] = 0
    return result


def _weighted_values(weights: Array, values: Array, seen: Array) -> Array:
    if np.isfinite(values).all():
        return np.asarray(weights @ values)
    rows = [row[keys] @ values[keys] for row, keys in zip(weights, seen)]
    return np.reshape(rows, (len(weights), values.shape[1]))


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
