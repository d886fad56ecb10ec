"""What `webnn.quantize` does whatever the scheme."""

import pickle

import numpy as np
import pytest
from support.onnx_text import floats
from support.quantizing import error_of, perceptron, rows, with_weights

import webnn
from webnn.quantization.error import Errors

UNSEEN = {"x": floats(20, 64, seed=7)}


@pytest.fixture(scope="module")
def model():
    return perceptron()


@pytest.fixture(scope="module")
def small(model):
    return webnn.quantize(model, "int8", samples=rows(8, 32, 64))


def test_the_result_is_a_model_that_is_close_and_small(model, small):
    assert isinstance(small, webnn.Model)
    assert (small.inputs, small.outputs, small.context) == (model.inputs, model.outputs, model.context)
    assert 0 < error_of(small, model, UNSEEN) < 0.025
    assert small.report.weight_bytes.after < 0.33 * small.report.weight_bytes.before


def test_the_reported_error_is_that_of_the_samples_held_back(model, small):
    samples = rows(8, 32, 64)
    held_back = {"x": np.concatenate([samples[1]["x"], samples[5]["x"]])}
    assert small.report.error == pytest.approx(error_of(small, model, held_back), rel=1e-4)
    assert "on 2 of 8 samples, which were held back" in str(small.report)


def test_it_pickles(small):
    copy = pickle.loads(pickle.dumps(small))
    assert copy.report == small.report
    assert np.array_equal(copy.run(UNSEEN)["y"], small.run(UNSEEN)["y"])


@pytest.mark.full
def test_max_error_keeps_the_sensitive_layer_wider():
    text = """g (float[n, 64] x) => (float[n, 64] y) {
        [faint] a = MatMul(x, w1)
        [loud] b = MatMul(x, w2)
        y = Add(a, b)
    }"""
    model = with_weights(text, w1=floats(64, 64, seed=1) / 100, w2=floats(64, 64, seed=2))
    small = webnn.quantize(model, samples=rows(4, 16, 64), max_error=0.001)
    assert [(layer.name, layer.form) for layer in small.report.kept] == [("loud", "float32")]
    assert small.report.error <= 0.001
    assert error_of(small, model, UNSEEN) <= 0.001


@pytest.mark.full
def test_max_error_that_cannot_be_met_says_how_close_it_came(model):
    with pytest.raises(ValueError, match=r"max_error=1e-06 cannot be met.* closest .* was 0\.00\d"):
        webnn.quantize(model, samples=rows(2, 16, 64), max_error=1e-6)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"to": "int3"}, TypeError, '"int8" or "int4"'),
        ({"max_error": "2%"}, TypeError, "must be a number"),
        ({"max_error": 0}, ValueError, "positive and finite"),
        ({"max_error": float("nan")}, ValueError, "positive and finite"),
        ({"max_error": 0.1}, ValueError, "at least two samples"),
        ({"max_error": 0.1, "samples": rows(1, 4, 64)}, ValueError, "at least two samples"),
    ],
)
def test_bad_arguments(model, options, kind, message):
    with pytest.raises(kind, match=message):
        webnn.quantize(model, **options)


def test_a_quantised_model_is_refused(small):
    with pytest.raises(webnn.NotSupportedError, match="nothing to quantise"):
        webnn.quantize(small)


def test_a_layer_with_an_infinite_weight_is_kept():
    weights = floats(96, 48)
    weights[3, 4] = np.inf
    (kept,) = webnn.quantize(perceptron(webnn.create_context("reference"), w2=weights)).report.kept
    assert kept == ("second", "float32", "some of its weights are huge or not finite")


@pytest.mark.parametrize(
    ("found", "wanted", "error"),
    [
        ([3.0, 5.0], [3.0, 4.0], 0.2),
        ([3.0, 5.0, -np.inf, np.nan], [3.0, 4.0, -np.inf, np.nan], 0.2),
        ([3.0, np.nan], [3.0, 4.0], np.inf),
        ([3.0], [3.0, 4.0], np.inf),
        ([0.0], [0.0], 0),
        ([1.0], [0.0], np.inf),
        ([1, 2, 3, 9], [1, 2, 3, 4], 0.25),
    ],
)
def test_the_measure_of_error(found, wanted, error):
    errors = Errors()
    errors.add({"y": np.array(found)}, {"y": np.array(wanted)})
    assert errors.worst == pytest.approx(error)


def test_a_built_graph():
    builder = webnn.MLGraphBuilder(webnn.create_context("reference"))
    builder.input("unused", [2])
    graph = builder.build({"y": builder.input("x", ["n", 64]) @ builder.constant(weights := floats(64, 64))})
    small = webnn.quantize(graph, samples=[{**feeds, "unused": floats(2)} for feeds in rows(4, 8, 64)])
    exact = UNSEEN["x"] @ weights
    assert 0 < np.linalg.norm(small.run(UNSEEN)["y"] - exact) < 0.02 * np.linalg.norm(exact)
    with pytest.raises(TypeError, match="use run"):
        small(UNSEEN["x"])


def test_the_file_of_a_model_with_noise_has_only_the_inputs_of_its_original(tmp_path):
    text = "g (float[n, 64] x) => (float[n, 64] y, float[n, 64] noise) { y = MatMul(x, w) noise = RandomNormalLike(y) }"
    context = webnn.create_context("reference")
    webnn.export(webnn.quantize(with_weights(text, context, w=floats(64, 64))), path := tmp_path / "small.onnx")
    session, again = pytest.importorskip("onnxruntime").InferenceSession(path), webnn.load(path, context)
    draws = [noise for _ in range(2) for noise in (session.run(["noise"], UNSEEN)[0], again.run(UNSEEN)["noise"])]
    assert len({noise.tobytes() for noise in draws}) == 4
    assert all(0.9 < noise.std() < 1.1 for noise in draws)


def test_the_report_says_why_an_error_is_infinite():
    text = "g (float[n, 64] x) => (int64[2, k] y) { h = MatMul(x, w) r = Relu(h) y = NonZero(r) }"
    model = with_weights(text, webnn.create_context("reference"), w=floats(64, 64))
    assert "'y' has another shape" in str(webnn.quantize(model, samples=rows(3, 200, 64)).report)


def test_a_sample_on_which_the_model_overflows_does_not_pass_for_exact():
    samples = rows(2, 4, 64)
    samples[1]["x"] = np.full((4, 64), 3e38, np.float32)
    with pytest.raises(TypeError, match="sample 1: the model gives no finite number"):
        webnn.quantize(perceptron(w1=np.abs(floats(64, 96))), samples=samples, max_error=1e-9)
