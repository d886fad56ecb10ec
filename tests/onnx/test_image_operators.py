"""Operators on images and boxes, against ONNX Runtime."""

import numpy as np
import pytest
from support.samples import floats
from support.single_nodes import Fed, assert_matches_onnx_runtime

pytestmark = pytest.mark.full

IMAGE = Fed(floats(2, 3, 7, 10), 4)
REGIONS = np.float32(
    [[0, 0, 9, 6], [2.3, 1.2, 4.1, 11.7], [-5, -3.5, 6.5, 2], [3, 3, 3, 3], [1, 1, 19, 13], [30, 30, 40, 44]]
)


@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize(
    "options",
    [
        *({"nearest_mode": rounding} for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "antialias": 1},
    ],
    ids=str,
)
def test_resize(coordinates, options):
    options = {"coordinate_transformation_mode": coordinates, **options}
    assert_matches_onnx_runtime("Resize", IMAGE, None, np.float32([1, 1, 2, 0.7]), **options)
    assert_matches_onnx_runtime("Resize", IMAGE, None, None, Fed(np.int64([2, 3, 4, 23])), **options)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resize_keeps_the_aspect_ratio(policy):
    options = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": "linear"}
    assert_matches_onnx_runtime("Resize", IMAGE, None, None, np.int64([13, 5]), **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_old_opsets(mode):
    assert_matches_onnx_runtime("Upsample", IMAGE, version=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    assert_matches_onnx_runtime("Upsample", IMAGE, Fed(np.float32([1, 1, 3, 1.25])), version=9, mode=mode)
    assert_matches_onnx_runtime("Resize", IMAGE, np.float32([1, 1, 0.6, 1.5]), version=10, mode=mode)
    assert_matches_onnx_runtime("Resize", IMAGE, np.float32([]), np.float32([1, 1, 2, 2]), version=11, mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(mode, padding, aligned):
    options = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    assert_matches_onnx_runtime("GridSample", IMAGE, Fed(floats(2, 5, 6, 2) * 1.5, 3), **options)
    if mode != "cubic":
        assert_matches_onnx_runtime("GridSample", Fed(floats(1, 2, 3, 4, 5)), Fed(floats(1, 2, 3, 4, 3)), **options)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("version", [10, 16])
@pytest.mark.parametrize("count", [0, 6])
def test_roi_align(mode, ratio, version, count):
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio, "mode": mode}
    inputs = IMAGE, Fed(REGIONS[:count], 1), Fed(np.arange(count) % 2, 1)
    assert_matches_onnx_runtime("RoiAlign", *inputs, version=version, **options)


def test_max_roi_pool():
    regions = np.column_stack([np.float32([0, 1] * 3), REGIONS])
    assert_matches_onnx_runtime(
        "MaxRoiPool", IMAGE, Fed(regions, 1), version=13, pooled_shape=[2, 3], spatial_scale=0.5
    )


def test_deformable_convolution():
    offsets, mask = Fed(floats(2, 24, 3, 7), 1), Fed(floats(2, 12, 3, 7), 1)
    inputs = Fed(floats(2, 4, 6, 7), 4), floats(6, 2, 3, 2), offsets, floats(6), mask
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    assert_matches_onnx_runtime("DeformConv", *inputs, **options)


def test_columns_to_image():
    inputs = Fed(floats(2, 12, 21), 3), Fed(np.int64([6, 7])), np.int64([3, 2])
    assert_matches_onnx_runtime("Col2Im", *inputs, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2])


@pytest.mark.parametrize("centered", [0, 1])
@pytest.mark.parametrize(
    "limits",
    [
        (np.int64([2**62]), np.float32([0.2])),
        (np.int64([3]), np.float32([0.1]), np.float32([0.5])),
        (np.int64([3]), np.float32([0.1]), np.float32([99])),
        (),
    ],
)
def test_non_max_suppression(centered, limits):
    boxes, scores = Fed(abs(floats(2, 40, 4)), 2), Fed(floats(2, 3, 40).round(1), 3)
    assert_matches_onnx_runtime("NonMaxSuppression", boxes, scores, *map(Fed, limits), center_point_box=centered)
