"""Non-maximum suppression."""

from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array
from webnn.reference.registry import implements


def _area(low: Array, high: Array) -> Any:
    return np.maximum(high - low, 0).prod(0)


@implements(ops.non_max_suppression, widen=False)
def non_max_suppression(edges: Array, scores: Array, candidates: Array, limit: Array, overlap: Array) -> Any:
    """In float32, since the last bit of a ratio decides."""
    rows = []
    for batch, kind in np.ndindex(scores.shape[:2]):
        low, high, own = edges[batch, ::2], edges[batch, 1::2], scores[batch, kind]
        areas, order = _area(low, high), np.lexsort((-own, ~np.isnan(own)))
        left, kept = order[candidates[batch, kind, order]], 0
        while left.size and kept < limit:
            best, left, kept = left[:1], left[1:], kept + 1
            rows.append((batch, kind, best[0]))
            shared = _area(np.maximum(low[:, best], low[:, left]), np.minimum(high[:, best], high[:, left]))
            left = left[~((shared > 0) & (shared / (areas[best] + areas[left] - shared) > overlap))]
    return np.array(rows, np.int64).reshape(-1, 3)
