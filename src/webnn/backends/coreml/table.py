"""The lowering table of Core ML, for the iOS 18 and macOS 15 opset."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from webnn import ops
from webnn.backends import forms
from webnn.backends.coreml.products import with_float_products
from webnn.backends.coreml.writer import HELD_IN, NARROW, WIDE, MilWriter, Variable, held_shape
from webnn.backends.lowering import LoweringTable
from webnn.ir import Constant, Node, Shape, Value, copy, dims, ranks
from webnn.ir.types import boolean, float16, float32, int32
from webnn.passes.abilities import INDEX_OPERATORS, Indexing
from webnn.passes.bounds import Interval

_REALS = frozenset({float16, float32})
_WHOLE = WIDE | {int32}
_NUMBERS = _REALS | _WHOLE
# Core ML does not say in which type it accumulates.
_SUMMED = _WHOLE | {float32}

EXACT = Interval(1 - 2**24, 2**24 - 1)
"""Core ML computes integers in float32. A larger one is rounded, though never into this range."""

COREML = LoweringTable[MilWriter](
    "coreml",
    dict.fromkeys(INDEX_OPERATORS, Indexing((int32,), False, "unsafe")),
    types=_NUMBERS | NARROW | {boolean},
    max_rank=5,
    sizes="named",
    empty_tensors=False,
    cut_types=_WHOLE,
    held=EXACT,
    prepare=with_float_products,
)

COREML.rewrites(ops.expm1)(forms.expm1_from_exp)
COREML.rewrites(ops.log1p)(forms.log1p_from_log)
COREML.rewrites(ops.remainder)(forms.remainder_from_div)
COREML.rewrites(ops.bit_cast)(forms.integer_bit_cast)
COREML.rewrites(ops.cast)(forms.converted_constant)
COREML.rewrites(ops.cast)(forms.truth_from_compare)
COREML.rewrites(ops.pow)(forms.power_from_products)
COREML.rewrites(ops.shift_right, ops.bitwise_and)(forms.bits_from_division)
COREML.rewrites(ops.convolution_integer)(forms.integer_product_in_floats)
COREML.rewrites(ops.matmul_n_bits)(forms.matmul_after_dequantize)
# Core ML's own `round`, `reduce_argmax` and `reduce_argmin` promise nothing about ties.
COREML.rewrites(ops.round_even)(forms.round_from_floor)
COREML.rewrites(ops.arg_max, ops.arg_min)(forms.position_from_extreme)
COREML.rewrites(ops.pad)(forms.pad_from_concat)
COREML.rewrites(ops.reshape)(forms.shuffle_in_four_axes)
COREML.rewrites(ops.gather_nd, ops.scatter_nd)(forms.indices_in_rows)
COREML.rewrites(ops.loop)(forms.scan_into_buffers)
COREML.rewrites(ops.convolution, ops.transposed_convolution, ops.pool)(forms.channels_first)
COREML.rewrites(ops.transposed_convolution)(forms.spread_then_cut)
COREML.rewrites(ops.transposed_convolution)(forms.spread_tap_by_tap)
COREML.rewrites(ops.pool)(forms.pool_after_pad)
COREML.rewrites(ops.pool)(forms.sum_from_convolution)
COREML.rewrites(ops.pool)(forms.pool_from_slices)

_SAME_NAME = (
    ops.ceil, ops.floor, ops.sqrt, ops.exp, ops.sin, ops.cos, ops.tan, ops.atan, ops.tanh, ops.erf, ops.relu,
    ops.sigmoid, ops.softplus, ops.softsign, ops.elu, ops.leaky_relu,
)  # fmt: skip
_BINARY = {
    ops.add: "add", ops.sub: "sub", ops.mul: "mul", ops.div: "real_div", ops.pow: "pow", ops.max: "maximum",
    ops.min: "minimum", ops.matmul: "matmul", ops.bitwise_and: "logical_and", ops.bitwise_or: "logical_or",
    ops.bitwise_xor: "logical_xor",
}  # fmt: skip
_RELATIONS = {"==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal"}


def _number(node: Node, number: float) -> Any:
    """A number of the type in which the node's result is held."""
    return Constant.of(number, HELD_IN.get(node.output.dtype, node.output.dtype)).array[()]


