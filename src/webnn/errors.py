"""The exceptions that the WebNN specification names, and subclasses by which code can tell their causes apart."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class InvalidStateError(RuntimeError):
    """An object was used after it was built, destroyed or lost."""


class NotSupportedError(RuntimeError):
    """The request is valid, but this engine or the chosen back end cannot carry it out."""


class OperationError(RuntimeError):
    """A model could not be read, or a computation failed."""


class InvalidModelError(OperationError):
    """A model breaks the rules of its file format."""


class BadIndexError(OperationError):
    """An index lies outside the axis that it points into."""


class BadFeedError(TypeError):
    """What a run is given does not fit the names, data types or shapes of the inputs."""


class PromptTooLongError(BadFeedError):
    """A prompt does not fit a language model's context."""


class OperatorCheckError(TypeError):
    """An operator's operands or options break one of its rules."""


class InternalError(RuntimeError):
    """A bug in this package. Its `__cause__` is the exception that revealed it."""


class FallbackWarning(UserWarning):
    """Some nodes run on the CPU, not on the chosen back end."""


def warn_caller(message: str, category: type[Warning]) -> None:
    """Points the warning at the line that called into the package, however deep the call has gone."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("webnn", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level)


@contextmanager
def within_resources(doing: str) -> Iterator[None]:
    """Says what was being done when memory or Python's stack ran out."""
    try:
        yield
    except MemoryError as error:
        raise OperationError(f"there is not enough memory for {doing}. {error}".strip()) from None
    except RecursionError as error:
        raise NotSupportedError(f"something is nested too deeply for {doing}") from error
