"""Memory as kernels see it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from webnn.ir import DataType, Dim, Shape, dims


class Buffer:
    """A run of elements whose address is known at dispatch. Distinct buffers that one kernel uses never overlap."""

    __slots__ = ("dtype", "size")

    def __init__(self, dtype: DataType, size: Dim) -> None:
        self.dtype, self.size = dtype, size

    def view(self, shape: Sequence[Dim]) -> View:
        return View(self, tuple(shape), dims.strides(tuple(shape)))

    def __repr__(self) -> str:
        return f"<buffer {self.dtype}[{self.size}]>"


@dataclass(frozen=True)
class View:
    """A tensor in a buffer. Strides and offset count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Dim = 0

    def at(self, index: Sequence[Dim]) -> Dim:
        return dims.offset_of(tuple(index), self.strides, self.offset)

    @property
    def is_row_major(self) -> bool:
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, dims.strides(self.shape)))
