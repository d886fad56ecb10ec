"""A line on the terminal that says what is taking so long, and is erased afterwards."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

from webnn.concurrency import Task, held_lock, new_lock

SECONDS_OF_SILENCE = 1.0
_SECONDS_A_FRAME = 0.25
_USUAL_COLUMNS = 80

_terminal = new_lock()
"""Held for the one activity that is shown. Those within it, and those of other threads, are not."""
_stage = ""


@contextmanager
def shown(activity: str) -> Iterator[None]:
    """Shows `activity` if it lasts, and if standard error is a terminal. WEBNN_PROGRESS=0 turns this off."""
    stream, terminal = sys.stderr, _terminal
    with ExitStack() as stack:
        stack.callback(report, "")
        if os.environ.get("WEBNN_PROGRESS") != "0" and _is_terminal(stream) and terminal.acquire(blocking=False):
            stack.callback(terminal.release)
            stack.enter_context(_Line(stream, activity))
        yield


def report(stage: str) -> None:
    """Says how far the activity has come."""
    global _stage
    _stage = stage


def _is_terminal(stream: TextIO) -> bool:
    with suppress(AttributeError, OSError, ValueError):  # A program may close it, or put anything in its place.
        return stream.isatty()
    return False


class _Line:
    """A thread draws it, since the one that works may spend seconds in one call."""

    def __init__(self, stream: TextIO, activity: str) -> None:
        self._stream, self._activity, self._width = stream, activity, 0
        self._start, self._busy, self._process = time.monotonic(), held_lock(), os.getpid()
        self._painter: Task | None = None

    def __enter__(self) -> None:
        with suppress(RuntimeError):  # The process may start no more threads.
            self._painter = Task(self._paint)

    def __exit__(self, *exception: object) -> None:
        self._busy.release()
        if self._painter and os.getpid() == self._process:
            self._painter.wait()

    def _paint(self) -> None:
        """Nobody asks for its result, so an error in writing only ends the drawing."""
        pause = SECONDS_OF_SILENCE
        while not self._busy.acquire(timeout=pause):
            stage, pause = f", {_stage}" if _stage else "", _SECONDS_A_FRAME
            self._draw(f"webnn: {self._activity}{stage} ({time.monotonic() - self._start:.1f} s)")
        if self._width:
            self._draw("")

    def _draw(self, text: str) -> None:
        columns = 0
        with suppress(OSError):
            columns = os.get_terminal_size(self._stream.fileno()).columns
        text = text[: (columns or _USUAL_COLUMNS) - 1]  # A line that wraps cannot be erased.
        self._width = max(self._width, len(text))
        self._stream.write(f"\r{text.ljust(self._width)}\r")
        self._stream.flush()


def _free_terminal() -> None:
    """The child of a fork lacks the thread that was to release it."""
    global _terminal
    _terminal = new_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_terminal)
