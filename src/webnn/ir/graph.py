"""The graph: values are edges and nodes are operators. Nothing here changes once it is made; passes build anew."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from webnn.ir import dims
from webnn.ir.dims import Dim, Shape, Symbolic
from webnn.ir.traits import Trait
from webnn.ir.types import Array, DataType, TensorType

if TYPE_CHECKING:
    from webnn.ir.operator import Operator

OPERATORS: dict[str, Operator[..., Any]] = {}


def titled(name: str, label: str) -> str:
    """How messages name one use of an operator."""
    return f"{name} [{label}]" if label else name


class Value:
    """A tensor in a graph. Arithmetic on it adds nodes to the active builder; numbers take its data type."""

    __slots__ = ("__weakref__", "type")
    type: TensorType

    @property
    def dtype(self) -> DataType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    def made_by(self, *operators: Operator[..., Any]) -> Node | None:
        """The node that computes this value, if it is one of `operators`."""
        return self.node if isinstance(self, Output) and self.node.operator in operators else None

    def like(self, number: Value | float) -> Value:
        """`number` as a scalar of this value's data type."""
        return number if isinstance(number, Value) else Constant.of(number, self.dtype)

    def _apply(self, name: str, a: Value | float, b: Value | float) -> Value:
        result: Value = OPERATORS[name](self.like(a), self.like(b))
        return result

    def __add__(self, other: Value | float) -> Value:
        return self._apply("add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return self._apply("sub", self, other)

    def __mul__(self, other: Value | float) -> Value:
        return self._apply("mul", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._apply("div", self, other)

    def __matmul__(self, other: Value) -> Value:
        return self._apply("matmul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Value:
        return self._apply("sub", other, self)

    def __rtruediv__(self, other: float) -> Value:
        return self._apply("div", other, self)

    def __neg__(self) -> Value:
        result: Value = OPERATORS["neg"](self)
        return result

    def _compare(self, relation: str, a: Value | float, b: Value | float) -> Value:
        result: Value = OPERATORS["compare"](self.like(a), self.like(b), relation=relation)
        return result

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("<", self, other)

    def __le__(self, other: Value | float) -> Value:
        return self._compare("<=", self, other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare("<", other, self)

    def __ge__(self, other: Value | float) -> Value:
        return self._compare("<=", other, self)

    def equals(self, other: Value | float) -> Value:
        return self._compare("==", self, other)

    def __and__(self, other: Value | int) -> Value:
        return self._apply("bitwise_and", self, other)

    def __or__(self, other: Value | int) -> Value:
        return self._apply("bitwise_or", self, other)

    def __xor__(self, other: Value | int) -> Value:
        return self._apply("bitwise_xor", self, other)

    def __invert__(self) -> Value:
        result: Value = OPERATORS["bitwise_not"](self)
        return result


class Input(Value):
    """A parameter of a graph or of a region."""

    __slots__ = ("name",)

    def __init__(self, name: str, type: TensorType) -> None:
        self.name, self.type = name, type

    def __repr__(self) -> str:
        return f'{self.type}, input "{self.name}"'


class Constant(Value):
    """Known data, usable in any graph. `array` may be a strided view or a mapped file, and nobody writes to it."""

    __slots__ = ("array", "name")

    def __init__(self, array: Array, name: str = "") -> None:
        self.array, self.name = np.asarray(array), name
        self.type = TensorType(DataType.of(array.dtype), array.shape)

    @staticmethod
    def of(data: object, dtype: DataType) -> Constant:
        with np.errstate(over="ignore"):
            return Constant(np.array(data, dtype.numpy))

    def __repr__(self) -> str:
        return f'{self.type}, constant "{self.name}"' if self.name else f"{self.type}, constant"


class Output(Value):
    """A result of a node."""

    __slots__ = ("index", "node")

    def __init__(self, node: Node, index: int, type: TensorType) -> None:
        self.node, self.index, self.type = node, index, type

    def __repr__(self) -> str:
        return f"{self.type}, from {self.node}"


class Node:
    """One use of an operator. Only `Builder` makes nodes, through the operator's definition, so all are typed."""

    __slots__ = ("arguments", "defines", "inputs", "label", "operands", "operator", "outputs", "regions")

    def __init__(
        self,
        operator: Operator[..., Any],
        arguments: Mapping[str, Any],
        types: Sequence[TensorType],
        label: str,
        defines: Sequence[Symbolic],
    ) -> None:
        self.operator, self.arguments, self.label = operator, arguments, label
        self.defines = tuple(defines)
        """The names of sizes that are known only once this node has run."""
        self.operands = tuple(value for _, value in operator.operands_in(arguments))
        self.regions = tuple(argument for argument in arguments.values() if isinstance(argument, Graph))
        self.inputs = self.operands + tuple(value for region in self.regions for value in region.captures)
        """The operands, then whatever the regions read from outside."""
        self.outputs = tuple(Output(self, index, type) for index, type in enumerate(types))

    def __getitem__(self, name: str) -> Any:
        """An operand or option, by the name that the operator's definition gives it."""
        return self.arguments[name]

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if name not in self.operator.operands}

    @property
    def output(self) -> Output:
        (only,) = self.outputs
        return only

    def has(self, traits: Trait) -> bool:
        """Whether its operator has any of `traits`."""
        return bool(self.operator.traits & traits)

    def operand_orders(self) -> list[tuple[Value, ...]]:
        """The operands as they stand, and then swapped if that gives the same result."""
        return [self.operands, self.operands[::-1]] if self.has(Trait.COMMUTATIVE) else [self.operands]

    def dimension_names(self) -> frozenset[str]:
        """Every named dimension that running this node involves."""
        found = [dim for value in (*self.operands, *self.outputs) for dim in value.shape]
        found.extend(_dims_in(tuple(self.arguments.values())))
        return dims.names_in(found).union(*(region.dimension_names for region in self.regions))

    def __repr__(self) -> str:
        return titled(self.operator.name, self.label)


def _dims_in(option: object) -> Iterator[Dim]:
    if isinstance(option, Symbolic):
        yield option
    elif isinstance(option, tuple):
        for item in option:
            yield from _dims_in(item)


class Graph:
    """Nodes in an order in which they can run. As an option of a node, it is a region and may read outer values."""

    def __init__(self, inputs: Sequence[Input], nodes: Sequence[Node], outputs: Mapping[str, Value]) -> None:
        self.inputs, self.nodes, self.outputs = tuple(inputs), tuple(nodes), dict(outputs)

    @cached_property
    def uses(self) -> Counter[Value]:
        """How often each value is read, as an input of a node or as an output of the graph."""
        return Counter([*(value for node in self.nodes for value in node.inputs), *self.outputs.values()])

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The values, other than constants, that come from an enclosing graph."""
        own = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        return tuple(value for value in self.uses if value not in own and not isinstance(value, Constant))

    @cached_property
    def dimension_names(self) -> frozenset[str]:
        boundary = dims.names_in(dim for value in (*self.inputs, *self.outputs.values()) for dim in value.shape)
        return boundary.union(*(node.dimension_names() for node in self.nodes))

    def walk(self) -> Iterator[Node]:
        """Every node, those in regions included."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def __repr__(self) -> str:
        return f"<graph of {len(self.nodes)} nodes>"
