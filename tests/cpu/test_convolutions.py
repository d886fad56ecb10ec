import numpy as np
import pytest
from support.templates import (
    assert_agrees,
    every_instruction_set,
    graph_of,
    has_wide_vectors,
    kernel_kinds,
    levels,
    needs_sparse_products,
    normal,
    weights,
)

from webnn import ops
from webnn.ir import Constant, DataType


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


def window(rank, stride=1, dilation=1, padding=(1, 1), groups=1):
    return {"strides": [stride] * rank, "dilations": [dilation] * rank, "padding": [padding] * rank, "groups": groups}


def convolved(x, *filter_shape, **options):
    filter = weights(*filter_shape)
    return ops.convolution(x, filter, weights(filter_shape[0]), **window(filter.rank - 2, **options))


@every_instruction_set
@pytest.mark.parametrize(
    ("shape", "filter_shape", "options", "kernel"),
    [
        ([2, 3, 17, 15], (20, 3, 7, 7), {"stride": 2, "padding": (3, 2)}, "Product"),
        ([1, 24, 9, 9], (40, 24, 1, 1), {"stride": 2, "padding": (0, 0)}, "Product"),
        ([1, 34, 8, 9], (10, 17, 3, 2), {"dilation": 2, "groups": 2}, "Product"),
        ([2, 18, 30], (33, 18, 5), {"padding": (0, 4)}, "Product"),
        ([1, 2, 4, 5, 6], (3, 2, 2, 3, 2), {}, "Product"),
        ([2, 19, 9, 11], (19, 1, 3, 3), {"groups": 19}, "Depthwise"),
        ([1, 32, 12, 13], (32, 1, 7, 7), {"groups": 32, "stride": 2, "padding": (3, 3)}, "Depthwise"),
        ([2, 19, 33, 9], (19, 1, 3, 3), {"groups": 19}, "Depthwise"),
        ([1, 51, 2, 5], (51, 1, 3, 3), {"groups": 51}, "Depthwise"),
        ([1, 6, 7, 7], (18, 1, 3, 3), {"groups": 6}, "Depthwise"),
        ([1, 18, 7, 7], (24, 3, 3, 3), {"groups": 6}, "Depthwise"),
        ([1, 21, 7, 7], (56, 3, 3, 3), {"groups": 7}, "Depthwise"),
        ([1, 21, 7, 7], (119, 3, 3, 3), {"groups": 7}, "Product"),
        ([1, 5, 23], (5, 1, 4), {"groups": 5, "dilation": 3}, "Depthwise"),
    ],
)
def test_windows(instruction_set, shape, filter_shape, options, kernel):
    graph = graph_of(lambda x: ops.relu(convolved(-x, *filter_shape, **options)), x=shape)
    if filter_shape[0] > 4 * options.get("groups", 1) and not has_wide_vectors(instruction_set):
        kernel = "Product"
    assert_agrees(graph, uses=kernel, instruction_set=instruction_set)


@every_instruction_set
@pytest.mark.parametrize(("shape", "features"), [([2, 35, 21, 18], 50), ([5, 96, 2, 6], 96)])
def test_winograd(instruction_set, shape, features):
    graph = graph_of(lambda x: convolved(x, features, shape[1], 3, 3), x=shape)
    assert_agrees(graph, tolerance=5e-6, uses="Winograd", instruction_set=instruction_set)


@every_instruction_set
def test_winograd_takes_wide_groups_and_a_heavy_epilogue(instruction_set):
    x = normal(2, 60, 14, 19)
    x[1, 25, 3, 4] = np.nan  # Its patch takes the direct method, in its group alone.
    graph = graph_of(lambda x: ops.gelu(convolved(x, 72, 20, 3, 3, groups=3)), x=list(x.shape))
    assert_agrees(graph, feeds={"x": x}, tolerance=5e-6, uses="Winograd", instruction_set=instruction_set)


