"""Chat with a language model: hf://owner/repo, a folder, or a .gguf or .onnx file.

Each line of standard input is one message. Ctrl-C ends an answer and keeps the conversation, /clear starts a new one,
and Ctrl-D leaves.
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from webnn.cli import options
from webnn.cli.reporting import Status, as_json, note, printable
from webnn.errors import PromptTooLongError
from webnn.generation.answer import Answer
from webnn.generation.loading import load_language_model
from webnn.generation.model import LanguageModel
from webnn.generation.origin import Weights
from webnn.generation.request import Options

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="hf://owner/repo, a folder, or a .gguf or .onnx file")
    parser.add_argument("-p", "--prompt", metavar="TEXT", help="answer this and exit")
    parser.add_argument("--system", metavar="TEXT", help="the conversation's system message")
    parser.add_argument("--weights", choices=get_args(Weights), help="quantise float weights; default: as they are")
    group = parser.add_argument_group("how it writes", "The defaults are the model's own.")
    for name, kind, meaning in (
        ("max-tokens", int, "the most tokens of an answer"),
        ("min-tokens", int, "the fewest before an end token"),
        ("temperature", float, "0 always takes the likeliest token"),
        ("top-k", int, "draw from so many tokens"),
        ("top-p", float, "draw from those that make up this share of the probability"),
        ("min-p", float, "draw from those that have this share of the likeliest one's"),
        ("repetition-penalty", float, "above 1, it makes earlier tokens less likely"),
        ("seed", int, "makes the draws repeatable"),
    ):
        group.add_argument(f"--{name}", type=options.at_least(0, kind), metavar="N", help=meaning)
    group.add_argument("--stop", action="append", metavar="TEXT", help="end an answer before this text")
    options.add_context(parser)


def execute(arguments: argparse.Namespace) -> Status:
    writer = load_language_model(arguments.model, options.context_from(arguments), arguments.weights)
    chat = _Chat(writer, arguments)
    if not writer.can_chat:
        note("The model has no chat template, so it continues each text on its own.")
    if arguments.prompt is not None:
        return Status.SUCCESS if chat.answer(arguments.prompt).finish_reason else Status.INTERRUPTED
    for line in _typed_lines() if sys.stdin.isatty() else _piped_lines():
        if line.strip() == "/clear":
            chat.clear()
        elif line.strip():
            try:
                chat.answer(line)
            except PromptTooLongError as error:
                if not sys.stdin.isatty():
                    raise
                note(f"webnn: error: {error}, or type /clear")
            except KeyboardInterrupt:  # Just before the answer began, or after it ended.
                note("")
    return Status.SUCCESS


def _piped_lines() -> Iterator[str]:
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            yield line.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError as error:
            raise TypeError(f"line {number} of standard input is not UTF-8: {error}") from None


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (it gives `input` editing and a history)
    note("Ctrl-C ends an answer, /clear starts a new conversation, and Ctrl-D leaves.")
    with suppress(EOFError):
        while True:
            try:
                if sys.stdout.isatty():
                    yield input("> ")
                else:
                    print("> ", end="", file=sys.stderr, flush=True)
                    yield input()
            except KeyboardInterrupt:  # It may have been meant for the answer that has just ended.
                note("\nCtrl-D leaves.")
    note("")


class _Chat:
    def __init__(self, writer: LanguageModel, arguments: argparse.Namespace) -> None:
        self._writer, self._system, self._as_json = writer, arguments.system, arguments.json
        self._options: Any = {name: value for name, value in vars(arguments).items() if name in Options.__annotations__}
        self.clear()

    def clear(self) -> None:
        self._messages = [] if self._system is None else [{"role": "system", "content": self._system}]

    def answer(self, text: str) -> Answer:
        asked, start = [*self._messages, {"role": "user", "content": text}], time.perf_counter()
        answer = self._writer.generate(asked, **self._options)
        with suppress(KeyboardInterrupt):
            for piece in answer:
                if not self._as_json:
                    print(_shown(piece), end="", flush=True)
        if self._writer.can_chat:
            self._messages = [*asked, {"role": "assistant", "content": answer.text}]
        print(as_json(_facts(answer, time.perf_counter() - start)) if self._as_json else "", flush=True)
        if answer.finish_reason == "context":
            note(
                f"The answer was cut short, since the model's context of {self._writer.context_length} tokens is full."
            )
        return answer


def _facts(answer: Answer, seconds: float) -> dict[str, Any]:
    return {
        "text": answer.text,
        "finish_reason": answer.finish_reason or "interrupted",
        "prompt_tokens": len(answer.prompt_tokens),
        "cached_tokens": answer.cached_tokens,
        "tokens": len(answer.tokens),
        "seconds": seconds,
    }


def _shown(text: str) -> str:
    """A model must not be able to steer a terminal, nor end the chat with a letter that the output cannot encode."""
    if sys.stdout.isatty():
        text = _CONTROL_CHARACTERS.sub(lambda match: printable(match[0]), text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)
