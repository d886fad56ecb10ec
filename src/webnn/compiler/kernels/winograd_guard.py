"""Decides where Winograd's method is safe: for a filter as it is compiled, and for each patch as it runs.

The method mixes all the pixels of a patch and all the taps of a filter, so an output's rounding error follows the
largest of those, and not just what its own window reads.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from webnn.compiler.dsl import Emitter, Reg
from webnn.ir import Array
from webnn.ir.types import float32
from webnn.passes.filters import calls_for_exactness

_LARGEST_WEIGHT = 2.0**40  # An input whose square is finite then overflows in no transform.
_NEGLIGIBLE = 2.0**-8  # Beside the mean weight of a feature.
_MOST_NEGLIGIBLE_SHARE = 0.25
_WEAKEST_TAP = 2.0**-6  # Beside the mean tap of a feature.
_MOST_ENERGY_RATIO = 2.0**9  # Of a patch to its weakest cell.
_LEAST_ENERGY = 2.0**-100  # Below this, squares that underflow would hide the ratio.


def channel_gains(filter: Array) -> Array | None:
    """How strongly the features weigh each channel, or None if the filter needs the direct method.

    A patch is judged once for all features. That holds only if each of them draws on every tap and on most channels.
    """
    if calls_for_exactness(filter):
        return None
    sizes = np.abs(filter.astype(np.float32, copy=False)).reshape(*filter.shape[:2], -1)
    if not sizes.max() <= _LARGEST_WEIGHT:
        return None
    kernels = sizes @ np.ones(sizes.shape[-1], np.float32)
    features, channels = kernels.any(axis=1), kernels.any(axis=0)
    if not features.any() or not kernels[features][:, channels].all():
        return None
    kernels = kernels[features].astype(np.float64)
    feature_gains = kernels.mean(axis=1, keepdims=True)
    gains: Array = (kernels / feature_gains).mean(axis=0)
    if not features.all():
        sizes = sizes[features]

    taps = np.ones(len(gains), np.float32) @ sizes
    if (taps.min(axis=1) < _WEAKEST_TAP * taps.mean(axis=1)).any():
        return None
    expected = feature_gains * gains / sizes.shape[-1]
    is_negligible = sizes < (_NEGLIGIBLE * expected).astype(np.float32)[..., None]
    if max(map(np.count_nonzero, is_negligible)) > _MOST_NEGLIGIBLE_SHARE * sizes[0].size:
        return None
    return gains.astype(np.float32)


class Energies:
    """The weighted sum of squares in each cell of 2x2 pixels of a patch. Every output's window covers a whole cell."""

    def __init__(self, k: Emitter, span: int, lanes: int) -> None:
        self.k = k
        corners = itertools.product(range(0, span, 2), repeat=2)
        self.cells = {corner: k.variable(k.constant(0, float32, lanes)) for corner in corners}

    def add(self, left: int, columns: Sequence[Sequence[Reg]], squared_gains: Reg) -> None:
        """Takes one vector of channels from the two columns of pixels that begin at `left`."""
        for top in range(0, len(columns[0]), 2):
            first, *others = (pixel for column in columns for pixel in column[top : top + 2])
            squares = first * first
            for pixel in others:
                squares = self.k.multiply_add(pixel, pixel, squares)
            cell = self.cells[top, left]
            cell.value = self.k.multiply_add(squares, squared_gains, cell.value)

    def are_even(self, rows: Reg, columns: Reg) -> Reg:
        """Whether the patch is finite, and each of its `rows` by `columns` outputs reads a fair share of it."""
        k = self.k
        energies = {corner: k.reduce(Reg.__add__, cell.value) for corner, cell in self.cells.items()}
        least = functools.reduce(Reg.__add__, energies.values()) * (1 / _MOST_ENERGY_RATIO) + _LEAST_ENERGY
        verdicts = [(energy > least) | (rows < top) | (columns < left) for (top, left), energy in energies.items()]
        return functools.reduce(Reg.__and__, verdicts)
