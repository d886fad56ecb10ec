"""`MoE` and `QMoE`. Whatever their type, they compute in float32."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from webnn import ops
from webnn.importers import checks, static
from webnn.importers.experts import member, mixture
from webnn.importers.onnx.encodings import E2M1, Encoded, codes_of, decoded
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import MICROSOFT, converts
from webnn.importers.shaping import precomputed, unsqueezed, widened
from webnn.ir import Constant, Dim, Value, dims
from webnn.ir.types import unpack_bits
from webnn.ops.packed import unpacked
from webnn.ops.quantization import per_element

Product: TypeAlias = Callable[[Value, Dim], Value]
"""Multiplies rows by the matrix of the expert with an index."""

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": ops.relu,
    "relu2": lambda x: ops.relu(x) * ops.relu(x),
    "gelu": lambda x: ops.gelu(x, approximate=True),
    "silu": lambda x: x * ops.sigmoid(x),
    "identity": lambda x: x,
}
_GATED = ("swiglu", "geglu")
_FP4_BLOCKS = {"fp4": 32, "nvfp4": 16}
_LEAST_SHARE = 1e-8
_ROUTER_WEIGHTS = 14


@dataclass(frozen=True)
class _Layer:
    """One of the operator's matrices, fc1 to fc3, with its sizes and the positions of its inputs."""

    number: int
    experts: int
    columns: int
    terms: int
    is_quantized: bool

    @property
    def weights(self) -> int:
        return _weights_input(self.number, self.is_quantized)

    @property
    def scales(self) -> int:
        return self.weights + 1

    @property
    def bias(self) -> int:
        return self.weights + (2 if self.is_quantized else 1)

    @property
    def zero_points(self) -> int:
        return 10 + self.number

    @property
    def global_scale(self) -> int:
        return _ROUTER_WEIGHTS + self.number


def _weights_input(number: int, is_quantized: bool) -> int:
    return 3 * number - 1 if is_quantized else 2 * number


def _bits(node: OnnxNode, number: int) -> int:
    if (kind := node.attribute("quant_type", "int")) != "int":
        return 8 if kind == "fp8" else 4
    bits: int = node.attribute(f"fc{number}_expert_weight_bits", node.attribute("expert_weight_bits", 4))
    return bits if bits in (2, 3, 4, 8) else node.fail(f"fc{number} has {bits} bits, but must have 2, 3, 4 or 8")


@converts("MoE", "QMoE", domain=MICROSOFT)
def mixture_of_experts(node: OnnxNode) -> Value:
    input, is_quantized = node[0], node.op_type == "QMoE"
    if node.flag("use_sparse_mixer"):
        node.refuse("use_sparse_mixer, which ONNX Runtime honours on a GPU and ignores on a CPU,")
    *leading, last = checks.shape_of(input, 2, or_more=True)
    # Older files name the axes of the weights in the other order, and lay them out alike. So only their size counts.
    second = codes_of(node.stored(_weights_input(2, is_quantized)))
    count, hidden = node.fixed(checks.shape_of(second, 3)[0]), node.fixed(last)
    if not count * hidden:
        node.fail("it needs at least one expert and one feature")
    inner = node.fixed(second.type.size) // (count * hidden)
    inner = inner * 8 // _bits(node, 2) if is_quantized else inner
    is_fused = node.attribute("activation_type", "relu") in _GATED and node.attribute("swiglu_fusion", 0) != 0

    def projection(number: int, columns: int, terms: int) -> Product:
        layer = _Layer(number, count, columns, terms, is_quantized)
        product = _quantized_product(node, layer) if is_quantized else _float_product(node, layer)
        if not node.has(layer.bias):
            return product
        bias = ops.reshape(node[layer.bias], [count, columns])
        return lambda rows, index: product(rows, index) + widened(member(bias, index))

    up, down = projection(1, 2 * inner if is_fused else inner, hidden), projection(2, hidden, inner)
    linear = projection(3, inner, hidden) if node.has(_weights_input(3, is_quantized)) else None

    def expert(rows: Value, index: Dim) -> Value:
        return down(_activated(node, up(rows, index), linear(rows, index) if linear else None), index)

    tokens = ops.reshape(widened(input), [dims.product(leading), hidden])
    result = mixture(tokens, *_route(node, [tokens.shape[0], count]), count, expert)
    return ops.cast(ops.reshape(result, input.shape), input.dtype)


