"""`load_language_model`."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any, get_args

from webnn import progress
from webnn.api.context import MLContext, create_context
from webnn.api.model import Model
from webnn.backends.optional import import_optional
from webnn.concurrency import Task
from webnn.generation.description import Description, describe_repository
from webnn.generation.model import LanguageModel
from webnn.generation.origin import DecoderOrigin, Weights
from webnn.generation.prompts import Prompts, templates_of
from webnn.generation.tokenizer import Tokenizer
from webnn.importers.language import Form
from webnn.importers.repository import Repository
from webnn.runtime import cache


def load_language_model(
    source: str | os.PathLike[str], context: MLContext | None = None, weights: Weights | None = None
) -> LanguageModel:
    """Read a decoder with its tokenizer and its chat template, and compile it.

    Args:
        source: `hf://owner/repo`, a folder, or a `.gguf` or `.onnx` file in either.
        context: Where the model runs; by default, a new context on the CPU.
        weights: "int8" or "int4" quantises float weights. By default they stay as they are.
    """
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"a language model is a path or an hf:// address, not {type(source).__name__}")
    if not isinstance(context, MLContext | None):
        raise TypeError(f"context must come from webnn.create_context(), but is {context!r:.80}")
    if weights not in (None, *get_args(Weights)):
        raise TypeError(f'weights must be "int8", "int4" or None, not {weights!r:.80}')
    import_optional("tokenizers", "generating text")  # Before anything is downloaded.
    repository, where = Repository(source), os.fspath(source)
    path = repository.fetch()
    with progress.shown("Loading the model"):
        origin = DecoderOrigin(repository, weights)
        if origin.is_checkpoint and not weights and (context is None or context.backend == "cpu"):
            origin = origin.in_form(Form(checks_guesses=True))  # No other gives the same logits for a guess as alone.
        description, definition = _describe_gguf(where, origin) if origin.is_gguf else describe_repository(path)
        # It takes as long as the weights, and frees the GIL.
        tokenizer = Task(lambda: Tokenizer(where, definition, description.added_tokens))
        try:
            templates = templates_of(where, description)
            model = Model(origin, _with_caches_in_place(context), {})
        finally:
            tokenizer.wait()
    if context:
        context._own(model)
    prompts = Prompts(tokenizer.result(), templates, description.always_starts)
    return LanguageModel(model, description, tokenizer.result(), prompts)


def _with_caches_in_place(context: MLContext | None) -> MLContext:
    """Runs with a state need that form, and a model on another context would compile both."""
    if context is None:
        return create_context(cache_in_place=True)
    context._check_alive()
    if context.backend != "cpu" or context.options.cache_in_place:
        return context
    return MLContext("cpu", replace(context.options, cache_in_place=True), context.power_preference)


def _describe_gguf(where: str, origin: DecoderOrigin) -> tuple[Description, str]:
    """The cache spares a warm start from reading the file's header, and from importing the reader."""
    key = "description", origin.file_digest
    described: Any = cache.load(key)
    if described is None:
        from webnn.generation.gguf_description import describe_gguf

        cache.store(key, described := describe_gguf(where, origin.content()))
    description, definition = described
    return description, definition
