"""Chooses a token from logits. Nothing here sorts a vocabulary, which would take as long as a small model's step."""

from __future__ import annotations

import math
import numbers
import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import itemgetter, neg
from typing import TypeAlias

import numpy as np

from webnn.errors import OperationError
from webnn.ir import Array

Numbers: TypeAlias = "list[float] | Array"

_COLDEST = 1e-6
"""A temperature below this is greedy."""
_COLUMNS = 2048
_WEIGHTS_A_BLOCK = 256
_LIKELY = 1e-3
"""Tokens with this share of the best one's weight nearly always fill the nucleus."""


@dataclass(frozen=True)
class Sampling:
    """These apply in the order of `transformers`: the penalty, the temperature, and then the three filters."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        check_count("top_k", self.top_k)
        for name, most in {
            "temperature": math.inf,
            "top_p": 1,
            "min_p": 1,
            "repetition_penalty": math.inf,
        }.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise TypeError(f"{name} must be a finite number, not {value!r:.80}")
            if not 0 <= float(value) <= most:
                raise TypeError(f"{name} is {value}, but must be {'from 0 to 1' if most == 1 else 'at least 0'}")
        if not self.repetition_penalty:
            raise TypeError("repetition_penalty must be more than 0; 1 turns it off")


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 0:
        raise TypeError(f"{name} must be a whole number that is not negative, not {value!r:.80}")


class Sampler:
    """Of one answer. The penalty covers the `prompt` too."""

    def __init__(self, sampling: Sampling, seed: int | None, prompt: Iterable[int]) -> None:
        self._sampling, self._random = sampling, random.Random(None if seed is None else int(seed))
        self._seen = set(prompt) if sampling.repetition_penalty != 1 else set()
        self._penalized = np.array(list(self._seen), np.intp)

    def choose(self, logits: Array, banned: Sequence[int] = ()) -> int:
        """`logits` are float32, and are overwritten."""
        penalty = self._sampling.repetition_penalty
        if penalty != 1:
            seen = logits[self._penalized]
            logits[self._penalized] = np.where(seen < 0, seen * penalty, seen / penalty)
        for token in banned:
            logits[token] = -math.inf
        token = int(logits.argmax())
        if not math.isfinite(peak := float(logits[token])):  # A NaN counts as the largest.
            raise OperationError(f"the model gave a logit of {peak}; its weights may be damaged")
        if self._sampling.temperature >= _COLDEST:
            token = self._sample(logits, peak)
        if penalty != 1 and token not in self._seen:
            self._seen.add(token)
            self._penalized = np.append(self._penalized, token)
        return token

    def _sample(self, logits: Array, peak: float) -> int:
        """A step leaves the processor's caches cold, so each kind of call to NumPy costs ten microseconds."""
        sampling = self._sampling
        if 0 < sampling.top_k < len(logits):
            (places,) = (logits >= _bound_on_largest(logits, int(sampling.top_k))).nonzero()
            best = sorted(zip(logits[places].tolist(), places.tolist()), key=itemgetter(0), reverse=True)
            weights = [math.exp((logit - peak) / sampling.temperature) for logit, _ in best[: sampling.top_k]]
            return int(best[self._draw_among_best(weights, list(accumulate(weights)), sum(weights))][1])
        all_weights = self._weights(logits, peak)
        if sampling.top_p == 1 and not sampling.min_p:
            return self._draw_among_all(all_weights)
        total = float(all_weights.sum())
        least = max(sampling.min_p, _bound_on_nucleus(all_weights, total, sampling.top_p))
        (places,) = (all_weights >= least).nonzero()
        places = places[(-all_weights[places]).argsort(kind="stable")]
        falling = all_weights[places].astype(np.float64)
        return int(places[self._draw_among_best(falling, falling.cumsum(), total)])

    def _draw_among_best(self, falling: Numbers, running_sums: Numbers, total: float) -> int:
        in_nucleus = bisect_left(running_sums, self._sampling.top_p * total) + 1
        likely_enough = bisect_right(falling, -self._sampling.min_p, key=neg)
        return self._draw(running_sums[: min(in_nucleus, likely_enough)])

    def _weights(self, logits: Array, peak: float) -> Array:
        """Probabilities times a factor that makes the largest 1."""
        with np.errstate(over="ignore", under="ignore"):
            logits -= peak
            logits *= 1 / self._sampling.temperature
            weights: Array = np.exp(logits, out=logits)
        return weights

    def _draw_among_all(self, weights: Array) -> int:
        """A running sum is slow, so it first draws a block."""
        sums = np.add.reduceat(weights, np.arange(0, len(weights), _WEIGHTS_A_BLOCK))
        start = self._draw(sums.cumsum(dtype=np.float64)) * _WEIGHTS_A_BLOCK
        return start + self._draw(weights[start : start + _WEIGHTS_A_BLOCK].cumsum(dtype=np.float64))

    def _draw(self, running_sums: Numbers) -> int:
        return bisect_left(running_sums, (1 - self._random.random()) * running_sums[-1])


def _bound_on_largest(logits: Array, count: int) -> float:
    """At least `count` logits reach it, and seldom many more, since it is the last of so many columns' maxima."""
    rows = len(logits) // _COLUMNS if count <= _COLUMNS else 0
    some = np.maximum.reduce(logits[: rows * _COLUMNS].reshape(rows, -1)) if rows else logits.copy()
    some.partition(-count)
    return float(some[-count])


def _bound_on_nucleus(weights: Array, total: float, share: float) -> float:
    """The weights that reach it make up at least `share` of the `total`."""
    safe = (1 - share) * total / len(weights) / 2
    if safe < _LIKELY and share < 1 and weights[weights >= _LIKELY].sum() > share * total:
        return _LIKELY
    return safe
