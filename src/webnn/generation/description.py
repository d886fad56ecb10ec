"""What generating needs beside the graph, and how it is read from the files of a repository."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.generation.sampling import Sampling
from webnn.generation.tokenizer import AddedToken
from webnn.importers.language import CONFIG
from webnn.importers.language.settings import Settings, is_there
from webnn.importers.repository import GENAI_CONFIG, TOOL_TEMPLATE

_TOKENIZER = "tokenizer.json"
_UNCHOSEN_MAX_LENGTH = 20  # `transformers` wrote this default into the settings of any model.
_CONTEXT_NAMES = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")
_NEUTRAL = {
    "num_beams": 1, "num_beam_groups": 1, "num_return_sequences": 1, "typical_p": 1, "encoder_repetition_penalty": 1,
    "guidance_scale": 1, "random_seed": -1, "forced_bos_token_id": None, "forced_eos_token_id": None,
}  # fmt: skip
"""The value at which each changes nothing. Any other setting is off when it is 0."""
_HARMLESS = (
    r"_.*|(bos|pad|decoder_start)_token_id|.*_version|use_cache|cache_(implementation|config)|attn_implementation"
    r"|output_.*|return_dict.*|(disable_)?compile(_config)?|chat_format|trust_remote_code|unsloth_.*"
    r"|past_present_share_buffer|batch_size|chunk_size|renormalize_logits"
    r"|early_stopping|length_penalty|.*assistant.*|target_lookbehind"  # Of beam search and of speculation.
)


@dataclass(frozen=True)
class Defaults:
    """What the model asks for, where a call does not say."""

    sampling: Sampling = field(default_factory=Sampling)
    is_greedy: bool = True
    """If so, `sampling` has the temperature for a call that asks for a filter."""
    max_tokens: int | None = None
    max_length: int | None = None
    """Of prompt and answer together."""
    min_tokens: int = 0
    stop: tuple[str, ...] = ()
    banned: tuple[int, ...] = ()


@dataclass(frozen=True)
class Description:
    templates: Mapping[str, str]
    """By name: "default", and perhaps "tool_use"."""
    named_tokens: Mapping[str, str]
    """Such as `bos_token`, for the template."""
    end_tokens: frozenset[int]
    defaults: Defaults
    always_starts: bool = False
    """Even a chat gets the tokenizer's first token, if its template leaves that out."""
    context_length: int | None = None
    rotary_switch: int | None = None
    """These two are for an ONNX file whose graph does not tell."""
    added_tokens: Mapping[int, AddedToken] = field(default_factory=dict)
    """They count above those of the tokenizer's own definition."""


def describe_repository(model: Path) -> tuple[Description, str]:
    """Also gives the tokenizer's definition. Exporters put the files beside the model, or one folder up."""

    def path_of(name: str) -> Path:
        is_above = model.suffix == ".onnx" and not is_there(model.with_name(_TOKENIZER))
        return model.parent.parent / name if is_above and not is_there(model.parent / name) else model.parent / name

    def settings(name: str) -> Settings:
        return Settings.of_file(path_of(name))

    if not is_there(path_of(_TOKENIZER)):
        raise NotSupportedError(
            f"there is no {_TOKENIZER} beside {model}; `transformers` writes one with `tokenizer.save_pretrained`"
        )
    config, tokenizer, genai = settings(CONFIG), settings("tokenizer_config.json"), settings(GENAI_CONFIG)
    text, generation = config.section("text_config"), settings("generation_config.json")
    ends = generation.token_ids("eos_token_id") or config.token_ids("eos_token_id") or text.token_ids("eos_token_id")
    if genai.values:
        ends, generation = [*ends, *genai.section("model").token_ids("eos_token_id")], genai.section("search")
    elif not generation.values:  # Early versions of `transformers` kept these with the model's settings.
        names = {"do_sample", *(each.name for each in fields(Sampling))}
        if config.values.get("max_length") != _UNCHOSEN_MAX_LENGTH:
            names.add("max_length")
        generation = Settings(config.where, {name: config.values.get(name) for name in names})
    lengths = [each.take(name, int, 0) for each in (config, text) for name in _CONTEXT_NAMES]
    files = {"default": path_of("chat_template.jinja"), "tool_use": path_of(TOOL_TEMPLATE)}
    description = Description(
        templates=_templates_in(settings("chat_template.json"), tokenizer)
        | {name: _text_of(path) for name, path in files.items() if is_there(path)},
        named_tokens=_named_tokens(settings("special_tokens_map.json")) | _named_tokens(tokenizer),
        end_tokens=frozenset(ends),
        defaults=_defaults(generation),
        context_length=genai.section("model").count("context_length", None)
        or next((n for n in lengths if n > 0), None),
        rotary_switch=_rotary_switch(config),
        added_tokens=_added_tokens(tokenizer.section("added_tokens_decoder")),
    )
    return description, _text_of(path_of(_TOKENIZER))


