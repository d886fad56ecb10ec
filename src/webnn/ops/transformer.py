"""Attention, rotary position embedding, and the key/value cache."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from webnn.ir import Checker, Dim, Operand, TensorType, Value, dims, operator, ranks, same_as
from webnn.ir.types import ANY, FLOATS, float32, int64
from webnn.ops import elementwise
from webnn.ops.axiswise import along, lengthen, with_size
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, exp, select, sqrt, tanh
from webnn.ops.indexing import IndexRule, scatter_nd
from webnn.ops.movement import concat, expand, reshape, slice_axis, transpose
from webnn.ops.reduction import reduce_max, reduce_sum
from webnn.ops.sizes import iota, size_as

_PER_BATCH = Operand(frozenset({int64}), ranks(1, 1))
HEADS_AND_POSITIONS = (0, 2, 1, 3)
"""The permutation that exchanges them."""

Softmax = Literal["blind_zeros", "plain", "guarded"]
"""What becomes of a row of weights that a softmax leaves undefined.

With "blind_zeros", a query whose scores are all minus infinity gives zeros. With "plain" its weights are NaN, like
those of a row that holds a NaN or plus infinity. With "guarded", every NaN weight becomes 0.
"""


@operator(
    query=Operand(FLOATS, ranks(4, 4)),
    key=same_as("query", ranks(4, 4)),
    value=same_as("query", ranks(4, 4)),
    mask=same_as("query", ranks(0, 4)),
    key_counts=_PER_BATCH,
    query_offsets=_PER_BATCH,
    sinks=same_as("query", ranks(1, 1)),
    replaced=same_as("query", ranks(0, 4)),
    internal=["replaced", "query_scale", "softmax"],
)
def attention(
    check: Checker,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    key_counts: Value | None = None,
    query_offsets: Value | None = None,
    sinks: Value | None = None,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    # The rest serve spelled-out attention, whose NaNs and infinities they keep where they were.
    replaced: Value | None = None,  # Where this is not 0, `mask` takes the place of the score.
    query_scale: float = 1.0,  # Applies before the product, which might overflow without it.
    softmax: Softmax = "blind_zeros",
) -> TensorType:
    """Compute softmax(scale * query @ key^T + mask) @ value, on tensors of [batch, head, position, feature].

    With fewer key heads than query heads, each serves a run of neighbouring query heads. `scale` is 1 / sqrt(features)
    by default. `softcap` turns a score s into softcap * tanh(s / softcap) before `mask` is added. `sinks` holds one
    more score for each head, which joins the softmax but has no value.

    Query i stands at the key position p = query_offsets[batch] + i; by default, the last query stands at the last key.
    It sees the key j only if j <= p (when `causal`), j >= p - `window`, and j < key_counts[batch]. The keys and values
    that it does not see may hold anything. `key_counts` and `query_offsets` broadcast to [batch].

    A query that sees no key, or only scores of minus infinity, gives zeros.
    """
    batch, heads, queries, features = query.shape
    _, key_heads, keys, _ = check.same_shape(key.shape, (batch, *key.shape[1:3], features), "key")
    check.same_shape(value.shape, (batch, key_heads, keys, value.shape[3]), "value")
    check.multiple(heads, key_heads, "{} query heads do not divide among {} key heads")
    check.that(replaced is None or mask is not None, "scores cannot be replaced without a mask")
    sees_all = key_counts is None and window is None and not causal
    check.that(softmax == "blind_zeros" or (sees_all and sinks is None), f"a {softmax} softmax takes only a mask")
    scores = batch, heads, queries, keys
    for operand, shape in (mask, scores), (replaced, scores), (key_counts, [batch]), (query_offsets, [batch]):
        if operand is not None:
            check.broadcasts_to(operand.shape, shape)
    if sinks is not None:
        check.same_shape(sinks.shape, [heads], "sinks")
    check.that(window is None or window >= 0, f"window is {window}, but must not be negative")
    check.that(softcap is None or softcap > 0, f"softcap is {softcap}, but must be positive")
    if scale is None and isinstance(features, int):
        check.settle(scale=1 / math.sqrt(max(features, 1)))
    return TensorType(query.dtype, (batch, heads, queries, value.shape[3]))


def split_heads(input: Value, heads: Dim) -> Value:
    """[batch, position, head * feature] as [batch, head, position, feature]."""
    batch, positions, width = input.shape
    by_position = reshape(input, (batch, positions, heads, dims.floordiv(width, heads)))
    return transpose(by_position, permutation=HEADS_AND_POSITIONS)


def merge_heads(input: Value) -> Value:
    batch, heads, positions, features = input.shape
    return reshape(transpose(input, permutation=HEADS_AND_POSITIONS), (batch, positions, heads * features))


class AttentionStages(NamedTuple):
    """What `attention` computes on the way, each as [batch, head, query, key]."""

    scaled: Value
    capped: Value
    masked: Value
    weights: Value


def grouped_matmul(a: Value, b: Value) -> Value:
    """The heads of `a` that share a head of `b` become rows of one matrix, so that `b` is not repeated."""
    batch, heads, rows, inner = a.shape
    sharing = 0 if heads == 0 else heads // b.shape[1]
    stacked = reshape(a, (batch, b.shape[1], sharing * rows, inner))
    return reshape(stacked @ b, (batch, heads, rows, b.shape[3]))


def _in_view(query: Value, key: Value, query_offsets: Value | None, causal: bool, window: int | None) -> Value | None:
    """Which keys each query sees from its position, or None if it sees them all."""
    if not causal and window is None:
        return None
    queries, keys = query.shape[2], key.shape[2]
    offsets = size_as(keys - queries, int64) if query_offsets is None else along(query_offsets, 0, 4)
    here, there = along(iota(queries), 2, 4) + offsets, iota(keys)
    if window is None:
        return there <= here
    return (there >= here - window) & (there <= here) if causal else there >= here - window


def attention_stages(
    query: Value,
    key: Value,
    mask: Value | None = None,
    *,
    key_counts: Value | None = None,
    query_offsets: Value | None = None,
    sinks: Value | None = None,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    replaced: Value | None = None,
    query_scale: float = 1.0,
    softmax: Softmax = "blind_zeros",
) -> AttentionStages:
    features = dims.maximum(query.shape[3], 1)
    if query_scale != 1:
        query = query * query_scale
    scaled = grouped_matmul(query, transpose(key, permutation=(0, 1, 3, 2)))
    scaled = scaled / sqrt(size_as(features, query.dtype)) if scale is None else scaled * scale
    capped = scaled if softcap is None else tanh(scaled / softcap) * softcap

    masked = capped if mask is None else capped + mask
    if mask is not None and replaced is not None:
        masked = select(replaced.equals(0), masked, mask)
    hidden = query.like(-math.inf)
    if in_view := _in_view(query, key, query_offsets, causal, window):
        masked = select(in_view, masked, hidden)
    if key_counts is not None:
        masked = select(iota(key.shape[2]) < along(key_counts, 0, 4), masked, hidden)

    peak = reduce_max(masked, axes=[3], keep_dimensions=True)
    if sinks is not None:
        peak = elementwise.max(peak, along(sinks, 1, 4))
    is_blind = peak.equals(hidden)
    shift = select(is_blind, peak.like(0), peak)
    powers = exp(masked - shift)
    total = reduce_sum(powers, axes=[3], keep_dimensions=True)
    if sinks is not None:
        total = total + exp(along(sinks, 1, 4) - shift)
    weights = powers / (total if softmax == "plain" else select(is_blind, total.like(1), total))
    if softmax == "guarded":
        weights = select(weights.equals(weights), weights, weights.like(0))
    return AttentionStages(scaled, capped, masked, weights)


def weigh_in_view(weights: Value, value: Value, in_view: Value) -> Value:
    """A weight of 0 does not silence a NaN or an infinity, so those are left out of the product, and counted."""
    zero, infinity = value.like(0), value.like(math.inf)
    is_finite = elementwise.abs(value) < infinity
    signs = cast(value.equals(infinity), value.dtype) - cast(value.equals(-math.inf), value.dtype)
    seen = grouped_matmul(expand(cast(in_view, value.dtype), weights.shape), select(is_finite, zero, value.like(1)))
    balance = grouped_matmul(cast(weights > 0, value.dtype), signs)
    # Only infinities of one sign, each with some weight, add up to an infinity.
    spoiled = select(elementwise.abs(balance).equals(seen), balance * infinity, value.like(math.nan))
    return select(seen > 0, spoiled, grouped_matmul(weights, select(is_finite, value, zero)))


@decomposes(attention, compute_in=float32)
def weigh_values(
    value: Value,
    key_counts: Value | None,
    weigh: Callable[[Value, Value, Value], Value] = weigh_in_view,
    **arguments: Any,
) -> Value:
    weights = attention_stages(key_counts=key_counts, **arguments).weights
    if key_counts is not None:  # A weight of 0 would not silence a NaN.
        value = select(along(iota(value.shape[2]), 2, 4) < along(key_counts, 0, 4), value, value.like(0))
    in_view = _in_view(*(arguments[name] for name in ("query", "key", "query_offsets", "causal", "window")))
    if in_view is None:
        result = grouped_matmul(weights, value)
    elif weights.shape[2] == 1:
        result = grouped_matmul(weights, select(transpose(in_view, permutation=(0, 1, 3, 2)), value, value.like(0)))
    else:
        result = weigh(weights, value, in_view)
    if arguments["softmax"] != "blind_zeros" or arguments["sinks"] is not None:
        return result
    return select(reduce_sum(weights, axes=[3], keep_dimensions=True).equals(0), result.like(0), result)


@operator(input=Operand(FLOATS, ranks(1)), cos=same_as("input", ranks(1)), sin=same_as("input", ranks(1)))
def rotary_embedding(check: Checker, input: Value, cos: Value, sin: Value, *, interleaved: bool = False) -> TensorType:
    """Rotate pairs of features on the last axis: (x, y) becomes (x cos - y sin, x sin + y cos).

    `cos` and `sin` hold n angles on their last axis, and their other axes broadcast to those of `input`. Pair i is the
    features (i, n + i), or (2i, 2i + 1) if `interleaved`. Features from 2n on pass unchanged.
    """
    check.same_shape(sin.shape, cos.shape, "sin")
    check.broadcasts_to(cos.shape[:-1], input.shape[:-1])
    check.at_most(2 * cos.shape[-1], input.shape[-1], "the angles rotate {} features, but there are only {}")
    return input.type


@decomposes(rotary_embedding, compute_in=float32)
def _rotate_pairs(input: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    *leading, features = input.shape
    last, pairs = input.rank - 1, cos.shape[-1]
    if interleaved:
        paired = reshape(slice_axis(input, last, 0, 2 * pairs), (*leading, pairs, 2))
        x, y = (reshape(slice_axis(paired, last + 1, member, 1), (*leading, pairs)) for member in (0, 1))
    else:
        x, y = slice_axis(input, last, 0, pairs), slice_axis(input, last, pairs, pairs)
    parts = [x * cos - y * sin, x * sin + y * cos]
    if interleaved:
        paired = concat([reshape(part, (*leading, pairs, 1)) for part in parts], last + 1)
        parts = [reshape(paired, (*leading, 2 * pairs))]
    if features != 2 * pairs:
        parts.append(slice_axis(input, last, 2 * pairs, features - 2 * pairs))
    return concat(parts, last)


@operator(past=Operand(ANY, ranks(4, 4)), new=same_as("past", ranks(4, 4)), starts=_PER_BATCH)
def extend_cache(check: Checker, past: Value, new: Value, starts: Value, *, length: Dim) -> TensorType:
    """A concatenation on axis 2 at a point that differs between batch entries, as right-padded caches need.

    Entry b of the result holds the first starts[b] rows of `past`, then the rows of `new`, then zeros up to `length`.
    When every start is the length of `past` and no room is left, this is `concat([past, new], 2)`. A start that puts
    a new row outside [0, length - 1] is an OperationError.
    """
    shape = check.same_shape(past.shape, with_size(new.shape, 2, past.shape[2]), "past")
    check.broadcasts_to(starts.shape, shape[:1])
    check.at_most(past.shape[2], length, "the past has {} rows, but the cache holds only {}")
    return TensorType(past.dtype, with_size(shape, 2, length))


@decomposes(extend_cache)
def _scatter_new_rows(past: Value, new: Value, starts: Value, length: Dim) -> Value:
    batch, heads, rows, _ = new.shape
    past = reshape(past, with_size(new.shape, 2, past.shape[2]))  # A file may leave the size of its heads open.
    starts = along(starts, 0, 4)
    kept = select(along(iota(length), 2, 4) < starts, lengthen(past, 2, length), past.like(0))
    places = along(iota(batch), 0, 4), along(iota(heads), 1, 4), along(iota(rows), 2, 4) + starts
    indices = concat([expand(place, (batch, heads, rows, 1)) for place in places], 3)
    return scatter_nd(kept, indices, new, rule=IndexRule.STRICT)
