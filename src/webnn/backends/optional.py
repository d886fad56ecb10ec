"""Imports the packages that only some back ends need."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from webnn.errors import NotSupportedError


def import_optional(module: str, needed_by: str, distribution: str | None = None) -> Any:
    with needing(needed_by, distribution or module):
        return importlib.import_module(module)


@contextmanager
def needing(needed_by: str, distribution: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        advice = f"pip install {distribution}"
        raise NotSupportedError(f"{needed_by} needs a package that is missing ({error}); run: {advice}") from error
