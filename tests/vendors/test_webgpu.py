"""The `webgpu` back end, and the choice of a GPU."""

import pickle

import numpy as np
import onnx.parser
import pytest
from support import contract, networks, wpt
from support.decoders import DECODERS, PADDED_RUNS, USUAL_RUNS, decoder, decoder_feeds
from support.indexing import check_indices, each_index_case
from support.kernels import graph_of
from support.samples import floats
from support.shared import needs_wpt
from support.vendors import emitted_onnx, tally

import webnn
from webnn import backends, ops, reference
from webnn.backends.onnx import WEBGPU, webgpu_attention
from webnn.backends.onnx.memory import DeviceArray
from webnn.ir import Builder, Constant, TensorType, dims
from webnn.ir.types import float32, int64

pytestmark = pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")
on_a_device = pytest.mark.webgpu


@pytest.fixture
def context():
    return webnn.create_context("webgpu", threads=1)


@needs_wpt
@on_a_device
def test_conformance(context):
    tally(context, wpt.all_cases()).assert_pinned("webgpu")


@on_a_device
@each_index_case
def test_each_rule_for_indices_is_kept_on_the_device(context, case):
    placements = check_indices(context, case).explain().placements
    assert {p.place for p in placements if p.operator == case.operator} == {"webgpu"}


@on_a_device
@pytest.mark.parametrize("name", networks.NETWORKS)
def test_networks_run_without_a_fallback(name):
    context = webnn.create_context("webgpu", fallback=False)
    make, feeds = networks.NETWORKS[name]
    networks.assert_right(name, networks.run(make(context, pinned=False), feeds), 1e-4)


@on_a_device
@pytest.mark.parametrize(
    "make",
    [
        contract.whole_quotients, contract.counts_in_windows, contract.large_integers, contract.constant_rows,
        contract.integer_reciprocals, contract.positions_on_a_long_axis, contract.float16_thresholds,
    ],
)  # fmt: skip
def test_the_contract_holds_for_finite_numbers(context, make):
    contract.assert_keeps(context, make)


def residual_norm(a, b):
    return [ops.rms_normalization(a + b, scale=Constant(floats(64)), axes=[2]), (a + b) * 2]


def sum_read_before_its_norm(a, b):
    return [(a + b) * 2, ops.rms_normalization(a + b, scale=Constant(floats(64)), axes=[2])]


def lookup(a, b):
    table = Constant(np.random.default_rng(0).integers(0, 256, (9, 32), np.uint8))
    rows = ops.cast(ops.reduce_sum(a * 0), int64) + Constant(np.int64([3, -1, 9, -10, 2**32 + 2]))
    return ops.gather_block_quantized(table, rows, Constant(floats(9, 2)), block_size=32)


def masked_attention(a, b):
    heads = ops.reshape(a, [1, 2, 40, 64])
    return ops.softmax(heads @ ops.transpose(heads, permutation=[0, 1, 3, 2]) * 0.01 + Constant(floats(40)), 3) @ heads


FORMS = {
    "SkipSimplifiedLayerNormalization": residual_norm,
    "SimplifiedLayerNormalization": sum_read_before_its_norm,
    "Gemm": lambda a, b: a @ Constant(floats(64, 5)) + Constant(floats(5)),
    "MatMul": lambda a, b: a @ Constant(floats(64, 5)) + Constant(floats(40, 5)),
    "GatherBlockQuantized": lookup,
    "Softmax": masked_attention,
    "LayerNormalization": lambda a, b: ops.layer_normalization(a + 1000, axes=[2]),
}


@pytest.mark.parametrize("kernel", FORMS)
def test_a_fused_kernel_is_emitted(kernel):
    graph, _ = graph_of(FORMS[kernel], floats(2, 40, 64), floats(2, 40, 64))
    assert kernel in {node.op_type for model in emitted_onnx(graph, WEBGPU) for node in model.graph.node}


@on_a_device
@pytest.mark.parametrize("kernel", FORMS)
def test_a_fused_kernel_is_right(kernel):
    graph, feeds = graph_of(FORMS[kernel], floats(2, 40, 64), -floats(2, 40, 64)[::-1] / 2)
    results = backends.create("webgpu", backends.Options()).compile(graph).run(feeds)
    for name, expected in reference.evaluate(graph, feeds).items():
        np.testing.assert_allclose(results[name], expected, atol=1e-4)


