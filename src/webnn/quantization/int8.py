"""int8 weights with a scale for each output, and activations that are rounded to bytes as the model runs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from webnn import ops
from webnn.ir import Constant, Node, Value, copy
from webnn.quantization.layers import Layer
from webnn.quantization.observing import Statistics
from webnn.quantization.scheme import Form, Scheme

_LEAST_WEIGHTS = 1024


class Int8(Scheme):
    def declines(self, layer: Layer) -> str | None:
        return "it is small" if layer.constant.array.size < _LEAST_WEIGHTS else None

    def forms(self, layer: Layer, statistics: Statistics | None) -> Iterator[Form]:
        weights = layer.weights
        scales = np.maximum(np.abs(weights).max(axis=1) / 127, np.finfo(np.float32).tiny)
        levels = Constant(layer.stored(np.rint(weights / scales[:, None]).astype(np.int8)), layer.constant.name)
        scales = scales.reshape((1, -1) if layer.kind == "matmul" else (-1, *[1] * (levels.rank - 1)))
        parameters = Constant(scales), Constant(np.zeros(scales.shape, np.int8))

        def build(node: Node) -> Value:
            name = {"matmul": "b", "convolution": "filter", "table": "input"}[layer.kind]
            return copy(node, **{name: ops.cast(ops.dequantize_linear(levels, *parameters), layer.dtype)})[0]

        yield Form("int8", build)
