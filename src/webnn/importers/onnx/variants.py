"""The types that an ONNX model declares, and the graph that it has for given inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from onnx import ModelProto, ValueInfoProto

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers.entropy import with_keys
from webnn.importers.onnx import structure
from webnn.importers.onnx.placeholders import LooseAxis, loose_axes, tied
from webnn.importers.onnx.scope import Budget, Scope
from webnn.importers.onnx.tensors import TensorReader, data_type_of
from webnn.importers.ranks import AnyRank, as_outputs
from webnn.importers.selection import UNKNOWN_RANK, Needs, Selector
from webnn.importers.variants import Specializer, tracing
from webnn.ir import Array, Dim, Graph, Rule, TensorType, Value, dims

_NO_NAMES = ("", "-1", "None")


def declared_type(
    value: ValueInfoProto, sizes: Mapping[str, int], loose: Mapping[int, LooseAxis] | None = None
) -> TensorType:
    if (kind := value.type.WhichOneof("value")) is None:
        raise InvalidModelError(f'"{value.name}" has no type')
    if kind != "tensor_type":
        raise NotSupportedError(f"a value of the {kind.replace('_', ' ')} is supported only inside a graph")
    tensor = value.type.tensor_type
    shape: list[Dim] = []
    for axis, size in enumerate(tensor.shape.dim):
        if not isinstance(size.dim_param, str):  # Protobuf gives bytes for what is not UTF-8.
            raise InvalidModelError(f'a dimension of "{value.name}" has a name that is not text')
        unnamed = size.dim_param in _NO_NAMES or size.dim_param.startswith("?")
        name = f"{value.name}.shape[{axis}]" if unnamed else size.dim_param
        if loose and axis in loose:
            name = "{}.shape[{}]".format(*loose[axis].named_after)
        fixed = size.HasField("dim_value") and size.dim_value >= 0
        shape.append(size.dim_value if fixed else sizes.get(name, dims.named(name)))
    return TensorType(data_type_of(tensor.elem_type), shape if tensor.HasField("shape") else UNKNOWN_RANK)


class OnnxVariants(Specializer):
    def __init__(self, model: ModelProto, tensors: TensorReader, node_count: int, selector: Selector) -> None:
        super().__init__(selector)
        self.model, self.tensors, self.node_count = model, tensors, node_count

    def build(
        self, types: Mapping[str, TensorType], values: Mapping[str, Array], needs: Needs, rules: Sequence[Rule] = ()
    ) -> Graph:
        functions, opsets = structure.functions_of(self.model), structure.opsets_of(self.model)
        scope = Scope(self.tensors, functions, opsets, Budget(10_000 + 64 * self.node_count))
        with tracing(types, values, needs, rules) as (builder, inputs):
            loose = {name: partial(tied, name, axes, inputs) for name, axes in loose_axes(self.model.graph).items()}
            results: dict[str, Value | AnyRank] = {}
            for output, item in zip(self.model.graph.output, scope.enter(self.model.graph, {**inputs, **loose})):
                if not isinstance(item, Value | AnyRank):
                    raise NotSupportedError("a sequence or an optional as an output of the model is not supported")
                results[output.name] = item
            return with_keys(builder.finish(as_outputs(results)))
