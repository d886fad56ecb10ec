"""The ONNX table for Qualcomm's HTP, through ONNX Runtime's QNN provider.

It leaves out what the HTP gets wrong or crashes on, and what has another form that stays there. The provider moves
whatever else it lacks by itself, and says so.
"""

import math

import numpy as np

from webnn import ops
from webnn.backends import forms
from webnn.backends.onnx import qnn_masks
from webnn.backends.onnx.dialects import WORKED_AROUND, for_a_session, scales_by_powers_of_two
from webnn.backends.onnx.table import SHORT_REALS
from webnn.backends.onnx.writer import OnnxWriter
from webnn.ir import Array, Constant, Node, Trait, Value, copy, dims, operators_with, ranks
from webnn.ir.types import (
    ANY,
    NIBBLES,
    bfloat16,
    boolean,
    float32,
    float64,
    int4,
    int8,
    int32,
    int64,
    uint8,
    uint32,
    uint64,
)
from webnn.ops.windows import join_layout, split_layout
from webnn.passes.abilities import INDEX_OPERATORS, Indexing
from webnn.passes.bounds import Bounds, Interval

_NUMBERS = SHORT_REALS | {int32, int64}
_EXACT_IN_FLOAT32 = 2**24

QNN = for_a_session(WORKED_AROUND).derive(
    name="qnn",
    indexing=dict.fromkeys(INDEX_OPERATORS, Indexing((int32,), wraps=False, outside="unsafe")),
    types=ANY - {float64, bfloat16},
    max_rank=5,
    sizes="fixed",
    empty_tensors=False,
    cut_types=frozenset({int64, uint64, uint32}),
    loses_nan=(),  # The HTP has none to keep.
    prepare=qnn_masks.with_shifted_masks,
    on_host=qnn_masks.on_host,
)
QNN.remove(ops.if_else, ops.loop, ops.non_zero, ops.read_dimension, ops.shift_left, ops.shift_right)
QNN.remove(ops.log_softmax, ops.softsign, ops.triangular, ops.remainder, ops.matmul_integer, ops.convolution_integer)
QNN.restrict(ops.div, ops.pow, ops.neg, ops.relu, ops.clamp, ops.pad, ops.matmul, ops.pool, types=SHORT_REALS)
QNN.restrict(ops.bitwise_not, ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, types={boolean})
QNN.restrict(
    ops.add, ops.sub, ops.mul, ops.max, ops.min, ops.abs, ops.sign, ops.compare, ops.select, ops.arg_max, ops.arg_min,
    ops.reduce_max, ops.reduce_min, ops.top_k, ops.scatter_elements, ops.scatter_nd,
    types=_NUMBERS,
)  # fmt: skip
QNN.restrict(
    ops.transpose, ops.expand, ops.concat, ops.split, ops.tile, ops.gather, ops.gather_elements, ops.gather_nd,
    types=_NUMBERS | {boolean},
)  # fmt: skip
QNN.restrict(
    ops.pool,
    unless=lambda node: node["kind"] == "average" and forms.is_padded(node) and "the HTP's padded averages go wrong",
)


def _misplaces_samples(node: Node) -> str | None:
    is_exact = node["mode"] != "nearest" or scales_by_powers_of_two(node)
    return None if is_exact else "the HTP rounds the positions of nearest samples"


QNN.restrict(ops.resize, unless=_misplaces_samples)


def _scatter_objection(node: Node) -> str | None:
    adds_floats = node.operator is ops.scatter_nd and node["reduction"] == "add" and node.output.dtype.is_float
    return None if adds_floats or node["reduction"] == "none" else "the HTP combines such updates wrongly"


QNN.restrict(ops.scatter_elements, ops.scatter_nd, unless=_scatter_objection)


def _may_be_inexact(node: Node) -> str | None:
    if node.operands[0].dtype.is_float:
        return None
    bounds = Bounds()
    reach = max(abs(end) for value in (*node.operands, *node.outputs) for end in bounds(value).numeric())
    return f"the HTP's integer {node.operator.name} is inexact for large values" if reach > _EXACT_IN_FLOAT32 else None


