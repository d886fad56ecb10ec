"""Tensors that stay on a provider's device between runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from webnn.concurrency import new_lock
from webnn.errors import OperationError
from webnn.ir import Array

_DEVICE_LOCK = new_lock()
"""All sessions of a process share one device and its queue of commands."""


class DeviceArray:
    """It never changes. NumPy copies it to the host."""

    def __init__(self, value: Any, owner: object = None) -> None:
        self.value, self._owner = value, owner  # A session's results must not outlive its allocator.
        self.shape: tuple[int, ...] = tuple(value.shape())
        self.dtype = helper.tensor_dtype_to_np_dtype(value.element_type())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with _DEVICE_LOCK:
            return np.array(self.value.numpy(), dtype)

    def item(self) -> Any:
        return np.asarray(self).item()

    def __int__(self) -> int:
        return int(self.item())

    def copy(self) -> DeviceArray:
        return self

    def setflags(self, write: bool) -> None:
        """It is read-only already."""

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()


class OrtMemory:
    def __init__(self, ort: Any, memory_info: Any, device_name: str) -> None:
        self._ort, self._memory_info, self._device_name, self.lock = ort, memory_info, device_name, _DEVICE_LOCK

    def to_device(self, array: Array) -> Array | DeviceArray:
        """Empty arrays, and those of types that ONNX Runtime does not exchange, stay on the host."""
        if not array.size or array.dtype.kind not in "biuf":
            return array
        values = self._ort.OrtValue
        with self.lock:
            placed = values.ortvalue_from_shape_and_type(array.shape, array.dtype, memory_info=self._memory_info)
            self._ort.copy_tensors([values.ortvalue_from_numpy(np.require(array, requirements="C"))], [placed])
        return DeviceArray(placed)

    def holds(self, array: object) -> bool:
        return isinstance(array, DeviceArray)

    def run(self, session: Any, outputs: Sequence[str], feeds: Mapping[str, Any], options: Any = None) -> list[Any]:
        """Like `session.run`, but it also takes arrays on the device, and leaves its results there."""
        binding = session.io_binding()
        on_host = {
            name: np.require(array, requirements="C")
            for name, array in feeds.items()
            if not isinstance(array, DeviceArray)
        }
        try:
            for name, array in feeds.items():
                if name in on_host:
                    binding.bind_cpu_input(name, on_host[name])
                else:
                    binding.bind_ortvalue_input(name, array.value)
            for name in outputs:
                binding.bind_output(name, self._device_name)
            session.run_with_iobinding(binding, options)
        except RuntimeError as error:
            raise OperationError(f"{self._device_name} failed: {error}") from None
        return [DeviceArray(value, session) for value in binding.get_outputs()]
