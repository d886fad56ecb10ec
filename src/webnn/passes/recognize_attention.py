"""Recognises attention: a product of queries and keys, any scaling and masking, a softmax, and a product with values.

The operator's internal options record what the spelling does with NaN and the infinities, so those stay in place.
"""

from dataclasses import dataclass, replace
from typing import Any

from webnn import ops
from webnn.ir import Builder, Declined, Dim, Node, Shape, Value, dims, rule
from webnn.ir.patterns import Capture, Match, call, scalar_of

_SCALE_RANGE = 2.0**24  # A few factors within this of 1 merge without leaving the range of float32.
_MAX_STEPS = 8

_WEIGHTS = Capture("weights")
_IS_NAN = call(ops.compare, _WEIGHTS, _WEIGHTS, relation="!=") | call(ops.cast, call(ops.is_nan, _WEIGHTS))
_GUARDED = call(ops.select, _IS_NAN, 0, _WEIGHTS) | call(ops.where, call(ops.is_nan, _WEIGHTS), 0, _WEIGHTS)


@dataclass(frozen=True)
class _Scores:
    """scale * ((query_scale * query) @ key^T) + mask. `query` and `key` have the leading sizes of the result."""

    query: Value
    key: Value
    query_scale: float
    scale: float = 1.0
    mask: Value | None = None
    replaced: Value | None = None
    """Not 0 where `mask` was selected in place of a score."""

    def masked(self, mask: Value, replaced: Value | None, shape: Shape) -> "_Scores":
        query = ops.expand(self.query, (*shape[:-1], self.query.shape[-1]))
        return replace(self, query=query, key=_spread(self.key, shape[:-2]), mask=mask, replaced=replaced)


def _spread(matrices: Value, leading: Shape) -> Value:
    return ops.expand(matrices, (*leading, *matrices.shape[-2:]))


def _regrouped(matrices: Value, leading: Shape) -> Value:
    return ops.reshape(matrices, (*leading, *matrices.shape[-2:]))


def _factored(value: Value, largest: float = 1.0) -> tuple[Value, float]:
    """Splits off a positive constant factor of at most `largest`, or else 1."""
    if node := value.made_by(ops.mul, ops.div):
        orders = [node.operands, node.operands[::-1]] if node.operator is ops.mul else [node.operands]
        for rest, constant in orders:
            if (number := scalar_of(constant)) and rest.rank == value.rank:
                factor = number if node.operator is ops.mul else 1 / number
                if 1 / _SCALE_RANGE <= factor <= largest:
                    return rest, factor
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
        leading = value.shape[:-2]
        return replace(inner, query=_regrouped(inner.query, leading), key=_regrouped(inner.key, leading))
    unscaled, factor = _factored(value, _SCALE_RANGE)
    if unscaled is not value:
        inner = _scores(unscaled, steps - 1)
        if inner is None or inner.mask or not 1 / _SCALE_RANGE <= inner.scale * factor <= _SCALE_RANGE:
            return None
        return replace(inner, scale=inner.scale * factor)
    node = value.made_by(ops.add, ops.select)
    return _masked_scores(node, steps) if node else None


def _masked_scores(node: Node, steps: int) -> _Scores | None:
    pair = node.operands[-2:]
    for scores, other in pair, pair[::-1]:
        if node.operator is ops.select and not (scalar_of(other) or 0) <= -1:
            continue  # The fill also marks the scores that it replaces, so no cast may turn it into 0.
        inner = _scores(scores, steps - 1)
        if inner is None or inner.query.shape[:-2] != scores.shape[:-2]:
            continue
        mask, replaced = (ops.cast(each, other.dtype) if each else None for each in (inner.mask, inner.replaced))
        if node.operator is ops.add:
            return inner.masked(mask + other if mask else other, replaced, node.output.shape)
        return inner.masked(_filled(node, other, mask), _filled(node, other, replaced), node.output.shape)
    return None


def _filled(select: Node, fill: Value, earlier: Value | None) -> Value:
    """`select`, with `earlier` or else 0 in place of the scores."""
    choices = [fill if choice is fill else earlier or fill.like(0) for choice in select.operands[-2:]]
    return ops.select(select["condition"], *choices)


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
        else:
            break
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
    repeated = merged["input"].made_by(ops.expand) if merged else None
    if repeated and len(shape := repeated.output.shape) == 5:
        single = (heads.shape[0], shape[1], 1, *heads.shape[2:])
        if repeated["input"].shape == single and shape[:2] + shape[3:] == single[:2] + single[3:]:
            return ops.reshape(repeated["input"], single[:2] + single[3:])
    return heads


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
    operands = {"query": query, "key": key, "value": value, "mask": mask, "replaced": scores.replaced}
    widest = max((operand.dtype for operand in operands.values() if operand), key=lambda dtype: dtype.bits)
    arguments: dict[str, Any] = {name: ops.cast(operand, widest) for name, operand in operands.items() if operand}
    result = ops.attention(
        **arguments, scale=scores.scale, query_scale=scores.query_scale, softmax="guarded" if guarded else "plain"
    )
    return ops.cast(ops.reshape(result, node.output.shape), node.output.dtype)
