import numpy as np
import onnx
import pytest
from support.rewriting import operator_names, optimized, tensor, trace, weights
from support.samples import floats, levels
from support.templates import assert_agrees, compiled, graph_of

from webnn import ops
from webnn.importers import read_model
from webnn.ir import Constant, DataType
from webnn.ir.operator import MAX_RANK
from webnn.ir.types import float16, float32, int32
from webnn.passes import optimize
from webnn.reference import evaluate

WINDOW = {"strides": [1, 1], "dilations": [1, 1], "padding": [(1, 1), (1, 1)]}


def parameters(x, scale=0.03):
    return Constant(np.full([1] * x.rank, scale, "float32")), Constant(np.full([1] * x.rank, 117, "uint8"))


def through_levels(x, scale=0.03):
    return ops.dequantize_linear(ops.quantize_linear(x, *parameters(x, scale)), *parameters(x, scale))


def stored(dtype, shape, counts, block_sizes=None):
    scale = abs(floats(*counts)) / 100
    operands = map(Constant, (levels(dtype, *shape), scale, levels(dtype, *counts, seed=1)))
    return ops.dequantize_linear(*operands, block_sizes=block_sizes)


@pytest.mark.parametrize(
    ("product", "shape", "wanted"),
    [
        (lambda x: x @ stored("int8", (6, 5), (1, 5)), (2, 3, 6), "matmul_integer"),
        (lambda x: x @ ops.transpose(x), (3, 6), "matmul_integer"),
        (
            lambda x: ops.gemm(x, stored("int8", (5, 6), (5, 1)), c=weights(5), b_transpose=True, alpha=2),
            (3, 6),
            "matmul_integer",
        ),
        (
            lambda x: ops.convolution(
                x, stored("int8", (4, 2, 3, 3), (4, 1, 1, 1)), stored("int8", [4], [4]), **WINDOW
            ),
            (1, 2, 5, 5),
            "convolution_integer",
        ),
        (
            lambda x: ops.conv2d(
                x, stored("uint8", (3, 3, 2, 4), (1, 1, 1, 4)), input_layout="nhwc", filter_layout="hwio"
            ),
            (1, 5, 5, 2),
            "convolution_integer",
        ),
    ],
)
def test_products_of_levels_are_computed_in_integers(product, shape, wanted):
    names = operator_names(optimized(lambda x: product(through_levels(x)), tensor(*shape)))
    assert wanted in names and "dequantize_linear" not in names


def test_a_scale_that_varies_along_the_sum_keeps_the_product_in_floats():
    graph = optimized(lambda x: through_levels(x) @ stored("int8", (6, 5), (6, 1)), tensor(3, 6))
    assert "matmul" in operator_names(graph)


@pytest.mark.parametrize(
    "move",
    [
        lambda x: ops.reshape(ops.transpose(x), [32]),
        lambda x: ops.concat([x, ops.reverse(x)], 1),
        lambda x: ops.pool(x, kind="max", window=[3, 3], **WINDOW),
        lambda x: ops.resize(x, axes=[2], sizes=[7]),
    ],
)
def test_requantization_cancels_around_movement(move):
    names = operator_names(optimized(lambda x: through_levels(move(through_levels(x))), tensor(1, 2, 4, 4)))
    assert names.count("quantize_linear") == names.count("dequantize_linear") == 1


def test_requantization_to_other_levels_stays():
    names = operator_names(optimized(lambda x: through_levels(through_levels(x), 0.07), tensor(9)))
    assert names.count("quantize_linear") == 2


def test_a_window_of_padding_alone_still_gives_zero():
    graph = optimized(lambda x: ops.pool(through_levels(x), kind="max", window=[1, 1], **WINDOW), tensor(1, 1, 2, 2))
    assert operator_names(graph)[-1] == "pool"


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize(
    ("rows", "counts", "block_sizes"),
    [(40, (1, 1), None), (256, (1, 6), None), (96, (2, 3), None), (70, (3, 6), (32, 1))],
)
def test_weights_alone_are_packed(dtype, rows, counts, block_sizes):
    graph = optimized(lambda x: x @ stored(dtype, (rows, 6), counts, block_sizes), tensor(2, rows), tolerance=1e-4)
    (node,) = graph.nodes
    assert node.operator is ops.matmul_n_bits and node["accuracy_level"] == 0


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("counts", "block_sizes"), [((1, 1), None), ((12, 1), None), ((3, 2), None), ((12, 2), (1, 5)), ((1, 8), (16, 1))]
)
def test_a_lookup_dequantizes_only_its_rows(axis, counts, block_sizes):
    def lookup(x):
        return ops.gather(stored("int4", (12, 8), counts, block_sizes), ops.cast(x * 6, int32), axis=axis)

    graph = optimized(lookup, tensor(2, "n"), sizes=[{"n": 9}, {"n": 0}])
    assert operator_names(graph).index("dequantize_linear") == len(operator_names(graph)) - 1


