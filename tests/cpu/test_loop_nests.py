"""The generic kernels, on each instruction set and at the edges of vectors, with guard pages around their buffers."""

import numpy as np
import pytest
from support.kernels import assert_agrees, assert_same, compiled, graph_of
from support.samples import floats, levels

from webnn import ops
from webnn.compiler.isa import available_instruction_sets
from webnn.ir import Constant, DataType
from webnn.ir.types import ANY, INTEGERS, NUMBERS, float32, int32, int64
from webnn.ops.indexing import IndexRule

BEST, *OTHERS = available_instruction_sets()
WIDTHS = [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 63, 64, 65, 150]


def mostly_full(values, quick):
    return [value if value in quick else pytest.param(value, marks=pytest.mark.full) for value in values]


pytestmark = pytest.mark.parametrize("instruction_set", mostly_full([BEST, *OTHERS], [BEST]))
each_number_type = pytest.mark.parametrize("dtype", mostly_full(sorted(NUMBERS), ["float16", "int8"]))


@pytest.fixture(autouse=True)
def _guard_pages(monkeypatch):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")


def sample(dtype, *shape, seed=0):
    dtype = DataType(dtype)
    if dtype.is_float:
        return floats(*shape, seed=seed).astype(dtype.numpy)
    return levels(int64 if dtype == "uint64" else dtype, *shape, seed=seed).astype(dtype.numpy)


def every_other(x, step):
    return ops.slice(x, [0] * x.rank, x.shape, strides=[1] * (x.rank - 1) + [step])


def rearrangements(x):
    return [
        ops.transpose(x),
        ops.reverse(x),
        *(every_other(x, step) for step in (2, 3, 7)),
        ops.tile(x, [2, 3]),
        ops.reshape(ops.expand(ops.reshape(x, [*x.shape, 1]), [*x.shape, 2]), [x.shape[0], 2 * x.shape[1]]),
        ops.reshape(ops.transpose(x), x.shape),
        ops.concat([x, ops.reverse(x)], 1),
        ops.pad(x, [1, 2], [0, 19], value=1),
        ops.pad(x, [1, 2], [0, 19], mode="edge"),
    ]


def reductions(x):
    return [
        *(ops.reduce_sum(x, axes=axes) for axes in ([0], [1], [0, 1])),
        *(ops.reduce_max(x, axes=[axis]) for axis in (0, 1)),
        *(ops.arg_min(x, axis) for axis in (0, 1)),
        *(ops.cumulative_sum(x, axis, exclusive=flag, reversed=flag) for axis, flag in [(0, True), (1, False)]),
        ops.cumulative_sum(ops.reshape(x, [x.type.size]), 0, exclusive=True, reversed=True),
    ]


def normalizations(x):
    return [function(x * 3, axis) for function in (ops.softmax, ops.log_softmax) for axis in (0, 1)] + [
        ops.layer_normalization(ops.tanh(x), axes=[1], epsilon=0.1)
    ]


@pytest.mark.parametrize("family", [rearrangements, reductions, normalizations])
def test_one_program_takes_every_width(family, instruction_set):
    graph, _ = graph_of(family, floats(2, 3), named=True)
    executable = compiled(graph, instruction_set)
    for width in WIDTHS:
        for shape in (5, width), (width, 18):
            assert_same(executable, graph, {"x0": floats(*shape) + 1})


@pytest.mark.parametrize("width", mostly_full([1, 3, 15, 16, 17, 150], [17]))
@pytest.mark.parametrize("family", [rearrangements, reductions, normalizations])
def test_fixed_widths(family, width, instruction_set):
    assert_agrees(family, floats(70, width) + 1, instruction_set=instruction_set)


@pytest.mark.parametrize("dtype", mostly_full(["float64", "bfloat16", "int16", "uint8", "int4", "bool"], ["bool"]))
def test_movement_of_each_width_of_element(dtype, instruction_set):
    assert_agrees(rearrangements, sample(dtype, 19, 131), instruction_set=instruction_set)


