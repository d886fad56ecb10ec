"""int8 weights with a scale for each output, times inputs that are rounded to bytes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from webnn import ops
from webnn.ir import Array, Constant, Node, Value, copy
from webnn.ir.types import float32, uint8
from webnn.ops.quantization import quantized_rows
from webnn.quantization.activations import balancing_divisors, quantized_images, zero_point_for
from webnn.quantization.compensation import Compensation
from webnn.quantization.layers import Layer
from webnn.quantization.levels import Levels, full_levels, unsaturating_levels
from webnn.quantization.observing import Observer, Statistics
from webnn.quantization.scheme import Form, Scheme

_LEAST_WEIGHTS = 1024
_LEAST_POINTWISE_WEIGHTS = 4096  # With fewer, rounding each pixel and scaling its results cost what the products save.
_LEAST_CHANNELS = 8
_MOST_TERMS = 2**31 // (255 * 128)
_LEAST_LIKENESS = 0.8
"""The cosine between two layers' strengths, by channel, from which on one balance of their input suits both."""


@dataclass(frozen=True, eq=False)
class _Input:
    """How the layers that share an input round it."""

    divisors: Array
    factors: Constant
    """Their inverses. Nodes that have the same constant are made only once."""
    zero_point: int | None
    """None if each row has its own."""


class Int8(Scheme):
    def __init__(self, observer: Observer) -> None:
        super().__init__(observer)
        self._inputs: dict[tuple[Layer, ...], _Input] = {}

    def declines(self, layer: Layer) -> str | None:
        if layer.kind == "convolution" and layer.channels < _LEAST_CHANNELS:
            return "it reads few channels, so int8 would be inaccurate and no faster"
        if layer.kind == "convolution" and layer.terms > _MOST_TERMS:
            return "its sums might overflow int32"
        least = _LEAST_POINTWISE_WEIGHTS if layer.kind == "convolution" and _is_pointwise(layer) else _LEAST_WEIGHTS
        return "it is small" if layer.constant.array.size < least else None

    def forms(self, layer: Layer, statistics: Statistics | None) -> Iterator[Form]:
        if layer.kind == "table":
            yield _table(layer)
            return
        input = self._input(layer, statistics)
        divisors = _for_each_weight(layer, input.divisors)
        weights, compensation = layer.weights * divisors, _balanced_compensation(statistics, input, divisors[0])
        if layer.terms <= _MOST_TERMS:
            levels, scales = unsaturating_levels(weights, layer.channels, compensation)
            yield Form("int8", _IntegerProduct(layer, input, _stored(layer, levels), scales).build)
        if layer.kind == "matmul":
            yield _weights_only(layer, input, full_levels(weights, compensation))

    def _input(self, layer: Layer, statistics: Statistics | None) -> _Input:
        if (sharers := self._sharers[layer]) not in self._inputs:
            divisors = balancing_divisors(np.linalg.norm(list(map(_strengths, sharers)), axis=0), statistics)
            zero_point = None
            if not _is_pointwise(layer):
                zero_point = max(zero_point_for(node["input"], statistics, divisors) for node in layer.nodes)
            self._inputs[sharers] = _Input(divisors, Constant(1 / divisors), zero_point)
        return self._inputs[sharers]

    @cached_property
    def _sharers(self) -> dict[Layer, tuple[Layer, ...]]:
        """For each layer, those that round their input together with it, itself included."""
        readers = defaultdict(list)
        for layer in self.layers:
            if layer.has_rows and np.isfinite(layer.constant.array).all():
                readers[_input_key(layer)].append(layer)
        return {layer: alike for layers in readers.values() for alike in _alike(layers) for layer in alike}


def _alike(readers: Sequence[Layer]) -> Iterator[tuple[Layer, ...]]:
    """Groups those that favour the same channels of their input, as a query's, a key's and a value's weights do."""
    waiting = {layer: _strengths(layer) for layer in readers}
    while waiting:
        strengths = waiting.pop(first := next(iter(waiting)))
        others = [layer for layer, own in waiting.items() if own @ strengths >= _LEAST_LIKENESS]
        waiting = {layer: own for layer, own in waiting.items() if layer not in others}
        yield first, *others


