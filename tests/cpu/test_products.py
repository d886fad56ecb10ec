import ml_dtypes
import numpy as np
import pytest
from support.blocks import random_blocks
from support.templates import (
    assert_agrees,
    compiled,
    every_instruction_set,
    graph_of,
    kernel_kinds,
    levels,
    needs_sparse_products,
    normal,
    weights,
)

from webnn import ops
from webnn.compiler.isa import host_target
from webnn.compiler.kernels.formats import narrowest_format
from webnn.ir import Constant
from webnn.ir.types import uint8

ROWS = [{"m": m} for m in (0, 1, 2, 5, 6, 7, 13, 150)]


def constant_bytes(executable):
    return executable.program.constants.nbytes + sum(blob.size for blob in executable.program.contents)


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


@every_instruction_set
@pytest.mark.parametrize(("inner", "columns"), [(1, 2), (7, 17), (40, 96), (33, 130)])
def test_constant_weights_for_any_number_of_rows(instruction_set, inner, columns):
    graph = graph_of(lambda x: ops.relu(x @ weights(inner, columns) + weights(columns)), x=["m", inner])
    executable = assert_agrees(graph, *ROWS, instruction_set=instruction_set)
    assert len(executable.program.steps) == 1


@every_instruction_set
def test_run_time_weights_with_named_sizes_and_broadcast_batches(instruction_set):
    graph = graph_of(lambda a, b: a @ b, a=["p", 3, "m", "k"], b=["q", 1, "k", "n"])
    sizes = [(2, 2, 9, 5, 70), (1, 2, 1, 33, 16), (2, 1, 20, 0, 3), (1, 1, 7, 3, 0)]
    assert_agrees(graph, *(dict(zip("pqmkn", row)) for row in sizes), instruction_set=instruction_set)


@pytest.mark.parametrize("terms", [4096, 4100, "k"])
def test_a_long_sum_with_few_rows_and_columns_is_cut_into_batches(terms):
    graph = graph_of(lambda x: x @ ops.transpose(x, permutation=[0, 2, 1]), x=[1, 20, terms])
    executable = assert_agrees(graph, *({"k": k} for k in (0, 5, 1024, 2100)))
    assert len(executable.program.steps) > 2


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float16", 1e-3)])
def test_a_long_sum_broadcasts_its_batches(dtype, tolerance):
    graph = graph_of(lambda a, b: a @ b + 1, a=(dtype, [2, 5, "k"]), b=(dtype, [2, 1, "k", 7]))
    assert_agrees(graph, {"k": 9}, {"k": 2049}, tolerance=tolerance)


def test_transposed_operands_and_a_residual():
    graph = graph_of(
        lambda a, b, c: ops.gelu(ops.transpose(a) @ ops.transpose(b)) + c, a=[9, 20], b=[35, 9], c=[20, 35]
    )
    assert_agrees(graph)


def test_a_result_that_is_also_an_output_is_stored_before_its_epilogue():
    def both(x):
        product = x @ weights(8, 20)
        return product, ops.relu(product) * product

    assert_agrees(graph_of(both, x=[5, 8]))


@every_instruction_set
@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_weights_that_narrow_without_loss_take_half_the_memory(instruction_set, narrow):
    exact = Constant(normal(64, 96).astype(narrow).astype(np.float32))
    executable = assert_agrees(graph_of(lambda x: x @ exact, x=["m", 64]), *ROWS, instruction_set=instruction_set)
    assert constant_bytes(executable) == exact.array.nbytes // 2


@every_instruction_set
@pytest.mark.parametrize(("inner", "columns"), [(64, 128), (150, 250)])
@needs_sparse_products
def test_zeros_after_a_relu_are_skipped_with_the_same_result(instruction_set, inner, columns):
    matrix = weights(inner, columns)
    sparse, dense = (
        compiled(
            graph_of(lambda x, first=first: first(x) @ matrix + 1, x=["m", inner]), instruction_set=instruction_set
        )
        for first in (ops.relu, ops.abs)
    )
    assert "SparseProduct" in kernel_kinds(sparse) - kernel_kinds(dense)
    for rows in 0, 1, 9, 300:
        x = np.maximum(normal(rows, inner), 0)
        x[1:2], x[2:3], x[3:4, -1], x[4:5, 0] = 0, 1, np.nan, np.inf
        np.testing.assert_array_equal(sparse.run({"x": x})["0"], dense.run({"x": x})["0"])


