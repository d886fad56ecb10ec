from collections import Counter

import numpy as np
import onnx
import pytest
from support.onnx_text import floats
from support.quantizing import error_of, perceptron, rows, with_weights

import webnn
from webnn import ops
from webnn.errors import BadIndexError
from webnn.quantization import invention
from webnn.quantization.layers import find_layers

IDS = {"ids": np.array([[0, 5, -1, 99]])}
TIED = """g (int64[b, n] ids) => (float[b, n, 100] y, float[b, n, w] e) {
    e = Gather(table, ids)
    t = Transpose(table)
    h = Tanh(e)
    y = MatMul(h, t) }"""
DECODER = """g (int64[b, n] input_ids, float[b, 1, p, 32] past_0)
    => (float[b, n, 64] logits, float[b, 1, t, 32] present_0) {
    e = Gather(table, input_ids)
    one = Constant<value_ints = [1]>()
    key = Unsqueeze(e, one)
    present_0 = Concat<axis = 2>(past_0, key)
    logits = MatMul(e, head) }"""


def on_reference():
    return webnn.create_context("reference")


def forms(model):
    return [layer.form for layer in model.report.layers]


def exported(model, folder):
    webnn.export(model, path := folder / "small.onnx")
    onnx.checker.check_model(proto := onnx.load(path))
    return path, proto


def on_onnx_runtime(path, feeds):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return session.run(None, feeds)


def test_matmuls_run_on_the_kernel_for_blocks():
    model = perceptron()
    small = webnn.quantize(model, "int4")
    assert forms(small) == ["int4 blocks"] * 2
    assert [node["accuracy_level"] for node in small.graph.nodes if node.operator is ops.matmul_n_bits] == [4, 4]
    assert 0.02 < error_of(small, model, rows(1, 50, 64)[0]) < 0.12
    assert small.report.weight_bytes.after < 0.18 * small.report.weight_bytes.before


def test_samples_lower_the_error_on_other_inputs():
    def sample(seed):
        return {"x": floats(200, 5, seed=seed) @ floats(5, 64) + 0.1 * floats(200, 64, seed=seed + 50)}

    model = perceptron(on_reference())
    blind, fitted = (webnn.quantize(model, "int4", samples=samples) for samples in (None, [sample(1), sample(2)]))
    assert error_of(fitted, model, sample(9)) < 0.5 * error_of(blind, model, sample(9))


@pytest.mark.parametrize("count", [1, 8, 64])
def test_a_few_rows_do_no_harm(count):
    model, (unseen,) = perceptron(on_reference()), rows(1, 500, 64, first_seed=7)
    blind, fitted = (webnn.quantize(model, "int4", samples=samples) for samples in (None, rows(1, count, 64)))
    assert error_of(fitted, model, unseen) < 1.1 * error_of(blind, model, unseen)


@pytest.mark.full
def test_max_error_widens_layers_to_eight_bits():
    small = webnn.quantize(perceptron(), "int4", samples=rows(4, 40, 64), max_error=0.02)
    assert forms(small) == ["int8 blocks"] * 2
    assert small.report.error <= 0.02


@pytest.mark.parametrize("width", [16, 33, 96])
@pytest.mark.parametrize("dtype", ["float", pytest.param("float16", marks=pytest.mark.full)])
def test_tied_weights_are_exported_once(tmp_path, width, dtype):
    table = floats(100, width).astype(dtype.replace("float16", "f2").replace("float", "f4"))
    model = with_weights(TIED.replace("float", dtype).replace(", w]", f", {width}]"), on_reference(), table=table)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(invention, "ENOUGH_TOKENS", 0)
        small = webnn.quantize(model, "int4")
    assert error_of(small, model, IDS) < 0.12
    path, proto = exported(small, tmp_path)
    kinds = Counter(node.op_type for node in proto.graph.node)
    assert kinds["GatherBlockQuantized"] == kinds["MatMulNBits"] == 1
    stored = [tensor for tensor in proto.graph.initializer if tensor.dims[:1] == [100] and tensor.dims[1:]]
    assert len(stored) == 3  # Levels, scales and zero points.
    again = webnn.load(path, on_reference()).run(IDS)
    for theirs, (name, ours) in zip(on_onnx_runtime(path, IDS), small.run(IDS).items()):
        np.testing.assert_array_equal(again[name], ours)
        assert np.linalg.norm(theirs - ours) < (0.01 if name == "y" else 0.001) * np.linalg.norm(np.float32(ours))


