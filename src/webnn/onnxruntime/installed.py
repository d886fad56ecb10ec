"""ONNX Runtime itself, where it is installed. It is imported only when something needs it."""

from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller
from typing import Any

from webnn.backends.ort_package import import_ort

_pending: dict[str, Callable[[Any], object]] = {}


def runtime() -> Any:
    """Its module, with the program's process-wide settings in force; or None."""
    try:
        ort = import_ort()
    except ImportError:
        return None
    with suppress(KeyError):
        while True:
            _, setting = _pending.popitem()
            setting(ort)
    return ort


def setting(name: str) -> Callable[..., None]:
    """A function that stands for ONNX Runtime's `name`, and calls it once ONNX Runtime is next needed."""

    def defer(*arguments: object, **keywords: object) -> None:
        _pending[name] = methodcaller(name, *arguments, **keywords)

    return defer


def member(name: str, *inner_modules: str) -> Any:
    """For a module's `__getattr__`: what only ONNX Runtime has."""
    # Tools probe every module for private names, which is no reason to import anything.
    if name.startswith("_") or not (module := runtime()):
        raise AttributeError(f"webnn.onnxruntime has no {name!r}; if ONNX Runtime has it, run: pip install onnxruntime")
    for inner in inner_modules:
        module = getattr(module, inner)
    return getattr(module, name)
