"""Matrices in GGUF's block formats."""

import numpy as np

from webnn import ops
from webnn.ir import Constant, DataType


def random_blocks(name, rows, terms, numbers=None):
    """Any bits are a valid body. The floats are chosen so that the weights are of about 1."""
    format, numbers = ops.BLOCK_FORMATS[name], numbers or np.random.default_rng(rows)
    if isinstance(format, DataType):
        return Constant(numbers.standard_normal((rows, terms)).astype(format.numpy).view(np.uint8))
    blocks = numbers.integers(0, 256, (rows, terms // format.weights * format.block_bytes), np.uint8)
    _, floats = format.split(blocks)
    bits = format.levels.bits + (format.scale_multipliers.bits if format.scale_multipliers else 0)
    floats[...] = numbers.standard_normal(floats.shape) * 2.0 ** (2 - bits)
    return Constant(blocks)