def test_zeros_still_meet_an_infinite_weight():
    array = normal(64, 128)
    array[5, 7] = np.inf
    assert_agrees(graph_of(lambda x: ops.relu(x) @ Constant(array), x=[20, 64]))


def test_one_inexact_weight_keeps_all_wide():
    array = normal(300, 256).astype(np.float16).astype(np.float32)
    array[-1, -1] = np.float32(1 + 2**-20)
    assert constant_bytes(compiled(graph_of(lambda x: x @ Constant(array), x=[1, 300]))) >= array.nbytes


def test_float16_accumulates_in_float32():
    graph = graph_of(lambda x: x @ Constant(np.ones((4096, 3), np.float16)), x=("float16", [1, 4096]))
    assert compiled(graph).run({"x": np.ones((1, 4096), np.float16)})["0"].tolist() == [[4096] * 3]


@every_instruction_set
@pytest.mark.parametrize(("left", "right"), [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8")])
def test_integer_products_are_exact(instruction_set, left, right):
    def products(a, b, zero):
        constant, zeros = Constant(levels(37, 50, dtype=right)), Constant(levels(50, dtype=right))
        plain = ops.matmul_integer(a, constant, zero)
        return plain, ops.matmul_integer(a, constant, zero, zeros), ops.matmul_integer(a, b, zero, zeros)

    graph = graph_of(products, a=(left, ["m", 37]), b=(right, [37, 50]), zero=(left, []))
    assert_agrees(graph, {"m": 1}, {"m": 15}, uses="Product", instruction_set=instruction_set)


@every_instruction_set
def test_extreme_bytes_do_not_saturate(instruction_set):
    graph = graph_of(lambda a: ops.matmul_integer(a, Constant(np.full((64, 4), -128, np.int8))), a=("uint8", [2, 64]))
    assert_agrees(graph, feeds={"a": np.full((2, 64), 255, np.uint8)}, instruction_set=instruction_set)


@every_instruction_set
@pytest.mark.parametrize(
    ("bits", "block", "zero_points", "level"),
    [(4, 32, False, 0), (4, 32, False, 4), (4, 16, True, 4), (2, 64, True, 0), (2, 32, False, 4), (8, 128, True, 4)],
)
def test_blocked_weights(instruction_set, bits, block, zero_points, level):
    columns, inner = 45, 200
    blocks = -(-inner // block)
    packed, scales = Constant(levels(columns, blocks, block * bits // 8)), weights(columns, blocks)
    zeros = Constant(levels(columns, -(-blocks * bits // 8))) if zero_points else None
    options = {"bits": bits, "block_size": block, "accuracy_level": level}
    graph = graph_of(lambda x: ops.matmul_n_bits(x, packed, scales, zeros, **options), x=["m", inner])
    for rows in 1, 15:
        # Rows that int8 holds exactly, so that being allowed to round them changes nothing.
        x = (levels(rows, inner, dtype=np.int8) | 1).astype(np.float32)
        x[:, ::16] = 127
        feeds = {"x": x * normal(rows, 1)}
        executable = assert_agrees(graph, {"m": rows}, feeds=feeds, instruction_set=instruction_set)
        assert kernel_kinds(executable) & {"Product", "RoundedProduct"}


@pytest.mark.full
@pytest.mark.parametrize("name", ["Q8_0", "Q5_0", "Q4_K"])
def test_gguf_blocks(name):
    """A few of the formats, for the emulated processors. `test_blocks.py` has the rest."""
    blocks, x = random_blocks(name, 13, 256), np.full((7, 256), 127, np.float32) * normal(7, 1)
    graph = graph_of(lambda x: ops.matmul_blocks(x, blocks, format=name, accuracy_level=4), x=["m", 256])
    for rows in 1, 7:
        assert_agrees(graph, {"m": rows}, feeds={"x": x[:rows] * np.sign(normal(256))})


@every_instruction_set
def test_a_lone_row_loses_almost_nothing_to_int8(instruction_set):
    packed, scales = Constant(levels(40, 4, 16)), weights(40, 4)
    graph = graph_of(
        lambda x: ops.matmul_n_bits(x, packed, scales, bits=4, block_size=32, accuracy_level=4), x=["m", 128]
    )
    assert_agrees(graph, {"m": 1}, tolerance=1e-4, instruction_set=instruction_set)


def test_bfloat16_precision_is_used_only_on_request():
    graph = graph_of(lambda x: x @ weights(65, 40), x=[9, 65])
    exact, narrow = assert_agrees(graph), assert_agrees(graph, tolerance=1e-2, precision="bfloat16")
    assert exact.program.steps[-1].arithmetic[0] == "float32"
    assert narrow.program.steps[-1].arithmetic[0] == ("bfloat16" if host_target().bfloat_dot else "float32")


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("position", [0, 300, 2**16 - 1, 2**16, -1])
@pytest.mark.parametrize("inexact", [1 + 2**-23, 1 + 2**-11, 65536 + 256, 2**-25 + 2**-33])
def test_one_weight_just_beyond_the_narrow_types_keeps_all_wide(narrow, position, inexact):
    array = normal(300, 256).astype(narrow).astype(np.float32)
    assert narrowest_format(array).stored.numpy == narrow
    array.flat[position] = inexact
    assert narrowest_format(array).stored.numpy == np.float32


@pytest.mark.parametrize("weight", [1 + 2**-7, 1 + 2**-8, 1 + 2**-10, 1 + 2**-11, 2.0**16, 2.0**-25, 2**16 + 2**8])
def test_weights_at_the_limits_of_the_narrow_types_arrive_unchanged(weight):
    array = np.ones((3, 5), np.float32)
    array[2, 4] = weight
    graph = graph_of(lambda x: x @ Constant(array), x=[3, 3])
    np.testing.assert_array_equal(compiled(graph).run({"x": np.eye(3, dtype=np.float32)})["0"], array)


def test_scales_of_blocks_are_not_rounded():
    scales = Constant(np.full((2, 1), 1 + 2**-12, np.float32))
    ones = Constant(np.full((2, 1, 16), 0x99, np.uint8))
    graph = graph_of(lambda x: ops.matmul_n_bits(x, ones, scales, bits=4, block_size=32), x=[1, 32])
    assert compiled(graph).run({"x": np.eye(1, 32, dtype=np.float32)})["0"].tolist() == [[1 + 2**-12] * 2]


@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_rows_are_rounded_to_int8_only_on_request(level):
    packed, scales = Constant(levels(8, 2, 16)), weights(8, 2)
    options = {"bits": 4, "block_size": 32, "accuracy_level": level}
    assert_agrees(graph_of(lambda x: ops.matmul_n_bits(x, packed, scales, **options), x=[3, 64]))


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("special", [np.nan, np.inf, 1e30])
def test_a_row_of_a_blocked_product_does_not_reach_its_neighbours(level, special):
    packed, scales = Constant(levels(8, 2, 16)), weights(8, 2)
    options = {"bits": 4, "block_size": 32, "accuracy_level": level}
    executable = compiled(graph_of(lambda x: ops.matmul_n_bits(x, packed, scales, **options), x=[3, 41]))
    x = normal(3, 41)
    clean = executable.run({"x": x})["0"].copy()
    x[1, [0, -1]] = special
    np.testing.assert_array_equal(executable.run({"x": x})["0"][::2], clean[::2])


@pytest.mark.parametrize("taps", [(16, 16), (17, 17)])
def test_depthwise_sums_of_integers_are_exact(taps):
    filter = Constant(np.full((2, 1, *taps), 255, np.uint8))
    window = {"strides": [1, 1], "dilations": [1, 1], "padding": [(0, 0), (0, 0)], "groups": 2}
    graph = graph_of(lambda x: ops.convolution_integer(x, filter, **window), x=("uint8", [1, 2, 17, 17]))
    assert_agrees(graph, feeds={"x": np.full((1, 2, 17, 17), 255, np.uint8)})


@pytest.mark.parametrize(("shift", "rounds"), [(3, True), (2.5, True), (3, False)])
def test_levels_skip_their_cast_only_if_they_are_whole(shift, rounds):
    def convolve(x):
        steps = (ops.round_even(x * 200) if rounds else x * 200) + shift
        window = {"strides": [1], "dilations": [1], "padding": [(0, 0)], "groups": 4, "channels_last": True}
        return ops.convolution_integer(ops.cast(steps, uint8), Constant(levels(4, 1, 3)), **window)

    x = normal(1, 9, 4)
    x[0, 0, 0] = np.nan
    assert_agrees(graph_of(convolve, x=[1, 9, 4]), feeds={"x": x})
