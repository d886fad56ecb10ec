"""Tuned kernels compute in float32. These rules keep their results that wide until something needs the narrow type.

Only the storage is wide. Each result is rounded to the type that the graph gives it, so all its readers see one value.
Large constants stay narrow in memory: a tuned kernel reads them through the cast.
"""

from typing import Any

from webnn import ops
from webnn.compiler import kernels
from webnn.compiler.loops import may_round
from webnn.compiler.operators import channels_first, extend_in_place, narrow_convolution, narrow_matmul, narrowed
from webnn.compiler.planning.clusters import is_elementwise
from webnn.ir import DataType, Node, Results, Value, copy, rule
from webnn.ir.types import bfloat16, float16, float32

_NARROW = (float16, bfloat16)
_KEEP_THEIR_TYPE = (ops.bit_cast, ops.extend_cache, extend_in_place, narrow_matmul, narrow_convolution)
_ROUND_ONCE = (ops.gemm, ops.transposed_convolution)
"""These decompose into a tuned kernel and further arithmetic, with no tensor of the model's in between."""
_PASS_THROUGH = (
    ops.reshape, ops.transpose, ops.slice, ops.pool, ops.reduce_sum, ops.reduce_max, ops.reduce_min,
    ops.instance_normalization,
)  # fmt: skip
_PASS_IMAGES_THROUGH = (ops.concat, ops.pad, ops.resize)
"""Narrowing an image would hide that it is channels-last."""


def _wide(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_wide, argument))
    if not isinstance(argument, Value) or argument.dtype not in _NARROW:
        return argument
    node = argument.made_by(narrowed)
    return node["input"] if node else ops.cast(argument, float32)


def _rounded(wide: Value, dtype: DataType) -> Value:
    if node := wide.made_by(ops.reshape):  # Left outermost, it can merge with the next, which keeps the layout in view.
        return ops.reshape(_rounded(node["input"], dtype), wide.shape)
    return ops.cast(ops.cast(wide, dtype), float32)


@rule()
def compute_wide(node: Node) -> Results | None:
    narrow = [value for value in node.operands if value.dtype in _NARROW]
    if not narrow or node.operator in _KEEP_THEIR_TYPE:
        return None
    sources = [source["input"] for value in narrow if (source := value.made_by(narrowed))]
    is_image = node.operator in _PASS_IMAGES_THROUGH and any(source.made_by(channels_first) for source in sources)
    follows = is_image or (sources and (is_elementwise(node) or node.operator in _PASS_THROUGH))
    if not (kernels.takes(node) or node.operator in _ROUND_ONCE or follows):
        return None
    (result,) = copy(node, **{name: _wide(argument) for name, argument in node.arguments.items()})
    dtype = node.output.dtype
    if result.dtype is dtype:
        return result
    return narrowed(_rounded(result, dtype) if may_round(node) else result, dtype)


WIDENING = [compute_wide]
