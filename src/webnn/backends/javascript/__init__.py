"""WebNN in JavaScript: exports an ES module with its weights and a page, and says what a browser would refuse."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from webnn import ops
from webnn.backends.exporting import Exported
from webnn.backends.javascript.limits import BrowserLimits
from webnn.backends.javascript.table import JAVASCRIPT, translate
from webnn.backends.javascript.templates import common_fields, filled, url_of, write_page, write_text
from webnn.backends.javascript.writer import JavaScriptWriter, descriptor, record, string
from webnn.backends.pipeline import PlacedGraph, whole
from webnn.destinations import receipt
from webnn.ir import Graph
from webnn.passes.partition import partition
from webnn.passes.placement import Explanation, Placement

__all__ = ["JAVASCRIPT", "explain", "export"]

REFUSED = "refused"


def export(model: Exported, path: Path) -> None:
    guarded = whole(model.graph, JAVASCRIPT)
    graph, weights = translate(guarded.graph), path.with_suffix(".weights")
    with weights.open("wb") as file:
        writer = JavaScriptWriter(graph, file)
    fallback = _write_fallback(model, path) if model.carries_wasm else []
    text = filled(
        __name__,
        "module.js",
        **common_fields((size for value in graph.inputs for size in value.shape), 1, model.metadata, weights),
        page_receipt=receipt(write_page(path, has_webnn=True, sizes={}, shapes={}, feeds={})),
        weights_receipt=receipt(weights),
        fallback_receipts="".join(f"\n// Fallback: {receipt(file)}." for file in fallback),
        fallback=f"() => import({url_of(fallback[0])})" if fallback else "undefined",
        checks=f"[{', '.join(map(string, guarded.checks))}]",
        status=string(list(graph.outputs)[-1]) if guarded.checks else "undefined",
        inputs=record({value.name: descriptor(value) for value in writer.inputs}, "    "),
        unread=f"[{', '.join(string(value.name) for value in graph.inputs if value not in writer.inputs)}]",
        outputs=record({name: descriptor(value) for name, value in graph.outputs.items()}, "    "),
        statements=writer.statements,
    )
    write_text(path, text)


def _write_fallback(model: Exported, path: Path) -> list[Path]:
    from webnn.backends import wasm

    return wasm.write_fallback(model, path.with_suffix(".fallback.mjs"))


def explain(graph: Graph, limits: Mapping[str, Any] | None = None) -> Explanation:
    """The calls that the exported module would make, and those that WebNN, or a browser with `limits`, would refuse."""
    plan, browser = PlacedGraph.of(graph, JAVASCRIPT), None if limits is None else BrowserLimits(limits)
    placements: list[Placement] = []

    def add(operator: str, label: str, reason: str | None) -> None:
        placements.append(
            Placement(operator, label, REFUSED if reason else JAVASCRIPT.name, reason or "", bool(reason))
        )

    for part in partition(plan.graph, plan.on_host).parts:
        if part.on_host:
            for placement in (plan.placements[node] for node in part.nodes if node in plan.placements):
                add(placement.operator, placement.label, placement.reason)
            continue
        for node in translate(plan.guarded(part).graph).nodes:
            if node.operator is not ops.require:
                add(node.operator.name, node.label, browser.refusal(node) if browser else None)
    read = {value.name: value for value in plan.graph.inputs if plan.graph.uses[value]}
    for side, values in ("input", read), ("output", plan.graph.outputs):
        for name, value in values.items():
            if reason := JAVASCRIPT.tensor_refusal(value) or (browser and browser.boundary_refusal(side, value)):
                add(side, name, reason)
    return Explanation(JAVASCRIPT.name, tuple(placements))
