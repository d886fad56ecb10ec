"""GGUF's block formats give the `gguf` package's values, and stay quantised."""

import numpy as np
import pytest
from support.blocks import random_blocks
from support.templates import assert_agrees, compiled, every_instruction_set, graph_of, levels, normal

import webnn
from webnn import OperationError, ops, reference
from webnn.backends.exporting import Exported, export
from webnn.ir import Constant, rewrite
from webnn.passes.decomposition import decomposing

QUICK = "Q5_0", "Q4_K"
every_format = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.full) for name in ops.BLOCK_FORMATS]
)


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


def tied(blocks, name, terms, level):
    def both(x, indices):
        rows = ops.gather_blocks(blocks, indices, format=name)
        return [rows, ops.matmul_blocks(x, blocks, format=name, accuracy_level=level)]

    return graph_of(both, x=["m", terms], indices=("int64", ["n"]))


def matrix_of(blocks, name):
    graph = graph_of(lambda indices: ops.gather_blocks(blocks, indices, format=name), indices=("int64", ["n"]))
    return reference.evaluate(graph, {"indices": np.arange(blocks.shape[0])})["0"]


def rows_that_int8_holds(rows, terms):
    x = (levels(rows, terms, dtype=np.int8) | 1).astype(np.float32)
    x[:, ::16] = 127
    return x * normal(rows, 1)


@pytest.mark.parametrize("name", ops.BLOCK_FORMATS)
def test_values_are_those_of_the_gguf_package(name):
    gguf, blocks = pytest.importorskip("gguf"), random_blocks(name, 9, 512)
    expected = gguf.dequantize(blocks.array, gguf.GGMLQuantizationType[name])
    np.testing.assert_array_equal(matrix_of(blocks, name), expected)


@pytest.mark.parametrize("name", ops.BLOCK_FORMATS)
def test_the_form_for_other_back_ends_has_the_same_values(name):
    graph = tied(random_blocks(name, 9, 512), name, 512, 0)
    other = rewrite(graph, [decomposing(lambda node: False)], "decompose")
    feeds = {"x": normal(3, 512), "indices": np.array([8, 0, 3])}
    expected, actual = reference.evaluate(graph, feeds), reference.evaluate(other, feeds)
    np.testing.assert_array_equal(actual["0"], expected["0"])
    np.testing.assert_allclose(actual["1"], expected["1"], atol=1e-4)


