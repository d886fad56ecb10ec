"""Fourier transforms. A complex64 is a uint64 of the same bits, which the operators that only move elements accept."""

from webnn import ops
from webnn.importers import checks
from webnn.importers.fourier import transform
from webnn.importers.shaping import move_axis
from webnn.importers.tflite.node import TfliteNode, converts
from webnn.ir import Dim, Value, dims
from webnn.ir.types import float32, uint32, uint64

TAKE_COMPLEX = frozenset({
    "RFFT2D", "REAL", "IMAG", "COMPLEX_ABS",
    "CONCATENATION", "EXPAND_DIMS", "GATHER", "RESHAPE", "SHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE",
})  # fmt: skip


def _complex(real: Value, imaginary: Value) -> Value:
    low, high = (ops.cast(ops.bit_cast(part, uint32), uint64) for part in (real, imaginary))
    return low | ops.shift_left(high, high.like(32))


def _parts(number: Value) -> list[Value]:
    return [
        ops.bit_cast(ops.cast(bits, uint32), float32) for bits in (number, ops.shift_right(number, number.like(32)))
    ]


def _swapped(matrices: Value) -> Value:
    return move_axis(matrices, matrices.rank - 1, matrices.rank - 2)


def _fitted(x: Value, axis: int, length: Dim) -> Value:
    return ops.lengthen(ops.slice_axis(x, axis, 0, dims.minimum(x.shape[axis], length)), axis, length)


@converts("RFFT2D")
def real_fourier_transform(node: TfliteNode) -> Value:
    x, (height, width) = node[0], checks.counted(node.sizes(1, low=1), 2, "fft_length")
    checks.shape_of(x, 2, or_more=True)
    rows = _fitted(_fitted(x, x.rank - 2, height), x.rank - 1, width)
    real, imaginary = transform(rows, None, width, width // 2 + 1, -1)
    if height != 1:
        real, imaginary = map(_swapped, transform(_swapped(real), _swapped(imaginary), height, height, -1))
    return _complex(real, imaginary)


@converts("REAL", "IMAG", "COMPLEX_ABS")
def real_part(node: TfliteNode) -> Value:
    real, imaginary = _parts(node[0])
    if node.operation.kind == "COMPLEX_ABS":
        return ops.sqrt(real * real + imaginary * imaginary)
    return real if node.operation.kind == "REAL" else imaginary
