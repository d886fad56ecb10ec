"""The static form. The quick tests run it on the reference back end, and the others on the HTP's simulator."""

import numpy as np
import onnx
import pytest
from support.onnx_text import floats
from support.quantizing import error_of, perceptron, rows, with_weights

import webnn
from webnn import ops
from webnn.cli import main
from webnn.ir import DataType
from webnn.quantization import api
from webnn.quantization.static import Static

pytestmark = pytest.mark.filterwarnings("error::webnn.FallbackWarning")

IMAGE = (1, 3, 16, 16)


def convolutional(context):
    text = """g (float[1, 3, 16, 16] x) => (float[1, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b)
        r = Relu(a)
        p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)
        d = Conv<group = 16, pads = [1, 1, 1, 1]>(p, w2, b)
        c = Clip(d, zero, six)
        e = Conv(c, w3)
        s = Add(e, p)
        q = AveragePool<kernel_shape = [2, 2]>(s)
        m = GlobalAveragePool(q)
        f = Flatten(m)
        y = Gemm<transB = 1>(f, w4, b4) }"""
    weights = {"w1": floats(16, 3, 3, 3) / 5, "w2": floats(16, 1, 3, 3) / 3, "w3": floats(16, 16, 1, 1, seed=1) / 4}
    others = {"w4": floats(10, 16), "b": floats(16), "b4": floats(10), "zero": np.float32(0), "six": np.float32(6)}
    return with_weights(text, context, **weights, **others)


def transformer(context):
    text = """g (int32[1, 8] ids, float[1, 8] mask) => (float[1, 8, 32] y) {
        e = Gather(table, ids)
        n = LayerNormalization(e, gain, bias)
        q = MatMul(n, wq)
        k = MatMul(n, wk)
        v = MatMul(n, wv)
        t = Transpose<perm = [0, 2, 1]>(k)
        s = MatMul(q, t)
        masked = Add(s, mask)
        p = Softmax(masked)
        o = MatMul(p, v)
        r = Add(o, n)
        h = MatMul(r, w1)
        b = Add(h, bias)
        g = Gelu(b)
        d = MatMul(g, wv)
        y = LayerNormalization(d, gain, bias) }"""
    weights = {name: floats(32, 32, seed=seed) / 12 for seed, name in enumerate(["wq", "wk", "wv", "w1"])}
    return with_weights(text, context, table=floats(50, 32), gain=1 + floats(32) / 9, bias=floats(32), **weights)


def sentences(count, hidden=0.0):
    mask = np.float32([[0] * 5 + [hidden] * 3])
    return [
        {"ids": np.random.default_rng(seed).integers(50, size=(1, 8), dtype=np.int32), "mask": mask}
        for seed in range(count)
    ]


def on_reference():
    return webnn.create_context("reference")


@pytest.fixture
def static_anywhere(monkeypatch):
    monkeypatch.setattr(api, "_scheme", lambda model, to, observer: Static(observer, DataType(to)))


@pytest.fixture(scope="module")
def qnn():
    pytest.importorskip("onnxruntime_qnn")
    return webnn.create_context("qnn", fallback=False)


def is_between_levels(node, graph):
    readers = [each for each in graph.nodes if node.output in each.operands]
    reads_levels = all(value.made_by(ops.dequantize_linear) for value in node.operands)
    return reads_levels and {each.operator for each in readers} == {ops.quantize_linear}


def test_every_node_of_a_convolutional_network_reads_and_gives_bytes(static_anywhere):
    model = convolutional(on_reference())
    small = webnn.quantize(model, samples=rows(3, *IMAGE))
    working = [node for node in small.graph.nodes if node.operator not in (ops.quantize_linear, ops.dequantize_linear)]
    assert all(is_between_levels(node, small.graph) for node in working)
    assert not {ops.relu, ops.clamp} & {node.operator for node in working}
    assert {layer.form for layer in small.report.layers} == {"int8 with uint8 activations"}
    assert error_of(small, model, rows(1, *IMAGE, first_seed=1)[0]) < 0.03


@pytest.mark.full
def test_scores_are_not_rounded_on_the_grid_of_the_boxes_beside_them(static_anywhere):
    text = """g (float[1, 3, 16, 16] x) => (float[1, 4, 16, 16] y) {
        h = Conv(x, w)
        boxes = Mul(h, side)
        scores = Sigmoid(h)
        y = Concat<axis = 1>(boxes, scores) }"""
    model, (sample,) = with_weights(text, on_reference(), w=floats(2, 3, 1, 1), side=np.float32(640)), rows(1, *IMAGE)
    small = webnn.quantize(model, samples=[sample])
    np.testing.assert_allclose(small.run(sample)["y"][:, 2:], model.run(sample)["y"][:, 2:], atol=0.02)


@pytest.mark.full
@pytest.mark.parametrize("hidden", [-1e4, -np.inf])
def test_a_mask_that_hid_nothing_in_the_samples_still_hides(static_anywhere, hidden):
    model = transformer(on_reference())
    small = webnn.quantize(model, samples=sentences(3))
    assert error_of(small, model, sentences(9, hidden)[-1]) < 0.01