@on_a_device
def test_tensors_stay_on_the_device(context):
    builder = webnn.MLGraphBuilder(context)
    graph = builder.build({"y": builder.input("x", [3], "float32") * 2})
    first, second = (context.create_tensor([3], readable=True, writable=True) for _ in range(2))
    context.write_tensor(first, [1, 2, 3])
    for _ in range(3):
        context.dispatch(graph, {"x": first}, {"y": second})
        first, second = second, first
    graph.destroy()
    assert isinstance(first._array, DeviceArray)
    assert context.read_tensor(first).tolist() == [8, 16, 24]


DECODER = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft": 1]>
g (float[b, s, 64] x, int64[b, t] mask, float[b, 1, p, 16] past_key, float[b, 1, p, 16] past_value)
    => (float[b, s, 32] y, float[b, 1, t, 16] present_key, float[b, 1, t, 16] present_value)
    <int64[1] axis = {1}, int64 one = {1}> {
    counts = ReduceSum<keepdims = 0>(mask, axis)
    wide = Sub(counts, one)
    last = Cast<to = 6>(wide)
    shape = Shape(mask)
    length = Gather(shape, one)
    total = Cast<to = 6>(length)
    y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
        x, , , past_key, past_value, last, total)
}"""


@on_a_device
def test_a_state_stays_on_the_device(context):
    model, oracle = (webnn.load(onnx.parser.parse_model(DECODER), c) for c in (context, webnn.create_context()))
    assert not model.explain().moved
    state, truth, length = model.new_state(), oracle.new_state(), 0
    for count, outputs in (40, ["y"]), (1, ["y"]), (1, None), (2, ["y"]):
        length += count
        feeds = {"x": floats(2, count, 64), "mask": np.ones((2, length), np.int64)}
        result = model.run(feeds, outputs, state=state)["y"]
        np.testing.assert_allclose(result, oracle.run(feeds, state=truth)["y"], atol=1e-5)
        assert isinstance(state.arrays["past_key"], DeviceArray) == bool(outputs)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(state)).arrays["past_key"], truth.arrays["past_key"])


OTHER_RUNS = [*PADDED_RUNS, (3, 7, [10, 10], 10), (0, 4, [4], 4)]


@pytest.mark.parametrize("options", DECODERS, ids=str)
def test_a_layer_of_a_decoder_is_one_kernel(options):
    (model,) = emitted_onnx(webnn.load(decoder(**options), webnn.create_context("reference")).graph, WEBGPU)
    kernels = [node.op_type for node in model.graph.node if node.op_type not in ("Neg", "Split", "Reshape", "Shape")]
    assert [kernel for kernel in kernels if kernel != "Concat"] == ["GroupQueryAttention"]


@on_a_device
@pytest.mark.parametrize("options", DECODERS, ids=str)
def test_runs_that_the_fused_decoder_does_not_take_get_another_program(context, options):
    model, oracle = (webnn.load(decoder(**options), c) for c in (context, webnn.create_context("reference")))
    dtype, tolerance = (np.float16, 4e-3) if "dtype" in options else (np.float32, 1e-5)
    for run in USUAL_RUNS + OTHER_RUNS:
        feeds = decoder_feeds(*run, dtype)
        results = model.run(feeds)
        for name, expected in oracle.run(feeds).items():
            np.testing.assert_allclose(results[name], expected, atol=tolerance, err_msg=f"{name} of {run}")
        assert ("_careful" in vars(model.executables[0])) == (run in OTHER_RUNS)


@on_a_device
def test_a_run_is_tested_before_the_fused_decoder_starts(context):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "com.microsoft": 1]>
    g (float[b, s, 64] x, float[b, 1, 4, 16] past, int64[b, 5] places, int64[b, s] position) => (double[b, s, 32] y)
        <int64[1] axis = {1}, int32 total = {5}> {
        wide = ReduceMax<keepdims = 0>(places, axis)
        last = Cast<to = 6>(wide)
        attended, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>(
            x, , , past, past, last, total, cos, sin, position)
        y = Cast<to = 11>(attended)
    }""")
    for name, function in ("cos", np.cos), ("sin", np.sin):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(function(floats(9, 8)), name))
    model, oracle = (webnn.load(proto, c) for c in (context, webnn.create_context("reference")))
    for position in 4, 2:  # A prompt that was padded on the left is at an earlier position than the cache is long.
        feeds = {"x": floats(1, 1, 64), "past": floats(1, 1, 4, 16), "places": [[4] * 5], "position": [[position]]}
        np.testing.assert_allclose(model.run(feeds)["y"], oracle.run(feeds)["y"], atol=1e-5)
        assert ("_careful" in vars(model.executables[0])) == (position == 2)


