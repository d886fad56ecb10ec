"""Operators that few published files hold, against ONNX Runtime."""

import numpy as np
import pytest
from support.samples import floats, levels
from support.single_nodes import Fed, assert_matches_onnx_runtime, run_onnx_runtime, single_node

import webnn

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Affine", {"alpha": 2.5, "beta": -1.0}),
        ("Scale", {"scale": 0.3}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("ScaledTanh", {"alpha": 1.7, "beta": 0.6}),
        ("ParametricSoftplus", {"alpha": 1.7, "beta": 0.6}),
        ("Crop", {"border": [1, 2, 3, 0]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 4]}),
    ],
)
def test_withdrawn_operators(op_type, attributes):
    assert_matches_onnx_runtime(op_type, Fed(floats(2, 3, 6, 7), 1), version=8, **attributes)


def test_dynamic_slice():
    assert_matches_onnx_runtime("DynamicSlice", Fed(floats(4, 9), 2), Fed([2]), Fed([-1]), [1], version=9)


def test_operators_that_later_became_standard():
    assert_matches_onnx_runtime("com.microsoft.Trilu", Fed(floats(4, 5), 2), np.int64(1), upper=0)
    assert_matches_onnx_runtime("com.microsoft.GatherND", Fed(floats(4, 5, 2), 2), Fed([[1, 2], [3, 0]]))


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("inner", "columns"), [(64, 6), (21, 5)])
def test_bitsandbytes_weights(quant_type, inner, columns):
    weights, scales = levels("uint8", -(-inner * columns // 2)), abs(floats(-(-inner * columns // 32)))
    options = {"K": inner, "N": columns, "block_size": 32, "quant_type": quant_type}
    assert_matches_onnx_runtime("com.microsoft.MatMulBnb4", Fed(floats(2, 3, inner), 2), weights, scales, **options)


def test_quantized_embeddings():
    ids, segments = (Fed(np.int32(rows)) for rows in ([[3, 1, 4], [1, 5, 9]], [[0, 0, 1], [0, 1, 1]]))
    tables = [levels("uint8", *shape, 16, seed=seed) for seed, shape in enumerate([[10], [5], [2], [], []])]
    parameters = [*np.float32([0.01, 0.02, 0.03, 0.004, 0.005]), *np.uint8([120, 130, 100, 3, 128])]
    mask = Fed(np.int32([[1, 1, 1], [1, 1, 0]]))
    assert_matches_onnx_runtime(
        "com.microsoft.QEmbedLayerNormalization", ids, segments, *tables, mask, *parameters, outputs=2, epsilon=1e-5
    )


def test_quantized_windows_channels_last():
    image, scale, zero = Fed(levels("uint8", 2, 7, 6, 4), 3), np.float32(0.02), np.uint8(120)
    weights = levels("int8", 5, 4, 3, 3) // 2, scale, np.int8(0)
    assert_matches_onnx_runtime("com.microsoft.NhwcMaxPool", image, kernel_shape=[3, 2], strides=[2, 1], tolerance=0)
    assert_matches_onnx_runtime(
        "com.microsoft.QLinearConv", image, scale, zero, *weights, np.float32(0.2), zero, channels_last=1, tolerance=1
    )


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [[1, 3, 4, 5], [2, 1, 2, 3, 4]])
def test_affine_grid_of_any_batch(align_corners, size):
    theta = Fed(floats(size[0], len(size) - 2, len(size) - 1), 1)
    assert_matches_onnx_runtime("AffineGrid", theta, Fed(size), align_corners=align_corners)


@pytest.mark.parametrize("activation", ["none", "silu"])
def test_causal_convolution_with_state(activation):
    inputs = Fed(floats(2, 4, 5), 1), floats(4, 1, 3), floats(4), Fed(floats(2, 4, 2), 1)
    assert_matches_onnx_runtime("com.microsoft.CausalConvWithState", *inputs, outputs=2, ndim=1, activation=activation)


def test_linear_attention():
    query, key, value = (Fed(floats(2, 3, 8, seed=seed)) for seed in range(3))
    inputs = query, key, value, Fed(floats(2, 2, 4, 4)), Fed(-abs(floats(2, 3, 2))), Fed(abs(floats(2, 3, 2)) / 4)
    assert_matches_onnx_runtime("com.microsoft.LinearAttention", *inputs, outputs=2, q_num_heads=2, kv_num_heads=2)


@pytest.mark.parametrize("capacity", [4, 7])
def test_a_sliding_cache_may_pass_between_us_and_onnx_runtime(capacity):
    caches, seen = [np.zeros((1, 1, capacity, 16), np.float32)] * 2, 0
    options = {"num_heads": 2, "kv_num_heads": 1, "local_window_size": 4, "sliding_window_cache": 1, "do_rotary": 1}
    for step, count in enumerate([3, 1, 1, 9, 1, 1, 2, 1]):
        seen += count
        projections = [floats(1, count, width, seed=3 * step + part) for part, width in enumerate([32, 16, 16])]
        fed = map(Fed, [*projections, *caches, np.int32([seen - 1]), np.int32(seen)])
        angles = np.cos(floats(32, 8)), np.sin(floats(32, 8))
        model, feeds = single_node("com.microsoft.GroupQueryAttention", *fed, *angles, outputs=3, **options)
        ours, theirs = [*webnn.load(model).run(feeds).values()], run_onnx_runtime(model, feeds)
        np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
        caches = [ours, theirs][step % 2][1:]
