"""`MoE` and `QMoE`, against ONNX Runtime where its CPU runs them and else against their definition."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.onnx_text import floats, on_both_back_ends
from support.templates import compiled, graph_of, kernel_kinds, levels

import webnn
from webnn import ops, reference
from webnn.ir import Constant

EXPERTS, HIDDEN, INNER = 5, 64, 128
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
LIMITED = {**SWIGLU, "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def model_of(op_type, weights, dtype=np.float32, router_weights=False, fed=False, **options):
    """`weights` has the inputs after the first two, by position. With `fed`, they are inputs of the model too."""
    names = {0: "x", 1: "router", **{at: f"w{at}" for at in weights}, **({14: "shares"} if router_weights else {})}
    inputs = [names.get(at, "") for at in range(max(names) + 1)]
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    shapes = {"x": [1, "n", HIDDEN], "router": ["n", EXPERTS], "shares": ["n", EXPERTS]}
    declared = [helper.make_tensor_value_info(name, code, shape) for name, shape in shapes.items() if name in inputs]
    stored = [numpy_helper.from_array(array, f"w{at}") for at, array in weights.items()]
    declared += [helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in stored if fed]
    node = helper.make_node(op_type, inputs, ["y"], domain="com.microsoft", **{"k": 2, **options})
    graph = helper.make_graph([node], "g", declared, [helper.make_empty_tensor_value_info("y")], [] if fed else stored)
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=11, opset_imports=opsets)


def feeds_of(model, tokens):
    """Scores are whole numbers, so that some are equal. One expert gets most tokens, and so several batches."""
    router = np.round(floats(tokens, EXPERTS, seed=tokens)) + np.float32([0, 0, 3, 0, -9])
    feeds = {"x": floats(1, tokens, HIDDEN), "router": router, "shares": floats(tokens, EXPERTS, seed=7) + 2}
    return {name: feeds[name].astype(type.data_type) for name, type in model.inputs.items() if name in feeds}


def assert_close(actual, expected, tolerance):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max(initial=0))


def assert_as_onnx_runtime(proto, backend, tolerance=1e-5, more_feeds=()):
    session = pytest.importorskip("onnxruntime").InferenceSession(proto.SerializeToString())
    model = webnn.load(proto, webnn.create_context(backend))
    for tokens in 1, 70:
        feeds = feeds_of(model, tokens) | dict(more_feeds)
        (expected,), actual = session.run(None, feeds), model.run(feeds)["y"]
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, tolerance)
    return model


def float_weights(fused=1, dtype=np.float32):
    shapes = {2: (fused * INNER, HIDDEN), 3: (fused * INNER,), 4: (HIDDEN, INNER), 5: (HIDDEN,)}
    return {at: (floats(EXPERTS, *shape, seed=at) / 8).astype(dtype) for at, shape in shapes.items()}


def integer_weights(bits, block_size, fused=1, zero_points=False, dtype=np.float32):
    weights = {}
    for at, zero_at, columns, terms in (2, 11, fused * INNER, HIDDEN), (5, 12, HIDDEN, INNER):
        blocks = (columns, terms // block_size) if block_size else (columns,)
        weights[at] = levels(EXPERTS, columns, terms * bits // 8)
        weights[at + 1] = ((abs(floats(EXPERTS, *blocks, seed=at)) + 0.5) / 2 ** (bits + 2)).astype(dtype)
        weights[at + 2] = floats(EXPERTS, columns).astype(dtype)
        if zero_points:
            weights[zero_at] = levels(EXPERTS, *blocks[:-1], -(-blocks[-1] * bits // 8), seed=1)
    return weights


@on_both_back_ends
@pytest.mark.parametrize(
    "options",
    [
        {"k": 1},
        {"activation_type": "gelu", "normalize_routing_weights": 1},
        {"activation_type": "silu", "k": EXPERTS},
        {"activation_type": "identity", "k": 3},
        SWIGLU,
        LIMITED,
    ],
    ids=str,
)
def test_floats(options, backend):
    weights = float_weights(1 + options.get("swiglu_fusion", 0))
    model = assert_as_onnx_runtime(model_of("MoE", weights, **options), backend)
    assert model.run(feeds_of(model, 0))["y"].shape == (1, 0, HIDDEN)


@on_both_back_ends
def test_float16_with_the_older_shapes_and_no_biases(backend):
    weights = float_weights(dtype=np.float16)
    turned = {at: weights[at].reshape(EXPERTS, *weights[at].shape[:0:-1]) for at in (2, 4)}
    assert_as_onnx_runtime(model_of("MoE", turned, np.float16), backend, 3e-3)


@on_both_back_ends
@pytest.mark.parametrize(
    ("bits", "block_size", "zero_points", "options"),
    [
        (4, 0, False, {}),
        (4, 0, True, {"activation_type": "gelu"}),
        (4, 32, False, LIMITED),
        (4, 16, True, {"router_weights": True}),
        (4, 64, False, {"router_weights": True, "normalize_routing_weights": 1}),
        (8, 0, True, {"activation_type": "silu"}),
        (8, 32, True, SWIGLU),
        (2, 0, False, {"activation_type": "identity"}),
        (2, 16, True, SWIGLU),
        (4, 32, False, {"accuracy_level": 4}),
    ],
    ids=str,
)
def test_integers(bits, block_size, zero_points, options, backend):
    weights = integer_weights(bits, block_size, 1 + options.get("swiglu_fusion", 0), zero_points)
    blocks = {"block_size": block_size} if block_size else {}
    rounds_activations = "accuracy_level" in options or (bits == 8 and block_size)
    proto = model_of("QMoE", weights, expert_weight_bits=bits, **blocks, **options)
    assert_as_onnx_runtime(proto, backend, 3e-2 if rounds_activations else 1e-5)


@on_both_back_ends
def test_quantised_weights_may_be_inputs(backend):
    weights = integer_weights(4, 0, zero_points=True)
    fed = {f"w{at}": array for at, array in weights.items()}
    assert_as_onnx_runtime(model_of("QMoE", weights, fed=True), backend, more_feeds=fed)


@on_both_back_ends
def test_three_bits(backend):
    weights = integer_weights(3, 32, 2, dtype=np.float16)
    proto = model_of("QMoE", weights, np.float16, expert_weight_bits=3, block_size=32, weights_prepacked=0, **SWIGLU)
    assert_as_onnx_runtime(proto, backend, 3e-3)


@on_both_back_ends
@pytest.mark.parametrize(
    ("kind", "block_size", "scale_type"),
    [("fp4", 32, ml_dtypes.float8_e8m0fnu), ("nvfp4", 16, ml_dtypes.float8_e4m3fn)],
)
def test_float4(kind, block_size, scale_type, backend):
    weights = integer_weights(4, block_size, 2, dtype=np.float16)
    weights |= {at: (weights[at].astype(np.float32) * 16).astype(scale_type) for at in (3, 6)}
    weights |= {at: abs(floats(EXPERTS, seed=at)) / 4 for at in (15, 16)}
    options = {"quant_type": kind, "block_size": block_size, "weights_prepacked": 1, **SWIGLU}
    assert_as_onnx_runtime(model_of("QMoE", weights, np.float16, **options), backend, 3e-3)


def by_definition(feeds, expert):
    """With the two best experts, and shares that add up to 1."""
    rows = []
    for x, scores in zip(feeds["x"][0].astype(float), feeds["router"]):
        best = np.argsort(scores)[-2:]
        rows.append(sum(np.exp(scores[e]) * expert(x, e) for e in best) / np.exp(scores[best]).sum())
    return np.array(rows)[None]


def assert_as_defined(proto, expert, backend):
    model = webnn.load(proto, webnn.create_context(backend))
    feeds = {"x": floats(1, 9, HIDDEN), "router": floats(9, EXPERTS, seed=1)}
    assert_close(model.run(feeds)["y"], by_definition(feeds, expert), 1e-5)


def silu(x):
    return x / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("options", "activation"),
    [
        ({"activation_type": "silu"}, lambda gate, linear: silu(gate) * linear),
        ({"activation_type": "relu2"}, lambda gate, linear: np.maximum(gate, 0) ** 2 * linear),
        ({"activation_type": "swiglu"}, lambda gate, linear: silu(gate) * linear),
        (
            {**SWIGLU, "swiglu_fusion": 2, "swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            lambda gate, linear: np.minimum(silu(gate), 0.5) * linear.clip(-0.5, 0.5),
        ),
        (
            {"activation_type": "geglu", "swiglu_fusion": 2},
            lambda x, linear: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) * linear,
        ),
    ],
)
def test_the_gates_that_onnx_runtime_has_only_on_a_gpu(options, activation):
    w = float_weights(2)
    apart = {2: w[2][:, :INNER], 3: w[3][:, :INNER], 6: w[2][:, INNER:], 7: w[3][:, INNER:]}
    proto = model_of("MoE", w if "swiglu_fusion" in options else w | apart, normalize_routing_weights=1, **options)
    assert_as_defined(
        proto, lambda x, e: w[4][e] @ activation(*np.split(w[2][e] @ x + w[3][e], 2)) + w[5][e], "reference"
    )


@on_both_back_ends
@pytest.mark.parametrize("block_size", [0, 48])
def test_float8(block_size, backend):
    w = float_weights()
    weights, plain = {2: w[2].astype(ml_dtypes.float8_e4m3fn), 5: w[4].astype(ml_dtypes.float8_e4m3fn)}, {}
    for at, overall_at in (2, 15), (5, 16):
        _, columns, terms = weights[at].shape
        scales = floats(EXPERTS, 1, 1, seed=at)
        if block_size:
            weights[at + 1] = floats(EXPERTS, -(-columns // block_size), -(-terms // block_size))
            scales = weights[at + 1].repeat(block_size, 1).repeat(block_size, 2)[:, :columns, :terms]
        else:
            weights[overall_at] = scales.ravel()
        plain[at] = weights[at].astype(float) * scales
    proto = model_of("QMoE", weights, quant_type="fp8", block_size=block_size, normalize_routing_weights=1)
    assert_as_defined(proto, lambda x, e: plain[5][e] @ np.maximum(plain[2][e] @ x, 0), backend)


@on_both_back_ends
def test_a_result_depends_only_on_its_token_and_the_chosen_experts(backend):
    weights = float_weights()
    clean = webnn.load(model_of("MoE", weights), webnn.create_context(backend))
    for array in weights.values():
        array[-1] = np.nan
    feeds = feeds_of(clean, 40)
    expected = clean.run(feeds)["y"]
    feeds["x"][0, 0], feeds["router"][1] = np.nan, np.nan
    actual = webnn.load(model_of("MoE", weights), webnn.create_context(backend)).run(feeds)["y"]
    assert np.isnan(actual[0, :2]).all()
    assert_close(actual[0, 2:], expected[0, 2:], 1e-6)


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"use_sparse_mixer": 1}, webnn.NotSupportedError, "use_sparse_mixer"),
        ({"weights_prepacked": 1}, webnn.NotSupportedError, "weights_prepacked"),
        ({"quant_type": "wfp4afp8"}, webnn.NotSupportedError, "wfp4afp8"),
        ({"quant_type": "fp4"}, webnn.NotSupportedError, "along the columns"),
        ({"activation_type": "tanh"}, webnn.OperationError, "activation_type"),
        ({"activation_type": "swiglu"}, webnn.OperationError, "swiglu_fusion"),
        ({"k": EXPERTS + 1}, webnn.OperationError, "k is 6"),
        ({"expert_weight_bits": 5}, webnn.OperationError, "5 bits"),
    ],
)
def test_what_cannot_run_is_named(options, error, named):
    with pytest.raises(error, match=named):
        webnn.load(model_of("QMoE", integer_weights(4, 0), **options), webnn.create_context("reference"))


@pytest.mark.parametrize(("bits", "block_size", "fused"), [(4, 0, 1), (4, 32, 2), (8, 0, 2)])
@pytest.mark.parametrize("at", [2, 5])
def test_integers_in_the_shape_that_cuda_packs_are_refused_unless_declared_plain(bits, block_size, fused, at):
    context, weights = webnn.create_context("reference"), integer_weights(bits, block_size, fused)
    options = {"expert_weight_bits": bits, "block_size": block_size, **(SWIGLU if fused == 2 else {})}
    turned = weights | {at: weights[at].reshape(EXPERTS, HIDDEN if at == 2 else INNER, -1)}
    with pytest.raises(webnn.NotSupportedError, match="packed for CUDA"):
        webnn.load(model_of("QMoE", turned, **options), context)
    usual = webnn.load(model_of("QMoE", weights, **options), context)
    declared = webnn.load(model_of("QMoE", turned, weights_prepacked=0, **options), context)
    np.testing.assert_array_equal(declared.run(feeds_of(usual, 3))["y"], usual.run(feeds_of(usual, 3))["y"])


def test_square_integer_experts_are_not_taken_for_packed_ones():
    weights = {at: levels(EXPERTS, HIDDEN, HIDDEN // 2, seed=at) for at in (2, 5)}
    scales = {at: abs(floats(EXPERTS, HIDDEN, seed=at)) / 64 for at in (3, 6)}
    assert_as_onnx_runtime(model_of("QMoE", weights | scales), "reference")


@pytest.mark.full
@pytest.mark.parametrize("is_quantized", [False, True])
def test_experts_are_read_in_place_by_the_tuned_product(is_quantized):
    """A copy of the weights, or any other pass over them, would need memory of their size."""
    weights = integer_weights(4, 0, zero_points=True) if is_quantized else float_weights()
    model = webnn.load(model_of("QMoE" if is_quantized else "MoE", weights))
    kernels = [step.kernel for step in model.executable.program.steps]
    assert sum(name.startswith("Product") for name in kernels) == 2


@pytest.mark.full
@pytest.mark.parametrize("miss", ["none", "two members", "part of a member", "scales from elsewhere"])
def test_products_with_slices_of_a_stack(miss):
    stack, packed, scales = Constant(floats(4, 32, 40)), Constant(levels(4, 40, 2, 8)), Constant(floats(4, 40, 2))

    def products(x):
        at = x.shape[0] % 3

        def member(stack, at):
            return ops.reshape(ops.slice_axis(stack, 0, at, 1), stack.shape[1:])

        part = ops.slice(stack, [at, 0, 3 * (miss == "part of a member")], [1 + (miss == "two members"), 32, 37])
        plain = x @ (member(stack, at) if miss == "none" else part)
        own_scales = member(scales, at + (miss == "scales from elsewhere"))
        return [plain, ops.matmul_n_bits(x, member(packed, at), own_scales, bits=4, block_size=16)]

    graph = graph_of(products, x=["n", 32])
    executable = compiled(graph)
    for rows in 1, 2, 3:
        feeds = {"x": floats(rows, 32)}
        for actual, expected in zip(executable.run(feeds).values(), reference.evaluate(graph, feeds).values()):
            assert_close(actual, expected, 1e-5)
    assert (kernel_kinds(executable) == {"Product"}) == (miss != "scales from elsewhere")
