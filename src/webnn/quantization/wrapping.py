"""Puts a quantisation after, and a dequantisation before, each node that an NPU can compute in integers."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from webnn import ops
from webnn.ir import Array, Builder, Constant, DataType, Graph, Node, Value, copy
from webnn.ir.types import float32, uint8, uint16
from webnn.quantization.layers import Layer
from webnn.quantization.observing import Observer
from webnn.quantization.scheme import Form, Replacing

_MIXING = (ops.mul, ops.concat)
"""After the last layer, these may put numbers of unlike sizes side by side, as a detector does boxes and scores."""
_ARITHMETIC = (
    *_MIXING, ops.add, ops.sub, ops.relu, ops.clamp, ops.sigmoid, ops.tanh, ops.gelu,
    ops.hard_swish, ops.softmax, ops.layer_normalization, ops.reduce_mean, ops.pool, ops.average_pool2d,
    ops.leaky_relu, ops.hard_sigmoid, ops.resize,
)  # fmt: skip
_MOVEMENTS = (ops.reshape, ops.transpose, ops.slice)
_BOUNDING = (ops.softmax, ops.attention, ops.layer_normalization, ops.rms_normalization)
"""No mask gets through these."""
_MOST_AXES = 4
_LARGEST_CONSTANT = 1000
"""A larger one is most likely a mask, beside which all else would round to nothing."""
_LEAST_SPAN = 1e-4
_HEADROOM = {uint8: 1, uint16: 2}
"""Other inputs reach further than the samples did, and 16 bits have one to spare."""


class Range(NamedTuple):
    """It includes 0."""

    low: float
    high: float

    @staticmethod
    def of(array: Array) -> Range:
        return Range(float(array.min(initial=0)), float(array.max(initial=0)))

    def joined(self, other: Range) -> Range:
        return Range.of(np.array([*self, *other]))


class Grid(NamedTuple):
    """The numbers that a tensor's levels stand for."""

    scale: float
    zero_point: int
    dtype: DataType

    @staticmethod
    def over(range: Range, dtype: DataType) -> Grid:
        scale = float(np.float32(max(range.high - range.low, _LEAST_SPAN) / dtype.limits[1]))
        return Grid(scale, round(-range.low / scale), dtype)

    def round(self, value: Value) -> Value:
        """A constant is stored as its levels."""
        if isinstance(value, Constant):
            levels = (np.rint(value.array / self.scale) + self.zero_point).clip(*self.dtype.limits)
            return self.dequantized(Constant(levels.astype(self.dtype.numpy), value.name))
        return self.dequantized(ops.quantize_linear(as_type(value, float32), *self._parameters(value.rank)))

    def dequantized(self, levels: Value) -> Value:
        return ops.dequantize_linear(levels, *self._parameters(levels.rank))

    def _parameters(self, rank: int) -> tuple[Constant, Constant]:
        shape = [1] * rank
        return Constant.of(np.full(shape, self.scale), float32), Constant.of(
            np.full(shape, self.zero_point), self.dtype
        )


class Product(NamedTuple):
    """How a layer with quantised weights is computed."""

    width: DataType
    build: Callable[[Node, Value, Grid], Value]
    """Given the node, its input as rounded, and the grid that this lies on."""


def as_type(value: Value, dtype: DataType) -> Value:
    return value if value.dtype is dtype else ops.cast(value, dtype)


class Ranges:
    """Those of a graph's activations: the tensors that its layers read or give, and what is computed from them alone.

    A mask is none. Its samples may all be zeros, and still it may hold minus infinity on another day.
    """

    def __init__(self, observer: Observer, layers: Mapping[Node, Value]) -> None:
        """`layers` gives the input of each."""
        self._observer, self.activations = observer, set[Value]()
        for node in observer.graph.nodes:
            if node in layers:
                self.activations.add(layers[node])
            if node in layers or node.operator in _BOUNDING or self._reads_only_activations(node):
                self.activations.update(node.outputs)

    def _reads_only_activations(self, node: Node) -> bool:
        floats = [value for value in node.operands if value.dtype.is_float]
        constants = [value.array for value in floats if isinstance(value, Constant)]
        if node.operator is ops.pad:
            constants.append(np.array(node["value"]))
        is_modest = all((np.abs(array) <= _LARGEST_CONSTANT).all() for array in constants)
        variables = [value for value in floats if not isinstance(value, Constant)]
        return is_modest and bool(variables) and self.activations.issuperset(variables) and not node.regions

    @cached_property
    def _seen(self) -> dict[Value, Range]:
        graph = self._observer.graph
        values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
        seen = {value: Range(0, 0) for value in values if value in self.activations and value.dtype.is_float}
        for arrays in self._observer.watch(list(seen)):
            seen = {value: range.joined(Range.of(arrays[value])) for value, range in seen.items()}
        return {value: range for value, range in seen.items() if np.isfinite(range).all()}

    def __contains__(self, value: Value) -> bool:
        return value in self._seen

    def grid(self, value: Value, dtype: DataType) -> Grid:
        if isinstance(value, Constant):
            return Grid.over(Range.of(value.array), dtype)
        low, high = (end * _HEADROOM[dtype] for end in self._seen[value])
        if clamp := value.made_by(ops.clamp):  # The HTP may leave the clamping to the grid.
            low, high = np.clip([low, high], clamp["min_value"], clamp["max_value"])
        return Grid.over(Range.of(np.array([low, high])), dtype)


