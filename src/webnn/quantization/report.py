"""What quantising did to a model."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

_MOST_NAMES = 6


class Change(NamedTuple):
    before: float
    after: float


class LayerReport(NamedTuple):
    name: str
    form: str
    """Such as "int8" or "float32"."""
    reason: str | None
    """Why it was kept wider than was asked for, if it was."""


@dataclass(frozen=True)
class Report:
    """Print it. Without samples, neither the time nor the error is measured."""

    weight_bytes: Change
    seconds: Change | None
    """For one run, on one of the samples."""
    errors: Mapping[str, float]
    """For each output: the 2-norm of the differences over that of the original's values."""
    samples: int
    held_back: int
    """How many of the samples served only to measure `errors`. If none did, those were measured on all."""
    layers: tuple[LayerReport, ...]

    @property
    def error(self) -> float | None:
        """The largest of `errors`."""
        return max(self.errors.values(), default=None)

    @property
    def kept(self) -> tuple[LayerReport, ...]:
        return tuple(layer for layer in self.layers if layer.reason)

    def __str__(self) -> str:
        before, after = self.weight_bytes
        forms = Counter(layer.form for layer in self.layers)
        lines = [
            f"size    {before / 1e6:.2f} MB -> {after / 1e6:.2f} MB of weights ({after / before:.0%})",
            f"speed   {self._speed}",
            f"error   {self._error}",
            f"layers  {', '.join(f'{count} in {form}' for form, count in forms.most_common())}",
        ]
        names: defaultdict[str, list[str]] = defaultdict(list)
        for layer in self.kept:
            names[f"in {layer.form}, since {layer.reason}"].append(layer.name)
        for why, kept in names.items():
            others = f" and {len(kept) - _MOST_NAMES} more" if len(kept) > _MOST_NAMES else ""
            lines.append(f"kept    {why}: {', '.join(map(repr, kept[:_MOST_NAMES]))}{others}")
        return "\n".join(lines)

    @property
    def _speed(self) -> str:
        if self.seconds is None:
            return "not measured, for want of samples"
        before, after = self.seconds
        return f"{_milliseconds(before)} -> {_milliseconds(after)} a run ({before / after:.2f}x)"

    @property
    def _error(self) -> str:
        if not self.errors:
            return "not measured, for want of samples"
        worst = max(self.errors, key=self.errors.__getitem__)
        if self.error == math.inf:
            return f"not measurable, since {worst!r} has another shape than before, or is finite in other places"
        if self.held_back:
            return f"{self.error:.2g} in {worst!r}, on {self.held_back} of {self.samples} samples, which were held back"
        return f"{self.error:.2g} in {worst!r}, on the samples that it was fitted to, so expect more on others"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{2 if seconds >= 1e-4 else 4}f} ms"