@pytest.mark.parametrize("name", ["Q4_0", "Q6_K"])
def test_an_exported_table_is_still_tied(name, tmp_path):
    blocks = random_blocks(name, 512, 512)
    export(Exported(tied(blocks, name, 512, 4)), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 1.7 * blocks.array.nbytes


@every_instruction_set
@every_format
@pytest.mark.parametrize("level", [pytest.param(0, marks=pytest.mark.full), 4])
def test_matmul_and_gather(instruction_set, name, level):
    blocks = random_blocks(name, 45, 512)
    matrix, indices = matrix_of(blocks, name), np.arange(45)[::-1]
    executable = compiled(tied(blocks, name, 512, level), instruction_set=instruction_set)
    x = rows_that_int8_holds(15, 512)
    x[1, 300] = np.inf
    with np.errstate(invalid="ignore"):
        expected = x.astype(np.float64) @ matrix.T
    rows, whole = executable.run({"x": x, "indices": indices}).values()
    np.testing.assert_array_equal(rows, matrix[indices])
    np.testing.assert_allclose(whole, expected, atol=3e-6 * np.abs(expected[2:]).max())
    for count in 0, 1, 2, 3, 7:  # A row's result does not depend on the others.
        np.testing.assert_array_equal(executable.run({"x": x[:count], "indices": indices[:count]})["1"], whole[:count])


@pytest.mark.full
@every_instruction_set
@pytest.mark.parametrize("name", ["Q4_0", "Q5_0", "Q6_K", "Q8_0"])
def test_the_largest_levels_and_rows_overflow_nothing(instruction_set, name):
    format, blocks = ops.BLOCK_FORMATS[name], random_blocks(name, 3, 256)
    bodies, floats = format.split(blocks.array)
    bodies[...], floats[...] = 255 ^ format.levels.flip, 1
    graph = graph_of(lambda x: ops.matmul_blocks(x, blocks, format=name, accuracy_level=4), x=[2, 256])
    assert_agrees(graph, feeds={"x": np.float32([[127] * 256, [-127] * 256])}, instruction_set=instruction_set)


@pytest.mark.parametrize("name", ["Q4_0", "BF16", pytest.param("Q6_K", marks=pytest.mark.full)])
def test_a_tied_table_is_held_once_and_as_it_came(name):
    blocks = random_blocks(name, 512, 256)
    program = compiled(tied(blocks, name, 256, 0)).program
    assert [blob.size for blob in program.contents] == [blocks.array.nbytes]
    assert program.constants.size < 1024


def test_a_matrix_of_several_slices_and_a_ragged_panel():
    blocks, indices = random_blocks("Q5_1", 22_001, 256), np.array([0, 21_855, 21_856, 22_000])
    graph = graph_of(lambda indices: ops.gather_blocks(blocks, indices, format="Q5_1"), indices=("int64", [4]))
    assert_agrees(graph, feeds={"indices": indices}, tolerance=0)


def test_an_index_outside_the_table_is_an_error():
    blocks = random_blocks("Q8_0", 5, 32)
    executable = compiled(graph_of(lambda i: ops.gather_blocks(blocks, i, format="Q8_0"), i=("int32", [2])))
    assert executable.run({"i": np.int32([0, 4])})["0"].shape == (2, 32)
    for index in -1, 5:
        with pytest.raises(OperationError, match=rf"index {index} is outside \[0, 4\]"):
            executable.run({"i": np.int32([0, index])})


@pytest.mark.parametrize(
    ("name", "row_bytes", "terms", "message"),
    [
        ("IQ4_NL", 18, 32, "the format is 'IQ4_NL', but must be one of"),
        ("Q4_0", 19, 32, "a row has 19 bytes, but a block of Q4_0 has 18"),
        ("Q4_0", 18, 33, "a row of a has 33 elements, but a row of b holds 32"),
        ("Q4_0", 0, 0, "must be a constant that is not empty"),
    ],
)
def test_blocks_that_do_not_fit_are_refused(name, row_bytes, terms, message):
    with pytest.raises(TypeError, match=message):
        graph_of(lambda x: ops.matmul_blocks(x, Constant(levels(2, row_bytes)), format=name), x=[1, terms])


@pytest.mark.parametrize("name", ["Q4_0", "Q5_K", "Q6_K", "F16"])
def test_onnx_runtime_gives_the_same(name):
    pytest.importorskip("onnxruntime")
    graph, feeds = tied(random_blocks(name, 9, 512), name, 512, 0), {"x": normal(3, 512), "indices": np.array([8, 0])}
    context = webnn.create_context("onnxruntime", fallback=False)
    expected, actual = reference.evaluate(graph, feeds), context._compile(graph).run(feeds)
    np.testing.assert_array_equal(actual["0"], expected["0"])
    np.testing.assert_allclose(actual["1"], expected["1"], atol=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("name", ["Q4_1", "Q6_K"])
def test_a_long_sum_is_cut_alike_for_few_rows_and_for_many(name):
    terms = 256 * 101
    blocks, x = random_blocks(name, 3, terms), rows_that_int8_holds(7, terms)
    graph = graph_of(lambda x: ops.matmul_blocks(x, blocks, format=name, accuracy_level=4), x=["m", terms])
    executable = assert_agrees(graph, {"m": 7}, feeds={"x": x})
    np.testing.assert_array_equal(executable.run({"x": x[:1]})["0"], executable.run({"x": x})["0"][:1])
