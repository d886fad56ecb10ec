"""`OrtValue`: a NumPy array in the CPU's memory. Values on other devices are ONNX Runtime's own."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from webnn.ir import Array
from webnn.ir.arrays import resolved
from webnn.onnxruntime import errors, installed

_DLPACK_CPU = 1


def check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(f'this session runs on the CPU, so it cannot use memory on the device "{device_type}"')


def as_dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From a NumPy type, or ONNX's number for one."""
    from onnx import helper

    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type) if isinstance(element_type, int) else element_type)


def is_packed(dtype: np.dtype[Any]) -> bool:
    """ONNX Runtime puts several such elements in a byte, where an array gives each its own."""
    return dtype.name in ("int2", "uint2", "int4", "uint4") or dtype.name.startswith(("float4_", "float6_"))


def check_unpacked(dtype: np.dtype[Any]) -> None:
    if is_packed(dtype):
        raise errors.NotImplemented.because(f"webnn cannot share packed {dtype.name} memory; give run() an array")


def _onnx_runtimes_class(device: str) -> Any:
    if not (ort := installed.runtime()):
        raise RuntimeError(f"a tensor on {device} needs a build of ONNX Runtime that has that device")
    return OrtValue.register(ort.OrtValue)


class OrtValue(metaclass=ABCMeta):  # noqa: B024
    """Shares its memory with the array that it is made from, and with those that it gives.

    ONNX Runtime's own values count as instances.
    """

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", *device: Any, **keywords: Any) -> Any:
        if device_type != "cpu":
            return _onnx_runtimes_class(device_type).ortvalue_from_numpy(numpy_obj, device_type, *device, **keywords)
        return cls(np.asarray(resolved(numpy_obj), order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> Any:
        if is_packed(dtype := as_dtype(onnx_element_type)) and installed.runtime():
            return _onnx_runtimes_class("cpu").ortvalue_from_numpy_with_onnx_type(data, onnx_element_type)
        check_unpacked(dtype)
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        *device: Any,
        **keywords: Any,
    ) -> Any:
        if device_type != "cpu" or keywords.get("memory_info"):
            make = _onnx_runtimes_class(device_type).ortvalue_from_shape_and_type
            return make(shape, element_type, device_type, *device, **keywords)
        return cls(np.zeros(shape, as_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> Any:
        if not hasattr(data, "__dlpack_device__") or data.__dlpack_device__()[0] != _DLPACK_CPU:
            return _onnx_runtimes_class("another device, or in a capsule,").from_dlpack(data)
        return cls.ortvalue_from_numpy(np.from_dlpack(resolved(data)))

    @cached_property
    def _twin(self) -> Any:
        """ONNX Runtime's value for this memory. It is kept, as ONNX Runtime may hold a bare pointer to it."""
        check_unpacked(self._array.dtype)
        theirs = _onnx_runtimes_class("cpu")
        if self._array.dtype.isbuiltin == 1:
            return theirs.ortvalue_from_numpy(self._array)
        bits = self._array.view(f"u{self._array.itemsize}")
        return theirs.ortvalue_from_numpy_with_onnx_type(bits, self.element_type())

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
        check_unpacked(self._array.dtype)
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    has_value, is_tensor_sequence = is_tensor, is_sparse_tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return OrtValue, (self._array,)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


@OrtValue.register
class ContainerValue:
    """A sequence, or an empty optional, that one run gave and another may be fed."""

    def __init__(self, content: list[Any] | None) -> None:
        self._content = content

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return False

    def numpy(self) -> NoReturn:
        raise RuntimeError("only an OrtValue that holds a tensor can give an array; use run() to get a list or None")

    is_tensor_sequence, is_sparse_tensor = has_value, is_tensor


def as_value(result: Array | list[Any] | None) -> Any:
    return OrtValue(result) if isinstance(result, np.ndarray) else ContainerValue(result)


def unwrapped(value: Any) -> Any:
    if isinstance(value, ContainerValue):
        return value._content
    if isinstance(value, OrtValue) and type(value) is not OrtValue and value.is_tensor():
        check_unpacked(as_dtype(value.element_type()))
    return value.numpy() if isinstance(value, OrtValue) else value
