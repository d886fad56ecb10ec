"""Quantised operators against ONNX Runtime. A requantised result may round the other way, by one level."""

import numpy as np
import pytest
from support.samples import floats, levels
from support.single_nodes import Fed, assert_matches_onnx_runtime

pytestmark = pytest.mark.full


def operand(dtype, *shape, seed=0):
    """Levels, a scale and a zero point."""
    return Fed(levels(dtype, *shape, seed=seed), 1), np.float32(0.02 + seed / 100), levels(dtype, seed=seed + 7)


def weight(*shape, channels=()):
    # Seven bits, since ONNX Runtime's sums of two products saturate on processors without VNNI.
    return levels("int8", *shape) // 2, abs(floats(*channels)) / 100, np.zeros(channels, "int8")


def result(scale=0.05, dtype="uint8"):
    return np.float32(scale), levels(dtype, seed=3) // 2


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize(
    ("counts", "options"), [((), {}), ((3,), {"axis": 0}), ((3, 3), {"axis": -1, "block_size": 4})]
)
def test_quantize_and_dequantize(dtype, counts, options):
    parameters = abs(floats(*counts)) / 40, levels(dtype, *counts)
    assert_matches_onnx_runtime("QuantizeLinear", Fed(floats(3, 10), 2), *parameters, **options, tolerance=0)
    assert_matches_onnx_runtime("DequantizeLinear", Fed(levels(dtype, 3, 10), 2), *parameters, **options)
    if "block_size" not in options:
        assert_matches_onnx_runtime("com.microsoft.QuantizeLinear", Fed(floats(3, 10)), *parameters, **options)
        assert_matches_onnx_runtime("com.microsoft.DequantizeLinear", Fed(levels(dtype, 3, 10)), *parameters, **options)


def test_dynamic_quantization():
    assert_matches_onnx_runtime("DynamicQuantizeLinear", Fed(floats(40, 50), 2), outputs=3, tolerance=0)


@pytest.mark.parametrize("shape", [(2, 3, 8), (8,)])
@pytest.mark.parametrize("channels", [(), (5,)])
def test_matrix_products(shape, channels):
    (a, a_scale, a_zero), (b, b_scale, b_zero) = operand("uint8", *shape), weight(8, 5, channels=channels)
    assert_matches_onnx_runtime("MatMulInteger", a, b, a_zero, b_zero + 3, tolerance=0)
    assert_matches_onnx_runtime("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, *result(), tolerance=1)
    assert_matches_onnx_runtime("com.microsoft.MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, floats(5))
    assert_matches_onnx_runtime(
        "com.microsoft.DynamicQuantizeMatMul", Fed(floats(*shape)), b, b_scale, b_zero, floats(5)
    )


@pytest.mark.parametrize("requantized", [False, True])
def test_gemm(requantized):
    inputs = *operand("uint8", 8, 3), *weight(5, 8, channels=[5]), np.int32(floats(5) * 999), *result() * requantized
    options = {"transA": 1, "transB": 1, "alpha": 0.5, "tolerance": 1 if requantized else 2e-5}
    assert_matches_onnx_runtime("com.microsoft.QGemm", *inputs, **options)


@pytest.mark.parametrize(
    "window", [{"pads": [1, 0, 2, 1], "dilations": [1, 2]}, {"auto_pad": "SAME_LOWER", "strides": [2, 2]}]
)
def test_convolutions(window):
    x, w = operand("uint8", 2, 4, 6, 6), weight(6, 2, 3, 3, channels=[6])
    assert_matches_onnx_runtime("ConvInteger", x[0], w[0], x[2], np.int8(2), group=2, **window, tolerance=0)
    assert_matches_onnx_runtime(
        "QLinearConv", *x, *w, *result(), np.int32(floats(6) * 999), group=2, **window, tolerance=1
    )


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_packed_weights(bits, has_zero_points):
    table, scales = levels("uint8", 5, 3, 4 * bits), floats(5, 3)
    zero_points = levels("uint8", 5, -(-3 * bits // 8)) if has_zero_points else None
    inputs = Fed(floats(2, 3, 90), 2), table, scales.ravel(), zero_points, None, floats(5)
    assert_matches_onnx_runtime("com.microsoft.MatMulNBits", *inputs, K=90, N=5, bits=bits, block_size=32)
    inputs = table.reshape(5, -1), Fed(np.int64([[4, -5], [5, -(2**40)]]), 2), scales, zero_points
    assert_matches_onnx_runtime("com.microsoft.GatherBlockQuantized", *inputs, bits=bits, block_size=32)


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (-1, 0), (0, 0)])
def test_gather_from_nibbles(dtype, gather_axis, quantize_axis):
    blocks = (35, 3) if quantize_axis else (3, 35)
    inputs = levels(dtype, 35, 35), Fed(np.int32([34, -1, 16, 35]), 1), floats(*blocks), levels(dtype, *blocks)
    options = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    assert_matches_onnx_runtime("com.microsoft.GatherBlockQuantized", *inputs, **options)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.2}),
        ("GlobalAveragePool", {"channels_last": 0}),
        ("GlobalAveragePool", {"channels_last": 1}),
        ("AveragePool", {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "strides": [2, 1]}),
        ("AveragePool", {"kernel_shape": [2, 2], "channels_last": 1, "count_include_pad": 1, "pads": [1] * 4}),
    ],
)
def test_unary_operators(dtype, op_type, options):
    inputs = *operand(dtype, 2, 3, 4, 5), *result(0.01, dtype)
    assert_matches_onnx_runtime(f"com.microsoft.QLinear{op_type}", *inputs, **options, tolerance=1)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(opset):
    inputs = *operand("uint8", 2, 3, 4), np.float32(1 / 256), np.uint8(0)
    assert_matches_onnx_runtime("com.microsoft.QLinearSoftmax", *inputs, axis=1, opset=opset, tolerance=1)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_operators_of_two_operands(dtype):
    a, b, out = operand(dtype, 3, 4), operand(dtype, 3, 1, seed=1), result(dtype=dtype)
    assert_matches_onnx_runtime("com.microsoft.QLinearAdd", *a, *b, *out, tolerance=1)
    assert_matches_onnx_runtime("com.microsoft.QLinearMul", *a, *b, *out, tolerance=1)
    assert_matches_onnx_runtime("com.microsoft.QLinearConcat", *out, *a, *b, axis=-1, tolerance=1)
    assert_matches_onnx_runtime("com.microsoft.QLinearWhere", Fed(floats(3, 4) > 0), *a, *b, *out, tolerance=1)


@pytest.mark.parametrize("channels", [(2,), (2, 12)])
def test_lstm(channels):
    (w, *w_parameters), (r, *r_parameters) = weight(2, 5, 12, channels=channels), weight(2, 3, 12, channels=channels)
    inputs = Fed(floats(4, 2, 5), 2), w, r, floats(2, 24), None, None, None, None, *w_parameters, *r_parameters
    options = {"hidden_size": 3, "direction": "bidirectional", "outputs": 3}
    assert_matches_onnx_runtime("com.microsoft.DynamicQuantizeLSTM", *inputs, **options)
