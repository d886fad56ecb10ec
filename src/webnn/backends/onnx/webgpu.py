"""The ONNX table for ONNX Runtime's WebGPU provider, whose shaders compute in 32 bits or in float16.

It leaves out what the provider gets wrong, and what it would hand to the CPU but has another form that stays.
"""

from webnn import ops
from webnn.backends import forms
from webnn.backends.lowering import MISFITS
from webnn.backends.onnx import reductions, webgpu_attention, webgpu_fusions
from webnn.backends.onnx.dialects import WORKED_AROUND, for_a_session, scales_by_powers_of_two
from webnn.backends.onnx.table import SHORT_REALS
from webnn.backends.onnx.writer import OnnxWriter
from webnn.ir import Constant, Graph, Node, Output, Trait, Value, copy, ranks
from webnn.ir.types import ANY, NIBBLES, bfloat16, boolean, float16, float32, float64, int32, int64, uint32, uint64
from webnn.ops.transformer import attention_stages, grouped_matmul
from webnn.passes.abilities import INDEX_OPERATORS, Indexing
from webnn.passes.placement import HOST, Placement

_NUMBERS = SHORT_REALS | {int32, uint32, int64}
_WIDE = frozenset({int64, uint64})
_EXTREMES = (ops.reduce_max, ops.reduce_min, ops.arg_max, ops.arg_min)
_PRODUCTS = (ops.matmul, ops.gemm, ops.convolution, ops.transposed_convolution)
_COUNTING = (ops.reduce_sum, ops.cumulative_sum, ops.pad, ops.iota, ops.dimensions)


def _positions(graph: Graph) -> dict[Node, Placement]:
    """The light work on 64-bit integers that turns inputs, such as a mask, into lengths and positions for others."""
    light: dict[Node, None] = {}
    for node in graph.nodes:
        is_light = node.has(Trait.ELEMENTWISE) or node.has(Trait.MOVEMENT) or node.operator in _COUNTING
        is_integer = not any(value.dtype.is_float for value in (*node.operands, *node.outputs))
        if is_light and is_integer and all(v.node in light for v in node.operands if isinstance(v, Output)):
            light[node] = None
    results = {value for name, value in graph.outputs.items() if name != MISFITS}
    needed, placements = set[Value](), {}
    for node in reversed(light):
        if not results.isdisjoint(node.outputs):  # A result of the model is the device's work.
            results.update(node.operands)
        elif any(value.dtype in _WIDE for value in node.operands) or not needed.isdisjoint(node.outputs):
            needed.update(node.operands)
            placements[node] = Placement.of(node, HOST, "it works out positions in 64 bits, which shaders lack")
    return placements


WEBGPU = for_a_session(WORKED_AROUND).derive(
    name="webgpu",
    indexing=dict.fromkeys(INDEX_OPERATORS, Indexing((int32,), wraps=True, outside="unsafe")),
    types=ANY - {float64, bfloat16},
    sizes="named",
    # An empty sum of products ends the process. The others raise, as does the check of no indices.
    fails_on_empty=(*_PRODUCTS, *_EXTREMES, *INDEX_OPERATORS, ops.softmax, ops.pool, ops.top_k, ops.dequantize_linear),
    cut_types=_WIDE,
    loses_nan=_EXTREMES,
    speculate=webgpu_attention.with_fused_attention,
    spreads_nan=webgpu_attention.hides_values,
    prepare=webgpu_fusions.fused,
    on_host=_positions,
)
webgpu_attention.add_lowerings(WEBGPU)
webgpu_fusions.add_lowerings(WEBGPU)

WEBGPU.remove(ops.if_else, ops.loop, ops.softsign, ops.round_even, ops.sign, ops.remainder, ops.quantize_linear)
WEBGPU.remove(ops.instance_normalization, ops.layer_normalization, ops.softmax)
WEBGPU.rewrites(ops.round_even)(forms.round_from_floor)
WEBGPU.restrict(ops.abs, ops.neg, ops.relu, ops.arg_max, ops.arg_min, types=SHORT_REALS)
WEBGPU.restrict(ops.add, ops.sub, ops.mul, ops.div, ops.max, ops.min, ops.compare, ops.select, types=_NUMBERS)
WEBGPU.restrict(ops.exp, ops.erf, ops.gelu, ops.log, ops.pow, types={float32})  # In float16 these lose several bits.
# The provider holds these sums in float16, where they stall or overflow.
WEBGPU.restrict(*_PRODUCTS, ops.cumulative_sum, ops.reduce_mean, types=ANY - {float16})
WEBGPU.restrict(
    ops.pool, unless=lambda node: node["kind"] != "max" and node.output.dtype is float16 and "it sums in float16"
)
WEBGPU.restrict(ops.matmul_n_bits, unless=lambda node: node["accuracy_level"] > 0 and "it rounds rows too coarsely")
WEBGPU.restrict(ops.tile, ranks=ranks(1))
WEBGPU.restrict(
    ops.resize, unless=lambda node: not scales_by_powers_of_two(node) and "the provider rounds the positions of samples"
)
WEBGPU.restrict(
    ops.dequantize_linear,
    unless=lambda node: (
        node["input"].dtype in NIBBLES and not isinstance(node["input"], Constant) and "it cannot be sent 4-bit inputs"
    ),
)


@WEBGPU.lowers(ops.layer_normalization, types={float32}, unless=reductions.layer_normalization_objection)
def lower_centred_normalization(out: OnnxWriter, node: Node) -> str:
    """The provider takes the variance in one pass, which cancels unless the mean is already near 0."""
    mean = out.op("ReduceMean", node["input"], out.constant(node["axes"]))
    return reductions.lower_layer_normalization(out, node, out.op("Sub", node["input"], mean))


@WEBGPU.lowers(ops.softmax, types={float32})
def lower_softmax_with_nan(out: OnnxWriter, node: Node) -> str:
    """The provider gives zeros for a row that should be NaN. Every other row sums to 1."""
    weights = reductions.lower_softmax(out, node)
    return out.op("Div", weights, out.op("ReduceSum", weights, out.constant([node["axis"]])))


@WEBGPU.rewrites(ops.abs, ops.neg)
def from_subtraction(node: Node) -> Value | None:
    x: Value = node["input"]
    if x.dtype.is_float:
        return None
    return x.like(0) - x if node.operator is ops.neg else ops.max(x, x.like(0) - x) if x.dtype.is_signed else x


@WEBGPU.rewrites(ops.compare)
def truth_from_cast(node: Node) -> Value | None:
    """Bytes can be cast, but not compared."""
    b = node["b"]
    if node["relation"] != "!=" or not isinstance(b, Constant) or b.array.any() or b.rank:
        return None
    return ops.cast(node["a"], boolean)


@WEBGPU.rewrites(ops.matmul_n_bits)
def without_rounding_to_bytes(node: Node) -> Value | None:
    return copy(node, accuracy_level=0)[0] if node["accuracy_level"] else None


@WEBGPU.rewrites(ops.attention)
def attention_from_softmax(node: Node) -> Value | None:
    """The decomposition spells out the softmax, which takes more kernels."""
    if node.output.dtype is not float32 or node["softmax"] != "plain":
        return None
    scores = attention_stages(**{name: each for name, each in node.arguments.items() if name != "value"}).masked
    return grouped_matmul(ops.softmax(scores, 3), node["value"])
