"""Recognises attention: a product of queries and keys, any scaling and masking, a softmax, and a product with values.

Results differ afterwards only where a score is NaN or infinite before masking, in the ways that docs/limits.md lists.
"""

import math
from dataclasses import dataclass, replace

from webnn import ops
from webnn.ir import Builder, Declined, Dim, Node, Shape, Value, dims, rule
from webnn.ir.patterns import Capture, Match, call, scalar_of

_ABSORBING = -1e30
"""Adding a score to a number this low leaves it unchanged, so one mask can both add and select."""
_MAX_STEPS = 8

_WEIGHTS = Capture("weights")
_IS_NAN = call(ops.compare, _WEIGHTS, _WEIGHTS, relation="!=") | call(ops.cast, call(ops.is_nan, _WEIGHTS))
_GUARDED = call(ops.select, _IS_NAN, 0, _WEIGHTS) | call(ops.where, call(ops.is_nan, _WEIGHTS), 0, _WEIGHTS)


@dataclass(frozen=True)
class _Scores:
    """scale * query @ key^T + mask. `query` and `key` have the same leading sizes, to which `mask` broadcasts."""

    query: Value
    key: Value
    scale: float
    mask: Value | None = None
    replacing: float | None = None
    """Entries of `mask` up to this were selected in place of a score."""
    is_added: bool = False

    def masked(self, mask: Value, shape: Shape, replacing: float | None, is_added: bool) -> "_Scores | None":
        if is_added and replacing is not None and replacing > _ABSORBING:
            return None
        query = ops.expand(self.query, (*shape[:-1], self.query.shape[-1]))
        return _Scores(query, _spread(self.key, shape[:-2]), self.scale, mask, replacing, is_added)


def _spread(matrices: Value, leading: Shape) -> Value:
    return ops.expand(matrices, (*leading, *matrices.shape[-2:]))


def _regrouped(matrices: Value, leading: Shape) -> Value:
    return ops.reshape(matrices, (*leading, *matrices.shape[-2:]))


def _factored(value: Value) -> tuple[Value, float]:
    """Splits off a positive constant factor, or else 1."""
    if node := value.made_by(ops.mul, ops.div):
        for rest, constant in [node.operands, node.operands[::-1]][: 1 + (node.operator is ops.mul)]:
            if (number := scalar_of(constant)) and 0 < number < math.inf and rest.rank == value.rank:
                return rest, number if node.operator is ops.mul else 1 / number
    return value, 1.0


def _same_matrices(value: Value) -> Value | None:
    """What `value` was before a change of precision, or of how its matrices are grouped."""
    node = value.made_by(ops.cast, ops.reshape)
    return (
        node["input"]
        if node and node["input"].dtype.is_float and node["input"].shape[-2:] == value.shape[-2:]
        else None
    )


def _product(node: Node) -> _Scores:
    (query, query_scale), (columns, columns_scale) = map(_factored, node.operands)
    last = columns.rank - 1
    key, key_scale = _factored(ops.transpose(columns, permutation=[*range(last - 1), last, last - 1]))
    leading = node.output.shape[:-2]
    return _Scores(_spread(query, leading), _spread(key, leading), query_scale * columns_scale * key_scale)


def _scores(value: Value, steps: int = _MAX_STEPS) -> _Scores | None:
    if not steps or value.rank < 2 or Builder.active().is_shared(value):
        return None
    if product := value.made_by(ops.matmul):
        return _product(product)
    if source := _same_matrices(value):
        inner = _scores(source, steps - 1)
        if inner is None or inner.mask:
            return inner
        return _Scores(_regrouped(inner.query, value.shape[:-2]), _regrouped(inner.key, value.shape[:-2]), inner.scale)
    unscaled, factor = _factored(value)
    if unscaled is not value:
        inner = _scores(unscaled, steps - 1)
        return replace(inner, scale=inner.scale * factor) if inner and not inner.mask else None
    node = value.made_by(ops.add, ops.select)
    return _masked_scores(node, steps) if node else None


