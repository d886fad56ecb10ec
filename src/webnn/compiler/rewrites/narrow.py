"""Products whose operands are narrower than their sums: quantised ones, and bfloat16 ones on request.

Rules turn them into two operators that the tuned kernels take as they stand. Zero points become ordinary arithmetic
around those, which fuses with its neighbours.
"""

from __future__ import annotations

import numpy as np

from webnn import ops
from webnn.compiler.isa import Target
from webnn.compiler.kernels import convolution, winograd
from webnn.compiler.kernels.byte_tiles import multiplies_as_bytes
from webnn.compiler.kernels.formats import byte_format
from webnn.compiler.kernels.site import known_array
from webnn.compiler.operators import narrow_convolution, narrow_matmul, quantization_parameters, whole_numbers
from webnn.compiler.plan import Plan
from webnn.compiler.rewrites.windows import padded_beforehand
from webnn.ir import Array, Builder, Constant, Node, Results, Rule, Value, dims, rule
from webnn.ir.types import bfloat16, float32, int8, int16, int32, uint8
from webnn.ops.axiswise import along, lengthen

_MOST_EXACT_TAPS = 256  # float32 sums that many products of 9-bit integers exactly.
_LEAST_BFLOAT_TERMS = 16


@rule(ops.cast)
def stay_in_floats(node: Node) -> Value | None:
    source = node["input"].made_by(whole_numbers)
    return source["input"] if source and node.output.dtype is float32 else None


@rule(ops.dynamic_quantize_linear)
def find_range_in_one_pass(node: Node) -> Results:
    input = node["input"]
    parameters = quantization_parameters(input)
    scale, zero_point = (ops.reshape(ops.slice_axis(parameters, 0, at, 1), []) for at in range(2))
    return ops.cast(ops.round_even(input / scale) + zero_point, uint8), scale, ops.cast(zero_point, uint8)


def _as_floats(levels: Value) -> Value:
    """If they have only just been rounded from floats, they need not pass through bytes."""
    cast = levels.made_by(ops.cast)
    shift = cast["input"].made_by(ops.add) if cast and not Builder.active().is_shared(levels) else None
    if not shift or shift.output.dtype is not float32 or not shift["a"].made_by(ops.round_even):
        return ops.cast(levels, float32)
    if not isinstance(shift["b"], Constant) or (shift["b"].array % 1).any():
        return ops.cast(levels, float32)
    rounded, (lowest, highest) = shift.output, levels.dtype.limits
    return ops.clamp(ops.select(rounded.equals(rounded), rounded, rounded.like(0)), min_value=lowest, max_value=highest)


def _whole_words(value: Value, axis: int, terms: int) -> Value:
    return lengthen(value, axis, dims.ceildiv(value.shape[axis], terms) * terms)


def _convolve(node: Node, input: Value, filter: Array, fill: Value, terms: int = 2) -> Value:
    """`terms` is the depth of the weights' format."""
    groups = node["groups"]
    if missing := -filter.shape[1] % terms:
        grouped = _whole_words(ops.reshape(input, (*input.shape[:-1], groups, filter.shape[1])), input.rank, terms)
        filter = np.pad(filter, [(0, 0), (0, missing), *[(0, 0)] * (filter.ndim - 2)])
        input = ops.reshape(grouped, (*input.shape[:-1], groups * filter.shape[1]))
    window = {name: node[name] for name in ("strides", "dilations", "padding", "groups")}
    if padded := padded_beforehand(node, input, fill):
        input, window["padding"] = padded, [(0, 0)] * len(node["padding"])
    return narrow_convolution(input, Constant(filter), ops.expand(fill, [filter.shape[1] * filter.shape[-1]]), **window)


def _centered(levels: Value, zero_point: Value | None) -> Value:
    return ops.cast(levels, int16) if zero_point is None else ops.cast(levels, int16) - ops.cast(zero_point, int16)


