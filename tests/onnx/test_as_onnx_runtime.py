"""Where the specification and ONNX Runtime disagree, files rely on what ONNX Runtime does."""

import numpy as np
import pytest
from support.onnx_text import assert_gives, load, on_both_back_ends
from support.samples import floats
from support.single_nodes import Fed, assert_matches_onnx_runtime

LEVELS = np.random.default_rng(0).integers(0, 100, (2, 3, 7, 8), np.uint8)


@on_both_back_ends
def test_a_loop_without_a_condition_still_breaks(backend):
    text = """g (int64 most) => (int64[] all) <int64 two = {2}> {
        all = Loop (most, ) <body = b (int64 i, bool go) => (bool again, int64 seen) {
            again = Less (i, two)  seen = Identity (i) }> }"""
    model = load(text.replace("(most, )", '(most, "")'), backend)
    assert_gives(model, {"most": 9}, [0, 1, 2])
    assert_gives(model, {"most": 2}, [0, 1])


@pytest.mark.parametrize("end", [2**31 - 2, 2**31 - 1, 2**31, 2**63 - 2, 2**63 - 1])
@pytest.mark.parametrize("given", [np.int64, Fed])
def test_a_backward_slice_to_the_largest_integer(end, given):
    for start, step in (-1, -1), (2, -2), (1, 1):
        assert_matches_onnx_runtime("Slice", Fed(floats(5), 1), [start], given([end]), [0], [step])


@pytest.mark.parametrize("named", [0, 4])
@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_valid_pooling_in_ceil_mode(op_type, named):
    options = {"auto_pad": "VALID", "ceil_mode": 1, "kernel_shape": [2, 3], "strides": [2, 2]}
    assert_matches_onnx_runtime(op_type, Fed(floats(1, 2, 7, 8), named), **options)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_with_strides_over_named_sizes(auto_pad):
    image, options = Fed(floats(1, 2, 6, 7), 4), {"auto_pad": auto_pad, "strides": [2, 3]}
    assert_matches_onnx_runtime("Conv", image, floats(2, 2, 3, 3), **options)
    assert_matches_onnx_runtime("MaxPool", image, kernel_shape=[3, 3], **options)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("counted", [0, 1])
def test_quantized_average_in_ceil_mode(counted, channels_last):
    levels = np.float32(0.1), np.uint8(3)
    options = {"kernel_shape": [3, 3], "strides": [3, 3], "pads": [0, 1, 0, 1], "ceil_mode": 1}
    options |= {"count_include_pad": counted, "channels_last": channels_last}
    assert_matches_onnx_runtime(
        "com.microsoft.QLinearAveragePool", Fed(LEVELS), *levels, *levels, tolerance=1, **options
    )


@pytest.mark.parametrize("shapes", [[(4,), ()], [(), (4,)], [(1, 4), (1,)], [(), (4, 1)], [(4, 1), ()]], ids=str)
def test_scales_in_either_order(shapes):
    scales = [Fed(np.abs(floats(4))[: int(np.prod(shape))].reshape(shape)) for shape in shapes]
    assert_matches_onnx_runtime(
        "com.microsoft.MatMulIntegerToFloat", Fed(LEVELS[0, 0, :4, :5]), LEVELS[1, 1, :5, :4], *scales
    )


@pytest.mark.parametrize("named", [0, 2])
@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (1, 1), (2, 5), (3, 3)])
def test_the_last_unidirectional_query_sees_every_key(queries, keys, named):
    inputs = (Fed(floats(2, length, 8), named) for length in (queries, keys, keys))
    assert_matches_onnx_runtime("com.microsoft.MultiHeadAttention", *inputs, num_heads=2, unidirectional=1)
