"""NonMaxSuppression."""

from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.static import as_scalar, scalar
from webnn.importers.suppression import survivors
from webnn.ir import Constant, Value
from webnn.ir.types import float32


@converts("NonMaxSuppression", since=10)
def non_max_suppression(node: OnnxNode) -> Value:
    limit, overlap, least = (scalar(node[i]) if node.has(i) and node[i].type.size != 0 else None for i in (2, 3, 4))
    scores = node[1]
    candidates = scores > least if least else scores.equals(scores)
    limit, overlap = limit or as_scalar(0), overlap or Constant.of(0, float32)
    return survivors(node[0], scores, candidates, limit, overlap, node.flag("center_point_box"))
