from functools import partial
from statistics import NormalDist

import numpy as np
import onnx
import pytest
from support.single_nodes import Fed, single_node

import webnn

COUNT = 20_000


def load(model):
    return webnn.load(model, webnn.create_context(backend="reference"))


def drawn(op_type, *inputs, **attributes):
    model, feeds = single_node(op_type, *inputs, seed=1.0, **attributes)
    return load(model).run(feeds)["y0"]


def distance(samples, cumulative):
    """Kolmogorov's statistic, which exceeds 1.95 for one true sample in a thousand."""
    expected = cumulative(np.sort(samples.astype("float64").ravel()))
    return np.abs(expected - np.arange(samples.size) / samples.size).max() * samples.size**0.5


def test_uniform_numbers_fill_their_range_independently():
    samples = drawn("RandomUniform", shape=[COUNT], low=-1.0, high=3.0)
    assert samples.dtype == "float32" and distance(samples, lambda x: (x + 1) / 4) < 1.95
    assert abs(np.corrcoef(samples[1:], samples[:-1])[0, 1]) < 4 / COUNT**0.5


def test_narrow_floats_stay_below_the_upper_limit():
    samples = drawn("RandomUniformLike", Fed(np.zeros(COUNT, "float16"), 1))
    assert samples.dtype == "float16" and samples.min() >= 0 and samples.max() < 1


def test_normal_numbers_have_their_distribution():
    samples = drawn("RandomNormalLike", Fed(np.zeros((2, COUNT), "float64"), 2), mean=2.0, scale=3.0)
    assert distance(samples, np.vectorize(NormalDist(2, 3).cdf)) < 1.95


def test_choices_follow_their_chances():
    chances = np.float32([0.1, 0, 0.6, 0.3])
    with np.errstate(divide="ignore"):
        choices = drawn("Multinomial", Fed(np.log(chances)[None] + 50), sample_size=COUNT)
    np.testing.assert_allclose(np.bincount(choices[0]) / COUNT, chances, rtol=0.08)
    np.testing.assert_allclose(drawn("Bernoulli", Fed(np.tile(chances, (COUNT, 1)))).mean(0), chances, rtol=0.08)


@pytest.mark.parametrize("seed", [None, 0.0, 7.0])
def test_runs_draw_on_and_only_a_seed_makes_loads_repeat(seed):
    source, _ = single_node("RandomNormal", shape=[8], seed=seed)
    model = load(source)
    assert model.inputs == {}
    results = {each.run({})["y0"].tobytes() for each in (model, model, load(source))}
    assert len(results) == (3 if seed is None else 2)


@pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.full)])
def test_nodes_with_one_seed_each_read_the_same_sequence(backend):
    source = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        g (int64 n, bool flag) => (float[] whole, float[] looped, float[] picked) {
            whole = RandomUniform <shape = [12], seed = 5.0> ()
            looped = Loop(n, "") <body = step (int64 i, bool go) => (bool more, float[2] x) {
                more = Identity(go)
                x = RandomUniform <shape = [2], seed = 5.0> ()
            }>
            picked = If(flag) <
                then_branch = a () => (float[3] u) { u = RandomUniform <shape = [3], seed = 5.0> () },
                else_branch = b () => (float[3] v) { v = Constant <value = float[3] {0, 0, 0}> () }>
        }""")
    model = webnn.load(source, webnn.create_context(backend))
    peer = pytest.importorskip("onnxruntime").InferenceSession(source.SerializeToString())
    for run in model.run, partial(run_on, peer):
        runs = [run({"n": np.array(n), "flag": np.array(flag)}) for n, flag in [(2, True), (1, False), (3, True)]]
        sequence = runs[0]["whole"]
        assert np.array_equal(np.concatenate([each["looped"] for each in runs]).ravel(), sequence)
        assert np.array_equal([runs[0]["picked"], runs[2]["picked"]], sequence[:6].reshape(2, 3))


def run_on(session, feeds):
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds)))


@pytest.mark.parametrize("seeds", [("", ""), (", seed = 1.0", ", seed = 2.0")])
def test_each_node_and_each_iteration_draws_anew(seeds):
    source = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]> g (int64 n) => (float[N, 4] a, float[N, 4] b) {{
            a, b = Loop(n, "") <body = step (int64 i, bool go) => (bool more, float[4] x, float[4] y) {{
                more = Identity(go)
                x = RandomUniform <shape = [4]{seeds[0]}> ()
                y = RandomUniform <shape = [4]{seeds[1]}> ()
            }}>
        }}""")
    rows = np.concatenate(list(load(source).run({"n": 3}).values()))
    assert len(np.unique(rows, axis=0)) == 6
