"""Writes a translated graph as calls of an `MLGraphBuilder`."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from webnn import ops
from webnn.ir import Constant, DataType, Dim, Graph, Node, Output, Symbolic, Value, dims
from webnn.ir.dims import Atom
from webnn.ops.standard import STANDARD

_ALIGNMENT = 16


def camel_case(name: str) -> str:
    """The specification's name for a method or an option."""
    first, *rest = name.split("_")
    return first + "".join({"nd": "ND", "nan": "NaN"}.get(word, word.capitalize()) for word in rest)


def string(text: str) -> str:
    """A literal that is safe in a script element too."""
    return json.dumps(text).replace("<", "\\u003c")


def number(value: float, dtype: DataType | None = None) -> str:
    if dtype and dtype.is_integer:
        return f"{int(value)}n" if dtype.bits == 64 else str(int(value))
    return repr(value) if math.isfinite(value) else json.dumps(value)


def size(dim: Dim) -> str:
    def term(coefficient: int, factors: list[str]) -> str:
        shown = factors if factors and abs(coefficient) == 1 else [str(abs(coefficient)), *factors]
        return ("- " if coefficient < 0 else "+ ") + " * ".join(shown)

    def function(atom: Atom, arguments: list[str]) -> str:
        name = {"floordiv": "floorDivide", "broadcast": "broadcast"}.get(atom.kind, f"Math.{atom.kind}")
        return f"{name}({', '.join(arguments)})"

    return dims.fold(
        dim,
        number=str,
        name=lambda atom: f"sizes[{string(atom.text)}]",
        function=function,
        term=term,
        add=lambda terms: " ".join(terms).removeprefix("+ "),
    )


def descriptor(value: Value) -> str:
    return f"{{dataType: {string(value.dtype)}, shape: [{', '.join(map(size, value.shape))}]}}"


def record(entries: Mapping[str, str], indent: str) -> str:
    """Keys are computed, since a literal key `__proto__` would set the prototype."""
    return "{\n" + "".join(f"{indent}  [{string(key)}]: {text},\n" for key, text in entries.items()) + indent + "}"


class JavaScriptWriter:
    """Collects the statements of a function of `builder`, `weights` and `sizes`, and writes the weights to a file."""

    def __init__(self, graph: Graph, weights: BinaryIO) -> None:
        self._weights = weights
        self._names: dict[Value, str] = {}
        self._constants: dict[str, str] = {}
        self._lines: list[str] = []
        self._indent, self._count = "  ", 0
        self.inputs = [value for value in graph.inputs if graph.uses[value]]
        """A built graph has no input that nothing reads."""
        for input in self.inputs:
            self._define([input], f"builder.input({string(input.name)}, {descriptor(input)})")
        self._write_nodes(graph)
        results: dict[str, str] = {}
        for name, value in graph.outputs.items():
            # Each output must be the result of a call, and of its own. Browsers reshape more types than they copy.
            is_own = (
                isinstance(value, Output)
                and value.node.operator.name in STANDARD
                and self[value] not in results.values()
            )
            results[name] = self[value] if is_own else f"builder.reshape({self[value]}, {self._argument(value.shape)})"
        self._write(f"return {record(results, self._indent)};")

    @property
    def statements(self) -> str:
        return "\n".join([*(f"  const {name} = {text};" for text, name in self._constants.items()), *self._lines])

    def __getitem__(self, value: Value) -> str:
        if isinstance(value, Constant) and value not in self._names:
            self._names[value] = self._constants.setdefault(self._constant(value), f"c{len(self._constants)}")
        return self._names[value]

    def _constant(self, value: Constant) -> str:
        if value.rank == 0:
            return f"builder.constant({string(value.dtype)}, {number(value.array.item(), value.dtype)})"
        self._weights.write(bytes(-self._weights.tell() % _ALIGNMENT))
        start = self._weights.tell()
        self._weights.write(value.array.tobytes())
        return f"builder.constant({descriptor(value)}, new Uint8Array(weights, {start}, {value.array.nbytes}))"

    def _write_nodes(self, graph: Graph) -> None:
        for node in graph.nodes:
            match node.operator:
                case ops.require:
                    shown = ", ".join(map(size, node["shown"]))
                    parts = ", ".join(map(string, node["message"].format(*["\0"] * len(node["shown"])).split("\0")))
                    self._write(f"requireZero({size(node['zero'])}, [{parts}], [{shown}]);")
                case ops.iota:
                    self._define(node.outputs, f"counting(builder, {size(node['size'])})")
                case ops.dimensions:
                    shape, values = self._argument(node["shape"]), self._argument(node["values"])
                    self._define(node.outputs, f"integers(builder, {shape}, {values})")
                case ops.loop:
                    self._write_loop(node)
                case _:
                    self._define(node.outputs, self._call(node), not node.operator.has_one_output)

    def _write_loop(self, node: Node) -> None:
        body: Graph = node["body"]
        iteration, *carried = body.inputs
        self._define(node.outputs, self._argument(node["initial"]), is_list=True, keyword="let")
        self._names.update(zip(carried, map(self.__getitem__, node.outputs)))
        counter, (count,) = f"i{len(self._indent) // 2}", node["trip_count"].node["values"]
        self._write(f"for (let {counter} = 0; {counter} < {size(count)}; {counter}++) {{")
        self._indent += "  "
        self._define([iteration], f'builder.constant("int64", BigInt({counter}))')
        self._write_nodes(body)
        self._write(f"{self._argument(node.outputs)} = {self._argument(tuple(body.outputs.values())[1:])};")
        self._indent = self._indent[:-2]
        self._write("}")

    def _call(self, node: Node) -> str:
        positional, options = [], []
        for name, parameter in node.operator.parameters.items():
            argument = node[name]
            if name in ("value", "min_value", "max_value") and argument is not None:
                text = number(argument, node.output.dtype)
            elif node.operator is ops.slice and name == "strides":  # A stride may not exceed its size.
                text = self._argument(tuple(map(dims.minimum, argument, node["sizes"])))
            else:
                text = "" if name in node.operator.internal else self._argument(argument)
            if parameter.kind is not parameter.KEYWORD_ONLY:
                positional.append(text)
            elif text and repr(argument) != repr(parameter.default):
                options.append(f"{camel_case(name)}: {text}")
        if node.label:
            options.append(f"label: {string(node.label)}")
        arguments = [*positional, f"{{{', '.join(options)}}}"] if options else positional
        return f"builder.{camel_case(node.operator.name)}({', '.join(arguments)})"

    def _argument(self, argument: Any) -> str:
        match argument:
            case Value():
                return self[argument]
            case tuple():
                return f"[{', '.join(map(self._argument, argument))}]"
            case Symbolic():
                return size(argument)
            case ops.Activation():
                return string(argument.kind)
            case None:
                return ""
        return json.dumps(argument)

    def _define(self, values: Sequence[Value], text: str, is_list: bool = False, keyword: str = "const") -> None:
        names = [f"v{self._count + offset}" for offset in range(len(values))]
        self._count += len(values)
        self._names.update(zip(values, names))
        target = self._argument(tuple(values)) if is_list else names[0]
        self._write(f"{keyword} {target} = {text};")

    def _write(self, line: str) -> None:
        self._lines.append(self._indent + line)
