"""The ONNX table for Qualcomm's HTP, through ONNX Runtime's QNN provider."""

from webnn import ops
from webnn.backends.onnx.dialects import ONNXRUNTIME
from webnn.ir.types import ANY, bfloat16, float64, int32, int64, uint32, uint64
from webnn.passes.abilities import INDEX_OPERATORS, Indexing

QNN = ONNXRUNTIME.derive(
    name="qnn",
    indexing=dict.fromkeys(INDEX_OPERATORS, Indexing((int32,), False, "unsafe")),
    types=ANY - {float64, bfloat16},
    max_rank=5,
    sizes="fixed",
    empty_tensors=False,
    cut_types=frozenset({int64, uint64, uint32}),
)
QNN.remove(ops.if_else, ops.loop, ops.non_zero, ops.read_dimension)
