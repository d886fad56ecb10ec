"""Storage that belongs to a context."""

from typing import Any

import numpy as np

from webnn.api.resource import Resource
from webnn.ir import Array

_DLPACK_CPU = (1, 0)


class MLTensor(Resource):
    """The data that `MLContext.dispatch` reads or writes. A context makes one."""

    def __init__(self, array: Array, *, readable: bool = False, writable: bool = False, constant: bool = False) -> None:
        # Writing replaces the array, so whatever is reading it is never disturbed.
        self._array: Array | None = array
        self._shape, self._data_type = array.shape, array.dtype.name
        self._readable, self._writable, self._constant = readable, writable, constant

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def data_type(self) -> str:
        return self._data_type

    @property
    def readable(self) -> bool:
        """Whether `MLContext.read_tensor` and DLPack accept it."""
        return self._readable

    @property
    def writable(self) -> bool:
        """Whether `MLContext.write_tensor` accepts it."""
        return self._writable

    @property
    def constant(self) -> bool:
        """Whether it is for `MLGraphBuilder.constant`, and not for `MLContext.dispatch`."""
        return self._constant

    def destroy(self) -> None:
        """Release the data. Graphs that were built with it keep working."""
        self._array = None

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """The contents of a readable tensor as they are, in host memory. Later writes and dispatches do not show.

        They are copied unless `copy` is False, because some libraries write to memory that is marked read-only.
        """
        contents = self._array
        if contents is None:
            raise BufferError("the tensor was destroyed")
        if not self._readable:
            raise BufferError("the tensor is not readable; create it with readable=True")
        if copy is not False:
            return np.array(contents).__dlpack__(**options)
        if not isinstance(contents, np.ndarray):
            raise BufferError("the tensor is in a device's memory, so it cannot be read without a copy")
        view = contents.view()
        view.flags.writeable = False
        return view.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Always the CPU, where `__dlpack__` puts the contents."""
        return _DLPACK_CPU

    def __repr__(self) -> str:
        return f"<MLTensor {self._data_type}{list(self._shape)}{', destroyed' if self._array is None else ''}>"
