"""The lowering table of StableHLO."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.backends import forms
from webnn.backends.lowering import AnyOperator, LoweringTable
from webnn.backends.stablehlo.writer import HloValue, Operand, Region, StableHloWriter
from webnn.ir import Constant, DataType, Node, TensorType
from webnn.ir.types import INTEGERS, boolean, float32, float64, int32, int64
from webnn.passes.abilities import Indexing

_CLAMPS, _DROPS = Indexing((int32, int64), False, "clamps"), Indexing((int32, int64), False, "unsafe")

STABLEHLO = LoweringTable[StableHloWriter](
    "xla",
    {ops.gather: _CLAMPS, ops.gather_nd: _CLAMPS, ops.scatter_nd: _DROPS},
    sizes="named",
    # XLA hands large reductions to a library that passes over NaN.
    loses_nan=(ops.reduce_max, ops.reduce_min, ops.pool, ops.max_pool2d),
)

# Narrow floats are widened before they are summed.
_SUMMED = INTEGERS | {float32, float64}
# Without this, a GPU multiplies float32 as TensorFloat-32.
_FULL_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"

STABLEHLO.rewrites(ops.pow)(forms.power_from_products)
STABLEHLO.rewrites(ops.pad)(forms.pad_from_concat)
STABLEHLO.rewrites(ops.gather_elements, ops.scatter_elements)(forms.elements_from_coordinates)
STABLEHLO.rewrites(ops.scatter_nd)(forms.indices_in_rows)
STABLEHLO.rewrites(ops.loop)(forms.scan_into_buffers)
STABLEHLO.rewrites(ops.pool)(forms.pool_after_pad)

_ELEMENTWISE: dict[AnyOperator, str] = {
    ops.abs: "abs", ops.neg: "negate", ops.ceil: "ceil", ops.floor: "floor", ops.round_even: "round_nearest_even",
    ops.sqrt: "sqrt", ops.exp: "exponential", ops.expm1: "exponential_minus_one", ops.log: "log",
    ops.log1p: "log_plus_one", ops.sin: "sine", ops.cos: "cosine", ops.tan: "tan", ops.tanh: "tanh",
    ops.erf: "chlo.erf", ops.add: "add", ops.sub: "subtract", ops.mul: "multiply", ops.remainder: "remainder",
    ops.max: "maximum", ops.min: "minimum", ops.bitwise_not: "not", ops.bitwise_and: "and", ops.bitwise_or: "or",
    ops.bitwise_xor: "xor", ops.shift_left: "shift_left", ops.select: "select",
}  # fmt: skip
_COMBINERS = {"add": "add", "sum": "add", "average": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}
_REDUCTIONS = {ops.reduce_sum: "add", ops.reduce_product: "mul", ops.reduce_max: "max", ops.reduce_min: "min"}


def _alike(out: StableHloWriter, node: Node) -> list[HloValue]:
    return [out.broadcast(operand, node.output.shape) for operand in node.operands]


@STABLEHLO.lowers(*_ELEMENTWISE)
def lower_elementwise(out: StableHloWriter, node: Node) -> HloValue:
    return out.op(_ELEMENTWISE[node.operator], *_alike(out, node))


@STABLEHLO.lowers(ops.identity)
def lower_fence(out: StableHloWriter, node: Node) -> HloValue:
    """The barrier stops the simplifier, but is gone before LLVM fuses products into sums. The choice stops that."""
    x = out.op("optimization_barrier", node["input"])
    if not node["input"].made_by(ops.mul):
        return x
    return out.op("select", out.compare("EQ", x, x), x, out.broadcast(out.scalar(math.nan, x.dtype), x.shape))


def _quotient(out: StableHloWriter, dividend: HloValue, divisor: HloValue) -> HloValue:
    """XLA multiplies by the reciprocal of a divisor that is constant or broadcast, and then 41 / 41 is not 1."""
    return out.op("divide", dividend, out.op("optimization_barrier", divisor))


@STABLEHLO.lowers(ops.div)
def lower_div(out: StableHloWriter, node: Node) -> HloValue:
    divisor = node["b"]
    has_exact_inverse = isinstance(divisor, Constant) and (np.frexp(divisor.array.astype(np.float64))[0] == 0.5).all()
    if has_exact_inverse or divisor.dtype.is_integer:
        return out.op("divide", *_alike(out, node))
    return _quotient(out, *_alike(out, node))


@STABLEHLO.lowers(ops.pow, unless=lambda node: node.output.dtype.is_integer and "XLA cuts integer exponents short")
def lower_pow(out: StableHloWriter, node: Node) -> HloValue:
    return out.op("power", *_alike(out, node))


@STABLEHLO.lowers(ops.atan)
def lower_atan(out: StableHloWriter, node: Node) -> HloValue:
    return out.op("atan2", node["input"], out.broadcast(out.scalar(1, node.output.dtype), node.output.shape))


@STABLEHLO.lowers(ops.shift_right)
def lower_shift_right(out: StableHloWriter, node: Node) -> HloValue:
    return out.op(
        "shift_right_arithmetic" if node.output.dtype.is_signed else "shift_right_logical", *_alike(out, node)
    )


@STABLEHLO.lowers(ops.compare)
def lower_compare(out: StableHloWriter, node: Node) -> HloValue:
    return out.compare({"==": "EQ", "!=": "NE", "<": "LT", "<=": "LE"}[node["relation"]], *_alike(out, node))


@STABLEHLO.lowers(ops.cast)
def lower_cast(out: StableHloWriter, node: Node) -> HloValue:
    return out.convert(node["input"], node.output.dtype)


@STABLEHLO.lowers(ops.bit_cast)
def lower_bit_cast(out: StableHloWriter, node: Node) -> HloValue:
    return out.op("bitcast_convert", node["input"], dtype=node.output.dtype)


@STABLEHLO.lowers(ops.reshape)
def lower_reshape(out: StableHloWriter, node: Node) -> HloValue:
    return out.op("reshape", node["input"], shape=node.output.shape)


@STABLEHLO.lowers(ops.transpose)
def lower_transpose(out: StableHloWriter, node: Node) -> HloValue:
    return out.op("transpose", node["input"], shape=node.output.shape, permutation=node["permutation"])


@STABLEHLO.lowers(ops.expand)
def lower_expand(out: StableHloWriter, node: Node) -> HloValue:
    return out.broadcast(node["input"], node.output.shape)


@STABLEHLO.lowers(ops.slice)
def lower_slice(out: StableHloWriter, node: Node) -> HloValue:
    ends = [start + size for start, size in zip(node["starts"], node["sizes"])]
    window = {"start_indices": node["starts"], "limit_indices": ends, "strides": node["strides"]}
    return out.op("slice", node["input"], shape=node.output.shape, **window)


@STABLEHLO.lowers(ops.reverse)
def lower_reverse(out: StableHloWriter, node: Node) -> HloValue:
    return out.op("reverse", node["input"], dimensions=node["axes"])


@STABLEHLO.lowers(ops.concat)
def lower_concat(out: StableHloWriter, node: Node) -> HloValue:
    return out.op("concatenate", *node.operands, shape=node.output.shape, dimension=node["axis"])


@STABLEHLO.lowers(ops.pad, unless=lambda node: node["mode"] != "constant" and "StableHLO pads only with a constant")
def lower_pad(out: StableHloWriter, node: Node) -> HloValue:
    return out.op(
        "pad",
        node["input"],
        out.scalar(node["value"], node.output.dtype),
        shape=node.output.shape,
        edge_padding_low=node["beginning_padding"],
        edge_padding_high=node["ending_padding"],
        interior_padding=[0] * node.output.rank,
    )


@STABLEHLO.lowers(ops.iota)
def lower_iota(out: StableHloWriter, node: Node) -> HloValue:
    return out.op("iota", dtype=int64, shape=node.output.shape, iota_dimension=0)


@STABLEHLO.lowers(ops.dimensions)
def lower_dimensions(out: StableHloWriter, node: Node) -> HloValue:
    return out.constant(np.array(node["values"], np.int64).reshape(node["shape"]))


def _numbers(kind: str, **fields: Sequence[int] | int) -> str:
    listed = (f"{name} = {value if isinstance(value, int) else list(value)}" for name, value in fields.items())
    return f"#stablehlo.{kind}<{', '.join(listed)}>"


@STABLEHLO.lowers(ops.gather, ops.gather_nd)
def lower_gather(out: StableHloWriter, node: Node) -> HloValue:
    input, indices, first = node["input"], node["indices"], node.arguments.get("axis", 0)
    indexed = range(first, first + len(ops.indexed_sizes(node)))
    batch_rank = indices.rank - (node.operator is ops.gather_nd)
    numbers = _numbers(
        "gather",
        offset_dims=[axis for axis in range(node.output.rank) if not first <= axis < first + batch_rank],
        collapsed_slice_dims=indexed,
        start_index_map=indexed,
        index_vector_dim=batch_rank,
    )
    sizes = [1 if axis in indexed else size for axis, size in enumerate(input.shape)]
    return out.op_with_results(
        "gather", node.operands, [node.output.type], dimension_numbers=numbers, slice_sizes=sizes
    )[0]


def _combining(out: StableHloWriter, kind: str, dtype: DataType) -> list[Region]:
    def body(old: HloValue, new: HloValue) -> list[HloValue]:
        return [new if kind == "none" else out.op(_COMBINERS[kind], old, new)]

    return [Region([TensorType(dtype, ())] * 2, body)]


def _neutral(out: StableHloWriter, kind: str, dtype: DataType) -> HloValue:
    return out.scalar({"mul": 1, "max": dtype.limits[0], "min": dtype.limits[1]}.get(kind, 0), dtype)


@STABLEHLO.lowers(ops.scatter_nd, unless=forms.unless_in_rows)
def lower_scatter(out: StableHloWriter, node: Node) -> list[HloValue]:
    indexed = range(node["indices"].shape[1])
    numbers = _numbers(
        "scatter",
        update_window_dims=range(1, node["updates"].rank),
        inserted_window_dims=indexed,
        scatter_dims_to_operand_dims=indexed,
        index_vector_dim=1,
    )
    combine = _combining(out, node["reduction"], node.output.dtype)
    return out.op_with_results("scatter", node.operands, [node.output.type], combine, scatter_dimension_numbers=numbers)


@STABLEHLO.lowers(ops.reduce_sum, ops.reduce_product, types=_SUMMED)
@STABLEHLO.lowers(ops.reduce_max, ops.reduce_min)
def lower_reduction(out: StableHloWriter, node: Node) -> HloValue:
    input, axes, kind = node["input"], node["axes"], _REDUCTIONS[node.operator]
    type = TensorType(input.dtype, ops.reduced_shape(input.shape, axes, False))
    operands = input, _neutral(out, kind, input.dtype)
    (result,) = out.op_with_results("reduce", operands, [type], _combining(out, kind, input.dtype), dimensions=axes)
    return out.op("reshape", result, shape=node.output.shape) if node["keep_dimensions"] else result


def _reduce_window(
    out: StableHloWriter, kind: str, input: Operand, type: TensorType, padding: ops.Padding, **window: Sequence[object]
) -> HloValue:
    operands, combine = (input, _neutral(out, kind, type.dtype)), _combining(out, kind, type.dtype)
    return out.op_with_results(
        "reduce_window", operands, [type], combine, padding=np.array(padding, np.int64), **window
    )[0]


@STABLEHLO.lowers(ops.cumulative_sum, types=_SUMMED)
def lower_cumulative_sum(out: StableHloWriter, node: Node) -> HloValue:
    """A window as long as the axis, which XLA recognises as a scan."""
    input, axis = node["input"], node["axis"]
    if input.type.size == 0:
        return out[input]
    size, step = input.shape[axis], -1 if node["reversed"] else 1
    terms = out[input]
    if node["exclusive"]:
        low, high = (ops.with_size([0] * input.rank, axis, width) for width in (step, -step))
        shift = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": [0] * input.rank}
        terms = out.op_with_results("pad", [terms, out.scalar(0, input.dtype)], [input.type], (), **shift)[0]
    reach = (0, size - 1) if node["reversed"] else (size - 1, 0)
    padding = [reach if other == axis else (0, 0) for other in range(input.rank)]
    window = ops.with_size([1] * input.rank, axis, size)
    return _reduce_window(out, "add", terms, input.type, padding, window_dimensions=window)


def _pool_objection(node: Node) -> str | None:
    if node["kind"] != "max":
        return None if node.output.dtype in _SUMMED else f"it would sum in {node.output.dtype}"
    return "a window may hold only padding" if forms.may_have_empty_window(node) else None


@STABLEHLO.lowers(ops.pool, unless=_pool_objection)
def lower_pool(out: StableHloWriter, node: Node) -> HloValue:
    layout = functools.partial(ops.join_layout, 1, 1, channels_last=node["channels_last"])
    before_spatial = 1 if node["channels_last"] else 2
    padding = [(0, 0)] * before_spatial + list(node["padding"]) + [(0, 0)] * (2 - before_spatial)
    window = {f"window_{name}": layout(node[name]) for name in ("strides", "dilations")}
    window["window_dimensions"] = layout(node["window"])
    result = _reduce_window(out, node["kind"], node["input"], node.output.type, padding, **window)
    if node["kind"] != "average":
        return result
    counts = np.maximum(math.prod(np.ix_(*forms.window_populations(node))), 1)
    divisor = out.constant(counts.astype(result.dtype.numpy))
    return _quotient(
        out, result, out.broadcast(divisor, result.shape, range(before_spatial, before_spatial + counts.ndim))
    )


def _accumulator(dtype: DataType) -> DataType:
    return dtype if dtype in _SUMMED else float32


@STABLEHLO.lowers(ops.matmul)
def lower_matmul(out: StableHloWriter, node: Node) -> HloValue:
    (a, b), (dtype, shape) = node.operands, (node.output.dtype, node.output.shape)
    # A matrix on the right serves every batch entry as it is.
    batch = range(0 if b.rank == 2 else len(shape) - 2)
    operands = [out.broadcast(x, (*shape[:-2], *x.shape[-2:])) if batch else out[x] for x in (a, b)]
    numbers = _numbers(
        "dot",
        lhs_batching_dimensions=batch,
        rhs_batching_dimensions=batch,
        lhs_contracting_dimensions=[len(shape) - 1],
        rhs_contracting_dimensions=[len(batch)],
    )
    attributes = {"dot_dimension_numbers": numbers, "precision_config": _FULL_PRECISION}
    return out.convert(out.op("dot_general", *operands, dtype=_accumulator(dtype), shape=shape, **attributes), dtype)


@STABLEHLO.lowers(ops.convolution, types=_SUMMED)
def lower_convolution(out: StableHloWriter, node: Node) -> HloValue:
    spatial, shape = ", ".join(map(str, range(node.output.rank - 2))), node.output.shape
    images = f"[b, {spatial}, f]" if node["channels_last"] else f"[b, f, {spatial}]"
    result = out.op(
        "convolution",
        node["input"],
        node["filter"],
        shape=shape,
        window_strides=node["strides"],
        padding=np.array(node["padding"], np.int64),
        rhs_dilation=node["dilations"],
        dimension_numbers=f"#stablehlo.conv<{images}x[o, i, {spatial}]->{images}>",
        feature_group_count=node["groups"],
        batch_group_count=1,
        precision_config=_FULL_PRECISION,
    )
    if node["bias"] is None:
        return result
    return out.op("add", result, out.broadcast(node["bias"], shape, [len(shape) - 1 if node["channels_last"] else 1]))


def _is_below(out: StableHloWriter, low: HloValue, high: HloValue, nan_is_highest: bool = True) -> HloValue:
    number, nan = (low, high) if nan_is_highest else (high, low)
    by_nan = out.op("and", out.compare("EQ", number, number), out.compare("NE", nan, nan))
    return out.op("or", out.compare("LT", low, high), by_nan)


@STABLEHLO.lowers(ops.arg_max, ops.arg_min)
def lower_position(out: StableHloWriter, node: Node) -> HloValue:
    input, axis, dtype, is_max = node["input"], node["axis"], node.output.dtype, node.operator is ops.arg_max

    def beats(a: HloValue, b: HloValue) -> HloValue:
        return _is_below(out, b, a) if is_max else _is_below(out, a, b, nan_is_highest=False)

    def better(a: HloValue, a_place: HloValue, b: HloValue, b_place: HloValue) -> list[HloValue]:
        wins_tie = out.op("and", out.op("not", beats(b, a)), out.compare("LT", a_place, b_place))
        wins = out.op("or", beats(a, b), wins_tie)
        return [out.op("select", wins, a, b), out.op("select", wins, a_place, b_place)]

    places = out.op("iota", dtype=dtype, shape=input.shape, iota_dimension=axis)
    operands = input, places, _neutral(out, "max" if is_max else "min", input.dtype), _neutral(out, "min", dtype)
    types = [TensorType(x.dtype, ops.reduced_shape(input.shape, [axis], False)) for x in (input, places)]
    region = Region([TensorType(type.dtype, ()) for type in types] * 2, better)
    _, found = out.op_with_results("reduce", operands, types, [region], dimensions=[axis])
    return out.op("reshape", found, shape=node.output.shape)


@STABLEHLO.lowers(ops.top_k)
def lower_top_k(out: StableHloWriter, node: Node) -> list[HloValue]:
    input, axis, shape = node["input"], node["axis"], node.outputs[0].shape

    def precedes(first: HloValue, second: HloValue, *positions: HloValue) -> list[HloValue]:
        return [_is_below(out, second, first) if node["largest"] else _is_below(out, first, second)]

    operands = [input, out.op("iota", dtype=int64, shape=input.shape, iota_dimension=axis)]
    comparator = Region([TensorType(x.dtype, ()) for x in operands for _ in range(2)], precedes)
    types = [TensorType(x.dtype, x.shape) for x in operands]
    ordered = out.op_with_results("sort", operands, types, [comparator], dimension=axis, is_stable=True)
    window = {"start_indices": [0] * input.rank, "limit_indices": shape, "strides": [1] * input.rank}
    return [out.op_with_results("slice", [x], [y.type], (), **window)[0] for x, y in zip(ordered, node.outputs)]


@STABLEHLO.lowers(ops.if_else)
def lower_if_else(out: StableHloWriter, node: Node) -> list[HloValue]:
    branches = [Region((), functools.partial(out.inline, region)) for region in node.regions]
    return out.op_with_results("if", node.operands, [value.type for value in node.outputs], branches)


@STABLEHLO.lowers(ops.loop, unless=forms.unless_scans)
def lower_loop(out: StableHloWriter, node: Node) -> list[HloValue]:
    def goes_on(iteration: HloValue, flag: HloValue, *carried: HloValue) -> list[HloValue]:
        limit = node["trip_count"]
        return [out.op("and", flag, out.compare("LT", iteration, limit)) if limit else flag]

    def advance(iteration: HloValue, flag: HloValue, *carried: HloValue) -> list[HloValue]:
        return [out.op("add", iteration, out.scalar(1, int64)), *out.inline(node["body"], [iteration, *carried])]

    state = [out.scalar(0, int64), node["condition"] or out.scalar(True, boolean), *node["initial"]]
    types = [TensorType(value.dtype, value.shape) for value in state]
    return out.op_with_results("while", state, types, [Region(types, goes_on), Region(types, advance)])[2:]


# IREE takes a power through the logarithm, which gives NaN for a negative base.
IN_A_FILE = STABLEHLO.derive(name="StableHLO")
IN_A_FILE.restrict(ops.pow, unless=forms.unless_base_is_magnitude)
IN_A_FILE.rewrites(ops.pow)(forms.power_of_magnitude)

# cuDNN has no general integer convolution.
ON_GPU = STABLEHLO.derive()
ON_GPU.restrict(ops.convolution, types=_SUMMED - INTEGERS)
ON_GPU.rewrites(ops.convolution_integer)(forms.integer_product_in_floats)
