"""Makes the graph of a model or, where its inputs decide a rank or an option, one graph for each way that they do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers.entropy import with_keys
from webnn.importers.limits import check_limits
from webnn.importers.model import KEPT_VARIANTS
from webnn.importers.onnx import structure
from webnn.importers.onnx.containers import only_tensors
from webnn.importers.onnx.placeholders import LooseAxis, loose_axes, tied
from webnn.importers.onnx.scope import Budget, Scope
from webnn.importers.onnx.tensors import TensorReader, data_type_of
from webnn.importers.selection import MAX_BOUND_ELEMENTS, UNKNOWN_RANK, Needs, Selector, Variant
from webnn.importers.static import NotStatic
from webnn.ir import Array, Builder, Constant, Dim, Graph, Input, Node, Output, Rule, TensorType, Value, dims
from webnn.passes.folding import FOLDING

_NO_NAMES = ("", "-1", "None")


class Unbound(Exception):
    def __init__(self, where: str, needs: Needs) -> None:
        super().__init__(f"{where} depends on {', '.join(sorted(needs.values | needs.rough_sizes))}")
        self.needs = needs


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


@dataclass
class OnnxVariants:
    model: ModelProto
    tensors: TensorReader
    node_count: int
    selector: Selector

    def __post_init__(self) -> None:
        self._remembered = lru_cache(KEPT_VARIANTS)(self._build_variant)

    def choose(self, feeds: Mapping[str, Any]) -> Graph:
        while True:
            selector = self.selector
            try:
                return self._remembered(selector.select(feeds), selector.needs)
            except Unbound as unbound:
                self.need(unbound.needs)

    def need(self, more: Needs) -> None:
        self.selector = replace(self.selector, needs=self.selector.needs | more)

    def _build_variant(self, variant: Variant, needs: Needs) -> Graph:
        types = dict(variant.types)
        values = {name: np.ndarray(shape, types[name].dtype.numpy, data) for name, shape, data in variant.contents}
        return self.build(types, values, needs)

    def build(
        self, types: Mapping[str, TensorType], values: Mapping[str, Array], needs: Needs, rules: Sequence[Rule] = ()
    ) -> Graph:
        """The graph with inputs of `types`, of which some are bound to `values`. Raises Unbound if more must be."""
        definers: dict[str, Node] = {}

        def note_definitions(node: Node) -> None:
            definers.update({size.name: node for size in node.defines})

        functions, opsets = structure.functions_of(self.model), structure.opsets_of(self.model)
        scope = Scope(self.tensors, functions, opsets, Budget(10_000 + 64 * self.node_count))
        with Builder([*FOLDING, *rules, Rule((), note_definitions)]) as builder:
            inputs: dict[str, Value] = {name: builder.input(name, type) for name, type in types.items()}
            for value in inputs.values():
                check_limits(value)
            inputs.update({name: Constant(array, name) for name, array in values.items()})
            loose = {name: partial(tied, name, axes, inputs) for name, axes in loose_axes(self.model.graph).items()}
            try:
                results = only_tensors(scope.enter(self.model.graph, {**inputs, **loose}), "an output of the model")
            except NotStatic as error:
                more = _needs_of(error, builder, definers, needs)
                if more is None or more | needs == needs:
                    raise NotSupportedError(f"{error.where}: {error}") from None
                raise Unbound(error.where, more) from None
            return with_keys(builder.finish(dict(zip((output.name for output in self.model.graph.output), results))))


def _needs_of(error: NotStatic, builder: Builder, definers: Mapping[Any, Node], known: Needs) -> Needs | None:
    """Traces what is missing back to the model's inputs, or gives `None` if it comes from a loop or from bulk data."""
    pending: list[Value | str] = [*error.values, *dims.names_in(error.sizes)]
    seen: set[Value | str] = set()
    input_sizes = dims.names_in(size for value in builder.inputs for size in value.shape)
    values, sizes = set(), set()
    while pending:
        if (wanted := pending.pop()) in seen or isinstance(wanted, Constant):
            continue
        seen.add(wanted)
        if isinstance(wanted, Input):
            if wanted not in builder.inputs or dims.low(wanted.type.size) > MAX_BOUND_ELEMENTS:
                return None
            values.add(wanted.name)
        elif isinstance(wanted, str) and wanted in input_sizes:
            sizes.add(wanted)
        elif node := wanted.node if isinstance(wanted, Output) else definers.get(wanted):
            # Once its condition is known, a branch is traced like any other nodes.
            pending += node.operands if node.operator is ops.if_else else [*node.inputs, *node.dimension_names()]
        else:
            return None
    # Rough sizes are tried first, since they make far fewer graphs.
    exact = sizes if values <= known.values and sizes <= known.rough_sizes else set()
    return Needs(frozenset(values), frozenset(exact), frozenset(sizes))
