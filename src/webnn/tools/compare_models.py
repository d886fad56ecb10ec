"""Measures how far one model's results are from another's, on the same samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from webnn import progress
from webnn.api.model import Model
from webnn.ir import Array, DataType
from webnn.quantization.error import Errors
from webnn.quantization.samples import Sample, naming


@dataclass(frozen=True)
class OutputComparison:
    error: float
    """Over all samples, as `webnn.quantize` reports it."""
    worst_error: float
    worst_sample: str
    same_largest: float | None
    """For floats, the share of rows along the last axis whose largest element is in the same place."""
    has_nan: bool
    """In either model."""


def paired_outputs(baseline: Model, other: Model) -> dict[str, str]:
    """By name or, if the models share no name, by position. Caches are left out, since GGUF orders keys otherwise."""
    if shared := [name for name in baseline.outputs if name in other.outputs]:
        shared = [name for name in shared if name not in baseline._caches.outputs] or shared
        return dict(zip(shared, shared))
    if len(baseline.outputs) != len(other.outputs):
        raise TypeError(f"one model gives {', '.join(baseline.outputs)}, and the other {', '.join(other.outputs)}")
    return dict(zip(baseline.outputs, other.outputs))


def compare_models(
    baseline: Model, other: Model, samples: Sequence[tuple[Sample, Sample]]
) -> dict[str, OutputComparison]:
    """Each pair of `samples` is the same data, in the types that each model takes."""
    pairs = paired_outputs(baseline, other)
    tallies = {name: _Tally() for name in pairs}
    for number, (first, second) in enumerate(samples, 1):
        progress.report(f"sample {number} of {len(samples)}")
        with naming(first):
            expected, results = baseline.run(first, list(pairs)), other.run(second, list(pairs.values()))
        for name, tally in tallies.items():
            found, wanted = _tensor(results[pairs[name]]), _tensor(expected[name])
            is_of_text = name == "logits" and baseline._caches.inputs and found.ndim == wanted.ndim == 3
            if is_of_text and 1 in (found.shape[1], wanted.shape[1]):  # One may score only the last token.
                found, wanted = found[:, -1], wanted[:, -1]
            tally.add(first.title, found, wanted)
    return {name: tally.result() for name, tally in tallies.items()}


def _tensor(output: Any) -> Array:
    """A sequence's tensors go end to end, and an empty optional has no elements."""
    if isinstance(output, np.ndarray):
        return output.astype(np.float32) if output.dtype.name.startswith("float8") else output
    return np.concatenate(list(map(_tensor, output)), axis=None) if output else np.empty(0, np.float32)


class _Tally:
    def __init__(self) -> None:
        self._total, self._worst = Errors(), (-1.0, "")
        self._rows, self._same_rows, self._has_nan = 0, 0, False

    def add(self, title: str, found: Array, expected: Array) -> None:
        own = Errors()
        for errors in own, self._total:
            errors.add({"": found}, {"": expected})
        if own.worst > self._worst[0]:
            self._worst = own.worst, title
        self._has_nan |= bool(np.isnan(found).any() or np.isnan(expected).any())
        has_rows = expected.ndim and expected.shape[-1] > 1 and found.shape == expected.shape
        if has_rows and DataType.of(expected.dtype).is_float:
            is_same = found.argmax(axis=-1) == expected.argmax(axis=-1)
            self._rows += is_same.size
            self._same_rows += int(is_same.sum())

    def result(self) -> OutputComparison:
        same_largest = self._same_rows / self._rows if self._rows else None
        return OutputComparison(self._total.worst, *self._worst, same_largest, self._has_nan)
