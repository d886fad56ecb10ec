"""What a session says of its model. Libraries read meaning into the file's own words for sizes, so those are kept."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, TensorShapeProto, ValueInfoProto

from webnn.importers.onnx.wire import parse_model
from webnn.ir import TensorType
from webnn.ir.mapping import map_file
from webnn.onnxruntime import errors
from webnn.onnxruntime.options import SessionOptions

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A size is a number, a name, or None; where the rank is unknown, the shape is empty."""

    name: str
    type: str
    shape: list[int | str | None]

    @staticmethod
    def of(value: ValueInfoProto, pinned: Mapping[str, int], inferred: TensorType | None = None) -> NodeArg:
        tensor = value.type.tensor_type
        shape = [_declared(size, pinned) for size in tensor.shape.dim]
        if inferred:
            hints = shape if len(shape) == inferred.rank else [None] * inferred.rank
            shape = [size if isinstance(size, int) else hint for size, hint in zip(inferred.shape, hints)]
        return NodeArg(value.name, type_name(tensor.elem_type), shape)


def _declared(size: TensorShapeProto.Dimension, pinned: Mapping[str, int]) -> int | str | None:
    if size.HasField("dim_value"):
        return size.dim_value if size.dim_value >= 0 else None
    return pinned.get(size.dim_param, size.dim_param or None)


def type_name(element_type: int) -> str:
    return f"tensor({TensorProto.DataType.Name(element_type).lower()})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    @staticmethod
    def of(model: ModelProto) -> ModelMetadata:
        return ModelMetadata(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            domain=model.domain,
            description=model.doc_string,
            graph_description=model.graph.doc_string,
            version=model.model_version if model.HasField("model_version") else _NO_VERSION,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )


def read_header(source: str | bytes) -> ModelProto:
    """The model without its weights."""
    try:
        content = np.frombuffer(source, np.uint8) if isinstance(source, bytes) else map_file(Path(source))
        header = parse_model(content.data)
    except OSError as error:
        raise errors.NoSuchFile.because(error) from None
    except DecodeError as error:
        raise errors.InvalidProtobuf.because(f"this is not an ONNX model: {error}") from None
    if not header.HasField("graph"):
        raise errors.InvalidArgument.because("this is not an ONNX model: it holds no graph")
    return header


def named_sizes(model: ModelProto) -> Iterator[TensorShapeProto.Dimension]:
    return (size for value in model.graph.input for size in value.type.tensor_type.shape.dim if size.dim_param)


def pinned_sizes(header: ModelProto, options: SessionOptions) -> dict[str, int]:
    """The overrides that apply to this model. One set of options may serve many models, so the others are no error."""
    by_name, by_denotation = options._sizes_by_name, options._sizes_by_denotation
    return {
        size.dim_param: number
        for size in named_sizes(header)
        if (number := by_name.get(size.dim_param, by_denotation.get(size.denotation.lower()))) is not None
    }
