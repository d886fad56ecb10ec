"""Renders a conversation with a model's own chat template, in Jinja's sandbox."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from webnn.backends.optional import needing
from webnn.errors import InvalidModelError, NotSupportedError

with needing("a chat template", "jinja2"):
    import jinja2
    from jinja2.ext import Extension, loopcontrols
    from jinja2.parser import Parser
    from jinja2.sandbox import ImmutableSandboxedEnvironment

Message = Mapping[str, Any]


class _Refusal(Exception):
    """What a template raises for a conversation that it does not allow."""


class _Generation(Extension):
    """`{% generation %}` marks text for training, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """It offers what templates find in `transformers`. `variables` are such as `bos_token`."""

    def __init__(self, where: str, source: str, variables: Mapping[str, str]) -> None:
        self._where, self._source = where, source
        self._variables = {"tools": None, "documents": None, **variables}
        self._words = {"messages", "add_generation_prompt", *re.findall(r"\w+", source)}
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _as_json
        environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
        try:
            self._template = environment.from_string(source)
        except (jinja2.TemplateError, SyntaxError, RecursionError) as error:
            raise InvalidModelError(f"the chat template of {where} is damaged: {error}") from None

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any], guard: Callable[[str], str]) -> str:
        """Every string of the caller's passes through `guard`."""
        given = _guarded({"add_generation_prompt": True, **variables, "messages": messages}, guard)
        for name, value in given.items():
            if value and name not in self._words:
                raise TypeError(f"the chat template of {self._where} never reads the variable {name!s:.80}")
        try:
            return self._template.render(self._variables | given)
        except _Refusal as refusal:
            raise TypeError(f"the model's chat template refuses this conversation: {refusal}") from None
        except jinja2.exceptions.SecurityError as error:
            raise NotSupportedError(f"the chat template of {self._where} tries something unsafe: {error}") from None
        except Exception as error:
            raise TypeError(f"the chat template of {self._where} fails on this conversation: {error!r}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return ChatTemplate, (self._where, self._source, self._variables)


def _guarded(item: Any, guard: Callable[[str], str]) -> Any:
    """As plain data, which gives a template no object of the caller's to call."""
    if isinstance(item, str):
        return guard(str.__str__(item))
    if isinstance(item, Mapping):
        return {_guarded(key, guard): _guarded(value, guard) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_guarded(value, guard) for value in item]
    if isinstance(item, int | float | None):
        return item
    raise TypeError(f"a chat template takes only text, numbers, lists and dictionaries, not {item!r:.80}")


def _as_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(reason: str) -> NoReturn:
    raise _Refusal(reason)
