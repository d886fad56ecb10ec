"""ONNX Runtime's Python interface, on webnn's CPU compiler.

Write `import webnn.onnxruntime as ort`, or call `install()` so that `import onnxruntime` finds this module.
"""

from webnn.onnxruntime import capi
from webnn.onnxruntime.binding import IOBinding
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
]

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this is. Libraries compare it with the oldest that they accept."""


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    from importlib.metadata import version

    return f"webnn {version('webnn')}, with the interface of ONNX Runtime {__version__}"


def _nothing_to_do(*arguments: object, **keywords: object) -> None:
    """There is no log to quieten, no telemetry, and no library to load."""


set_default_logger_severity = set_default_logger_verbosity = _nothing_to_do
disable_telemetry_events = enable_telemetry_events = preload_dlls = _nothing_to_do
