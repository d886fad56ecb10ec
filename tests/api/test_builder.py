import gc
import json
import pickle
import re
import weakref

import ml_dtypes
import numpy as np
import pytest

import webnn
from webnn import MLActivation


def value_of(context, builder, operand):
    return context.compute(builder.build({"y": operand}), {})["y"]


@pytest.mark.parametrize("size", [0, -1, 2.5, 2.0, True, 2**31])
def test_a_bad_size_is_shown_with_the_limit(context, builder, size):
    x = builder.input("x", [2])
    for call in (
        lambda: builder.input("y", [3, size]),
        lambda: builder.constant([1.0], shape=[size]),
        lambda: builder.reshape(x, [size]),
        lambda: builder.expand(x, [size, 2]),
        lambda: context.create_tensor([size]),
    ):
        with pytest.raises(TypeError, match=f"{re.escape(repr(size))}.*2147483647"):
            call()


def test_the_largest_size(builder):
    assert builder.input("x", [np.int64(2**31 - 1)], np.uint8).shape == (2**31 - 1,)


def test_walking_back_from_an_output(builder):
    x, w, c = builder.input("x", ["batch", 3]), builder.constant(np.ones((2, 3), "f")), builder.constant([1.0, 2.0])
    y = builder.clamp(builder.gemm(x, w, c=c, b_transpose=True, label="head"), min_value=0)
    assert (y.kind, y.shape, y.data_type, y.operator.name) == ("output", ("batch", 2), "float32", "clamp")
    assert y.operator.outputs == (y,)
    head = y.operator.inputs[0].operator
    assert (head.name, head.label, head.inputs) == ("gemm", "head", (x, w, c))
    assert head.options == {"c": c, "alpha": 1, "beta": 1, "a_transpose": False, "b_transpose": True}
    assert [(o.kind, o.operator, o.name) for o in (x, w)] == [("input", None, "x"), ("constant", None, None)]
    assert repr(head.outputs[0]) == "<MLOperand float32[batch, 2], from gemm [head]>"


def test_operands_and_operators_are_read_only(builder):
    y = builder.transpose(builder.input("x", [1, 2]))
    assert y.operator.options == {"permutation": (1, 0)}
    for target, name in (y, "shape"), (y, "kind"), (y, "other"), (y.operator, "label"), (y.operator, "inputs"):
        with pytest.raises(AttributeError):
            setattr(target, name, None)
    with pytest.raises(TypeError):
        y.operator.options["permutation"] = (0, 1)


@pytest.mark.parametrize("data_type", [None, "float32", "int32"])
def test_a_constant_is_a_copy(context, builder, data_type):
    array = np.array([1, 2], np.float32)
    constant, alive = builder.constant(array, data_type), weakref.ref(array)
    array[:] = 9
    del array
    gc.collect()
    assert alive() is None
    assert value_of(context, builder, builder.identity(constant)).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("value", "data_type", "expected"),
    [
        (1.5, None, np.float32(1.5)),
        ([1, 2], None, np.int32([1, 2])),
        ([2**64 - 1, -1, 1.9], "uint64", np.uint64([2**64 - 1, 0, 1])),
        (10**400, "float32", np.float32("inf")),
        (np.array([300.7, -3.9, np.nan]), "int8", np.int8([127, -3, 0])),
        (np.array([-1, 2**40]), np.uint32, np.uint32([0, 2**32 - 1])),
        (np.array([True, False]), "uint8", np.uint8([1, 0])),
        (np.array([1.5], ">f4"), None, np.float32([1.5])),
        (np.array([1.5], ml_dtypes.bfloat16), "int32", np.int32([1])),
        (np.arange(6, dtype="f").reshape(2, 3).T, None, np.float32([[0, 3], [1, 4], [2, 5]])),
    ],
)
def test_constants_convert(context, builder, value, data_type, expected):
    result = value_of(context, builder, builder.identity(builder.constant(value, data_type)))
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "given", [(np.array([-8, 7, 1], ml_dtypes.int4),), ([-9, 8, 1], "int4"), (b"\x78\x01", "int4")], ids=str
)
def test_four_bit_constants(context, builder, given):
    levels = builder.constant(*given, shape=[3])
    y = builder.dequantize_linear(levels, builder.constant([1.0]), builder.constant([0], "int4"))
    assert value_of(context, builder, y).tolist() == [-8, 7, 1]


