"""Guesses an answer's next tokens from what followed its last ones before, in the prompt or in the answer.

A step mostly waits for the weights, so it reads a guess or two almost for free, and a right one saves a whole step.
Each token is still chosen from the very logits that a step of its own would give, so guesses change only the speed.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import cycle, islice

from webnn.importers.language import MOST_GUESSES

_LONGEST_MATCH = 4
_NEWS = 1 / 8
"""The weight of the latest outcome in a running average."""
_OPTIMISM = 0.998
"""Shrinks the time of each kind of step that is not taken, so that it is tried again some day."""


class Guesser:
    """`tokens` grows. It guesses as many as pay, by how often it has been right and how long steps have taken."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens, self._text = tokens, ""
        """A character for each token, which makes searching one quick call."""
        self._chances = [length / (_LONGEST_MATCH + 1) for length in range(_LONGEST_MATCH + 1)]
        """That a guess is right, by the length of its match."""
        self._seconds = [0.0] * (MOST_GUESSES + 1)
        """Of a step, by the number of guesses."""
        self._latest: tuple[int, int] | None = None
        """The length of the last match, and the token that it foretold."""

    def guess(self, most: int) -> list[int]:
        tokens, known = self._tokens, len(self._text)
        if self._latest and known < len(tokens):
            length, token = self._latest
            self._chances[length] += _NEWS * ((tokens[known] == token) - self._chances[length])
        self._latest = None
        self._text = text = self._text + "".join([chr(token % sys.maxunicode) for token in tokens[known:]])
        for length in range(min(_LONGEST_MATCH, len(text)), 0, -1):
            if (start := text.rfind(text[-length:], 0, -1)) >= 0:
                following = tokens[start + length : start + length + MOST_GUESSES]
                self._latest = length, following[0]
                return list(islice(cycle(following), self._best_count(length, min(most, MOST_GUESSES))))
        return []

    def note_step(self, guesses: int, seconds: float) -> None:
        earlier = self._seconds[guesses] or seconds
        self._seconds = [each * _OPTIMISM for each in self._seconds]
        self._seconds[guesses] = min(seconds, earlier * (1 + _NEWS))  # A step may be held up, but never hurried.

    def _best_count(self, length: int, most: int) -> int:
        best, least_seconds, chance, expected = 0, self._seconds[0], 1.0, 1.0
        for count in range(1, most + 1):
            chance *= self._chances[min(length + count - 1, _LONGEST_MATCH)]
            expected += chance
            if (seconds := max(self._seconds[: count + 1]) / expected) < least_seconds:
                best, least_seconds = count, seconds
        return best