@on_a_device
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("has_state", [False, True])
def test_a_value_reaches_only_the_queries_that_see_it(context, has_state, poison):
    model, oracle = (webnn.load(decoder(), c) for c in (context, webnn.create_context("reference")))
    feeds = decoder_feeds(5, 2, [7], 7)
    feeds["x"][0, 3, -1] = poison
    result = model.run(feeds, ["y"], state=model.new_state() if has_state else None)["y"]
    np.testing.assert_allclose(result[:, :3], oracle.run(feeds)["y"][:, :3], atol=1e-5, equal_nan=False)


@on_a_device
def test_a_position_beyond_the_rotary_table_is_an_error(context):
    with pytest.raises(webnn.OperationError, match="60"):
        webnn.load(decoder(rotary=1), context).run(decoder_feeds(1, 60, [61], 61))


@on_a_device
def test_flash_attention_is_used_only_where_the_device_gets_it_right(context, monkeypatch):
    load = context._backend.load
    assert not webgpu_attention.streams_rightly(load, float32, 32)
    monkeypatch.setattr(webgpu_attention, "_PROBED_QUERIES", 20)  # So few take another shader, which Mesa runs rightly.
    assert webgpu_attention.streams_rightly(load, float32, 32)
    model, feeds = webnn.load(decoder(rotary=1), context), decoder_feeds(3, 7, [10], 10)
    np.testing.assert_allclose(model.run(feeds)["y"], webnn.load(decoder(rotary=1)).run(feeds)["y"], atol=1e-5)


@on_a_device
@pytest.mark.parametrize("keys", [0, 1, 45])
def test_fused_attention_takes_rows_that_are_wholly_masked_or_empty(context, keys):
    def attend(x, memory, mask):
        query, key = ops.split_heads(x, 2), ops.split_heads(memory, 2)
        return ops.merge_heads(ops.attention(query, key, key, mask, softmax="plain"))

    with Builder() as builder:
        shapes = {"x": (2, 40, 64), "memory": (2, dims.named("keys"), 64), "mask": (2, 1, 1, dims.named("keys"))}
        graph = builder.finish({"y": attend(*(builder.input(n, TensorType(float32, s)) for n, s in shapes.items()))})
    assert "MultiHeadAttention" in {node.op_type for node in emitted_onnx(graph, WEBGPU)[0].graph.node}
    mask = np.zeros((2, 1, 1, keys), np.float32)
    mask[0, ..., 30:] = mask[1] = np.finfo(np.float32).min
    feeds = {"x": floats(2, 40, 64), "memory": floats(2, keys, 64), "mask": mask}
    result = context._backend.compile(graph).run(feeds)["y"]
    np.testing.assert_allclose(result, reference.evaluate(graph, feeds)["y"], atol=1e-5)


def assert_like_the_reference(context, graph, feeds, tolerance):
    results = context._backend.compile(graph).run(feeds)
    for name, expected in reference.evaluate(graph, feeds).items():
        np.testing.assert_allclose(results[name], expected, atol=tolerance, equal_nan=True)


@on_a_device
@pytest.mark.parametrize("operator", [ops.softmax, ops.log_softmax], ids=lambda operator: operator.name)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_row_without_a_softmax_is_nan(context, operator, dtype, tolerance, axis):
    x = floats(6, 8).astype(dtype)
    x[0], x[1, 1:], x[2, 1], x[3, 1], x[4] = -np.inf, -np.inf, np.inf, np.nan, np.finfo(dtype).min
    graph, feeds = graph_of(lambda x: operator(x, axis), x if axis else x.T.copy())
    assert_like_the_reference(context, graph, feeds, tolerance)


