"""Measures quantised graphs against their original, and looks for one whose error is small enough."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from webnn import progress
from webnn.api.model import Model
from webnn.backends import Executable
from webnn.errors import BadFeedError
from webnn.importers.hidden import with_inputs_of
from webnn.ir import Array, DataType, Graph
from webnn.quantization.error import Errors
from webnn.quantization.layers import Layer
from webnn.quantization.samples import Sample, naming
from webnn.quantization.scheme import Form, Scheme
from webnn.quantization.widening import Ladders, fewest_steps, forms_after, ranked_steps


class Trials:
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


def forms_within(max_error: float, trials: Trials, ladders: Ladders) -> dict[Layer, Form]:
    """The forms that meet `max_error` with about the fewest steps up the ladders."""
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
