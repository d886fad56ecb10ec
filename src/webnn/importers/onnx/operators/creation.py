"""Operators that make a tensor from a few numbers."""

import numpy as np

from webnn import ops
from webnn.importers import checks, idioms, static
from webnn.importers.onnx.encodings import Encoded, codes_of, constant_of, with_encoding
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import iota_along, unsqueezed
from webnn.ir import Constant, Value
from webnn.ir.types import float32, int64

_LITERALS = {"value_float": float32, "value_floats": float32, "value_int": int64, "value_ints": int64}


@converts("Constant")
def constant(node: OnnxNode) -> Value | Encoded:
    if len(node.attributes) != 1:
        node.fail("it must have just one attribute")
    (name,) = node.attributes
    if name.startswith("value_string"):
        node.refuse("the data type string")
    if name in _LITERALS:
        return Constant.of(node.attribute(name), _LITERALS[name])
    return constant_of(node.attribute(name), node.proto.output[0])


@converts("ConstantOfShape")
def constant_of_shape(node: OnnxNode) -> Value | Encoded:
    value = node.attribute("value", np.float32(0)).reshape(())
    return with_encoding(ops.expand(codes_of(constant_of(value)), node.dimensions(0)), value.dtype.name)


@converts("EyeLike")
def eye_like(node: OnnxNode) -> Value:
    rows, columns = checks.shape_of(node[0], 2)
    on_diagonal = (ops.iota(columns) - iota_along(0, [rows, columns])).equals(node.attribute("k", 0))
    return ops.cast(on_diagonal, node.data_type("dtype", node[0].dtype))


@converts("Range")
def number_range(node: OnnxNode) -> Value:
    return idioms.number_range(node[0], node[1], node[2])


@converts("OneHot")
def one_hot(node: OnnxNode) -> Value:
    depth, axis = node.dimension(1), node.axis(node[0].rank + 1, -1)
    indices = unsqueezed(ops.cast(node[0], int64), axis)
    if node.opset >= 11:
        indices = ops.select(indices < 0, indices + static.as_scalar(depth), indices)
    off, on = ops.split(ops.reshape(node[2], [2]), 2)
    return ops.select(indices.equals(iota_along(0, [depth, *indices.shape[axis + 1 :]])), on, off)
