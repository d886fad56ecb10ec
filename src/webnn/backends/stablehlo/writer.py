"""Writes a graph as StableHLO text, in MLIR's generic syntax, which does not change between versions."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from webnn.backends.lowering import LoweringTable
from webnn.backends.undefined import spell_out
from webnn.ir import Array, Constant, DataType, Graph, Shape, TensorType, Value
from webnn.ir.types import NIBBLES, bfloat16, boolean, int4, int8, uint4, uint8

HELD_IN = {int4: int8, uint4: uint8}
"""Compilers take 4-bit tensors in few operations, and disagree on how they are packed."""


@dataclass(frozen=True)
class HloValue:
    """A value in the text."""

    name: str
    dtype: DataType
    shape: Shape


Operand = Value | HloValue


@dataclass(frozen=True)
class Region:
    """`body` gets a tensor for each of `parameters`, and gives the region's results."""

    parameters: Sequence[TensorType]
    body: Callable[..., Sequence[Operand]]


def held(array: Array) -> Array:
    dtype = DataType.of(array.dtype)
    return array.astype(HELD_IN[dtype].numpy) if dtype in HELD_IN else array


def type_text(tensor: Operand | TensorType) -> str:
    dtype = HELD_IN.get(tensor.dtype, tensor.dtype)
    kind = "f" if dtype.is_float else "i" if dtype.is_signed else "ui"
    element = {boolean: "i1", bfloat16: "bf16"}.get(dtype, f"{kind}{dtype.bits}")
    return f"tensor<{''.join(f'{size}x' for size in tensor.shape)}{element}>"


def quoted(text: str) -> str:
    data = text.encode("utf-8", "surrogatepass")
    return '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:02X}" for b in data) + '"'


def dense(array: Array) -> str:
    array = held(array)
    dtype = DataType.of(array.dtype)
    if array.size == 0:
        elements = ""
    elif dtype is boolean or (dtype.is_integer and array.size <= 8):
        elements = json.dumps(array.tolist())
    elif array.size == 1 and np.isfinite(number := float(array.item())):
        elements = np.format_float_scientific(number, trim="0")
    else:
        elements = f'"0x{array.tobytes().hex()}"'
    return f"dense<{elements}> : {type_text(TensorType(dtype, array.shape))}"


def _attribute(value: Any) -> str:
    if isinstance(value, str | bool):
        return value if isinstance(value, str) else json.dumps(value)
    if isinstance(value, int):
        return f"{value} : i64"
    if isinstance(value, np.ndarray):
        return dense(value)
    return f"array<i64: {', '.join(map(str, value))}>" if len(value) else "array<i64>"


def _listed(tensors: Sequence[Operand | TensorType]) -> str:
    return ", ".join(map(type_text, tensors))


def _declared(tensor: HloValue) -> str:
    return f"{tensor.name}: {type_text(tensor)}"


