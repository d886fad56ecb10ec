"""Sampling finds exact positions on long axes, and reads nothing that has no weight."""

import numpy as np
import pytest
from support.single_nodes import Fed, assert_matches_onnx_runtime, run_onnx_runtime, single_node

import webnn

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
both = pytest.mark.parametrize("backend", ["reference", "cpu"])


def run(backend, *arguments, **options):
    model, feeds = single_node(*arguments, **options)
    return webnn.load(model, webnn.create_context(backend=backend, threads=1)).run(feeds)["y0"]


def positions(coordinates, old, new):
    """As integer numerators, and their denominator."""
    x = np.arange(new)
    if coordinates == "align_corners":
        return x * (old - 1), new - 1
    return (x * old, new) if coordinates == "asymmetric" else ((2 * x + 1) * old - new, 2 * new)


@pytest.mark.parametrize("given", ["fixed", pytest.param("named", marks=pytest.mark.full), "fed"])
@pytest.mark.parametrize(
    "coordinates", ["asymmetric", *(pytest.param(c, marks=pytest.mark.full) for c in COORDINATES[:4])]
)
def test_long_axes(coordinates, given):
    for old, new in (22050, 44100), (44100, 16001):
        top, bottom = positions(coordinates, old, new)
        signal = np.random.default_rng(0).uniform(-1, 1, old).astype(np.float32)
        inputs = Fed(signal, given == "named"), None, None, Fed([new]) if given == "fed" else [new]
        options = {"coordinate_transformation_mode": coordinates}
        nearest = run("cpu", "Resize", *inputs, nearest_mode="floor", **options)
        np.testing.assert_array_equal(nearest, signal[np.maximum(top // bottom, 0)])
        linear = run("cpu", "Resize", *inputs, mode="linear", **options)
        np.testing.assert_allclose(linear, np.interp(top / bottom, np.arange(old), signal), atol=1e-6)


@pytest.mark.parametrize("scales", [np.float32([3]), Fed(np.float32([3]))], ids=["constant", "fed"])
def test_a_scale_on_a_long_axis(scales):
    signal = np.random.default_rng(0).uniform(-1, 1, 50000).astype(np.float32)
    result = run("cpu", "Resize", Fed(signal, 1), None, scales, mode="linear")
    np.testing.assert_allclose(result, np.interp((np.arange(150000) - 1) / 3, np.arange(50000), signal), atol=1e-6)


@both
def test_a_rounded_scale_still_lands_on_its_sample(backend):
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    result = run(backend, "Resize", Fed(np.arange(10, dtype=np.float32)), None, np.float32([0.6]), **options)
    assert result.tolist() == [0, 1, 3, 5, 6, 8]


@both
@pytest.mark.parametrize("options", [{"mode": "linear"}, {"mode": "cubic", "cubic_coeff_a": -0.6}], ids=str)
@pytest.mark.parametrize("antialias", [0, pytest.param(1, marks=pytest.mark.full)])
def test_an_output_on_a_sample_reads_only_that(backend, options, antialias):
    x = np.float32([[1, np.nan, 3, np.inf, 5, -1e30], [1, 2, 3, 4, 5, 6]])
    options = {**options, "antialias": antialias, "coordinate_transformation_mode": "asymmetric"}
    result = run(backend, "Resize", Fed(x), None, None, Fed([2, 12]), **options)
    np.testing.assert_array_equal(result[:, ::2], x)
    assert np.isfinite(result[1]).all()


@both
def test_an_axis_that_keeps_its_size_is_left_alone(backend):
    x = np.float32([[1, 2], [np.nan, np.nan], [3, 4]])
    options = {"mode": "linear", "coordinate_transformation_mode": "tf_half_pixel_for_nn", "version": 11}
    np.testing.assert_array_equal(
        run(backend, "Resize", Fed(x), np.float32([]), np.float32([]), Fed([3, 2]), **options), x
    )


@both
def test_resample2d_reads_only_what_has_weight(backend):
    builder = webnn.MLGraphBuilder(context := webnn.create_context(backend=backend))
    graph = builder.build(
        {"y": builder.resample2d(builder.input("x", [1, 1, 1, 4], "float32"), mode="linear", sizes=[1, 12])}
    )
    x = np.float32([1, np.nan, 3, np.inf]).reshape(1, 1, 1, 4)
    np.testing.assert_array_equal(context.compute(graph, {"x": x})["y"][..., 1::3], x)


@both
def test_grid_sample_reads_neither_neighbours_nor_the_border_from_outside(backend):
    image = np.float32([[np.nan, 1, np.inf], [2, 3, np.nan], [np.nan, np.nan, np.nan]])[None, None]
    grid = np.float32([[[[0, 0], [1, -1], [-5, -5], [-0.5, 0]]]])
    assert run(backend, "GridSample", Fed(image), Fed(grid), align_corners=1).ravel().tolist() == [3, np.inf, 0, 2.5]


@both
def test_roi_align_reads_only_each_regions_own_samples(backend):
    image = np.ones((1, 1, 8, 8), np.float32)
    image[..., 3:, :] = image[..., 3:] = np.nan
    regions = np.float32([[0, 0, 2, 2], [0, 0, 8, 8], [20, 20, 22, 22]])
    result = run(backend, "RoiAlign", Fed(image), Fed(regions), np.int64([0, 0, 0]))
    np.testing.assert_array_equal(result.ravel(), [1, np.nan, 0])


@both
@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize(("named", "feed"), [(0, np.asarray), (2, np.asarray), (2, Fed)])
@pytest.mark.parametrize("shape", [(3, 9), (3, 10), (4, 9)])
def test_scales_that_change_no_size_copy_the_input(backend, mode, named, feed, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    inputs = "Resize", Fed(x, named), None, feed(np.float32([1.3, 1.1]))
    (expected,) = run_onnx_runtime(*single_node(*inputs, mode=mode))
    assert np.array_equal(expected, x) == (shape == (3, 9))
    np.testing.assert_allclose(run(backend, *inputs, mode=mode), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("scales", [[1, 1.1], [0.5, 1.1]])
def test_an_old_resize_copies_only_if_no_axis_changes(scales):
    x = np.arange(36, dtype=np.float32).reshape(4, 9)
    assert_matches_onnx_runtime("Resize", Fed(x), np.float32(scales), version=10)