@pytest.mark.parametrize("index", [100, -101])
def test_an_index_outside_the_table_stays_an_error(tmp_path, index):
    model = with_weights("g (int64[n] ids) => (float[n, 64] e) { e = Gather(table, ids) }", table=floats(100, 64))
    small, feeds = webnn.quantize(model, "int4"), {"ids": np.array([index])}
    path, _ = exported(small, tmp_path)
    for each in small, webnn.load(path):
        with pytest.raises(BadIndexError):
            each.run(feeds)
    assert on_onnx_runtime(path, {"ids": np.zeros(0, np.int64)})[0].shape == (0, 64)
    with pytest.raises(Exception, match="out of data bounds"):
        on_onnx_runtime(path, feeds)


@pytest.mark.parametrize(
    ("table", "form"),
    [
        (floats(16, 96), "int4 blocks"),
        (floats(15, 96), "int8 blocks"),
        (
            np.cos(np.arange(500, dtype=np.float32)[:, None] * np.geomspace(1, 1e-4, 96, dtype=np.float32)),
            "int8 blocks",
        ),
    ],
)
def test_tables_of_positions_and_segments_get_eight_bits(tmp_path, table, form):
    model = with_weights("g (int64[n] ids) => (float[n, 96] e) { e = Gather(table, ids) }", on_reference(), table=table)
    small, feeds = webnn.quantize(model, "int4"), {"ids": np.arange(15)}
    assert forms(small) == [form]
    assert error_of(small, model, feeds) < (0.1 if form == "int4 blocks" else 0.007)
    np.testing.assert_array_equal(on_onnx_runtime(exported(small, tmp_path)[0], feeds)[0], small.run(feeds)["e"])


def test_convolutions_get_int8():
    text = "g (float[1, 16, 8, 8] x) => (float[1, 32, 6, 6] y) { y = Conv(x, w) }"
    model = with_weights(text, on_reference(), w=floats(32, 16, 3, 3))
    small = webnn.quantize(model, "int4")
    assert forms(small)[0].startswith("int8")
    assert error_of(small, model, rows(1, 1, 16, 8, 8)[0]) < 0.02


def invented(model, given=()):
    return invention.with_invented_samples(model, find_layers(model.graph), given)


def counting_decoder():
    """It is all but sure that each token is followed by the next."""
    table = floats(64, 32)
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    return with_weights(DECODER, on_reference(), table=table, head=200 * np.roll(table, 1, axis=0).T)


def test_a_decoder_writes_its_own_samples():
    texts = np.concatenate([sample["input_ids"] for sample in invented(counting_decoder())])
    assert texts.size == invention.ENOUGH_TOKENS
    assert len(set(texts[:, 0])) > 10
    np.testing.assert_array_equal(texts[:, 1:], (texts[:, :-1] + 1) % 64)


@pytest.mark.parametrize(("tokens", "added"), [(invention.ENOUGH_TOKENS, 0), (invention.ENOUGH_TOKENS - 1, 1)])
def test_samples_are_made_up_only_where_they_are_short(tokens, added):
    assert len(invented(counting_decoder(), [{"input_ids": np.zeros((1, tokens), np.int64)}])) == 1 + added


def test_made_up_texts_are_no_longer_than_the_model_allows():
    text = """g (int64[1, n] ids, int32[1, n] position_ids) => (float[1, n, 32] y) {
        p = Gather(places, position_ids)
        e = Gather(table, ids)
        h = Add(e, p)
        y = MatMul(h, w) }"""
    model = with_weights(text, on_reference(), table=floats(50, 32), places=floats(40, 32), w=floats(32, 32))
    assert {sample["ids"].shape for sample in invented(model)} == {(1, 32)}


def test_nothing_is_made_up_for_an_input_of_unknown_meaning():
    text = """g (int64[1, n] ids, float[1] gain) => (float[1, n, 32] y) {
        e = Gather(table, ids)
        h = Mul(e, gain)
        y = MatMul(h, w) }"""
    assert invented(with_weights(text, on_reference(), table=floats(50, 32), w=floats(32, 32))) == []
