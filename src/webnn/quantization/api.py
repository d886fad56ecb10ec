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
from webnn.errors import BadFeedError, NotSupportedError
from webnn.importers import ImportedModel, Origin
from webnn.ir import Array, Constant, DataType, Graph
from webnn.ir.types import float64
from webnn.quantization.error import Errors
from webnn.quantization.int4 import Int4
from webnn.quantization.int8 import Int8
from webnn.quantization.invention import with_invented_samples
from webnn.quantization.layers import Layer, find_layers, prepared, with_inputs_of
from webnn.quantization.model import QuantizedModel
from webnn.quantization.observing import Observer
from webnn.quantization.report import Change, LayerReport, Report
from webnn.quantization.samples import Sample, checked_samples, naming
from webnn.quantization.scheme import Form, Scheme
from webnn.quantization.static import Static
from webnn.quantization.storing import stored_form, with_stored_layers
from webnn.quantization.widening import Ladders, fewest_steps, forms_after, ranked_steps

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
        trials = _Trials(model, scheme, held_back or fitted)
        forms = _within(max_error, trials, ladders) if max_error is not None else forms_after(ladders, [])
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


class _Trials:
    """Builds quantised graphs, and measures them against the model."""

    def __init__(self, model: Model, scheme: Scheme, samples: Sequence[Sample]) -> None:
        self.model, self.scheme, self._samples = model, scheme, samples
        self.outputs = list(model.signature.outputs)
        self._expected = []
        for sample in samples:
            with naming(sample):
                results = model.executable.run(sample)
                self._expected.append({name: results[name] for name in self.outputs})
                _check_measurable(self._expected[-1].values())

    def graph(self, forms: Mapping[Layer, Form]) -> Graph:
        return with_inputs_of(self.model.graph, self.scheme.assemble(forms))

    def errors(self, executable: Executable) -> Errors:
        progress.report("measuring the error")
        errors = Errors()
        for sample, expected in zip(self._samples, self._expected):
            errors.add(executable.run(sample), expected)
        return errors


def _check_measurable(results: Iterable[Array]) -> None:
    """NaN on both sides is no error, so a sample on which the model gives nothing else would seem to have none."""
    floats = [result for result in results if result.size and DataType.of(result.dtype).is_float]
    if floats and not any(np.isfinite(result).any() for result in floats):
        raise BadFeedError("the model gives no finite number for it, so no error can be measured")


def _within(max_error: float, trials: _Trials, ladders: Ladders) -> dict[Layer, Form]:
    errors: list[float] = []

    def is_met(steps: Sequence[Layer]) -> bool:
        executable = trials.model.context._compile(trials.graph(forms_after(ladders, steps)))
        errors.append(trials.errors(executable).worst)
        return errors[-1] <= max_error

    if is_met([]):
        return forms_after(ladders, [])
    *steps, _ = ranked_steps(trials.scheme.observer, ladders, trials.outputs)  # The last leaves nothing quantised.
    if steps and (count := fewest_steps(len(steps), lambda count: is_met(steps[:count]))):
        return forms_after(ladders, steps[:count])
    raise ValueError(
        f"max_error={max_error:g} cannot be met: the error is {errors[0]:.2g} with every layer quantised, "
        f"and the closest that it came, with some kept wider, was {min(errors):.2g}"
    )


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
