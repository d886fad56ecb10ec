"""Core operators that slide a window over spatial axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from webnn import ops
from webnn.ir import Array, DataType
from webnn.reference.registry import implements

Ints = Sequence[int]
Padding = Sequence[tuple[int, int]]


def windows(input: Array, window: Ints, strides: Ints, dilations: Ints, padding: Padding, fill: float = 0) -> Array:
    """Views [batch, channel, *spatial], padded with `fill`, as [batch, channel, *position, *tap]."""
    padded = np.pad(input, [(0, 0), (0, 0), *padding], constant_values=np.array(fill, input.dtype))
    reach = [(taps - 1) * dilation + 1 for taps, dilation in zip(window, dilations)]
    spans: Array = sliding_window_view(padded, reach, tuple(range(2, input.ndim)))
    return spans[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))]


@implements(ops.convolution)
def convolution(
    input: Array,
    filter: Array,
    bias: Array | None,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    groups: int,
    channels_last: bool,
) -> Array:
    features, group_channels, *window = filter.shape
    patches = windows(np.moveaxis(input, -1, 1) if channels_last else input, window, strides, dilations, padding)
    batch, _, *positions = patches.shape[: input.ndim]
    total = np.zeros((batch, groups, features // groups, np.prod(positions)), input.dtype)
    for tap in np.ndindex(*window):
        weights = filter[..., *tap].reshape(groups, features // groups, group_channels)
        total += weights @ patches[..., *tap].reshape(batch, groups, group_channels, total.shape[-1])
    if bias is not None:
        total += bias.reshape(groups, features // groups, 1)
    result = total.reshape(batch, features, *positions)
    return np.moveaxis(result, 1, -1) if channels_last else result


@implements(ops.pool)
def pool(
    input: Array, kind: str, window: Ints, strides: Ints, dilations: Ints, padding: Padding, channels_last: bool
) -> Any:
    input = np.moveaxis(input, -1, 1) if channels_last else input
    geometry = window, strides, dilations, padding
    taps = tuple(range(-len(window), 0))
    counts = windows(np.ones((1, 1, *input.shape[2:])), *geometry).sum(taps)
    if kind == "max":
        combined = windows(input, *geometry, fill=DataType.of(input.dtype).limits[0]).max(taps)
    else:
        combined = windows(input, *geometry).sum(taps)
    result = np.where(counts == 0, 0, combined / counts if kind == "average" else combined)
    return np.moveaxis(result, 1, -1) if channels_last else result
