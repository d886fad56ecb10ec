"""Chooses a token from logits. Nothing here sorts a vocabulary, which would take as long as a small model's step."""

from __future__ import annotations

import math
import numbers
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from webnn.errors import OperationError
from webnn.ir import Array

_COLDEST = 1e-6
"""A temperature below this is greedy."""
_COLUMNS_FOR_A_BOUND = 2048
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
        sampling = self._sampling
        tokens = _largest(logits, sampling.top_k) if 0 < sampling.top_k < len(logits) else None
        weights = logits if tokens is None else logits[tokens]
        with np.errstate(over="ignore", under="ignore"):
            weights -= peak
            weights *= 1 / sampling.temperature
            np.exp(weights, out=weights)
        least = max(sampling.min_p, _least_in_nucleus(weights, sampling.top_p) if sampling.top_p < 1 else 0)
        if least:
            kept = np.flatnonzero(weights >= least)
            choice = int(kept[self._draw(weights[kept])])
        else:
            choice = self._draw(weights)
        return choice if tokens is None else int(tokens[choice])

    def _draw(self, weights: Array) -> int:
        """A running sum is slow, so among many weights it first draws a block."""
        if len(weights) > 4 * _WEIGHTS_A_BLOCK:
            sums = np.add.reduceat(weights, np.arange(0, len(weights), _WEIGHTS_A_BLOCK))
            start = self._draw(sums) * _WEIGHTS_A_BLOCK
            return start + self._draw(weights[start : start + _WEIGHTS_A_BLOCK])
        running = weights.cumsum(dtype=np.float64)
        return int(running.searchsorted((1 - self._random.random()) * running[-1]))


def _largest(logits: Array, count: int) -> Array:
    """Where the `count` largest are, and any that tie with the last of them."""
    rows = len(logits) // _COLUMNS_FOR_A_BOUND
    some = logits
    if rows > 1 and count <= _COLUMNS_FOR_A_BOUND:
        some = logits[: rows * _COLUMNS_FOR_A_BOUND].reshape(rows, -1).max(axis=0)
    # That many of any logits bound the largest from below, and the maxima of columns do so closely.
    candidates = np.flatnonzero(logits >= np.partition(some, -count)[-count])
    values = logits[candidates]
    largest: Array = candidates[values >= np.partition(values, -count)[-count]]
    return largest


def _least_in_nucleus(weights: Array, share: float) -> float:
    """The smallest of the fewest weights that make up `share` of all. The largest weight is 1."""
    wanted = share * (total := float(weights.sum()))
    enough = (total - wanted) / len(weights) / 2  # All the weights below this together are not needed.
    candidates = weights[weights >= max(_LIKELY, enough)]
    if candidates.sum() < wanted:
        candidates = weights[weights >= enough]
    falling = np.sort(candidates)[::-1]
    return float(falling[min(int(falling.cumsum(dtype=np.float64).searchsorted(wanted)), len(falling) - 1)])
