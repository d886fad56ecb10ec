"""Converts the nodes of graphs and functions, and keeps track of what each name stands for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from webnn.errors import InvalidModelError, NotSupportedError, OperationError, OperatorCheckError
from webnn.importers.limits import STRAY, check_limits, converter_bug
from webnn.importers.onnx import structure
from webnn.importers.onnx.containers import Item, Maybe
from webnn.importers.onnx.encodings import Encoded, codes_of, constant_of
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.protos import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
)
from webnn.importers.onnx.regions import RanksDiffer, at_full_rank, choose
from webnn.importers.onnx.registry import CONVERTERS, Converted
from webnn.importers.onnx.tensors import TensorReader
from webnn.importers.ranks import AnyRank, MayBeOne, fork
from webnn.importers.static import NotStatic
from webnn.ir import Builder, Value
from webnn.ir.types import uint8

MAX_FORKS = 4

_ONLY_MOVE = frozenset({
    "CenterCropPad", "Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND",
    "Pad", "Reshape", "ReverseSequence", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth", "Split", "Squeeze",
    "TensorScatter", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where",
})  # fmt: skip


@dataclass
class Budget:
    """How many more nodes may be converted. Loops are tried repeatedly, so nesting multiplies the work."""

    nodes: int

    def spend(self) -> None:
        self.nodes -= 1
        if self.nodes < 0:
            raise NotSupportedError("the model's loops and branches are nested too deeply to work out their shapes")


@dataclass(frozen=True)
class Scope:
    tensors: TensorReader
    functions: Mapping[structure.FunctionKey, FunctionProto]
    opsets: structure.Opsets
    budget: Budget
    names: dict[str, Item | AnyRank | TensorProto | SparseTensorProto | partial[Value] | None] = field(
        default_factory=dict
    )
    outer: Scope | None = None
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the function call that is being expanded."""
    caller: str = ""
    in_schema: bool = False
    """Whether the nodes are the body of a standard operator, so that the user knows them by the caller's name."""
    forks: int = 0

    def __getitem__(self, name: str) -> Item | None:
        item = self._lookup(name)
        return item.decided() if isinstance(item, AnyRank) else item

    def _lookup(self, name: str) -> Item | AnyRank | None:
        if name not in self.names:
            if self.outer is None:
                raise InvalidModelError(f'nothing in the model produces "{name}"')
            return self.outer._lookup(name)
        item = self.names[name]
        if isinstance(item, TensorProto | SparseTensorProto):
            item = self.names[name] = constant_of(self.tensors.read(item), name)
        return item() if isinstance(item, partial) else item

    def call(self, graph: GraphProto, inputs: Sequence[Item] = ()) -> Sequence[Item]:
        """Converts a subgraph, which may read this scope's names."""
        initialized = {tensor.name for tensor in graph.initializer}
        if any(value.name not in initialized for value in graph.input[len(inputs) :]) or len(inputs) > len(graph.input):
            raise InvalidModelError(f"a subgraph takes {len(graph.input)} inputs, but is given {len(inputs)}")
        return at_full_rank(self.enter(graph, {value.name: item for value, item in zip(graph.input, inputs)}))

    def enter(self, graph: GraphProto, inputs: Mapping[str, Item | partial[Value]]) -> Sequence[Item | AnyRank]:
        """An input that is a function is called wherever it is read."""
        inner = replace(self, names={tensor.name: tensor for tensor in graph.initializer}, outer=self)
        inner.names.update({tensor.values.name: tensor for tensor in graph.sparse_initializer} | dict(inputs))
        return inner.run(structure.in_order(graph.node), [output.name for output in graph.output])

    def expand(self, node: OnnxNode) -> list[Item | None]:
        """Converts a node by the function body in its schema."""
        if (schema := structure.schema_with_body(node.proto, node.opset)) is None:
            raise NotSupportedError(f"this form of {node.op_type} needs a newer onnx package: pip install -U onnx")
        defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.name}
        results = self._apply(_body_of(schema, node, {**defaults, **node.attributes}), node, defaults, in_schema=True)
        return [item.at_full_rank() if isinstance(item, AnyRank) else item for item in results]

    def _apply(
        self, function: FunctionProto, node: OnnxNode, defaults: Mapping[str, AttributeProto], in_schema: bool = False
    ) -> list[Item | AnyRank | None]:
        inner = replace(
            self,
            opsets={**self.opsets, **structure.opsets_of(function)},
            names={**dict.fromkeys(function.input), **dict(zip(function.input, node.inputs))},
            outer=None,
            arguments={**defaults, **node.attributes},
            caller=node.label,
            in_schema=in_schema,
        )
        wanted = [name for position, name in enumerate(function.output) if node.wants(position)]
        results = dict(zip(wanted, inner.run(structure.in_order(function.node), wanted)))
        return [results.get(name) for name in function.output]

    def reads(self, proto: NodeProto) -> list[str]:
        return structure.names_read(proto)

    def writes(self, proto: NodeProto) -> list[str]:
        return [name for name in proto.output if name]

    def define(self, name: str, item: Value | AnyRank) -> None:
        self.names[name] = item

    def nested(self) -> Scope:
        return replace(self, names={}, outer=self)

    def run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> Sequence[Item | AnyRank]:
        position = 0
        while position < len(nodes):
            proto = nodes[position]
            try:
                self.convert(proto)
                position += 1
            except MayBeOne as question:
                position += fork(self, question.size, nodes[position:], outputs)
            except RanksDiffer as error:
                condition = self[proto.input[0]] if proto.op_type == "If" else None
                if condition is not error.values[0] or self.forks == MAX_FORKS:
                    raise
                # Each branch gets its own copy of the remaining nodes, which usually bring the ranks together again.
                rest = partial(self._fork, nodes[position:], outputs)
                return choose(error.values[0], partial(rest, "then_branch"), partial(rest, "else_branch"))
        return [self._output(name) for name in outputs]

    def _fork(self, nodes: Sequence[NodeProto], outputs: Sequence[str], branch: str) -> Sequence[Item | AnyRank]:
        results = self.call(self._attributes(nodes[0])[branch].g)
        inner = replace(self, names=dict(zip(nodes[0].output, results)), outer=self, forks=self.forks + 1)
        return inner.run(nodes[1:], outputs)

    def _output(self, name: str) -> Item | AnyRank:
        if (item := self._lookup(name)) is None:
            raise InvalidModelError(f'the output "{name}" is an input that was left out')
        return item

    def convert(self, proto: NodeProto) -> None:
        label = self.caller
        if not self.in_schema:
            label = f"{label}/{structure.label_of(proto)}" if label else structure.label_of(proto)
            self.budget.spend()
        try:
            with Builder.active().labelled(label):
                results = self._results(proto, label)
            for position, name in enumerate(proto.output):
                if name:
                    self.names[name] = _checked(results[position] if position < len(results) else None, position)
        except NotStatic as error:
            error.where = error.where or f"{proto.op_type} [{label}]"
            raise
        except (NotSupportedError, OperationError) as error:
            kind = type(error)
            raise kind(str(error) if self.in_schema else f"{proto.op_type} [{label}]: {error}") from error

    def _results(self, proto: NodeProto, label: str) -> Sequence[Item | AnyRank | None]:
        domain, op_type, _ = key = structure.called_by(proto)
        inputs = [self[name] if name else None for name in proto.input]
        node = OnnxNode(proto, self.opsets.get(domain, 1), label, inputs, self._attributes(proto), self)
        if function := self.functions.get(key):
            return self._apply(function, node, {attribute.name: attribute for attribute in function.attribute_proto})
        try:
            converter = CONVERTERS.find(op_type, domain, node.opset) or self.expand
            moves_codes = not domain and op_type in _ONLY_MOVE and any(isinstance(item, Encoded) for item in inputs)
            results = _moved_as_codes(converter, node) if moves_codes else converter(node)
        except OperatorCheckError as error:
            raise InvalidModelError(str(error).replace(f" [{label}]: ", ": ", 1)) from error  # The caller names it.
        except STRAY as error:
            if complaint := _schema_complaint(node):
                raise InvalidModelError(complaint) from error
            raise converter_bug(f"{op_type} [{label}]", error) from error
        return results if isinstance(results, list | tuple) else [results]  # type: ignore[list-item]

    def _attributes(self, proto: NodeProto) -> dict[str, AttributeProto]:
        return {
            attribute.name: self.arguments[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            for attribute in proto.attribute
            if not attribute.ref_attr_name or attribute.ref_attr_name in self.arguments
        }


def _moved_as_codes(converter: Callable[[OnnxNode], Converted], node: OnnxNode) -> list[Item]:
    """Converts a node that moves float8 or smaller elements as if they were bytes."""
    first, *others = (item.encoding for item in node.inputs if isinstance(item, Encoded))
    has_bytes = any(isinstance(item, Value) and item.dtype is uint8 for item in node.inputs)
    if has_bytes or any(other != first for other in others):
        node.fail(f"{first} is mixed with another data type")
    if node.attribute("reduction", "none") != "none":
        node.refuse(f"a reduction of {first}")
    results = converter(
        replace(node, inputs=[each.codes if isinstance(each, Encoded) else each for each in node.inputs])
    )
    moved = results if isinstance(results, Sequence) else [results]
    return [
        Encoded(first, codes) if isinstance(codes, Value) else node.refuse(f"this use of {first}") for codes in moved
    ]


def _checked(item: Item | AnyRank | None, position: int) -> Item | AnyRank:
    if item is None:
        raise NotSupportedError(f"output {position} is not supported")
    if isinstance(item, Value | Encoded):
        check_limits(codes_of(item))
    return item


def _schema_complaint(node: OnnxNode) -> str | None:
    """What ONNX's own checker and shape inference hold against a node. They are slow, so they are asked last."""
    import onnx

    # The checker would miss the names that a subgraph reads from outside.
    if not onnx.defs.has(node.op_type, node.opset, node.proto.domain) or any(structure.subgraphs(node.proto)):
        return None
    schema = onnx.defs.get_schema(node.op_type, node.opset, node.proto.domain)
    given = {name: item for name, item in zip(node.proto.input, node.inputs) if name}
    types = {name: _type_proto(item) for name, item in given.items()}
    try:
        onnx.shape_inference.infer_node_outputs(schema, _call_of(node, node.attributes), types)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as complaint:
        return str(complaint).partition("\n")[0]
    return None


def _call_of(node: OnnxNode, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    """The node with `attributes` in place of its own, which may refer to a function's."""
    call = NodeProto(op_type=node.op_type, domain=node.proto.domain, input=node.proto.input, output=node.proto.output)
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    return call


def _body_of(schema: Any, node: OnnxNode, attributes: Mapping[str, AttributeProto]) -> FunctionProto:
    import onnx

    def fitting(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= node.opset), default=min(versions))

    function = FunctionProto()
    if schema.has_function:
        function.ParseFromString(schema.get_function_with_opset_version(fitting(schema.function_opset_versions)))
        return function
    call = _call_of(node, attributes)
    version = fitting(schema.context_dependent_function_opset_versions)
    types = [_type_proto(item).SerializeToString() for item in node.inputs]
    try:
        body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    except (RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise InvalidModelError(str(error)) from error
    function.ParseFromString(body)
    if not function.node:
        raise InvalidModelError("its inputs or attributes do not fit the operator")
    return function


def _type_proto(item: Item | None) -> TypeProto:
    import onnx

    if item is None or (content := Maybe.of(item).content) is None:
        return TypeProto()
    element = content.encoding if isinstance(content, Encoded) else content.dtype
    code = onnx.helper.np_dtype_to_tensor_dtype(element.numpy)
    if isinstance(content, Value | Encoded):
        shape = [size if isinstance(size, int) else str(size) for size in codes_of(content).shape]
        return onnx.helper.make_tensor_type_proto(code, shape)
    return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(code, None))
