"""The W3C Web Neural Network API for Python, with its own compiler."""

import importlib
from typing import TYPE_CHECKING

from webnn.api.activation import MLActivation
from webnn.api.builder import MLGraphBuilder
from webnn.api.context import ML, MLContext, MLContextLostInfo, create_context
from webnn.api.descriptor import MLDimension, MLOperandDescriptor
from webnn.api.exporting import export
from webnn.api.graph import MLGraph
from webnn.api.model import Model, load
from webnn.api.operand import MLOperand, MLOperator
from webnn.api.tensor import MLTensor
from webnn.errors import FallbackWarning, InvalidStateError, NotSupportedError, OperationError

__all__ = [
    "ML",
    "FallbackWarning",
    "InvalidStateError",
    "MLActivation",
    "MLContext",
    "MLContextLostInfo",
    "MLDimension",
    "MLGraph",
    "MLGraphBuilder",
    "MLOperand",
    "MLOperandDescriptor",
    "MLOperator",
    "MLTensor",
    "Model",
    "NotSupportedError",
    "OperationError",
    "create_context",
    "export",
    "load",
]

if TYPE_CHECKING:
    from webnn import onnx_backend as onnx_backend
else:

    def __getattr__(name: str) -> object:
        # Importing onnx is slow, so this module waits until it is used.
        if name == "onnx_backend":
            return importlib.import_module("webnn.onnx_backend")
        raise AttributeError(f"module 'webnn' has no attribute {name!r}")