def _balanced_compensation(statistics: Statistics | None, input: _Input, divisors: Array) -> Compensation | None:
    if statistics is None or 2 * statistics.count < len(divisors):  # Few rows tell too little to be worth the time.
        return None
    return statistics.compensation(
        input, lambda gram: Compensation.of(gram / np.outer(divisors, divisors), statistics.damping)
    )


def _is_pointwise(layer: Layer) -> bool:
    """Whether each result reads one row or pixel, the one in its own place."""
    if layer.kind == "matmul":
        return True
    is_plain = all({*node["strides"]} == {1} and {*node["padding"]} == {(0, 0)} for node in layer.nodes)
    return is_plain and set(layer.constant.shape[2:]) == {1} and layer.groups == 1


def _input_key(layer: Layer) -> Hashable:
    return _is_pointwise(layer), tuple((layer.input_of(node), _channel_axis(node)) for node in layer.nodes)


def _channel_axis(node: Node) -> int:
    """Counted from the end."""
    return -1 if node.options.get("channels_last", True) else 1 - node.output.rank


def _strengths(layer: Layer) -> Array:
    """The 2-norm of the weights that each channel meets, over that of them all."""
    by_group = layer.weights.reshape(layer.groups, -1, layer.channels)
    squares: Array = np.einsum("gtc,gtc->gc", by_group, by_group, dtype=np.float64).ravel()
    strengths: Array = np.sqrt(squares / (squares.sum() or 1))
    return strengths


def _for_each_weight(layer: Layer, by_channel: Array) -> Array:
    """The number of the channel that each of `layer.weights` meets, in a shape that broadcasts to those."""
    by_group = np.tile(by_channel.reshape(layer.groups, -1), layer.terms // layer.channels)
    return by_group if layer.groups == 1 else by_group.repeat(len(layer.constant.array) // layer.groups, axis=0)


@dataclass(frozen=True)
class _IntegerProduct:
    layer: Layer
    input: _Input
    levels: Constant
    scales: Array

    def build(self, node: Node) -> Value:
        axis, source = _channel_axis(node), self.layer.input_of(node)

        def by_channel(numbers: Value | Array) -> Value:
            vector = ops.cast(numbers, float32) if isinstance(numbers, Value) else Constant(numbers.astype(np.float32))
            return ops.reshape(vector, (*vector.shape, *[1] * (-1 - axis)))

        balanced = ops.cast(source, float32) * by_channel(self.input.factors)
        if self.input.zero_point is None:
            levels, width, zero_point = quantized_rows(balanced, source.rank + axis)
            terms = 0 if self.layer.kind == "matmul" else tuple(range(1, self.levels.rank))
            # ONNX Runtime takes no zero point that varies from row to row.
            sums = self._sums(node, levels, 0) - zero_point * by_channel(self.levels.array.sum(axis=terms))
        else:
            levels, width = quantized_images(balanced, self.input.zero_point)
            sums = self._sums(node, levels, self.input.zero_point)
        result = sums * width * by_channel(self.scales / 255)
        if bias := node.arguments.get("bias"):
            result += by_channel(bias)
        return ops.cast(result, node.output.dtype)

    def _sums(self, node: Node, levels: Value, zero_point: int) -> Value:
        if self.layer.kind == "matmul":
            return ops.cast(ops.matmul_integer(levels, self.levels), float32)
        padding = Constant.of(zero_point, uint8) if zero_point else None
        return ops.cast(ops.convolution_integer(levels, self.levels, padding, **node.options), float32)


def _stored(layer: Layer, levels: Array) -> Constant:
    return Constant(layer.stored(levels), layer.constant.name)


def _weights_only(layer: Layer, input: _Input, rounded: Levels) -> Form:
    scales = rounded.scales[None]
    operands = _stored(layer, rounded.levels), Constant(scales), Constant(np.zeros_like(scales, np.int8))

    def build(node: Node) -> Value:
        balanced = ops.cast(node["a"], float32) * input.factors
        return ops.cast(balanced @ ops.dequantize_linear(*operands), node.output.dtype)

    return Form("int8 with float inputs", build)


def _table(layer: Layer) -> Form:
    rounded = full_levels(layer.weights)
    tables = _stored(layer, rounded.levels), Constant(rounded.scales[:, None])

    def build(node: Node) -> Value:
        levels, scales = (copy(node, input=table)[0] for table in tables)
        return ops.cast(ops.cast(levels, float32) * scales, node.output.dtype)

    return Form("int8", build)
