"""Feeds tokens to a decoder's `Model`, whichever of the usual inputs it has."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import numpy as np

from webnn.api.caches import USES_CACHE, Caches
from webnn.api.model import Model
from webnn.errors import NotSupportedError
from webnn.generation.origin import DecoderOrigin
from webnn.importers.language import Form
from webnn.ir import Array, dims
from webnn.runtime.growing import INTENT, Grown, Intent

IDS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
CACHE_PADDING, NO_BATCHES = "cache_padding", "none"
"""A key of the metadata, and its value where a row of a batch would not give what it does alone."""
Padding = Literal["left", "right"]

_KEPT_LOGITS = ("num_logits_to_keep", "logits_to_keep")
_FLOAT = np.dtype(np.float32)
_TOKENS_AT_ONCE = 512
"""More would make products no faster, and only take memory."""


class Decoder:
    def __init__(self, model: Model, rotary_switch: int | None, every_position: bool = False) -> None:
        self.model, self.rotary_switch, self._every_position = model, rotary_switch, every_position
        self._inputs = inputs = model.signature.inputs
        self.caches = Caches(model.signature).inputs
        if unknown := sorted(inputs.keys() - {IDS, MASK, POSITIONS, USES_CACHE, *_KEPT_LOGITS, *self.caches}):
            raise NotSupportedError(f'the model has the input "{unknown[0]}", which generating text cannot supply')
        if IDS not in inputs or LOGITS not in model.signature.outputs:
            raise NotSupportedError(f'the model is no decoder of text, which takes "{IDS}" and gives "{LOGITS}"')
        for name in inputs.keys() & {IDS, MASK, POSITIONS}:
            if inputs[name].rank != 2:
                raise NotSupportedError(f'the input "{name}" is {inputs[name]}, but must be [batch, position]')
        self._fed = {name: inputs[name].dtype.numpy for name in inputs.keys() - {USES_CACHE, *self.caches}}
        self.vocabulary = dims.high(model.signature.outputs[LOGITS].shape[-1])
        self.piece = min(dims.high(inputs[IDS].shape[1]), _TOKENS_AT_ONCE)
        scored = model.signature.outputs[LOGITS].shape[1]
        if every_position and dims.evaluate(scored, dict.fromkeys(dims.names_in([scored]), 2)) == 1:
            self.piece = 1  # It was exported to score only the last token.
        self.takes_pieces = bool(self.caches) and USES_CACHE not in inputs
        """Whether several tokens may follow a cache. A merged decoder's branch for that was traced with only one."""
        lengths = [inputs[name].shape[2] if inputs[name].rank == 4 else 0 for name in self.caches]
        self.has_plain_caches = bool(self.caches) and not any(isinstance(length, int) for length in lengths)
        """Each has a row for each position on its third axis, so that it can be cut short or padded."""
        self.checks_guesses = isinstance(model.origin, DecoderOrigin) and model.origin.form.checks_guesses

    def in_form(self, form: Form) -> Decoder:
        """Compiles it, unless the cache has it. The weights are shared."""
        origin = self.model.origin
        assert isinstance(origin, DecoderOrigin)
        model = Model(origin.in_form(form), self.model.context, {})
        return Decoder(model, self.rotary_switch, form.every_position)

    @cached_property
    def for_batches(self) -> Decoder:
        is_built = isinstance(origin := self.model.origin, DecoderOrigin) and origin.is_checkpoint
        may_batch = self.model.metadata.get(CACHE_PADDING) != NO_BATCHES
        return self.in_form(Form(is_padded=True)) if is_built and may_batch else self

    @cached_property
    def for_every_position(self) -> Decoder:
        return self.in_form(Form(every_position=True))

    @property
    def padding(self) -> Padding | None:
        """Where the shorter rows of a batch have theirs, or None if the model could not be told of it."""
        if not self.has_plain_caches or MASK not in self._inputs or isinstance(self._inputs[IDS].shape[0], int):
            return None
        side = self.model.metadata.get(CACHE_PADDING)
        if side == "right":
            return "right"
        return "left" if side == "left" and POSITIONS in self._inputs else None

    def feeds(self, ids: Array, starts: Array | int, mask: Array | None) -> dict[str, Array]:
        feeds, count = {}, ids.shape[1]
        for name, type in self._fed.items():
            if name == MASK:
                feeds[name] = np.ones((1, int(starts) + count), type) if mask is None else mask.astype(type)
            elif name == POSITIONS:
                feeds[name] = (starts + np.arange(count)[None]).astype(type, copy=False)
            elif name == IDS:
                feeds[name] = ids.astype(type, copy=False)
            else:
                feeds[name] = np.full([1] * self._inputs[name].rank, count if self._every_position else 1, type)
        return feeds


class Stream:
    """A state, and the `caches` that its first run starts from."""

    def __init__(self, decoder: Decoder, caches: Mapping[str, Array], intent: Intent) -> None:
        self._decoder, self._first_caches, self._intent = decoder, caches, intent
        self._state = decoder.model.new_state()

    @property
    def caches(self) -> Mapping[str, Array]:
        return self._first_caches or self._state.arrays

    @property
    def spare_rows(self) -> int:
        """How many tokens it can read without a copy of the caches."""
        return held.spare_rows if isinstance(held := self._state._arrays, Grown) else 0

    def take_back(self, count: int) -> None:
        """Forgets so many tokens of the last run, whose caches nobody must have looked at."""
        if isinstance(held := self._state._arrays, Grown):
            self._state._arrays = held.without_last(count)
        elif count:
            self._state._arrays = {name: cache[:, :, :-count] for name, cache in held.items()}

    def run(self, ids: Array, starts: Array | int, mask: Array | None = None) -> Array:
        """Gives float32 logits of [row, position, token]. A batch has a `mask`, and a column of first positions."""
        feeds = self._decoder.feeds(ids, starts, mask)
        feeds.update(self._first_caches)
        token = INTENT.set(self._intent)
        try:
            logits = self._decoder.model.run(feeds, [LOGITS], state=self._state)[LOGITS]
        finally:
            INTENT.reset(token)
        self._first_caches = {}
        return logits if logits.dtype == _FLOAT and logits.flags.writeable else logits.astype(_FLOAT)
