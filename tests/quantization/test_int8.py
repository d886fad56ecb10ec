"""int8: its levels, its accuracy, the models that it takes, and the files that it gives."""

import numpy as np
import pytest
from support.onnx_text import floats
from support.quantizing import error_of, perceptron, rows, with_weights
from support.tflite_writer import Op, Subgraph, Tensor, fed, write

import webnn
from webnn.compiler.kernels.formats import BytePairs
from webnn.quantization.compensation import Compensation
from webnn.quantization.levels import unsaturating_levels

UNSEEN = {"x": floats(20, 64, seed=7)}


def reference():
    return webnn.create_context("reference")


def kernels_of(model, feeds):
    executable, inputs = model.executable_for(feeds)
    return [step.description for step, _, _ in executable.trace(inputs, 1)[0]]


def convolution(shape, filter, attributes="", context=None, before="Identity"):
    text = f"""g (float[n, {", ".join(map(str, shape))}] x) => (float[{",".join("?" * (len(shape) + 1))}] y) {{
        a = {before}(x)
        y = Conv {attributes} (a, w, b)
    }}"""
    return with_weights(text, context, w=floats(*filter, seed=1), b=floats(filter[0], seed=2))


@pytest.mark.parametrize("seed", range(6))
def test_levels_never_saturate_the_sums_of_pairs(seed):
    rng = np.random.default_rng(seed)
    taps, channels = rng.choice([1, 9]), rng.integers(5, 40)
    weights = rng.standard_t(3, (16, taps * channels)).astype(np.float32) + seed % 3
    weights[3] = 0
    inputs = floats(200, taps * channels, seed=seed) + 1
    rounded = unsaturating_levels(weights, channels, Compensation.of(inputs.T @ inputs) if seed % 2 else None)
    padded = np.pad(rounded.levels.reshape(16, taps, channels), [(0, 0), (0, 0), (0, -channels % BytePairs.depth)])
    assert not BytePairs.passes_needed(np.ascontiguousarray(padded.reshape(16, -1).T), 16).any()
    assert np.abs(rounded.levels * rounded.scales[:, None] - weights).max() < 0.03 * np.abs(weights).max()
    assert not rounded.levels[3].any()


def test_samples_move_outliers_into_the_weights():
    sizes = np.where(np.arange(64) % 16, 1, 60).astype(np.float32)
    model = with_weights("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", reference(), w=floats(64, 64))
    samples = [{"x": feeds["x"] * sizes} for feeds in rows(3, 100, 64)]
    unseen = {"x": UNSEEN["x"] * sizes}
    with_samples, without = (error_of(webnn.quantize(model, samples=s), model, unseen) for s in (samples, None))
    assert with_samples < 0.6 * without


@pytest.mark.parametrize("with_samples", [False, True])
def test_inputs_in_unlike_units(with_samples):
    units = np.float32(10 ** np.linspace(-3, 5, 64))
    text = "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"
    model = with_weights(text, reference(), w=floats(64, 64) / units[:, None])
    samples = [{"x": feeds["x"] * units} for feeds in rows(3, 100, 64)] if with_samples else None
    assert error_of(webnn.quantize(model, samples=samples), model, {"x": UNSEEN["x"] * units}) < 0.03


@pytest.mark.parametrize("with_samples", [False, True])
@pytest.mark.parametrize("size", [1e-3, 1])
def test_heads_that_favour_other_channels_of_one_input_do_not_spoil_each_other(size, with_samples):
    text = "g (float[n, 64] x) => (float[n, 64] y, float[n, 64] z) { y = MatMul(x, w) z = MatMul(x, v) }"
    is_low = np.arange(64) < 32
    w, v = floats(64, 64, seed=1) * is_low[:, None], floats(64, 64, seed=2) * np.where(is_low, 0.1, 1)[:, None] * size
    model = with_weights(text, reference(), w=w, v=np.float32(v))
    small = webnn.quantize(model, samples=rows(3, 100, 64) if with_samples else None)
    assert error_of(small, model, {"x": UNSEEN["x"] * is_low}) < 0.04


