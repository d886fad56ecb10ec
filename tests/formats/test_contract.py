"""The contract's first three points, on each vendor's runtime and through each exported file."""

import numpy as np
import pytest
from support import contract
from support.contract import assert_keeps, fed
from support.exported import on

import webnn
from webnn import ops
from webnn.ir import Builder, TensorType, dims
from webnn.ir.types import float32

pytestmark = pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")


def each(*cases):
    return pytest.mark.parametrize("make", cases)


@on("onnxruntime", "onnx_file", "moving_xla", "mlir_file", "coreml", "node")
@each(
    contract.outliers_in_convolutions, contract.outliers_in_transposed_convolutions, contract.outliers_in_pools,
    contract.outliers_in_resizing, contract.outliers_on_an_axis_that_keeps_its_size, contract.outliers_under_masks,
    contract.outliers_in_activations, contract.extremes_of_nan, contract.whole_quotients, contract.counts_in_windows,
    contract.roundings_that_are_spelled_out, contract.integer_reciprocals, contract.large_integers,
    contract.positions_on_a_long_axis, contract.constant_rows, contract.tails_of_activations, contract.float16_values,
    contract.float16_thresholds, contract.float16_overflow, contract.float32_products,
)  # fmt: skip
def test_the_contract_holds(context, make):
    assert_keeps(context, make)


@on("onnxruntime", "moving_xla", "mlir_file")
def test_bfloat16_has_one_value(context):
    assert_keeps(context, contract.bfloat16_values)


@on("onnxruntime", "onnx_file")
@each(
    contract.integer_powers, contract.quantized_weights, contract.quantized_factors, contract.quantized_twice,
    contract.float_weights_between_quantized_tensors, contract.float_biases_between_quantized_tensors,
    contract.signed_levels_that_move, contract.long_quantized_sums, contract.zeros_ahead_of_a_pool,
)  # fmt: skip
def test_onnx_runtime_optimizes_no_answer_away(context, make):
    assert_keeps(context, make)


@on("qnn")
@each(
    contract.whole_quotients, contract.integer_reciprocals, contract.large_integers, contract.float16_thresholds,
    contract.float16_overflow, contract.positions_on_a_long_axis, contract.quantized_twice,
)  # fmt: skip
def test_the_contract_holds_in_the_precision_of_the_htp(context, make):
    assert_keeps(context, make, rtol=0.01)


@on("mlpackage")
@pytest.mark.filterwarnings("ignore:Core ML computes")
@pytest.mark.parametrize(
    "compute",
    [
        lambda n: n + 1, lambda n: n / 3, ops.abs, ops.relu, lambda n: n.equals(ops.reverse(n)),
        lambda n: ops.arg_max(n, 0), lambda n: ops.top_k(n, 1)[1], lambda n: ops.cast(n, webnn.ir.types.uint8),
    ],
)  # fmt: skip
def test_a_package_gives_no_rounded_integer(context, compute):
    assert_keeps(context, lambda: [compute(fed(np.int32([2**24 - 3, 2**24 - 2])))])
    with pytest.raises(webnn.OperationError, match="too large for Core ML"):
        assert_keeps(context, lambda: [compute(fed(np.int32([2**24, 2**24 + 1])))])


@on("onnx_file", "node")
@pytest.mark.parametrize("names", [("a b", "a\"b'"), ("n", "2*n"), ("?0", "step#"), ("__proto__", "</script>\n${é}")])
def test_odd_names_of_dimensions_survive_in_a_file(context, names):
    with Builder() as builder:
        x, y = (builder.input(f"x{i}", TensorType(float32, [dims.named(name)])) for i, name in enumerate(names))
        graph = builder.finish([-ops.concat([x, x], 0), -ops.concat([x, y], 0), -ops.abs(-y)])
    results = context._compile(graph).run({"x0": np.float32([1, 2]), "x1": np.float32([3, 4, 5])})
    assert [result.tolist() for result in results.values()] == [[-1, -2, -1, -2], [-1, -2, -3, -4, -5], [-3, -4, -5]]
