"""Operators that make a tensor from a few numbers."""

import numpy as np

from webnn import ops
from webnn.importers.onnx import static
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.onnx.shaping import iota_along, unsqueezed, widened
from webnn.ir import Constant, Dim, Value, dims
from webnn.ir.types import float32, float64, int64

_LITERALS = {"value_float": float32, "value_floats": float32, "value_int": int64, "value_ints": int64}


@converts("Constant")
def constant(node: OnnxNode) -> Value:
    if len(node.attributes) != 1:
        node.fail("it must have just one attribute")
    (name,) = node.attributes
    if name.startswith("value_string"):
        node.refuse("the data type string")
    if name in _LITERALS:
        return Constant.of(node.attribute(name), _LITERALS[name])
    return Constant(node.attribute(name), node.proto.output[0])


@converts("ConstantOfShape")
def constant_of_shape(node: OnnxNode) -> Value:
    return ops.expand(Constant(node.attribute("value", np.float32(0)).reshape(())), node.dimensions(0))


@converts("EyeLike")
def eye_like(node: OnnxNode) -> Value:
    rows, columns = node[0].shape
    on_diagonal = (ops.iota(columns) - iota_along(0, [rows, columns])).equals(node.attribute("k", 0))
    return ops.cast(on_diagonal, node.data_type("dtype", node[0].dtype))


@converts("Range")
def number_range(node: OnnxNode) -> Value:
    start, limit, delta = (static.scalar(node[index]) for index in range(3))
    first, last, step = map(_whole, (start, limit, delta))
    if first is not None and last is not None and step is not None:
        if step == 0:
            node.fail("delta is 0")
        count = dims.maximum(dims.ceildiv(last - first, step) if dims.low(step) > 0 else -((first - last) // step), 0)
    else:
        static.forbid(delta.equals(0), "delta is 0")
        wide = float64 if start.dtype.is_float else int64
        span, stride = ops.cast(ops.cast(limit, wide) - ops.cast(start, wide), float64), ops.cast(delta, float64)
        (count,) = static.dimensions_of(ops.ceil(ops.relu(span / stride)))
    start, delta = widened(start), widened(delta)
    return ops.cast(ops.cast(ops.iota(count), start.dtype) * delta + start, node[0].dtype)


def _whole(number: Value) -> Dim | None:
    """The size that a scalar is known to equal. Exporters cast sizes to floats to count in floats."""
    if cast := number.made_by(ops.cast):
        number = cast["input"] if number.dtype.is_float and number.dtype.bits >= 32 else number
    if number.dtype.is_float and not (isinstance(number, Constant) and float(number.array).is_integer()):
        return None
    (element,) = static.elements_of(number)
    return None if isinstance(element, Value) else element


@converts("OneHot")
def one_hot(node: OnnxNode) -> Value:
    (depth,), axis = node.dimensions(1), node.axis(node[0].rank + 1, -1)
    indices = unsqueezed(ops.cast(node[0], int64), axis)
    if node.opset >= 11:
        indices = ops.select(indices < 0, indices + static.as_scalar(depth), indices)
    off, on = ops.split(ops.reshape(node[2], [2]), 2)
    return ops.select(indices.equals(iota_along(0, [depth, *indices.shape[axis + 1 :]])), on, off)
