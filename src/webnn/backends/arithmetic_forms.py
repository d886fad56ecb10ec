"""Other ways to write arithmetic, for the tables of back ends that lack it."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.backends.forms import unpacked_levels
from webnn.ir import Constant, Node, Value, dims
from webnn.ir.types import boolean, float32, int32, int64, uint4, uint8
from webnn.passes.bounds import Bounds
from webnn.reference import evaluate_node

# This many products of two centred bytes add up to less than 2 ** 24, so float32 holds every partial sum.
_EXACT_TERMS = 256
_MOST_SEARCHES = 512
_MOST_PAIRS = 2**26


def truth_from_compare(node: Node) -> Value | None:
    x: Value = node["input"]
    if node.output.dtype is not boolean:
        return None
    x = ops.cast(x, int32) if x.dtype.bits < 8 else x
    return ops.compare(x, x.like(0), relation="!=")


def converted_constant(node: Node) -> Value | None:
    """A cast of weights whose own type the back end lacks, done now."""
    return Constant(evaluate_node(node)[0], node["input"].name) if isinstance(node["input"], Constant) else None


def round_from_floor(node: Node) -> Value:
    x: Value = node["input"]
    below = ops.floor(x)
    is_odd = ops.floor(below * 0.5) < below * 0.5
    return ops.select((x - below > 0.5) | ((x - below).equals(0.5) & is_odd), below + 1, below)


def atan_from_series(node: Node) -> Value | None:
    """Two identities bring the argument under tan(pi / 8), where nine terms are exact to float32's last bit."""
    x: Value = node["input"]
    if x.dtype is not float32:
        return None
    size = ops.abs(x)
    is_far, is_near = size > math.tan(3 * math.pi / 8), size < math.tan(math.pi / 8)
    reduced = ops.select(is_far, -1 / size, ops.select(is_near, size, (size - 1) / (size + 1)))
    base = ops.select(is_far, x.like(math.pi / 2), ops.select(is_near, x.like(0), x.like(math.pi / 4)))
    series = x.like(0)
    for term in reversed(range(9)):
        series = series * (reduced * reduced) + (-1) ** term / (2 * term + 1)
    angle = base + reduced * series
    return ops.select(x < 0, -angle, angle)


def power_from_products(node: Node) -> Value | None:
    """An integer power, by squaring once for each bit that the exponent may have."""
    base, exponent = node.operands
    if base.dtype.is_float:
        return None
    lowest, highest = Bounds()(exponent).numeric()
    result, square, rest = base.like(1), base, exponent
    for _ in range(max(-lowest, highest).bit_length()):
        result = ops.select((rest / 2 * 2).equals(rest), result, result * square)
        square, rest = square * square, rest / 2
    if lowest < 0:
        result = ops.select((exponent >= 0) | base.equals(1) | base.equals(-1), result, base.like(0))
    return ops.expand(result, node.output.shape)


def unless_base_is_magnitude(node: Node) -> str | None:
    base = node["a"]
    is_magnitude = not (base.array < 0).any() if isinstance(base, Constant) else base.made_by(ops.abs)
    return None if is_magnitude else "its base may be negative"


def power_of_magnitude(node: Node) -> Value | None:
    base, exponent = node.operands
    if not base.dtype.is_float:
        return None
    power, half = ops.pow(ops.abs(base), exponent), exponent * 0.5
    is_whole = ops.floor(exponent).equals(exponent)
    signed = ops.select(is_whole & (ops.floor(half) < half), -power, power)
    return ops.select(base < 0, ops.select(is_whole | base.equals(-math.inf), signed, base.like(math.nan)), power)


def bits_from_division(node: Node) -> Value | None:
    """A constant shift to the right or a mask of low bits, which is how packed weights are taken apart."""
    a, b = node.operands
    if a.dtype is not uint8 or not isinstance(b, Constant):
        return None
    wide, numbers = ops.cast(a, int32), b.array.astype(np.int32)
    if node.operator is ops.shift_right:
        return ops.cast(wide / Constant(1 << np.minimum(numbers, 8)), uint8)
    return None if (numbers & numbers + 1).any() else ops.cast(ops.remainder(wide, Constant(numbers + 1)), uint8)


def position_from_extreme(node: Node) -> Value:
    """`arg_max` or `arg_min`, as the least position at which the extreme or a NaN stands."""
    x, axis = node["input"], node["axis"]
    reduce = ops.reduce_max if node.operator is ops.arg_max else ops.reduce_min
    is_found = x.equals(reduce(x, axes=[axis], keep_dimensions=True))
    if x.dtype.is_float:
        is_found |= ops.compare(x, x, relation="!=")
    positions = ops.along(ops.cast(ops.iota(x.shape[axis]), int32), axis, x.rank)
    candidates = ops.select(is_found, positions, ops.size_as(x.shape[axis] - 1, int32))
    return ops.cast(ops.reduce_min(candidates, axes=[axis], keep_dimensions=node["keep_dimensions"]), node.output.dtype)


