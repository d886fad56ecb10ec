"""What a converter sees of one ONNX node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers import checks, static
from webnn.importers.onnx.attributes import value_of
from webnn.importers.onnx.containers import Item, Maybe
from webnn.importers.onnx.encodings import ENCODINGS, Encoded, Encoding
from webnn.importers.onnx.protos import AttributeProto, NodeProto, SparseTensorProto, TensorProto
from webnn.importers.onnx.tensors import data_type_of
from webnn.ir import Array, DataType, Dim, Value, dims

if TYPE_CHECKING:
    from webnn.importers.onnx.scope import Scope

_REQUIRED: Any = object()


@dataclass(frozen=True)
class OnnxNode:
    """`node[i]` is a tensor input. Errors that a converter raises get the node's name put before them."""

    proto: NodeProto
    opset: int
    """The version of the node's own domain."""
    label: str
    inputs: Sequence[Item | None]
    attributes: Mapping[str, AttributeProto]
    scope: Scope

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def output_count(self) -> int:
        return len(self.proto.output)

    def wants(self, output: int) -> bool:
        """Whether the node names this optional output."""
        return output < self.output_count and self.proto.output[output] != ""

    def fail(self, problem: str) -> NoReturn:
        """The node breaks its operator's specification."""
        raise InvalidModelError(problem)

    def refuse(self, feature: str) -> NoReturn:
        """The node is valid, but needs `feature`."""
        raise NotSupportedError(f"{feature} is not supported")

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def item(self, index: int) -> Item:
        item = self.inputs[index] if index < len(self.inputs) else None
        return self.fail(f"input {index} is missing") if item is None else item

    def stored(self, index: int) -> Value | Encoded:
        """A tensor input, which may have one of the types that the graph lacks."""
        item = Maybe.of(self.item(index)).get()
        return item if isinstance(item, Value | Encoded) else self.fail(f"input {index} must be a tensor")

    def __getitem__(self, index: int) -> Value:
        tensor = self.stored(index)
        return tensor if isinstance(tensor, Value) else self.refuse(f"{tensor.encoding} as input {index}")

    def optional(self, index: int) -> Value | None:
        return self[index] if self.has(index) else None

    @property
    def tensors(self) -> list[Value]:
        """All the inputs, none of which may be left out."""
        return [self[index] for index in range(len(self.inputs))]

    def constant(self, index: int) -> Array:
        """An input that fixes a rank or an option. The model is specialised on any inputs that decide it."""
        return static.array_of(self[index])

    def ints(self, index: int) -> list[int]:
        """`constant`, as a flat list."""
        return [int(number) for number in self.constant(index).flat]

    def dimensions(self, index: int, low: int = 0) -> list[Dim]:
        """An input as flat sizes: folded where known, and else read at run time. Less than `low` is an error."""
        for size in (sizes := static.dimensions_of(self[index], low)):
            if dims.high(size) < low:
                self.fail(f"input {index} holds {size}, but may hold nothing below {low}")
        return sizes

    def dimension(self, index: int, low: int = 0) -> Dim:
        """`dimensions`, for an input that holds just one."""
        return checks.single(self.dimensions(index, low), f"input {index}")

    def fixed(self, size: Dim) -> int:
        """A size that must be a number. The model is specialised on any inputs that decide it."""
        return static.number_of(size)

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute as an int, float, str, array or `GraphProto`, or a list of those."""
        if name not in self.attributes:
            return self.fail(f"the attribute {name} is missing") if default is _REQUIRED else default
        return self._decoded(value_of(self.attributes[name], name, self.op_type, self.opset, self.proto.domain))

    def _decoded(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decoded(entry) for entry in value]
        if isinstance(value, TensorProto | SparseTensorProto):
            return self.scope.tensors.read(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.attribute(name, default))

    def choice(self, name: str, options: Mapping[Any, Any], default: Any = _REQUIRED) -> Any:
        """What `options` has for an attribute's value."""
        if (value := self.attribute(name, default)) not in options:
            self.fail(f"{name} is {value!r}, but must be one of {', '.join(map(repr, options))}")
        return options[value]

    def data_type(self, name: str, default: DataType | None = None) -> DataType:
        """An attribute that names a data type. As in ONNX, 0 means that it is not given."""
        code = self.attribute(name, 0)
        return data_type_of(code) if code else default or self.fail(f"the attribute {name} is missing")

    def element_type(self, name: str, default: DataType | Encoding | None = None) -> DataType | Encoding:
        """`data_type`, where it may be one that the graph lacks."""
        code = self.attribute(name, 0)
        return default if default and not code else ENCODINGS.get(code) or self.data_type(name)

    def axis(self, rank: int, default: int = _REQUIRED, name: str = "axis") -> int:
        """An attribute that names an axis, counted from the front."""
        return self.axes([self.attribute(name, default)], rank)[0]

    def axes(self, axes: Sequence[int], rank: int) -> list[int]:
        """Axes counted from the front."""
        for axis in axes:
            if not -rank <= axis < rank:
                self.fail(f"axis {axis} is outside [{-rank}, {rank - 1}]")
        return [axis % rank for axis in axes]

    def require(self, zero: Dim, problem: str, *shown: Dim) -> None:
        """Requires `zero == 0`, now or at dispatch. `problem` has a `{}` for each of `shown`."""
        static.require(zero, problem, *shown)

    def expand(self) -> list[Item | None]:
        """Converts the node by the function body of its schema, for the cases that a converter leaves to that."""
        return self.scope.expand(self)
