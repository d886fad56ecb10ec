"""An answer as it is written, and as the caller sees it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Literal

from webnn.concurrency import new_lock
from webnn.errors import InvalidStateError
from webnn.generation.sampling import Sampler
from webnn.generation.streaming import Characters, StopStrings
from webnn.ir import Array

FinishReason = Literal["end", "stop", "max_tokens", "context"]


@dataclass(frozen=True)
class Limits:
    min_tokens: int
    max_tokens: int
    at_most: FinishReason
    """What `max_tokens` stands for."""
    end_tokens: Set[int]
    banned: Sequence[int]


class Draft:
    """Takes logits, and makes tokens and text of them until the answer is finished."""

    def __init__(
        self, prompt: list[int], limits: Limits, sampler: Sampler, characters: Characters, stops: StopStrings
    ) -> None:
        self.prompt, self.limits = prompt, limits
        self._sampler, self._characters, self._stops = sampler, characters, stops
        self._banned_at_first = [*limits.banned, *limits.end_tokens]
        self.tokens: list[int] = []
        self.pieces: list[str] = []
        self.unread: deque[str] = deque()
        self.cached_tokens = 0
        self.finish_reason: FinishReason | None = None if limits.max_tokens else limits.at_most

    def add(self, logits: Array) -> int | None:
        """Gives the token for the model to read next, unless the answer is finished."""
        limits = self.limits
        is_early = len(self.tokens) < limits.min_tokens
        token = self._sampler.choose(logits, self._banned_at_first if is_early else limits.banned)
        reason: FinishReason | None = None
        if token in limits.end_tokens:
            text, reason = "", "end"
        else:
            self.tokens.append(token)
            text = self._stops.add(self._characters.add(token))
            if self._stops.is_met:
                reason = "stop"
            elif len(self.tokens) == limits.max_tokens:
                reason = limits.at_most
        if reason:
            text += self._stops.held
        if text:
            self.pieces.append(text)
            self.unread.append(text)
        self.finish_reason = reason
        return None if reason else token


class Steps:
    """Work that one or several answers wait for. Any thread that reads one of them may do the next step."""

    def __init__(self, steps: Iterator[None]) -> None:
        self._steps, self._lock = steps, new_lock()

    def take_one(self, draft: Draft) -> None:
        with self._lock:
            if draft.finish_reason:  # Another thread has finished it meanwhile.
                return
            try:
                next(self._steps)
            except StopIteration:
                raise InvalidStateError(
                    "an exception interrupted this answer, so it cannot go on; generate it again"
                ) from None


class Answer(Iterator[str]):
    """Gives pieces of text. The model runs only while it is iterated, so leaving the loop ends the work."""

    def __init__(self, draft: Draft, steps: Steps) -> None:
        self._draft, self._steps = draft, steps

    def __next__(self) -> str:
        draft = self._draft
        while not draft.unread and not draft.finish_reason:
            self._steps.take_one(draft)
        if not draft.unread:
            raise StopIteration
        return draft.unread.popleft()

    @property
    def text(self) -> str:
        """What has been written so far."""
        return "".join(self._draft.pieces)

    @property
    def tokens(self) -> list[int]:
        """Those written so far, without the end token."""
        return list(self._draft.tokens)

    @property
    def prompt_tokens(self) -> list[int]:
        return list(self._draft.prompt)

    @property
    def cached_tokens(self) -> int:
        """How many of the prompt's tokens did not have to be read again."""
        return self._draft.cached_tokens

    @property
    def finish_reason(self) -> FinishReason | None:
        """An "end" token, a "stop" string, "max_tokens" or a full "context"; None until it is finished."""
        return self._draft.finish_reason

    def __repr__(self) -> str:
        return f"<Answer of {len(self._draft.tokens)} tokens so far: {self.text!r:.60}>"
