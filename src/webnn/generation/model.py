"""The class that `load_language_model` gives."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from webnn.api.descriptor import is_sequence
from webnn.api.model import Model
from webnn.errors import NotSupportedError, PromptTooLongError
from webnn.generation.answer import Answer, Draft, Limits, Steps
from webnn.generation.decoder import Decoder
from webnn.generation.description import Description
from webnn.generation.prompts import Messages, Prompt, Prompts
from webnn.generation.reading import Reading
from webnn.generation.request import Options, Request, request_of
from webnn.generation.sampling import Sampler
from webnn.generation.scheduling import Scheduler
from webnn.generation.streaming import Characters, StopStrings
from webnn.generation.tokenizer import Tokenizer
from webnn.importers.language import CONTEXT_LENGTH, ROTARY_SWITCH, Form
from webnn.ir import Array, dims


class LanguageModel:
    """Writes text. `load_language_model` gives one, and any number of threads may use it."""

    def __init__(self, model: Model, description: Description, tokenizer: Tokenizer, prompts: Prompts) -> None:
        self._description, self._tokenizer, self._prompts = description, tokenizer, prompts
        stated = model.metadata.get(CONTEXT_LENGTH) or description.context_length
        self.context_length = int(stated or dims.MAX_SIZE)
        """The most tokens that a prompt and its answer may have together."""
        switch = model.metadata.get(ROTARY_SWITCH) or description.rotary_switch
        self._decoder = Decoder(model, int(switch) if switch else None)
        self._scheduler = Scheduler(self._decoder, self.context_length)
        own_end = tokenizer.special_ids.get(description.named_tokens.get("eos_token", ""), -1)
        self.end_tokens = frozenset(self._known([*description.end_tokens, own_end]))

    @cached_property
    def model(self) -> Model:
        """The decoder, to explain, profile or export. It may have to be compiled, without the logits of guesses."""
        return (self._decoder.in_form(Form()) if self._decoder.checks_guesses else self._decoder).model

    @property
    def can_chat(self) -> bool:
        """Whether it has a chat template. If not, it continues a string."""
        return self._prompts.can_chat

    def generate(self, messages: Messages, **options: Unpack[Options]) -> Answer:
        """Answer a conversation, piece by piece. A string is one message of the user's, and tokens are continued.

        Args:
            max_tokens: By default, it writes until an end token or until the context is full.
            min_tokens: No end token is chosen before so many others.
            temperature: 0 always takes the likeliest token.
            top_k, top_p, min_p: Draw only from so many tokens, from those that make up this share of the probability,
                or from those that have this share of the likeliest one's.
            repetition_penalty: Above 1, it makes the tokens of the prompt and of the answer less likely.
            seed: Makes the draws repeatable.
            stop: Text that ends the answer, and is left out of it.
            variables: For the chat template, such as `{"enable_thinking": False}` or `{"tools": [...]}`.

        Raises:
            PromptTooLongError: The context has no room for the prompt and one more token.
        """
        return self.generate_batch([messages], **options)[0]

    def generate_batch(self, conversations: Sequence[Messages], **options: Unpack[Options]) -> list[Answer]:
        """The answers that `generate` would give, written side by side. Reading any of them advances them all."""
        if not is_sequence(conversations):
            raise TypeError(f"generate_batch takes a list of conversations, not {conversations!r:.80}")
        request = request_of(options, self._description.defaults)
        drafts = [self._draft(self._prompts.of(each, request.variables), request) for each in conversations]
        steps = Steps(self._scheduler.steps(drafts))
        return [Answer(draft, steps) for draft in drafts]

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text, without the chat template."""
        if not isinstance(text, str):
            raise TypeError(f"encode takes a string, not {text!r:.80}")
        return self._tokenizer.encode(text)

    def decode(self, tokens: Sequence[int]) -> str:
        """Their text, without special tokens."""
        known = self._all_known(list(map(operator.index, tokens)))
        return self._tokenizer.decode(list(filter(self._tokenizer.has_text, known)))

    def logits(self, messages: Messages) -> Array:
        """float32 [position, token]: after each token of the prompt, the scores for the next. For perplexity."""
        tokens = self._checked(self._prompts.of(messages, {}).tokens, room=0)
        logits = np.concatenate(list(Reading(self._decoder.for_every_position, tokens).pieces()))
        if len(logits) != len(tokens):
            raise NotSupportedError("the model gives logits only for its last token")
        return logits

    def forget(self) -> None:
        """Drop the cache of the latest conversation, which is otherwise kept for a prompt that begins alike."""
        self._scheduler.latest = None

    def _draft(self, prompt: Prompt, request: Request) -> Draft:
        tokens = self._checked(prompt.tokens, room=1)
        room, wanted = self.context_length - len(tokens), request.max_tokens_after(len(tokens))
        special_stops = [self._tokenizer.special_ids.get(stop, -1) for stop in request.stop]
        limits = Limits(
            min_tokens=request.min_tokens,
            max_tokens=room if wanted is None else min(wanted, room),
            at_most="context" if wanted is None or wanted > room else "max_tokens",
            end_tokens=self.end_tokens.union(self._known(special_stops)),
            banned=self._known(self._description.defaults.banned),
        )
        characters = Characters(self._tokenizer, [] if prompt.is_chat else tokens)
        sampler = Sampler(request.sampling, request.seed, tokens)
        return Draft(tokens, limits, sampler, characters, StopStrings(request.stop))

    def _known(self, tokens: Sequence[int]) -> list[int]:
        return [token for token in tokens if 0 <= token < self._decoder.vocabulary]

    def _checked(self, tokens: list[int], room: int) -> list[int]:
        if not tokens:
            raise TypeError("the prompt is empty, and the model has no token to begin with")
        if len(tokens) + room > self.context_length:
            raise PromptTooLongError(
                f"the prompt has {len(tokens)} tokens, but the model's context holds {self.context_length}"
                f"{', the answer included' if room else ''}; shorten the prompt"
            )
        return self._all_known(tokens)

    def _all_known(self, tokens: list[int]) -> list[int]:
        for token in min(tokens, default=0), max(tokens, default=0):
            if not self._known([token]):
                raise TypeError(f"the token {token} is not one of the model's {self._decoder.vocabulary}")
        return tokens

    def __reduce__(self) -> tuple[Any, ...]:
        return LanguageModel, (self._decoder.model, self._description, self._tokenizer, self._prompts)

    def __repr__(self) -> str:
        model = self._decoder.model
        return f"<LanguageModel of {model.files[0]} on {model.context.backend}>"
