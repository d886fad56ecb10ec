"""Meets a limit on the error by keeping the most sensitive layers wider."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from webnn import ops, progress
from webnn.ir import Builder, Graph, Node, TensorType, Value, copy
from webnn.ir.types import int32
from webnn.quantization.error import Errors
from webnn.quantization.layers import Layer
from webnn.quantization.observing import Observer
from webnn.quantization.scheme import Form, Replacing

Ladders = Mapping[Layer, Sequence[Form]]
"""The forms of each layer, from narrow to wide. One rung above the last is the layer as it was."""

_MOST_SAMPLES = 4
_CHOICES = "webnn.quantize.choices"


def forms_after(ladders: Ladders, steps: Sequence[Layer]) -> dict[Layer, Form]:
    """Each step moves a layer up by one rung. Layers that are back as they were are left out."""
    rungs = {layer: steps.count(layer) for layer in ladders}
    return {layer: ladders[layer][rung] for layer, rung in rungs.items() if rung < len(ladders[layer])}


def ranked_steps(observer: Observer, ladders: Ladders, outputs: Sequence[str]) -> list[Layer]:
    """Every step, those first that remove the most error for each weight that they widen."""
    harms = _harms(observer, ladders, outputs)
    layers = list(ladders)

    def step(number: int, rung: int) -> tuple[float, int, int]:
        harm = harms[layers[number]]
        # A step that gains nothing may open the way to one that does.
        gain = max((harm[rung] - later) / count for count, later in enumerate(harm[rung + 1 :], 1))
        return -gain / layers[number].constant.array.size, number, rung

    waiting, steps = sorted(step(number, 0) for number in range(len(layers))), []
    while waiting:
        _, number, rung = heapq.heappop(waiting)
        steps.append(layers[number])
        if rung + 1 < len(ladders[layers[number]]):
            heapq.heappush(waiting, step(number, rung + 1))
    return steps


def _harms(observer: Observer, ladders: Ladders, outputs: Sequence[str]) -> dict[Layer, list[float]]:
    """The squared error that each rung of each layer causes on its own. Those of several layers roughly add up."""
    executable = observer.compile(_switchable(observer.graph, ladders))
    samples = observer.samples[:: -(-len(observer.samples) // _MOST_SAMPLES)]
    as_they_were = np.array([len(forms) for forms in ladders.values()], np.int32)
    expected = [executable.run({**sample, _CHOICES: as_they_were}) for sample in samples]
    harms = {}
    for number, (layer, forms) in enumerate(ladders.items()):
        progress.report(f"testing layer {number + 1} of {len(ladders)}")
        harms[layer] = [0.0] * (len(forms) + 1)
        for rung in range(len(forms)):
            choices, errors = as_they_were.copy(), Errors()
            choices[number] = rung
            for sample, wanted in zip(samples, expected):
                errors.add(executable.run({**sample, _CHOICES: choices}), {name: wanted[name] for name in outputs})
            harms[layer][rung] = sum(min(error, 1) ** 2 for error in errors.by_output.values())
    return harms


def _switchable(graph: Graph, ladders: Ladders) -> Graph:
    """One more input chooses each layer's rung, so that all the trials share one compilation."""

    def switch(number: int, forms: Sequence[Form], node: Node, rung: int = 0) -> Value:
        if rung == len(forms):
            return copy(node)[0]
        is_chosen = ops.reshape(ops.slice_axis(choices, 0, number, 1), []).equals(rung)
        then, otherwise = _region(forms[rung].build, node), _region(partial(switch, number, forms, rung=rung + 1), node)
        return ops.if_else(is_chosen, then=then, otherwise=otherwise)[0]

    with Builder() as builder:
        builder.inputs.extend(graph.inputs)
        choices = builder.input(_CHOICES, TensorType(int32, [len(ladders)]))
        switches = {layer: Form("", partial(switch, n, forms)) for n, (layer, forms) in enumerate(ladders.items())}
        return builder.finish(dict(zip(graph.outputs, Replacing(switches).inline(graph, graph.inputs))))


def _region(build: Callable[[Node], Value], node: Node) -> Graph:
    with Builder.active().region() as region:
        return region.finish([build(node)])


def fewest_steps(total: int, is_enough: Callable[[int], bool]) -> int | None:
    """A count from 1 to `total` that was found to be enough. Each trial compiles the model, so they are few."""
    too_few, count = 0, max(total // 8, 1)
    while not is_enough(count):
        if count == total:
            return None
        too_few, count = count, min(2 * count, total)
    while count - too_few > max(total // 32, 1):
        middle = (too_few + count) // 2
        if is_enough(middle):
            count = middle
        else:
            too_few = middle
    return count