@each_number_type
def test_reductions_of_each_type(dtype, instruction_set):
    assert_agrees(reductions, sample(dtype, 9, 131), instruction_set=instruction_set)


@pytest.mark.parametrize("dtype", mostly_full(sorted(INTEGERS), ["int32"]))
def test_integer_arithmetic_never_traps(dtype, instruction_set):
    low, high = dtype.limits
    edges = np.array([low, low + 1, -3, -1, 0, 1, 2, 7, 8, 31, 64, high - 1, high][2 * (low == 0) :], object)
    edges = (edges % (high + 1) if low == 0 else edges).astype(dtype.numpy)
    operators = [ops.div, ops.remainder, ops.pow, ops.shift_left, ops.shift_right, ops.mul, ops.max]
    assert_agrees(lambda a, b: [f(a, b) for f in operators], edges[:, None], edges, instruction_set=instruction_set)


@pytest.mark.parametrize("dtype", mostly_full(sorted(ANY), ["float32"]))
def test_casts(dtype, instruction_set):
    x = sample(dtype, 37)
    if dtype.is_float:
        x[:8] = np.array([np.nan, np.inf, -np.inf, 127.5, -128.5, 6e4, -0.0, 255], dtype.numpy)
    assert_agrees(lambda x: [ops.cast(x, other) for other in sorted(ANY)], x, instruction_set=instruction_set)


def test_arithmetic_on_interleaved_bytes_compiles(instruction_set):
    def spread(x):
        centred = x - ops.reduce_sum(x, axes=[1], keep_dimensions=True) / 3
        return centred / 7 + centred * centred

    assert_agrees(spread, sample("int8", 396, 3), instruction_set=instruction_set)


def test_a_named_size_may_broadcast_or_be_empty(instruction_set):
    def sums(a, b):
        return [a + b, ops.reduce_sum(a * b, axes=[1]), ops.reduce_max(a + b, axes=[0]), ops.softmax(a + b, 1)]

    graph, _ = graph_of(sums, floats(2, 3), floats(4, 5), named=True)
    executable = compiled(graph, instruction_set)
    for a, b in [((3, 37), (3, 37)), ((1, 37), (3, 1)), ((3, 1), (1, 16)), ((3, 0), (3, 1)), ((0, 5), (1, 5))]:
        assert_same(executable, graph, {"x0": floats(*a), "x1": floats(*b, seed=1)})


def test_nan_survives_reductions(instruction_set):
    x = floats(40, 70)
    x[np.arange(0, 40, 3), np.arange(0, 70, 5)] = np.nan
    operators = [lambda x, a: ops.reduce_max(x, axes=[a]), lambda x, a: ops.reduce_min(x, axes=[a]), ops.arg_max]
    assert_agrees(lambda x: [f(x, axis) for f in operators for axis in (0, 1)], x, instruction_set=instruction_set)


@pytest.mark.parametrize("named", [False, True])
def test_long_reductions_do_not_depend_on_the_threads(named, instruction_set):
    def totals(x):
        return [ops.reduce_sum(x), ops.reduce_max(x, axes=[1, 2]), ops.reduce_sum(x * x, axes=[0, 1])]

    graph, feeds = graph_of(totals, floats(3, 2501, 21) + 1, named=named)
    one, many = (compiled(graph, instruction_set, threads) for threads in (1, 3))
    assert_same(many, graph, feeds, tolerance=1e-5)
    np.testing.assert_equal(one.run(feeds), many.run(feeds))