def top_k_from_searches(node: Node) -> Sequence[Value] | None:
    """Finds the best of what is left, `k` times."""
    x, axis, largest = node["input"], node["axis"], node["largest"]
    if not isinstance(node["k"], int) or not 0 < node["k"] <= _MOST_SEARCHES:
        return None
    count, along_axis = ops.size_as(x.shape[axis], int32), {"axes": [axis], "keep_dimensions": True}
    places = ops.along(ops.cast(ops.iota(x.shape[axis]), int32), axis, x.rank)
    # NaN ties with infinity, and a late place in the order settles which comes first.
    is_number = x.equals(x)
    keys = ops.select(is_number, x, x.like(x.dtype.limits[1]))
    order = ops.select(is_number if largest else ~is_number, places + count, places)
    is_left: Value = Constant.of(True, boolean)
    found = []
    for _ in range(node["k"]):
        left = ops.select(is_left, keys, x.like(x.dtype.limits[not largest]))
        best = (ops.reduce_max if largest else ops.reduce_min)(left, **along_axis)
        first = ops.reduce_min(ops.select(keys.equals(best) & is_left, order, count * 2), **along_axis)
        found.append(ops.select(first < count, first, first - count))
        is_left &= ~order.equals(first)
    positions = ops.concat(found, axis)
    return ops.gather_elements(x, positions, axis=axis, rule=ops.IndexRule.VALID), ops.cast(positions, int64)


def scatter_from_reduction(node: Node) -> Value | None:
    """A `scatter_nd` that combines, by holding each update against each place."""
    input, indices = node["input"], node["indices"]
    depth, rows = indices.shape[-1], dims.product(indices.shape[:-1])
    if node["reduction"] == "none" or dims.low(input.type.size * rows) > _MOST_PAIRS:
        return None
    combine, reduce, neutral = {
        "add": (ops.add, ops.reduce_sum, 0),
        "mul": (ops.mul, ops.reduce_product, 1),
        "max": (ops.max, ops.reduce_max, input.dtype.limits[0]),
        "min": (ops.min, ops.reduce_min, input.dtype.limits[1]),
    }[node["reduction"]]
    places = ops.cast(ops.iota(dims.product(input.shape[:depth])), int32)
    targets = ops.gather_nd(ops.reshape(places, input.shape[:depth]), indices, rule=node["rule"])
    is_hit = ops.along(targets, 0, 3).equals(ops.along(places, 1, 3))
    updates = ops.reshape(node["updates"], [rows, 1, dims.product(input.shape[depth:])])
    return combine(input, ops.reshape(reduce(ops.select(is_hit, updates, input.like(neutral)), axes=[0]), input.shape))


def integer_product_in_floats(node: Node) -> Value | None:
    """`matmul_integer` or `convolution_integer`, as float32 products of pieces short enough to be exact."""
    a, b, a_zero, b_zero = (node[name] for name in node.operator.operands)
    is_matmul = node.operator is ops.matmul_integer
    if is_matmul:
        a_axis, b_axis, taps = a.rank - 1, b.rank - 2, 1
    else:
        a_axis, b_axis = a.rank - 1 if node["channels_last"] else 1, 1
        taps, b_zero = dims.high(dims.product(b.shape[2:])), b_zero and ops.along(b_zero, 0, b.rank)
    length, step = b.shape[b_axis], _EXACT_TERMS // taps
    if not isinstance(length, int) or not length or not step or (length > step and node.options.get("groups", 1) > 1):
        return None

    def piece(levels: Value, zero: Value | None, axis: int, start: int) -> Value:
        if length > step:
            levels = ops.slice_axis(levels, axis, start, min(step, length - start))
        return ops.cast(levels, float32) - (0 if zero is None else ops.cast(zero, float32))

    multiply = ops.matmul if is_matmul else functools.partial(ops.convolution, **node.options)
    products = (multiply(piece(a, a_zero, a_axis, at), piece(b, b_zero, b_axis, at)) for at in range(0, length, step))
    return functools.reduce(ops.add, (ops.cast(product, int32) for product in products))


def matmul_after_dequantize(node: Node) -> Value | None:
    """`matmul_n_bits` on constant weights, which are unpacked now and stay quantised."""
    a, packed, scales, zero_points, bits = node["a"], node["b"], node["scales"], node["zero_points"], node["bits"]
    has_packed_zeros = isinstance(zero_points, Constant) and zero_points.dtype is uint8
    if not isinstance(packed, Constant) or not (zero_points is None or has_packed_zeros):
        return None
    (columns, blocks), dtype = scales.shape, uint8 if bits == 8 else uint4

    def unpacked(source: Constant, count: int) -> Constant:
        levels = unpacked_levels(source.array, bits)
        return Constant(levels.reshape(columns, -1)[:, :count].astype(dtype.numpy), source.name)

    middle = Constant.of(np.full(scales.shape, 1 << bits - 1), dtype)
    zeros = unpacked(zero_points, blocks) if zero_points else middle
    weights = ops.dequantize_linear(unpacked(packed, blocks * node["block_size"]), scales, zeros)
    rows = ops.reshape(a, [dims.product(a.shape[:-1]), a.shape[-1]])
    return ops.reshape(ops.gemm(rows, ops.slice_axis(weights, 1, 0, a.shape[-1]), b_transpose=True), node.output.shape)
