"""The frequencies of rotary position embedding, with each way of scaling them for long contexts."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from webnn.importers.language.settings import Settings, is_positive
from webnn.ir import Array

_ORIGINAL = "original_max_position_embeddings"


@dataclass(frozen=True, eq=False)
class Rotary:
    frequencies: Array
    """The angle by which each pair of features turns from one position to the next."""
    magnitude: float = 1.0
    switch: int | None = None
    """A sequence that is longer than this uses `long_frequencies`, for all of its positions."""
    long_frequencies: Array | None = None
    reach: int = 0
    """The length that the scaling is for, if that is more than the model otherwise states."""


def rotary_of(settings: Settings, features: int, context_length: int) -> Rotary:
    """`settings` are the `rope_parameters` of `transformers`, and `features` are those that turn."""
    kind = "rope_type" if "rope_type" in settings.values else "type"
    scaling = settings.choice(kind, _SCALINGS, "default")
    plain = Rotary(settings.number("rope_theta") ** -(np.arange(0, features, 2) / features))
    rotary = scaling(plain, settings, context_length)
    settings.refuse_unread(f"type|finetuned|{_ORIGINAL}")
    return rotary


def divided(rotary: Rotary, settings: Settings, name: str) -> Array:
    """The frequencies, each over its own factor."""
    factors = settings.take(name, list)
    if len(factors) != len(rotary.frequencies) or not all(map(is_positive, factors)):
        settings.fail(name, f"must hold {len(rotary.frequencies)} positive numbers")
    frequencies: Array = rotary.frequencies / factors
    return frequencies


def _default(plain: Rotary, settings: Settings, context_length: int) -> Rotary:
    settings.require("factor", 1)
    return plain


def _dynamic(plain: Rotary, settings: Settings, context_length: int) -> Rotary:
    """It changes nothing within the context length."""
    settings.number("factor")
    return plain


def _linear(plain: Rotary, settings: Settings, context_length: int) -> Rotary:
    return Rotary(plain.frequencies / settings.number("factor"))


def _blended(plain: Rotary, factor: float, kept: Array) -> Array:
    """Where `kept` is 1 or more a frequency stays, and where it is 0 or less it is divided by `factor`."""
    kept = kept.clip(0, 1)
    frequencies: Array = plain.frequencies * (kept + (1 - kept) / factor)
    return frequencies


def _llama3(plain: Rotary, settings: Settings, context_length: int) -> Rotary:
    turns = plain.frequencies * settings.count(_ORIGINAL, context_length) / math.tau
    few, many = settings.number("low_freq_factor"), settings.number("high_freq_factor")
    kept = (turns - few) / (many - few) if many > few else (turns >= few).astype(float)
    return Rotary(_blended(plain, settings.number("factor"), kept))


def _yarn(plain: Rotary, settings: Settings, context_length: int) -> Rotary:
    original, pairs = settings.count(_ORIGINAL, context_length), len(plain.frequencies)
    factor, base = settings.number("factor", context_length / original), settings.number("rope_theta")
    if base == 1:
        settings.fail("rope_theta", "must be more than 1")

    def pair_that_makes(turns: float) -> float:
        return pairs * math.log(original / (turns * math.tau), base)

    def magnitude_for(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first, last = pair_that_makes(settings.number("beta_fast", 32)), pair_that_makes(settings.number("beta_slow", 1))
    if settings.take("truncate", bool, True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    frequencies = _blended(plain, factor, 1 - (np.arange(pairs) - first) / (last - first or 0.001))
    usual = magnitude_for(1)
    if settings.values.get("mscale") and settings.values.get("mscale_all_dim"):
        usual = magnitude_for(settings.number("mscale")) / magnitude_for(settings.number("mscale_all_dim"))
    return Rotary(frequencies, settings.number("attention_factor", usual), reach=round(original * factor))


def _longrope(plain: Rotary, settings: Settings, context_length: int) -> Rotary:
    original = settings.count(_ORIGINAL, context_length)
    factor = settings.number("factor", context_length / original)
    magnitude = settings.number("attention_factor", math.sqrt(1 + math.log(max(factor, 1), max(original, 2))))
    short = Rotary(divided(plain, settings, "short_factor"), magnitude)
    return replace(short, switch=original, long_frequencies=divided(plain, settings, "long_factor"))


_SCALINGS: dict[str, Callable[[Rotary, Settings, int], Rotary]] = {
    "default": _default,
    "linear": _linear,
    "dynamic": _dynamic,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