@pytest.mark.parametrize("named", mostly_full([False, True], [False]))
@pytest.mark.parametrize("channels_last", [False, True])
def test_windows(channels_last, named, instruction_set):
    geometries = [
        {"strides": [2, 2], "dilations": [1, 1], "padding": [(1, 1), (1, 1)], "channels_last": channels_last},
        {"strides": [1, 1], "dilations": [2, 3], "padding": [(6, 0), (2, 9)], "channels_last": channels_last},
    ]

    def windows(x):
        whole, filter = ops.cast(x * 9, int32), Constant(levels("int32", 4, 3, 1, 2))
        pools = [ops.pool(x, kind=kind, window=[3, 2], **g) for kind in ("max", "average") for g in geometries]
        return [*pools, ops.convolution(whole, filter, groups=2, **geometries[1])]

    x = floats(2, 6, 7, 37)
    assert_agrees(
        windows, x.transpose(0, 2, 3, 1) if channels_last else x, named=named, instruction_set=instruction_set
    )


def test_products_without_a_template(instruction_set):
    arrays = [sample(dtype, *shape) for dtype in ("float64", "int32") for shape in [(2, 1, 5, 19), (3, 19, 70)]]
    assert_agrees(lambda a, b, c, d: [a @ b, c @ d], *arrays, instruction_set=instruction_set)


@pytest.mark.parametrize("named", mostly_full([False, True], [False]))
@pytest.mark.parametrize("rule", [IndexRule.CLAMP, IndexRule.ZEROS])
def test_gathers_and_scatters(rule, named, instruction_set):
    def moves(x, indices, updates):
        pairs = ops.slice_axis(indices, 1, 0, 2)
        return [
            *(ops.gather(ops.exp(x), indices, axis=axis, rule=rule) for axis in (0, 1)),
            *(ops.gather_elements(x, indices, axis=axis, rule=rule) for axis in (0, 1)),
            ops.gather(x, ops.cast(ops.cast(ops.iota(70), float32) * 0.4, int64), axis=1, rule=rule),
            ops.gather_nd(x, pairs, rule=rule),
            ops.scatter_elements(x, indices, updates, axis=0, rule=rule),
            ops.scatter_elements(x, indices, updates, axis=1, rule=rule, reduction="add"),
            ops.scatter_nd(x, ops.slice_axis(indices, 1, 0, 1), updates, rule=rule, reduction="max"),
        ]

    indices = np.random.default_rng(0).integers(-45, 45, (9, 37))
    assert_agrees(moves, floats(9, 37), indices, floats(9, 37, seed=1), named=named, instruction_set=instruction_set)


@each_number_type
def test_top_k_is_stable(dtype, instruction_set):
    x = np.random.default_rng(0).choice(sample(dtype, 90), (3, 333))
    if dtype.is_float:
        x[:, 5:300:59] = np.array([np.nan, 0.0, -0.0, np.inf, -np.nan], dtype.numpy)

    def selections(x):
        cases = [(1, 1, True), (40, 1, False), (333, 1, True), (2, 0, False)]
        return [result for k, axis, largest in cases for result in ops.top_k(x, k, axis=axis, largest=largest)]

    assert_agrees(selections, x, instruction_set=instruction_set)


def test_non_zero(instruction_set):
    graph, _ = graph_of(lambda x: ops.non_zero(x > 0) + 1, floats(2), named=True)
    executable = compiled(graph, instruction_set)
    for width in [0, *WIDTHS]:
        for x in floats(width), np.ones(width, np.float32):
            assert_same(executable, graph, {"x0": x})


@pytest.mark.parametrize("named", [False, True])
def test_loops_that_were_split_may_merge_into_one(instruction_set, named):
    def pooled_after_shuffle(x):
        height, width, _, _, channels = x.shape
        shuffled = ops.reshape(ops.transpose(x, permutation=(0, 2, 1, 3, 4)), [2 * height, 2 * width, channels])
        return ops.reduce_sum(shuffled, axes=[0, 1])

    def pooled(x):
        return pooled_after_shuffle(ops.reshape(x, [*x.shape[:2], 2, 2, 16]))

    assert_agrees(pooled, floats(5, 6, 64), named=named, instruction_set=instruction_set)
