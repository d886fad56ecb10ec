"""How far one model's results are from another's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from webnn.ir import Array, DataType


class Errors:
    """Adds samples up.

    The error of a float output is the 2-norm of the differences over that of the expected values. For any other, it is
    the share of elements that differ. Another shape, or a NaN or an infinity on one side alone, is an infinite error.
    """

    def __init__(self) -> None:
        self._wrong: defaultdict[str, float] = defaultdict(float)
        self._whole: defaultdict[str, float] = defaultdict(float)
        self._floats: set[str] = set()

    def add(self, results: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
        for name, wanted in expected.items():
            found = results[name]
            if found.shape != wanted.shape:
                self._wrong[name] = math.inf
            elif DataType.of(wanted.dtype).is_float:
                self._add_floats(name, found.astype(np.float64), wanted.astype(np.float64))
            else:
                self._wrong[name] += np.count_nonzero(found != wanted)
                self._whole[name] += wanted.size

    def _add_floats(self, name: str, found: Array, wanted: Array) -> None:
        self._floats.add(name)
        if not (is_finite := np.isfinite(found) & np.isfinite(wanted)).all():
            if not np.array_equal(found[~is_finite], wanted[~is_finite], equal_nan=True):
                self._wrong[name] = math.inf
            found, wanted = found[is_finite], wanted[is_finite]
        self._wrong[name] += float(np.square(found - wanted).sum())
        self._whole[name] += float(np.square(wanted).sum())

    @property
    def by_output(self) -> dict[str, float]:
        shares = {name: _share(wrong, self._whole[name]) for name, wrong in self._wrong.items()}
        return {name: math.sqrt(share) if name in self._floats else share for name, share in shares.items()}

    @property
    def worst(self) -> float:
        return max(self.by_output.values(), default=0.0)


def _share(part: float, whole: float) -> float:
    if not part:
        return 0.0
    return float(part / whole) if whole else math.inf
