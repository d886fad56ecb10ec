"""Builds graphs, under WebNN's rules."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from webnn import ops
from webnn.api import data
from webnn.api.activation import MLActivation
from webnn.api.arguments import Converters, blaming, convert
from webnn.api.catalog import parameter_types
from webnn.api.context import MLContext
from webnn.api.descriptor import (
    DEFAULT_TYPE,
    Descriptor,
    MLDimension,
    as_data_type,
    as_tensor_type,
    check_limits,
    shown,
)
from webnn.api.graph import MLGraph, check_conditions
from webnn.api.limits import check_node, check_operands
from webnn.api.methods import OperatorMethods
from webnn.api.operand import MLOperand, MLOperator
from webnn.api.safetensors import Constants
from webnn.api.tensor import MLTensor
from webnn.errors import InvalidStateError
from webnn.ir import Array, Builder, Constant, DataType, Graph, Input, Node, Operator, Symbolic, Value, dims
from webnn.ir.graph import titled


class MLGraphBuilder(OperatorMethods):
    """Describes one graph, an operator at a time, and then compiles it for a context."""

    def __init__(self, context: MLContext) -> None:
        if not isinstance(context, MLContext):
            raise TypeError(f"a builder needs a context from webnn.create_context(), not {context!r:.80}")
        context._check_alive()
        self._context, self._has_built = context, False
        self._inputs: dict[str, Input] = {}
        self._declared_by: dict[str, Input] = {}
        """For each named dimension, the first input that has it as a size."""
        self._tensors: dict[Value, MLTensor] = {}

    def input(
        self, name: str, shape: Sequence[int | str] | Descriptor, data_type: DTypeLike = DEFAULT_TYPE
    ) -> MLOperand:
        """Declare an input, by a shape and a data type or by a descriptor.

        A string in the shape names a dimension, whose size may differ from run to run.
        """
        self._check_can_build()
        _check_name(name, "an input")
        if name in self._inputs:
            raise TypeError(f'there already is an input named "{name}"')
        with blaming(f'input "{name}"'):
            value = Input(name, as_tensor_type(shape, data_type, names=True))
        self._inputs[name] = value
        for dimension in filter(None, map(dims.name_of, value.shape)):
            self._declared_by.setdefault(dimension, value)
        return MLOperand(self, value)

    def constant(
        self,
        value: data.Data | MLTensor | Descriptor,
        data_type: DTypeLike | data.Data | None = None,
        *,
        shape: Sequence[int] | None = None,
    ) -> MLOperand:
        """Make a constant from a copy of an array, a number, nested lists or raw bytes, or from a constant tensor.

        With `data_type`, the values are converted. Without it an array keeps its type, and Python numbers become
        float32 or int32. `shape` gives flat data a shape. Raw bytes need both.

        The specification's forms work too: `constant(descriptor, data)` and `constant("float32", 2)`.
        """
        self._check_can_build()
        with blaming("constant"):
            if isinstance(value, MLTensor):
                if not value.constant or data_type is not None or shape is not None:
                    raise TypeError("a tensor must come from create_constant_tensor, and has its own type and shape")
                operand = self._constant(self._context._contents(value, "the tensor"))
                self._tensors[operand._value] = value
                return operand
            return self._constant(data.constant_array(value, data_type, shape))

    def load_safetensors(
        self, path: str | os.PathLike[str], data_type: DTypeLike | None = None
    ) -> Mapping[str, MLOperand]:
        """Read a `.safetensors` file, and give its tensors as constants, by name. The file may change afterwards.

        With `data_type`, floats are converted to it. Without it only bfloat16 is, to float32, which is exact.
        """
        self._check_can_build()
        return Constants(path, None if data_type is None else as_data_type(data_type, "data_type"), self._constant)

    def build(self, outputs: Mapping[str, MLOperand]) -> MLGraph:
        """Compile the operators that `outputs` depend on. Inputs that they do not use are left out of the graph."""
        self._check_can_build()
        graph = self._graph(outputs)
        built = MLGraph(self._context, graph, self._inputs.keys() - {value.name for value in graph.inputs})
        self._has_built = True
        return built

    def _graph(self, outputs: Mapping[str, MLOperand]) -> Graph:
        if not isinstance(outputs, Mapping) or not outputs:
            raise TypeError("build needs a dictionary from name to operand, with at least one output")
        for name, operand in outputs.items():
            _check_name(name, "an output")
            convert(operand, Value, f'output "{name}"', {Value: (MLOperand, self._value_of)})
            if operand.kind != "output":
                raise TypeError(f'output "{name}" is the {operand.kind} itself; pass it through builder.identity')
        nodes = [node for operator in _operators_behind(outputs.values()) for node in operator._nodes]
        check_conditions(nodes, {})
        used = {value for node in nodes for value in node.inputs}
        if any(tensor._array is None for value, tensor in self._tensors.items() if value in used):
            raise TypeError("a constant tensor that the graph uses was destroyed")
        used |= self._inputs_that_size(nodes, used)
        inputs = [value for value in self._inputs.values() if value in used]
        return Graph(inputs, nodes, {name: operand._value for name, operand in outputs.items()})

    def _inputs_that_size(self, nodes: Sequence[Node], used: set[Value]) -> set[Value]:
        """The inputs that are needed for the sake of their named dimensions alone."""
        bound = {dims.name_of(size) for value in used if isinstance(value, Input) for size in value.shape}
        unbound = {name for node in nodes for name in node.dimension_names() if name not in bound}
        if unknown := sorted(unbound - self._declared_by.keys()):
            raise TypeError(f'no input has the dimension "{unknown[0]}" as one of its sizes')
        return {self._declared_by[name] for name in unbound}

    def _check_can_build(self) -> None:
        self._context._check_alive()
        if self._has_built:
            raise InvalidStateError("this builder has built its graph; make another builder for another graph")

    def _constant(self, array: Array, name: str = "") -> MLOperand:
        as_data_type(array.dtype, f"the data type of {name or 'the array'}")
        value = Constant(array, name)
        check_limits(value.type, name or "the array")
        return MLOperand(self, value)

    def _operand_like(self, like: MLOperand, given: ArrayLike, what: str) -> MLOperand:
        """A number, an array or a named size, in the data type of `like`."""
        if not isinstance(given, MLDimension):
            return self._constant(data.converted(given, like._value.dtype, what, exactly=True))
        size = self._apply(ops.dimensions, {"values": [given], "shape": []})
        assert isinstance(size, MLOperand)
        return self.cast(size, like.data_type)

    def _value_of(self, operand: MLOperand, what: str) -> Value:
        if operand._builder is not self:
            raise TypeError(f"{what} belongs to another builder")
        return operand._value

    def _dimension_of(self, text: str, what: str) -> Symbolic:
        dim = text.dim if isinstance(text, MLDimension) else dims.named(text)
        if not dim.names <= self._declared_by.keys():
            known = ", ".join(self._declared_by) or "none"
            raise TypeError(f'{what} is "{text}", but no input has that dimension; the named dimensions are {known}')
        return dim

    def _apply(self, operator: Operator[..., Any], given: dict[str, Any]) -> MLOperand | list[MLOperand]:
        """What every operator's method does."""
        self._check_can_build()
        label = convert(given.pop("label", ""), str, f"{operator.name}: label")
        operands: dict[Value, MLOperand] = {}

        def read(operand: MLOperand, what: str) -> Value:
            operands[operand._value] = operand
            return self._value_of(operand, what)

        converters: Converters = {
            Value: (MLOperand, read),
            Symbolic: (str, self._dimension_of),
            ops.Activation: (MLActivation, lambda activation, _: activation._function),
        }
        title = titled(operator.name, label)
        with blaming(title):
            activation = convert(given.pop("activation", None), ops.Activation | None, "activation", converters)
            arguments = {
                name: convert(item, parameter_types(operator)[name], name, converters) for name, item in given.items()
            }
            arguments = operator.bind((), arguments)
            check_operands(operator, arguments)
        with Builder(share=False, label=label) as made:
            results = made.apply(operator, dict(arguments))
            node = made.nodes[-1]
            if activation:  # It becomes a node of its own, so compilers cannot tell it from a separate operator.
                results = (activation(*results),)
        with blaming(title):
            check_node(node)

        options = _options(node, {name: arguments[name] for name in given}, activation, operands)
        inputs = [operands[value] for value in node.operands]
        outputs = MLOperator(
            self, operator.name, label=label, inputs=inputs, options=options, nodes=made.nodes, results=results
        ).outputs
        return outputs[0] if operator.has_one_output else list(outputs)


def _check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f"the name of {what} must be a string that is not empty, not {name!r:.80}")


def _options(
    node: Node, given: Mapping[str, Any], activation: ops.Activation | None, operands: Mapping[Value, MLOperand]
) -> dict[str, Any]:
    """The options of an `MLOperator`: what the caller gave, and otherwise what the definition settled on."""

    def public(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(public, item))
        if isinstance(item, ops.Activation):
            return MLActivation(item)
        if isinstance(item, DataType):
            return item.value
        return operands[item] if isinstance(item, Value) else shown(item)

    operator = node.operator
    options = {
        name: public(node[name] if given.get(name) is None else given[name])
        for name, parameter in operator.parameters.items()
        if name not in operator.internal and (name not in operator.operands or parameter.kind is parameter.KEYWORD_ONLY)
    }
    return {**options, "activation": public(activation)} if activation else options


def _operators_behind(outputs: Iterable[MLOperand]) -> list[MLOperator]:
    """The operators that `outputs` depend on, in the order in which they were made."""
    found: set[MLOperator] = set()
    pending = list(outputs)
    while pending:
        if (operator := pending.pop().operator) and operator not in found:
            found.add(operator)
            pending.extend(operator.inputs)
    return sorted(found, key=lambda operator: operator._position)
