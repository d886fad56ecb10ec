"""Parses a model without letting protobuf copy its weights.

A scan of the wire format replaces the bytes of each big tensor by a note of where they lie, in the form that ONNX has
for external data. Protobuf parses the little that is left.
"""

from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

from webnn.importers.onnx.protos import ModelProto, StringStringEntryProto, TensorProto
from webnn.importers.onnx.tensors import OWN_FILE

_BIG = 4096
_MAX_DEPTH = 100  # protobuf's own limit
_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}

# The fields through which each kind of message leads to tensors, by their numbers in onnx.proto.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_FLOAT_DATA, _RAW_DATA = 4, 9


class _Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int


def parse_model(content: memoryview) -> ModelProto:
    model = ModelProto()
    model.ParseFromString(_stripped(content, "model", 0, len(content), 0))
    return model


def _stripped(content: memoryview, kind: str, start: int, end: int, depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise DecodeError("its graphs are nested too deeply")
    if kind == "tensor":
        return _stripped_tensor(content, start, end)
    parts: list[bytes | memoryview] = []
    for field in _fields(content, start, end):
        if field.end - field.payload >= _BIG and (inner := _ROUTES[kind].get(field.number)):
            payload = _stripped(content, inner, field.payload, field.end, depth + 1)
            key = _encoded(field.number << 3 | _LENGTH_PREFIXED)
            parts += content[start : field.start], key, _encoded(len(payload)), payload
            start = field.end
    return b"".join([*parts, content[start:end]])


def _stripped_tensor(content: memoryview, start: int, end: int) -> bytes:
    # A packed list of floats has the same bytes as raw data.
    fields = (field for field in _fields(content, start, end) if field.number in (_FLOAT_DATA, _RAW_DATA))
    data = next(fields, None)
    if data is None or data.end - data.payload < _BIG or next(fields, None):
        return bytes(content[start:end])
    place = {"location": OWN_FILE, "offset": data.payload, "length": data.end - data.payload}
    entries = [StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()]
    note = TensorProto(data_location=TensorProto.EXTERNAL, external_data=entries)
    return b"".join([content[start : data.start], content[data.end : end], note.SerializeToString()])


def _fields(content: memoryview, position: int, end: int) -> Iterator[_Field]:
    while (start := position) < end:
        key, payload = _varint(content, position, end)
        if key >> 3 == 0 or (wire_type := key & 7) not in (_VARINT, _LENGTH_PREFIXED, *_FIXED_WIDTHS):
            raise DecodeError(f"byte {start} begins no field")
        if wire_type == _VARINT:
            position = _varint(content, payload, end)[1]
        elif wire_type == _LENGTH_PREFIXED:
            length, payload = _varint(content, payload, end)
            position = payload + length
        else:
            position = payload + _FIXED_WIDTHS[wire_type]
        if position > end:
            raise DecodeError(f"it ends {position - end} bytes early")
        yield _Field(key >> 3, start, payload, position)


def _varint(content: memoryview, start: int, end: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(content[start : min(start + 10, end)]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number, start + count + 1
    raise DecodeError(f"the number at byte {start} has no end")


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)
