"""The ONNX table as ONNX Runtime needs it: in a file, and for each of its providers."""

import itertools

import numpy as np

from webnn import ops
from webnn.backends import forms
from webnn.backends.lowering import LoweringTable
from webnn.backends.onnx import elementwise, movement, optimizer, quantization, reductions, windows  # noqa: F401
from webnn.backends.onnx.decoder_attention import append_and_attend, lower_grouped, with_grouped_attention
from webnn.backends.onnx.table import ONNX, REALS
from webnn.backends.onnx.writer import OnnxWriter
from webnn.ir import Node, Value, copy, dims
from webnn.ir.builder import Rewrite
from webnn.ir.types import ANY, bfloat16, float16, float32, float64, int64, uint64
from webnn.passes.abilities import Indexing
from webnn.passes.bounds import Bounds, Interval

WORKED_AROUND = ONNX.derive(
    loses_nan=(
        ops.reduce_max, ops.reduce_min, ops.arg_max, ops.arg_min, ops.pool, ops.max_pool2d, ops.scatter_elements,
        ops.scatter_nd,
    ),
)  # fmt: skip
"""Without what the CPU provider gets wrong. Any other provider may leave a node to that one."""
WORKED_AROUND.restrict(
    ops.softplus, ops.softsign, ops.hard_swish, ops.elu, ops.gelu, ops.leaky_relu, ops.hard_sigmoid, ops.prelu,
    ops.instance_normalization, ops.log_softmax,
    types=ANY - {float64},
)  # fmt: skip
WORKED_AROUND.restrict(ops.pow, types=REALS)  # Integer powers go through float64.
WORKED_AROUND.rewrites(ops.pow)(forms.power_from_products)


def _may_be_rounded(node: Node) -> str | None:
    dtype = node.output.dtype
    if dtype.is_float:
        return None
    extent = Bounds()(node.output)
    is_safe = extent != Interval.of(dtype) and max(map(abs, extent.numeric())) <= 2**53
    return None if is_safe else f"ONNX Runtime's integer {node.operator.name} rounds and saturates large values"


WORKED_AROUND.restrict(ops.reduce_sum, ops.reduce_product, unless=_may_be_rounded)
WORKED_AROUND.rewrites(ops.reduce_sum)(forms.sum_from_running_totals)


def _may_average_nothing(node: Node) -> str | None:
    may_be_empty = any(dims.low(node["input"].shape[axis]) == 0 for axis in node["axes"])
    return "ONNX Runtime gives 0 as the mean of no elements" if may_be_empty else None


def _may_lack_channels(node: Node) -> str | None:
    may_be_empty = not node["channels_last"] and dims.low(node["input"].shape[1]) == 0
    return "ONNX Runtime's pools need a channel" if may_be_empty else None


@WORKED_AROUND.rewrites(ops.pool)
def channels_as_batch(node: Node) -> Value | None:
    if not _may_lack_channels(node):
        return None
    batch, channels, *spatial = node["input"].shape
    (pooled,) = copy(node, input=ops.reshape(node["input"], [batch * channels, 1, *spatial]))
    return ops.reshape(pooled, node.output.shape)


WORKED_AROUND.restrict(ops.reduce_mean, unless=_may_average_nothing)
WORKED_AROUND.restrict(ops.pool, unless=_may_lack_channels)

_BIASED = (ops.add, ops.gemm, ops.convolution)
WORKED_AROUND.restrict(
    *_BIASED, unless=lambda node: quantization.misscaled_bias(node) and "ONNX Runtime would ignore its bias's scale"
)
WORKED_AROUND.rewrites(*_BIASED)(quantization.dequantize_bias)


def _misplaces_samples(node: Node) -> str | None:
    if node["mode"] != "nearest":
        return "ONNX Runtime reads neighbours that have no weight, and so spreads NaN"
    return None if scales_by_powers_of_two(node) else "ONNX Runtime rounds the positions of samples"


def scales_by_powers_of_two(node: Node) -> bool:
    """Whether floats hold the positions of a resize's samples exactly."""
    pairs = [(node["input"].shape[axis], size) for axis, size in zip(node["axes"], node["sizes"])]
    if node["coordinates"] == "align_corners" or any(dims.low(size) > 2**22 for size in itertools.chain(*pairs)):
        return False
    return all(any(old * 2**power == new or new * 2**power == old for power in range(8)) for old, new in pairs)


def _enlargement(node: Node) -> list[int] | None:
    """The factors by which a linear resize grows an image, if no sample then falls on a pixel or is rounded."""
    if node["mode"] != "linear" or node["coordinates"] not in ("half_pixel", "pytorch_half_pixel"):
        return None
    if tuple(node["axes"]) != (2, 3) or not scales_by_powers_of_two(node):
        return None
    pairs = zip(node["input"].shape[2:], node["sizes"])
    factors = [factor for old, new in pairs for factor in (2, 4, 8, 16, 32) if old * factor == new]
    return factors if len(factors) == 2 else None


