"""The lowering table of WebNN itself: it translates a graph into one of the specification's operators and types."""

from typing import Any

from webnn import ops
from webnn.backends import forms
from webnn.backends.lowering import LoweringTable
from webnn.backends.undefined import spell_out
from webnn.ir import (
    OPERATORS,
    Builder,
    Constant,
    Graph,
    Node,
    Replay,
    Results,
    TensorType,
    Value,
    checkpoint,
    copy,
    dims,
    ranks,
)
from webnn.ir.types import FLOATS, NIBBLES, WEBNN, boolean, int4, int8, int32, int64, uint4, uint8, uint32
from webnn.ops.standard import STANDARD
from webnn.passes.abilities import Indexing

HELD_IN = {boolean: uint8, int4: int8, uint4: uint8}

_GATHERS = Indexing((int32, int64, uint32), True, "clamps")

JAVASCRIPT = LoweringTable["Translation"](
    "javascript",
    # The specification requires only int32 indices, and Chromium's scatters take no others.
    {ops.gather: _GATHERS, ops.gather_nd: _GATHERS, ops.scatter_nd: Indexing((int32,), True, "clamps")},
    types=WEBNN | HELD_IN.keys(),
    sizes="named",
    empty_tensors=False,
)


def translate(graph: Graph) -> Graph:
    """`graph`, which the table takes, in the standard operators, and `iota`, `dimensions`, `require` and `loop`."""
    return checkpoint(Translation().graph(spell_out(graph, JAVASCRIPT, HELD_IN, NIBBLES), Builder()), "webnn")


class Translation(Replay):
    """Truth values become uint8 that are 0 or 1, and 4-bit integers get a byte each."""

    def __getitem__(self, old: Value) -> Value:
        if isinstance(old, Constant) and old.dtype in HELD_IN and old not in self.values:
            self.values[old] = Constant(old.array.astype(HELD_IN[old.dtype].numpy), old.name)
        return super().__getitem__(old)

    def graph(self, graph: Graph, builder: Builder) -> Graph:
        with builder:
            inputs = [builder.input(x.name, TensorType(HELD_IN.get(x.dtype, x.dtype), x.shape)) for x in graph.inputs]
            return builder.finish(dict(zip(graph.outputs, self.inline(graph, inputs))))

    def node(self, node: Node) -> tuple[Value, ...]:
        with Builder.active().labelled(node.label):
            lowered: Results = JAVASCRIPT.lower(self, node)
        results = (lowered,) if isinstance(lowered, Value) else tuple(lowered)
        self.values.update(zip(node.outputs, results, strict=True))
        return results

    def arguments(self, node: Node) -> dict[str, Any]:
        return {name: self._argument(argument) for name, argument in node.arguments.items()}


JAVASCRIPT.rewrites(ops.expm1)(forms.expm1_from_exp)
JAVASCRIPT.rewrites(ops.log1p)(forms.log1p_from_log)
JAVASCRIPT.rewrites(ops.remainder)(forms.remainder_from_div)
JAVASCRIPT.rewrites(ops.bit_cast)(forms.integer_bit_cast)
JAVASCRIPT.rewrites(ops.atan)(forms.atan_from_series)
JAVASCRIPT.rewrites(ops.cast)(forms.converted_constant)
JAVASCRIPT.rewrites(ops.cast)(forms.truth_from_compare)
JAVASCRIPT.rewrites(ops.shift_right, ops.bitwise_and)(forms.bits_from_division)
JAVASCRIPT.rewrites(ops.matmul_integer, ops.convolution_integer)(forms.integer_product_in_floats)
JAVASCRIPT.rewrites(ops.top_k)(forms.top_k_from_searches)
JAVASCRIPT.rewrites(ops.scatter_nd)(forms.scatter_from_reduction)
JAVASCRIPT.rewrites(ops.matmul_n_bits)(forms.matmul_after_dequantize)
JAVASCRIPT.rewrites(ops.convolution, ops.transposed_convolution, ops.pool)(forms.window_in_two_dimensions)
JAVASCRIPT.rewrites(ops.loop)(forms.scan_into_buffers)
JAVASCRIPT.rewrites(ops.pool)(forms.pool_after_pad)
JAVASCRIPT.rewrites(ops.pool)(forms.sum_from_convolution)