@on_a_device
@pytest.mark.parametrize("softmax", ["plain", "blind_zeros", "guarded"])
@pytest.mark.parametrize("mask_shape", [(2, 1, 1, 8), (8, 8), (8, 1), ()], ids=str)
@pytest.mark.parametrize("is_fusible", [False, True])
def test_a_query_that_sees_no_key_gets_no_weights(context, softmax, mask_shape, is_fusible):
    def attend(x, mask):
        heads = ops.split_heads(x, 2) if is_fusible else ops.reshape(x, [2, 2, 8, 8])
        return ops.merge_heads(ops.attention(heads, heads, heads, mask, softmax=softmax))

    mask = np.zeros(mask_shape, np.float32)
    mask.flat[: max(mask.size * 3 // 4 - 1, 1)] = -np.inf
    assert_like_the_reference(context, *graph_of(attend, floats(2, 8, 16), mask), 1e-5)


@on_a_device
@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: b.softmax(x, 1),
        lambda b, x: b.softmax(x, 2),
        lambda b, x: b.transpose(x, permutation=[0, 2, 1]) @ x,
        lambda b, x: b.gemm(x[0], x[1], a_transpose=True),
        lambda b, x: b.reduce_max(x, axes=[1]),
        lambda b, x: b.arg_min(x, 2),
    ],
)
def test_a_named_size_may_be_zero(context, make):
    def computed(context, rows):
        builder = webnn.MLGraphBuilder(context)
        graph = builder.build({"y": make(builder, builder.input("x", [2, "rows", 8]))})
        return context.compute(graph, {"x": floats(2, rows, 8)})["y"]

    for rows in 0, 3:
        np.testing.assert_allclose(computed(context, rows), computed(webnn.create_context("reference"), rows), 0, 1e-5)


def loaded(text, context):
    return webnn.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}'), context)


@on_a_device
@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("t = Transpose(x) y = MatMul(x, t)", [3, 4100]),
        ("y = Gemm<transA = 1>(x, x)", [4100, 3]),
        ("y = Conv(x, x)", [4, 512, 3, 3]),
        ("t = Transpose<perm = [1, 0, 2, 3]>(x) y = ConvTranspose(x, t)", [4, 512, 3, 3]),
        ("k = Constant<value_int = 0>() y = CumSum(x, k)", [4100]),
        ("y = GlobalAveragePool(x)", [1, 2, 260, 260]),
        ("y = AveragePool<kernel_shape = [260, 260]>(x)", [1, 2, 260, 260]),
        ("y = ReduceMean(x)", [70000]),
    ],
)
def test_long_sums_of_float16_neither_stall_nor_overflow(nodes, shape):
    contexts = webnn.create_context("webgpu", fallback=False), webnn.create_context("reference")
    text, feeds = f"(float16{shape} x) => (float16 y) {{ {nodes} }}", {"x": np.full(shape, 1.1, np.float16)}
    np.testing.assert_allclose(*(loaded(text, context).run(feeds)["y"] for context in contexts), rtol=1e-3)


@on_a_device
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv(x, w)",
        "y = ConvTranspose(x, w)",
        "y = MaxPool<kernel_shape = [2]>(x)",
        "y = AveragePool<kernel_shape = [2]>(x)",
        "y, places = TopK(x, k)",
        "b = Cast<to = 2>(x) y = DequantizeLinear(b, s)",
        "y = Gather(w, i)",
        "j = Unsqueeze(i, k) y = ScatterND(x, j, x)",
    ],
)
def test_a_batch_may_be_empty(context, nodes):
    weights = "<float[2, 2, 1] w = {1, 2, 3, 4}, int64[1] k = {1}, float s = {2}>"
    text = f"(float[n, 2, 4] x, int64[n] i) => (float y) {weights} {{ {nodes} }}"
    model, oracle = loaded(text, context), loaded(text, webnn.create_context("reference"))
    for rows in 0, 2:
        feeds = {"x": abs(floats(rows, 2, 4)), "i": np.arange(rows)}
        np.testing.assert_allclose(model.run(feeds)["y"], oracle.run(feeds)["y"], atol=1e-5, strict=True)


@on_a_device
def test_a_software_device_is_not_taken_for_a_gpu():
    for backend in "webgpu", None:
        with pytest.raises(webnn.NotSupportedError, match=r"finds (no|a) GPU"):
            webnn.create_context(backend, device="gpu")


@pytest.mark.parametrize(("present", "chosen"), [({"webgpu", "xla"}, "xla"), ({"webgpu"}, "webgpu"), (set(), None)])
def test_the_best_back_end_with_a_gpu_is_chosen(present, chosen, monkeypatch):
    create = backends.create

    def create_if_present(name, options):
        if name not in present:
            raise webnn.NotSupportedError(f"{name} has no driver")
        return create("reference", backends.Options())

    monkeypatch.setattr(backends, "create", create_if_present)
    if chosen:
        assert webnn.create_context(device="gpu").backend == chosen
    else:
        with pytest.raises(webnn.NotSupportedError, match=r"(?s)directml has no driver.*onnxruntime-ep-webgpu"):
            webnn.create_context(device="gpu")