@pytest.mark.full
@pytest.mark.parametrize("size", [0, 1e-12])
def test_the_bias_of_a_dead_channel_survives(static_anywhere, size):
    text = "g (float[1, 3, 16, 16] x) => (float[1, 2, 16, 16] y) { y = Conv(x, w, b) }"
    weights = floats(2, 3, 1, 1) * np.float32([1, size])[:, None, None, None]
    model = with_weights(text, on_reference(), w=weights, b=np.float32([0, 3]))
    (sample,) = rows(1, *IMAGE)
    np.testing.assert_allclose(webnn.quantize(model, samples=[sample]).run(sample)["y"][0, 1], 3, atol=0.02)


@pytest.mark.full
def test_a_float16_model_keeps_its_types(static_anywhere):
    model, samples = perceptron(on_reference(), np.float16), rows(3, 50, 64, dtype=np.float16)
    small = webnn.quantize(model, samples=samples)
    assert small.run(samples[0])["y"].dtype == np.float16
    assert error_of(small, model, samples[0]) < 0.03


def test_samples_are_needed(static_anywhere):
    with pytest.raises(ValueError, match="needs samples"):
        webnn.quantize(perceptron(on_reference()))


@pytest.mark.full
@pytest.mark.parametrize(
    ("network", "samples", "to", "most_error"),
    [
        (convolutional, rows(9, *IMAGE), "int8", 0.03),
        (convolutional, rows(9, *IMAGE), "int4", 0.1),
        (transformer, sentences(9, -1e4), "int8", 0.01),
        (transformer, sentences(9, -1e4), "int4", 0.1),
    ],
)
def test_the_htp_takes_it_whole(qnn, tmp_path, network, samples, to, most_error):
    unseen, *seen = samples
    small = webnn.quantize(network(qnn), to, samples=seen)
    webnn.export(small, path := tmp_path / "small.onnx")
    for each in small, webnn.load(path, qnn), webnn.load(path):
        assert error_of(each, network(on_reference()), unseen) < most_error
    (theirs,) = pytest.importorskip("onnxruntime").InferenceSession(path).run(None, unseen)
    assert np.linalg.norm(theirs - small.run(unseen)["y"]) < 0.02 * np.linalg.norm(theirs)
    nodes = onnx.load(path).graph.node
    makers = {name: node.op_type for node in nodes for name in node.output}
    for node in nodes:
        if node.op_type in ("Conv", "MaxPool", "Gelu", "LayerNormalization") and makers[node.input[0]] != "Mul":
            assert {makers.get(name) for name in node.input} == {"DequantizeLinear"}


@pytest.mark.full
def test_max_error_widens_the_activations(qnn):
    small = webnn.quantize(convolutional(qnn), samples=rows(8, *IMAGE), max_error=0.006)
    assert small.report.error <= 0.006
    assert "int8 with uint16 activations" in {layer.form for layer in small.report.layers}


@pytest.mark.full
@pytest.mark.parametrize("bounds", [(0.5, 2), (-2, -0.5), (-0.5, 2), (0, 2)])
def test_a_clamp_between_layers_is_kept(qnn, bounds):
    text = (
        "g (float[1, 3, 16, 16] x) => (float[1, 3, 16, 16] y) { h = Conv(x, w) c = Clip(h, low, high) y = Conv(c, w) }"
    )
    model = with_weights(text, qnn, w=floats(3, 3, 1, 1), low=np.float32(bounds[0]), high=np.float32(bounds[1]))
    assert webnn.quantize(model, samples=rows(4, *IMAGE)).report.error < 0.04


@pytest.mark.full
@pytest.mark.parametrize(("node", "zero"), [("Clip(h, low, high)", 128), ("Relu(h)", 128), ("Relu(h)", 0)])
def test_a_clamp_is_not_left_to_levels_that_reach_beyond_it(qnn, node, zero):
    text = f"""g (float[64] x) => (float[64] y) {{
        q = QuantizeLinear(x, scale, middle)
        h = DequantizeLinear(q, scale, middle)
        c = {node}
        r = QuantizeLinear(c, scale, zero)
        y = DequantizeLinear(r, scale, zero) }}"""
    numbers = {"scale": np.float32(1 / 32), "middle": np.uint8(128), "zero": np.uint8(zero)}
    ours, theirs = (
        with_weights(text, c, low=np.float32(-0.5), high=np.float32(1), **numbers) for c in (qnn, on_reference())
    )
    steps = [np.rint(32 * each.run({"x": floats(64)})["y"]) for each in (ours, theirs)]
    np.testing.assert_allclose(*steps, atol=1)


@pytest.mark.full
def test_the_command_writes_it_for_that_back_end(qnn, tmp_path, capsys):
    webnn.export(perceptron(on_reference()), source := tmp_path / "model.onnx", dimensions={"n": 5})
    np.save(sample := tmp_path / "x.npy", floats(5, 64))
    assert main(["quantize", str(source), str(tmp_path / "small.onnx"), "-b", "qnn"]) == 1
    assert main(["quantize", str(source), str(tmp_path / "small.onnx"), "-b", "qnn", "-i", str(sample)]) == 0
    assert "2 in int8 with uint8 activations" in capsys.readouterr().out
