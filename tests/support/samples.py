"""Random arrays that are the same in every run."""

import numpy as np

from webnn.ir import DataType


def floats(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def levels(dtype, *shape, seed=0):
    """Integers from the whole range of `dtype`."""
    low, high = DataType(dtype).limits
    numbers = np.random.default_rng([seed, *shape]).integers(low, high, shape, endpoint=True)
    return np.asarray(numbers).astype(DataType(dtype).numpy)
