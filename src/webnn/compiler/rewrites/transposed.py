"""Turns a transposed convolution into ordinary ones.

Output position `cell * stride + phase` is an ordinary convolution, at `cell`, with that phase's share of the taps.
Neighbouring phases whose taps read the same inputs are features of one convolution. The phases are then interleaved.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from webnn import ops
from webnn.compiler.kernels.site import known_array
from webnn.compiler.operators import channels_first
from webnn.ir import Array, Constant, Dim, Node, Results, Value, copy, dims, rule
from webnn.ir.types import float32

_MOST_CONVOLUTIONS = 32
_FEW_FEATURES = 8


@dataclass
class _Phases:
    """Neighbouring phases of one axis that read the same inputs."""

    count: int
    lags: tuple[int, ...]
    """How far each input lies before the cell, farthest first. There are none where no tap lands."""
    taps: list[list[int]]
    """[phase, input]"""


def _phases_of(window: int, stride: int, dilation: int) -> list[_Phases]:
    landing: dict[int, list[int]] = {}
    for tap in reversed(range(window)):
        landing.setdefault(tap * dilation % stride, []).append(tap)
    runs: list[_Phases] = []
    for phase, following in itertools.pairwise([*sorted(landing), stride]):
        lags = tuple(tap * dilation // stride for tap in landing[phase])
        if not runs or runs[-1].lags != lags:
            runs.append(_Phases(0, lags, []))
        runs[-1].count += 1
        runs[-1].taps.append(landing[phase])
        if gap := following - phase - 1:
            runs.append(_Phases(gap, (), []))
    return runs


def _convolved(
    node: Node, input: Value, filter: Array, runs: Sequence[_Phases], firsts: Sequence[Dim], cells: Sequence[Dim]
) -> Value:
    """[batch, *cell, *phase, feature], for one run of phases on each axis and `cells` cells from `firsts` on."""
    groups, (batch, *spatial, _), count = node["groups"], input.shape, len(runs)
    channels, features, *_ = filter.shape
    phases = [run.count for run in runs]
    shape = [batch, *cells, *phases, groups * features]
    if not all(run.lags for run in runs):
        return ops.expand(input.like(0), shape)

    filter = filter.reshape(groups, channels // groups, *filter.shape[1:])
    for axis, run in enumerate(runs):
        filter = np.take(filter, run.taps, 3 + 2 * axis)
    filter = filter.transpose(0, *range(3, filter.ndim, 2), 2, 1, *range(4, filter.ndim, 2))
    weights = Constant(filter.reshape(groups * math.prod(phases) * features, *filter.shape[-count - 1 :]))

    padding, skipped = [], []
    for run, first, length, extent in zip(runs, firsts, cells, spatial):
        before = dims.maximum(run.lags[0] - first, 0)
        padding.append((before, dims.maximum(first + length - run.lags[-1] - extent, 0)))
        skipped.append(before + first - run.lags[0])
    result = ops.convolution(
        input,
        ops.cast(weights, input.dtype),
        strides=[1] * count,
        dilations=[
            dilation // math.gcd(dilation, stride) for dilation, stride in zip(node["dilations"], node["strides"])
        ],
        padding=padding,
        groups=groups,
        channels_last=True,
    )
    result = ops.slice(result, [0, *skipped, 0], [batch, *cells, result.shape[-1]])
    by_group = ops.reshape(result, [batch, dims.product(cells), groups, math.prod(phases), features])
    return ops.reshape(ops.transpose(by_group, permutation=[0, 1, 3, 2, 4]), shape)


@rule(ops.transposed_convolution)
def convolve_by_phase(node: Node) -> Results | None:
    input, filter, strides = node["input"], known_array(node["filter"]), node["strides"]
    if filter is None or not filter.size or not np.isfinite(filter).all():
        return None  # The margins multiply each weight by zeros that the definition lacks.
    axes = [_phases_of(*options) for options in zip(filter.shape[2:], strides, node["dilations"])]
    convolutions = math.prod(map(len, axes))
    features_each = node["groups"] * filter.shape[1] * math.prod(strides) / convolutions
    if convolutions > _MOST_CONVOLUTIONS or (convolutions > 1 and features_each < _FEW_FEATURES):
        return None  # The decomposition's one matmul wastes less.
    if not node["channels_last"]:
        moved = ops.transpose(input, permutation=[0, *range(2, input.rank), 1])
        return channels_first(*copy(node, input=moved, channels_last=True))

    (batch, *sizes, features), count = node.output.shape, len(axes)
    wide = ops.cast(input, float32) if input.dtype.bits < 32 else input
    firsts = [cut // stride for (cut, _), stride in zip(node["padding"], strides)]
    starts = [cut % stride for (cut, _), stride in zip(node["padding"], strides)]
    cells = [dims.ceildiv(start + size, stride) for start, size, stride in zip(starts, sizes, strides)]

    def joined(chosen: list[_Phases]) -> Value:
        if len(chosen) == count:
            return _convolved(node, wide, filter, chosen, firsts, cells)
        return ops.concat([joined([*chosen, run]) for run in axes[len(chosen)]], 1 + count + len(chosen))

    paired = [axis for number in range(1, 1 + count) for axis in (number, number + count)]
    interleaved = ops.transpose(joined([]), permutation=[0, *paired, 1 + 2 * count])
    whole = ops.reshape(interleaved, [batch, *(length * stride for length, stride in zip(cells, strides)), features])
    result = ops.slice(whole, [0, *starts, 0], node.output.shape)
    if node["bias"] is not None:
        result = result + ops.cast(node["bias"], wide.dtype)
    return ops.cast(result, input.dtype)
