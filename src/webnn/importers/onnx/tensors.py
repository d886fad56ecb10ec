"""Reads a model's tensors, without copying those that lie in a file."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers.files import UnavailableError
from webnn.importers.onnx.encodings import ENCODINGS
from webnn.importers.onnx.protos import SparseTensorProto, TensorProto
from webnn.ir import Array, DataType
from webnn.ir.types import unpack_bits

OWN_FILE = ""
"""The location of external data that lies in the model's own file."""

MAX_SPARSE_BYTES = 1 << 30

_RENAMED = {"FLOAT": "float32", "DOUBLE": "float64"}
_DATA_TYPES: dict[int, DataType] = {
    code: DataType(ours)
    for name, code in TensorProto.DataType.items()
    if (ours := _RENAMED.get(name, name.lower())) in set(DataType)
}
_LISTS: dict[DataType, tuple[str, type[np.generic]]] = {
    DataType.float32: ("float_data", np.float32),
    DataType.float64: ("double_data", np.float64),
    DataType.int64: ("int64_data", np.int64),
    DataType.uint32: ("uint64_data", np.uint64),
    DataType.uint64: ("uint64_data", np.uint64),
}


def code_of(dtype: DataType) -> int:
    return next(code for code, ours in _DATA_TYPES.items() if ours is dtype)


def data_type_of(code: int) -> DataType:
    if code in _DATA_TYPES:
        return _DATA_TYPES[code]
    if code in ENCODINGS:
        raise NotSupportedError(f"the data type {ENCODINGS[code]} is not supported here")
    if code not in TensorProto.DataType.values() or code == TensorProto.UNDEFINED:
        raise InvalidModelError(f"{code} is not an ONNX data type")
    raise NotSupportedError(f"the data type {TensorProto.DataType.Name(code).lower()} is not supported")


@contextmanager
def _blaming(tensor: TensorProto) -> Iterator[None]:
    """For library calls that take a tensor's fields as they stand, and check them."""
    try:
        yield
    except (IndexError, TypeError, ValueError) as error:
        raise InvalidModelError(f'the tensor "{tensor.name}" is malformed: {error}') from error


def _listed_bytes(tensor: TensorProto, dtype: DataType) -> Array:
    """What `raw_data` would hold. The lists have the bits of a 16-bit float as an integer."""
    field, listed = _LISTS.get(dtype, ("int32_data", np.int32))
    numbers: Array = np.array(getattr(tensor, field), listed)
    if numbers.itemsize != dtype.itemsize:
        numbers = numbers.astype(f"u{dtype.itemsize}")
    return numbers.view(np.uint8)


class TensorReader:
    """`content` is the model's own file, and `beside` gives the bytes of the file that an external location names."""

    def __init__(self, content: Array, beside: Callable[[str], Array], locations: Iterable[str] = ()) -> None:
        """The files at `locations` are taken at once, since they may be gone when a later variant reads them."""
        self._files, self._beside = {OWN_FILE: content}, beside
        for location in locations:
            with suppress(UnavailableError):  # It is raised again if a node reads from that file.
                self._files[location] = beside(location)

    def read(self, tensor: TensorProto | SparseTensorProto) -> Array:
        if min(tensor.dims, default=0) < 0:
            raise InvalidModelError(f"a tensor has the shape {list(tensor.dims)}")
        if isinstance(tensor, SparseTensorProto):
            return self._densified(tensor)
        dtype = ENCODINGS.get(tensor.data_type) or data_type_of(tensor.data_type)
        count = math.prod(tensor.dims)
        length = (count * dtype.bits + 7) // 8
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external(tensor, length)
        elif tensor.HasField("raw_data"):
            data = np.frombuffer(tensor.raw_data, np.uint8)
        elif dtype.bits in (2, 4):
            data = np.array(tensor.int32_data).astype(np.uint8)
        elif isinstance(dtype, DataType):
            data = _listed_bytes(tensor, dtype)
        else:
            import onnx

            with _blaming(tensor):
                return onnx.numpy_helper.to_array(tensor)
        if data.size != length:
            raise InvalidModelError(
                f'the tensor "{tensor.name}" has {data.size} bytes, but {dtype}{list(tensor.dims)} takes {length}'
            )
        if dtype.bits < 8:
            data = unpack_bits(data, dtype.bits)[:count]
        elif dtype is DataType.boolean:
            data = data != 0
        with _blaming(tensor):
            return data.view(dtype.numpy).reshape(tensor.dims)

    def _external(self, tensor: TensorProto, length: int) -> Array:
        place = {entry.key: entry.value for entry in tensor.external_data}
        if "location" not in place:
            raise InvalidModelError(f'the tensor "{tensor.name}" has external data but names no file')
        if (location := place["location"]) not in self._files:
            self._files[location] = self._beside(location)
        with _blaming(tensor):
            start = int(place.get("offset", 0))
            end = start + (int(place.get("length", 0)) or length)
        if not 0 <= start <= end <= self._files[location].size:
            raise InvalidModelError(
                f'the tensor "{tensor.name}" takes bytes {start} to {end} of {location or "the model"}, which has only '
                f"{self._files[location].size}"
            )
        return self._files[location][start:end]

    def _densified(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        if math.prod(tensor.dims) * values.itemsize > MAX_SPARSE_BYTES:
            raise NotSupportedError(f"a sparse tensor of shape {list(tensor.dims)} is over the limit of 1 GiB")
        with _blaming(tensor.values):
            dense = np.zeros(tensor.dims, values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense
