"""Small graphs that tempt a runtime to break the contract. Each function builds one, and gives its outputs."""

import numpy as np

from support.samples import floats, levels
from webnn import ops
from webnn.ir import Builder, Constant, DataType, TensorType
from webnn.ir.types import bfloat16, float16, float32, int8, int32, int64, uint8
from webnn.reference import evaluate

FEEDS = {}
"""The inputs of the graph that was built last."""


def fed(array):
    builder, array = Builder.active(), np.asarray(array)
    value = builder.input(f"x{len(builder.inputs)}", TensorType(DataType.of(array.dtype), array.shape))
    FEEDS[value.name] = array
    return value


def built(make):
    FEEDS.clear()
    with Builder() as builder:
        return builder.finish(make())


def assert_keeps(context, make, rtol=1e-5, atol=0.0):
    """Integers and truth values must be equal, and NaN must stand in the same places."""
    graph = built(make)
    results = context._compile(graph).run(FEEDS)
    for name, wanted in evaluate(graph, FEEDS).items():
        if DataType.of(wanted.dtype).is_float:
            given, wanted = results[name].astype(np.float64), wanted.astype(np.float64)
            np.testing.assert_allclose(given, wanted, rtol, atol, err_msg=f"output {name}", strict=True)
        else:
            np.testing.assert_array_equal(results[name], wanted, err_msg=f"output {name}", strict=True)


# An output depends only on what its definition reads.


