# ruff: noqa: F401, F403
from webnn.onnxruntime.description import ModelMetadata, NodeArg
from webnn.onnxruntime.errors import *
from webnn.onnxruntime.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from webnn.onnxruntime.providers import get_all_providers, get_available_providers, get_device