def test_without_samples_the_errors_of_a_window_cancel():
    model = convolution((16, 6, 6), (16, 16, 3, 3), context=reference(), before="Relu")
    small, flat = webnn.quantize(model), {"x": np.ones((1, 16, 6, 6), np.float32)}
    assert error_of(small, model, flat) < 0.4 * error_of(small, model, {"x": floats(1, 16, 6, 6)})


@pytest.mark.full
@pytest.mark.parametrize("layer", ["matmul", "convolution"])
def test_one_member_of_a_batch_does_not_reach_another_and_nothing_is_clipped(layer):
    shape = (64,) if layer == "matmul" else (8, 5, 5)
    model = perceptron() if layer == "matmul" else convolution(shape, (16, 8, 3, 3), "<pads = [1, 1, 1, 1]>")
    small, x = webnn.quantize(model, samples=rows(2, 30, *shape)), floats(4, *shape)
    plain = small.run({"x": x})["y"]
    x[1].flat[3], x[2] = np.nan, x[2] * 1e6
    results = small.run({"x": x})["y"]
    assert np.array_equal(results[[0, 3]], plain[[0, 3]])
    assert np.isnan(results[1]).all()
    assert error_of(small, model, {"x": x[2:3]}) < 0.03


@pytest.mark.parametrize("with_samples", [False, True])
@pytest.mark.parametrize(
    ("shape", "filter", "attributes", "before"),
    [
        ((40, 5, 6), (104, 40, 1, 1), "", "Identity"),
        ((40, 5, 6), (32, 40, 1, 1), "<strides = [2, 2], pads = [1, 0, 0, 1]>", "Relu"),
        ((11, 7, 6), (16, 11, 3, 2), "<strides = [2, 1], dilations = [1, 2], pads = [1, 2, 0, 1]>", "HardSwish"),
        ((24, 6, 6), (18, 8, 3, 3), "<group = 3, pads = [1, 1, 1, 1]>", "Identity"),
        ((16, 20), (16, 16, 5), '<auto_pad = "SAME_UPPER">', "Relu"),
        ((8, 4, 4, 4), (8, 8, 3, 3, 3), "", "Identity"),
    ],
)
def test_convolutions(shape, filter, attributes, before, with_samples):
    model = convolution(shape, filter, attributes, reference(), before)
    small = webnn.quantize(model, samples=rows(3, 4, *shape) if with_samples else None)
    assert [layer.form for layer in small.report.layers] == ["int8"]
    assert 0 < error_of(small, model, {"x": floats(2, *shape, seed=7)}) < 0.025


@pytest.mark.parametrize(("channels", "form"), [(7, "float32"), (8, "int8")])
def test_a_convolution_of_few_channels_is_kept(channels, form):
    text = "g (float[1, c, 5, 5] x) => (float[1, 128, 3, 3] y) { a = Conv(x, v) y = Conv(a, w) }"
    model = with_weights(text, reference(), v=floats(32, channels, 3, 3), w=floats(128, 32, 1, 1))
    assert [layer.form for layer in webnn.quantize(model).report.layers] == [form, "int8"]


@pytest.mark.parametrize(("features", "form"), [(127, "float32"), (128, "int8")])
def test_a_thin_pointwise_convolution_is_kept(features, form):
    text = "g (float[1, 32, 5, 5] x) => (float[1, f, 3, 3] y) { a = Conv(x, v) y = Conv(a, w) }"
    model = with_weights(text, reference(), v=floats(32, 32, 3, 3), w=floats(features, 32, 1, 1))
    assert [layer.form for layer in webnn.quantize(model).report.layers] == ["int8", form]


