"""Masks, NaN and infinities on the HTP, whose float16 arithmetic makes every large number alike.

What needs float32 is spelled as a comparison with a number beyond float16, and `on_host` keeps that from the HTP.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from webnn import ops
from webnn.backends.readers import is_light, sources
from webnn.ir import Builder, Constant, Graph, Input, Node, Output, Replay, Value, checkpoint, copy, rewrite
from webnn.ir.types import float16, float32
from webnn.passes.folding import FOLDING
from webnn.passes.placement import HOST, Placement

_LARGEST = float(np.finfo(np.float16).max)
_HIDDEN = -30000.0
"""A mask that no score overcomes, and that does not overflow when one is added."""
_HARMLESS = 16
"""Adding a number up to this size costs a score about as much as its own rounding."""
_ABSORBING = {float32: -(2.0**27), float16: -(2.0**14)}
"""Adding a mask below this rounds ordinary scores away."""


def with_shifted_masks(graph: Graph) -> Graph:
    """Raises each row of a softmax's mask until its peak is 0, so that a row masked throughout keeps its meaning."""
    if not any(map(_is_shiftable, graph.walk())):
        return graph
    return rewrite(checkpoint(_Shifting().graph(graph, Builder()), "masks"), FOLDING, "masks")


def _is_shiftable(node: Node) -> bool:
    if node.operator not in (ops.softmax, ops.log_softmax, ops.attention) or node.output.dtype not in _ABSORBING:
        return False
    return not node.dimension_names() and all(value.type.size != 0 for value in node.operands)  # Or else it moves.


class _Shifting(Replay):
    def node(self, node: Node) -> tuple[Value, ...]:
        results = super().node(node)
        if not _is_shiftable(node):
            return results
        (plain,) = results
        assert isinstance(plain, Output)
        with Builder.active().labelled(node.label):
            self.values[node.output] = (_attention if node.operator is ops.attention else _softmax)(plain.node)
        return (self[node.output],)


class _Masked(NamedTuple):
    scores: Value
    is_blind: Value
    """For each row, whether its mask is minus infinity throughout."""


def _masked(scores: Value, mask: Value, axis: int, absorbing: float) -> _Masked:
    mask = ops.cast(ops.reshape(mask, [*[1] * (scores.rank - mask.rank), *mask.shape]), float32)
    peak = ops.reduce_max(mask, axes=[axis], keep_dimensions=True)
    is_blind = peak.equals(-math.inf)
    shifted = mask - ops.select(is_blind, peak.like(0), peak)
    bounded = ops.select(shifted < -2 * _LARGEST, mask.like(_HIDDEN), shifted)
    kept = ops.select(peak <= absorbing, scores.like(0), scores)
    return _Masked(kept + ops.cast(bounded, scores.dtype), is_blind)


def _terms(value: Value) -> list[Value]:
    """What adds up to `value`. A choice between a score and a constant counts as a sum."""
    if total := value.made_by(ops.add):
        return [term for operand in total.operands for term in _terms(operand)]
    if choice := value.made_by(ops.select, ops.where):
        for fill, score in ("true_value", "false_value"), ("false_value", "true_value"):
            if isinstance(choice[fill], Constant) and not isinstance(choice[score], Constant):
                zero = value.like(0)
                kept = [copy(choice, **{fill: zero, score: term})[0] for term in _terms(choice[score])]
                return [*kept, copy(choice, **{score: zero})[0]]
    return [value]


def _is_mask(term: Value) -> bool:
    """Whether the host can work a term out cheaply, and it may be large."""
    origins = sources([term])
    if any(isinstance(value, Output) and not is_light(value.node) for value in origins):
        return False
    return not isinstance(term, Constant) or bool((np.abs(term.array) > _HARMLESS).any())


def _may_be_infinite(mask: Value) -> bool:
    return any(
        isinstance(value, Input)
        or value.made_by(ops.log)
        or (isinstance(value, Constant) and np.isinf(value.array).any())
        for value in sources([mask])
    )


