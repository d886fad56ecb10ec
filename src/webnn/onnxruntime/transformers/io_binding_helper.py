"""Translates the names of types that sessions give, such as "tensor(float)"."""

import importlib
from typing import Any

from onnx import TensorProto, helper


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return int(TensorProto.DataType.Value(ort_type.removeprefix("tensor(").removesuffix(")").upper()))

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return helper.tensor_dtype_to_np_dtype(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        dtype = helper.tensor_dtype_to_np_dtype(TypeHelper.ort_type_to_onnx_type(ort_type))
        return getattr(importlib.import_module("torch"), dtype.name)

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, Any]:
        args = ort_session.get_inputs() + ort_session.get_outputs()
        return {arg.name: TypeHelper.ort_type_to_numpy_type(arg.type) for arg in args}
