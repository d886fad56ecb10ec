"""Imports the packages that only some back ends need."""

import importlib
from typing import Any

from webnn.errors import NotSupportedError


def import_optional(module: str, needed_by: str, distribution: str | None = None) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"pip install {distribution or module}"
        raise NotSupportedError(f"{needed_by} needs a package that is missing ({error}); run: {advice}") from error
