"""Text to tokens and back, with either major version of `tokenizers`. It decides which special tokens count."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from webnn.backends.optional import import_optional
from webnn.errors import InvalidModelError
from webnn.importers.language.settings import Settings

_START_OF_ADDED = re.compile(r'"added_tokens"\s*:\s*(?=\[)')


class AddedToken(NamedTuple):
    """A token that is matched whole, before the text is split."""

    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False

    @staticmethod
    def of(entry: Settings) -> AddedToken:
        flags = (entry.take(name, bool, False) for name in AddedToken._field_defaults)
        return AddedToken(entry.take("content", str), *flags)

    @property
    def marks_a_turn(self) -> bool:
        """Some files do not call such a token special, although it says who speaks."""
        return bool(re.fullmatch(r"<[|\uff5c].*[|\uff5c]>", self.content))

    @property
    def pattern(self) -> str:
        before, after = (r"\s*" if strips else "" for strips in (self.lstrip, self.rstrip))
        return f"({before}{re.escape(self.content)}{after})"


class Tokenizer:
    """`definition` is the text of a `tokenizer.json`, and `more` are tokens that other files add to it or change."""

    def __init__(self, where: str, definition: str, more: Mapping[int, AddedToken]) -> None:
        tokenizers = import_optional("tokenizers", "generating text")
        self._opening, self._closing = (f"{int.from_bytes(os.urandom(12)):029}" for _ in range(2))
        """No text holds these, since they cannot be guessed. A template's filters leave digits as they are."""
        self._options: dict[str, Any] = {}
        try:
            inner, own = tokenizers.Tokenizer.from_str(definition), _added_in(where, definition)
            stated = own | {token.content: token for _, token in sorted(more.items())}
            added = [token._replace(special=token.special or token.marks_a_turn) for token in stated.values()]
            new = *(token for token in added if token != own.get(token.content)), AddedToken(self._marked(""))
            inner.add_tokens([tokenizers.AddedToken(**token._asdict()) for token in new])
            if hasattr(inner, "compile"):  # From version 1 on.
                inner = inner.compile()
                self._options = {"encode_special_tokens": True, "padding": None, "truncation": None}
            else:
                inner.encode_special_tokens = True
                inner.no_padding()
                inner.no_truncation()
        except Exception as error:  # It raises nothing more specific.
            raise InvalidModelError(f"the tokenizer of {where} is damaged or not supported: {error}") from None
        self._inner, self._place = inner, inner.token_to_id(self._marked(""))
        """Stands where a special token goes, so that the text around it is split as it would be around that."""
        for id, token in more.items():
            if token.content not in own and self.id_of(token.content) != id:
                raise InvalidModelError(f"the tokenizer of {where} is damaged: {token.content} cannot be token {id}")
        self._special = {inner.token_to_id(token.content): token for token in added if token.special}
        self._silent = {id for id, token in self._special.items() if stated[token.content].special}
        self._unknown = {id for id, token in self._special.items() if "unk" in token.content.lower()}
        self.special_ids = {token.content: id for id, token in self._special.items()}
        around, first = self._ids("a", around=True), self._ids("a")[:1]
        self.start = around[: around.index(first[0])] if first else []
        """The tokens that come before a plain text."""

    def id_of(self, token: str) -> int | None:
        id: int | None = self._inner.token_to_id(token)
        return id

    def encode(self, text: str) -> list[int]:
        """As plain text to continue, after any special tokens that the tokenizer puts before a text."""
        return [*self.start, *self._plain_ids(text)]

    def hide_special(self, text: str) -> str:
        """For what goes into a template. `encode_chat` takes the special tokens in this text for text."""
        present = self._special_in(text)
        if not present:
            return text
        pattern = "|".join(re.escape(self._special[id].content) for id in present)
        return re.sub(pattern, lambda match: self._marked(self.special_ids[match[0]]), text)

    def break_brackets(self, text: str) -> str:
        """As `hide_special`, but no cutting or joining can make a special token of the result either."""
        return re.sub(r"[<\[]", rf"\g<0>{self._marked('-')}", self.hide_special(text))

    def count_special(self, text: str) -> int:
        return sum(text.count(content) for content in self.special_ids)

    def encode_chat(self, text: str) -> list[int]:
        """For what a template gives."""
        present, found = self._special_in(text), []

        def note(match: re.Match[str]) -> str:
            found.append(present[(match.lastindex or 1) - 1])
            return self._marked("")

        if present:
            text = re.sub("|".join(self._special[id].pattern for id in present), note, text)
        text = re.sub(self._marked(r"(\d{1,10})"), lambda match: self._special[int(match[1])].content, text)
        special, ids = iter(found), self._plain_ids(text.replace(self._marked("-"), ""))
        return [next(special) if id == self._place else id for id in ids]

    def decode(self, tokens: Sequence[int]) -> str:
        """For tokens that have text."""
        text: str = self._inner.decode(tokens, skip_special_tokens=False)
        return text

    def has_text(self, token: int) -> bool:
        """A model may have more rows than its tokenizer has tokens."""
        return token not in self._silent and token != self._place and self._inner.id_to_token(token) is not None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not self._options:  # Its pickle leaves this out.
            self._inner.encode_special_tokens = True

    def _marked(self, label: object) -> str:
        return f"{self._opening}{label}{self._closing}"

    def _special_in(self, text: str) -> list[int]:
        """The longest first, which is how overlapping ones are matched."""
        present = [content for content in self.special_ids if content in text]
        return [self.special_ids[content] for content in sorted(present, key=len, reverse=True)]

    def _plain_ids(self, text: str) -> list[int]:
        """The merges of a vocabulary may themselves arrive at a special token. That is spelled out again."""
        ids = self._ids(text)
        if self._special.keys().isdisjoint(ids):
            return ids
        return [part for id in ids for part in self._spelled(id)]

    def _spelled(self, token: int) -> list[int]:
        if token not in self._special or token in self._unknown:
            return [token]
        letters = map(self.id_of, self._special[token].content)
        return [id for id in letters if id is not None and id != token]

    def _ids(self, text: str, around: bool = False) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise TypeError(f"the text is not valid Unicode: {error}") from None
        return list(self._inner.encode(text, add_special_tokens=around, **self._options).ids)


def _added_in(where: str, definition: str) -> dict[str, AddedToken]:
    """Only this list is parsed, since the vocabulary would take much of a warm start."""
    start = _START_OF_ADDED.search(definition)
    entries = json.JSONDecoder().raw_decode(definition, start.end())[0] if start else []
    return {entry["content"]: AddedToken.of(Settings(where, entry)) for entry in entries}