_ACCURATE = WORKED_AROUND.derive()
_ACCURATE.restrict(ops.resize, unless=_misplaces_samples)


@_ACCURATE.lowers(
    ops.resize,
    types={float32},
    unless=lambda node: windows.resize_objection(node) or (not _enlargement(node) and "it is no plain enlargement"),
)
def lower_enlargement(out: OnnxWriter, node: Node) -> str:
    """Only at the border does a neighbour have no weight, so the image gets a border that is cut off afterwards."""
    factors = _enlargement(node)
    assert factors
    framed = out[node["input"]]
    for axis in 2, 3:  # Pad cannot repeat the edge of an empty axis.
        first = out.op("Slice", framed, *map(out.constant, ([0], [1], [axis])))
        last = out.op("Slice", framed, *map(out.constant, ([-1], [2**62], [axis])))
        framed = out.op("Concat", first, framed, last, axis=axis)
    enlarged = out.op("Resize", framed, None, out.constant([1, 1, *factors], float32), mode="linear")
    return out.op("Slice", enlarged, out.constant(factors), out.constant(np.negative(factors)), out.constant([2, 3]))


def _cancels_digits(node: Node) -> str | None:
    """They do near 0 or in their tails, though by less than float16 or a quantised input can tell."""
    is_coarse = node.output.dtype is float16 or (node.output.dtype is float32 and _is_requantized(node["input"]))
    return None if is_coarse else f"ONNX Runtime's {node.operator.name} cancels digits"


def _is_requantized(value: Value) -> bool:
    source = value.made_by(ops.dequantize_linear)
    return bool(source and source["input"].made_by(ops.quantize_linear))


_ACCURATE.restrict(ops.sigmoid, ops.gelu, ops.elu, unless=_cancels_digits)


def _in_float32(form: Rewrite) -> Rewrite:
    return lambda node: form(node) if node.output.dtype is float32 else None


_ACCURATE.rewrites(ops.sigmoid)(_in_float32(forms.sigmoid_without_select))
_ACCURATE.rewrites(ops.gelu)(_in_float32(forms.gelu_from_sigmoid))
_ACCURATE.rewrites(ops.elu)(_in_float32(forms.elu_without_select))
_ACCURATE.remove(ops.instance_normalization)  # Its mean is too coarse to take a constant image to 0.

IN_A_FILE = _ACCURATE.derive(prepare=with_grouped_attention)
IN_A_FILE.lowers(append_and_attend)(lower_grouped)
IN_A_FILE.rewrites(ops.reduce_product)(forms.product_from_loop)
IN_A_FILE.lowers(ops.gather_block_quantized, unless=quantization.block_gather_objection)(
    quantization.lower_block_gather
)
IN_A_FILE.rewrites(ops.gather_block_quantized)(quantization.gather_positions_first)


def for_a_session(table: LoweringTable[OnnxWriter]) -> LoweringTable[OnnxWriter]:
    """Without what ONNX Runtime has no kernel for. A file may hold that, since the runtime then refuses to load it."""
    table = table.derive(name="onnxruntime")
    table.remove(ops.require)
    table.restrict(ops.tan, ops.atan, ops.erf, ops.convolution, ops.transposed_convolution, types=ANY - {float64})
    table.restrict(
        ops.pool,
        unless=lambda node: node["kind"] == "average" and node.output.dtype is float64 and "it averages float64",
    )
    return table


_IN_A_SESSION = for_a_session(_ACCURATE)

ONNXRUNTIME = _IN_A_SESSION.derive()
ONNXRUNTIME.rewrites(ops.attention)(_in_float32(forms.attention_with_a_branch))  # A GPU would have to wait at a branch.

# A GPU kernel counts negative indices from the end, but cannot raise.
_ON_A_GPU = {operator: Indexing(native.types, True, "unsafe") for operator, native in ONNX.indexing.items()}

CUDA = _IN_A_SESSION.derive(indexing=_ON_A_GPU)

DIRECTML = _IN_A_SESSION.derive(name="directml", indexing=_ON_A_GPU, types=ANY - {float64, bfloat16}, max_rank=8)
DIRECTML.restrict(
    ops.scatter_elements,
    ops.scatter_nd,
    unless=lambda node: node["reduction"] != "none" and "directml cannot combine a scatter's updates",
)
# The DirectML build of ONNX Runtime is an older one, whose CPU kernels for these are wrong beyond 32 bits.
DIRECTML.restrict(ops.clamp, ops.max, ops.min, types=ANY - {int64, uint64})
DIRECTML.rewrites(ops.max, ops.min)(forms.extreme_from_select)