@pytest.mark.full
@every_instruction_set
@pytest.mark.parametrize("seed", range(12))
def test_strips_of_any_window(instruction_set, seed):
    random = np.random.default_rng(seed)
    rank, (groups, channels, features) = seed % 3 + 1, [(19, 1, 1), (8, 2, 2), (3, 5, 4), (16, 1, 1)][seed % 4]
    taps = [*random.integers(1, 4, rank - 1).tolist(), int(random.choice([3, 7, 17] if seed % 4 != 3 else [3]))]
    options = {"stride": int(random.integers(1, 3)), "padding": (taps[-1] // 2 + 1, taps[-1]), "groups": groups}

    def layer(x):
        y = convolved(-x, groups * features, channels, *taps, **options)
        return y * ops.sigmoid(y) if seed % 5 < 2 else y

    graph = graph_of(layer, x=[2, groups * channels, *[3, "h", "w"][-rank:]])
    sizes = [{"h": h, "w": w} for h, w in [(1, 1), (4, 14), (5, 61)]]
    assert_agrees(graph, *sizes, uses="Depthwise", instruction_set=instruction_set)


@pytest.mark.parametrize("weight", [np.inf, 2.0])
def test_rows_of_padding_are_skipped_only_before_finite_weights(weight):
    filter = normal(16, 1, 5, 5)
    filter[3, 0, 0, 2] = weight
    options = window(2, padding=(2, 2), groups=16)
    assert_agrees(
        graph_of(lambda x: ops.convolution(-x, Constant(filter), **options), x=[1, 16, 6, 7]), uses="Depthwise"
    )


@pytest.mark.parametrize(
    ("channels", "taps", "width", "kernels"),
    [
        (4, 7, 20, {"Depthwise"}),
        (5, 7, 20, {"Nest", "Product"}),
        (4, 8, 21, {"Nest", "Product"}),
        (4, 7, 19, {"Nest", "Product"}),
    ],
)
def test_a_first_convolution_reads_its_image_in_place(channels, taps, width, kernels):
    graph = graph_of(
        lambda x: ops.transpose(convolved(x, 21, channels, 3, taps), permutation=[0, 2, 3, 1]),
        x=[2, channels, 5, width],
    )
    assert set(kernel_kinds(assert_agrees(graph))) == kernels


@every_instruction_set
def test_a_first_convolution_streams_into_a_depthwise_one(instruction_set):
    graph = graph_of(
        lambda x: convolved(ops.relu(convolved(x, 12, 3, 3, 3, stride=2)), 12, 1, 3, 3, groups=12), x=[2, 3, "h", "w"]
    )
    sizes = [{"h": 1, "w": 2}, {"h": 45, "w": 61}]
    executable = assert_agrees(graph, *sizes, uses="Streamed", instruction_set=instruction_set)
    assert not any("pad" in step.labels for step in executable.program.steps)


@pytest.mark.parametrize(
    ("taps", "stride", "padding", "is_tuned"),
    [(3, 2, (1, 1), True), (3, 1, (2, 2), True), (9, 5, (0, 8), True), (3, 1, (3, 1), False), (3, 3, (1, 1), False)],
)
def test_max_pools_whose_windows_overlap_and_hold_a_pixel(taps, stride, padding, is_tuned):
    options = {"window": [taps] * 2, "strides": [stride] * 2, "dilations": [1, 1], "padding": [padding] * 2}
    x = normal(2, 3, 19, 41) - 9
    x[0, 0, 3, 4], x[0, 1, 9, 40], x[1, 2, :4, :4] = np.nan, np.inf, -np.inf
    graph = graph_of(lambda x: ops.pool(x, kind="max", **options) * 2, x=list(x.shape))
    assert ("MaxPool" in kernel_kinds(assert_agrees(graph, feeds={"x": x}, tolerance=0))) == is_tuned


@pytest.mark.parametrize(("first", "is_sparse"), [(ops.relu, True), (ops.abs, False)])
@needs_sparse_products
def test_zeros_are_skipped_after_squeeze_and_excitation(first, is_sparse):
    def block(x):
        image = first(convolved(x, 64, 20, 1, 1, padding=(0, 0)))
        scale = ops.relu(ops.reduce_mean(image, axes=[2, 3], keep_dimensions=True))
        return convolved(scale * image, 128, 64, 1, 1, padding=(0, 0))

    assert ("SparseProduct" in kernel_kinds(assert_agrees(graph_of(block, x=[2, 20, 5, 6])))) == is_sparse


@every_instruction_set
@needs_sparse_products
def test_zeros_after_a_relu_are_skipped(instruction_set):
    graph = graph_of(
        lambda x: convolved(ops.clamp(x, min_value=0, max_value=1), 100, 70, 3, 3, stride=2), x=[2, 70, 9, 8]
    )
    assert_agrees(graph, uses="SparseProduct", instruction_set=instruction_set)


@every_instruction_set
@pytest.mark.parametrize("first", [{"padding": (0, 0)}, {"padding": (2, 1), "stride": 2}])
@pytest.mark.parametrize("second", [{}, {"stride": 2, "dilation": 2, "padding": (5, 4)}])
def test_a_product_streams_into_a_depthwise_convolution(instruction_set, first, second):
    def block(x):
        taps = 3 if "stride" in first else 1
        return convolved(ops.relu(convolved(x, 40, 20, taps, taps, **first)), 40, 1, 3, 3, groups=40, **second)

    sizes = [{"n": 1, "h": 1, "w": 2}, {"n": 3, "h": 45, "w": 37}, {"n": 0, "h": 3, "w": 3}]
    assert_agrees(graph_of(block, x=["n", 20, "h", "w"]), *sizes, uses="Streamed", instruction_set=instruction_set)


@pytest.mark.parametrize("reader", ["nothing", "output", "later", "epilogue"])
def test_only_a_product_without_other_readers_is_streamed(reader):
    def block(x):
        expanded = convolved(x, 32, 20, 1, 1, padding=(0, 0))
        result = convolved(expanded, 32, 1, 3, 3, groups=32)
        match reader:
            case "output":
                return [result, ops.transpose(expanded, permutation=[0, 2, 3, 1])]
            case "later":
                return [result, convolved(expanded, 32, 1, 5, 5, groups=32)]
            case "epilogue":
                return result + expanded
        return result

    executable = assert_agrees(graph_of(block, x=[1, 20, 9, 40]))
    assert ("Streamed" in kernel_kinds(executable)) == (reader == "nothing")


def test_a_network_with_named_sizes_changes_layout_only_at_its_ends():
    def network(x):
        x = ops.relu(convolved(x, 32, 3, 3, 3, stride=2))
        x = x + convolved(x, 32, 32, 3, 3)
        return convolved(convolved(x, 32, 1, 3, 3, groups=32), 8, 32, 1, 1, padding=(0, 0))

    sizes = [{"n": 1, "h": 1, "w": 1}, {"n": 2, "h": 19, "w": 30}, {"n": 0, "h": 4, "w": 4}]
    executable = assert_agrees(graph_of(network, x=["n", 3, "h", "w"]), *sizes, tolerance=5e-6)
    assert not any(step.kernel.startswith("Nest") for step in executable.program.steps[1:-1])


@pytest.mark.parametrize(("filter_shape", "groups"), [([6, 4, 3, 3], 2), ([8, 1, 3, 3], 8)])
def test_a_filter_that_arrives_at_run_time(filter_shape, groups):
    graph = graph_of(lambda x, f: ops.convolution(-x, f, **window(2, groups=groups)), x=[1, 8, 6, 7], f=filter_shape)
    assert_agrees(graph)


@every_instruction_set
@pytest.mark.parametrize(("filter_shape", "groups"), [((20, 6, 3, 3), 1), ((4, 3, 3, 3), 2), ((6, 1, 3, 3), 6)])
@pytest.mark.parametrize(("left", "right"), [(np.int8, np.int8), (np.uint8, np.uint8)])
def test_integer_convolutions_are_exact(instruction_set, filter_shape, groups, left, right):
    filter = Constant(levels(*filter_shape, dtype=right))
    zeros = Constant(levels(filter_shape[0], dtype=right)) if right is np.uint8 else None
    inputs = {"x": (np.dtype(left).name, [1, 6, 7, 8]), "zero": (np.dtype(left).name, [])}
    graph = graph_of(
        lambda x, zero: ops.convolution_integer(x, filter, zero, zeros, **window(2, groups=groups)), **inputs
    )
    assert_agrees(graph, uses="Depthwise" if groups == 6 else "Product", instruction_set=instruction_set)


@every_instruction_set
@pytest.mark.parametrize(("features", "window_shape"), [(1, (7,)), (3, (2, 9)), (2, (3, 3)), (1, (30, 3))])
def test_few_features_run_along_the_pixels(instruction_set, features, window_shape):
    shape = [2, 14, *[25] * (len(window_shape) - 1), "width"]
    graph = graph_of(lambda x: ops.relu(convolved(x, features, 14, *window_shape, padding=(3, 5))), x=shape)
    kernel = "Planar" if features == 1 or has_wide_vectors(instruction_set) else "Product"
    assert_agrees(graph, *({"width": w} for w in (1, 16, 37, 128)), uses=kernel, instruction_set=instruction_set)


@pytest.mark.parametrize(("kind", "stride"), [("max", 1), ("max", 2), ("sum", 1)])
def test_large_pools_take_one_axis_at_a_time(kind, stride):
    options = {"window": [9, 7], "strides": [stride] * 2, "dilations": [1, 2], "padding": [(10, 4), (3, 14)]}
    graph = graph_of(lambda x: ops.pool(convolved(x, 20, 3, 3, 3), kind=kind, **options), x=[1, 3, "height", "width"])
    executable = assert_agrees(graph, {"height": 12, "width": 17}, {"height": 1, "width": 2})
    assert sum("pool" in step.labels for step in executable.program.steps) == 2


@pytest.mark.parametrize(("groups", "dtype"), [(1, "float32"), (6, "float32"), (24, "float32"), (4, "float16")])
def test_group_normalization_between_convolutions(groups, dtype):
    def network(x):
        image = ops.cast(convolved(x, 24, 3, 3, 3), DataType(dtype))
        grouped = ops.reshape(image, [image.shape[0], groups, 24 // groups * image.shape[2] * image.shape[3]])
        scale, bias = (weights(groups, dtype=dtype, seed=seed) for seed in (1, 2))
        return ops.reshape(ops.instance_normalization(grouped, scale=scale, bias=bias), image.shape)

    graph = graph_of(network, x=["batch", 3, "height", "width"])
    runs = [{"batch": batch, "height": 7, "width": 4 + batch} for batch in (0, 1, 3)]
    assert_agrees(graph, *runs, tolerance=2e-6 if dtype == "float32" else 2e-3)


def test_a_float16_network_stays_channels_last():
    def network(x):
        image = ops.convolution(x, weights(16, 16, 1, 1, dtype="float16"), **window(2, padding=(0, 0)))
        normalized = ops.reshape(ops.instance_normalization(ops.reshape(image, [1, 4, 4 * 40 * 40])), image.shape)
        joined = ops.pad(ops.concat([normalized, image], 1), [0, 0, 1, 1], [0, 0, 1, 1], mode="edge")
        return ops.reduce_max(joined, axes=[2, 3])

    executable = assert_agrees(graph_of(network, x=("float16", [1, 16, 40, 40])), tolerance=2e-3)
    assert not any("transpose" in step.labels for step in executable.program.steps[2:])


@pytest.mark.parametrize(
    ("kind", "dtype", "window_shape", "steps"),
    [
        ("sum", "float32", [9, 7], 2),
        ("sum", "float16", [9, 7], 1),
        ("max", "float16", [9, 7], 2),
        ("average", "float32", [9, 7], 1),
        ("max", "float32", [3, 3], 1),
    ],
)
def test_which_pools_take_one_axis_at_a_time(kind, dtype, window_shape, steps):
    options = {"window": window_shape, "strides": [1, 1], "dilations": [1, 1], "padding": [(10, 4), (3, 8)]}
    graph = graph_of(lambda x: ops.pool(x, kind=kind, **options), x=(dtype, [2, 3, 20, 40]))
    x = normal(2, 3, 20, 40, dtype=dtype)
    x[0, 0, 3, 4], x[0, 1, 9, 9], x[1, 2, 0, 0] = np.nan, np.inf, -np.inf
    executable = assert_agrees(graph, feeds={"x": x}, tolerance=2e-6 if dtype == "float32" else 2e-3)
    assert sum("pool" in step.labels for step in executable.program.steps) == steps


@pytest.mark.parametrize(("width", "is_streamed"), [(27, False), (28, True)])
def test_narrow_lines_are_not_streamed(width, is_streamed):
    graph = graph_of(
        lambda x: convolved(convolved(x, 32, 20, 1, 1, padding=(0, 0)), 32, 1, 3, 3, groups=32), x=[1, 20, 5, width]
    )
    assert ("Streamed" in kernel_kinds(assert_agrees(graph))) == is_streamed


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("taps", "stride", "convolutions"), [(4, 2, 1), (3, 2, 4), (2, 3, 1)])
def test_a_transposed_convolution_computes_each_phase_from_its_own_taps(dtype, taps, stride, convolutions):
    filter, bias = weights(6, 10, taps, taps, dtype=dtype), weights(20, dtype=dtype)
    options = window(2, stride=stride, groups=2)
    graph = graph_of(
        lambda x: ops.transposed_convolution(x, filter, bias, output_padding=[1, 0], **options),
        x=(dtype, ["n", 6, "h", 5]),
    )
    executable = assert_agrees(
        graph, {"n": 2, "h": 4}, {"n": 0, "h": 2}, tolerance=2e-6 if dtype == "float32" else 2e-3
    )
    kernels = [step.kernel.split("_")[0] for step in executable.program.steps]
    assert len(kernels) - kernels.count("Nest") == convolutions