def _spoilt(*shape):
    x = np.abs(floats(*shape)) + 1
    x.flat[0], x.flat[x.size // 3], x.flat[-2] = np.nan, np.inf, -1e30
    return fed(x)


def outliers_in_convolutions():
    x, positive = _spoilt(2, 16, 9, 9), np.abs(floats(16, 16, 3, 3)) + 1
    return [ops.conv2d(x, Constant(positive[:, : 16 // groups].copy()), groups=groups) for groups in (1, 4, 16)]


def outliers_in_transposed_convolutions():
    x, positive = _spoilt(2, 4, 5, 5), Constant(np.abs(floats(4, 2, 3, 3)) + 1)
    return [ops.conv_transpose2d(x, positive, strides=[2, 2], padding=[1, 0, 0, 1], groups=groups) for groups in (1, 2)]


def outliers_in_pools():
    x = _spoilt(2, 3, 7, 7)
    return [pool(x, window_dimensions=[3, 2], padding=[1, 1, 1, 0]) for pool in (ops.max_pool2d, ops.average_pool2d)]


def outliers_in_resizing():
    x = _spoilt(2, 2, 4, 4)
    return [ops.resize(x, axes=[2, 3], sizes=[8, 8], mode=mode) for mode in ("nearest", "linear")]


def outliers_on_an_axis_that_keeps_its_size():
    return [ops.resize(_spoilt(2, 2, 4, 4), axes=[3], sizes=[8], mode="linear")]


def outliers_under_masks():
    x, rows = _spoilt(5, 5), fed(np.int32([[2], [3]]))
    scattered = [ops.scatter_nd(x, rows, _spoilt(2, 5), reduction=kind) for kind in ("none", "add", "max")]
    return [ops.triangular(x, diagonal=1), ops.gather_nd(x, rows), ops.cumulative_sum(x, 1, exclusive=True), *scattered]


def outliers_in_activations():
    x = fed(np.float32([np.nan, np.inf, 1e30, -1e30, 2, -2]))
    slope = Constant(np.float32([0.5] * 6))
    return [ops.relu(x), ops.clamp(x, min_value=0, max_value=6), ops.prelu(x, slope), ops.elu(x), ops.softplus(x)]


def extremes_of_nan():
    x = _spoilt(8, 40)
    return [find(x, axes=[1]) for find in (ops.reduce_max, ops.reduce_min)] + [ops.arg_max(x, 0), ops.arg_min(x, 1)]


# What is exact in plain arithmetic stays exact.


def whole_quotients():
    multiples = np.arange(200, dtype=np.float32)[:, None] * np.float32([7, 41, 49, 441])
    x, divisors = fed(multiples), np.float32([7, 41, 49, 441])
    quotients = [x / Constant(divisors), x / fed(divisors), fed(multiples[:, 1]) / 41]
    return [ops.cast(quotient, int32) for quotient in quotients]


def counts_in_windows():
    ones, count = fed(np.ones((1, 1, 41, 1), np.float32)), Constant(np.ones((1, 1, 41, 1), np.float32))
    sums = ops.pool(ones, kind="sum", window=[41, 1], strides=[1, 1], dilations=[1, 1], padding=[(40, 0), (0, 0)])
    means = [ops.average_pool2d(ones), ops.reduce_mean(ones)]
    return [ops.cast(value, int32) for value in (sums, ops.conv2d(ones, count), *means)]


def roundings_that_are_spelled_out():
    x, big = fed(np.float32([0.3, 1.7, -2.6, 100.4])), 1.5 * 2**23
    return [x + big - big, x + big + -big, x * 1e37 * 1e-37, ops.log(ops.exp(x)) > 1000, x / 1e-37 / 1e37]


def integer_reciprocals():
    n = fed(np.int32([1, 2, -3, 7]))
    return [1 / n * fed(np.int32([8, 8, 9, 14]))]


def large_integers():
    n = fed(np.int32([2**24 + 1, 2**24, -(2**30) - 1, 2**31 - 1]))
    searches = [ops.arg_max(ops.slice_axis(ops.reverse(n), 0, 2, 2), 0), ops.reduce_sum(n), ops.reduce_product(n)]
    return [n + 2, ops.abs(n), ops.relu(n), n / 3, n.equals(2**24), ops.select(n > 0, n, -n), *searches]


def integer_powers():
    return [ops.pow(fed(np.int32([3, -7, 46341])), fed(np.int32([19, 11, 2])))]


def positions_on_a_long_axis():
    ramp = fed((np.arange(22050, dtype=np.float32) % 7).reshape(1, 1, 1, -1))
    options = {"axes": [3], "mode": "nearest", "coordinates": "asymmetric", "rounding": "floor"}
    return [ops.cast(ops.resize(ramp, sizes=[size], **options) + 0.5, int32) for size in (44100, 11025, 16000)]


def constant_rows():
    x = fed(np.float32([[0.1], [1000.3], [-7.7]]) * np.ones(768, np.float32))
    image = ops.reshape(x, [1, 3, 24, 32])
    return [ops.layer_normalization(x, axes=[1], epsilon=1e-12), ops.instance_normalization(image, epsilon=1e-12)]


def tails_of_activations():
    x = fed(np.float32([-80, -20, -10, -5, -1e-6, 3]))
    near = fed(np.float32([-12, -10, -5, -3, -2.25, -2, -1e-6, 0, 3]))
    return [ops.sigmoid(x), ops.softplus(x), ops.elu(x), ops.tanh(x), ops.gelu(near)]


# A tensor has one value.


def _narrow_values(dtype):
    x, y = (fed(floats(16, 8, seed=seed).astype(dtype.numpy)) for seed in range(2))
    z = x * y
    wide = ops.cast(z, float32)
    rounded = ops.cast(ops.cast(fed(floats(16)), dtype), float32)
    return [wide, rounded, (z + x - x).equals(z), ops.floor(z * 100)]


def float16_values():
    return _narrow_values(float16)


def bfloat16_values():
    return _narrow_values(bfloat16)


def float16_thresholds():
    logits = fed(floats(32, 4).astype(np.float16)) @ Constant(floats(4, 6, seed=1).astype(np.float16))
    return [logits >= ops.top_k(logits, 1)[0]]


def float16_overflow():
    x = fed(np.float16([2, 250, 300, -1000]))
    square = x * x
    return [ops.select(ops.abs(square).equals(np.inf), x.like(60000), square), ops.is_infinite(square * 0.25)]


def float32_products():
    a, b = fed(floats(64)), fed(floats(64, seed=1))
    rounded = fed(floats(64) * floats(64, seed=1))
    return [(a * b - rounded).equals(0)]


# What ONNX Runtime's optimiser would change.


def _linear(operator, value, scale, dtype=None):
    shape = [1] * value.rank
    zero_point = Constant.of(np.zeros(shape), dtype or value.dtype)
    return operator(value, Constant.of(np.full(shape, scale), float32), zero_point)


def dequantized(value, scale=0.5):
    return _linear(ops.dequantize_linear, value, scale)


def quantized(value, scale=0.5, dtype=uint8):
    return _linear(ops.quantize_linear, value, scale, dtype)


def _weights(dtype, blocks):
    """Each has its own constants, since ONNX Runtime does not fuse weights that are shared."""
    seed = len(FEEDS)
    scales, zeros = (
        Constant(np.abs(floats(*blocks, seed=seed))),
        Constant((levels("uint8", *blocks, seed=seed) % 2).astype(DataType(dtype).numpy)),
    )
    return ops.dequantize_linear(Constant(levels(dtype, 128, 32, seed=seed)), scales, zeros)


def quantized_weights():
    formats = [("uint4", (4, 32)), ("uint8", (4, 32)), ("uint8", (1, 32)), ("uint8", (1, 1))]
    return [
        product(fed(np.abs(floats(3, 128))), _weights(*each)) for each in formats for product in (ops.matmul, ops.gemm)
    ]


def quantized_factors():
    def left():
        return dequantized(fed(levels("uint8", 3, 128) // 3))

    signed = dequantized(Constant(levels("int8", 128, 32)))
    integers = ops.matmul_integer(fed(levels("uint8", 3, 128)), Constant(levels("int8", 128, 32)))
    return [left() @ _weights("uint4", (4, 32)), left() @ _weights("uint8", (1, 32)), left() @ signed, integers]


def float_weights_between_quantized_tensors():
    image, filter = dequantized(fed(levels("uint8", 1, 4, 3, 3) // 32)), np.float32([1, 0.003, 0.002, 0.001])
    return [quantized(ops.conv2d(image, Constant(filter.reshape(1, 4, 1, 1))), 0.0171)]


def float_biases_between_quantized_tensors():
    def factors():
        return dequantized(fed(levels("uint8", 4, 4) // 16)), dequantized(Constant(np.eye(4, dtype=np.uint8)))

    bias = Constant(np.float32([0.3, 0.6, 0.9, 2.1]))
    return [quantized(ops.gemm(*factors(), c=bias), 0.05), quantized(ops.matmul(*factors()) + bias, 0.05)]


def quantized_twice():
    coarse = dequantized(quantized(fed(np.abs(floats(40)) * 9), 1), 1)
    return [dequantized(quantized(coarse, 0.125), 0.125)]


def signed_levels_that_move():
    moved = ops.transpose(dequantized(quantized(fed(floats(3, 4) * 9), dtype=int8)))
    return [ops.exp(moved), dequantized(quantized(ops.reshape(ops.abs(fed(floats(3, 4))), [12]), dtype=int8))]


def long_quantized_sums():
    a, b = (dequantized(fed(np.full(shape, 250, np.uint8)), 2**-8) for shape in [(1, 40960), (40960, 1)])
    return [ops.cast(a @ b / 100, int64)]


def zeros_ahead_of_a_pool():
    padded = ops.pad(fed(-np.abs(floats(1, 2, 4, 4))), [0, 0, 1, 1], [0, 0, 1, 1])
    again = ops.pad(fed(np.abs(floats(1, 2, 4, 4))), [0, 0, 1, 1], [0, 0, 1, 1])
    overhanging = {"window_dimensions": [2, 2], "padding": [1, 0, 0, 0]}
    return [ops.max_pool2d(padded, window_dimensions=[2, 2]), ops.average_pool2d(again, **overhanging)]
