"""Checks what every pass may assume of a graph."""

from webnn.ir import dims
from webnn.ir.graph import Constant, Graph, Value
from webnn.ir.operator import Checker


def verify(graph: Graph) -> None:
    """Raises AssertionError unless values and sizes are defined before use, and types follow from the definitions."""
    _verify(graph, set(), set())


def _verify(graph: Graph, outer_values: set[Value], outer_names: set[str]) -> None:
    values = outer_values | set(graph.inputs)
    names = outer_names | dims.names_in(dim for value in graph.inputs for dim in value.shape)

    def check_defined(value: Value, reader: object) -> None:
        if value not in values and not isinstance(value, Constant):
            raise AssertionError(f"{reader} reads a value that is not defined before it: {value!r}")

    for node in graph.nodes:
        for value in node.inputs:
            check_defined(value, node)
        for region in node.regions:
            _verify(region, values, names)
        names |= dims.names_in(node.defines)
        if not node.regions and (unbound := node.dimension_names() - names):
            raise AssertionError(f"{node} uses the unbound dimensions {sorted(unbound)}")
        check = Checker(node.operator, dict(node.arguments), node.label)
        inferred = node.operator.infer(check)
        renamed = {new.name: old for new, old in zip(check.defines, node.defines)}
        for output, expected in zip(node.outputs, inferred, strict=True):
            shape = tuple(dims.substitute(dim, renamed) for dim in expected.shape)
            if (output.dtype, output.shape) != (expected.dtype, shape):
                raise AssertionError(f"{node} gives {expected}, but is recorded as giving {output.type}")
        values.update(node.outputs)
    for name, value in graph.outputs.items():
        check_defined(value, f'the output "{name}"')
