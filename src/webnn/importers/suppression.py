"""Non-maximum suppression, for every format that has it."""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.importers.static import as_scalar
from webnn.ir import Builder, TensorType, Value, dims
from webnn.ir.types import int64, uint8

_VALID = ops.IndexRule.VALID


def _any(flags: Value, axes: Sequence[int] | None = None) -> Value:
    return ops.reduce_max(ops.cast(flags, uint8), axes=axes) > 0


def _edges(boxes: Value, centered: bool) -> list[Value]:
    """The low and high edge on one axis, then on the other, each as [batch, 1, box]."""
    a, b, c, d = ops.split(ops.transpose(boxes, permutation=(0, 2, 1)), [1] * 4, axis=1)
    if centered:
        return [a - c * 0.5, a + c * 0.5, b - d * 0.5, b + d * 0.5]
    return [ops.min(a, c), ops.max(a, c), ops.min(b, d), ops.max(b, d)]


def _area(edges: Sequence[Value]) -> Value:
    return ops.relu(edges[1] - edges[0]) * ops.relu(edges[3] - edges[2])


def _overlaps(a: Sequence[Value], b: Sequence[Value], threshold: Value) -> Value:
    shared = _area([inner(x, y) for inner, x, y in zip([ops.max, ops.min] * 2, a, b)])
    return (shared > 0) & (shared / (_area(a) + _area(b) - shared) > threshold)


def _greedy_choices(scores: Value, candidates: Value, edges: Sequence[Value], limit: Value, threshold: Value) -> Value:
    """[batch, class, round]: the box that each round picks, or -1. A round serves all classes at once."""
    batch, classes, count = scores.shape
    scores = ops.max(scores, scores.like(float(np.finfo(np.float32).min)))  # Minus infinity marks a box that is out.
    with Builder.active().region() as body:
        body.input("round", TensorType(int64, ()))
        alive = body.input("alive", candidates.type)
        best = ops.arg_max(
            ops.select(alive, scores, scores.like(-np.inf)), 2, keep_dimensions=True, output_data_type=int64
        )
        chosen = [ops.gather_elements(ops.expand(edge, scores.shape), best, axis=2, rule=_VALID) for edge in edges]
        left = alive & ~(ops.iota(count).equals(best) | _overlaps(chosen, edges, threshold))
        choice = ops.select(_any(alive, [2]), ops.reshape(best, (batch, classes)), best.like(-1))
        region = body.finish([_any(left), left, choice])
    _, choices = ops.loop(limit, _any(candidates), [candidates], body=region)
    return ops.transpose(choices, permutation=(1, 2, 0))


def surviving_boxes(
    boxes: Value, scores: Value, candidates: Value, limit: Value, overlap: Value, centered: bool = False
) -> tuple[Value, Value, Value]:
    """The batch, class and box of each survivor, best first within a class.

    `boxes` is [batch, box, 4]; `scores` and `candidates` are [batch, class, box]. A class keeps at most `limit` boxes.
    """
    # A detector proposes thousands of boxes, of which few pass the threshold for any class.
    contenders = ops.non_zero(_any(candidates, [0, 1]))
    choices = _greedy_choices(
        ops.gather(scores, contenders, axis=2, rule=_VALID),
        ops.gather(candidates, contenders, axis=2, rule=_VALID),
        _edges(ops.gather(boxes, contenders, axis=1, rule=ops.IndexRule.STRICT), centered),
        limit,
        overlap,
    )
    _, classes, rounds = choices.shape
    choices = ops.reshape(choices, [dims.product(choices.shape)])
    made = ops.non_zero(choices >= 0)
    lists = made / as_scalar(rounds)
    chosen = ops.gather(contenders, ops.gather(choices, made, rule=_VALID), rule=_VALID)
    return lists / as_scalar(classes), ops.remainder(lists, as_scalar(classes)), chosen
