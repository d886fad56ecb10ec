"""Tells filters that were written by hand, to count or to compare, from those that were learnt."""

import numpy as np

from webnn.ir import Array

_SAMPLED_WEIGHTS = 144
_FEW_BITS = 12


def calls_for_exactness(filter: Array) -> bool:
    """Whether plain arithmetic may give some feature exact or equal sums, which rounding its weights would spoil.

    So it is where the weights are integers or have few bits, or have the symmetry of a box, a blur or a gradient.
    `filter` is [feature, channel, *window]. What holds for all channels holds for a sample of them.
    """
    if not filter.size:
        return False
    features, taps = len(filter), filter[0, 0].size
    sample = filter[:, : _SAMPLED_WEIGHTS // taps + 1]
    sizes = np.abs(sample.astype(np.float64)).reshape(features, -1, taps)
    with np.errstate(all="ignore"):
        _, exponents = np.frexp(sizes.max(axis=(1, 2), keepdims=True))
        has_few_bits = (np.ldexp(sizes, np.maximum(_FEW_BITS - exponents, 0)) % 1 == 0).all(axis=(1, 2))
    mirrored = sizes[:, :, ::-1] if taps > 1 else sizes[:, ::-1]
    is_symmetric = (sizes == mirrored).all(axis=(1, 2)) & (sizes[0].size > 1)
    return any(filter[feature].any() for feature in np.flatnonzero(has_few_bits | is_symmetric))
