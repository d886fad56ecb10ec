"""Reads ONNX models."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
from google.protobuf.message import DecodeError

from webnn.errors import InvalidModelError, NotSupportedError, OperationError, OperatorCheckError
from webnn.importers.files import nothing_beside
from webnn.importers.model import ImportedModel, NeedsInputs, unknown_output
from webnn.importers.onnx import operators, structure  # noqa: F401 (registers the converters)
from webnn.importers.onnx.boundary import declared_port, input_types, rank_dimension
from webnn.importers.onnx.external import external_locations
from webnn.importers.onnx.placeholders import loose_axes
from webnn.importers.onnx.protos import GraphProto, ModelProto, ValueInfoProto
from webnn.importers.onnx.tensors import TensorReader
from webnn.importers.onnx.variants import OnnxVariants
from webnn.importers.onnx.wire import parse_model
from webnn.importers.ports import SHAPES, Port
from webnn.importers.selection import UNKNOWN_RANK, Needs, Selector
from webnn.importers.usual_sizes import UsualSizes
from webnn.importers.variants import Unbound
from webnn.ir import Array, Signature, TensorType, checkpoint, dims
from webnn.ir.types import float32

_OTHER_FORMATS = {
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` to fetch the model",
    b"PK\x03\x04": "it is a zip archive, as PyTorch and Keras checkpoints are; export the model to ONNX",
    b"\x80\x02": "it is a pickle, as older PyTorch checkpoints are; export the model to ONNX",
    b"....ORTM": "it is in ONNX Runtime's own format; load the .onnx file that it was made from",
    b'.{8}{"': "it is a safetensors file, which holds only weights; pass its folder, or export the model to ONNX",
    b"<": "it looks like a web page; download the raw file",
}
_DAMAGED = "if it should be one, download or export it again"


def read(
    name: str,
    content: Array,
    beside: Callable[[str], Array],
    sizes: Mapping[str, int] | None,
    extra_outputs: Sequence[str] = (),
    edit: Callable[[GraphProto], None] | None = None,
) -> ImportedModel:
    """Reads the model whose file holds `content`. `beside` finds external data, and `edit` changes the graph first."""
    try:
        model = parse_model(content.data)
        if not model.HasField("graph"):
            raise DecodeError("it holds no graph" if content.size else "it is empty")
    except DecodeError as error:
        known = (advice for start, advice in _OTHER_FORMATS.items() if re.match(start, content[:32].tobytes(), re.S))
        advice = next(known, f"{error}; {_DAMAGED}")
        raise InvalidModelError(f"{name} is not an ONNX or TensorFlow Lite model: {advice}") from None
    if edit:
        edit(model.graph)
    _add_outputs(model.graph, extra_outputs)
    return _import(model, TensorReader(content, beside, external_locations(model)), sizes or {})


def as_proto(model: object) -> ModelProto:
    if not isinstance(model, ModelProto):
        raise TypeError(f"a model is a path, an hf:// address, bytes or an onnx.ModelProto, not {type(model).__name__}")
    return model


def read_proto(model: ModelProto, sizes: Mapping[str, int] | None, extra_outputs: Sequence[str] = ()) -> ImportedModel:
    _add_outputs(model.graph, extra_outputs)
    return _import(model, TensorReader(np.empty(0, np.uint8), nothing_beside), sizes or {})


def _add_outputs(graph: GraphProto, names: Sequence[str]) -> None:
    for name in names:
        tensors = [
            *(value.name for value in graph.input),
            *(made for node in graph.node for made in node.output if made),
        ]
        if name not in tensors:
            first_results = {node.name: node.output[0] for node in graph.node if node.name and node.output}
            if name not in first_results:
                raise unknown_output(name, [*tensors, *first_results], [value.name for value in graph.output])
            graph.node.add(op_type="Identity", input=[first_results[name]], output=[name])
        if all(value.name != name for value in graph.output):
            graph.output.add(name=name)


def _import(model: ModelProto, tensors: TensorReader, sizes: Mapping[str, int]) -> ImportedModel:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or not 0 <= size <= dims.MAX_SIZE:
            raise TypeError(f"the dimension {name} cannot be {size!r}; give an integer from 0 to {dims.MAX_SIZE}")
    try:
        named = dims.names_in(size for port in _inputs(model, {}).values() for size in port.type.shape)
        if sizes.keys() <= named:
            return _convert(model, tensors, {name: int(size) for name, size in sizes.items()})
    except (InvalidModelError, OperatorCheckError) as error:
        advice = "The model is not valid ONNX; download or export it again."
        if pinned := ", ".join(f"{name}={size}" for name, size in sizes.items()):
            advice = f"The model does not work with {pinned}; if no other sizes work, export it again."
        raise InvalidModelError(f"{error}\n{advice}") from error
    unknown = ", ".join(map(str, sizes.keys() - named))
    raise TypeError(f"the model has no dimension named {unknown}; it has {', '.join(sorted(named)) or 'none'}")


def _convert(model: ModelProto, tensors: TensorReader, sizes: Mapping[str, int]) -> ImportedModel:
    if not model.opset_import or not model.graph.output:
        raise InvalidModelError(f"the model names no {'outputs' if model.opset_import else 'opset'}")
    declared = _inputs(model, sizes)
    inputs, ports = input_types(declared), {name: port for name, port in declared.items() if not port.is_plain}
    optionals = {prefix + name for name, port in ports.items() if port.optional for prefix in ("", SHAPES)}
    defaults = {tensor.name: tensors.read(tensor) for tensor in model.graph.initializer if tensor.name in inputs}
    variants = OnnxVariants(model, tensors, ports, Selector(inputs, frozenset(optionals.union(defaults))))
    required = {name: type for name, type in inputs.items() if name not in defaults}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    unused = frozenset(value.name for value in _feedable(model)).difference(inputs)
    if containers := [name for name, port in ports.items() if port.sequence or port.optional]:
        reason = f"{containers[0]} is a sequence or an optional"
        ranks = frozenset(rank_dimension(name) for name in containers if ports[name].sequence)
        variants.need(Needs(sizes=ranks, rough_sizes=ranks))
    elif unranked := [name for name, type in required.items() if type.shape == UNKNOWN_RANK]:
        reason = f"the rank of {', '.join(unranked)} is not declared"
    else:
        try:
            usual = UsualSizes(required)
            graph = checkpoint(usual.guarded(variants.build(required, {}, Needs(), [usual.rule])), "import")
            variants.selector = replace(variants.selector, excesses=tuple(usual.excesses))
            may_vary = defaults or usual.excesses or variants.selector.shares_names
            return ImportedModel(graph, defaults, metadata, variants if may_vary else None, unused, ports)
        except Unbound as unbound:
            reason = str(unbound)
            variants.need(unbound.needs)
    outputs = {value.name: _hinted_port(value, sizes) for value in model.graph.output}
    input_hints, output_hints = ({name: port.type for name, port in side.items()} for side in (declared, outputs))
    output_ports = {name: port for name, port in outputs.items() if not port.is_plain}
    signature = Signature(input_hints, output_hints, defaults)
    raise NeedsInputs(reason, variants, signature, metadata, unused, ports, output_ports)


def _feedable(model: ModelProto) -> list[ValueInfoProto]:
    # Before IR version 4, every initialiser had to be listed as an input too.
    weights = {tensor.name for tensor in model.graph.initializer if model.ir_version < 4}
    weights.update(tensor.values.name for tensor in model.graph.sparse_initializer)
    return [value for value in model.graph.input if value.name not in weights]


def _inputs(model: ModelProto, sizes: Mapping[str, int]) -> dict[str, Port]:
    """All but those that are no plain tensors and that no node reads."""
    inputs, loose = {}, loose_axes(model.graph)
    names_read = cache(lambda: set(structure.all_names_read(model.graph)))
    for value in _feedable(model):
        try:
            port = declared_port(value, sizes, loose.get(value.name))
        except NotSupportedError as error:
            if value.name in names_read():
                structure.survey(model)
                raise NotSupportedError(f'input "{value.name}": {error}') from None
            continue
        if port.is_plain or value.name in names_read():
            inputs[value.name] = port
    return inputs


def _hinted_port(value: ValueInfoProto, sizes: Mapping[str, int]) -> Port:
    with suppress(OperationError):
        return declared_port(value, sizes)
    return Port(TensorType(float32, UNKNOWN_RANK))
