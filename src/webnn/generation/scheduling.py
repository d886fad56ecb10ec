"""Decides what the model runs next: each prompt alone, and then the answers together where it can."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from webnn.generation.answer import Draft
from webnn.generation.decoder import Decoder
from webnn.generation.guessing import Guesser
from webnn.generation.reading import Batch, Reading, has_a_row_each
from webnn.ir import Array

_MOST_ROWS = 16
"""More would need more memory for caches, and gain little: the weights are then no longer what takes the time."""


class Scheduler:
    def __init__(self, decoder: Decoder, context_length: int) -> None:
        self._decoder = decoder
        self._widest = min(context_length, decoder.rotary_switch or context_length)
        """The most tokens of a row in a batch. Beyond the switch, a long row would change the angles of all."""
        self.latest: Reading | None = None
        """Whose cache the next prompt may start from."""

    def steps(self, drafts: Sequence[Draft]) -> Iterator[None]:
        """Pauses after each run that may have given text."""
        drafts = [draft for draft in drafts if not draft.finish_reason]
        for first in range(0, len(drafts), _MOST_ROWS):
            together: dict[Draft, Reading] = {}
            for draft in drafts[first : first + _MOST_ROWS]:
                reading = self.latest = Reading(self._decoder, draft.prompt, self.latest)
                draft.cached_tokens = reading.cached.length
                _advance(draft, reading, reading.next_logits())
                yield
                if len(drafts) > 1 and self._may_join(draft, reading):
                    together[draft] = reading
                else:
                    yield from _alone(draft, reading)
            while len(rows := {draft: it for draft, it in together.items() if self._may_join(draft, it)}) > 1:
                yield from self._in_a_batch(rows)
            for draft, reading in together.items():
                yield from _alone(draft, reading)

    def _may_join(self, draft: Draft, reading: Reading) -> bool:
        if draft.finish_reason or len(reading.tokens) > self._widest:
            return False
        return self._decoder.for_batches.padding is not None and has_a_row_each(reading.cached)

    def _in_a_batch(self, rows: dict[Draft, Reading]) -> Iterator[None]:
        """Until half are finished. Carrying those along costs less than copying the others' caches each time."""
        batch, going_on = Batch(self._decoder.for_batches, list(rows.values())), len(rows)
        while 2 * going_on > len(rows) and batch.width < self._widest:
            for (draft, reading), logits in zip(rows.items(), batch.next_logits()):
                if not draft.finish_reason:
                    _advance(draft, reading, logits)
            going_on = sum(not draft.finish_reason for draft in rows)
            yield
        batch.disband()


def _alone(draft: Draft, reading: Reading) -> Iterator[None]:
    guesser = Guesser(reading.tokens)
    while not draft.finish_reason:
        guesses = guesser.guess(room) if (room := reading.room_for_guesses) else []
        start = time.perf_counter()
        for logits in reading.check(guesses):
            _advance(draft, reading, logits)
        guesser.note_step(len(guesses), time.perf_counter() - start)
        yield


def _advance(draft: Draft, reading: Reading, logits: Array) -> None:
    if (token := draft.add(logits)) is not None:
        reading.tokens.append(token)