def _repeated(out: MilWriter, value: Value, shape: Shape) -> Variable:
    shape = held_shape(shape)
    once = (1,) * (len(shape) - value.rank) + value.shape
    return out.op("tile", x=out.reshape(out[value], once), reps=[a // b for a, b in zip(shape, once)])


@COREML.lowers(*_SAME_NAME, types=_REALS)
@COREML.lowers(ops.abs, types=_NUMBERS)
def lower_unary(out: MilWriter, node: Node) -> Variable:
    return out.op(node.operator.name, x=node["input"], **{k: np.float32(v) for k, v in node.options.items()})


@COREML.lowers(ops.add, ops.sub, ops.mul, ops.max, ops.min, ops.matmul, types=_NUMBERS)
@COREML.lowers(ops.div, ops.pow, types=_REALS)
@COREML.lowers(ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, types={boolean})
def lower_binary(out: MilWriter, node: Node) -> Variable:
    return out.op(_BINARY[node.operator], x=node["a"], y=node["b"])


@COREML.lowers(ops.bitwise_not, types={boolean})
def lower_not(out: MilWriter, node: Node) -> Variable:
    return out.op("logical_not", x=node["input"])


@COREML.lowers(ops.neg, types=_NUMBERS)
def lower_neg(out: MilWriter, node: Node) -> Variable:
    return out.op("mul", x=node["input"], y=_number(node, -1))


@COREML.lowers(ops.log, types=_REALS)
def lower_log(out: MilWriter, node: Node) -> Variable:
    return out.op("log", x=node["input"], epsilon=0.0)


@COREML.lowers(ops.gelu, types=_REALS)
def lower_gelu(out: MilWriter, node: Node) -> Variable:
    return out.op("gelu", x=node["input"], mode="TANH_APPROXIMATION" if node["approximate"] else "EXACT")


@COREML.lowers(ops.clamp, types=_REALS, unless=lambda node: len({*node.options.values()} - {None}) < 2 and "no range")
def lower_clamp(out: MilWriter, node: Node) -> Variable:
    low, high = _number(node, node["min_value"]), _number(node, node["max_value"])
    return out.op("clip", x=node["input"], alpha=low, beta=high)


@COREML.lowers(ops.div, types=_WHOLE)
def lower_integer_div(out: MilWriter, node: Node) -> Variable:
    """Core ML rounds down, which is one too low for a negative quotient that leaves a remainder."""
    a, b = node.operands
    floor = out.op("floor_div", x=a, y=b)
    is_inexact = out.op("not_equal", x=out.op("mul", x=floor, y=b), y=a)
    return out.op(
        "add", x=floor, y=out.cast(out.op("logical_and", x=is_inexact, y=out.op("less", x=floor, y=0)), int32)
    )


@COREML.lowers(ops.remainder, types=_REALS)
def lower_remainder(out: MilWriter, node: Node) -> Variable:
    """Core ML does not say which sign `mod` gives, so it gets magnitudes."""
    rest = out.op("mod", x=out.op("abs", x=node["a"]), y=out.op("abs", x=node["b"]))
    return out.op("mul", x=rest, y=out.op("sign", x=node["a"]))


@COREML.lowers(ops.compare, types=_NUMBERS)
def lower_compare(out: MilWriter, node: Node) -> Variable:
    return out.op(_RELATIONS[node["relation"]], x=node["a"], y=node["b"])


@COREML.lowers(ops.select, types=_NUMBERS | {boolean})
def lower_select(out: MilWriter, node: Node) -> Variable:
    """The converter takes the result's shape from the two values, and overlooks the condition's."""
    condition, a, b = node.operands
    covers = np.broadcast_shapes(out[a].shape, out[b].shape) == held_shape(node.output.shape)
    return out.op("select", cond=condition, a=a if covers else _repeated(out, a, node.output.shape), b=b)


@COREML.lowers(ops.cast, unless=lambda node: node.output.dtype is boolean and "Core ML may truncate first")
def lower_cast(out: MilWriter, node: Node) -> Variable:
    return out.cast(out[node["input"]], node.output.dtype)


@COREML.lowers(ops.reshape)
def lower_reshape(out: MilWriter, node: Node) -> Variable:
    return out.reshape(out[node["input"]], node.output.shape)


@COREML.lowers(ops.transpose)
def lower_transpose(out: MilWriter, node: Node) -> Variable:
    return out.op("transpose", x=node["input"], perm=node["permutation"] or [0])


@COREML.lowers(ops.expand, ops.tile, types=_NUMBERS | {boolean})
def lower_repetition(out: MilWriter, node: Node) -> Variable:
    return _repeated(out, node["input"], node.output.shape)


@COREML.lowers(ops.slice)
def lower_slice(out: MilWriter, node: Node) -> Variable:
    ends = [start + size for start, size in zip(node["starts"], node["sizes"])]
    return out.op("slice_by_index", x=node["input"], begin=node["starts"], end=ends, stride=node["strides"])


@COREML.lowers(ops.reverse)
def lower_reverse(out: MilWriter, node: Node) -> Variable:
    return out.op("reverse", x=node["input"], axes=node["axes"])


@COREML.lowers(ops.concat, types=_NUMBERS | {boolean})
def lower_concat(out: MilWriter, node: Node) -> Variable:
    return out.op("concat", values=[out[value] for value in node.operands], axis=node["axis"])


def _pad_objection(node: Node) -> str | None:
    leading = {*node["beginning_padding"][:-2], *node["ending_padding"][:-2]}
    is_plain = node["mode"] == "constant" or (node["mode"] == "reflection" and leading <= {0})
    return None if is_plain else "Core ML mirrors only the last two axes, and repeats an edge only so far"


@COREML.lowers(ops.pad, types=_REALS, unless=_pad_objection)
def lower_pad(out: MilWriter, node: Node) -> Variable:
    widths = [width for pair in zip(node["beginning_padding"], node["ending_padding"]) for width in pair]
    mode, widths = ("constant", widths) if node["mode"] == "constant" else ("reflect", widths[-4:])
    return out.op("pad", x=node["input"], pad=widths, mode=mode, constant_val=_number(node, node["value"]))


@COREML.lowers(ops.iota)
def lower_iota(out: MilWriter, node: Node) -> Variable:
    return out.op("range_1d", start=0, end=node["size"], step=1)


@COREML.lowers(ops.dimensions)
def lower_dimensions(out: MilWriter, node: Node) -> Variable:
    return out.constant(np.array(node["values"], np.int64))


@COREML.lowers(ops.gather, ops.gather_elements, types=_NUMBERS | NARROW)
def lower_gather(out: MilWriter, node: Node) -> Variable:
    kind = "gather" if node.operator is ops.gather else "gather_along_axis"
    return out.op(kind, x=node["input"], indices=node["indices"], axis=node["axis"])


@COREML.lowers(ops.gather_nd, types=_NUMBERS | NARROW, unless=forms.unless_in_rows)
def lower_gather_nd(out: MilWriter, node: Node) -> Variable:
    return out.op("gather_nd", x=node["input"], indices=node["indices"])


@COREML.lowers(ops.scatter_elements, types=_NUMBERS)
@COREML.lowers(ops.scatter_nd, types=_NUMBERS, unless=forms.unless_in_rows)
def lower_scatter(out: MilWriter, node: Node) -> Variable:
    mode = "update" if node["reduction"] == "none" else node["reduction"]
    arguments = {"data": node["input"], "indices": node["indices"], "updates": node["updates"], "mode": mode}
    if node.operator is ops.scatter_nd:
        return out.op("scatter_nd", **arguments)
    return out.op("scatter_along_axis", axis=node["axis"], **arguments)


def _spans_too_much(node: Node) -> str | None:
    is_long = any(dims.low(size) > EXACT.numeric()[1] for size in ops.indexed_sizes(node))
    return "Core ML rounds the indices of so long an axis" if is_long else None


COREML.restrict(*INDEX_OPERATORS, unless=_spans_too_much)


@COREML.lowers(ops.reduce_sum, ops.reduce_product, types=_SUMMED)
@COREML.lowers(ops.reduce_max, ops.reduce_min, types=_NUMBERS)
@COREML.lowers(ops.reduce_mean, types={float32})
def lower_reduction(out: MilWriter, node: Node) -> Variable:
    if not node["axes"]:
        return out[node["input"]]
    keep = node["keep_dimensions"] or node.output.rank == 0
    return out.op(node.operator.name.removesuffix("uct"), x=node["input"], axes=node["axes"], keep_dims=keep)


@COREML.lowers(ops.cumulative_sum, types=_SUMMED)
def lower_cumulative_sum(out: MilWriter, node: Node) -> Variable:
    return out.op("cumsum", x=node["input"], axis=node["axis"], exclusive=node["exclusive"], reverse=node["reversed"])


@COREML.lowers(ops.top_k, types=_NUMBERS)
def lower_top_k(out: MilWriter, node: Node) -> Variable:
    return out.op("topk", x=node["input"], k=node["k"], axis=node["axis"], ascending=not node["largest"])


@COREML.lowers(ops.softmax, types=_REALS)
def lower_softmax(out: MilWriter, node: Node) -> Variable:
    return out.op("softmax", x=node["input"], axis=node["axis"])


def _layer_norm_objection(node: Node) -> str | None:
    if not all(isinstance(value, Constant) for value in node.operands[1:]):
        return "Core ML needs a constant scale and bias"
    return None if node["axes"] and list(node["axes"]) == sorted(node["axes"]) else "its axes are out of order"


@COREML.lowers(ops.layer_normalization, types={float32}, unless=_layer_norm_objection)
def lower_layer_normalization(out: MilWriter, node: Node) -> Variable:
    scale, bias = node["scale"], node["bias"]
    if bias and not scale:  # The converter fails on a bias without a scale.
        scale = np.ones(bias.shape, np.float32)
    affine = {"gamma": scale, "beta": bias}
    return out.op("layer_norm", x=node["input"], axes=node["axes"], epsilon=float(node["epsilon"]), **affine)


def _compression_objection(node: Node) -> str | None:
    if not all(isinstance(value, Constant) for value in node.operands) or node["input"].dtype.bits > 8:
        return "Core ML compresses only constants of 4 or 8 bits"
    return None if forms.has_even_blocks(node) else "its last block is short"


@COREML.lowers(ops.dequantize_linear, ranks=ranks(1), unless=_compression_objection)
def lower_compressed_weights(out: MilWriter, node: Node) -> Variable:
    data, offset = (out.constant(node[name].array, packed=True) for name in ("input", "zero_point"))
    return out.op("constexpr_blockwise_shift_scale", data=data, scale=node["scale"], offset=offset)


def _is_weight(value: Value) -> bool:
    compressed = value.made_by(ops.dequantize_linear)
    return isinstance(value, Constant) or bool(compressed and not _compression_objection(compressed))


def _window_objection(node: Node) -> str | None:
    if node["channels_last"]:
        return "Core ML puts channels first"
    is_dilated = max(node["dilations"]) > 1
    if node.operator is ops.pool:
        if is_dilated or node["kind"] == "sum":
            return "Core ML has no dilated pool, and none that sums"
        return "a window may hold only padding" if forms.may_have_empty_window(node) else None
    if not _is_weight(node["filter"]) and (is_dilated or node.operator is ops.transposed_convolution):
        return "Core ML needs a constant filter for it"
    if node["bias"] and not _is_weight(node["bias"]):
        return "Core ML needs a constant bias"
    if node.operator is ops.transposed_convolution and any(start != end for start, end in node["padding"]):
        return "Core ML has shifted such results in float16, when their padding is uneven"
    return "Core ML cannot lengthen the result" if set(node.arguments.get("output_padding", ())) - {0} else None


def _window(node: Node) -> dict[str, Any]:
    widths = [width for pair in node["padding"] for width in pair]
    return {"x": node["input"], "strides": node["strides"], "pad_type": "custom", "pad": widths}


@COREML.lowers(ops.convolution, ops.transposed_convolution, types=_REALS, ranks=ranks(3, 5), unless=_window_objection)
def lower_convolution(out: MilWriter, node: Node) -> Variable:
    kind = "conv" if node.operator is ops.convolution else "conv_transpose"
    options = {name: node[name] for name in ("bias", "dilations", "groups")}
    return out.op(kind, weight=node["filter"], **options, **_window(node))


@COREML.lowers(ops.pool, types=_REALS, ranks=ranks(3, 5), unless=_window_objection)
def lower_pool(out: MilWriter, node: Node) -> Variable:
    if node["kind"] == "max":
        return out.op("max_pool", kernel_sizes=node["window"], **_window(node))
    return out.op("avg_pool", kernel_sizes=node["window"], exclude_padding_from_average=True, **_window(node))


@COREML.rewrites(ops.convolution)
def bias_afterwards(node: Node) -> Value | None:
    if not node["bias"] or _is_weight(node["bias"]):
        return None
    return copy(node, bias=None)[0] + ops.along(node["bias"], 1, node.output.rank)


def _own(out: MilWriter, block: Callable[..., Sequence[Variable]]) -> Callable[..., tuple[Variable, ...]]:
    """A block's results must be variables of its own."""
    return lambda *inputs: tuple(out.op("identity", x=x) for x in block(*inputs))


@COREML.lowers(ops.if_else)
def lower_if_else(out: MilWriter, node: Node) -> Variable:
    then, otherwise = (_own(out, functools.partial(out.inline, region)) for region in node.regions)
    return out.op("cond", pred=out.op("squeeze", x=node["condition"]), _true_fn=then, _false_fn=otherwise)


@COREML.lowers(ops.loop, unless=forms.unless_scans)
def lower_loop(out: MilWriter, node: Node) -> Variable:
    limit = node["trip_count"] and out[node["trip_count"]]

    def goes_on(iteration: Variable, flag: Variable, *carried: Variable) -> Variable:
        holds = flag if limit is None else out.op("logical_and", x=flag, y=out.op("less", x=iteration, y=limit))
        return out.op("squeeze", x=holds)

    def advance(iteration: Variable, flag: Variable, *carried: Variable) -> list[Variable]:
        return [out.op("add", x=iteration, y=1), *out.inline(node["body"], [iteration, *carried])]

    initial = (Constant.of(0, int32), node["condition"] or Constant.of(True, boolean), *node["initial"])
    state = tuple(out.op("identity", x=value) for value in initial)
    return out.op("while_loop", _cond=goes_on, _body=_own(out, advance), loop_vars=state)[2:]
