"""Changes a decoder's graph for generating: whole caches, logits of the last token only, and weights of fewer bits."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from webnn import ops
from webnn.errors import NotSupportedError
from webnn.generation.decoder import CACHE_PADDING, LOGITS, MASK, NO_BATCHES
from webnn.generation.origin import Weights
from webnn.generation.rounding import with_rounded_weights
from webnn.importers import ImportedModel, NeedsInputs, Variants
from webnn.importers.language import ROTARY_SWITCH, Form
from webnn.importers.model import KEPT_VARIANTS
from webnn.importers.selection import Needs, Selector
from webnn.ir import Builder, Dim, Graph, Node, dims

if TYPE_CHECKING:
    from webnn.importers.onnx.protos import GraphProto


def make_caches_whole(graph: GraphProto) -> None:
    """GenAI gives a layer with a window a cache that slides, which could not be cut back to a shared beginning."""
    for attribute in (each for node in graph.node for each in node.attribute if each.name == "sliding_window_cache"):
        attribute.i = 0
    for size in (each for value in (*graph.input, *graph.output) for each in value.type.tensor_type.shape.dim):
        if size.dim_param.endswith("_sliding_length"):
            size.dim_param = size.dim_param.replace("sliding", "sequence")


def adapted(read: Callable[[], ImportedModel], form: Form, weights: Weights | None) -> ImportedModel:
    adapt = partial(_adapt, form=form, weights=weights)
    try:
        model = read()
    except NeedsInputs as incomplete:
        incomplete.variants = _AdaptedVariants(incomplete.variants, adapt)
        raise
    graph = adapt(model.graph)
    metadata = {**model.metadata, CACHE_PADDING: _padding(graph)}
    if switch := _length_that_switches(model.graph):
        metadata[ROTARY_SWITCH] = str(switch)
    return replace(
        model,
        graph=graph,
        metadata=metadata,
        variants=_AdaptedVariants(model.variants, adapt) if model.variants else None,
    )


def _padding(graph: Graph) -> str:
    if any(map(_differs_in_a_batch, graph.walk())):
        return NO_BATCHES
    # Attention that counts each row's keys takes them from the start of the cache. Any other obeys the mask.
    return "right" if any(node.operator is ops.attention and node["key_counts"] for node in graph.walk()) else "left"


def _differs_in_a_batch(node: Node) -> bool:
    if node.operator is ops.matmul_n_bits:  # On the CPU, a lone row is rounded far more finely than several.
        return bool(node["accuracy_level"] == ops.INT8_LEVEL)
    return node.operator is ops.dynamic_quantize_linear  # The rows would share one scale.


def _length_that_switches(graph: Graph) -> int | None:
    """GenAI's graphs take other rotary angles beyond some length of the mask, which their settings do not state."""
    lengths = dims.names_in(size for input in graph.inputs if input.name == MASK for size in input.shape[1:])
    for branch in (node for node in graph.nodes if node.operator is ops.if_else):
        cast = branch["condition"].made_by(ops.cast)
        test = cast and cast["input"].made_by(ops.dimensions)
        if test and len(lengths) == 1 and dims.names_in(test["values"]) == lengths:
            return _last_false(test["values"][0])
    return None


def _last_false(condition: Dim) -> int:
    (name,) = dims.names_in([condition])
    return bisect_left(range(1, dims.MAX_SIZE), 1, key=lambda size: dims.evaluate(condition, {name: size}))


def _adapt(graph: Graph, form: Form, weights: Weights | None) -> Graph:
    if (logits := graph.outputs.get(LOGITS)) is None or logits.rank != 3:
        raise NotSupportedError(
            f'the model is no decoder of text, since it has no output "{LOGITS}" of [batch, position, token]'
        )
    if not (form.every_position or form.checks_guesses) and logits.shape[1] != 1:
        with Builder() as builder:  # A pass pushes the slice back through the last layer.
            builder.inputs, builder.nodes = list(graph.inputs), list(graph.nodes)
            graph = builder.finish({**graph.outputs, LOGITS: ops.slice_axis(logits, 1, logits.shape[1] - 1, 1)})
    return with_rounded_weights(graph, weights, logits.shape[2]) if weights else graph


class _AdaptedVariants:
    def __init__(self, variants: Variants, adapt: Callable[[Graph], Graph]) -> None:
        self._variants, self._adapt = variants, lru_cache(KEPT_VARIANTS)(adapt)
        self.selector: Selector = variants.selector

    def need(self, more: Needs) -> None:
        self._variants.need(more)
        self.selector = self._variants.selector

    def choose(self, feeds: Mapping[str, Any]) -> Graph:
        graph = self._variants.choose(feeds)
        self.selector = self._variants.selector
        return self._adapt(graph)
