"""Fourier transforms, as matrix products, and the mel filter bank."""

import math

from webnn import ops
from webnn.importers import static
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import gathered, iota_along, move_axis, unsqueezed, widened
from webnn.ir import DataType, Dim, Value, dims
from webnn.ir.types import float32, float64

_LONGEST_DIRECT = 1024
"""A longer transform is split into two shorter ones, if its length has factors."""


def _roots(rows: Dim, columns: Dim, length: Dim, sign: int, dtype: DataType) -> tuple[Value, Value]:
    """The real and imaginary parts of exp(sign * 2 pi i * row * column / length)."""
    turns = ops.remainder(iota_along(0, [rows, columns]) * ops.iota(columns), static.as_scalar(length))
    angles = ops.cast(turns, float64) * (sign * 2 * math.pi) / ops.size_as(length, float64)
    return ops.cast(ops.cos(angles), dtype), ops.cast(ops.sin(angles), dtype)


def _transform(real: Value, imaginary: Value | None, length: Dim, bins: Dim, sign: int) -> tuple[Value, Value]:
    """The first `bins` terms of the transform of `length` points along the last axis."""
    *batch, _ = real.shape
    factor = _middle_factor(length) if isinstance(length, int) and length > _LONGEST_DIRECT else 1
    if factor == 1:
        cosines, sines = _roots(length, bins, length, sign, real.dtype)
        if imaginary is None:
            return real @ cosines, real @ sines
        return real @ cosines - imaginary @ sines, real @ sines + imaginary @ cosines

    def turned(part: Value) -> Value:
        return move_axis(part, part.rank - 1, part.rank - 2)

    # Cooley and Tukey: transform the columns of a table of the points, rotate, and transform its rows.
    other, table = length // factor, [*batch, factor, length // factor]
    imaginary = imaginary and turned(ops.reshape(imaginary, table))
    a, b = _transform(turned(ops.reshape(real, table)), imaginary, factor, factor, sign)
    cosines, sines = _roots(other, factor, length, sign, real.dtype)
    parts = _transform(turned(a * cosines - b * sines), turned(a * sines + b * cosines), other, other, sign)
    a, b = (ops.slice_axis(ops.reshape(turned(part), [*batch, length]), len(batch), 0, bins) for part in parts)
    return a, b


def _middle_factor(length: int) -> int:
    return next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)


def _fitted(points: Value, length: Dim) -> Value:
    """The rows of `points`, cut or filled with zeros to `length`."""
    kept = dims.minimum(points.shape[1], length)
    return ops.pad(ops.slice_axis(points, 1, 0, kept), [0, 0], [0, length - kept])


def _fourier(node: OnnxNode, signal: Value, axis: int, length: Dim, inverse: bool, one_sided: bool) -> Value:
    """`signal` has its real part, and perhaps an imaginary one, on the last axis."""
    moved = move_axis(signal, axis, signal.rank - 2)
    *batch, points, parts = moved.shape
    if dims.low(length) > dims.MAX_SIZE:
        node.refuse(f"a transform of {length} points")
    if node.fixed(parts) not in (1, 2):
        node.fail(f"the last axis has size {parts}, but must have 1 or 2")
    rows, half = [dims.product(batch), points], length // 2 + 1
    real, *imaginary = (ops.reshape(part, rows) for part in ops.split(moved, node.fixed(parts), axis=moved.rank - 1))
    if inverse and one_sided:  # each bin that has a mirror image stands for that too
        bins = ops.iota(half)
        mirrored = (bins > 0) & (bins * 2 < static.as_scalar(length))
        real, *imaginary = (_fitted(x, half) * (ops.cast(mirrored, x.dtype) + 1) for x in (real, *imaginary))
    count = half if one_sided and not inverse else length
    imaginary_part = _fitted(imaginary[0], length) if imaginary else None
    results = [*_transform(_fitted(real, length), imaginary_part, length, count, 1 if inverse else -1)]
    if inverse:
        results = [part / ops.size_as(length, part.dtype) for part in results[: 1 if one_sided else 2]]
    joined = ops.concat([ops.reshape(part, [*batch, count, 1]) for part in results], signal.rank - 1)
    return move_axis(joined, signal.rank - 2, axis)


@converts("DFT")
def dft(node: OnnxNode) -> Value:
    signal, inverse, one_sided = node[0], node.flag("inverse"), node.flag("onesided")
    default_axis = node.attribute("axis", 1) if node.opset < 20 else -2
    (axis,) = node.axes(node.ints(2) if node.has(2) else [default_axis], signal.rank)
    default_length = 2 * (signal.shape[axis] - 1) if inverse and one_sided else signal.shape[axis]
    (length,) = node.dimensions(1, 1) if node.has(1) else [default_length]
    return ops.cast(_fourier(node, widened(signal), axis, length, inverse, one_sided), signal.dtype)


@converts("STFT")
def stft(node: OnnxNode) -> Value:
    signal, window, (step,) = node[0], node.optional(2), node.dimensions(1, 1)
    signal = unsqueezed(signal, 2) if signal.rank == 2 else signal
    samples = signal.shape[1]
    (length,) = node.dimensions(3, 1) if node.has(3) else window.shape if window else [samples]
    node.require(dims.maximum(length - samples, 0), "a frame of {} is longer than the signal of {}", length, samples)
    starts = unsqueezed(ops.iota((samples - length) // step + 1), 1) * static.as_scalar(step)
    frames = gathered(signal, starts + ops.iota(length), 1)
    frames = frames * ops.reshape(window, [length, 1]) if window else frames
    return ops.cast(_fourier(node, widened(frames), 2, length, False, node.flag("onesided", True)), signal.dtype)


@converts("MelWeightMatrix")
def mel_weight_matrix(node: OnnxNode) -> Value:
    (bands,), (length,) = node.dimensions(0), node.dimensions(1)
    rate, lowest, highest = (ops.cast(static.scalar(node[index]), float64) for index in (2, 3, 4))
    low, high = ops.log1p(lowest / 700), ops.log1p(highest / 700)
    steps = ops.cast(ops.iota(bands + 2), float64) / ops.size_as(bands + 2, float64)
    edges = ops.floor(700 * ops.expm1(low + steps * (high - low)) * ops.size_as(length + 1, float64) / rate)
    left, centre, right = (ops.slice(edges, [start], [bands]) for start in range(3))
    bins = unsqueezed(ops.cast(ops.iota(length // 2 + 1), float64), 1)
    slope = ops.select(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    weights = ops.select(bins.equals(centre), bins.like(1), ops.relu(slope))
    return ops.cast(weights, node.data_type("output_datatype", float32))