class Wrapping(Replacing):
    """Quantisation spreads from the layers. Any other node is as wide as the widest of its operands."""

    def __init__(
        self, graph: Graph, ranges: Ranges, products: Mapping[Node, Product], others: Mapping[Layer, Form]
    ) -> None:
        super().__init__(others)
        self._ranges, self._products, self._outermost = ranges, products, set(graph.nodes)
        self._before_layers = _leading_to(products.keys(), graph)
        self._grids: dict[Value, Grid] = {}
        self._rounded: dict[tuple[Value, DataType], tuple[Value, Grid]] = {}
        self._rectifiers = {
            node["input"]: node for node in graph.nodes if _rectifies(node) and graph.uses[node["input"]] == 1
        }

    def node(self, node: Node) -> tuple[Value, ...]:
        if node.outputs and node.outputs[0] in self._grids:  # A rectifier, which its input's grid has stood in for.
            return (self[node.output],)
        with Builder.active().labelled(node.label):
            if product := self._products.get(node):
                result = product.build(node, *self._operand(node.operands[0], product.width))
                self._round_result(node, result, product.width)
            elif _excludes_zero(node):
                assert ops.clamp.decomposition
                self.values[node.output] = cast(
                    Value, ops.clamp.decomposition(input=self[node["input"]], **node.options)
                )
            elif not (width := self._width(node)):
                return super().node(node)
            elif _only_moves(node):
                grid = self._grids[node.output] = self._grids[node["input"]]
                self.values[node.output] = grid.round(copy(node, input=self[node["input"]])[0])
            else:
                rounded = {name: self._argument_in(width, node[name]) for name in node.operator.operands}
                self._round_result(node, copy(node, **rounded)[0], width)
        return (self[node.output],)

    def _width(self, node: Node) -> DataType | None:
        """That of the integers in which the node is computed, if it is."""
        if node not in self._outermost or not (node.operator in _ARITHMETIC or _only_moves(node)):
            return None
        if node.operator in _MIXING and node.output not in self._before_layers:
            return None
        tensors = [node.output, *(value for value in node.operands if not isinstance(value, Constant))]
        if not all(each in self._ranges and each.dtype is float32 and each.rank <= _MOST_AXES for each in tensors):
            return None
        widths = [self._grids[value].dtype for value in node.operands if value in self._grids]
        return max(widths, key=lambda dtype: dtype.bits, default=None)

    def _argument_in(self, width: DataType, argument: Value | tuple[Value, ...] | None) -> object:
        if isinstance(argument, tuple):
            return [self._operand(value, width)[0] for value in argument]
        return argument and self._operand(argument, width)[0]

    def _operand(self, value: Value, width: DataType) -> tuple[Value, Grid]:
        if (grid := self._grids.get(value)) and grid.dtype is width:
            return self[value], grid
        if (value, width) not in self._rounded:
            grid = self._ranges.grid(value, width)
            self._rounded[value, width] = grid.round(self[value]), grid
        return self._rounded[value, width]

    def _round_result(self, node: Node, result: Value, width: DataType) -> None:
        """A grid that starts at 0 does the work of a rectifier that follows."""
        if node.output.dtype is not float32 or node.output not in self._ranges:
            self.values[node.output] = as_type(result, node.output.dtype)
            return
        last = self._rectifiers.get(node.output, node)
        grid = self._ranges.grid(last.output, width)
        rounded = grid.round(result)
        for value in node.output, last.output:
            self.values[value], self._grids[value] = rounded, grid


def _leading_to(layers: Container[Node], graph: Graph) -> set[Value]:
    values = set[Value]()
    for node in reversed(graph.nodes):
        if node in layers or not values.isdisjoint(node.outputs):
            values.update(node.inputs)
    return values


def _rectifies(node: Node) -> bool:
    if node.operator is ops.clamp:
        return node["min_value"] == 0 and (node["max_value"] is None or node["max_value"] >= _LEAST_SPAN)
    return node.operator is ops.relu


def _excludes_zero(node: Node) -> bool:
    """The HTP leaves a clamp to the grid of its result, and every grid includes 0."""
    return node.operator is ops.clamp and ((node["min_value"] or 0) > 0 or (node["max_value"] or 0) < 0)


def _only_moves(node: Node) -> bool:
    is_max_pool = node.operator is ops.max_pool2d or (node.operator is ops.pool and node["kind"] == "max")
    return is_max_pool or node.operator in _MOVEMENTS