def _may_overflow(node: Node) -> str | None:
    dtype = node.output.dtype
    is_unbounded = dtype.is_integer and Bounds()(node.output) == Interval.of(dtype)
    return f"the HTP's integer {node.operator.name} saturates, and this one might overflow" if is_unbounded else None


QNN.restrict(ops.add, ops.sub, unless=_may_overflow)
QNN.restrict(
    ops.mul, ops.reduce_sum, ops.reduce_product, ops.cumulative_sum, ops.arg_max, ops.arg_min, ops.top_k,
    unless=_may_be_inexact,
)  # fmt: skip


def _cast_objection(node: Node) -> str | None:
    input, dtype = node["input"], node.output.dtype
    if not {input.dtype, dtype} <= _NUMBERS | {uint8, int8, uint32, uint64, boolean} or dtype is int8:
        return f"the HTP has no cast from {input.dtype} to {dtype}"
    if input.dtype.is_integer and not dtype.is_float and not Bounds()(input).fits(dtype):
        return f"the HTP's cast to {dtype} does not wrap around"
    return None


QNN.restrict(ops.cast, unless=_cast_objection)
QNN.rewrites(ops.cast)(forms.truth_from_compare)


def _passes_for_elementwise(node: Node) -> str | None:
    source = node["a"].made_by(ops.reshape)
    keeps_shape = node["a"].shape == node.output.shape and node.output.shape[-1] != 1
    is_at_risk = source and keeps_shape and source["input"].shape[-1:] == (1,)
    return "the HTP cancels the reshapes around such a product" if is_at_risk else None


QNN.restrict(ops.matmul, ops.gemm, unless=_passes_for_elementwise)


def _as_quotient(node: Node) -> tuple[Value, Value] | None:
    """The dividend and divisor, if a product is one with the inverse of a square root."""
    for factor, other in node.operands, node.operands[::-1]:
        if inverse := factor.made_by(ops.div, ops.reciprocal):
            *numerator, root = inverse.operands
            is_unit = all(isinstance(one, Constant) and one.rank == 0 and one.array == 1 for one in numerator)
            if is_unit and root.made_by(ops.sqrt):
                return other, root
    return None


@QNN.rewrites(ops.mul)
def divide_by_root(node: Node) -> Value | None:
    return ops.div(*quotient) if (quotient := _as_quotient(node)) else None


QNN.restrict(ops.mul, unless=lambda node: _as_quotient(node) and "the HTP mixes up batches in such a normalisation")


def pool_from_convolution(node: Node) -> Value | None:
    """Padding ahead of an average goes wrong too, but a depthwise convolution takes any padding."""
    input: Value = node["input"]
    if node["kind"] == "max" or not input.dtype.is_float or node.dimension_names():
        return None
    # Scaling each term keeps the total within float16, and a power of two keeps it exact.
    share = 0.5 ** (math.prod(node["window"]) - 1).bit_length()
    window = {name: node[name] for name in ("strides", "dilations", "padding", "channels_last")}

    def means(value: Value, channels: int) -> Value:
        filter = Constant.of(np.full([channels, 1, *node["window"]], share), input.dtype)
        return ops.convolution(value, filter, groups=channels, **window)

    _, count, spatial = split_layout(input.shape, node["channels_last"])
    channels = dims.evaluate(count, {})
    if node["kind"] == "sum":
        return means(input, channels) / share
    covered = means(ops.expand(input.like(1), join_layout(1, 1, spatial, node["channels_last"])), 1)
    return means(input, channels) / ops.select(covered > 0, covered, covered.like(1))


QNN.other_forms[ops.pool] = (pool_from_convolution, *QNN.other_forms[ops.pool])


@QNN.rewrites(ops.neg)
def subtract_from_zero(node: Node) -> Value | None:
    return node["input"].like(0) - node["input"] if node.output.dtype.is_integer else None


