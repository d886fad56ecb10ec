"""Conversions between data types."""

from webnn import ops
from webnn.importers.onnx.encodings import Encoded, Encoding, codes_of, decoded, encoded
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.ir import DataType, Value
from webnn.ir.types import boolean, uint8

_ROUNDINGS = {name: name for name in ("up", "down", "nearest")}


def element_type(tensor: Value | Encoded) -> DataType | Encoding:
    return tensor.encoding if isinstance(tensor, Encoded) else tensor.dtype


def _cast(node: OnnxNode, target: DataType | Encoding) -> Value | Encoded:
    if element_type(source := node.stored(0)) == target:
        return source
    input = decoded(source)
    if input.dtype.is_float and not target.is_float and target.bits < 8:
        # Out of range the result is undefined. ONNX's reference gives 0, where the graph would saturate.
        lowest, highest = target.limits
        input = ops.select((input > lowest - 1) & (input < highest + 1), input, input.like(0))
    if isinstance(target, DataType):
        return ops.cast(input, target)
    rounding = node.choice("round_mode", _ROUNDINGS, "up")
    return encoded(input, target, saturate=node.flag("saturate", True), rounding=rounding)


@converts("Cast", since=6)
def cast(node: OnnxNode) -> Value | Encoded:
    return _cast(node, node.element_type("to"))


@converts("CastLike")
def cast_like(node: OnnxNode) -> Value | Encoded:
    return _cast(node, element_type(node.stored(1)))


@converts("BitCast")
def bit_cast(node: OnnxNode) -> Value | Encoded:
    source, target = node.stored(0), node.element_type("to")
    if element_type(source).bits != target.bits:
        node.fail(f"{target} has another width than {element_type(source)}")
    input = codes_of(source)
    if target.bits < 8:
        bits = ops.cast(input, uint8) & (1 << target.bits) - 1
    else:
        word = uint8 if isinstance(target, Encoding) or target is boolean else target
        bits = ops.bit_cast(ops.cast(input, uint8) if input.dtype is boolean else input, word)
    return Encoded(target, bits) if isinstance(target, Encoding) else ops.cast(bits, target)