_REALS = FLOATS & WEBNN
_RECURRENT_ACTIVATIONS = {ops.Activation(kind) for kind in ("relu", "sigmoid", "tanh")}


def _is_moot(node: Node, option: str) -> bool:
    """Whether an option that WebNN lacks makes no difference."""
    match option:
        case "rule":
            return True
        case "block_sizes":
            return forms.has_even_blocks(node)
        case "peephole_after_update" if node["peephole_weight"] is None:
            return True
    return bool(node[option] == node.operator.parameters[option].default)


def _beyond_webnn(node: Node) -> str | None:
    operator = node.operator
    for name, value in operator.operands_in(node.arguments):
        allowed = operator.operands[name]
        if HELD_IN.get(value.dtype, value.dtype) not in operator.operands[allowed.same_as or name].webnn_types:
            return f"WebNN's {operator.name} takes no {value.dtype}"
        if value.rank not in allowed.webnn_ranks:
            return f"WebNN's {operator.name} takes no rank {value.rank}"
    if lacking := [option for option in sorted(operator.internal) if not _is_moot(node, option)]:
        return f"WebNN's {operator.name} has no {lacking[0]}"
    if not _RECURRENT_ACTIVATIONS.issuperset(node.arguments.get("activations", ())):
        return f"WebNN's {operator.name} has no such activation"
    return (
        f"WebNN has no {node.output.dtype}"
        if operator is ops.quantize_linear and node.output.dtype in NIBBLES
        else None
    )


@JAVASCRIPT.lowers(ops.iota, ops.dimensions, ops.require)
@JAVASCRIPT.lowers(*(OPERATORS[name] for name in STANDARD if name != "cast"), unless=_beyond_webnn)
def lower_as_it_is(out: Translation, node: Node) -> Results:
    return copy(node, **out.arguments(node))


@JAVASCRIPT.lowers(ops.cast, unless=lambda node: node.output.dtype is boolean and "WebNN has no truth values")
def lower_cast(out: Translation, node: Node) -> Value:
    input, dtype = out[node["input"]], HELD_IN.get(node.output.dtype, node.output.dtype)
    return input if input.dtype is dtype else ops.cast(input, dtype)


@JAVASCRIPT.lowers(ops.compare, types=WEBNN)
def lower_compare(out: Translation, node: Node) -> Value:
    relations = {"==": ops.equal, "!=": ops.not_equal, "<": ops.lesser, "<=": ops.lesser_or_equal}
    return relations[node["relation"]](out[node["a"]], out[node["b"]])


@JAVASCRIPT.lowers(ops.select)
def lower_select(out: Translation, node: Node) -> Value:
    return ops.where(**out.arguments(node))


@JAVASCRIPT.lowers(ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.bitwise_not, types={boolean})
def lower_logic(out: Translation, node: Node) -> Any:
    return OPERATORS[node.operator.name.replace("bitwise", "logical")](*out.arguments(node).values())


def _window(out: Translation, node: Node) -> dict[str, Any]:
    """The arguments of a general window operator, with the padding and layout of its two-dimensional kin."""
    arguments = out.arguments(node)
    layout = "nhwc" if arguments.pop("channels_last") else "nchw"
    padding = [width for pair in node["padding"] for width in pair]
    return arguments | {"padding": padding, "layout" if node.operator is ops.pool else "input_layout": layout}


@JAVASCRIPT.lowers(ops.convolution, types=_REALS, ranks=ranks(4, 4))
def lower_convolution(out: Translation, node: Node) -> Value:
    return ops.conv2d(**_window(out, node))


def _unless_within_stride(node: Node) -> str | None:
    fits = all(dims.at_most(extra + 1, stride) for extra, stride in zip(node["output_padding"], node["strides"]))
    return None if fits else "WebNN lengthens the result by less than a stride"


@JAVASCRIPT.lowers(ops.transposed_convolution, types=_REALS, ranks=ranks(4, 4), unless=_unless_within_stride)
def lower_transposed_convolution(out: Translation, node: Node) -> Value:
    return ops.conv_transpose2d(**_window(out, node))


