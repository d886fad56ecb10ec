"""float8, float6, float4 and 2-bit tensors, against `ml_dtypes`."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.onnx_text import floats, load, on_both_back_ends, parse
from support.templates import levels

import webnn
from webnn import ops, passes
from webnn.tools.sample_inputs import sample_inputs

FLOAT8 = {
    "float8e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "float8e5m2": ml_dtypes.float8_e5m2,
    "float8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
}
FLOATS = FLOAT8 | {
    "float4e2m1": ml_dtypes.float4_e2m1fn,
    "float6e2m3": ml_dtypes.float6_e2m3fn,
    "float6e3m2": ml_dtypes.float6_e3m2fn,
}
ALL = FLOATS | {"float8e8m0": ml_dtypes.float8_e8m0fnu, "int2": ml_dtypes.int2, "uint2": ml_dtypes.uint2}
E4M3 = ml_dtypes.float8_e4m3fn


def code(name):
    return onnx.TensorProto.DataType.Value(name.upper())


def every_value(dtype):
    info = ml_dtypes.iinfo if "int" in np.dtype(dtype).name else ml_dtypes.finfo
    return np.arange(1 << info(dtype).bits, dtype=np.uint8).view(dtype)


def with_weights(text, backend="reference", **weights):
    proto = parse(text, opset=25)
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return webnn.load(proto, webnn.create_context(backend))


@on_both_back_ends
@pytest.mark.parametrize("name", FLOATS)
def test_every_value_and_tie_rounds_as_the_type_says(name, backend):
    dtype = FLOATS[name]
    largest, exact = float(ml_dtypes.finfo(dtype).max), every_value(dtype).astype(np.float32)
    steps = np.unique(exact[np.isfinite(exact)])
    steps = np.concatenate([[2 * steps[0] - steps[1]], steps, [2 * steps[-1] - steps[-2]]])
    ties = (steps[1:] + steps[:-1]) / 2
    ends = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, -1e-45, -0.0])
    x = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), ends])
    text = f"""g (float[n] x) => (a, b, back) {{
        a = Cast <to = {code(name)}> (x) b = Cast <to = {code(name)}, saturate = 0> (x) back = Cast <to = 1> (b) }}"""
    results = load(text, backend, opset=25).run({"x": x})
    for output, expected in ("a", x.clip(-largest, largest).astype(dtype)), ("b", x.astype(dtype)):
        assert results[output].dtype == dtype
        np.testing.assert_array_equal(results[output].view(np.uint8), expected.view(np.uint8))
    np.testing.assert_array_equal(results["back"], x.astype(dtype).astype(np.float32))


@on_both_back_ends
def test_a_double_is_rounded_once(backend):
    model = load("g (double[2] x) => (y) { y = Cast <to = 17> (x) }", backend)
    assert model.run({"x": np.array([1.0625, 1.0625 + 1e-12])})["y"].astype(float).tolist() == [1, 1.125]


@on_both_back_ends
@pytest.mark.parametrize(("mode", "inside"), [("up", [1, 2, 2, 2]), ("down", [1, 1, 1, 1]), ("nearest", [1, 1, 1, 2])])
def test_powers_of_two(mode, inside, backend):
    text = f"""g (float[n] x) => (a, b) {{
        a = Cast <to = 24, round_mode = "{mode}"> (x) b = Cast <to = 24, round_mode = "{mode}", saturate = 0> (x) }}"""
    least, most, nan = 2.0**-127, 2.0**127, np.nan
    x = np.float32([1, 1.0000001, 1.4999, 1.5, least, most, 0, least / 2, most * 1.7, np.inf, nan])
    a, b = (y.astype(float) for y in load(text, backend, opset=25).run({"x": x}).values())
    np.testing.assert_array_equal(a, [*inside, least, most, least, least, most, most, nan])
    np.testing.assert_array_equal(b, [*inside, least, most, nan, nan, nan, nan, nan])


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", ALL)
def test_weights_are_read_in_either_form(name, raw):
    values = every_value(ALL[name])
    values = np.resize(values[np.isfinite(values.astype(np.float32))][::-1], 7)
    proto = parse("g () => (y, z) { y = Identity (w) z = Cast <to = 1> (w) }", opset=25)
    tensor = numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", code(name), [7], values)
    proto.graph.initializer.append(tensor)
    y, z = webnn.load(proto, webnn.create_context("reference")).run({}).values()
    assert y.dtype == values.dtype
    assert y.astype(float).tolist() == z.tolist() == values.astype(float).tolist()


@on_both_back_ends
def test_codes_move_through_operators_branches_and_loops(backend):
    text = """g (float8e4m3fn[n,3] x, bool c) => (moved, size, kept, stacked)
    <int64[2] rows = {1, 0}, int64 two = {2}> {
        turned = Transpose (x)
        picked = Gather (turned, rows)
        joined = Concat <axis = 0> (picked, turned)
        size = Shape (joined)
        moved = If (c) <then_branch = a () => (r) { r = Identity (joined) },
                        else_branch = b () => (r) { r = Identity (x) }>
        kept, stacked = Loop (two, , x) <body = l (int64 i, bool go, v) => (go, w, v) { w = Gather (v, rows) }>
    }"""
    model, x = load(text, backend), floats(2, 3).astype(E4M3)
    results = model.run({"x": x, "c": True})
    assert results.pop("size").tolist() == [5, 2]
    for actual, expected in zip(results.values(), [x.T[[1, 0, 0, 1, 2]], x, np.stack([x, x[::-1]])], strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert model.inputs["x"].data_type == model.outputs["moved"].data_type == "float8_e4m3fn"


def test_a_feed_must_have_the_type_or_be_plain_numbers():
    model = load("g (float8e4m3fn[2] x) => (y) { y = Cast <to = 1> (x) }")
    assert pickle.loads(pickle.dumps(model)).run({"x": [1.5, -2]})["y"].tolist() == [1.5, -2]
    assert model.run(sample_inputs(model))["y"].tolist() == [1, 1]
    for dtype in np.uint8, np.float32, ml_dtypes.float8_e5m2:
        with pytest.raises(TypeError, match="must be float8_e4m3fn"):
            model.run({"x": np.ones(2, dtype)})


@pytest.mark.parametrize(
    ("name", "number"), [("int2", 5), ("int2", 0.5), ("uint2", -1), ("float8e4m3fn", 1000), ("float4e2m1", 100)]
)
def test_a_plain_number_that_the_type_cannot_hold_is_refused(name, number):
    model = load(f"g ({name}[2] x) => (y) {{ y = Cast <to = 1> (x) }}", opset=25)
    assert model.run({"x": [0, 1]})["y"].tolist() == [0, 1]
    with pytest.raises(TypeError, match=f'"x" has the value {number}.*cannot hold'):
        model.run({"x": [number, 1]})


@pytest.mark.parametrize(
    ("node", "error", "problem"),
    [
        ("Add (x, x)", webnn.NotSupportedError, "float8_e4m3fn as input"),
        ('ScatterElements <reduction = "add"> (x, at, x)', webnn.NotSupportedError, "a reduction of float8_e4m3fn"),
        ("Concat <axis = 0> (x, bytes)", webnn.OperationError, "mixed with another"),
        ("Concat <axis = 0> (x, other)", webnn.OperationError, "mixed with another"),
    ],
)
def test_codes_are_never_taken_for_numbers(node, error, problem):
    with pytest.raises(error, match=problem):
        load(f"g (float8e4m3fn[2] x, float8e5m2[2] other, uint8[2] bytes, int64[2] at) => (y) {{ y = {node} }}")


@on_both_back_ends
@pytest.mark.parametrize("name", ["float8e4m3fn", "float4e2m1", "int2", "uint2"])
def test_a_product_with_weights_in_blocks(name, backend):
    values = every_value(ALL[name])
    w = np.random.default_rng(0).choice(values[np.isfinite(values.astype(np.float32))], (80, 24))
    scales = (abs(floats(3, 24)) + 0.1).astype(ml_dtypes.float8_e8m0fnu)
    text = """g (float[n,80] x) => (y) {
        d = DequantizeLinear <axis = 0, block_size = 32, output_dtype = 1> (w, s) y = MatMul (x, d) }"""
    model, x = with_weights(text, backend, w=w, s=scales), floats(3, 80)
    expected = x @ (w.astype(float) * scales.astype(float).repeat(32, 0)[:80])
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, atol=1e-6 * abs(expected).max())
    operators = [node.operator for node in passes.optimize(model.graph).nodes]
    assert operators == [ops.matmul if name in FLOAT8 else ops.matmul_n_bits]


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")
@pytest.mark.parametrize("backend", ["onnxruntime", "xla"])
def test_other_back_ends(backend):
    text = "g (float[4] x, float8e4m3fn[4] w) => (q, y) { q = Cast <to = 19> (x) y = Cast <to = 1> (w) }"
    x = np.float32([0.3, -1.7, 1e-5, 1e6])
    q, y = load(text, backend).run({"x": x, "w": x.astype(E4M3)}).values()
    assert q.astype(float).tolist() == [0.3125, -1.75, 2**-16, 57344]
    np.testing.assert_array_equal(y, x.astype(E4M3).astype(np.float32))


def test_an_export_takes_codes_as_bytes_or_says_what_it_lacks(tmp_path):
    webnn.export(load("g (float8e4m3fn[2] x) => (y) { y = Cast <to = 1> (x) }"), tmp_path / "m.onnx")
    exported = webnn.load(tmp_path / "m.onnx", webnn.create_context("reference"))
    assert exported.run({"x": np.array([0.5, -3], E4M3).view(np.uint8)})["y"].tolist() == [0.5, -3]
    with pytest.raises(webnn.NotSupportedError, match="has no bit_cast"):
        webnn.export(load("g (float[2] x) => (y) { y = Cast <to = 17> (x) }"), tmp_path / "m.onnx")


@on_both_back_ends
@pytest.mark.parametrize("form", ["shuffled", "uneven", "fed"])
@pytest.mark.parametrize(("bits", "zero_points"), [(4, None), (4, "packed"), (2, "packed"), (8, "floats")])
def test_groups_in_any_order(bits, zero_points, form, backend):
    rng, (inner, columns, blocks) = np.random.default_rng(bits), (64 if form == "shuffled" else 57, 5, 4)
    groups = rng.permutation(inner) // 16 if form == "shuffled" else rng.choice([0, 1, 1, 3], inner)

    def unpacked(packed):
        return (packed[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1).reshape(columns, -1)

    weights, zero = {"b": levels(columns, blocks, 2 * bits), "s": floats(columns, blocks)}, 1 << bits - 1
    if zero_points:
        weights["z"] = levels(columns, bits // 2) if zero_points == "packed" else floats(columns, blocks, seed=1)
        zero = (unpacked(weights["z"]) if zero_points == "packed" else weights["z"])[:, groups]
    feeds = {"x": floats(2, 3, inner)}
    (feeds if form == "fed" else weights)["groups"] = groups.astype(np.int32)
    text = f"""g (float[2,n,{inner}] x {f", int32[{inner}] groups" if form == "fed" else ""}) => (y) {{
        y = com.microsoft.MatMulNBits <K = {inner}, N = {columns}, bits = {bits}, block_size = 16>
            (x, b, s, {"z" if zero_points else ""}, groups) }}"""
    model = with_weights(text, backend, **weights)
    expected = feeds["x"] @ ((unpacked(weights["b"])[:, :inner] - zero) * weights["s"][:, groups]).T
    np.testing.assert_allclose(model.run(feeds)["y"], expected, atol=1e-6 * abs(expected).max())
    assert any(node.operator is ops.matmul_n_bits for node in model.graph.nodes) == (form != "fed")


@pytest.mark.parametrize("group", [-1, 1])
def test_a_group_must_exist(group):
    text = "g (float[1,16] x) => (y) { y = com.microsoft.MatMulNBits <K = 16, N = 1, block_size = 16> (x, b, s, , g) }"
    with pytest.raises(webnn.OperationError, match=f"g_idx holds {group}"):
        with_weights(text, b=levels(1, 1, 8), s=floats(1, 1), g=np.full(16, group, np.int32))
