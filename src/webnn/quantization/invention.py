"""Makes up samples for a model that reads tokens, where the user has given none, or few.

A decoder writes its own text, as in "Self-calibration for Language Model Quantization and Pruning" (Williams et al.,
2024). Any other model reads random tokens, which still show which of its features are large, and which go together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from webnn import progress
from webnn.api.model import Model
from webnn.errors import BadFeedError, NotSupportedError, OperationError
from webnn.ir import Array, Dim, Input, dims
from webnn.quantization.layers import Layer, source_of
from webnn.quantization.samples import Sample, checked_samples, needed_inputs

ENOUGH_TOKENS = 4096
_LENGTHS = (128, 64, 32, 16, 8)
"""Texts have the first of these that the model takes."""
_TEXTS_A_SAMPLE = 4
_MOST_CACHED_TEXTS = 32
_COMPANIONS = ("attention_mask", "position_ids", "token_type_ids")
"""The inputs that `transformers` has beside the tokens. There is no telling what any other should hold."""


def with_invented_samples(model: Model, layers: Sequence[Layer], given: Sequence[Sample]) -> list[Sample]:
    """`given`, and as many more as make enough tokens, if the model is one for which they can be made up."""
    inventor = _Inventor.of(model, layers)
    if inventor and (missing := ENOUGH_TOKENS - sum(sample[inventor.tokens.name].size for sample in given)) > 0:
        for length in dict.fromkeys(_fitted(length, inventor.tokens.shape[1]) for length in _LENGTHS):
            with suppress(BadFeedError, OperationError, NotSupportedError):  # It may know fewer positions than that.
                return [*given, *checked_samples(model, inventor.samples(-(-missing // length), length))]
    return list(given)


class _Inventor:
    def __init__(self, model: Model, tokens: Input, vocabulary: int) -> None:
        self.tokens, self._model, self._vocabulary = tokens, model, vocabulary
        self._random = np.random.default_rng(0)

    @staticmethod
    def of(model: Model, layers: Sequence[Layer]) -> _Inventor | None:
        """The tokens are the input that picks the rows of a table."""
        for table in (layer for layer in layers if layer.kind == "table"):
            tokens = source_of(table.node["indices"])
            if isinstance(tokens, Input) and tokens.rank == 2 and tokens.name not in _COMPANIONS:
                is_whole = set(needed_inputs(model)).difference(_COMPANIONS) == {tokens.name}
                return _Inventor(model, tokens, len(table.constant.array)) if is_whole else None
        return None

    def samples(self, count: int, length: int) -> Iterator[dict[str, Array]]:
        """About `count` texts of `length` tokens."""
        batch = _fitted(_TEXTS_A_SAMPLE, self.tokens.shape[0])
        texts = self._random.integers(self._vocabulary, size=(-(-count // batch) * batch, length))
        self._model.run(self._model._caches.complete(self._feeds(texts[:batch]), {}))  # Find out early if they fit.
        if self._model._caches.inputs and "logits" in self._model.outputs and dims.names_in(self.tokens.shape[1:]):
            together = _fitted(_MOST_CACHED_TEXTS, self.tokens.shape[0])
            for start in range(0, len(texts), together):
                self._write(texts[start : start + together])
        return (self._feeds(texts[start : start + batch]) for start in range(0, len(texts), batch))

    def _write(self, texts: Array) -> None:
        """Replaces all but the first token of each text by one drawn from the model's own prediction."""
        state, length = self._model.new_state(), texts.shape[1]
        for end in range(1, length):
            progress.report(f"writing samples, token {end} of {length}")
            feeds = self._feeds(texts[:, :end], start=end - 1)
            logits = self._model.run(feeds, ["logits"], state=state)["logits"].astype(np.float32)
            scores = logits.reshape(len(texts), -1)[:, : self._vocabulary]
            with np.errstate(invalid="ignore"):
                totals = np.exp(scores - scores.max(axis=1, keepdims=True)).cumsum(axis=1)
            texts[:, end] = (totals < totals[:, -1:] * self._random.random((len(texts), 1), np.float32)).sum(axis=1)

    def _feeds(self, texts: Array, start: int = 0) -> dict[str, Array]:
        """For the tokens from `start` on. The caches hold those before."""
        new = texts[:, start:]
        feeds = {
            self.tokens.name: new,
            "attention_mask": np.ones_like(texts),
            "position_ids": np.broadcast_to(np.arange(start, texts.shape[1]), new.shape),
            "token_type_ids": np.zeros_like(new),
        }
        types = self._model.signature.inputs
        return {name: array.astype(types[name].dtype.numpy) for name, array in feeds.items() if name in types}


def _fitted(wanted: int, size: Dim) -> int:
    return min(max(wanted, dims.low(size)), dims.high(size))
