"""ONNX's messages, without the rest of the `onnx` package.

Importing that takes longer than compiling a small model, because it imports `ml_dtypes`. So this runs only the module
that protobuf has generated. Protobuf keeps one class for each message, so these are the very classes that `onnx` has.
"""

import sys
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

__all__ = [
    "AttributeProto", "FunctionProto", "GraphProto", "ModelProto", "NodeProto", "OperatorSetIdProto",
    "SparseTensorProto", "StringStringEntryProto", "TensorProto", "TensorShapeProto", "TypeProto", "ValueInfoProto",
]  # fmt: skip


def _generated_module() -> Any:
    if not (package := find_spec("onnx")):
        raise ModuleNotFoundError("No module named 'onnx'", name="onnx")
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    specs = (finder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations) for finder in finders)
    spec: Any = next(filter(None, specs))
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        OperatorSetIdProto,
        SparseTensorProto,
        StringStringEntryProto,
        TensorProto,
        TensorShapeProto,
        TypeProto,
        ValueInfoProto,
    )  # fmt: skip
else:
    _generated = _generated_module()
    globals().update({name: getattr(_generated, name) for name in __all__})
