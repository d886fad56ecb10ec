"""A GGUF file's own tokenizer, chat template, end tokens and defaults."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from webnn.generation.description import Defaults, Description, defaults_in
from webnn.importers.language.gguf_file import GgufFile
from webnn.importers.language.settings import Settings
from webnn.ir import Array


class _Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True)
class _Splitting:
    """How text falls into the words within which bytes merge. A file only names that."""

    patterns: tuple[str, ...]
    whole_words: bool = False
    """A word that is a token is not built up by merges."""
    starts: bool = False
    """Whether a text gets a first token, if the file does not say."""
    composes: bool = False
    """Accents are joined to their letters first."""


def _words(digits: str) -> str:
    contractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
    return rf"{contractions}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|{_SPACES}"


def _cased_words(ending: str, digits: str) -> str:
    before, upper, lower = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = f"{before}{upper}*{lower}+{ending}|{before}{upper}+{lower}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|{_SPACES}"


_SPACES = r"\s+(?!\S)|\s+"
_ONE_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|{_SPACES}"
_SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "gpt-2": _Splitting((_GPT2,)),
        "smollm starcoder refact": _Splitting((_ONE_DIGIT, _GPT2)),
        "llama-bpe llama3 llama-v3": _Splitting((_words(_THREE_DIGITS),), whole_words=True, starts=True),
        "smaug-bpe dbrx": _Splitting((_words(_THREE_DIGITS),)),
        "qwen2 deepseek-r1-qwen": _Splitting((_words(_ONE_DIGIT),), composes=True),
        "tekken": _Splitting((_cased_words("", _ONE_DIGIT),), whole_words=True, starts=True),
        "gpt-4o": _Splitting((_cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", _THREE_DIGITS),)),
    }.items()
    for name in names.split()
}
_ENDS_OF_TURNS = (
    "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<end_of_turn>", "<eos>",
)  # fmt: skip
"""A file has room for one end token of each kind, and converters often leave these out."""
_NAMED = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def describe_gguf(name: str, content: Array) -> tuple[Description, str]:
    """Also gives the tokenizer's definition, as a `tokenizer.json` would."""
    file = GgufFile(name, content).settings
    vocabulary = _Vocabulary(file.starting_with("tokenizer.ggml."))
    make = vocabulary.settings.choice("model", {"gpt2": _byte_level, "llama": _sentence_piece})
    definition, usually_starts = make(vocabulary)
    vocabulary.settings.starting_with("normalizer.").refuse_unread("nfc" if make is _byte_level else "")
    banned = tuple(vocabulary.settings.token_ids("suppress_tokens"))
    is_phi = file.take("general.architecture", str, "") == "phi3" and make is _sentence_piece
    definition |= {"version": "1.0", "added_tokens": vocabulary.added(swallows_spaces=is_phi)}
    first = vocabulary.named("bos") if vocabulary.settings.take("add_bos_token", bool, usually_starts) else None
    if first is not None:
        definition["post_processor"] = _starting_with(vocabulary.tokens[first], first)
    templates = {"default": "tokenizer.chat_template", "tool_use": "tokenizer.chat_template.tool_use"}
    named = {name: vocabulary.named(key) for name, key in _NAMED.items()}
    description = Description(
        templates={name: source for name, key in templates.items() if (source := file.take(key, str, ""))},
        named_tokens={name: vocabulary.tokens[id] for name, id in named.items() if id is not None},
        end_tokens=vocabulary.ends,
        defaults=replace(_defaults(file.starting_with("general.sampling.")), banned=banned),
        always_starts=True,
    )
    return description, json.dumps(definition, ensure_ascii=False, separators=(",", ":"))


def _defaults(settings: Settings) -> Defaults:
    is_greedy = settings.values.keys().isdisjoint(["temp", "top_k", "top_p", "min_p"])
    defaults = defaults_in(settings, {"temperature": "temp", "repetition_penalty": "penalty_repeat"}, is_greedy)
    if defaults.sampling.repetition_penalty != 1:
        settings.require("penalty_last_n", -1)
    settings.refuse_unread("penalty_last_n|xtc_threshold|mirostat_(tau|eta)")
    return defaults


