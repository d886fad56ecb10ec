"""The back ends. Each is imported only when a context asks for it."""

import importlib
from typing import Literal

from webnn.backends.base import Backend, Executable, Options

__all__ = ["Backend", "BackendName", "Executable", "Options", "create"]

BackendName = Literal["cpu", "reference", "onnxruntime", "directml", "qnn", "xla", "coreml"]

# Each back end's module, and the function in it that takes `Options`.
_FACTORIES = {
    "cpu": ("cpu", "create"),
    "reference": ("reference", "create"),
    "onnxruntime": ("onnx", "create"),
    "directml": ("onnx", "create_directml"),
    "qnn": ("onnx", "create_qnn"),
    "xla": ("stablehlo", "create"),
    "coreml": ("coreml", "create"),
}


def create(name: BackendName, options: Options) -> Backend:
    module, function = _FACTORIES[name]
    backend: Backend = getattr(importlib.import_module(f"{__name__}.{module}"), function)(options)
    return backend
