"""Finds every file of external data that a model names, whether or not a given graph of it reads them."""

from collections.abc import Iterable, Iterator

from google.protobuf.message import DecodeError

from webnn.importers.onnx.protos import AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto
from webnn.importers.onnx.tensors import OWN_FILE
from webnn.importers.onnx.wire import parse_model
from webnn.ir import Array


def locations_in(content: Array) -> list[str]:
    """Those of the model whose file holds `content`. What is not a model has none."""
    try:
        return external_locations(parse_model(content.data))
    except DecodeError:
        return []


def external_locations(model: ModelProto) -> list[str]:
    tensors = list(_in_graph(model.graph))
    for function in model.functions:
        tensors += _in_attributes([*function.attribute_proto, *(a for node in function.node for a in node.attribute)])
    places = (tensor.external_data for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL)
    return sorted({entry.value for place in places for entry in place if entry.key == "location"} - {OWN_FILE})


def _in_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    yield from _in_sparse(graph.sparse_initializer)
    yield from _in_attributes(attribute for node in graph.node for attribute in node.attribute)


def _in_attributes(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            yield from _in_sparse([attribute.sparse_tensor])
        if attribute.HasField("g"):
            yield from _in_graph(attribute.g)


def _in_sparse(tensors: Iterable[SparseTensorProto]) -> Iterator[TensorProto]:
    return (part for tensor in tensors for part in (tensor.values, tensor.indices))