class StableHloWriter:
    """Lowers a graph of fixed sizes. Constants of over `largest_inline` elements become the last parameters."""

    def __init__(self, table: LoweringTable["StableHloWriter"], graph: Graph, largest_inline: float = np.inf) -> None:
        self._table, self._largest_inline = table, largest_inline
        self._graph = spell_out(graph, table, HELD_IN, NIBBLES)
        self.weights: dict[HloValue, Array] = {}
        self._tensors: dict[Value, HloValue] = {}
        self._scalars: dict[str, HloValue] = {}
        self._constants: list[str] = []
        self._lines: list[str] = []
        self._count, self._indent, self._label = 0, "    ", ""
        self._inputs = [self._new(value) for value in self._graph.inputs]
        self._outputs = self.inline(self._graph, self._inputs)

    def lines(self, attributes: Mapping[str, str] | None = None) -> Iterator[str]:
        """The module. Its function is `main`, whose parameters and results have the graph's names as `webnn.name`."""
        inputs = [f"{_declared(t)} {{webnn.name = {quoted(v.name)}}}" for t, v in zip(self._inputs, self._graph.inputs)]
        parameters = ", ".join([*inputs, *map(_declared, self.weights)])
        outputs = [f"{type_text(value)} {{webnn.name = {quoted(name)}}}" for name, value in self._graph.outputs.items()]
        described = ", ".join(f"{quoted(name)} = {value}" for name, value in (attributes or {}).items())
        yield f"module attributes {{{described}}} {{\n"
        yield f"  func.func @main({parameters}) -> ({', '.join(outputs)}) {{\n"
        yield from self._constants
        yield from self._lines
        yield f'    "func.return"({", ".join(t.name for t in self._outputs)}) : ({_listed(self._outputs)}) -> ()\n'
        yield "  }\n}\n"

    def inline(self, graph: Graph, inputs: Sequence[HloValue] = ()) -> list[HloValue]:
        """Writes the nodes of `graph` where the text now stands, and gives its outputs."""
        self._tensors.update(zip(graph.inputs, inputs, strict=True))
        outer_label = self._label
        for node in graph.nodes:
            self._label = node.label
            results = self._table.lower(self, node)
            self._tensors.update(
                zip(node.outputs, [results] if isinstance(results, HloValue) else results, strict=True)
            )
        self._label = outer_label
        return [self[value] for value in graph.outputs.values()]

    def __getitem__(self, operand: Operand) -> HloValue:
        if isinstance(operand, Constant) and operand not in self._tensors:
            self._tensors[operand] = self.constant(operand.array)
        return operand if isinstance(operand, HloValue) else self._tensors[operand]

    def constant(self, array: Array) -> HloValue:
        """Constants stand first in the function, so that every region sees them."""
        tensor = self._new(TensorType(DataType.of(array.dtype), array.shape))
        if array.size > self._largest_inline:
            self.weights[tensor] = array
            return tensor
        value = dense(array)
        if array.size == 1 and tensor.dtype not in HELD_IN and self._scalars.setdefault(value, tensor) is not tensor:
            return self._scalars[value]
        self._constants.append(f"    {tensor.name} = stablehlo.constant {value}\n")
        return tensor

    def scalar(self, number: float, dtype: DataType) -> HloValue:
        return self.constant(Constant.of(number, dtype).array)

    def op(
        self,
        name: str,
        *operands: Operand,
        dtype: DataType | None = None,
        shape: Shape | None = None,
        **attributes: Any,
    ) -> HloValue:
        """An operation with one result, which has the last operand's type unless `dtype` or `shape` say otherwise."""
        type = TensorType(dtype or operands[-1].dtype, operands[-1].shape if shape is None else shape)
        return self.op_with_results(name, operands, [type], **attributes)[0]

    def op_with_results(
        self,
        name: str,
        operands: Sequence[Operand],
        types: Sequence[TensorType],
        regions: Sequence[Region] = (),
        **attributes: Any,
    ) -> list[HloValue]:
        arguments, results = [self[operand] for operand in operands], [self._new(type) for type in types]
        assigned = f"{', '.join(result.name for result in results)} = " if results else ""
        operation = name if "." in name else f"stablehlo.{name}"
        line = f'{assigned}"{operation}"({", ".join(argument.name for argument in arguments)})'
        for position, region in enumerate(regions):
            self._write(line + (", {" if position else " ({"))
            self._region(region)
            line = "})" if position == len(regions) - 1 else "}"
        if attributes:
            line += " {" + ", ".join(f"{key} = {_attribute(value)}" for key, value in attributes.items()) + "}"
        location = f" loc({quoted(self._label)})" if self._label else ""
        self._write(f"{line} : ({_listed(arguments)}) -> ({_listed(results)}){location}")
        return results

    def broadcast(self, operand: Operand, shape: Shape, axes: Sequence[int] | None = None) -> HloValue:
        """`axes` are those of `shape` that the operand's stand for; by default, the last."""
        if operand.shape == shape:
            return self[operand]
        axes = range(len(shape) - len(operand.shape), len(shape)) if axes is None else axes
        return self.op("broadcast_in_dim", operand, shape=shape, broadcast_dimensions=axes)

    def convert(self, operand: Operand, dtype: DataType) -> HloValue:
        return self[operand] if operand.dtype is dtype else self.op("convert", operand, dtype=dtype)

    def compare(self, direction: str, a: Operand, b: Operand) -> HloValue:
        attribute = f"#stablehlo<comparison_direction {direction}>"
        return self.op("compare", a, b, dtype=boolean, comparison_direction=attribute)

    def _region(self, region: Region) -> None:
        parameters = [self._new(type) for type in region.parameters]
        if parameters:
            self._write(f"^body({', '.join(map(_declared, parameters))}):")
        self._indent += "  "
        self.op_with_results("return", region.body(*parameters), [])
        self._indent = self._indent[:-2]

    def _new(self, type: Value | TensorType) -> HloValue:
        self._count += 1
        return HloValue(f"%v{self._count}", type.dtype, type.shape)

    def _write(self, line: str) -> None:
        self._lines.append(f"{self._indent}{line}\n")
