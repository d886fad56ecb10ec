"""Fourier transforms and the mel filter bank."""

from webnn import ops
from webnn.importers import checks, static
from webnn.importers.fourier import transform
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import gathered, move_axis, unsqueezed, widened
from webnn.ir import Dim, Value, dims
from webnn.ir.types import float32, float64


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
    results = [*transform(_fitted(real, length), imaginary_part, length, count, 1 if inverse else -1)]
    if inverse:
        results = [part / ops.size_as(length, part.dtype) for part in results[: 1 if one_sided else 2]]
    joined = ops.concat([ops.reshape(part, [*batch, count, 1]) for part in results], signal.rank - 1)
    return move_axis(joined, signal.rank - 2, axis)


@converts("DFT")
def dft(node: OnnxNode) -> Value:
    signal, inverse, one_sided = node[0], node.flag("inverse"), node.flag("onesided")
    default_axis = node.attribute("axis", 1) if node.opset < 20 else -2
    (axis,) = node.axes(checks.counted(node.ints(2), 1, "the axis") if node.has(2) else [default_axis], signal.rank)
    default_length = 2 * (signal.shape[axis] - 1) if inverse and one_sided else signal.shape[axis]
    length = node.dimension(1, 1) if node.has(1) else default_length
    return ops.cast(_fourier(node, widened(signal), axis, length, inverse, one_sided), signal.dtype)


@converts("STFT")
def stft(node: OnnxNode) -> Value:
    signal, window, step = node[0], node.optional(2), node.dimension(1, 1)
    signal = unsqueezed(signal, 2) if signal.rank == 2 else signal
    samples = signal.shape[1]
    length = node.dimension(3, 1) if node.has(3) else window.type.size if window else samples
    node.require(dims.maximum(length - samples, 0), "a frame of {} is longer than the signal of {}", length, samples)
    starts = unsqueezed(ops.iota((samples - length) // step + 1), 1) * static.as_scalar(step)
    frames = gathered(signal, starts + ops.iota(length), 1)
    frames = frames * ops.reshape(window, [length, 1]) if window else frames
    return ops.cast(_fourier(node, widened(frames), 2, length, False, node.flag("onesided", True)), signal.dtype)


@converts("MelWeightMatrix")
def mel_weight_matrix(node: OnnxNode) -> Value:
    bands, length = node.dimension(0), node.dimension(1)
    rate, lowest, highest = (ops.cast(static.scalar(node[index]), float64) for index in (2, 3, 4))
    low, high = ops.log1p(lowest / 700), ops.log1p(highest / 700)
    steps = ops.cast(ops.iota(bands + 2), float64) / ops.size_as(bands + 2, float64)
    edges = ops.floor(700 * ops.expm1(low + steps * (high - low)) * ops.size_as(length + 1, float64) / rate)
    left, centre, right = (ops.slice(edges, [start], [bands]) for start in range(3))
    bins = unsqueezed(ops.cast(ops.iota(length // 2 + 1), float64), 1)
    slope = ops.select(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    weights = ops.select(bins.equals(centre), bins.like(1), ops.relu(slope))
    return ops.cast(weights, node.data_type("output_datatype", float32))
