"""The W3C Web Neural Network API for Python, with its own compiler."""

import importlib
from contextlib import nullcontext
from typing import TYPE_CHECKING

from webnn import concurrency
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
    "State",
    "create_context",
    "export",
    "load",
]

if TYPE_CHECKING:
    from webnn import onnx_backend as onnx_backend
    from webnn.api.activation import MLActivation
    from webnn.api.builder import MLGraphBuilder
    from webnn.api.context import ML, MLContext, MLContextLostInfo, create_context
    from webnn.api.descriptor import MLDimension, MLOperandDescriptor
    from webnn.api.exporting import export
    from webnn.api.graph import MLGraph
    from webnn.api.model import Model, load
    from webnn.api.operand import MLOperand, MLOperator
    from webnn.api.state import State
    from webnn.api.tensor import MLTensor
else:
    # Each name is imported when it is first used: a model from the cache needs neither operators nor a compiler.
    _HOMES = {
        "activation": ["MLActivation"],
        "builder": ["MLGraphBuilder"],
        "context": ["ML", "MLContext", "MLContextLostInfo", "create_context"],
        "descriptor": ["MLDimension", "MLOperandDescriptor"],
        "exporting": ["export"],
        "graph": ["MLGraph"],
        "model": ["Model", "load"],
        "operand": ["MLOperand", "MLOperator"],
        "state": ["State"],
        "tensor": ["MLTensor"],
    }
    _WARM = ("context", "descriptor", "graph", "model", "tensor")

    def __getattr__(name: str) -> object:
        if name == "onnx_backend":
            return importlib.import_module("webnn.onnx_backend")
        for home, names in _HOMES.items():
            if name in names:
                # A warm start does not wait for a compiler, whose imports the other modules share.
                with nullcontext() if home in _WARM else concurrency.COMPILING, concurrency.STARTING:
                    return globals().setdefault(name, getattr(importlib.import_module(f"webnn.api.{home}"), name))
        raise AttributeError(f"module 'webnn' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