@pytest.mark.parametrize(("last", "form"), [(1, "float32"), (0.5, "int8")])
def test_weights_that_count_are_kept(last, form):
    counting = np.tri(96, 48, dtype=np.float32)
    counting[-1, -1] = last
    assert webnn.quantize(perceptron(reference(), w2=counting)).report.layers[1].form == form


@pytest.mark.parametrize("sample", [np.zeros((1, 64)), np.full((50, 64), 1e4), np.full((2, 64), 1e25)])
def test_samples_without_any_spread_still_give_a_usable_model(sample):
    model = perceptron(reference())
    assert error_of(webnn.quantize(model, samples=[{"x": np.float32(sample)}]), model, UNSEEN) < 0.05


def test_weights_that_are_used_twice_are_stored_once():
    text = "g (float[n, 64] x) => (float[n, 64] y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }"
    model = with_weights(text, reference(), w=floats(64, 64) / 8)
    small = webnn.quantize(model, samples=rows(2, 40, 64))
    assert small.report.weight_bytes.after < 1.5 * 64 * 64
    assert error_of(small, model, UNSEEN) < 0.03


@pytest.mark.full
@pytest.mark.parametrize(("terms", "form"), [(65793, "int8"), (65794, "int8 with float inputs")])
def test_a_sum_that_might_overflow_takes_float_inputs(terms, form):
    text = f"g (float[1, {terms}] x) => (float[1, 2] y) {{ y = MatMul(x, w) }}"
    model = with_weights(text, reference(), w=1 + floats(terms, 2) / 100)
    small = webnn.quantize(model)
    assert small.report.layers[0].form == form
    assert error_of(small, model, {"x": np.ones((1, terms), np.float32)}) < 0.01


def test_float16():
    model = perceptron(reference(), np.float16)
    small = webnn.quantize(model, samples=rows(2, 40, 64, dtype=np.float16))
    assert small.outputs == model.outputs
    assert 0 < error_of(small, model, {"x": np.float16(UNSEEN["x"])}) < 0.025


def test_a_table_and_a_model_that_is_partly_quantised():
    text = """g (int64[n] x) => (float[n, 64] y) {
        [lookup] a = Gather(table, x)
        w = DequantizeLinear(levels, scale)
        y = MatMul(a, w)
    }"""
    levels, scale = np.int8(floats(64, 64) * 20), np.array(0.1, np.float32)
    model = with_weights(text, reference(), table=floats(50, 64), levels=levels, scale=scale)
    small = webnn.quantize(model)
    assert small.report.layers == (("lookup", "int8", None),)
    assert 0 < error_of(small, model, {"x": np.arange(-3, 50)}) < 0.01
    with pytest.raises(webnn.OperationError, match="50"):
        small.run({"x": np.array([50])})


def test_layers_inside_control_flow():
    text = """g (float[n, 64] x, bool c) => (float[n, 64] y) {
        y = If(c) <
            then_branch = t () => (float[n, 64] p) { p = MatMul(x, v) },
            else_branch = e () => (float[n, 64] q) { q = MatMul(x, w) }
        >
    }"""
    model = with_weights(text, reference(), v=floats(64, 64, seed=1), w=floats(64, 64, seed=2))
    small = webnn.quantize(model, samples=[{**feeds, "c": np.array(True)} for feeds in rows(2, 8, 64)])
    for branch in True, False:
        assert 0 < error_of(small, model, {**UNSEEN, "c": np.array(branch)}) < 0.025


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_weights_that_a_loop_carries(to):
    text = """g (float[n, 64] x, int64 count) => (float[n, 64] y, float[m, n, 64] all, float[64, 64] same) {
        same, y, all = Loop(count, "", w, x) <
            body = b (int64 i, bool c, float[64, 64] v, float[n, 64] h) => (c, v, next, next) {
                product = MatMul(h, v)
                next = Tanh(product)
            }
        >
    }"""
    model = with_weights(text, reference(), w=floats(64, 64, seed=1) / 8)
    small = webnn.quantize(model, to)
    assert [layer.form[:4] for layer in small.report.layers] == [to]
    assert 0 < error_of(small, model, {**UNSEEN, "count": np.array(2)}) < {"int8": 0.025, "int4": 0.15}[to]