class _Vocabulary:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.tokens = settings, settings.take("tokens", list)
        if not self.tokens or not isinstance(self.tokens[0], str):
            settings.fail("tokens", "must be a list of texts")
        self.kinds = self.numbers("token_type", _Kind.NORMAL)
        self.ids = {token: id for id, token in enumerate(self.tokens)}
        stated = [self.named(key) for key in ("eos", "eot", "eom")]
        usual = [id for id in map(self.ids.get, _ENDS_OF_TURNS) if id is not None]
        self.ends = frozenset(id for id in (*stated, *usual) if id is not None)
        for id in self.ends | {self.named("bos")}:
            if id is not None:
                self.kinds[id] = _Kind.CONTROL
        if len(self.ids) < len(self.tokens):  # Every number needs a text of its own, and the later one is encoded.
            self.ids |= {f"{token}\ufdd2{id}": id for id, token in enumerate(self.tokens) if self.ids[token] != id}

    def numbers(self, name: str, default: float) -> list[Any]:
        numbers = self.settings.take(name, list, [default] * len(self.tokens))
        if len(numbers) != len(self.tokens) or isinstance(numbers[0], str):
            self.settings.fail(name, f"must hold a number for each of {len(self.tokens)} tokens")
        return numbers

    def named(self, key: str) -> int | None:
        id = self.settings.take(f"{key}_token_id", int, None)
        if id is not None and not 0 <= id < len(self.tokens):
            self.settings.fail(f"{key}_token_id", f"must be one of the {len(self.tokens)} tokens")
        return id

    def added(self, swallows_spaces: bool) -> list[dict[str, Any]]:
        """The tokens that are matched whole. Phi-3's marks swallow the space after them, which no file records."""
        return [
            {
                "id": id,
                "content": token,
                "special": kind != _Kind.USER_DEFINED,
                "rstrip": swallows_spaces and token not in ("<unk>", "<s>", "<|endoftext|>"),
                **dict.fromkeys(("lstrip", "single_word", "normalized"), False),
            }
            for id, (token, kind) in enumerate(zip(self.tokens, self.kinds))
            if kind in (_Kind.UNKNOWN, _Kind.CONTROL, _Kind.USER_DEFINED) and token and self.ids[token] == id
        ]


def _byte_level(vocabulary: _Vocabulary) -> tuple[dict[str, Any], bool]:
    """Gives the definition, and whether a text usually gets a first token."""
    settings = vocabulary.settings
    splitting = settings.choice("pre", _SPLITTINGS)
    settings.require("add_space_prefix", False)
    settings.require("metaspace.prepend_scheme", "never")
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in splitting.patterns
    ]
    merges = settings.take("merges", list)
    definition = {
        "normalizer": {"type": "NFC"} if settings.take("normalizer.nfc", bool, splitting.composes) else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, as_bytes]},
        "model": {"type": "BPE", "vocab": vocabulary.ids, "merges": merges, "ignore_merges": splitting.whole_words},
        "decoder": as_bytes,
    }
    return definition, splitting.starts


def _sentence_piece(vocabulary: _Vocabulary) -> tuple[dict[str, Any], bool]:
    vocabulary.settings.require("remove_extra_whitespaces", False)
    normalizers: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    decoders: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if vocabulary.settings.take("add_space_prefix", bool, True):
        normalizers.insert(0, {"type": "Prepend", "prepend": _SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    ordinary = {token: id for token, id in vocabulary.ids.items() if vocabulary.kinds[id] == _Kind.NORMAL}
    model = {
        "type": "BPE",
        "vocab": vocabulary.ids,
        "merges": _merges(ordinary, vocabulary.numbers("scores", 0.0)),
        "byte_fallback": True,
        "unk_token": next(
            (token for token, kind in zip(vocabulary.tokens, vocabulary.kinds) if kind == _Kind.UNKNOWN), None
        ),
    }
    definition = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "model": model,
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
    return definition, True


def _merges(ids: Mapping[str, int], scores: Sequence[float]) -> list[tuple[str, str]]:
    """SentencePiece joins the neighbours that make the token with the best score, wherever that is cut.

    Of equally good ones it joins the leftmost, so that in a run of one letter, the longest left part comes first.
    """
    return [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=lambda token: (-scores[ids[token]], -len(token)))
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in ids and token[cut:] in ids
    ]


def _starting_with(token: str, id: int) -> dict[str, Any]:
    parts = [{"SpecialToken": {"id": token, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": parts,
        "pair": [*parts, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {token: {"id": token, "ids": [id], "tokens": [token]}},
    }
