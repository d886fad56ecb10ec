"""Compiled graphs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from webnn.api.context import MLContext
from webnn.api.descriptor import MLOperandDescriptor, as_shape
from webnn.api.resource import BuiltGraph, Resource
from webnn.backends import Executable
from webnn.backends.options import unused_options
from webnn.errors import InvalidStateError, NotSupportedError
from webnn.importers.ports import Port
from webnn.ir import Array, Condition, Graph, Node, Signature, TensorType, dims, format_graph

if TYPE_CHECKING:  # The passes load every operator, which a warm start does not need.
    from webnn.passes.placement import Explanation


class Compiled(Resource):
    """What a built graph and a loaded model share."""

    _run: Callable[[Mapping[str, Any]], dict[str, Array]]
    _unused_inputs: Set[str] = frozenset()
    """Inputs that were declared, and so may be fed, though no output turned out to need them."""
    input_ports: Mapping[str, Port] = MappingProxyType({})
    output_ports: Mapping[str, Port] = MappingProxyType({})
    """Those that are no plain tensors. For them, `signature` has the type of the tensors that stand for them."""

    def __init__(self, context: MLContext) -> None:
        self.context = context
        self._executable: Executable | None = None
        context._own(self)

    @property
    def graph(self) -> Graph:
        """The graph as it was built or imported, before any pass."""
        raise NotImplementedError

    @property
    def executable(self) -> Executable:
        """What the back end made of the graph."""
        if self._run == self._refuse:
            self._refuse()
        if self._executable is None:
            raise NotSupportedError("the model has a graph only once its inputs are known, so it compiles as it runs")
        return self._executable

    def graph_for(self, feeds: Mapping[str, Any]) -> Graph:
        """The graph that a run on `feeds` uses. A model may have several."""
        return self.graph

    def executable_for(self, feeds: Mapping[str, Any]) -> tuple[Executable, Mapping[str, Any]]:
        """What the back end made of `graph_for(feeds)`, and the inputs to give that."""
        return self.executable, self._used(feeds)

    @cached_property
    def signature(self) -> Signature:
        return Signature.of(self.graph)

    @property
    def inputs(self) -> dict[str, MLOperandDescriptor]:
        """The data type and shape of each input."""
        return described(self.signature.inputs, self.input_ports)

    @property
    def outputs(self) -> dict[str, MLOperandDescriptor]:
        """The data type and shape of each output."""
        return described(self.signature.outputs, self.output_ports)

    def output_shapes(self, input_shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int | None, ...]]:
        """The shapes that inputs of these shapes would give, without running. A size that depends on data is None.

        Inputs whose shape is fixed may be left out.
        """
        if not isinstance(input_shapes, Mapping):
            raise TypeError("output_shapes needs a dictionary from the name of an input to its shape")
        fixed = {name: type.shape for name, type in self.signature.inputs.items() if not dims.names_in(type.shape)}
        given = {name: as_shape(shape, f'the shape of "{name}"', least=0) for name, shape in input_shapes.items()}
        shapes = self._used(fixed | given)
        self.signature.check_names(shapes)
        sizes = self.signature.sizes(shapes)
        check_conditions(self.graph.nodes, sizes)
        return {
            name: tuple(size if isinstance(size := dims.substitute(dim, sizes), int) else None for dim in type.shape)
            for name, type in self.signature.outputs.items()
        }

    def explain(self) -> Explanation:
        """Where each node runs and, if not on the back end, why. Print it, or read its `placements`."""
        from webnn.backends.partitioned import Partitioned
        from webnn.passes.placement import Explanation
        from webnn.runtime.executable import CpuExecutable

        context = self.context
        if isinstance(self.executable, Partitioned):
            explanation = self.executable.explain()
        elif isinstance(self.executable, CpuExecutable):
            explanation = Explanation.whole(self.graph, context.backend, self.executable.program.choices)
        else:
            explanation = Explanation.whole(self.graph, context.backend)
        unused = unused_options(context.backend, context.options, context.power_preference)
        return dataclasses.replace(explanation, unused_options=unused)

    def destroy(self) -> None:
        """Release the compiled code and its memory. Running is then an `InvalidStateError`."""
        self._executable, self._run = None, self._refuse

    def _start(self, executable: Executable) -> None:
        self._executable, self._run = executable, executable.run

    def _used(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return without(self._unused_inputs, feeds)

    def _refuse(self, *arguments: object) -> NoReturn:
        self.context._check_alive()
        raise InvalidStateError(f"this {type(self).__name__} was destroyed")

    def __repr__(self) -> str:
        inputs, outputs = _briefly(self.inputs), _briefly(self.outputs)
        return f"<{type(self).__name__} ({inputs}) -> ({outputs}) on {self.context.backend}>"

    def __str__(self) -> str:
        """Every input and output, a line each."""
        sides = {"input": self.inputs, "output": self.outputs}
        width = max(len(name) for side in sides.values() for name in side)
        lines = [f"  {kind:6}  {name:{width}}  {type}" for kind, side in sides.items() for name, type in side.items()]
        return "\n".join([f"{type(self).__name__} on {self.context.backend}", *lines])


class MLGraph(Compiled, BuiltGraph):
    """What `MLGraphBuilder.build` gives, for `MLContext.compute` and `MLContext.dispatch` to run."""

    def __init__(self, context: MLContext, graph: Graph, unused_inputs: Set[str] = frozenset()) -> None:
        super().__init__(context)
        self._graph: Graph | None = graph
        self.signature, self._unused_inputs = Signature.of(graph), unused_inputs
        self._start(context._recall_or_compile(graph))
        if unused_inputs:
            self._run = partial(_run_without, unused_inputs, self.executable)

    @property
    def graph(self) -> Graph:
        return self._graph or self._refuse()

    def destroy(self) -> None:
        super().destroy()
        self._graph = None

    def __reduce__(self) -> tuple[Any, ...]:
        return MLGraph, (self.context, self.graph, self._unused_inputs)

    def __str__(self) -> str:
        """Every node, a line each."""
        return f"MLGraph on {self.context.backend}: {format_graph(self._graph).rstrip()}" if self._graph else repr(self)


def described(types: Mapping[str, TensorType], ports: Mapping[str, Port]) -> dict[str, MLOperandDescriptor]:
    plain = {name: MLOperandDescriptor.of(type) for name, type in types.items()}
    return plain | {
        name: MLOperandDescriptor(ports[name].data_type, plain[name].shape) for name in plain.keys() & ports
    }


def _briefly(side: Mapping[str, MLOperandDescriptor]) -> str:
    listed = [f"{name}: {type}" for name, type in side.items()]
    return ", ".join(listed if len(listed) <= 4 else [*listed[:3], f"and {len(listed) - 3} more"])


def without(unused: Set[str], given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: item for name, item in given.items() if name not in unused}


def _run_without(unused: Set[str], executable: Executable, feeds: Mapping[str, Any]) -> dict[str, Array]:
    return executable.run(without(unused, feeds) if isinstance(feeds, Mapping) else feeds)


def check_conditions(nodes: Iterable[Node], sizes: Mapping[str, int]) -> None:
    """Raises for a condition on sizes that `sizes` are enough to disprove."""
    for node in nodes:
        if node.operator.name == "require":
            condition = Condition.of(node)
            is_decided = dims.names_in([condition.zero, *condition.shown]) <= sizes.keys()
            if is_decided and dims.evaluate(condition.zero, sizes):
                raise TypeError(condition.describe(sizes))
