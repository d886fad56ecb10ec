"""The ONNX table as each of ONNX Runtime's providers needs it."""

from webnn import ops
from webnn.backends import forms
from webnn.backends.onnx import elementwise, movement, quantization, reductions, windows  # noqa: F401
from webnn.backends.onnx.table import ONNX
from webnn.ir import Node, Value, copy, dims
from webnn.ir.types import ANY, bfloat16, float64, int64, uint64
from webnn.passes.abilities import Indexing
from webnn.passes.bounds import Bounds, Interval

ONNXRUNTIME = ONNX.derive(
    name="onnxruntime",
    loses_nan=(
        ops.reduce_max, ops.reduce_min, ops.arg_max, ops.arg_min, ops.pool, ops.max_pool2d, ops.scatter_elements,
        ops.scatter_nd,
    ),
)  # fmt: skip
ONNXRUNTIME.remove(ops.require)
ONNXRUNTIME.restrict(
    ops.tan, ops.atan, ops.erf, ops.softplus, ops.softsign, ops.hard_swish, ops.elu, ops.gelu, ops.leaky_relu,
    ops.hard_sigmoid, ops.prelu, ops.convolution, ops.transposed_convolution, ops.instance_normalization,
    ops.log_softmax,
    types=ANY - {float64},
)  # fmt: skip
ONNXRUNTIME.restrict(
    ops.pool,
    unless=lambda node: node["kind"] == "average" and node.output.dtype is float64 and "it averages float64",
)


def _may_be_rounded(node: Node) -> str | None:
    dtype = node.output.dtype
    if dtype.is_float:
        return None
    extent = Bounds()(node.output)
    is_safe = extent != Interval.of(dtype) and max(map(abs, extent.numeric())) <= 2**53
    return None if is_safe else f"ONNX Runtime's integer {node.operator.name} rounds and saturates large values"


ONNXRUNTIME.restrict(ops.reduce_sum, ops.reduce_product, unless=_may_be_rounded)
ONNXRUNTIME.rewrites(ops.reduce_sum)(forms.sum_from_running_totals)


def _may_average_nothing(node: Node) -> str | None:
    may_be_empty = any(dims.low(node["input"].shape[axis]) == 0 for axis in node["axes"])
    return "ONNX Runtime gives 0 as the mean of no elements" if may_be_empty else None


def _may_lack_channels(node: Node) -> str | None:
    may_be_empty = not node["channels_last"] and dims.low(node["input"].shape[1]) == 0
    return "ONNX Runtime's pools need a channel" if may_be_empty else None


@ONNXRUNTIME.rewrites(ops.pool)
def channels_as_batch(node: Node) -> Value | None:
    if not _may_lack_channels(node):
        return None
    batch, channels, *spatial = node["input"].shape
    (pooled,) = copy(node, input=ops.reshape(node["input"], [batch * channels, 1, *spatial]))
    return ops.reshape(pooled, node.output.shape)


ONNXRUNTIME.restrict(ops.reduce_mean, unless=_may_average_nothing)
ONNXRUNTIME.restrict(ops.pool, unless=_may_lack_channels)

_BIASED = (ops.add, ops.gemm, ops.convolution)
ONNXRUNTIME.restrict(
    *_BIASED, unless=lambda node: quantization.misscaled_bias(node) and "ONNX Runtime would ignore its bias's scale"
)
ONNXRUNTIME.rewrites(*_BIASED)(quantization.dequantize_bias)

# A GPU kernel counts negative indices from the end, but cannot raise.
_ON_A_GPU = {operator: Indexing(native.types, True, "unsafe") for operator, native in ONNX.indexing.items()}

CUDA = ONNXRUNTIME.derive(indexing=_ON_A_GPU)

DIRECTML = ONNXRUNTIME.derive(name="directml", indexing=_ON_A_GPU, types=ANY - {float64, bfloat16}, max_rank=8)
DIRECTML.restrict(
    ops.scatter_elements,
    ops.scatter_nd,
    unless=lambda node: node["reduction"] != "none" and "directml cannot combine a scatter's updates",
)
# The DirectML build of ONNX Runtime is an older one, whose CPU kernels for these are wrong beyond 32 bits.
DIRECTML.restrict(ops.clamp, ops.max, ops.min, types=ANY - {int64, uint64})
DIRECTML.rewrites(ops.max, ops.min)(forms.extreme_from_select)