@pytest.mark.parametrize(
    "value", [np.ones(2), "text", [[1], [1, 2]], None, [], 2**40, 1j, b"raw", np.ones((0, 2), "f")]
)
def test_what_cannot_be_a_constant(builder, value):
    with pytest.raises(TypeError, match="constant"):
        builder.constant(value)


def test_build_refuses_what_is_not_an_output_of_its_own(context, builder):
    other = webnn.MLGraphBuilder(context)
    x = builder.input("x", [1])
    foreign = other.relu(other.input("x", [1]))
    for outputs in {}, {"": -x}, {"y": x}, {"y": builder.constant(1.0)}, {"y": foreign}, {"y": 1}, [-x]:
        with pytest.raises(TypeError):
            builder.build(outputs)
    assert list(builder.build({"y": -x}).outputs) == ["y"]


def test_a_graph_holds_only_what_its_outputs_need(context, builder):
    x, unused, sized = builder.input("x", ["n"]), builder.input("unused", ["m"]), builder.input("sized", ["k"])
    builder.reshape(x, [7]), builder.add(x, unused)
    y = builder.expand(x, [sized.shape[0], "n"])
    graph = builder.build({"y": y, "same": y})
    assert list(graph.inputs) == ["x", "sized"]
    results = context.compute(graph, {"x": np.ones(2, "f"), "sized": np.ones(3, "f"), "unused": np.ones(9, "f")})
    assert results["y"].shape == results["same"].shape == (3, 2)


