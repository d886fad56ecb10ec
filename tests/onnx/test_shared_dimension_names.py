import numpy as np
import onnx
import pytest
from support.onnx_text import assert_gives, floats, load, parse

import webnn
from webnn.importers import Origin
from webnn.importers.selection import Selector

JOINED = "g (float[batch, n] past, float[batch, n] x) => (float[batch, n] y) { y = Concat<axis=1>(past, x) }"
ADDED = "g (float[batch, n] x, float[batch, n] mask) => (float[batch, n] y) { y = Add(x, mask) }"


def assert_joins(model, past, new):
    feeds = {"past": floats(2, past), "x": floats(2, new)}
    assert_gives(model, feeds, np.concatenate(list(feeds.values()), 1))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_inputs_may_differ_in_a_size_that_they_name_alike(backend):
    model = load(JOINED, backend)
    for past, new in (3, 3), (0, 4), (5, 1), (2, 2):
        assert_joins(model, past, new)
    feeds = {"past": floats(2, 3), "x": floats(2, 4)}
    assert model.run(feeds, ["y"])["y"].shape == (2, 7)
    executable, inputs = model.executable_for(feeds)
    assert executable.run(inputs)["y"].shape == (2, 7)


def test_sizes_that_agree_keep_the_usual_graph_and_all_that_clash_alike_share_another():
    model = load(JOINED)
    usual, *others = (
        model.graph_for({"past": floats(2, past), "x": floats(2, new)}) for past, new in [(3, 3), (0, 2), (9, 4)]
    )
    assert usual is model.graph
    assert others[0] is others[1] is not usual


def test_a_clash_that_has_run_before_is_not_selected_again(monkeypatch):
    assert_joins(model := load(JOINED), 2, 3)
    with pytest.raises(TypeError, match='"x" is float64'):
        model.run({"past": floats(2, 2), "x": np.ones((2, 3))})
    monkeypatch.delattr(Selector, "select")
    assert_joins(model, 5, 1)


def test_sizes_that_clash_may_decide_a_rank():
    model = load("g (float[n, n] x) => (float[] y) { y = Squeeze(x) }")
    for shape in (1, 3), (2, 3), (3, 1), (2, 2):
        assert_gives(model, {"x": (x := floats(*shape))}, x.squeeze())


def test_one_input_may_use_a_name_twice():
    model = load("g (float[height, height] x) => (float[height, height] y) { y = Transpose(x) }")
    assert_gives(model, {"x": (x := floats(2, 3))}, x.T)


def test_a_size_of_one_broadcasts():
    assert_gives(load(ADDED), {"x": (x := floats(4, 3)), "mask": (mask := floats(1, 3))}, x + mask)


def test_sizes_may_clash_in_a_model_whose_inputs_decide_its_graph():
    model = load("g (float[n, n] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }")
    assert_gives(model, {"x": (x := floats(2, 3)), "axes": [1]}, x.sum(1))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_sizes_that_must_agree_are_explained_by_their_name(backend):
    model = load(ADDED, backend)
    with pytest.raises(TypeError, match=r'input "mask" has the shape \[2, 4\].*must have size 3, as n is in "x"'):
        model.run({"x": floats(2, 3), "mask": floats(2, 4)})
    with pytest.raises(TypeError, match=r"must be float32\[batch, n\]: it needs 2 axes"):
        model.run({"x": floats(2, 3), "mask": floats(4)})


def test_a_name_that_clashes_no_longer_binds_the_input_of_a_branch():
    model = load("""
        g (float[1, n] x, float[1, n] mask, float[1, n] past, bool cached) => (float[1, n] y) {
            all = If <
                then_branch = later () => (float[1, n] joined) { joined = Concat<axis=1>(past, x) },
                else_branch = first () => (float[1, n] same) { same = Identity(x) }
            > (cached)
            y = Mul(all, mask)
        }
    """)
    assert_gives(model, {"x": [[3]], "mask": [[0, 1, 1]], "past": [[1, 2]], "cached": True}, [[0, 2, 3]])


def test_a_warm_start_runs_sizes_that_clash(tmp_path, monkeypatch):
    onnx.save(parse(JOINED), path := tmp_path / "joined.onnx")
    webnn.load(path)
    assert_joins(webnn.load(path), 2, 3)
    monkeypatch.delattr(Origin, "read")
    assert_joins(webnn.load(path), 5, 4)
