"""Attention with `precision="int16"`: its error, its range, what extreme rows reach, and where float32 stays."""

from functools import cache, partial

import numpy as np
import pytest
from support.templates import assert_agrees, compiled, every_instruction_set, graph_of, kernel_kinds, normal

from webnn import ops, reference
from webnn.compiler.isa import host_target

ERROR = 4e-4
ROUNDED = "ManyRoundedQueries"
LENGTHS = [{"q": q, "k": k} for q, k in [(64, 64), (67, 301), (130, 65), (63, 70), (70, 1)]]


@pytest.fixture(autouse=True)
def _prepare(monkeypatch, request):
    monkeypatch.setenv("WEBNN_GUARD_PAGES", "1")
    parameters = getattr(request.node, "callspec", None)
    if not host_target(parameters and parameters.params.get("instruction_set")).gains_from("int16"):
        pytest.skip("int16 is no faster with this instruction set")


def operands(features=33, value_features=41, queries="q", keys="k"):
    return {"query": [2, 4, queries, features], "key": [2, 2, keys, features], "value": [2, 2, keys, value_features]}


@pytest.mark.full
@every_instruction_set
@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ({"mask": [2, 1, 1, "k"]}, {"query_scale": 0.5}),
        ({"mask": ["q", "k"]}, {}),
        ({"sinks": [4]}, {"causal": True, "window": 65, "softcap": 3.0}),
        ({"key_counts": ("int64", [2])}, {"causal": True}),
    ],
    ids=str,
)
def test_any_lengths_and_options(instruction_set, inputs, options):
    graph = graph_of(partial(ops.attention, **options), **operands(), **inputs)
    feeds = {"key_counts": np.array([0, 67])} if "key_counts" in inputs else None
    context = {"precision": "int16", "instruction_set": instruction_set}
    assert_agrees(graph, *LENGTHS, tolerance=ERROR, uses=ROUNDED, feeds=feeds, **context)


@cache
def masked(threads=2):
    graph = graph_of(ops.attention, **operands(queries=70, keys=151), mask=[70, 151])
    executable = compiled(graph, precision="int16", threads=threads)
    assert ROUNDED in kernel_kinds(executable)
    return graph, executable


def ordinary_feeds():
    return {value.name: normal(*value.shape) for value in masked()[0].inputs}


def results(feeds):
    """In int16, and from the reference."""
    graph, executable = masked()
    with np.errstate(all="ignore"):
        return executable.run(feeds)["0"].copy(), reference.evaluate(graph, feeds)["0"]


def assert_rows_agree(actual, expected):
    """Each within a share of its own largest finite result."""
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    sizes = np.abs(expected).max(-1, keepdims=True, where=is_finite, initial=0)
    errors = np.subtract(actual, expected, where=is_finite, out=np.zeros_like(actual))
    assert (np.abs(errors) <= 2 * ERROR * sizes).all()


@pytest.mark.parametrize("size", [1, 1e-11, 1e-13, 1e-30, 1e15, 1e17, 1e30])
def test_accuracy_holds_at_any_magnitude(size):
    for factors in {"query": size, "key": 1 / size}, {"value": size}:
        assert_rows_agree(*results({name: x * factors.get(name, 1) for name, x in ordinary_feeds().items()}))


@pytest.mark.parametrize("name", ["query", "key", "value"])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_come_out_as_in_float32(name, special):
    feeds = ordinary_feeds()
    feeds[name][0, 1, 5, 3] = feeds[name][1, 0, -1, -1] = special
    feeds["mask"][:30, 5] = -np.inf
    assert_rows_agree(*results(feeds))


@pytest.mark.parametrize("name", ["key", "value"])
@pytest.mark.parametrize("size", [0, 1e12, 1e30])
def test_a_huge_or_empty_row_does_not_coarsen_queries_that_do_not_read_it(name, size):
    feeds = ordinary_feeds()
    feeds[name][:, :, 40] *= size
    feeds["mask"][:35, 40] = -np.inf
    assert_rows_agree(*(result[:, :, :35] for result in results(feeds)))


@pytest.mark.parametrize("spread", [1, 2, 3, 33])
def test_no_sum_leaves_int32_when_all_rows_are_alike(spread):
    feeds = {name: np.ones_like(x) for name, x in ordinary_feeds().items()}
    feeds["query"][..., spread:] = feeds["key"][..., spread:] = 0
    feeds["key"][:, :, 100:] *= -1
    feeds["value"][:, :, 100:] *= -0.25
    feeds["mask"][np.arange(151) > 2 * np.arange(70)[:, None]] = -np.inf
    assert_rows_agree(*results(feeds))


@pytest.mark.full
def test_threads_do_not_change_a_bit():
    np.testing.assert_array_equal(*(masked(threads)[1].run(ordinary_feeds())["0"] for threads in (2, 3)))


@pytest.mark.full
@pytest.mark.parametrize(
    ("sizes", "window", "reason"),
    [
        ((32, 32, 64, 64), 64, None),
        ((31, 32, 64, 64), None, "features"),
        ((32, 31, 64, 64), None, "features"),
        ((32, 32, 63, 64), None, "queries"),
        ((32, 32, 1, 64), None, "queries"),
        ((32, 32, 64, 63), None, "keys"),
        ((32, 32, 64, 64), 63, "keys in view"),
    ],
)
def test_float32_stays_where_int16_would_be_slower_and_says_why(sizes, window, reason):
    graph = graph_of(partial(ops.attention, window=window), **operands(*sizes))
    program = assert_agrees(graph, tolerance=2e-6 if reason else ERROR, precision="int16").program
    assert program.steps[0].arithmetic[0] == ("float32" if reason else "int16")
    assert reason is None or reason in program.choices[-1].declined["int16"]
