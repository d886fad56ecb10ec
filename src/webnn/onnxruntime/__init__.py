"""ONNX Runtime's Python interface, on webnn's CPU compiler.

Write `import webnn.onnxruntime as ort`, or call `install()` so that `import onnxruntime` finds this module.
"""

import importlib
from functools import partial
from typing import Any

from webnn.onnxruntime import capi, handover, installed
from webnn.onnxruntime.binding import IOBinding
from webnn.onnxruntime.compiled import set_seed
from webnn.onnxruntime.description import ModelMetadata, NodeArg
from webnn.onnxruntime.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from webnn.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from webnn.onnxruntime.session import InferenceSession
from webnn.onnxruntime.switch import install
from webnn.onnxruntime.values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this is. Libraries compare it with the oldest that they accept."""


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    from importlib.metadata import version

    return f"webnn {version('webnn')}, with the interface of ONNX Runtime {__version__}"


def disable_telemetry_events() -> None:
    """webnn has no telemetry, and keeps ONNX Runtime's off."""


enable_telemetry_events = disable_telemetry_events
preload_dlls = installed.setting("preload_dlls")
set_default_logger_severity = installed.setting("set_default_logger_severity")
set_default_logger_verbosity = installed.setting("set_default_logger_verbosity")
set_global_thread_pool_sizes = installed.setting("set_global_thread_pool_sizes")


def __getattr__(name: str) -> Any:
    """Whatever else ONNX Runtime has, if it is installed."""
    if name in ("backend", "datasets", "quantization", "tools", "transformers"):
        try:
            return importlib.import_module(f"onnxruntime.{name}")
        except ModuleNotFoundError as error:
            raise AttributeError(f"{name} is ONNX Runtime's own, and cannot be imported: {error}") from error
    found = installed.member(name)
    takes_our_objects = name in ("ModelCompiler", "copy_tensors")
    return partial(handover.call, found) if takes_our_objects else found