def _in_pairs(shorts: Value) -> Value:
    """Each two rows of int16 as one row of int32 words."""
    *batch, rows, columns = (padded := ops.cast(_whole_words(shorts, shorts.rank - 2, 2), int32)).shape
    paired = ops.reshape(padded, (*batch, rows // 2, 2 * columns))
    low, high = (ops.slice_axis(paired, paired.rank - 1, start, columns) for start in (0, columns))
    return low & 0xFFFF | high * 0x10000


def _centered_weights(levels: Value, zero_point: Value | None) -> Array | None:
    """As int8 if they fit, else as int16; None if they are not constant."""
    if not isinstance(levels, Constant) or not isinstance(zero_point, Constant | None):
        return None
    if levels.dtype is int8 and (zero_point is None or not zero_point.array.any()):
        return levels.array
    weights: Array = np.subtract(levels.array, 0 if zero_point is None else zero_point.array, dtype=np.int16)
    return weights.astype(np.int8) if np.array_equal(weights.astype(np.int8), weights) else weights


def _as_native_bytes(target: Target, levels: Value, zero_point: Value | None) -> tuple[Value, Value]:
    """Some processors multiply unsigned bytes by signed weights, and others signed ones."""
    native, zero_point = target.byte_dot_type, zero_point or levels.like(0)
    if levels.dtype is native:
        return levels, zero_point
    sign_bit = 128 if native is uint8 else -128
    return ops.cast(levels, native) ^ sign_bit, ops.cast(zero_point, native) ^ sign_bit


def integer_rules(plan: Plan) -> list[Rule]:
    target = plan.target
    depth = byte_format(target).depth

    @rule(ops.matmul_integer)
    def multiply_integers(node: Node) -> Results | None:
        a, b, last = node["a"], node["b"], node["a"].rank - 1
        weights = _centered_weights(b, node["b_zero_point"])
        if weights is not None and multiplies_as_bytes(target, weights.swapaxes(-1, -2)):
            levels, zero_point = _as_native_bytes(target, a, node["a_zero_point"])
            sums = Constant(weights.sum(axis=-2, dtype=np.int32, keepdims=True))
            return (
                narrow_matmul(_whole_words(levels, last, depth), Constant(weights)) - ops.cast(zero_point, int32) * sums
            )
        right = _in_pairs(_centered(b, node["b_zero_point"])) if weights is None else Constant(weights)
        return narrow_matmul(_whole_words(_centered(a, node["a_zero_point"]), last, 2), right)

    @rule(ops.convolution_integer)
    def convolve_integers(node: Node) -> Results | None:
        input, filter, zero_point = node["input"], node["filter"], node["filter_zero_point"]
        weights = _centered_weights(filter, None if zero_point is None else along(zero_point, 0, filter.rank))
        if weights is None or not convolution.has_fixed_filter(node):
            plan.decline(node, "integer kernel", "the filter or its zero point is not a constant")
            return None
        if convolution.is_depthwise(node):
            if weights[0].size > _MOST_EXACT_TAPS:
                plan.decline(node, "integer kernel", f"a depthwise window has over {_MOST_EXACT_TAPS} taps")
                return None
            exact = _as_floats(input) - ops.cast(node["input_zero_point"] or input.like(0), float32)
            return whole_numbers(ops.convolution(exact, Constant(weights.astype(np.float32)), **node.options))
        if not multiplies_as_bytes(target, np.moveaxis(weights, (0, 1), (-2, -1))):
            return _convolve(node, _centered(input, node["input_zero_point"]), weights, Constant.of(0, int16))
        levels, fill = _as_native_bytes(target, input, node["input_zero_point"])
        sums = Constant(weights.reshape(len(weights), -1).sum(axis=1, dtype=np.int32))
        return _convolve(node, levels, weights, fill, depth) - ops.cast(fill, int32) * sums

    return [multiply_integers, convolve_integers, stay_in_floats, find_range_in_one_pass]


def bfloat16_rules(plan: Plan) -> list[Rule]:
    @rule(ops.matmul)
    def multiply_in_bfloat16(node: Node) -> Results | None:
        a, weights = node["a"], known_array(node["b"])
        if a.dtype is not float32 or weights is None or weights.shape[-2] < _LEAST_BFLOAT_TERMS:
            return None
        return narrow_matmul(_whole_words(ops.cast(a, bfloat16), a.rank - 1, 2), Constant(weights))

    @rule(ops.convolution)
    def convolve_in_bfloat16(node: Node) -> Results | None:
        input, weights = node["input"], known_array(node["filter"])
        if input.dtype is not float32 or weights is None or not convolution.has_fixed_filter(node):
            return None
        # Large Winograd patches save more than bfloat16 does, and would magnify its rounding.
        if (
            weights[0].size < _LEAST_BFLOAT_TERMS
            or convolution.groups_a_vector(node, plan.target.lanes(float32)) > 1
            or winograd.best_size(node, plan.target) == 4
        ):
            return None
        return _convolve(node, ops.cast(input, bfloat16), weights, Constant.of(0, bfloat16))

    return [multiply_in_bfloat16, convolve_in_bfloat16]
