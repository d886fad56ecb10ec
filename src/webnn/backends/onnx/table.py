"""The ONNX table, which the modules beside this one fill. Its types are those that ONNX Runtime's CPU kernels take."""

from collections.abc import Callable

from webnn import ops
from webnn.backends.lowering import LoweringTable
from webnn.backends.onnx.writer import OnnxWriter
from webnn.ir import Node
from webnn.ir.types import ANY, INTEGERS, NIBBLES, float16, float32, float64, int8, int32, int64, uint8
from webnn.passes.abilities import INDEX_OPERATORS, Indexing

SHORT_REALS = frozenset({float16, float32})
REALS = SHORT_REALS | {float64}
NUMBERS = REALS | INTEGERS
SUMMABLE = REALS | {int32, int64}
ORDERED = SUMMABLE | {int8, uint8}
STORABLE = ANY - NIBBLES

ONNX = LoweringTable[OnnxWriter](
    "ONNX",
    {
        operator: Indexing((int64,) if operator in (ops.gather_nd, ops.scatter_nd) else (int64, int32), True, "raises")
        for operator in INDEX_OPERATORS
    },
)


def direct(op_type: str, *options: str, **attributes: object) -> Callable[[OnnxWriter, Node], str]:
    """The lowering to one node with the same operands, and with the float `options` under the same names."""
    return lambda out, node: out.op(op_type, *node.operands, **{o: float(node[o]) for o in options}, **attributes)
