import numpy as np
import onnx
import pytest
from support.rewriting import operator_names, optimized, tensor, weights
from support.samples import floats, levels

from webnn import ops
from webnn.importers import read_model
from webnn.ir import Constant
from webnn.ir.types import int32
from webnn.passes import optimize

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
