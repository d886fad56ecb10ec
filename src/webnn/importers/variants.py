"""Makes the graph of a model or, where its inputs decide a rank or an option, one graph for each way that they do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from webnn import ops
from webnn.errors import NotSupportedError
from webnn.importers.limits import check_limits
from webnn.importers.model import KEPT_VARIANTS
from webnn.importers.selection import MAX_BOUND_ELEMENTS, Needs, Selector, Variant
from webnn.importers.static import NotStatic
from webnn.ir import Array, Builder, Constant, Graph, Input, Node, Output, Rule, TensorType, Value, dims
from webnn.passes.folding import FOLDING


class Unbound(Exception):
    def __init__(self, where: str, needs: Needs) -> None:
        super().__init__(f"{where} depends on {', '.join(sorted(needs.values | needs.rough_sizes))}")
        self.needs = needs


class Specializer(ABC):
    """The `Variants` of a model in any format."""

    def __init__(self, selector: Selector) -> None:
        self.selector = selector
        self._remembered = lru_cache(KEPT_VARIANTS)(self._build_variant)

    @abstractmethod
    def build(self, types: Mapping[str, TensorType], values: Mapping[str, Array], needs: Needs) -> Graph:
        """The graph with inputs of `types`, of which some are bound to `values`. Raises Unbound if more must be."""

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


@contextmanager
def tracing(
    types: Mapping[str, TensorType], values: Mapping[str, Array], needs: Needs, rules: Sequence[Rule] = ()
) -> Iterator[tuple[Builder, dict[str, Value]]]:
    """Gives `Specializer.build` a builder and the inputs, and turns what a converter lacks into `Unbound`."""
    definers: dict[str, Node] = {}

    def note_definitions(node: Node) -> None:
        definers.update({size.name: node for size in node.defines})

    with Builder([*FOLDING, *rules, Rule((), note_definitions)]) as builder:
        fed = [builder.input(name, type) for name, type in types.items()]
        for value in fed:
            check_limits(value)
        bound = {name: Constant(array, name) for name, array in values.items()}
        try:
            yield builder, {**{value.name: value for value in fed}, **bound}
        except NotStatic as error:
            more = _needs_of(error, fed, definers, needs)
            if more is None or more | needs == needs:
                raise NotSupportedError(f"{error.where}: {error}") from None
            raise Unbound(error.where or "an output", more) from None


def _needs_of(error: NotStatic, inputs: list[Input], definers: Mapping[Any, Node], known: Needs) -> Needs | None:
    """Traces what is missing back to the model's inputs, or gives `None` if it comes from a loop or from bulk data."""
    pending: list[Value | str] = [*error.values, *dims.names_in(error.sizes)]
    seen: set[Value | str] = set()
    input_sizes = dims.names_in(size for value in inputs for size in value.shape)
    values, sizes = set(), set()
    while pending:
        if (wanted := pending.pop()) in seen or isinstance(wanted, Constant):
            continue
        seen.add(wanted)
        if isinstance(wanted, Input):
            if wanted not in inputs or dims.low(wanted.type.size) > MAX_BOUND_ELEMENTS:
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
