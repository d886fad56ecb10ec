"""Operators that draw random numbers. With a seed, a node gives the same sequence in every new state."""

import math
import zlib
from collections.abc import Sequence

from webnn import ops
from webnn.importers.entropy import random_bits, seeded_bits
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.ir import DataType, Dim, Value
from webnn.ir.types import float32, float64, int32

_FRACTION_BITS = {DataType.bfloat16: 7, DataType.float16: 10, float32: 23, float64: 32}


def _fractions(node: OnnxNode, shape: Sequence[Dim], dtype: DataType, draw: int = 0) -> Value:
    """Uniform numbers strictly between 0 and 1, which `dtype` holds exactly."""
    seed = node.attribute("seed", None)
    identity = _checksum([node.label, *node.proto.output], draw)
    if seed is None:
        bits = random_bits(shape, identity)
    else:
        bits = seeded_bits(shape, _checksum(seed, draw), f"{node.proto.output[0]}.{identity:08x}")
    kept = _FRACTION_BITS[dtype]
    return (ops.cast(ops.shift_right(bits, bits.like(32 - kept)), _real(dtype)) + 0.5) * 2.0**-kept


def _checksum(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


def _real(dtype: DataType) -> DataType:
    return float64 if dtype == float64 else float32


def _result_type(node: OnnxNode) -> tuple[Sequence[Dim], DataType]:
    like = node[0] if node.op_type.endswith("Like") else None
    if not (dtype := node.data_type("dtype", like.dtype if like else float32)).is_float:
        node.fail(f"dtype is {dtype}, but must be a float")
    return like.shape if like else node.attribute("shape"), dtype


@converts("RandomUniform", "RandomUniformLike")
def random_uniform(node: OnnxNode) -> Value:
    (shape, dtype), low, high = _result_type(node), node.attribute("low", 0.0), node.attribute("high", 1.0)
    return ops.cast(_fractions(node, shape, dtype) * (high - low) + low, dtype)


@converts("RandomNormal", "RandomNormalLike")
def random_normal(node: OnnxNode) -> Value:
    shape, dtype = _result_type(node)
    radius, turn = (_fractions(node, shape, _real(dtype), draw) for draw in range(2))
    standard = ops.sqrt(ops.log(radius) * -2) * ops.cos(turn * math.tau)  # Box and Muller
    return ops.cast(standard * node.attribute("scale", 1.0) + node.attribute("mean", 0.0), dtype)


@converts("Bernoulli", since=15)
def bernoulli(node: OnnxNode) -> Value:
    chance = ops.cast(node[0], _real(node[0].dtype))
    return ops.cast(_fractions(node, chance.shape, chance.dtype) < chance, node.data_type("dtype", node[0].dtype))


@converts("Multinomial", since=7)
def multinomial(node: OnnxNode) -> Value:
    (batch, classes), logits = node[0].shape, ops.cast(node[0], _real(node[0].dtype))
    fractions = _fractions(node, (batch, node.attribute("sample_size", 1), classes), logits.dtype)
    # With Gumbel noise added, each logit is the largest with just its softmax probability.
    noisy = ops.reshape(logits, (batch, 1, classes)) - ops.log(-ops.log(fractions))
    return ops.arg_max(noisy, 2, output_data_type=node.data_type("dtype", int32))
