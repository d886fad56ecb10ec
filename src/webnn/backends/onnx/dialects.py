"""The ONNX table as each of ONNX Runtime's providers needs it."""

from webnn import ops
from webnn.backends import forms
from webnn.backends.onnx import elementwise, movement, quantization, reductions, windows  # noqa: F401
from webnn.backends.onnx.table import ONNX
from webnn.ir import Node
from webnn.ir.types import ANY, bfloat16, float64, int64, uint64
from webnn.passes.abilities import Indexing
from webnn.passes.bounds import Bounds, Interval

ONNXRUNTIME = ONNX.derive(name="onnxruntime")
ONNXRUNTIME.remove(ops.require)
ONNXRUNTIME.restrict(
    ops.tan, ops.atan, ops.erf, ops.softplus, ops.softsign, ops.hard_swish, ops.elu, ops.gelu, ops.leaky_relu,
    ops.hard_sigmoid, ops.prelu, ops.convolution, ops.transposed_convolution, ops.instance_normalization,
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
