"""`IOBinding`: inputs and outputs that stay attached to a session from run to run."""

from __future__ import annotations

import copy
import ctypes
import math
from abc import ABCMeta
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from webnn.ir import Array
from webnn.onnxruntime.handover import Borrowed, HandedOver
from webnn.onnxruntime.options import RunOptions
from webnn.onnxruntime.values import OrtValue, as_dtype, as_value, check_device, check_unpacked, unwrapped

if TYPE_CHECKING:
    from webnn.onnxruntime.session import InferenceSession


class IOBinding(metaclass=ABCMeta):  # noqa: B024
    """A session that ONNX Runtime runs gets its binding, which can reach a device's memory."""

    def __new__(cls, session: InferenceSession) -> Any:
        if isinstance(session._engine, HandedOver):
            return _BorrowedBinding(session._engine.io_binding())
        return super().__new__(cls)

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Array] = {}
        self._destinations: dict[str, Array | None] = {}
        self._results: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        names = [arg.name for arg in self._session.get_inputs() + self._session.get_overridable_initializers()]
        if name not in names:
            raise RuntimeError(f'there is no input named "{name}"; the inputs are {", ".join(names)}')
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, unwrapped(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        check_device(ortvalue.device_name())
        self._destinations[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new array."""
        check_device(device_type)
        if buffer_ptr is None:
            self._destinations[name] = None
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` are needed beside `buffer_ptr`")
        else:
            self._destinations[name] = _array_at(buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(map(as_value, self._results))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return copy.deepcopy(self._results)

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""
        return

    synchronize_outputs = synchronize_inputs

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._destinations:
            raise RuntimeError("no output is bound")
        results = self._session.run(list(self._destinations), self._inputs, run_options)
        for position, (name, destination) in enumerate(self._destinations.items()):
            if destination is not None:
                bound, made = (f"{array.dtype}{list(array.shape)}" for array in (destination, results[position]))
                if bound != made:
                    raise RuntimeError(f'output "{name}" is {made}, but is bound to memory for {bound}')
                destination[...], results[position] = results[position], destination
        self._results = results


@IOBinding.register
class _BorrowedBinding(Borrowed):
    pass


def _array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> Array:
    """The caller's memory, which the caller keeps alive."""
    dtype, count = as_dtype(element_type), math.prod(shape)
    check_unpacked(dtype)
    if count and not address:
        raise RuntimeError("buffer_ptr is null")
    memory = (ctypes.c_uint8 * (count * dtype.itemsize)).from_address(address)
    return np.asarray(memory).view(dtype).reshape(shape)
