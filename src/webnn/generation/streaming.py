"""Turns an answer's tokens into text as they come: whole characters only, and nothing of a stop string."""

from __future__ import annotations

from collections.abc import Sequence

from webnn.generation.tokenizer import Tokenizer

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Characters:
    """A token's text depends on the one before it, and a character may take several. So it decodes a short window.

    `context` are tokens that the text goes on from.
    """

    def __init__(self, tokenizer: Tokenizer, context: Sequence[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._start_after(list(filter(tokenizer.has_text, context)))

    def add(self, token: int) -> str:
        if not self._tokenizer.has_text(token):
            return ""
        self._window.append(token)
        text = self._tokenizer.decode(self._window)
        new = text.rstrip(_UNFINISHED)[self._given :]
        self._given += len(new)
        if not text.endswith(_UNFINISHED):
            self._start_after(self._window[self._settled :])
        return new

    def _start_after(self, context: list[int]) -> None:
        self._window, self._settled = context, len(context)
        self._given = len(self._tokenizer.decode(context).rstrip(_UNFINISHED))


class StopStrings:
    """Holds text back while it may be the beginning of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._longest = stops, max(map(len, stops), default=0)
        self.held, self.is_met = "", False

    def add(self, new: str) -> str:
        """Gives the text that is sure to belong to the answer."""
        if not self._stops:
            return new
        text = self.held + new
        # The one that is complete first counts, so that it does not matter how the text falls into tokens.
        if found := [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.held, self.is_met = "", True
            return text[: min(found)[1]]
        starts = range(max(len(text) - self._longest + 1, 0), len(text))
        sure = next((at for at in starts if any(stop.startswith(text[at:]) for stop in self._stops)), len(text))
        self.held = text[sure:]
        return text[:sure]
