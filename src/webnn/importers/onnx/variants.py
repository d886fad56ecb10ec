"""The graph that an ONNX model has for given inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from webnn.importers.entropy import with_keys
from webnn.importers.onnx import structure
from webnn.importers.onnx.boundary import entered, spelled_output
from webnn.importers.onnx.placeholders import loose_axes, tied
from webnn.importers.onnx.protos import ModelProto
from webnn.importers.onnx.scope import Budget, Scope
from webnn.importers.onnx.tensors import TensorReader
from webnn.importers.ports import Port
from webnn.importers.ranks import AnyRank, as_outputs
from webnn.importers.selection import Needs, Selector
from webnn.importers.variants import Specializer, tracing
from webnn.ir import Array, Graph, Rule, TensorType, Value


class OnnxVariants(Specializer):
    def __init__(self, model: ModelProto, tensors: TensorReader, ports: Mapping[str, Port], selector: Selector) -> None:
        super().__init__(selector)
        self.model, self.tensors, self.ports = model, tensors, ports
        self.node_count = structure.survey(model)

    def build(
        self, types: Mapping[str, TensorType], values: Mapping[str, Array], needs: Needs, rules: Sequence[Rule] = ()
    ) -> Graph:
        functions, opsets = structure.functions_of(self.model), structure.opsets_of(self.model)
        scope = Scope(self.tensors, functions, opsets, Budget(10_000 + 64 * self.node_count))
        with tracing(types, values, needs, rules) as (builder, inputs):
            loose = {name: partial(tied, name, axes, inputs) for name, axes in loose_axes(self.model.graph).items()}
            items = {
                name: entered(name, port, inputs)
                for name, port in self.ports.items()
                if port.optional or name in inputs
            }
            names = [output.name for output in self.model.graph.output]
            given = dict(zip(names, scope.enter(self.model.graph, {**inputs, **loose, **items})))
            results: dict[str, Value | AnyRank] = {}
            for name, item in given.items():
                results |= {name: item} if isinstance(item, Value | AnyRank) else spelled_output(name, item, given)
            return with_keys(builder.finish(as_outputs(results)))
