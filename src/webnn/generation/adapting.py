"""Changes a decoder's graph for generating: logits for the last token only, and weights of fewer bits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from webnn import ops
from webnn.errors import NotSupportedError
from webnn.generation.decoder import CACHE_PADDING, LOGITS
from webnn.generation.origin import Weights
from webnn.generation.rounding import with_rounded_weights
from webnn.importers import ImportedModel, NeedsInputs, Variants
from webnn.importers.language import Form
from webnn.importers.model import KEPT_VARIANTS
from webnn.importers.selection import Needs, Selector
from webnn.ir import Builder, Graph


def adapted(read: Callable[[], ImportedModel], form: Form, weights: Weights | None) -> ImportedModel:
    adapt = partial(_adapt, form=form, weights=weights)
    try:
        model = read()
    except NeedsInputs as incomplete:
        incomplete.variants = _AdaptedVariants(incomplete.variants, adapt)
        raise
    # Attention that counts each row's keys takes them from the start of the cache. Any other obeys the mask.
    counts_keys = any(node.operator is ops.attention and node["key_counts"] for node in model.graph.walk())
    return replace(
        model,
        graph=adapt(model.graph),
        metadata={**model.metadata, CACHE_PADDING: "right" if counts_keys else "left"},
        variants=_AdaptedVariants(model.variants, adapt) if model.variants else None,
    )


def _adapt(graph: Graph, form: Form, weights: Weights | None) -> Graph:
    if (logits := graph.outputs.get(LOGITS)) is None or logits.rank != 3:
        raise NotSupportedError(
            f'the model is no decoder of text, since it has no output "{LOGITS}" of [batch, position, token]'
        )
    if not form.every_position and logits.shape[1] != 1:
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