def test_large_weights_without_a_zero_point_are_packed():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]> g (float[N, 1024] x) => (float[N, 1024] y) {
            weights = DequantizeLinear <axis = 0, block_size = 16> (levels, scales)
            y = MatMul(x, weights)
        }""")
    tensors = {"levels": levels("int8", 1024, 1024), "scales": floats(64, 1024)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in tensors.items())
    assert operator_names(optimize(read_model(model).graph)) == ["matmul_n_bits"]


def real(levels, scale=0.5, zero_point=0):
    ones = [1] * levels.rank
    zero_points = Constant(np.full(ones, zero_point, levels.dtype.numpy))
    return ops.dequantize_linear(levels, Constant(np.full(ones, scale, "float32")), zero_points)


def assert_long_sums_are_right(graph, feeds, terms):
    for results in evaluate(optimize(graph), feeds), compiled(graph).run(feeds):
        np.testing.assert_allclose(results["0"], terms * -(255**2) / 4, rtol=1e-5)


@pytest.mark.parametrize(("terms", "in_integers"), [(33025, True), (33026, False)])
def test_a_product_stays_in_floats_from_the_first_length_that_overflows(terms, in_integers):
    graph = graph_of(lambda a, b: real(a) @ real(b, zero_point=255), a=("uint8", [2, terms]), b=("uint8", [terms, 2]))
    assert ("matmul_integer" in operator_names(optimize(graph))) == in_integers
    feeds = {"a": np.full((2, terms), 255, np.uint8), "b": np.zeros((terms, 2), np.uint8)}
    assert_long_sums_are_right(graph, feeds, terms)


@pytest.mark.parametrize(("channels", "in_integers"), [(33025, True), (33026, False), ("c", False)])
def test_a_convolution_stays_in_floats_if_it_may_overflow(channels, in_integers):
    def convolve(x, w):
        return ops.convolution(real(x), real(w, zero_point=255), strides=[1], dilations=[1], padding=[(0, 0)])

    graph = graph_of(convolve, x=("uint8", [1, channels, 1]), w=("uint8", [2, channels, 1]))
    assert ("convolution_integer" in operator_names(optimize(graph))) == in_integers
    terms = 33026 if channels == "c" else channels
    feeds = {"x": np.full((1, terms, 1), 255, np.uint8), "w": np.zeros((2, terms, 1), np.uint8)}
    assert_long_sums_are_right(graph, feeds, terms)


@pytest.mark.parametrize(("batch", "in_integers"), [([], True), ([3], True), ([1] * (MAX_RANK - 2), False)])
def test_a_sum_of_named_length_does_not_wrap(batch, in_integers):
    graph = graph_of(
        lambda a, b: real(a) @ real(b, zero_point=255), a=("uint8", [*batch, 2, "k"]), b=("uint8", ["k", 2])
    )
    assert ("matmul_integer" in operator_names(optimize(graph))) == in_integers
    for terms in 0, 9, 2**15, 100_001:
        feeds = {"a": np.full((*batch, 2, terms), 255, np.uint8), "b": np.zeros((terms, 2), np.uint8)}
        assert_long_sums_are_right(graph, feeds, terms)


def test_the_pieces_of_a_sum_keep_the_zero_points_of_their_rows_and_columns():
    def multiply(a, b):
        left = ops.dequantize_linear(a, weights(2, 3, 1), Constant(levels("uint8", 2, 3, 1)))
        return left @ ops.dequantize_linear(b, weights(2, 1, 4), Constant(levels("int8", 2, 1, 4)))

    graph = graph_of(multiply, a=("uint8", [2, 3, "k"]), b=("int8", [2, "k", 4]))
    assert_agrees(graph, {"k": 5}, {"k": 70_001})


@pytest.mark.parametrize(("scale", "in_integers"), [(1e19, True), (2e19, False), (2e-19, True), (1e-21, False)])
@pytest.mark.parametrize(
    "product", [ops.matmul, lambda x, w: ops.convolution(x, w, strides=[1], dilations=[1], padding=[(0, 0)])]
)
def test_scales_merge_only_within_the_range_of_float32(product, scale, in_integers):
    graph = optimize(trace(lambda x: product(real(x, scale), real(x, scale)), tensor(2, 2, 2, dtype="uint8")))
    assert any("integer" in name for name in operator_names(graph)) == in_integers
    assert not evaluate(graph, {"x": np.zeros((2, 2, 2), np.uint8)})["0"].any()


def scaled(x, *counts, block_sizes=None, dtype="int8"):
    scale, zero_point = Constant(abs(floats(*counts)) + 0.1), Constant(levels(dtype, *counts, seed=1))
    return ops.dequantize_linear(ops.cast(x * 50, DataType(dtype)), scale, zero_point, block_sizes=block_sizes)


def bytes_of(x):
    return ops.cast(x * 50, DataType("uint8"))


def requantized(x, dtype, scale, other_zero_point=0):
    scales = Constant(np.full([1] * x.rank, scale, x.dtype.numpy))
    zero_points = [Constant(np.full([1] * x.rank, number, dtype)) for number in (0, other_zero_point)]
    real = ops.dequantize_linear(ops.cast(ops.cast(x, float32) * 9000, DataType(dtype)), scales, zero_points[0])
    return ops.quantize_linear(real, scales, zero_points[1])


UNPADDED = {"strides": [1, 1], "dilations": [1, 1], "padding": [(0, 0), (0, 0)]}
NEAR_MISSES = {
    "a scale of zero": lambda x: requantized(x, "int8", 0),
    "another zero point": lambda x: requantized(x, "int8", 0.5, 3),
    "more levels than float16 has": lambda x: requantized(ops.cast(x, float16), "int16", 1),
    "moving channels with their own scales": lambda x: ops.reverse(scaled(x, 1, 4, 1, 1)),
    "a linear resize": lambda x: ops.resize(real(bytes_of(x)), axes=[2], sizes=[7], mode="linear"),
    "an average": lambda x: ops.pool(real(bytes_of(x)), kind="average", window=[2, 2], **UNPADDED),
    "a maximum under a negative scale": lambda x: ops.pool(
        real(bytes_of(x), -1), kind="max", window=[2, 2], **UNPADDED
    ),
    "joining other scales": lambda x: ops.concat([real(bytes_of(x)), real(bytes_of(x), 0.25)], 1),
    "joining floats": lambda x: ops.concat([real(bytes_of(x)), x], 1),
    "gathering zeros": lambda x: ops.gather(
        real(bytes_of(x), zero_point=9), ops.cast(x * 9, int32), axis=1, rule=ops.IndexRule.ZEROS
    ),
    "left scales along the sum": lambda x: scaled(x, 1, 1, 1, 4) @ real(bytes_of(x)),
    "right scales along the sum": lambda x: real(bytes_of(x)) @ scaled(x, 1, 1, 4, 1),
    "blocks of rows": lambda x: scaled(x, 1, 1, 2, 1) @ real(bytes_of(x)),
    "wide levels": lambda x: scaled(x, 1, 1, 1, 1, dtype="int16") @ real(bytes_of(x)),
    "input channels with scales": lambda x: ops.convolution(scaled(x, 1, 4, 1, 1), real(bytes_of(x)), **UNPADDED),
    "taps with scales": lambda x: ops.convolution(real(bytes_of(x)), scaled(x, 1, 1, 4, 1), **UNPADDED),
    "wide weights": lambda x: x @ stored("int16", (4, 6), (1, 6)),
    "batched weights": lambda x: x @ stored("int8", (4, 4, 6), (1, 1, 6)),
    "short blocks of weights": lambda x: x @ stored("int8", (4, 6), (2, 6)),
    "slicing blocks of weights": lambda x: x + ops.slice(stored("int8", (4, 8), (4, 2), (1, 4)), [0, 2], [4, 4]),
    "regrouping weights": lambda x: x + ops.reshape(stored("int8", (2, 8), (2, 1)), [4, 4]),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_keep_their_values(name):
    assert "dequantize_linear" in operator_names(optimized(NEAR_MISSES[name], tensor(1, 4, 4, 4)))
