# ruff: noqa: F401, F403
from typing import Any

from webnn.onnxruntime import installed
from webnn.onnxruntime.compiled import set_seed
from webnn.onnxruntime.description import ModelMetadata, NodeArg
from webnn.onnxruntime.errors import *
from webnn.onnxruntime.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from webnn.onnxruntime.providers import get_all_providers, get_available_providers, get_device

set_default_logger_severity = installed.setting("set_default_logger_severity")
set_default_logger_verbosity = installed.setting("set_default_logger_verbosity")


def __getattr__(name: str) -> Any:
    return installed.member(name, "capi", "_pybind_state")
