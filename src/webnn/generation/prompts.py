"""Turns what a caller gives into tokens: a string, a conversation, or tokens."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.generation.description import Description
from webnn.generation.tokenizer import Tokenizer

if TYPE_CHECKING:
    from webnn.generation.template import ChatTemplate

Messages: TypeAlias = "str | Sequence[Mapping[str, Any]] | Sequence[int]"


class Prompt(NamedTuple):
    tokens: list[int]
    is_chat: bool
    """If not, the answer continues its text."""


def templates_of(where: str, description: Description) -> dict[str, ChatTemplate]:
    sources = {name: description.templates[name] for name in ("default", "tool_use") if name in description.templates}
    if not sources:
        return {}
    if not all("messages" in source for source in sources.values()):
        raise InvalidModelError(f"the chat template of {where} is damaged: it never reads the messages")
    from webnn.generation.template import ChatTemplate  # A model without one needs no Jinja.

    return {name: ChatTemplate(where, source, description.named_tokens) for name, source in sources.items()}


class Prompts:
    def __init__(self, tokenizer: Tokenizer, templates: Mapping[str, ChatTemplate], always_starts: bool) -> None:
        self._tokenizer, self._templates = tokenizer, templates
        self._start = tokenizer.start if always_starts else []

    @property
    def can_chat(self) -> bool:
        return "default" in self._templates

    def of(self, messages: Messages, variables: Mapping[str, Any]) -> Prompt:
        given: Any = messages.tolist() if isinstance(messages, np.ndarray) else messages
        if isinstance(given, str):
            given = [{"role": "user", "content": given}]
        if not isinstance(given, list | tuple) or not given:
            raise TypeError(f"messages must be a string, or a list of messages or of tokens, not {messages!r:.80}")
        if all(isinstance(each, numbers.Integral) for each in given):
            return Prompt(list(map(int, given)), is_chat=False)
        conversation = list(map(_checked, given))
        if not self.can_chat:
            if variables or [message["role"] for message in conversation] != ["user"]:
                raise NotSupportedError("the model has no chat template, so it can only continue one string")
            return Prompt(self._tokenizer.encode(conversation[0].get("content") or ""), is_chat=False)
        template = self._templates.get("tool_use" if variables.get("tools") else "default", self._templates["default"])
        # A template that cuts or joins texts may assemble a special token from the caller's. The second guard prevents
        # that, but also hides tags that a template looks for, so it counts only where it leaves fewer special tokens.
        guards = self._tokenizer.hide_special, self._tokenizer.break_brackets
        texts = [template.render(conversation, variables, guard) for guard in guards]
        tokens = self._tokenizer.encode_chat(min(texts, key=self._tokenizer.count_special))
        return Prompt(tokens if tokens[: len(self._start)] == self._start else self._start + tokens, is_chat=True)


def _checked(message: object) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        advice = "; for several prompts, call generate_batch" if isinstance(message, str | list) else ""
        raise TypeError(f'a message must be like {{"role": "user", "content": "Hi"}}, not {message!r:.80}{advice}')
    # Templates take any other key that is there for one that is set.
    checked = {name: value for name, value in message.items() if value is not None or name == "content"}
    if isinstance(content := checked.get("content"), list | tuple):
        checked["content"] = "".join(map(_text_of, content))
    elif not isinstance(content, str) and not (content is None and "tool_calls" in checked):
        raise TypeError(f"the content of a message must be text, but the message is {message!r:.120}")
    return checked


def _text_of(part: object) -> str:
    if not isinstance(part, Mapping) or not isinstance(text := part.get("text"), str):
        raise NotSupportedError(f"the model reads only text, but a message holds {part!r:.80}")
    return text