def _softmax(node: Node) -> Value:
    input: Value = node["input"]
    terms = _terms(input)
    masks = list(filter(_is_mask, terms))
    if len(terms) == 1 or not masks:
        return node.output
    scores = functools.reduce(ops.add, [term for term in terms if term not in masks], input.like(0))
    mask = functools.reduce(ops.add, masks)
    masked = _masked(ops.expand(scores, input.shape), mask, node["axis"], _ABSORBING[input.dtype])
    (result,) = copy(node, input=masked.scores)
    return ops.select(masked.is_blind, input.like(math.nan), result) if _may_be_infinite(mask) else result


def _attention(node: Node) -> Value:
    query, key, value, sinks = node["query"], node["key"], node["value"], node["sinks"]
    (batch, heads, queries, _), (_, key_heads, keys, _) = query.shape, key.shape
    scaling = {name: node[name] for name in ("scale", "query_scale", "softcap")}
    scores = ops.attention_stages(query, key, **scaling).capped
    if node["replaced"] is not None:
        scores = ops.select(node["replaced"].equals(0), scores, scores.like(0))
    # The whole mask is what becomes of scores of 0.
    hiding = {name: node[name] for name in ("key_counts", "query_offsets", "causal", "window")}
    no_query, no_key = (ops.expand(query.like(0), [1, 1, count, 1]) for count in (queries, keys))
    is_open = node["mask"] is None and not node["causal"] and node["window"] is None and node["key_counts"] is None
    mask = query.like(0) if is_open else ops.attention_stages(no_query, no_key, node["mask"], scale=1, **hiding).masked
    if sinks is not None:
        rows = [batch, heads, queries]
        mask = ops.concat([ops.expand(mask, [*rows, keys]), ops.expand(ops.along(sinks, 1, 4), [*rows, 1])], 3)
        scores = ops.pad(scores, [0, 0, 0, 0], [0, 0, 0, 1])
    masked = _masked(scores, mask, 3, _ABSORBING[float32])
    weights = ops.slice_axis(ops.softmax(masked.scores, 3), 3, 0, keys)
    if node["key_counts"] is not None:
        value = ops.select(ops.along(ops.iota(keys), 2, 4) < ops.along(node["key_counts"], 0, 4), value, value.like(0))
    stacked = ops.reshape(weights, [batch, key_heads, heads // key_heads * queries, keys])
    result = ops.reshape(stacked @ value, node.output.shape)
    if node["softmax"] != "plain":
        return ops.select(masked.is_blind, query.like(0), result)
    return ops.select(masked.is_blind, query.like(math.nan), result) if _may_be_infinite(mask) else result


def _truncates(node: Node) -> bool:
    is_cast = node.operator is ops.cast and node["input"].dtype.is_float and node.output.dtype.is_integer
    return is_cast or node.operator in (ops.floor, ops.ceil)


def on_host(graph: Graph) -> dict[Node, Placement]:
    """The nodes that make or test for numbers beyond float16 or prepare what is tested, and truncated quotients."""
    placements: dict[Node, Placement] = {}
    for node in graph.nodes:
        constants = [v.array for v in node.operands if isinstance(v, Constant) and v.dtype.is_float]
        if node.operator is ops.select and any(np.isnan(array).any() for array in constants):
            placements.setdefault(node, Placement.of(node, HOST, "the HTP has no NaN to give"))
        if _truncates(node) and (quotient := node["input"].made_by(ops.div)):
            reason = "the HTP's quotients may fall just short of a whole number"
            placements |= {each: Placement.of(each, HOST, reason, moved=True) for each in (node, quotient)}
        if node.operator is not ops.compare or not node["a"].dtype.is_float:
            continue
        feeding = [value.node for value in sources(node.operands) if isinstance(value, Output)]
        if node["a"] is node["b"] or any(not (array <= _LARGEST).all() for array in constants):
            reason = "the HTP has no NaN and no infinity, and a test looks for them"
            placements |= {each: Placement.of(each, HOST, reason, moved=True) for each in (node, *feeding)}
        elif any((array < -_LARGEST).any() for array in constants):
            for each in (node, *filter(is_light, feeding)):
                placements.setdefault(each, Placement.of(each, HOST, "masks are prepared before float16 can blur them"))
    return placements
