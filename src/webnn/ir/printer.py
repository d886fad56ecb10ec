"""The graph as text."""

import json
from collections.abc import Iterator
from typing import Any

from webnn.ir.graph import Constant, Graph, Input, Node, Value

_LARGEST_SPELLED_OUT = 8


def format_graph(graph: Graph) -> str:
    return "\n".join(_Printer().graph("graph", graph)) + "\n"


class _Printer:
    def __init__(self) -> None:
        self.numbers: dict[Value, int] = {}

    def graph(self, title: str, graph: Graph) -> Iterator[str]:
        yield f"{title}({', '.join(f'{self.value(value)}: {value.type}' for value in graph.inputs)}):"
        for node in graph.nodes:
            yield from (f"  {line}" for line in self.node(node))
        yield f"  return {', '.join(f'{name}={self.value(value)}' for name, value in graph.outputs.items())}"

    def node(self, node: Node) -> Iterator[str]:
        arguments = []
        for name, argument in node.arguments.items():
            parameter = node.operator.parameters[name]
            if not isinstance(argument, Graph) and argument != parameter.default:
                keyword = f"{name}=" if parameter.kind is parameter.KEYWORD_ONLY else ""
                arguments.append(keyword + self.argument(argument))
        results = ", ".join(f"{self.value(value)}: {value.type}" for value in node.outputs)
        notes = [json.dumps(node.label)] if node.label else []
        notes += [f"defines {size}" for size in node.defines]
        line = f"{results + ' = ' if results else ''}{node.operator.name}({', '.join(arguments)})"
        yield f"{line}  # {', '.join(notes)}" if notes else line
        for name, argument in node.arguments.items():
            if isinstance(argument, Graph):
                yield from (f"  {line}" for line in self.graph(name, argument))

    def argument(self, argument: Any) -> str:
        if isinstance(argument, tuple):
            return f"[{', '.join(map(self.argument, argument))}]"
        return self.value(argument) if isinstance(argument, Value) else repr(argument)

    def value(self, value: Value) -> str:
        if isinstance(value, Input):
            return f"%{value.name}"
        if not isinstance(value, Constant):
            return f"%{self.numbers.setdefault(value, len(self.numbers))}"
        if value.array.size <= _LARGEST_SPELLED_OUT:
            return f"{value.dtype}({value.array.tolist()})"
        return f"${value.name}:{value.type}"
