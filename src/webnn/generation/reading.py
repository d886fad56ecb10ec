"""The caches of sequences as a decoder reads them: alone, in pieces and from a shared beginning, or in a batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from webnn import progress
from webnn.generation.decoder import Decoder, Stream
from webnn.ir import Array
from webnn.runtime.growing import Intent


class Cached(NamedTuple):
    """The caches of the first `length` tokens. No run changes them, so any number of readings may go on from there."""

    length: int
    caches: Mapping[str, Array]


_NOTHING = Cached(0, {})


class Reading:
    """One sequence. Tokens are appended to `tokens`, and `next_logits` catches up with them."""

    def __init__(self, decoder: Decoder, prompt: Sequence[int], earlier: Reading | None = None) -> None:
        self._decoder, self.tokens, self._prompt_length = decoder, list(prompt), len(prompt)
        self._after_prompt: Array | None = None
        """The logits, so that the same prompt again starts from the very same numbers."""
        self.start_from(self._shared_with(earlier) if earlier else _NOTHING)

    def start_from(self, cached: Cached) -> None:
        self.cached, self._stream = cached, Stream(self._decoder, cached.caches, Intent(rows=len(self.tokens)))

    def next_logits(self) -> Array:
        """Of the token after `tokens`. The caller may overwrite them."""
        if (length := len(self.tokens)) > self._prompt_length:
            if self.cached.length == length - 1 and self._can_go_on(length - 1):
                step: Array = self._read(length - 1, length)[0, -1]
                return step
            return self._last_logits()
        if self._after_prompt is None:
            is_long = len(self.tokens) - self.cached.length > self._decoder.piece
            with progress.shown("Reading the prompt") if is_long else nullcontext():
                self._after_prompt = self._last_logits()
        return self._after_prompt.copy()

    @property
    def room_for_guesses(self) -> int:
        """How many `check` can take. Their angles must be those that they would get one by one."""
        length, switch = len(self.tokens), self._decoder.rotary_switch
        if not self._decoder.checks_guesses or self.cached.length != length - 1:
            return 0
        room = max(self._stream.spare_rows - 1, 0)
        return room if switch is None or length - 1 > switch else max(min(room, switch - length), 0)

    def check(self, guesses: list[int]) -> Iterator[Array]:
        """Gives `next_logits` from one run, again and again while the caller appends the tokens that were guessed."""
        if not guesses:
            yield self.next_logits()
            return
        start, count = self.cached.length, 0
        for count, logits in enumerate(self._stream.run(np.array([[self.tokens[-1], *guesses]]), start)[0]):
            yield logits
            if self.tokens[start + 1 :] != guesses[: count + 1]:
                break
        self._stream.take_back(len(guesses) - count)
        self.cached = Cached(start + 1 + count, self._stream.caches)

    def pieces(self) -> Iterator[Array]:
        """Reads the tokens that are not cached, and gives the model's logits for each piece."""
        decoder, length = self._decoder, len(self.tokens)
        if not self._can_go_on(self.cached.length):
            self.start_from(_NOTHING)
        while (start := self.cached.length) < length:
            end = min(start + decoder.piece, length) if decoder.takes_pieces else length
            if self._is_long(length) and not self._is_long(end):  # The graph tells by the length that it is given.
                end = (decoder.rotary_switch or 0) + 1
            yield self._read(start, end)[0]
            if end < length:
                progress.report(f"token {end} of {length}")

    def _read(self, start: int, end: int) -> Array:
        logits = self._stream.run(np.array([self.tokens[start:end]]), start)
        self.cached = Cached(end, self._stream.caches)
        return logits

    def _last_logits(self) -> Array:
        *_, logits = self.pieces()
        last: Array = logits[-1]
        return last

    def _can_go_on(self, count: int) -> bool:
        """From a cache of so many tokens. Keys that were turned by the usual angles do not suit a long sequence."""
        decoder, length = self._decoder, len(self.tokens)
        takes_the_rest = decoder.takes_pieces or (bool(decoder.caches) and length == count + 1)
        return count == 0 or (takes_the_rest and self._is_long(count) == self._is_long(length))

    def _is_long(self, length: int) -> bool:
        return self._decoder.rotary_switch is not None and length > self._decoder.rotary_switch

    def _shared_with(self, earlier: Reading) -> Cached:
        """`earlier` may still be going on in another thread, which only appends to its tokens."""
        count, caches = cached = earlier.cached
        length = len(self.tokens)
        if self._is_long(count) != self._is_long(length):
            return _NOTHING
        shared = _common_length(self.tokens, earlier.tokens[:count])
        is_same_prompt = shared == length == earlier._prompt_length
        logits = earlier._after_prompt if is_same_prompt else None
        if logits is None:  # The last token must be read, to get them.
            shared = min(shared, length - 1)
            if not shared or not self._can_go_on(shared):
                return _NOTHING
        if shared < count:
            if not self._decoder.has_plain_caches or not has_a_row_each(cached):
                return _NOTHING
            cached = Cached(shared, {name: np.asarray(cache)[:, :, :shared] for name, cache in caches.items()})
        self._after_prompt = logits
        return cached


def _common_length(one: Sequence[int], other: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other)) if a != b)
    return next(differences, min(len(one), len(other)))


def has_a_row_each(cached: Cached) -> bool:
    """A layer with a sliding window may keep only that."""
    return all(cache.shape[2] == cached.length for cache in cached.caches.values())


class Batch:
    """Readings that advance by one token each, in one run. It takes over their caches until `disband`."""

    def __init__(self, decoder: Decoder, readings: Sequence[Reading]) -> None:
        self.readings, self._pads_left = readings, decoder.padding == "left"
        self._counts = np.array([[reading.cached.length] for reading in readings])
        self.width = int(self._counts.max())
        """How many rows each cache has."""
        self._stream = Stream(decoder, {name: self._joined(name) for name in decoder.caches}, Intent(owns_caches=True))
        for reading in readings:
            reading.start_from(_NOTHING)

    def next_logits(self) -> Array:
        """For each reading. One that has no new token is carried along, and its logits mean nothing."""
        ids = np.array([reading.tokens[-1:] for reading in self.readings])
        lengths = np.array([[len(reading.tokens)] for reading in self.readings])
        columns = np.arange(self.width + 1)
        mask = columns > self.width - lengths if self._pads_left else columns < lengths
        logits = self._stream.run(ids, lengths - 1, mask)
        self._counts, self.width = lengths, self.width + 1
        return logits[:, -1]

    def disband(self) -> None:
        """Gives its cache back to each reading that has a token to read."""
        for row, reading in enumerate(self.readings):
            if (count := int(self._counts[row, 0])) < len(reading.tokens):
                place = slice(row, row + 1), slice(None), self._rows_of(count)
                caches = {name: np.asarray(cache)[place] for name, cache in self._stream.caches.items()}
                reading.start_from(Cached(count, caches))

    def _joined(self, name: str) -> Array:
        caches = [np.asarray(reading.cached.caches[name]) for reading in self.readings]
        _, heads, _, features = caches[0].shape
        joined = np.zeros((len(caches), heads, self.width, features), caches[0].dtype)
        for row, cache in zip(joined, caches):
            row[:, self._rows_of(cache.shape[2])] = cache[0]
        return joined

    def _rows_of(self, count: int) -> slice:
        return slice(self.width - count, None) if self._pads_left else slice(count)
