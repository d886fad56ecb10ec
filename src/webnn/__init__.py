"""The W3C Web Neural Network API for Python, with its own compiler."""

import importlib
from contextlib import nullcontext
from typing import TYPE_CHECKING

from webnn import concurrency
from webnn.errors import FallbackWarning, InvalidStateError, NotSupportedError, OperationError, PromptTooLongError

__all__ = [
    "ML",
    "Answer",
    "FallbackWarning",
    "InvalidStateError",
    "LanguageModel",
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
    "PromptTooLongError",
    "State",
    "compile",
    "create_context",
    "export",
    "load",
    "load_language_model",
    "quantize",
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
    from webnn.generation.answer import Answer
    from webnn.generation.loading import load_language_model
    from webnn.generation.model import LanguageModel
    from webnn.quantization.api import quantize
    from webnn.tools.compiling import compile
else:
    # Each name is imported when it is first used: a model from the cache needs neither operators nor a compiler.
    _HOMES = {
        "api.activation": ["MLActivation"],
        "api.builder": ["MLGraphBuilder"],
        "api.context": ["ML", "MLContext", "MLContextLostInfo", "create_context"],
        "api.descriptor": ["MLDimension", "MLOperandDescriptor"],
        "api.exporting": ["export"],
        "api.graph": ["MLGraph"],
        "api.model": ["Model", "load"],
        "api.operand": ["MLOperand", "MLOperator"],
        "api.state": ["State"],
        "api.tensor": ["MLTensor"],
        "generation.answer": ["Answer"],
        "generation.loading": ["load_language_model"],
        "generation.model": ["LanguageModel"],
        "quantization.api": ["quantize"],
        "tools.compiling": ["compile"],
    }
    _WARM = ("api.context", "api.descriptor", "api.graph", "api.model", "api.tensor", "generation")

    def __getattr__(name: str) -> object:
        if name == "onnx_backend":
            return importlib.import_module("webnn.onnx_backend")
        for home, names in _HOMES.items():
            if name in names:
                # A warm start does not wait for a compiler, whose imports the other modules share.
                with nullcontext() if home.startswith(_WARM) else concurrency.COMPILING, concurrency.STARTING:
                    return globals().setdefault(name, getattr(importlib.import_module(f"webnn.{home}"), name))
        raise AttributeError(f"module 'webnn' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
