"""The exceptions that the WebNN specification names, besides `TypeError`."""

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
