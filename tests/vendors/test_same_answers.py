"""Where a vendor's own kernel would answer differently from the reference."""

import numpy as np
import pytest
from support import fuzzing
from support.random_graphs import Case, random_case
from support.samples import floats
from support.single_nodes import Fed, single_node

import webnn
from webnn import backends, ops, reference
from webnn.ir import Builder, Constant, TensorType, dims
from webnn.ir.types import boolean, float32, float64, int64, uint8

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")]
runtimes = pytest.mark.parametrize("backend", ["onnxruntime", "xla"])


def compiled(backend, graph):
    return backends.create(backend, backends.Options(threads=1)).compile(graph)


def graph_of(compute, *shapes):
    with Builder() as builder:
        named = [[dims.named(size) if isinstance(size, str) else size for size in shape] for shape in shapes]
        inputs = [builder.input(f"x{place}", TensorType(float32, shape)) for place, shape in enumerate(named)]
        return builder.finish(list(compute(*inputs)))


def assert_same(backend, graph, *arrays):
    feeds = {f"x{place}": array for place, array in enumerate(arrays)}
    executable = compiled(backend, graph)
    results = executable.run(feeds)
    assert not executable.explain().moved
    for name, expected in reference.evaluate(graph, feeds).items():
        np.testing.assert_allclose(results[name], expected, rtol=1e-5, err_msg=name, strict=True)


def _scatters(x):
    rows = Constant(np.arange(64)[::-1, None].copy())
    return [ops.scatter_nd(x, rows, x, reduction=reduction) for reduction in ("max", "min")]


@runtimes
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: [f(x, axes=axes) for f in (ops.reduce_max, ops.reduce_min) for axes in ([0], [1], [0, 1])],
        lambda x: [f(x, axis) for f in (ops.arg_max, ops.arg_min) for axis in (0, 1)],
        lambda x: [y for k in (1, 3, 180) for top in (True, False) for y in ops.top_k(x, k, axis=1, largest=top)],
        lambda x: [ops.max_pool2d(ops.reshape(x, [1, 16, 4, 180]), window_dimensions=w) for w in (None, [2, 3])],
        lambda x: [ops.log_softmax(ops.cast(x, float64), 1), ops.softmax(x, 1), ops.reduce_log_sum_exp(x, axes=[1])],
        _scatters,
    ],
    ids=["reductions", "positions", "top_k", "pools", "softmax", "scatters"],
)
def test_nan_survives(backend, compute):
    x = floats(64, 180)
    x[3, 5] = x[3, 90] = x[40, 0] = x[63, 179] = np.nan
    x[3, 1] = np.inf
    assert_same(backend, graph_of(compute, x.shape), x)


@runtimes
def test_the_mean_of_nothing_is_nan(backend):
    assert_same(backend, graph_of(lambda x: [ops.reduce_mean(x, axes=[1])], [2, "n"]), floats(2, 0))


@runtimes
@pytest.mark.parametrize("channels", [0, 3])
def test_a_pool_needs_no_channels(backend, channels):
    graph = graph_of(lambda x: [ops.average_pool2d(x, window_dimensions=[2, 2])], [2, "c", 4, 4])
    assert_same(backend, graph, floats(2, channels, 4, 4) + 5)


@pytest.mark.parametrize("count", [0, 2])
def test_a_loop_that_never_runs_keeps_its_sizes(count):
    def repeat(x, trips):
        with Builder.active().region() as region:
            region.input("iteration", TensorType(int64, []))
            body = region.finish([Constant.of(True, boolean), x + x])
        return ops.loop(ops.cast(trips, int64), None, [], body=body)

    assert_same("onnxruntime", graph_of(repeat, ["n", 2], []), floats(3, 2), np.array(count, np.float32))


@runtimes
def test_attention_hides_the_scores_that_its_mask_replaces(backend):
    graph = graph_of(
        lambda q, k, v, m: [ops.attention(q, k, v, m, replaced=ops.cast(m <= -1e4, m.dtype))], *[[1, 1, 3, 4]] * 3, [3]
    )
    key = floats(1, 1, 3, 4)
    key[0, 0, 1] = np.nan
    assert_same(backend, graph, floats(1, 1, 3, 4), key, floats(1, 1, 3, 4) + 5, np.float32([0, -1e4, 0]))


@pytest.mark.parametrize("attributes", [{}, {"pads": [1, 1, 1, 1], "dilations": [2, 2], "storage_order": 1}])
def test_qnn_finds_where_each_largest_element_is(attributes):
    x = np.random.default_rng(0).permutation(72).reshape(1, 2, 6, 6).astype(np.float32) / 7 - 8
    source, feeds = single_node("MaxPool", Fed(x), outputs=2, kernel_shape=[2, 2], **attributes)
    result, expected = (webnn.load(source, webnn.create_context(name)).run(feeds) for name in ("qnn", "reference"))
    np.testing.assert_array_equal(result["y1"], expected["y1"])


