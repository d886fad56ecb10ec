"""4-bit weights in blocks, for matmuls and embedding tables. Other layers are quantised as for int8."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from webnn import ops
from webnn.ir import Array, Constant, DataType, Node, Value, dims
from webnn.ir.types import float16, float32, int32, int64
from webnn.quantization.compensation import Compensation
from webnn.quantization.int8 import Int8
from webnn.quantization.layers import Layer
from webnn.quantization.observing import Observer, Statistics
from webnn.quantization.rounding import BLOCK_SIZE, BlockedWeights, round_blocks
from webnn.quantization.scheme import Form

_SMALLEST_BLOCK = 16
_FEWEST_ROWS = 16
_ROWS_COMPARED = 1024
_DOUBT = 0.5
"""The share by which each variance is raised where rows are no more than inputs, since correlations are then chance."""


class Packed(NamedTuple):
    levels: Constant
    scales: Constant
    zero_points: Constant | None
    bits: int
    block_size: int

    @staticmethod
    def of(rounded: BlockedWeights, layer: Layer) -> Packed:
        name = layer.constant.name or layer.name
        zero_points = None if rounded.zero_points is None else Constant(rounded.zero_points, f"{name}.zero_points")
        levels, scales = Constant(rounded.levels, name), Constant(rounded.scales, f"{name}.scales")
        return Packed(levels, scales, zero_points, rounded.bits, rounded.block_size)


class Int4(Int8):
    def __init__(self, observer: Observer) -> None:
        super().__init__(observer)
        self._packed: dict[tuple[Layer, int], Packed] = {}

    def forms(self, layer: Layer, statistics: Statistics | None) -> Iterator[Form]:
        if layer.kind == "convolution" or layer.channels < _SMALLEST_BLOCK:
            yield from super().forms(layer, statistics)
            return
        for bits in (8,) if layer.kind == "table" and _is_delicate(layer.constant.array) else (4, 8):
            self._packed[layer, bits] = packed = self._shared(layer, bits) or self._round(layer, bits, statistics)
            build = partial(_look_up if layer.kind == "table" else multiply_packed, packed)
            yield Form(f"int{bits} blocks", build)

    def _shared(self, table: Layer, bits: int) -> Packed | None:
        """Tied weights are rounded for the matmul, whose errors do more harm, and then serve the table too."""
        for (layer, own_bits), packed in self._packed.items() if table.kind == "table" else ():
            if own_bits == bits and layer.dtype is table.dtype and table.is_tied_to(layer):
                return packed
        return None

    def _round(self, layer: Layer, bits: int, statistics: Statistics | None) -> Packed:
        rounded = round_blocks(
            layer.weights,
            bits,
            _SMALLEST_BLOCK if layer.channels == _SMALLEST_BLOCK else BLOCK_SIZE,
            symmetric=bits == 8,
            compensation=_compensation_for(statistics) if statistics and bits == 4 else None,
            scale_type=_scale_type(layer.dtype).numpy,
        )
        return Packed.of(rounded, layer)


def _compensation_for(statistics: Statistics) -> Compensation | None:
    def make(gram: Array) -> Compensation:
        doubt = min(1, len(gram) / statistics.count) * _DOUBT
        return Compensation.of(gram + np.diag(doubt * np.diagonal(gram)))

    return statistics.compensation("blocks", make)


def _scale_type(dtype: DataType) -> DataType:
    return float16 if dtype is float16 else float32


def _is_delicate(table: Array) -> bool:
    """Whether a table's few rows are shared by all tokens, or its neighbouring rows are alike, as positions are.

    Errors of 4 bits would be as large as what tells such rows apart.
    """
    if len(table) < _FEWEST_ROWS:
        return True
    chosen = np.linspace(0, len(table) - 2, min(len(table) - 1, _ROWS_COMPARED)).astype(np.intp)
    rows, following = table[chosen].astype(np.float64), table[chosen + 1].astype(np.float64)
    return bool(np.square(rows - following).mean() < rows.var(axis=0).mean())  # Unrelated rows give twice that.


def multiply_packed(packed: Packed, node: Node) -> Value:
    product = ops.matmul_n_bits(
        ops.cast(node["a"], packed.scales.dtype),
        packed.levels,
        packed.scales,
        packed.zero_points,
        bits=packed.bits,
        block_size=packed.block_size,
        accuracy_level=ops.INT8_LEVEL,
    )
    return ops.cast(product, node.output.dtype)


def _look_up(packed: Packed, node: Node) -> Value:
    rows, *blocks = packed.levels.shape
    indices: Value = node["indices"]
    found = ops.gather_block_quantized(
        ops.reshape(packed.levels, [rows, dims.product(blocks)]),
        indices if indices.dtype is int32 else ops.cast(indices, int64),
        packed.scales,
        packed.zero_points,
        bits=packed.bits,
        block_size=packed.block_size,
        rule=node["rule"],
    )
    return ops.cast(ops.slice_axis(found, found.rank - 1, 0, node.output.shape[-1]), node.output.dtype)
