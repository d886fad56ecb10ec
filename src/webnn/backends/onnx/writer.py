"""Builds an ONNX model from a graph whose nodes a table takes."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from onnx import helper, numpy_helper

from webnn.backends.lowering import LoweringTable
from webnn.backends.undefined import spell_out
from webnn.destinations import receipt
from webnn.errors import NotSupportedError
from webnn.ir import Array, Constant, DataType, Dim, Graph, Node, Symbolic, TensorType, Value, dims
from webnn.ir.types import boolean, int64

OPSET, IR_VERSION = 21, 10
MICROSOFT = "com.microsoft"
SIZE_NODE = "webnn_size"
"""How the names of the nodes that work out sizes begin."""
LARGEST_EMBEDDED = 2**30
"""Weights beyond this many bytes go into a file of their own, well before protobuf's limit of 2 GiB."""

Tensor: TypeAlias = "Value | str | None"
"""A value of the graph, the name of something already written, or an absent input."""

_SMALL_BYTES = 1024
_PAGE = 65536
_HELPERS = ("Cast", "Reshape", "Transpose", "Identity")


def element_type(dtype: DataType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


class _Names:
    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._next_suffix:
            self._next_suffix[wanted] += 1
            name = f"{wanted}_{self._next_suffix[wanted]}"
        self._next_suffix[name] = 0
        return name


class OnnxWriter:
    """A lowering calls `op`, and returns the name of its result or a sequence of names."""

    def __init__(self, table: LoweringTable[OnnxWriter], graph: Graph, drawn_input: str | None = None) -> None:
        self.owners: dict[str, Node] = {}
        """The node that each ONNX node stands for. Those that work out sizes have none."""
        self.weights: dict[str, Array] = {}
        self.checks: list[str] = []
        """Vectors of one zero whose nodes may fail. The outputs depend on them, or a runtime would drop those."""
        self._table = table
        self._tensor_names, self._node_names = _Names(), _Names()
        self._written: dict[Value, str] = {}
        self._small_constants: dict[tuple[Any, ...], str] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._axes: ChainMap[Dim, tuple[str, int]] = ChainMap()
        self._sizes: ChainMap[Any, str] = ChainMap()
        self._domains = {"": OPSET}
        self._declared: list[onnx.ValueInfoProto] = []
        self._graph = self._main(spell_out(graph, table, {}, frozenset()), drawn_input)

    def op(self, op_type: str, *inputs: Tensor, **attributes: Any) -> str:
        return self.ops(op_type, 1, *inputs, **attributes)[0]

    def ops(
        self, op_type: str, count: int, *inputs: Tensor, domain: str = "", unused: Sequence[int] = (), **attributes: Any
    ) -> list[str]:
        """Writes a node with `count` outputs, of which the `unused` are left out."""
        self._domains.setdefault(domain, 1)
        names = [self[tensor] for tensor in inputs]
        outputs = ["" if place in unused else self._tensor_names.unique(op_type.lower()) for place in range(count)]
        self._nodes.append(helper.make_node(op_type, names, outputs, domain=domain or None, **attributes))
        return outputs

    def declare(self, name: str, type: TensorType) -> None:
        """For a result in the main graph whose type its operator's schema does not infer."""
        self._declared.append(_info(name, type, named=False))

    def __getitem__(self, tensor: Tensor) -> str:
        if not isinstance(tensor, Value):
            return tensor or ""
        if isinstance(tensor, Constant) and tensor not in self._written:
            self._written[tensor] = self.weight(tensor.array, tensor.name)
        return self._written[tensor]

    def constant(self, data: object, dtype: DataType = int64) -> str:
        return self.weight(Constant.of(data, dtype).array)

    def cast(self, tensor: Tensor, dtype: DataType) -> str:
        return self.op("Cast", tensor, to=element_type(dtype))

    def reshaped(self, value: Value, shape: Sequence[int]) -> str:
        if isinstance(value, Constant):
            return self.weight(value.array.reshape(shape), value.name)
        return self[value] if value.shape == tuple(shape) else self.op("Reshape", value, self.constant(shape))

    def sizes(self, values: Sequence[Dim]) -> str:
        """An int64 vector of dimensions."""
        if not dims.names_in(values):
            return self.constant(values)
        if len(values) > 1:
            return self._remembered(tuple(values), "Concat", *map(self._size, values), axis=0)
        return self._size(values[0])

    def define_size(self, size: Symbolic, vector: str) -> None:
        self._sizes[size] = vector

    def region(self, region: Graph, with_condition: bool = False) -> onnx.GraphProto:
        """The region as a subgraph. A loop's body in ONNX also takes its condition, as the second input."""
        outer = self._nodes, self._axes, self._sizes
        self._nodes, self._axes, self._sizes = [], self._axes.new_child(), self._sizes.new_child()
        inputs = [_info(self._input(value), value.type, named=False) for value in region.inputs]
        if with_condition:
            inputs.insert(1, _info(self._tensor_names.unique("condition"), TensorType(boolean, ())))
        self._lower(region)
        outputs = [_info(self.op("Identity", value), value.type, named=False) for value in region.outputs.values()]
        graph = helper.make_graph(self._named_nodes(), "region", inputs, outputs)
        self._nodes, self._axes, self._sizes = outer
        return graph

    def model(self, metadata: Mapping[str, str] | None = None, data_file: Path | None = None) -> onnx.ModelProto:
        """With `data_file`, large weights are written there, and the model must be saved beside it."""
        opsets = [helper.make_opsetid(domain, version) for domain, version in self._domains.items()]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="webnn")
        helper.set_model_props(model, dict(metadata or {}))
        for name, array in self.weights.items():
            tensor = numpy_helper.from_array(array, name)
            if data_file and array.nbytes > _SMALL_BYTES:
                _store_outside(tensor, data_file)
            model.graph.initializer.append(tensor)
        return model

    @property
    def is_large(self) -> bool:
        return sum(array.nbytes for array in self.weights.values()) > LARGEST_EMBEDDED

    def save(self, path: Path, metadata: Mapping[str, str] | None = None) -> None:
        data_file = path.with_name(path.name + ".data") if self.is_large else None
        model = self.model(metadata, data_file)
        if data_file and data_file.exists():
            model.doc_string = receipt(data_file)
        path.write_bytes(model.SerializeToString(deterministic=True))

    def _main(self, graph: Graph, drawn_input: str | None) -> onnx.GraphProto:
        inputs = [_info(self._input(value), value.type) for value in graph.inputs if value.name != drawn_input]
        self._written.update({value: self._drawn(value) for value in graph.inputs if value.name == drawn_input})
        for name, value in graph.outputs.items():
            if self._written.get(value) != name and self._tensor_names.unique(name) != name:
                raise NotSupportedError(f'ONNX cannot give the name "{name}" to both an input and an output')
        self._lower(graph)
        for check, value in itertools.product(self.checks, dict.fromkeys(graph.outputs.values())):
            shape = self.op("Add", self.op("Shape", value), check)
            self._written[value] = self.op("Reshape", value, shape, allowzero=1)
        renamed: dict[str, str] = {}
        computed = {name for node in self._nodes for name in node.output}
        for name, value in graph.outputs.items():
            source = self[value]
            if source in computed and source not in renamed:
                renamed[source] = name
            elif source != name:
                renamed[self.op("Identity", source)] = name
        # A formula must not read like a name, or a runtime would take the two sizes for equal.
        sizes = {size for value in (*graph.inputs, *graph.outputs.values()) for size in value.shape}
        is_unambiguous = len(set(map(str, sizes))) == len(sizes)
        outputs = [_info(name, value.type, named=is_unambiguous) for name, value in graph.outputs.items()]
        main = helper.make_graph(self._named_nodes(), "main", inputs, outputs, value_info=self._declared)
        _rename(main, renamed)
        return main

    def _input(self, value: Any) -> str:
        self._written[value] = self._tensor_names.unique(value.name or "input")
        self._note_axes(value)
        return self._written[value]

    def _drawn(self, scalar: Value) -> str:
        number = self.op("RandomUniform", shape=[1], high=float(2**31))
        return self.op("Squeeze", self.cast(number, scalar.dtype))

    def _note_axes(self, value: Value) -> None:
        for axis, size in enumerate(value.shape):
            if dims.name_of(size):
                self._axes.setdefault(size, (self[value], axis))

    def _lower(self, graph: Graph) -> None:
        for node in graph.nodes:
            first = len(self._nodes)
            results = self._table.lower(self, node)
            self._written.update(zip(node.outputs, [results] if isinstance(results, str) else results, strict=True))
            for value in node.outputs:
                self._note_axes(value)
            own = [written for written in self._nodes[first:] if not written.name]
            for written in sorted(own, key=lambda written: written.op_type in _HELPERS):
                written.name = self._node_names.unique(node.label or node.operator.name)
                self.owners[written.name] = node

    def _named_nodes(self) -> list[onnx.NodeProto]:
        for node in self._nodes:
            node.name = node.name or self._node_names.unique(node.op_type.lower())
        return self._nodes

    def weight(self, array: Array, name: str = "") -> str:
        key = (array.dtype, array.shape, array.tobytes(), name) if array.nbytes <= _SMALL_BYTES else None
        if key in self._small_constants:
            return self._small_constants[key]
        name = self._tensor_names.unique(name or "constant")
        self.weights[name] = array
        if key:
            self._small_constants[key] = name
        return name

    def _remembered(self, key: object, op_type: str, *inputs: str, **attributes: Any) -> str:
        if key not in self._sizes:
            self._sizes[key] = self.op(op_type, *inputs, **attributes)
            self._nodes[-1].name = self._node_names.unique(SIZE_NODE)
        return self._sizes[key]

    def _arithmetic(self, op_type: str, *inputs: str) -> str:
        return self._remembered((op_type, *inputs), op_type, *inputs)

    def _size(self, size: Dim) -> str:
        def combined(op_type: str, inputs: list[str]) -> str:
            return functools.reduce(functools.partial(self._arithmetic, op_type), inputs)

        def number(value: int) -> str:
            return self.constant([value])

        def term(coefficient: int, factors: list[str]) -> str:
            return combined("Mul", factors if factors and coefficient == 1 else [*factors, number(coefficient)])

        add = functools.partial(combined, "Add")
        return dims.fold(size, number=number, name=self._named_size, function=self._function, term=term, add=add)

    def _named_size(self, atom: dims.Atom) -> str:
        if (size := dims.from_atom(atom)) in self._sizes:
            return self._sizes[size]
        tensor, axis = self._axes[size]
        return self._remembered(size, "Shape", tensor, start=axis, end=axis + 1)

    def _function(self, atom: dims.Atom, inputs: list[str]) -> str:
        do, one = self._arithmetic, functools.partial(self.constant, [1])
        kind, arguments, (a, *rest) = atom.kind, atom.arguments, inputs
        if kind == "broadcast":
            return functools.reduce(lambda x, y: do("Where", do("Equal", x, one()), y, x), rest, a)
        if kind != "floordiv":
            return do(kind.title(), a, *rest)
        (b,) = rest
        if dims.low(arguments[1]) <= 0:
            b = do("Where", do("Equal", b, self.constant([0])), one(), b)
        if min(map(dims.low, arguments)) < 0:  # Div rounds toward zero.
            a = do("Sub", a, do("Mod", a, b))
        return do("Div", a, b)


def _info(name: str, type: TensorType, named: bool = True) -> onnx.ValueInfoProto:
    def spelled(size: Dim) -> int | str | None:
        if isinstance(size, int):
            return size
        return str(size) if named and not dims.has_fresh_names(size) else None

    return helper.make_tensor_value_info(name, element_type(type.dtype), list(map(spelled, type.shape)))


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        for tensors in node.input, node.output:
            tensors[:] = [names.get(name, name) for name in tensors]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)


def _store_outside(tensor: onnx.TensorProto, data_file: Path) -> None:
    with data_file.open("ab") as file:
        file.write(bytes(-file.tell() % _PAGE))  # Only aligned weights can be mapped.
        onnx.external_data_helper.set_external_data(tensor, data_file.name, file.tell(), len(data := tensor.raw_data))
        file.write(data)
    tensor.ClearField("raw_data")
