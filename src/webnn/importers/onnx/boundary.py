"""How a model's inputs and outputs are declared, and how those that are no plain tensors enter and leave its graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers import static
from webnn.importers.onnx.containers import FALSE, TRUE, Item, Listed, Maybe, PackedSequence, TensorSequence
from webnn.importers.onnx.encodings import ENCODINGS, Encoded, with_encoding
from webnn.importers.onnx.placeholders import LooseAxis
from webnn.importers.onnx.protos import ValueInfoProto
from webnn.importers.onnx.tensors import data_type_of
from webnn.importers.ports import PRESENT, SHAPES, Port, PortName
from webnn.importers.selection import UNKNOWN_RANK
from webnn.importers.shaping import filled, flattened
from webnn.ir import Dim, TensorType, Value, dims
from webnn.ir.types import float32, int64, uint8

_NO_NAMES = ("", "-1", "None")


def declared_port(
    value: ValueInfoProto, sizes: Mapping[str, int], loose: Mapping[int, LooseAxis] | None = None
) -> Port:
    type = value.type
    if is_optional := type.HasField("optional_type"):
        type = type.optional_type.elem_type
    if is_sequence := type.HasField("sequence_type"):
        type = type.sequence_type.elem_type
    if (kind := type.WhichOneof("value")) is None:
        raise InvalidModelError(f'"{value.name}" has no type')
    if kind != "tensor_type":
        where = " inside a sequence or an optional" if is_optional or is_sequence else ""
        raise NotSupportedError(f"a value of the {kind.replace('_', ' ')}{where} is not supported")
    tensor = type.tensor_type
    shape: list[Dim] = []
    for axis, size in enumerate(tensor.shape.dim):
        if not isinstance(size.dim_param, str):  # Protobuf gives bytes for what is not UTF-8.
            raise InvalidModelError(f'a dimension of "{value.name}" has a name that is not text')
        unnamed = size.dim_param in _NO_NAMES or size.dim_param.startswith("?")
        name = f"{value.name}.shape[{axis}]" if unnamed else size.dim_param
        if loose and axis in loose:
            name = "{}.shape[{}]".format(*loose[axis].named_after)
        fixed = size.HasField("dim_value") and size.dim_value >= 0
        shape.append(size.dim_value if fixed else sizes.get(name, dims.named(name)))
    encoding = None if is_sequence else ENCODINGS.get(tensor.elem_type)
    dtype = uint8 if encoding else data_type_of(tensor.elem_type)
    declared = TensorType(dtype, shape if tensor.HasField("shape") else UNKNOWN_RANK)
    return Port(declared, encoding.name if encoding else None, sequence=is_sequence, optional=is_optional)


def input_types(ports: Mapping[str, Port]) -> dict[str, TensorType]:
    """The tensors that stand for the inputs. As in ONNX Runtime, a sequence's tensors may have any shape."""
    types = {}
    for name, port in ports.items():
        if port.sequence:
            types[name] = TensorType(port.type.dtype, [dims.named(f"the size of {name}")])
            table = [dims.named(f"the length of {name}"), dims.named(rank_dimension(name))]
            types[_companion(SHAPES, name, ports)] = TensorType(int64, table)
        else:
            types[name] = port.type
    return types


def rank_dimension(sequence: str) -> str:
    """The name of the width of a sequence's table of shapes, which is 0 if it is empty and else follows its rank."""
    return f"the rank of {sequence}"


def _companion(prefix: str, name: str, taken: Mapping[str, object]) -> str:
    if prefix + name in taken:
        raise NotSupportedError(f'the name "{prefix}{name}" is needed for "{name}"; rename one of them')
    return prefix + name


def entered(name: str, port: Port, inputs: Mapping[str, Value]) -> Item:
    """What an input stands for. The graph for a run that leaves an optional empty has no tensors for it."""
    if name not in inputs:
        return Maybe(FALSE, None)
    content: Value | Encoded | TensorSequence
    if not port.sequence:
        content = with_encoding(inputs[name], port.encoding)
    elif width := static.number_of(inputs[SHAPES + name].shape[1]):
        sizes = ops.slice_axis(inputs[SHAPES + name], 1, 1, width - 1)
        content = PackedSequence(inputs[name], sizes, (None,) * (width - 1))
    else:
        content = Listed(port.type.dtype, ())
    return Maybe(TRUE, content) if port.optional else content


def spelled_output(name: str, item: Item, taken: Mapping[str, object]) -> dict[str, Value]:
    """The outputs of the graph that stand for one of the model's."""
    maybe, companions = Maybe.of(item), {}
    if (content := maybe.content) is None:
        data, port = filled(0, float32, [0]), Port(TensorType(float32, UNKNOWN_RANK))
    elif isinstance(content, Value):
        data, port = content, Port(content.type)
    elif isinstance(content, Encoded):
        data, port = content.codes, Port(content.codes.type, content.encoding.name)
    else:
        data, companions[_companion(SHAPES, name, taken)] = _spelled_sequence(content)
        port = Port(TensorType(content.dtype, UNKNOWN_RANK), sequence=True)
    if isinstance(item, Maybe):
        companions[_companion(PRESENT, name, taken)] = maybe.present
    return {PortName.of(name, replace(port, optional=isinstance(item, Maybe))): data, **companions}


def _spelled_sequence(sequence: TensorSequence) -> tuple[Value, Value]:
    if isinstance(sequence, PackedSequence):
        return sequence.data, ops.pad(sequence.shapes, [0, 1], [0, 0], value=len(sequence.common))
    if not (tensors := sequence.tensors):
        return filled(0, sequence.dtype, [0]), filled(0, int64, [0, 0])
    most = max(tensor.rank for tensor in tensors)
    table = [size for tensor in tensors for size in (tensor.rank, *tensor.shape, *[0] * (most - tensor.rank))]
    return ops.concat([*map(flattened, tensors)], 0), ops.dimensions(table, [len(tensors), most + 1])
