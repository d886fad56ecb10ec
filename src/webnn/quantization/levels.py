"""Rounds a matrix to int8, with a scale for each row."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from webnn.ir import Array
from webnn.quantization.compensation import Compensation

_HIGHEST = 127
_MOST_IN_INT16 = np.iinfo(np.int16).max // 255
"""Levels of one sign may add up to this, and their products with any bytes still do not saturate int16."""
_STEP = 8
_TAP_CARRY, _ROW_CARRY = 0.4, 0.03
"""The shares of the errors so far, in its channel and in its row, that a weight makes up for."""
_TINY = np.finfo(np.float32).tiny


class Levels(NamedTuple):
    levels: Array
    scales: Array


def _scales(largest: Array) -> Array:
    return np.where(largest > 0, np.maximum(largest / _HIGHEST, _TINY), 1)


def full_levels(weights: Array, compensation: Compensation | None = None) -> Levels:
    """Any of the 255, and without `compensation` the nearest."""
    scales = _scales(np.maximum(weights.max(axis=1), -weights.min(axis=1)))
    return Levels(nearest_levels(weights / scales[:, None], _HIGHEST, compensation), scales)


def nearest_levels(in_steps: Array, highest: float, compensation: Compensation | None = None) -> Array:
    """As int8, from -`highest` to `highest`."""
    levels = np.empty(in_steps.shape, np.int8)

    def choose(terms: int | slice, wanted: Array) -> Array:
        level: Array = np.rint(wanted).clip(-highest, highest)
        levels[:, terms] = level
        return level

    if compensation:
        compensation.round(in_steps, choose)
    else:
        choose(slice(None), in_steps)
    return levels


def unsaturating_levels(weights: Array, channels: int, compensation: Compensation | None) -> Levels:
    """Levels whose products a processor without a dot product of bytes can sum four at a time in int16.

    A row is runs of `channels`, one for each tap. Of each eight in a run, those at 0, 1, 4 and 5 meet in one such sum,
    and the others in a second: see `BytePairs`. With every instruction set, the fastest kernel is then exact.
    """
    rows, terms = weights.shape
    steps = -(-channels // _STEP)
    tap, channel = np.divmod(np.arange(terms), channels)
    sum_of = (tap * steps + channel // _STEP) * 2 + channel // 2 % 2
    padded = np.pad(weights.reshape(rows, -1, channels), [(0, 0), (0, 0), (0, -channels % _STEP)])
    largest = np.zeros(rows, np.float32)
    for same_sign in np.maximum(padded, 0), np.maximum(-padded, 0):
        pairs = same_sign.reshape(rows, -1, 2, 2, 2)  # [row, step, word, sum, term]
        sums = pairs[:, :, 0, :, 0] + pairs[:, :, 0, :, 1] + pairs[:, :, 1, :, 0] + pairs[:, :, 1, :, 1]
        largest = np.maximum(largest, sums.max(axis=(1, 2)))
    scales = _scales(largest)

    levels = np.empty((terms, rows), np.int8)
    room_above, room_below = np.full((2, sum_of.max() + 1, rows), _MOST_IN_INT16, np.float32)

    def choose(term: int, wanted: Array) -> Array:
        above, below = room_above[sum_of[term]], room_below[sum_of[term]]
        level: Array = np.maximum(np.minimum(np.rint(wanted), np.minimum(above, _HIGHEST)), -below)
        above -= np.maximum(level, 0)
        below += np.minimum(level, 0)
        levels[term] = level
        return level

    in_steps = weights / scales[:, None]
    if compensation:
        compensation.round(in_steps, choose)
    else:
        _round_with_carries(in_steps, channels, choose)
    return Levels(levels.T, scales)


def _round_with_carries(weights: Array, channels: int, choose: Callable[[int, Array], Array]) -> None:
    """For want of samples, keeps the sums of the errors small, as in SQuant (Guo et al., 2022).

    A channel's taps read neighbouring pixels, which are alike. After a ReLU, all of a row's inputs have one sign.
    """
    by_channel, by_row = np.zeros((channels, len(weights)), np.float32), np.zeros(len(weights), np.float32)
    for term, column in enumerate(np.ascontiguousarray(weights.T)):
        errors = column - choose(term, column + _TAP_CARRY * by_channel[term % channels] + _ROW_CARRY * by_row)
        by_channel[term % channels] += errors
        by_row += errors