@pytest.mark.full
def test_a_tensorflow_lite_network_with_float16_weights_exports(tmp_path):
    x, filter, hidden = fed(floats(1, 6, 6, 16), name="x"), Tensor(shape=(32, 3, 3, 16)), Tensor(shape=(1, 6, 6, 32))
    options = "Conv2D", {"StrideW": 1, "StrideH": 1, "FusedActivationFunction": 1}
    steps = [
        Op("DEQUANTIZE", [np.float16(floats(32, 3, 3, 16))], [filter]),
        Op("CONV_2D", [x, filter, floats(32)], [hidden], options),
        Op("CONV_2D", [hidden, floats(128, 1, 1, 32), floats(128)], [Tensor(shape=(1, 6, 6, 128))], options),
    ]
    model = webnn.load(write(Subgraph(steps)))
    small = webnn.quantize(model, samples=rows(4, 1, 6, 6, 16))
    webnn.export(small, path := tmp_path / "small.onnx")
    assert [layer.form for layer in small.report.layers] == ["int8", "int8"]
    assert 0 < error_of(small, model, {"x": x.feed}) < 0.03
    assert error_of(webnn.load(path), small, {"x": x.feed}) < 1e-6


def test_a_tensorflow_lite_model_keeps_its_variables():
    x, product, old, new = fed(floats(1, 64), name="x"), *(Tensor(shape=(1, 32)) for _ in range(3))

    def handle():
        variable = Tensor(np.int32, fields={"Type": 13})
        return Op("VAR_HANDLE", [], [variable], ("VarHandle", {"SharedName": "total"})), variable

    (opening, variable), (first_opening, first) = handle(), handle()
    steps = [
        Op("CALL_ONCE", [], [], ("CallOnce", {"InitSubgraphIndex": 1})),
        opening,
        Op("FULLY_CONNECTED", [x, floats(32, 64), floats(32)], [product], ("FullyConnected", {})),
        Op("READ_VARIABLE", [variable], [old]),
        Op("ADD", [old, product], [new]),
        Op("ASSIGN_VARIABLE", [variable, new], []),
    ]
    start = Subgraph([first_opening, Op("ASSIGN_VARIABLE", [first, np.zeros((1, 32), np.float32)], [])])
    model = webnn.load(write(Subgraph(steps, outputs=[new]), start), reference())
    small, feeds = webnn.quantize(model, samples=rows(2, 1, 64)), {"x": x.feed}
    assert small.inputs == model.inputs
    assert [error_of(small, model, feeds) < 0.03 for _ in range(3)] == [True] * 3
    assert np.allclose(*small.run(feeds).values(), 4 * next(iter(small.run(feeds, state=small.new_state()).values())))


@pytest.mark.full
def test_recurrent_weights_are_stored_small_and_keep_their_kernel():
    text = "g (float[5, 2, 96] x) => (float[5, 1, 2, 96] y) { y = GRU <hidden_size = 96> (x, w, r) }"
    model = with_weights(text, w=floats(1, 288, 96, seed=1) / 10, r=floats(1, 288, 96, seed=2) / 10)
    small, feeds = webnn.quantize(model), {"x": floats(5, 2, 96)}
    assert small.report.weight_bytes.after < 0.27 * small.report.weight_bytes.before
    assert 0 < error_of(small, model, feeds) < 0.015
    assert kernels_of(small, feeds) == kernels_of(model, feeds)


@pytest.mark.full
def test_stored_weights_stay_small_for_a_reader_that_needs_no_constant():
    text = "g (float[512, 512] x) => (float[512, 512] y) { w = DequantizeLinear(levels, scale) y = Add(x, w) }"
    model = with_weights(text, levels=np.int8(floats(512, 512) * 20), scale=np.array(0.1, np.float32))
    assert kernels_of(model, {"x": floats(512, 512)}) == ["dequantize linear + add"]