def _route(node: OnnxNode, shape: Sequence[Dim]) -> tuple[Value, Value]:
    """Each token's experts, and their shares. ONNX Runtime's kernels differ here, and each case follows its own."""
    logits, chosen = ops.reshape(widened(node[1]), shape), node.attribute("k", 1)
    if not 1 <= chosen <= node.fixed(shape[1]):
        node.fail(f"k is {chosen}, but must be from 1 to the number of experts, {shape[1]}")
    is_plain_integer = node.op_type == "QMoE" and node.attribute("quant_type", "int") == "int"
    is_plain_integer = is_plain_integer and 3 not in (_bits(node, 1), _bits(node, 2))
    if node.op_type == "MoE" or is_plain_integer:  # Of equal experts, these take the last.
        choices = static.as_scalar(shape[1] - 1) - ops.top_k(ops.reverse(logits, axes=[1]), chosen)[1]
    else:
        choices = ops.top_k(logits, chosen)[1]

    def of_choices(table: Value) -> Value:
        return ops.gather_elements(table, choices, axis=1, rule=ops.IndexRule.VALID)

    normalizes = node.flag("normalize_routing_weights")
    if not node.has(_ROUTER_WEIGHTS):
        if normalizes or is_plain_integer:
            return choices, ops.softmax(of_choices(logits), 1)
        return choices, of_choices(ops.softmax(logits, 1))
    shares = of_choices(ops.reshape(widened(node[_ROUTER_WEIGHTS]), shape))
    if normalizes:
        total = ops.reduce_sum(shares, axes=[1], keep_dimensions=True)
        shares = ops.select(total.equals(0), total, shares / total)
    return choices, ops.select(shares <= _LEAST_SHARE, shares.like(0), shares) if is_plain_integer else shares


def _activated(node: OnnxNode, gate: Value, linear: Value | None) -> Value:
    kind = node.choice("activation_type", {name: name for name in (*_ACTIVATIONS, *_GATED)}, "relu")
    if kind not in _GATED:
        return _ACTIVATIONS[kind](gate) * linear if linear else _ACTIVATIONS[kind](gate)
    fusion = node.choice("swiglu_fusion", {number: number for number in range(3)}, 0)
    if (fusion == 0) != (linear is not None):
        node.fail(f"{kind} needs either fc3 or a swiglu_fusion of 1 or 2")
    if linear is None:
        rows, half = gate.shape[0], gate.shape[1] // 2
        pairs = ops.split(ops.reshape(gate, [rows, half, 2]), 2, axis=2) if fusion == 1 else ops.split(gate, 2, axis=1)
        gate, linear = (ops.reshape(part, [rows, half]) for part in pairs)
    if kind == "geglu":
        return ops.gelu(gate, approximate=True) * linear
    limit, is_limited_after = node.attribute("swiglu_limit", math.inf), node.flag("swiglu_limit_after_activation")
    gate = gate if is_limited_after else ops.min(gate, gate.like(limit))
    gate = gate * ops.sigmoid(gate * node.attribute("activation_alpha", 1.0))
    gate = ops.min(gate, gate.like(limit)) if is_limited_after else gate
    beta: float = node.attribute("activation_beta", 0.0)
    return gate * (ops.between(linear, -limit, limit) + beta)


def _float_product(node: OnnxNode, layer: _Layer) -> Product:
    weights = ops.reshape(node[layer.weights], [layer.experts, layer.columns, layer.terms])
    return lambda rows, index: rows @ widened(ops.transpose(member(weights, index)))


def _quantized_product(node: OnnxNode, layer: _Layer) -> Product:
    kind = node.attribute("quant_type", "int")
    if any(map(node.has, range(_ROUTER_WEIGHTS + 3, len(node.inputs)))):
        node.refuse("a scale for activations")
    if kind == "int":
        return _integer_product(node, layer)
    if node.has(layer.zero_points):
        node.fail(f"quant_type {kind!r} has no zero points")
    if kind in _FP4_BLOCKS:
        return _float4_product(node, layer, _FP4_BLOCKS[kind])
    return _float8_product(node, layer) if kind == "fp8" else node.refuse(f"the quant_type {kind!r}")


def _refuse_if_prepacked(node: OnnxNode, layer: _Layer) -> None:
    """Exports for CUDA leave the attribute at its default, but have the terms on the second axis, not on the last."""
    prepacked = node.attribute("weights_prepacked", -1)
    if prepacked == 1:
        node.refuse("weights_prepacked=1, which packs integers for one device,")
    is_turned = layer.terms != layer.columns and node[layer.weights].shape[1:2] == (layer.terms,)
    if is_turned and prepacked != 0:
        node.refuse(f"fc{layer.number} in the shape of weights that are packed for CUDA, without weights_prepacked=0,")