# A gather stays on the HTP for bytes only if they pass for quantised numbers.
@QNN.lowers(ops.gather, types={uint8})
def lower_byte_gather(out: OnnxWriter, node: Node) -> str:
    unit = out.constant(1, float32), out.constant(0, uint8)
    gathered = out.op("Gather", out.op("DequantizeLinear", node["input"], *unit), node["indices"], axis=node["axis"])
    return out.op("QuantizeLinear", gathered, *unit)


@QNN.rewrites(ops.gather_block_quantized)
def table_of_bytes(node: Node) -> Value | None:
    """The HTP cannot take bits apart, so each level gets a byte. Rows are still dequantised only once gathered."""
    table, zero_points, scales, bits = node["input"], node["zero_points"], node["scales"], node["bits"]
    is_constant = isinstance(table, Constant) and isinstance(zero_points, Constant | None)
    if bits == 8 or node["gather_axis"] != 0 or not is_constant:
        return None

    def unpacked(packed: Constant) -> Array:
        if packed.dtype in NIBBLES:
            return (packed.array.astype(np.int8) + 8 * (packed.dtype is int4)).astype(np.uint8)
        return forms.unpacked_levels(packed.array, bits)

    blocks = [dims.evaluate(size, {}) for size in scales.shape]
    default = 1 << bits - 1 if table.dtype in (uint8, int4) else 0
    zeros = unpacked(zero_points)[..., : blocks[-1]] if zero_points else np.full(blocks, default, np.uint8)
    return copy(node, input=Constant(unpacked(table), table.name), zero_points=Constant(zeros), bits=8)[0]


def _unsaturated_clamp(node: Node) -> Node | None:
    """The clamp before a quantisation, unless the levels are known to end where it does, to within a step."""
    clamp: Node | None = node["input"].made_by(ops.clamp, ops.relu)
    if not clamp or not isinstance(node["scale"], Constant) or not isinstance(node["zero_point"], Constant):
        return clamp
    low, high = clamp.options.get("min_value", 0), clamp.options.get("max_value")
    lowest, highest = node.output.dtype.limits
    scale, zero = (node[name].array.astype(np.float64) for name in ("scale", "zero_point"))
    passes_low = low is not None and ((lowest + 1 - zero) * scale <= low).any()
    passes_high = high is not None and ((highest - 1 - zero) * scale >= high).any()
    return clamp if passes_low or passes_high else None


QNN.restrict(
    ops.quantize_linear, unless=lambda node: bool(_unsaturated_clamp(node)) and "the provider drops the clamp before it"
)


@QNN.rewrites(ops.quantize_linear)
def quantize_between_extremes(node: Node) -> Value | None:
    if not (clamp := _unsaturated_clamp(node)) or not clamp.operator.decomposition:
        return None
    return copy(node, input=clamp.operator.decomposition(**clamp.arguments))[0]


def _too_many_axes(node: Node) -> str | None:
    values = (*node.operands, *node.outputs)
    if all(value.rank <= 4 for value in values):
        return None
    if node.operator in _IN_FIVE_AXES and all(value.dtype.is_float for value in values):
        return None
    if node.operator is ops.reshape and node.output.dtype not in QNN.cut_types:
        return None
    return f"the HTP's {node.operator.name} takes at most 4 axes of {values[0].dtype}"


_IN_FIVE_AXES = (
    ops.transpose, ops.expand, ops.slice, ops.reverse, ops.concat, ops.split, ops.tile, ops.pad, ops.add, ops.sub,
    ops.mul, ops.div, ops.reduce_sum, ops.reduce_mean, ops.softmax, ops.layer_normalization, ops.convolution,
    ops.transposed_convolution, ops.pool, ops.instance_normalization,
)  # fmt: skip
QNN.restrict(*(set(QNN.entries) - {ops.quantize_linear, ops.dequantize_linear}), unless=_too_many_axes)
QNN.restrict(ops.tile, ops.pad, ranks=ranks(1))
QNN.rewrites(ops.gather)(forms.gather_in_three_axes)


@QNN.rewrites(*operators_with(Trait.ELEMENTWISE))
def _in_four_axes(node: Node) -> Value | None:
    return forms.elementwise_in_fewer_axes(node) if node.output.rank > 4 else None