@pytest.mark.parametrize(("hidden", "forms"), [(0, ["int8 for storage only", "int8"]), (-100, ["int8"])])
def test_an_added_embedding_is_stored_small_but_not_a_mask(hidden, forms):
    text = "g (float[512, 512] x) => (float[512, 4] y) { a = Add(x, term) y = MatMul(a, w) }"
    term = floats(512, 512) + hidden * np.tri(512, dtype=np.float32)
    small = webnn.quantize(with_weights(text, reference(), term=term, w=floats(512, 4)))
    assert [layer.form for layer in small.report.layers] == forms


def test_a_model_without_a_single_graph_is_refused():
    text = "g (float[n, 64] x, int64[k] s) => (float[] y) { a = MatMul(x, w) y = Reshape(a, s) }"
    with pytest.raises(webnn.NotSupportedError, match="only a single graph can be quantised"):
        webnn.quantize(with_weights(text, reference(), w=floats(64, 64)))


NETWORK = """g (float[n, 16, 8, 8] x) => (float[n, 16, 64] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1)
    b = Relu(a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    d = Conv(c, w2)
    e = Gelu(d)
    s = Constant <value_ints = [0, 64, 16]> ()
    f = Reshape(e, s)
    t = Transpose <perm = [0, 2, 1]> (f)
    q = MatMul(t, w3)
    scores = MatMul(q, f)
    p = Softmax(scores)
    y = MatMul(p, t)
}"""


@pytest.mark.parametrize("before", ["Identity", "Relu"])
def test_padding_that_depends_on_a_size_exports(tmp_path, before):
    text = f"""g (float[1, 16, t] x) => (float[1, 16, u] y) {{
        h = {before}(x)
        y = Conv <auto_pad = "SAME_UPPER", strides = [2]> (h, w)
    }}"""
    small = webnn.quantize(with_weights(text, reference(), w=floats(16, 16, 5)))
    webnn.export(small, path := tmp_path / "small.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    for feeds in {"x": floats(1, 16, 9)}, {"x": floats(1, 16, 12)}:
        np.testing.assert_allclose(session.run(None, feeds)[0], small.run(feeds)["y"], atol=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("instruction_set", [None, "portable"])
def test_the_file_loads_back_with_the_same_kernels_and_runs_on_onnx_runtime(tmp_path, instruction_set):
    context = webnn.create_context(threads=2, instruction_set=instruction_set)
    weights = {"w1": floats(64, 16, 3, 3) / 12, "w2": floats(64, 64, 1, 1) / 8, "w3": floats(64, 64) / 200}
    model, feeds = with_weights(NETWORK, context, **weights), {"x": floats(3, 16, 8, 8)}
    small = webnn.quantize(model, samples=rows(4, 2, 16, 8, 8))
    webnn.export(small, path := tmp_path / "small.onnx")
    again = webnn.load(path, context)
    assert kernels_of(again, feeds) == kernels_of(small, feeds)
    assert kernels_of(again, feeds).count("quantize rows") == 2
    assert np.array_equal(again.run(feeds)["y"], small.run(feeds)["y"])
    assert error_of(small, model, feeds) < 0.03
    assert error_of(small, webnn.load(path, reference()), feeds) < 1e-3
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    (theirs,), ours = session.run(None, feeds), small.run(feeds)["y"]
    assert np.linalg.norm(theirs - ours) < 1e-3 * np.linalg.norm(ours)


def test_export_does_not_replace_the_original(tmp_path):
    webnn.export(perceptron(reference()), path := tmp_path / "model.onnx")
    before = path.read_bytes()
    with pytest.raises(FileExistsError, match="is being read"):
        webnn.export(webnn.quantize(webnn.load(path, reference())), path)
    assert path.read_bytes() == before