@pytest.mark.parametrize("normalize", [ops.layer_normalization, ops.rms_normalization])
@pytest.mark.parametrize("axes", [[0], [1], [2], [3], [1, 2], [0, 3]])
@pytest.mark.parametrize("shape", [(2, 1, 4, 3), (3, 5, 4, 8)])
def test_qnn_normalizes_each_batch_by_itself(normalize, axes, shape):
    graph, x = graph_of(lambda x: [normalize(x, axes=axes)], shape), floats(*shape)
    x[1] *= 5
    results = compiled("qnn", graph).run({"x0": x})
    np.testing.assert_allclose(results["0"], reference.evaluate(graph, {"x0": x})["0"], atol=0.1)


@pytest.mark.parametrize("bias_scale", [0.25, 0.3, None], ids=["product", "other", "float"])
@pytest.mark.parametrize("operator", ["gemm", "matmul", "conv2d"])
def test_a_bias_between_quantized_tensors_keeps_its_value(operator, bias_scale):
    def parameters(scale, dtype, rank):
        return Constant.of(np.full([1] * rank, scale), float32), Constant.of(np.zeros([1] * rank), dtype)

    def dequantized(levels, scale):
        return ops.dequantize_linear(levels, *parameters(scale, levels.dtype, levels.rank))

    def layer(x):
        tail = [1, 1] * (operator == "conv2d")
        a = dequantized(ops.cast(ops.reshape(x, [4, 4, *tail]), uint8), 0.5)
        b = dequantized(Constant(np.eye(4, dtype=np.uint8).reshape(4, 4, *tail)), 0.5)
        levels = np.int32([1, 2, 3, 7])
        bias = dequantized(Constant(levels), bias_scale) if bias_scale else Constant.of(levels * 0.3, float32)
        if operator == "conv2d":
            y = ops.conv2d(a, b, bias=bias)
        else:
            y = a @ b + bias if operator == "matmul" else ops.gemm(a, b, c=bias)
        return [ops.quantize_linear(y, *parameters(0.05, uint8, y.rank))]

    assert_same("onnxruntime", graph_of(layer, [16]), np.arange(16, dtype=np.float32))


def _quantizes_special_values(case):
    """ONNX Runtime gives other levels for NaN, and other scales for infinities."""
    quantizers = (ops.quantize_linear, ops.dynamic_quantize_linear)
    builder = Builder()
    builder.inputs, builder.nodes = list(case.graph.inputs), list(case.graph.nodes)
    inputs = builder.finish([node["input"] for node in case.graph.nodes if node.operator in quantizers])
    return not all(np.isfinite(x).all() for feeds in case.runs for x in reference.evaluate(inputs, feeds).values())


@pytest.mark.parametrize(("backend", "seeds"), [("onnxruntime", range(260)), ("xla", range(105, 120))])
def test_random_graphs_match_the_reference(backend, seeds):
    for seed in seeds:
        drawn = random_case(seed)
        case = Case(drawn.graph, drawn.runs[:1] if backend == "xla" else drawn.runs)
        fault = fuzzing.fault(case, lambda graph, _: compiled(backend, graph).run)
        assert not fault or (backend == "onnxruntime" and _quantizes_special_values(case)), f"seed {seed}: {fault}"


def test_activations_without_selects_keep_their_tails_and_special_values():
    def compute(x):
        return ops.sigmoid(x), ops.elu(x, alpha=0.7), ops.gelu(x / 10, approximate=True)

    special = [np.nan, np.inf, -np.inf, 0, 1e-30, -1e-30, -1e-4, 3e38, -3e38, -90]
    x = np.float32([*special, *np.linspace(-60, 100, 641)])
    assert_same("onnxruntime", graph_of(compute, x.shape), x)


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("factors", [(2, 2), (4, 2), (2, 1), (3, 2)])
def test_a_linear_enlargement_reads_only_what_has_weight(coordinates, factors):
    def compute(x):
        sizes = [size * factor for size, factor in zip(x.shape[2:], factors)]
        return [ops.resize(x, axes=[2, 3], sizes=sizes, mode="linear", coordinates=coordinates)]

    x = np.abs(floats(2, 2, 5, 6)) + 1
    x[0, 0, 1, 1], x[0, 1, -2, -2], x[1, 0, 0, -1] = np.nan, np.inf, -np.inf
    for image in x, x[:, :, :1, :1], x[:0]:
        assert_same("onnxruntime", graph_of(compute, ["n", *image.shape[1:]]), image)


@pytest.mark.parametrize("options", [{"causal": True}, {"window": 1}])
@pytest.mark.parametrize("odd", [1, np.nan, np.inf, -np.inf, 3e38])
def test_attention_branches_on_whether_its_values_are_finite(options, odd):
    graph = graph_of(lambda *operands: [ops.attention(*operands, **options)], *[[1, 2, "n", 4]] * 3)
    query, key, value = (np.abs(floats(1, 2, 5, 4)) for _ in range(3))
    value[0, 0, 2, 1:3] = odd
    assert_same("onnxruntime", graph, query, key, value)
