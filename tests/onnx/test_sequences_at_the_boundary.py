"""Sequences and optionals as a model's inputs and outputs, and the loop over a sequence that `EmbeddingBag` becomes."""

import json

import numpy as np
import onnx
import pytest
from support.onnx_text import assert_gives, floats, load, on_both_back_ends, parse

import webnn
from webnn.cli import main
from webnn.tools.sample_inputs import sample_inputs

DOUBLED = """g (seq(float[?,?]) xs) => (seq(float[?,?]) ys) {
    ys = SequenceMap (xs) <body = b (float[?,?] x) => (float[?,?] y) { y = Add (x, x) }> }"""


def assert_lists_equal(actual, expected):
    assert isinstance(actual, list)
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@on_both_back_ends
def test_one_compilation_serves_all_lengths_and_sizes(backend):
    model = load(DOUBLED, backend)
    assert model.inputs["xs"].data_type == model.outputs["ys"].data_type == "sequence<float32>"
    for shapes in [(2, 3)], [(1, 1), (0, 4), (5, 2)], [(3, 3)] * 9:
        xs = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
        assert_lists_equal(model.run({"xs": xs})["ys"], [x * 2 for x in xs])
    assert len(model.executables) == 1
    assert model.run({"xs": []}) == {"ys": []}
    assert_lists_equal(model.run({"xs": (1, 2.5)}, state=model.new_state())["ys"], np.float32([2, 5]))
    assert len(model.run(sample_inputs(model))["ys"]) == 1


@on_both_back_ends
def test_an_output_may_mix_ranks(backend):
    model = load("g (float[n,2] x, float s) => (ys, x) { ys = SequenceConstruct (s, x) }", backend)
    x = floats(3, 2)
    results = model.run({"x": x, "s": 4})
    assert list(results) == list(model.outputs) == ["ys", "x"]
    assert_lists_equal(results["ys"], [np.float32(4), x])


@on_both_back_ends
def test_an_optional_input_may_be_none_or_left_out(backend):
    text = """g (optional(float[n]) extra, float[n] x) => (y, same) {
        has = OptionalHasElement (extra)
        y = If (has) <then_branch = a () => (r) { e = OptionalGetElement (extra) r = Add (x, e) },
                      else_branch = b () => (r) { r = Neg (x) }>
        same = Identity (extra) }"""
    model, x = load(text, backend), floats(3)
    assert_gives(model, {"x": x, "extra": x}, 2 * x, x)
    for feeds in {"x": x}, {"x": x, "extra": None}:
        y, same = model.run(feeds).values()
        assert same is None
        np.testing.assert_array_equal(y, -x)


@on_both_back_ends
def test_data_may_decide_whether_an_output_is_empty(backend):
    text = """g (bool c, float[n] x) => (y) {
        y = If (c) <then_branch = a () => (r) { s = SequenceConstruct (x, x) r = Optional (s) },
                    else_branch = b () => (r) { r = Optional () }> }"""
    model, x = load(text, backend), floats(3)
    assert model.outputs["y"].data_type == "optional<sequence<float32>>"
    assert model.run({"c": False, "x": x}) == {"y": None}
    assert_lists_equal(model.run({"c": True, "x": x})["y"], [x, x])


@pytest.mark.full
def test_a_model_from_the_cache_knows_its_sequences(tmp_path):
    onnx.save(parse(DOUBLED), tmp_path / "m.onnx")
    for _ in range(2):
        assert_lists_equal(webnn.load(tmp_path / "m.onnx").run({"xs": [floats(2, 2)]})["ys"], [floats(2, 2) * 2])


@pytest.mark.parametrize(
    ("feeds", "error", "problem"),
    [
        ({}, TypeError, 'pass "xs": a list of float32'),
        ({"xs": floats(2, 2)}, TypeError, "must be a list of arrays, not ndarray"),
        ({"xs": None}, TypeError, "must be a list of arrays, not NoneType"),
        ({"xs": [floats(2), np.zeros(2)]}, TypeError, 'tensor 1 of input "xs" is float64'),
        ({"xs": [floats(2), floats(2, 2)]}, webnn.NotSupportedError, r"ranks \[1, 2\]"),
    ],
)
def test_a_bad_sequence_is_named(feeds, error, problem):
    with pytest.raises(error, match=problem):
        load(DOUBLED).run(feeds)


@on_both_back_ends
def test_bags_of_rows_between_offsets(backend):
    """The bounds of each bag are themselves slices, so that data decides how many bounds there are."""
    text = """g (float[n,3] rows, int64[m] offsets, int64 bags) => (y) <int64[1] one = {1}, int64[1] zero = {0}> {
        none = SequenceEmpty ()
        first = Identity (zero)
        sums, last = Loop (bags, , none, first) <body = b (int64 i, bool go, before, at) => (go, after, next) {
            next = Add (at, one)
            beyond = Add (next, one)
            start = Slice (offsets, at, next)
            end = Slice (offsets, next, beyond)
            bag = Slice (rows, start, end)
            sum = ReduceSum (bag, zero)
            after = SequenceInsert (before, sum)
        }>
        y = ConcatFromSequence <axis = 0> (sums) }"""
    model, rows, offsets = load(text, backend), floats(8, 3), [0, 3, 3, 8]
    assert_gives(model, {"rows": rows, "offsets": offsets, "bags": 3}, [rows[:3].sum(0), [0] * 3, rows[3:].sum(0)])
    with pytest.raises(TypeError, match="1 starts and 0 ends"):
        model.run({"rows": rows, "offsets": offsets, "bags": 4})


@pytest.mark.parametrize("count", [0, 1, 2])
def test_data_may_decide_how_many_axes_are_sliced(count):
    text = """g (float[4,5] x, int64[2] a, int64[2] b, bool[2] kept) => (y) {
        starts = Compress (a, kept) ends = Compress (b, kept) y = Slice (x, starts, ends) }"""
    x = floats(4, 5)
    feeds = {"x": x, "a": [1, -3], "b": [3, 4], "kept": np.arange(2) < count}
    assert_gives(load(text), feeds, x[(slice(1, 3), slice(-3, 4))[:count]])


def test_the_command_line_shows_sequences_and_float8(tmp_path, capsys):
    text = """g (seq(float[2]) xs, float8e4m3fn[1] w) => (seq(float[2]) ys, float8e5m2[1] q) {
        ys = Identity (xs) q = Cast <to = 19> (w) }"""
    onnx.save(parse(text), path := str(tmp_path / "m.onnx"))
    assert main(["inspect", path]) == 0
    assert "xs  sequence<float32>[2]" in capsys.readouterr().out
    assert main(["run", path, "--backend", "reference", "--json"]) == 0
    outputs = json.loads(capsys.readouterr().out)["outputs"]
    assert outputs["ys[0]"]["shape"] == [2]
    assert outputs["q"] == {"data_type": "float8_e5m2", "shape": [1], "values": [1]}
