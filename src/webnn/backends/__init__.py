"""The back ends. Each is imported only when a context asks for it."""

import importlib
from typing import Any, Literal, get_args

from webnn.backends.base import Backend, Executable, Options
from webnn.backends.options import check_options
from webnn.concurrency import COMPILING, STARTING

__all__ = ["NAMES", "TABLES", "Backend", "BackendName", "Executable", "Options", "create", "lowering_table"]

BackendName = Literal["cpu", "reference", "onnxruntime", "directml", "qnn", "webgpu", "xla", "coreml"]

NAMES: tuple[BackendName, ...] = get_args(BackendName)

# Each back end's module, and the function in it that takes `Options`.
_FACTORIES = {
    "cpu": ("cpu", "create"),
    "reference": ("reference", "create"),
    "onnxruntime": ("onnx", "create"),
    "directml": ("onnx", "create_directml"),
    "qnn": ("onnx", "create_qnn"),
    "webgpu": ("onnx", "create_webgpu"),
    "xla": ("stablehlo", "create"),
    "coreml": ("coreml", "create"),
}

# The module and the name of each lowering table.
TABLES = {
    "onnxruntime": ("onnx", "ONNXRUNTIME"),
    "directml": ("onnx", "DIRECTML"),
    "qnn": ("onnx", "QNN"),
    "webgpu": ("onnx", "WEBGPU"),
    "xla": ("stablehlo", "STABLEHLO"),
    "coreml": ("coreml", "COREML"),
    "javascript": ("javascript", "JAVASCRIPT"),
}


def lowering_table(name: str) -> Any:
    """A back end's `LoweringTable`, which can be asked about a graph where the device is absent."""
    module, table = TABLES[name]
    return getattr(importlib.import_module(f"{__name__}.{module}"), table)


def create(name: BackendName, options: Options) -> Backend:
    check_options(name, options)
    module, function = _FACTORIES[name]
    with STARTING if name == "cpu" else COMPILING:
        backend: Backend = getattr(importlib.import_module(f"{__name__}.{module}"), function)(options)
    return backend
