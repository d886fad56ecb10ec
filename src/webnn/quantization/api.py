"""`webnn.quantize`: find the layers, observe them, round them, and measure what that did."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from webnn import progress
from webnn.api.graph import MLGraph
from webnn.api.model import Model
from webnn.backends import Executable
from webnn.errors import NotSupportedError
from webnn.importers import ImportedModel, Origin
from webnn.ir import Constant, DataType, Graph
from webnn.ir.types import float64
from webnn.quantization.int4 import Int4
from webnn.quantization.int8 import Int8
from webnn.quantization.invention import with_invented_samples
from webnn.quantization.layers import Layer, find_layers, prepared
from webnn.quantization.model import QuantizedModel
from webnn.quantization.observing import Observer
from webnn.quantization.report import Change, LayerReport, Report
from webnn.quantization.samples import Sample, checked_samples
from webnn.quantization.scheme import Form, Scheme
from webnn.quantization.static import Static
from webnn.quantization.storing import stored_form, with_stored_layers
from webnn.quantization.trials import Trials, forms_within
from webnn.quantization.widening import Ladders, forms_after

_ONE_HELD_BACK_IN = 4
_LARGEST_WEIGHT = 1e18  # Its square is a float32.
_TIMED_SECONDS, _MOST_TIMED_RUNS = 0.3, 10


def quantize(
    model: Model | MLGraph,
    to: Literal["int8", "int4"] = "int8",
    *,
    samples: Iterable[Any] | None = None,
    max_error: float | None = None,
) -> QuantizedModel:
    """Make a smaller and faster model, on the same context. Its `report` says what was gained and lost.

    Args:
        samples: Feeds like those that the model will meet. They make it more accurate, and a quarter of them are held
            back to measure its error. For a PyTorch module, each may also have the form of `example_inputs`.
        max_error: The largest relative error that an output may have on the samples that are held back. The most
            sensitive layers stay wider until it is met. If it cannot be, that is a `ValueError`.
    """
    _check_arguments(model, to, max_error)
    if isinstance(model, MLGraph):
        model = Model(
            Origin(ImportedModel(model.graph, unused_inputs=frozenset(model._unused_inputs))), model.context, {}
        )
    source, calling = _graph_of(model), model._calling
    given = [] if samples is None else checked_samples(model, samples)
    if max_error is not None and len(given) < 2:
        raise ValueError("max_error needs at least two samples: one to fit the model to, and one to measure it on")
    with progress.shown("Quantising the model"):
        fitted, held_back = _split(given, must_hold_back=max_error is not None)
        graph = prepared(source) if model.context.backend == "qnn" else with_stored_layers(prepared(source))
        scheme = _scheme(model, to, Observer(graph, fitted, model.context.options.threads))
        layers = scheme.layers
        declined = {layer: reason for layer in layers if (reason := _unfit(layer) or scheme.declines(layer))}
        if len(declined) == len(layers):
            raise NotSupportedError(f"there is nothing to quantise: {_why_nothing(declined)}")
        taken = [layer for layer in layers if layer not in declined]
        ladders = _ladders(scheme, taken, most_forms=1 if max_error is None else None)
        trials = Trials(model, scheme, held_back or fitted)
        forms = forms_within(max_error, trials, ladders) if max_error is not None else forms_after(ladders, [])
        origin = Origin(replace(model.imported, graph=trials.graph(forms), defaults={}, variants=None))
        result = QuantizedModel(origin, model.context, model.files, calling)
        result.report = Report(
            weight_bytes=Change(_weight_bytes(source), _weight_bytes(result.graph)),
            errors=trials.errors(result.executable).by_output,
            seconds=Change(*(_seconds(each.executable, given[0]) for each in (model, result))) if given else None,
            samples=len(given),
            held_back=len(held_back),
            layers=tuple(_layer_report(layer, forms.get(layer), ladders, declined) for layer in layers),
        )
    return result


def _scheme(model: Model, to: str, observer: Observer) -> Scheme:
    if model.context.backend == "qnn":
        return Static(observer, DataType(to))
    if to == "int4" or model._caches.inputs:  # In int8, only a decoder's outliers are large enough to call for them.
        samples = with_invented_samples(model, find_layers(observer.graph), observer.samples)
        observer = Observer(observer.graph, samples, observer.threads)
    return Int4(observer) if to == "int4" else Int8(observer)


def _check_arguments(model: object, to: object, max_error: object) -> None:
    if not isinstance(model, Model | MLGraph):
        raise TypeError(f"quantize needs what webnn.load or MLGraphBuilder.build gives, not a {type(model).__name__}")
    if to not in ("int8", "int4"):
        raise TypeError(f'a model can be quantised to "int8" or "int4", not {to!r:.80}')
    if max_error is None:
        return
    if isinstance(max_error, bool) or not isinstance(max_error, numbers.Real):
        raise TypeError(f"max_error must be a number, such as 0.02 for 2%, not {max_error!r:.80}")
    if not 0 < float(max_error) < math.inf:
        raise ValueError(f"max_error must be positive and finite, but is {max_error}")


def _graph_of(model: Model) -> Graph:
    try:
        return model.graph
    except NotSupportedError as error:
        raise NotSupportedError(f"only a single graph can be quantised, and {error}") from None


def _split(samples: Sequence[Sample], must_hold_back: bool) -> tuple[list[Sample], list[Sample]]:
    """Those that are held back are spread evenly, since a folder of samples is often sorted by their kind."""
    held = set(range(1, len(samples), _ONE_HELD_BACK_IN))
    if len(samples) < _ONE_HELD_BACK_IN and not must_hold_back:
        held = set()
    return [s for n, s in enumerate(samples) if n not in held], [s for n, s in enumerate(samples) if n in held]


def _unfit(layer: Layer) -> str | None:
    if layer.dtype is float64:
        return "it computes in float64"
    weights = layer.constant.array
    if not -_LARGEST_WEIGHT < float(weights.min()) <= float(weights.max()) < _LARGEST_WEIGHT:
        return "some of its weights are huge or not finite"
    if not any((part != np.rint(part)).any() for part in (weights[:1], weights)):
        return "its weights are whole numbers, which may count or select"
    return None


def _why_nothing(declined: Mapping[Layer, str]) -> str:
    if not declined:
        return "no matmul, convolution or embedding table of the model has constant float weights; is it quantised?"
    examples = {reason: layer.name for layer, reason in declined.items()}
    return "; ".join(f"{name!r} is kept, since {reason}" for reason, name in examples.items())


def _ladders(scheme: Scheme, layers: Sequence[Layer], most_forms: int | None) -> Ladders:
    ladders: dict[Layer, list[Form]] = {}
    for layer, statistics in scheme.observer.statistics(layers):
        progress.report(f"rounding layer {len(ladders) + 1} of {len(layers)}")
        forms = [stored_form(layer)] if layer.kind == "stored" else scheme.forms(layer, statistics)
        ladders[layer] = list(islice(forms, most_forms))
    return ladders


def _layer_report(layer: Layer, form: Form | None, ladders: Ladders, declined: Mapping[Layer, str]) -> LayerReport:
    reason = declined.get(layer)
    if layer in ladders and form is not ladders[layer][0]:
        reason = "max_error calls for that"
    return LayerReport(layer.name, form.name if form else str(layer.constant.dtype), reason)


def _weight_bytes(graph: Graph) -> int:
    constants = {value for node in graph.walk() for value in node.operands if isinstance(value, Constant)}
    # A tied table and its transpose lie in the same memory.
    distinct = {(value.array.ctypes.data, value.array.size, value.dtype.bits) for value in constants}
    return sum(size * bits for _, size, bits in distinct) // 8


def _seconds(executable: Executable, sample: Sample) -> float:
    progress.report("timing")
    times: list[float] = []
    while sum(times) < _TIMED_SECONDS and len(times) < _MOST_TIMED_RUNS:
        start = time.perf_counter()
        executable.run(sample)
        times.append(time.perf_counter() - start)
    return min(times)
