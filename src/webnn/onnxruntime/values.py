"""`OrtValue`: here, always a NumPy array in the CPU's memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from webnn.ir import Array
from webnn.ir.arrays import resolved


def check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(f'webnn.onnxruntime keeps tensors only on the device "cpu", not on "{device_type}"')


def as_dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From a NumPy type, or ONNX's number for one."""
    from onnx import helper

    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type) if isinstance(element_type, int) else element_type)


class OrtValue:
    """Shares its memory with the array that it is made from, and with those that it gives."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        check_device(device_type)
        return cls(np.asarray(resolved(numpy_obj), order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        return cls.ortvalue_from_numpy(data.view(as_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, as_dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(resolved(data)))

    def numpy(self) -> Array:
        return self._array.view()

    def update_inplace(self, data: Array | OrtValue) -> None:
        array = np.asarray(resolved(data))
        if (array.dtype, array.size) != (self._array.dtype, self._array.size):
            given = f"{array.dtype}{list(array.shape)}"
            raise RuntimeError(f"{given} does not fit an OrtValue of {self._array.dtype}{self.shape()}")
        self._array[...] = array.reshape(self._array.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        from onnx import helper

        return helper.np_dtype_to_tensor_dtype(self._array.dtype)

    def data_type(self) -> str:
        from webnn.onnxruntime.header import type_name

        return type_name(self.element_type())

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    has_value, is_tensor_sequence = is_tensor, is_sparse_tensor

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()