def _text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise InvalidModelError(f"{path} is damaged: {error}") from None


def _templates_in(*holders: Settings) -> dict[str, str]:
    for holder in holders:
        if isinstance(listed := holder.values.get("chat_template"), list):
            entries = [Settings(holder.where, each, "chat_template.") for each in listed if isinstance(each, dict)]
            return {entry.take("name", str): entry.take("template", str) for entry in entries}
        if source := holder.take("chat_template", str, ""):
            return {"default": source}
    return {}


def _named_tokens(settings: Settings) -> dict[str, str]:
    named = {name: token for name, token in settings.values.items() if name.endswith("_token")}
    for more in map(settings.values.get, ("extra_special_tokens", "model_specific_special_tokens")):
        named |= more if isinstance(more, dict) else {}  # In a list, they have no names.
    contents = {name: token.get("content") if isinstance(token, dict) else token for name, token in named.items()}
    return {name: content for name, content in contents.items() if isinstance(content, str)}


def _added_tokens(listed: Settings) -> dict[int, AddedToken]:
    for id in listed.values:
        if not id.isdecimal():
            listed.fail(id, "must be named by a token's number")
    return {int(id): AddedToken.of(listed.section(id)) for id in listed.values}


def _rotary_switch(config: Settings) -> int | None:
    for scaling in map(config.section, ("rope_scaling", "rope_parameters")):
        if "long_factor" in scaling.values:
            name = "original_max_position_embeddings"
            return config.count(name, None) or scaling.count(name, None)
    return None


def defaults_in(settings: Settings, names: Mapping[str, str], is_greedy: bool) -> Defaults:
    """`names` are the file's own for those fields of `Sampling` that it spells otherwise."""
    stated = {each.name: settings.take(names.get(each.name, each.name), object, None) for each in fields(Sampling)}
    values: dict[str, Any] = {name: value for name, value in stated.items() if value is not None}
    if values.get("top_k") in (-1, 1):  # The first turns it off. The second means greedy, unless a call says otherwise.
        is_greedy |= values.pop("top_k") == 1
    try:
        return Defaults(Sampling(**{"temperature": 1.0, **values}), is_greedy)
    except TypeError as error:
        raise InvalidModelError(f"{settings.where} is damaged: {error}") from None


def _defaults(settings: Settings) -> Defaults:
    stop: Any = settings.take("stop_strings", object, [])
    defaults = replace(
        defaults_in(settings, {}, is_greedy=not settings.take("do_sample", bool, False)),
        max_tokens=settings.count("max_new_tokens", None),
        max_length=settings.count("max_length", None),
        min_tokens=settings.take("min_new_tokens", int, 0),
        stop=tuple(map(str, stop if isinstance(stop, list) else [stop])),
        banned=tuple(settings.token_ids("suppress_tokens")),
    )
    for name, value in _NEUTRAL.items():
        settings.require(name, value)
    settings.refuse_unread(_HARMLESS)
    return defaults
