"""The static form, for Qualcomm's HTP: weights have a scale for each output, and each activation one fixed scale."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from webnn import ops
from webnn.ir import Array, Builder, Constant, DataType, Graph, Node, Value, copy
from webnn.ir.types import int4, int8, uint8, uint16
from webnn.quantization.compensation import Compensation
from webnn.quantization.layers import Layer
from webnn.quantization.levels import full_levels, nearest_levels
from webnn.quantization.observing import Observer, Statistics
from webnn.quantization.scheme import Form, Scheme
from webnn.quantization.wrapping import Grid, Product, Ranges, Wrapping, as_type

_TRANSFORMER_PARTS = (ops.attention, ops.layer_normalization, ops.rms_normalization)
"""Their activations have outliers, beside which the rest would get too few of 256 levels."""
_LARGEST_BIAS = 2**30
_CLIPPINGS = np.linspace(1, 0.4, 13, dtype=np.float32)
_TINY = np.finfo(np.float32).tiny ** 0.25
"""The least scale. Its product with that of an input is still a normal number."""


@dataclass(frozen=True)
class _StaticForm(Form):
    product: Product


class Static(Scheme):
    def __init__(self, observer: Observer, weight_type: DataType) -> None:
        if not observer.samples:
            raise ValueError("the static form for the qnn back end needs samples, from which to fix its scales")
        super().__init__(observer)
        self._weight_type, self._outermost = weight_type, set(observer.graph.nodes)
        self._ranges = Ranges(observer, {node: layer.input_of(node) for layer in self.layers for node in layer.nodes})
        is_transformer = any(node.operator in _TRANSFORMER_PARTS for node in observer.graph.nodes)
        self._widths = (uint16,) if is_transformer else (uint8, uint16)

    def declines(self, layer: Layer) -> str | None:
        if not self._outermost.issuperset(layer.nodes):
            return "it lies inside control flow"
        if layer.kind != "table" and not all(layer.input_of(node) in self._ranges for node in layer.nodes):
            return "its input is not always finite, or is a constant"
        if not all(isinstance(node.arguments.get("bias"), Constant | None) for node in layer.nodes):
            return "its bias is not a constant"
        return None

    def forms(self, layer: Layer, statistics: Statistics | None) -> Iterator[Form]:
        if layer.kind == "table":
            yield Form("int8", partial(_look_up, *_table_in_bytes(layer)))
            return
        compensation = None
        if statistics:
            compensation = statistics.compensation("static", lambda gram: Compensation.of(gram, statistics.damping))
        # A depthwise filter is too small to be worth 4 bits.
        for dtype in dict.fromkeys([self._weight_type if layer.groups == 1 else int8, int8]):
            weights = _Weights.of(layer, dtype, self._least_scales(layer), compensation)
            for width in self._widths if dtype is int8 else self._widths[:1]:
                product = Product(width, weights.multiply)
                yield _StaticForm(f"{dtype} with {width} activations", partial(self._alone, layer, product), product)

    def _least_scales(self, layer: Layer) -> Array:
        """A bias is stored in int32, in units of the input's scale times the weights'."""
        least = np.array(_TINY, np.float32)
        for node in layer.nodes:
            if bias := node.arguments.get("bias"):
                finest = self._ranges.grid(layer.input_of(node), uint16).scale
                least = np.maximum(least, np.abs(bias.array.astype(np.float32)) / finest / _LARGEST_BIAS)
        return least

    def _alone(self, layer: Layer, product: Product, node: Node) -> Value:
        """The layer among others that stay as they are, which shows how sensitive it is."""
        grids = [self._ranges.grid(layer.input_of(each), product.width) for each in layer.nodes]
        grid = max(grids, key=lambda grid: grid.scale)
        return as_type(product.build(node, grid.round(layer.input_of(node)), grid), node.output.dtype)

    def assemble(self, forms: Mapping[Layer, Form]) -> Graph:
        by_node = {node: form for layer, form in forms.items() for node in layer.nodes}
        products = {node: form.product for node, form in by_node.items() if isinstance(form, _StaticForm)}
        tables = {layer: form for layer, form in forms.items() if layer.kind == "table"}
        graph = self.observer.graph
        return Wrapping(graph, self._ranges, products, tables).graph(graph, Builder())


@dataclass(frozen=True)
class _Weights:
    layer: Layer
    levels: Constant
    scales: Array

    @staticmethod
    def of(layer: Layer, dtype: DataType, least_scales: Array, compensation: Compensation | None) -> _Weights:
        weights, highest = layer.weights, dtype.limits[1]
        scales = np.abs(weights).max(axis=1) / np.float32(highest)
        if dtype is int4:  # So few levels are better spent on the many weights than on the largest.
            errors = [_squared_errors(weights, np.maximum(scales * share, _TINY), highest) for share in _CLIPPINGS]
            scales = scales * _CLIPPINGS[np.argmin(errors, axis=0)]
        scales = np.maximum(scales, least_scales)
        stored = layer.stored(nearest_levels(weights / scales[:, None], highest, compensation).astype(dtype.numpy))
        return _Weights(layer, Constant(stored, layer.constant.name), scales)

    def multiply(self, node: Node, input: Value, grid: Grid) -> Value:
        if self.layer.kind == "matmul":
            return input @ _dequantized(self.levels, self.scales[None])
        filter, bias = _dequantized(self.levels, self.scales.reshape(-1, *[1] * (self.levels.rank - 1))), node["bias"]
        if bias:
            scales = self.scales * np.float32(grid.scale)
            bias = _dequantized(Constant(np.rint(bias.array.astype(np.float64) / scales).astype(np.int32)), scales)
        return copy(node, input=input, filter=filter, bias=bias)[0]


def _squared_errors(weights: Array, scales: Array, highest: float) -> Array:
    steps = scales[:, None]
    errors: Array = np.square(nearest_levels(weights / steps, highest) * steps - weights).sum(axis=1)
    return errors


def _dequantized(levels: Constant, scales: Array) -> Value:
    return ops.dequantize_linear(levels, Constant(scales), Constant(np.zeros(scales.shape, levels.array.dtype)))


def _table_in_bytes(layer: Layer) -> tuple[Constant, Constant]:
    """Each row as shares of its largest weight, and that weight."""
    levels, scales = full_levels(layer.weights)
    return Constant(levels.view(np.uint8) ^ 128, layer.constant.name), Constant(scales[:, None] * 127)


def _look_up(levels: Constant, peaks: Constant, node: Node) -> Value:
    """The HTP gathers bytes only if one scale serves them all, so each row is scaled once it is gathered."""
    shares = Grid(1 / 127, 128, uint8)
    rows = shares.round(copy(node, input=shares.dequantized(levels))[0])
    return as_type(rows * copy(node, input=peaks)[0], node.output.dtype)