def _masked_scores(node: Node, steps: int) -> _Scores | None:
    pair = node.operands[-2:]
    for scores, other in pair, pair[::-1]:
        if node.operator is ops.select and not (fill := scalar_of(other) or 0) < 0:
            continue
        inner = _scores(scores, steps - 1)
        if inner is None or inner.query.shape[:-2] != scores.shape[:-2]:
            continue
        earlier = inner.mask and ops.cast(inner.mask, other.dtype)
        if node.operator is ops.add:
            return inner.masked(earlier + other if earlier else other, node.output.shape, inner.replacing, True)
        choices = [other if choice is other else earlier or other.like(0) for choice in pair]
        replacing = max(fill / 2, inner.replacing or _ABSORBING)  # Halfway to 0, so that no cast can cross it.
        return inner.masked(ops.select(node["condition"], *choices), node.output.shape, replacing, inner.is_added)
    return None


def _softmax_behind(weights: Value) -> tuple[Node | None, bool]:
    """The softmax that only these weights come from, and whether a guard turns its NaNs into zeros."""
    readers, guarded, reads = Builder.active().readers, False, 1
    for _ in range(_MAX_STEPS):
        if readers[weights] > reads:
            break
        if softmax := weights.made_by(ops.softmax):
            return softmax if softmax["axis"] == weights.rank - 1 else None, guarded
        if guard := next(_GUARDED.matches(weights, Match()), None):
            weights, guarded = guard.named["weights"], True
            reads = sum(node.operands.count(weights) for node in guard.nodes)
        elif source := _same_matrices(weights):
            weights, reads = source, 1
    return None, False


def _batch_and_heads(scores: _Scores) -> tuple[Dim, Dim]:
    leading = scores.query.shape[:-2]
    merged = scores.query.made_by(ops.reshape)
    if len(leading) == 1 and not scores.mask and merged and merged["input"].shape[2:] == scores.query.shape[1:]:
        leading = merged["input"].shape[:2]
    return dims.product(leading[:-1]), leading[-1] if leading else 1


def _unrepeated(heads: Value) -> Value:
    """The heads that an exporter repeated, each for a run of query heads."""
    merged = heads.made_by(ops.reshape)
    repeated = merged and merged["input"].made_by(ops.expand)
    if repeated and len(shape := repeated.output.shape) == 5:
        single = (heads.shape[0], shape[1], 1, *heads.shape[2:])
        if repeated["input"].shape == single and shape[:2] + shape[3:] == single[:2] + single[3:]:
            return ops.reshape(repeated["input"], single[:2] + single[3:])
    return heads


def _spoiling_blind_rows(mask: Value) -> Value:
    """A plain softmax gives NaN for a row that is masked throughout, where `attention` would give zeros."""
    peak = ops.reduce_max(mask, axes=range(mask.rank)[-1:], keep_dimensions=True)
    return ops.select(peak.equals(-math.inf), mask.like(math.nan), mask)


@rule(ops.matmul)
def attention(node: Node) -> Value | Declined | None:
    softmax, guarded = _softmax_behind(node["a"])
    if softmax is None:
        return None
    if (scores := _scores(softmax["input"])) is None:
        return Declined("the scores are not a scaled and masked product that nothing else reads")
    leading, mask = node.output.shape[:-2], scores.mask
    if leading != node["a"].shape[:-2] or (mask and scores.query.rank > 4):
        return Declined("the values or the mask do not fit a batch of heads")
    grouping = _batch_and_heads(scores)
    query, key, value = (_regrouped(each, grouping) for each in (scores.query, scores.key, _spread(node["b"], leading)))
    if _unrepeated(key).shape[1] == _unrepeated(value).shape[1]:
        key, value = _unrepeated(key), _unrepeated(value)
    if mask and not guarded:
        mask = _spoiling_blind_rows(mask)
    operands = [query, key, value, *([mask] if mask else [])]
    widest = max((operand.dtype for operand in operands), key=lambda dtype: dtype.bits)
    operands = [ops.cast(operand, widest) for operand in operands]
    result = ops.attention(*operands, scale=scores.scale, replacing=scores.replacing)
    return ops.cast(ops.reshape(result, node.output.shape), node.output.dtype)
