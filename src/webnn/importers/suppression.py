"""Non-maximum suppression, for every format that has it."""

from webnn import ops
from webnn.ir import Value
from webnn.ir.types import float32


def _edges(boxes: Value, centered: bool) -> Value:
    a, b, c, d = ops.split(ops.transpose(boxes, permutation=(0, 2, 1)), [1] * 4, axis=1)
    if centered:
        return ops.concat([a - c * 0.5, a + c * 0.5, b - d * 0.5, b + d * 0.5], 1)
    return ops.concat([ops.min(a, c), ops.max(a, c), ops.min(b, d), ops.max(b, d)], 1)


def survivors(
    boxes: Value, scores: Value, candidates: Value, limit: Value, overlap: Value, centered: bool = False
) -> Value:
    """As `ops.non_max_suppression`, but `boxes` is [batch, box, 4]: two opposite corners, or a centre and a size."""
    boxes, scores, overlap = (ops.cast(each, float32) for each in (boxes, scores, overlap))
    return ops.non_max_suppression(_edges(boxes, centered), scores, candidates, limit, overlap)


def surviving_boxes(boxes: Value, scores: Value, candidates: Value, limit: Value, overlap: Value) -> list[Value]:
    """The batch, the class and the box of each survivor, as three vectors."""
    rows = survivors(boxes, scores, candidates, limit, overlap)
    return [ops.reshape(column, rows.shape[:1]) for column in ops.split(rows, 3, axis=1)]
