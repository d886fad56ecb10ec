"""Non-maximum suppression."""

from collections.abc import Sequence

import numpy as np

from webnn.ir import Builder, Checker, Operand, TensorType, Trait, Value, dims, operator, ranks
from webnn.ir.types import boolean, float32, int64, uint8
from webnn.ops import elementwise
from webnn.ops.activations import relu
from webnn.ops.arrangement import split
from webnn.ops.axiswise import along
from webnn.ops.control import loop
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, remainder, select
from webnn.ops.indexing import IndexRule, gather, gather_elements
from webnn.ops.movement import concat, expand, reshape, transpose
from webnn.ops.reduction import arg_max, non_zero, reduce_max
from webnn.ops.sizes import iota, size_as

_VALID = IndexRule.VALID
_REALS = Operand(frozenset({float32}), ranks(3, 3))


@operator(
    edges=_REALS,
    scores=_REALS,
    candidates=Operand(frozenset({boolean}), ranks(3, 3)),
    limit=Operand(frozenset({int64}), ranks(0, 0)),
    overlap=Operand(frozenset({float32}), ranks(0, 0)),
    traits=Trait.DISCONTINUOUS,
)
def non_max_suppression(
    check: Checker, edges: Value, scores: Value, candidates: Value, limit: Value, overlap: Value
) -> TensorType:
    """The batch, class and box of each survivor, as a row. Within a class the best come first, and then the earliest.

    `edges` is [batch, 4, box]: the low and high edge on one axis, then on the other. `scores` and `candidates` are
    [batch, class, box]. A candidate survives unless its intersection over union with a better survivor of its class is
    above `overlap`, or the class has `limit` survivors already.
    """
    check.same_shape(edges.shape, (scores.shape[0], 4, scores.shape[2]), "edges")
    check.same_shape(candidates.shape, scores.shape, "candidates")
    return TensorType(int64, (check.new_dimension(), 3))


def _any(flags: Value, axes: Sequence[int] | None = None) -> Value:
    return reduce_max(cast(flags, uint8), axes=axes) > 0


def _area(edges: Sequence[Value]) -> Value:
    return relu(edges[1] - edges[0]) * relu(edges[3] - edges[2])


def _overlaps(a: Sequence[Value], b: Sequence[Value], threshold: Value) -> Value:
    shared = _area([inner(x, y) for inner, x, y in zip([elementwise.max, elementwise.min] * 2, a, b)])
    return (shared > 0) & (shared / (_area(a) + _area(b) - shared) > threshold)


def _greedy_choices(scores: Value, candidates: Value, edges: Sequence[Value], limit: Value, threshold: Value) -> Value:
    """[batch, class, round]: the box that each round picks, or -1. A round serves all classes at once."""
    batch, classes, count = scores.shape
    scores = elementwise.max(
        scores, scores.like(float(np.finfo(np.float32).min))
    )  # Minus infinity marks a box that is out.
    with Builder.active().region() as body:
        body.input("round", TensorType(int64, ()))
        alive = body.input("alive", candidates.type)
        best = arg_max(select(alive, scores, scores.like(-np.inf)), 2, keep_dimensions=True, output_data_type=int64)
        chosen = [gather_elements(expand(edge, scores.shape), best, axis=2, rule=_VALID) for edge in edges]
        left = alive & ~(iota(count).equals(best) | _overlaps(chosen, edges, threshold))
        choice = select(_any(alive, [2]), reshape(best, (batch, classes)), best.like(-1))
        region = body.finish([_any(left), left, choice])
    _, choices = loop(limit, _any(candidates), [candidates], body=region)
    return transpose(choices, permutation=(1, 2, 0))


@decomposes(non_max_suppression)
def _suppress_in_rounds(edges: Value, scores: Value, candidates: Value, limit: Value, overlap: Value) -> Value:
    # A detector proposes thousands of boxes, of which few pass the threshold for any class.
    contenders = non_zero(_any(candidates, [0, 1]))
    scores, candidates, edges = (gather(each, contenders, axis=2, rule=_VALID) for each in (scores, candidates, edges))
    choices = _greedy_choices(scores, candidates, split(edges, [1] * 4, axis=1), limit, overlap)
    _, classes, rounds = (size_as(size, int64) for size in choices.shape)
    choices = reshape(choices, [dims.product(choices.shape)])
    made = non_zero(choices >= 0)
    lists, boxes = made / rounds, gather(contenders, gather(choices, made, rule=_VALID), rule=_VALID)
    return concat([along(column, 0, 2) for column in (lists / classes, remainder(lists, classes), boxes)], 1)
