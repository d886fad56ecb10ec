"""PyTorch's tensors as arrays, and back, without copies."""

from __future__ import annotations

import numpy as np
import torch

from webnn.errors import BadFeedError
from webnn.ir import Array, DataType

DATA_TYPES: dict[torch.dtype, DataType] = {getattr(torch, dtype.value): dtype for dtype in DataType if dtype.bits >= 8}
_NUMPY_TYPES = {theirs: ours.numpy for theirs, ours in DATA_TYPES.items()}
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter


class _Memory:
    """`Tensor.numpy` would count as a write, and would forbid resizing the tensor ever after."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, width = tensor, tensor.itemsize
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.const_data_ptr(), True),
            "typestr": f"<u{width}",
            "shape": tuple(tensor.shape),
            "strides": None if tensor.is_contiguous() else tuple(stride * width for stride in tensor.stride()),
        }


def as_array(tensor: torch.Tensor) -> Array:
    """A read-only view. A complex tensor gains a last axis of two, as in PyTorch's ONNX exporter."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.dtype not in _NUMPY_TYPES:
        raise BadFeedError(f"a model cannot take the data type {tensor.dtype}")
    if not tensor.numel():
        return np.empty(tensor.shape, _NUMPY_TYPES[tensor.dtype])
    return np.asarray(_Memory(tensor.resolve_neg() if tensor.is_neg() else tensor)).view(_NUMPY_TYPES[tensor.dtype])


def as_tensor(array: Array, is_complex: bool = False) -> torch.Tensor:
    if not array.flags.writeable:
        array = array.copy()
    if array.dtype.kind == "V":  # PyTorch does not know NumPy's bfloat16.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.view(f"c{2 * array.itemsize}")[..., 0] if is_complex else array)


def is_known_type(dtype: torch.dtype) -> bool:
    return dtype in DATA_TYPES or dtype in (torch.complex64, torch.complex128)


def oddity(tensor: torch.Tensor) -> str | None:
    """Why the memory of an input cannot be read as an array, if it cannot."""
    if type(tensor) not in _PLAIN_TYPES:
        return f"an input is a {type(tensor).__name__}, not a plain tensor"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return "an input comes from a transform of torch.func, such as vmap"
    if not tensor.is_cpu:
        return f'an input lies on the device "{tensor.device}", not on the CPU'
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return "an input is a sparse, nested or quantised tensor"
    return None
