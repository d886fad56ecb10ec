"""The error of a sum does not grow with its length. Equal terms are the worst case, since their errors add up."""

import ml_dtypes
import numpy as np
import pytest
from support.templates import assert_agrees, compiled, every_instruction_set, graph_of, kernel_kinds, normal, weights

from webnn import ops
from webnn.compiler.isa import host_target
from webnn.ir import Constant

TERMS = 40_003
TERM = np.float32(0.1)
TOLERANCE = 4e-6  # Of one chain of 256 additions.


def assert_sums(graph, terms, uses="Product", **feeds):
    executable = compiled(graph)
    assert uses in kernel_kinds(executable)
    np.testing.assert_allclose(executable.run(feeds)["0"], float(TERM) * terms, rtol=TOLERANCE)


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_constant_weights(rows, dtype):
    graph = graph_of(lambda x: x @ ops.cast(Constant(np.ones((TERMS, 3), dtype)), x.dtype), x=[rows, TERMS])
    assert_sums(graph, TERMS, x=np.full((rows, TERMS), TERM))


@pytest.mark.parametrize("length", [TERMS, "k"])
@pytest.mark.parametrize("rows", [2, 70])
def test_run_time_weights(length, rows):
    graph = graph_of(lambda a, b: a @ b, a=[rows, length], b=[length, 3])
    assert_sums(graph, TERMS, a=np.full((rows, TERMS), TERM), b=np.ones((TERMS, 3), np.float32))


@pytest.mark.parametrize("terms", [4096, 4097])
def test_the_longest_sum_whose_chains_are_added_in_float32(terms):
    graph = graph_of(lambda x: x @ Constant(np.ones((terms, 3), np.float32)), x=[2, terms])
    assert_sums(graph, terms, x=np.full((2, terms), TERM))


def test_after_a_relu():
    graph = graph_of(lambda x: ops.relu(x) @ Constant(np.ones((9000, 128), np.float32)), x=[2, 9000])
    assert_sums(graph, 9000, "SparseProduct", x=np.full((2, 9000), TERM))


@pytest.mark.parametrize(("block", "level"), [(32, 0), (256, 0), (16, 4)])
def test_blocked_weights(block, level):
    terms = 2**15
    ones = Constant(np.full((3, terms // block, block // 2), 0x99, np.uint8))
    scales = Constant(np.ones((3, terms // block), np.float32))
    options = {"bits": 4, "block_size": block, "accuracy_level": level}
    graph = graph_of(lambda x: ops.matmul_n_bits(x, ones, scales, **options), x=["m", terms])
    rounds_rows = bool(host_target().byte_dot or host_target().byte_pairs)
    for rows in 1, 3:
        assert_sums(
            graph, terms, "RoundedProduct" if level and rounds_rows else "Product", x=np.full((rows, terms), TERM)
        )


def convolved(x, filter, dilation=1):
    return ops.convolution(x, Constant(filter), strides=[1], dilations=[dilation], padding=[(0, 0)])


@pytest.mark.parametrize(("channels", "taps", "dilation"), [(20_000, 1, 1), (1, 20_000, 1), (3, 7000, 2), (300, 70, 2)])
def test_convolutions(channels, taps, dilation):
    shape = 1, channels, taps * dilation + 2
    graph = graph_of(lambda x: convolved(x, np.ones((2, channels, taps), np.float32), dilation), x=list(shape))
    assert_sums(graph, channels * taps, x=np.full(shape, TERM))


@every_instruction_set
def test_every_term_counts_once_around_the_ends_of_chains(instruction_set):
    graph = graph_of(lambda a, b: a @ b, a=["m", "k"], b=["k", 70])
    runs = [{"m": m, "k": k} for m, k in [(1, 768), (9, 769), (5, 1024), (20, 1025)]]
    assert_agrees(graph, *runs, instruction_set=instruction_set)


def test_an_infinite_term_stays_infinite():
    x = normal(3, 2000)
    x[0, 5], x[1, 5], x[1, 1500] = np.inf, np.inf, np.nan
    assert_agrees(graph_of(lambda x: x @ weights(2000, 5), x=[3, 2000]), feeds={"x": x})


@every_instruction_set
@pytest.mark.parametrize(("channels", "taps"), [(1000, 1), (72, 13), (256, 4), (300, 3)])
def test_neither_threads_nor_skipped_zeros_change_a_bit(instruction_set, channels, taps):
    filter, x = normal(128, channels, taps), np.maximum(normal(1, channels, 60), 0)
    dense, sparse = (
        compiled(
            graph_of(lambda x, first=first: convolved(first(x), filter, 2), x=list(x.shape)),
            instruction_set=instruction_set,
            threads=threads,
        )
        for first, threads in [(ops.abs, 1), (ops.relu, 3)]
    )
    np.testing.assert_array_equal(sparse.run({"x": x})["0"], dense.run({"x": x})["0"])


@every_instruction_set
def test_long_attention(instruction_set):
    graph = graph_of(ops.attention, query=[1, 1, "q", 2], key=[1, 1, "k", 2], value=[1, 1, "k", 3])
    executable = assert_agrees(graph, {"q": 40, "k": 7000}, tolerance=1e-5, instruction_set=instruction_set)
    key = np.zeros((1, 1, 2**19, 2), np.float32)
    key[:, :, -1] = 0.3
    for queries in 1, 5:
        feeds = {"query": np.ones((1, 1, queries, 2), np.float32), "key": key, "value": np.full((1, 1, 2**19, 3), TERM)}
        np.testing.assert_allclose(executable.run(feeds)["0"], TERM, rtol=TOLERANCE)