@JAVASCRIPT.lowers(ops.pool, ranks=ranks(4, 4), unless=lambda node: node["kind"] == "sum" and "no pool of WebNN's sums")
def lower_pool(out: Translation, node: Node) -> Value:
    arguments = _window(out, node)
    pool = ops.max_pool2d if arguments.pop("kind") == "max" else ops.average_pool2d
    return pool(window_dimensions=arguments.pop("window"), **arguments)


def _loop_objection(node: Node) -> str | None:
    if forms.trip_count(node) is None:
        return "WebNN has no control flow, and when it stops depends on data"
    return forms.unless_scans(node)


@JAVASCRIPT.lowers(ops.loop, unless=_loop_objection)
def lower_loop(out: Translation, node: Node) -> Results:
    """The module will repeat the body's calls."""
    arguments, count = out.arguments(node), forms.trip_count(node)
    assert count is not None
    body: Graph = arguments["body"]
    endless = Graph(body.inputs, body.nodes, body.outputs | {next(iter(body.outputs)): Constant.of(True, boolean)})
    return ops.loop(ops.dimensions([count], []), None, arguments["initial"], body=endless)


# Browsers need only take some types. Others are widened where that is exact.
_WORDS = frozenset(dtype for dtype in WEBNN if dtype.bits > 8)
JAVASCRIPT.restrict(
    ops.add, ops.sub, ops.mul, ops.div, ops.pow, ops.abs, ops.neg, ops.compare, ops.select, types=_WORDS
)
JAVASCRIPT.restrict(ops.sub, ops.max, ops.min, ops.compare, ops.reduce_max, ops.reduce_min, types=WEBNN - {uint32})
JAVASCRIPT.restrict(ops.abs, types=WEBNN - {int64})
JAVASCRIPT.rewrites(ops.abs)(
    lambda node: ops.max(node["input"], -node["input"]) if node.output.dtype is int64 else None
)
JAVASCRIPT.restrict(ops.arg_max, ops.arg_min, types=_REALS | {int32})
JAVASCRIPT.rewrites(ops.arg_max, ops.arg_min)(forms.position_from_extreme)
JAVASCRIPT.restrict(ops.gather, ops.gather_nd, unless=lambda node: not node.output.rank and "it gives a scalar")
JAVASCRIPT.rewrites(ops.gather)(forms.gather_in_three_axes)
JAVASCRIPT.rewrites(ops.gather_nd)(forms.indices_in_rows)
JAVASCRIPT.restrict(ops.clamp, ops.sign, types=_REALS)
JAVASCRIPT.restrict(ops.reshape, unless=lambda node: forms.ends_long_shuffle(node) and "it has too many axes")
JAVASCRIPT.rewrites(ops.reshape)(forms.shuffle_in_four_axes)


def _chromium_fault(node: Node) -> str | None:
    """What Chromium refuses or gets wrong on the CPU, although its limits allow it."""
    options = node.options
    is_dilated = set(options.get("dilations", ())) - {1}
    is_padded = set(options.get("padding", ())) - {0, (0, 0)} or options.get("output_shape_rounding") == "ceil"
    if node.operator in (ops.conv_transpose2d, ops.transposed_convolution):
        return "Chromium spreads only plain windows" if is_dilated or is_padded or options["groups"] > 1 else None
    if is_padded and (node.operator is ops.average_pool2d or options.get("kind") == "average"):
        return "Chromium counts the padding in an average"
    if options.get("mode") == "edge":
        return "Chromium cannot repeat an edge"
    return "Chromium has no dilated pool" if is_dilated else None


JAVASCRIPT.restrict(
    ops.conv_transpose2d, ops.transposed_convolution, ops.average_pool2d, ops.l2_pool2d, ops.max_pool2d, ops.pool,
    ops.pad, unless=_chromium_fault,
)  # fmt: skip
JAVASCRIPT.rewrites(ops.transposed_convolution)(forms.spread_then_cut)
JAVASCRIPT.rewrites(ops.pool)(forms.pool_from_slices)
JAVASCRIPT.rewrites(ops.pad)(forms.pad_from_concat)
# It also overflows in the first of these, and builds the others only with constant indices.
JAVASCRIPT.remove(ops.reduce_log_sum_exp, ops.gather_elements, ops.scatter_elements)
JAVASCRIPT.rewrites(ops.gather_elements, ops.scatter_elements)(forms.elements_from_coordinates)
