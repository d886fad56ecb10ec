"""Imports ONNX Runtime itself, with its telemetry off, even where `webnn.onnxruntime` has taken its name.

There it is imported as `_onnxruntime`. Its modules import one another by their full names, so each is given an
`__import__` that adds the underscore. Nothing changes for other modules, or for other threads.
"""

import builtins
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_NAME, _ALIAS = "onnxruntime", "_onnxruntime"


def import_ort() -> Any:
    """Raises `ImportError` if it is missing or broken."""
    switch_telemetry_off()
    ort = importlib.import_module(_NAME)
    if ort.__name__ != _NAME:
        if _AliasFinder not in sys.meta_path:
            sys.meta_path.insert(0, _AliasFinder)
        ort = importlib.import_module(_ALIAS)
    ort.disable_telemetry_events()
    return ort


def switch_telemetry_off() -> None:
    """Its library reads this as it is loaded."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def ort_folder() -> Path | None:
    """Where its package is installed, by whichever distribution."""
    folders = (Path(entry, _NAME).absolute() for entry in sys.path)
    return next((folder for folder in folders if (folder / "capi" / "onnxruntime_validation.py").is_file()), None)


def _import_by_alias(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
) -> ModuleType:
    if level == 0 and name.partition(".")[0] == _NAME:
        name = _ALIAS + name.removeprefix(_NAME)
    return builtins.__import__(name, globals, locals, fromlist, level)


class _AliasLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_by_alias}
        super().exec_module(module)


class _AliasFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == _ALIAS:
            if not (folder := ort_folder()):
                raise ModuleNotFoundError(f"No module named '{_NAME}'", name=_NAME)
            spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
        elif name.startswith(f"{_ALIAS}."):
            spec = PathFinder.find_spec(name, path)
        else:
            return None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _AliasLoader(name, spec.loader.path)
        return spec