def _integer_product(node: OnnxNode, layer: _Layer) -> Product:
    _refuse_if_prepacked(node, layer)
    bits, matrices = _bits(node, layer.number), (layer.experts, layer.columns)
    levels, zero_points = node[layer.weights], node.optional(layer.zero_points)
    scales = ops.reshape(node[layer.scales], [*matrices, node[layer.scales].type.size // math.prod(matrices)])
    if bits == 3:  # Every zero point is the middle one, so each level takes half a byte and moves up by 4.
        halves = unpack_bits(static.array_of(levels), 3) + np.uint8(4)
        levels, zero_points, bits = Constant(halves[::2] | halves[1::2] << 4), None, 4
    levels = ops.reshape(levels, [*matrices, layer.terms * bits // 8])
    block_size = node.attribute("block_size", 0)
    if block_size > 0 and (scales.shape[2] != 1 or block_size == layer.terms):
        if zero_points:
            zero_points = ops.reshape(zero_points, [*matrices, dims.ceildiv(scales.shape[2] * bits, 8)])
        accuracy_level = 4 if bits == 4 and node.attribute("accuracy_level", 0) == 4 else 0
        return _block_product(levels, scales, zero_points, bits, block_size, accuracy_level)

    # A column has one scale and one zero point, which each of its blocks repeats.
    block_size = max(math.gcd(layer.terms, 128), 16)

    def repeated(parameter: Value) -> list[Value]:
        return [ops.expand(ops.reshape(parameter, [*matrices, 1]), [*matrices, dims.ceildiv(layer.terms, block_size)])]

    if zero_points:
        packed = ops.reshape(zero_points, [layer.experts, dims.ceildiv(layer.columns * bits, 8)])
        (zero_points,) = precomputed(lambda packed: repeated(unpacked(packed, bits, layer.columns)), packed)
    return _block_product(levels, precomputed(repeated, scales)[0], zero_points, bits, block_size, 0)


def _block_product(
    levels: Value, scales: Value, zero_points: Value | None, bits: int, block_size: int, accuracy_level: int
) -> Product:
    (_, columns, blocks), block_bytes = scales.shape, block_size * bits // 8

    def product(rows: Value, index: Dim) -> Value:
        matrix = member(levels, index)
        if matrix.shape[1] != blocks * block_bytes:
            matrix = ops.lengthen(matrix, 1, blocks * block_bytes)
        return ops.matmul_n_bits(
            rows,
            ops.reshape(matrix, [columns, blocks, block_bytes]),
            widened(member(scales, index)),
            member(zero_points, index) if zero_points else None,
            bits=bits,
            block_size=block_size,
            accuracy_level=accuracy_level,
        )

    return product


def _global_scales(node: OnnxNode, layer: _Layer) -> Value:
    if layer.number == 3:
        node.refuse("fc3 beside global scales")
    return ops.reshape(node[layer.global_scale], [layer.experts])


def _float4_product(node: OnnxNode, layer: _Layer, block_size: int) -> Product:
    """Twice a float4 is a small integer, so the weights become 8-bit levels."""
    if node.attribute("weights_prepacked", -1) != 1:
        node.refuse("float4 that is packed along the columns, as it is without weights_prepacked=1,")
    matrices = layer.experts, layer.columns
    level_of = (2 * E2M1.numbers + 128).astype(np.uint8)
    levels = ops.reshape(Constant(level_of[unpack_bits(node.constant(layer.weights), 4)]), [*matrices, layer.terms])
    scales = ops.reshape(decoded(node.stored(layer.scales)), [*matrices, layer.terms // block_size])
    product = _block_product(levels, scales, None, 8, block_size, 0)
    if not node.has(layer.global_scale):
        return lambda rows, index: product(rows, index) * 0.5
    overall = _global_scales(node, layer)
    return lambda rows, index: product(rows, index) * (member(overall, index) * 0.5)


def _float8_product(node: OnnxNode, layer: _Layer) -> Product:
    """The chosen experts are decoded as they run."""
    stored, block_size = node.stored(layer.weights), node.attribute("block_size", 0)
    if not isinstance(stored, Encoded):
        node.fail(f"quant_type 'fp8' needs float8 weights, not {stored.dtype}")
    codes = ops.reshape(stored.codes, [layer.experts, layer.columns, layer.terms])
    if block_size > 0:
        blocks = (dims.ceildiv(size, block_size) for size in codes.shape[1:])
        scales = ops.reshape(node[layer.scales], [layer.experts, *blocks])
    else:
        scales = unsqueezed(unsqueezed(_global_scales(node, layer), 1), 1)

    def product(rows: Value, index: Dim) -> Value:
        weights = Encoded(stored.encoding, member(codes, index)).decoded()
        return rows @ ops.transpose(weights * per_element(widened(member(scales, index)), weights, [block_size] * 2))

    return product