def test_errors_name_the_operator_and_the_cause(builder):
    x = builder.input("x", [1, 1, 2, 2])
    for call, message in [
        (lambda: builder.conv2d(x, x, input_layout="hwnc", label="stem"), r"conv2d \[stem\]: input_layout .* 'nhwc'"),
        (lambda: builder.gelu(x, approximate=True), "gelu: .*approximate"),
        (lambda: builder.softmax(x), "softmax: .*axis"),
        (lambda: builder.softmax(x, 1.0), "axis must be int"),
        (lambda: builder.add(x, np.ones(1)), "builder.constant"),
        (lambda: builder.reshape(x, ["n"]), "no input has that dimension"),
        (lambda: builder.input("x", [1]), "already"),
        (lambda: builder.input("y", [1], "float64"), "float64"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_groups_that_cannot_be_computed_fail_at_build(builder):
    x = builder.input("x", [1, 1, 3, 3])
    y = builder.conv_transpose2d(x, x, groups=3)
    with pytest.raises(TypeError, match="1 input channels do not divide into 3 groups"):
        builder.build({"y": y})


def test_named_dimensions(any_context):
    builder = webnn.MLGraphBuilder(any_context)
    x = builder.input("x", ["batch", "length", 4])
    batch, length, _ = x.shape
    y = builder.reshape(builder.concat([x, x], 1), [2 * batch * length, 4])
    assert y.shape == ("2*batch*length", 4)
    graph = builder.build({"y": y})
    for shape in (2, 3, 4), (1, 1, 4), (0, 5, 4):
        array = np.random.default_rng(0).random(shape, np.float32)
        expected = np.concatenate([array, array], 1).reshape(-1, 4)
        np.testing.assert_array_equal(any_context.compute(graph, {"x": array})["y"], expected, strict=True)
        assert graph.output_shapes({"x": shape}) == {"y": expected.shape}


def test_output_shapes_checks_as_a_run_would(builder):
    graph = builder.build({"y": builder.matmul(builder.input("a", [2, "k"]), builder.input("b", [3, 5]), label="p")})
    assert graph.output_shapes({"a": [2, 3]}) == {"y": (2, 5)}
    for shapes, message in ({"a": [2, 4]}, r"\[p\]: a has 4 columns"), ({}, "missing"), ({"a": [2]}, "2 axes"):
        with pytest.raises(TypeError, match=message):
            graph.output_shapes(shapes)


def test_activations_are_typed_values(builder):
    relu6 = MLActivation.clamp(min_value=0, max_value=6)
    assert (relu6.kind, relu6.options) == ("clamp", {"min_value": 0, "max_value": 6})
    assert MLActivation.elu() == MLActivation.elu(alpha=1) != MLActivation.elu(alpha=2)
    x = builder.input("x", [1, 1, 2, 2])
    fused = builder.conv2d(x, x, activation=relu6).operator
    assert (fused.name, fused.inputs, fused.options["activation"]) == ("conv2d", (x, x), relu6)
    for call in (
        lambda: MLActivation.relu(alpha=1),
        lambda: MLActivation.clamp(alpha=1),
        lambda: MLActivation.clamp(min_value=1, max_value=0),
        lambda: MLActivation.elu(alpha="1"),
        lambda: MLActivation("relu"),
        lambda: builder.relu(relu6),
        lambda: builder.conv2d(x, x, activation=x),
        lambda: builder.build({"y": relu6}),
    ):
        with pytest.raises(TypeError):
            call()


def with_activation(context, operator, kind, options, as_option):
    builder, random = webnn.MLGraphBuilder(context), np.random.default_rng(0)
    x = builder.input("x", [1, 4, 5, 5])
    shapes = [(4,), (4,)] if operator == "batch_normalization" else [(4, 4, 3, 3)]
    operands = [builder.constant(random.random(shape, np.float32)) for shape in shapes]
    activation = getattr(MLActivation, kind)(**options) if as_option else None
    y = getattr(builder, operator)(x, *operands, activation=activation)
    graph = builder.build({"y": y if as_option else getattr(builder, kind)(y, **options)})
    return graph, context.compute(graph, {"x": random.standard_normal(x.shape, np.float32)})["y"]


@pytest.mark.parametrize(
    ("operator", "kind", "options"),
    [
        ("conv2d", "clamp", {"min_value": 0, "max_value": 2}),
        ("conv_transpose2d", "leaky_relu", {"alpha": 0.3}),
        ("batch_normalization", "gelu", {}),
    ],
)
def test_an_activation_compiles_the_same_either_way(operator, kind, options):
    context = webnn.create_context()
    (fused, a), (separate, b) = (with_activation(context, operator, kind, options, way) for way in (True, False))
    np.testing.assert_array_equal(a, b)
    assert fused.executable.program.kernels == separate.executable.program.kernels


def test_recurrent_layers_take_activations_beside_strings(context, builder):
    one = builder.constant([[1.0]])
    weights = builder.constant([[1.0], [1.0], [1.0]])
    halve = MLActivation.linear(alpha=0.25)
    y = builder.gru_cell(one, weights, weights, one, 1, activations=[halve, "relu"])
    assert value_of(context, builder, y) == 0.5 * 1 + 0.5 * (1 + 0.5 * 1)


def test_extensions(any_context):
    builder = webnn.MLGraphBuilder(any_context)
    x = builder.input("x", [1, 1, "n", 2])
    values, positions = builder.top_k(x, 1)
    outputs = {"rms": builder.rms_normalization(x, epsilon=0), "values": values, "positions": positions}
    graph = builder.build({**outputs, "attended": builder.attention(x, x, x, causal=True, scale=0)})
    results = any_context.compute(graph, {"x": [[[[1, 7], [5, -5]]]]})
    expected = {"rms": [0.2, 1.4, 1, -1], "values": [7, 5], "positions": [1, 0], "attended": [1, 7, 3, 1]}
    for name, flat in expected.items():
        np.testing.assert_allclose(results[name].ravel(), flat, rtol=1e-6)
    assert "extension" in builder.top_k.__doc__


def write_safetensors(path, tensors):
    header, content = {"__metadata__": {"format": "pt"}}, b""
    for name, (code, array) in tensors.items():
        header[name] = {
            "dtype": code,
            "shape": array.shape,
            "data_offsets": [len(content), len(content) + array.nbytes],
        }
        content += array.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + content)
    return path


def test_safetensors(context, builder, tmp_path):
    tensors = {
        "w": ("F32", np.float32([[1, 2], [3, 4]])),
        "b": ("BF16", np.array([0.5, -1], ml_dtypes.bfloat16)),
        "n": ("I8", np.int8([3])),
    }
    path = write_safetensors(tmp_path / "model.safetensors", tensors)
    halves = builder.load_safetensors(path, "float16")
    assert [constant.data_type for constant in halves.values()] == ["float16", "float16", "int8"]
    weights = builder.load_safetensors(path)
    assert (list(weights), weights["w"].kind, weights["w"].name) == (["w", "b", "n"], "constant", "w")
    graph = builder.build({"y": weights["w"] + weights["b"]})
    assert context.compute(graph, {})["y"].tolist() == [[1.5, 1], [3.5, 3]]
    assert not graph.graph.nodes[0]["a"].array.flags.writeable, "the data is mapped, not copied"


@pytest.mark.parametrize("kept", [0, 5, 20, -1])
def test_a_truncated_safetensors_file(builder, tmp_path, kept):
    path = write_safetensors(tmp_path / "model.safetensors", {"w": ("F32", np.ones(4, "f"))})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(webnn.OperationError, match=r"model\.safetensors"):
        builder.load_safetensors(path)["w"]


@pytest.mark.parametrize(("old", "new"), [((5, 7), (6, 9)), ((4, 4), (12, 6)), ((31, 29), (151, 149))])
@pytest.mark.parametrize("named", [False, True])
def test_interpolated_integers_are_exact_and_ties_go_to_the_even_one(any_context, old, new, named):
    def weights(old, new):
        """[output position, input position], in units of 1 / (2 * new)."""
        centers = np.clip((2 * np.arange(new) + 1) * old - new, 0, (old - 1) * 2 * new)
        return np.maximum(2 * new - np.abs(centers[:, None] - 2 * new * np.arange(old)), 0)

    x = np.random.default_rng(0).integers(-128, 128, (1, 64, *old), np.int8)
    rows, columns = map(weights, old, new)
    expected = np.rint(rows @ x @ columns.T / (4 * new[0] * new[1]))
    builder = webnn.MLGraphBuilder(any_context)
    image = builder.input("x", [1, 64, "height", "width"] if named else x.shape, "int8")
    graph = builder.build({"y": builder.resample2d(image, mode="linear", sizes=new)})
    np.testing.assert_array_equal(any_context.compute(graph, {"x": x})["y"], expected)


class OnlyArrayProtocol:
    def __array__(self, dtype=None, copy=None):
        return np.float16([1, 2])


@pytest.mark.parametrize(("value", "data_type"), [([1.5, 2**70], "float32"), (OnlyArrayProtocol(), "float16")])
def test_a_constants_own_data_type(builder, value, data_type):
    assert builder.constant(value).data_type == data_type


@pytest.mark.parametrize(("data_type", "numbers"), [("uint64", [2**64 - 1, 1]), ("int64", [2**62 + 1, 1.0])])
def test_integers_in_a_list_keep_every_digit(any_context, data_type, numbers):
    builder = webnn.MLGraphBuilder(any_context)
    graph = builder.build({"y": builder.identity(builder.input("x", [2], data_type))})
    assert any_context.compute(graph, {"x": numbers})["y"].tolist() == numbers
    for bad in 2**64, 0.5, float("nan"):
        with pytest.raises(TypeError, match="cannot hold"):
            any_context.compute(graph, {"x": [bad, 1]})


def test_numpy_scalars_serve_as_options(builder):
    x = builder.input("x", [2, 2])
    options = builder.clamp(x, min_value=ml_dtypes.bfloat16(1), max_value=np.array(2.0)).operator.options
    assert options == {"min_value": 1, "max_value": 2}
    options = builder.arg_max(x, np.array(1), output_data_type=np.int64).operator.options
    assert repr(dict(options)) == "{'axis': 1, 'keep_dimensions': False, 'output_data_type': 'int64'}"


def test_a_graph_pickles_with_its_context(any_context):
    builder = webnn.MLGraphBuilder(any_context)
    builder.input("unused", [1])
    graph = builder.build({"y": builder.relu(builder.input("x", ["n", 2]) @ np.eye(2))})
    context, graph = pickle.loads(pickle.dumps((any_context, graph)))
    assert context.compute(graph, {"x": [[-1, 2]], "unused": [0]})["y"].tolist() == [[0, 2]]
    assert graph.output_shapes({"x": (3, 2), "unused": (1,)}) == {"y": (3, 2)}
