"""Storage that belongs to a context."""

from webnn.api.resource import Resource
from webnn.ir import Array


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
        """Whether `MLContext.read_tensor` accepts it."""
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

    def __repr__(self) -> str:
        return f"<MLTensor {self._data_type}{list(self._shape)}{', destroyed' * (self._array is None)}>"
