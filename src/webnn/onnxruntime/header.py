"""Reads what a file declares. Libraries find meaning in its own words for sizes, so those are kept.

Importing `onnx` takes longer than loading a model from the cache, so this module is imported only when it is needed.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from webnn.api.model import Model
from webnn.importers.onnx.protos import ModelProto, TensorProto, TensorShapeProto, TypeProto, ValueInfoProto
from webnn.importers.onnx.tensors import code_of
from webnn.importers.onnx.wire import parse_model
from webnn.importers.selection import UNKNOWN_RANK
from webnn.ir import TensorType
from webnn.ir.mapping import map_file
from webnn.onnxruntime import errors
from webnn.onnxruntime.description import Description, ModelMetadata, NodeArg
from webnn.onnxruntime.options import SessionOptions

_NO_VERSION = 2**63 - 1


def read_header(source: str | bytes) -> ModelProto:
    """The model without its weights."""
    try:
        content = np.frombuffer(source, np.uint8) if isinstance(source, bytes) else map_file(Path(source))
        if content[4:8].tobytes() == b"ORTM":
            raise errors.NotImplemented.because("webnn cannot read the .ort format; give it the .onnx file")
        header = parse_model(content.data)
    except OSError as error:
        raise errors.NoSuchFile.because(error) from None
    except DecodeError as error:
        raise errors.InvalidProtobuf.because(f"this is not an ONNX model: {error}") from None
    if not header.HasField("graph"):
        raise errors.InvalidArgument.because("this is not an ONNX model: it holds no graph")
    return header


def describe(model: Model, pinned: Mapping[str, int]) -> Description:
    header = parse_model(model.origin.content().data)
    inferred = {name: type for name, type in model.signature.outputs.items() if name not in model.output_ports}
    declared = [_node_arg(value, pinned) for value in header.graph.input]
    weights = {tensor.name for tensor in header.graph.initializer}
    weights.update(tensor.values.name for tensor in header.graph.sparse_initializer)
    return Description(
        inputs=[arg for arg in declared if arg.name not in weights],
        outputs=[_node_arg(value, pinned, inferred.get(value.name)) for value in header.graph.output],
        # Before IR version 4, every weight had to be listed as an input too.
        overridable=[arg for arg in declared if arg.name in weights and header.ir_version >= 4],
        metadata=ModelMetadata(
            producer_name=header.producer_name,
            graph_name=header.graph.name,
            domain=header.domain,
            description=header.doc_string,
            graph_description=header.graph.doc_string,
            version=header.model_version if header.HasField("model_version") else _NO_VERSION,
            custom_metadata_map={entry.key: entry.value for entry in header.metadata_props},
        ),
    )


def pinned_sizes(source: str | bytes, options: SessionOptions) -> dict[str, int]:
    """The overrides that apply to this model. One set of options may serve many models, so the others are no error."""
    by_name, by_denotation = options._sizes_by_name, options._sizes_by_denotation
    return {
        size.dim_param: number
        for size in _named_sizes(read_header(source))
        if (number := by_name.get(size.dim_param, by_denotation.get(size.denotation.lower()))) is not None
    }


def type_name(element_type: int) -> str:
    return f"tensor({TensorProto.DataType.Name(element_type).lower()})"


def _node_arg(value: ValueInfoProto, pinned: Mapping[str, int], inferred: TensorType | None = None) -> NodeArg:
    tensor = (value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type).tensor_type
    shape = [_declared(size, pinned) for size in tensor.shape.dim]
    if inferred and inferred.shape != UNKNOWN_RANK:
        hints = shape if len(shape) == inferred.rank else [None] * inferred.rank
        shape = [size if isinstance(size, int) else hint for size, hint in zip(inferred.shape, hints)]
    return NodeArg(value.name, type_name(code_of(inferred.dtype)) if inferred else _spelled(value.type), shape)


def _spelled(type: TypeProto) -> str:
    if type.HasField("sequence_type"):
        return f"seq({_spelled(type.sequence_type.elem_type)})"
    if type.HasField("optional_type"):
        return f"optional({_spelled(type.optional_type.elem_type)})"
    return type_name(type.tensor_type.elem_type)


def _declared(size: TensorShapeProto.Dimension, pinned: Mapping[str, int]) -> int | str | None:
    if size.HasField("dim_value"):
        return size.dim_value if size.dim_value >= 0 else None
    return pinned.get(size.dim_param, size.dim_param or None)


def _named_sizes(model: ModelProto) -> Iterator[TensorShapeProto.Dimension]:
    return (size for value in model.graph.input for size in value.type.tensor_type.shape.dim if size.dim_param)
