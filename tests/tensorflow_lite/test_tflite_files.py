import ml_dtypes
import numpy as np
import pytest
from support.tflite_cases import CASES
from support.tflite_writer import Op, Subgraph, Tensor, fed, fixed, write

import webnn
from webnn import ops
from webnn.importers import read_model
from webnn.ir import Constant

x = np.float32([[1, -2, 3], [-4, 5, -6]])


@pytest.fixture(params=["reference", "cpu"])
def context(request):
    return webnn.create_context(request.param)


def negation(**more):
    return Subgraph([Op("NEG", [fed(x, name="x", **more)], [Tensor(name="y")])])


def test_a_file_loads_by_its_path(tmp_path, context):
    (tmp_path / "model.bin").write_bytes(write(negation()))
    assert np.array_equal(webnn.load(tmp_path / "model.bin", context).run({"x": x})["y"], -x)


def test_the_default_signature_names_inputs_and_outputs(context):
    a, b, difference, total = fed(x), fed(x), Tensor(), Tensor()
    main = Subgraph([Op("SUB", [a, b], [difference]), Op("ADD", [a, b], [total])], outputs=[total, difference])
    signatures = {"other": (0, ["x"], ["y"]), "serving_default": (1, ["minuend", "less"], ["sum", "difference"])}
    model = webnn.load(write(negation(), main, signatures=signatures), context)
    outputs = model.run({"minuend": 3 * x, "less": x})
    assert list(model.inputs) == ["minuend", "less"]
    assert list(outputs) == ["sum", "difference"]
    assert np.array_equal(outputs["difference"], 2 * x)
    assert model.metadata["signatures"] == "other, serving_default"


def test_an_inner_tensor_can_be_an_output(context):
    negative, total = Tensor(name="negative"), Tensor(name="total")
    main = Subgraph([Op("NEG", [fed(x, name="x")], [negative]), Op("ADD", [negative] * 2, [total])], outputs=[total])
    outputs = webnn.load(write(main), context, extra_outputs=["negative"]).run({"x": x})
    np.testing.assert_equal(outputs, {"total": -2 * x, "negative": -x})
    with pytest.raises(TypeError, match='did you mean "negative"'):
        webnn.load(write(main), context, extra_outputs=["negativ"])


def test_tensors_of_one_name_are_told_apart():
    content = write(Subgraph([Op("ADD", [fed(x, name="x"), fed(x, name="x")], [Tensor()])]))
    assert [value.name for value in read_model(content).graph.inputs] == ["x", "x_1"]


def test_the_shape_signature_frees_a_dimension(context):
    content = write(negation(fields={"ShapeSignature": np.int32([-1, 3])}))
    model = webnn.load(content, context)
    for rows in 0, 1, 5:
        assert model.run({"x": np.ones((rows, 3), np.float32)})["y"].tolist() == [[-1] * 3] * rows
    assert read_model(content, {"x.0": 4}).graph.outputs["y"].shape == (4, 3)
    with pytest.raises(TypeError, match=r'no dimension named "batch".*x\.0'):
        read_model(content, {"batch": 4})


def test_same_padding_follows_a_free_size(context):
    image = Tensor(shape=(1, 1, 1, 1), name="x", fields={"ShapeSignature": np.int32([1, -1, 1, 1])})
    options = "Conv2D", {"StrideH": 2, "StrideW": 1}
    convolution = Op("CONV_2D", [image, np.ones((1, 3, 1, 1), np.float32), [0.0]], [Tensor(name="y")], options)
    model = webnn.load(write(Subgraph([convolution], [image])), context)
    for height, expected in (4, [6, 7]), (5, [3, 9, 9]):
        column = np.arange(1, height + 1, dtype=np.float32).reshape(1, -1, 1, 1)
        assert model.run({"x": column})["y"].ravel().tolist() == expected


@pytest.mark.parametrize("index", [-1, 2])
@pytest.mark.parametrize("kind", ["GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "SCATTER_ND"])
def test_an_index_outside_the_axis_is_an_error(kind, index, context):
    indices = fed([[index]] if kind.endswith("ND") else [index], name="i")
    inputs = {"EMBEDDING_LOOKUP": [indices, x], "SCATTER_ND": [indices, x[:1], [2, 3]]}.get(kind, [x, indices])
    model = webnn.load(write(Subgraph([Op(kind, inputs, [Tensor(name="lookup")])])), context)
    with pytest.raises(webnn.OperationError, match=rf"lookup.*index {index} is outside \[0, 1\]"):
        model.run({"i": indices.feed})


@pytest.mark.parametrize("name", ["CONV_2D in int8", "DEPTHWISE_CONV_2D in uint8", "FULLY_CONNECTED in int8"])
def test_integer_layers_compute_in_integers(name):
    used = {node.operator for node in read_model(CASES[name].content).graph.nodes}
    assert used & {ops.convolution_integer, ops.matmul_integer}
    assert not used & {ops.convolution, ops.matmul, ops.dequantize_linear}


def test_an_integer_layer_rescales_rounds_and_clamps(context):
    source, result = (
        fed([[3, 5]], np.int8, scale=0.5, zero=1, name="x"),
        Tensor(np.int8, scale=0.25, zero=-100, name="y"),
    )
    weights = fixed([[1, 2], [-1, -2], [100, 100]], np.int8, scale=[0.125, 1, 1])
    layer = Op(
        "FULLY_CONNECTED", [source, weights, [1, 0, 0]], [result], ("FullyConnected", {"FusedActivationFunction": 3})
    )
    model = webnn.load(write(Subgraph([layer])), context)
    assert model.run({"x": source.feed})["y"].tolist() == [[-97, -100, -76]]  # 0.6875, -5 and 300, clamped to [0, 6]
    assert (model.metadata["y.scale"], model.metadata["y.zero_point"]) == ("0.25", "-100")


def test_weights_in_blocks_have_a_scale_each(context):
    scales = fixed([[1, 10], [100, 1000]], np.float16)
    weights = fixed([[1, 2, 3, -4], [5, 6, 7, -8]], ml_dtypes.int4)
    source = fed(np.ones((1, 4), np.float32), name="x")
    # The schema package lacks BlockwiseQuantization. Pool2DOptions starts with the same layout but for its first field.
    details = "Pool2DOptions", {"Padding": 0, "StrideW": -1, "StrideH": 2}
    weights.fields["Quantization"] = "QuantizationParameters", {"DetailsType": 2, "Details": details}
    subgraph = Subgraph([Op("FULLY_CONNECTED", [source, weights], [Tensor(name="y")])])
    subgraph.tensors.insert(0, scales)
    assert webnn.load(write(subgraph), context).run({"x": source.feed})["y"].tolist() == [[-7, 100]]


def test_a_loop_reads_unchanged_values_from_outside():
    subgraphs = CASES["WHILE from 1"].subgraphs
    (operation,) = subgraphs[0].operations
    count, row, table = operation.inputs
    main = Subgraph([Op("WHILE", [count, row.feed, table], operation.outputs, operation.options)])
    (loop,) = (node for node in read_model(write(main, *subgraphs[1:])).graph.nodes if node.operator is ops.loop)
    (product,) = (node for node in loop["body"].nodes if node.operator is ops.mul)
    assert len(loop["initial"]) == 2
    assert any(isinstance(operand, Constant) for operand in product.operands)


def test_unsupported_operators_are_listed_at_once():
    source = fed(x)
    call = Op("IF", [fed([True]), source], [Tensor()], ("If", {"ThenSubgraphIndex": 1, "ElseSubgraphIndex": 1}))
    main = Subgraph([*(Op(kind, [source], [Tensor()]) for kind in ["UNIQUE", "FlexErf", "UNIQUE"]), call])
    with pytest.raises(webnn.NotSupportedError, match=r"FlexErf \(custom\), LSH_PROJECTION, UNIQUE \(2 times\)"):
        read_model(write(main, Subgraph([Op("LSH_PROJECTION", [source], [Tensor()])])))


def test_arithmetic_on_complex_numbers_is_refused():
    spectrum, doubled = Tensor(np.complex64), Tensor(np.complex64)
    chain = [Op("RFFT2D", [fed(x), [2, 4]], [spectrum]), Op("ADD", [spectrum, spectrum], [doubled])]
    with pytest.raises(webnn.NotSupportedError, match="not as inputs or outputs"):
        read_model(write(Subgraph(chain)))
    with pytest.raises(webnn.NotSupportedError, match=r"ADD .*complex numbers"):
        read_model(write(Subgraph([*chain, Op("REAL", [doubled], [Tensor()])])))


def test_a_subgraph_that_calls_itself_is_refused():
    with pytest.raises(webnn.NotSupportedError, match="recurses"):
        read_model(write(Subgraph([Op("IF", [fed([True])], [Tensor()], ("If", {}))])))


@pytest.mark.parametrize("index", [-1, 1])
def test_a_call_to_a_missing_subgraph_is_an_error(index):
    with pytest.raises(webnn.OperationError, match=f"entry {index} of Subgraphs, of which there are 1"):
        read_model(write(Subgraph([Op("IF", [fed([True])], [Tensor()], ("If", {"ThenSubgraphIndex": index}))])))


def test_calls_that_multiply_are_refused_without_following_them():
    def level(callee):
        options = "If", {"ThenSubgraphIndex": callee, "ElseSubgraphIndex": callee}
        return Subgraph([Op("IF", [fed([True])], [Tensor()], options)])

    with pytest.raises(webnn.NotSupportedError, match="the limit is 1000000"):
        read_model(write(*map(level, range(1, 30)), negation()))


def test_an_invalid_operation_is_named():
    with pytest.raises(webnn.OperationError, match=r"TRANSPOSE \[turned\]: axis 5 is outside"):
        read_model(write(Subgraph([Op("TRANSPOSE", [fed(x), [0, 5]], [Tensor(name="turned")])])))


def damaged_copies(content, rng, count):
    for _ in range(count):
        copy = np.frombuffer(content, np.uint8).copy()
        match rng.integers(4):
            case 0:
                copy = copy[: rng.integers(8, len(copy))]
            case 1:
                copy[rng.integers(8, len(copy), 3)] = rng.integers(256, size=3)
            case _:
                copy.view(np.int32)[rng.integers(2, len(copy) // 4)] = rng.choice(
                    [0, 1, 2, 7, -1, -2, 2**31 - 1, -(2**31)]
                )
        yield copy.tobytes()


@pytest.mark.parametrize("count", [4, pytest.param(60, marks=pytest.mark.full)])
def test_damaged_files_load_or_give_an_error(count):
    rng, refusals = np.random.default_rng(count), 0
    for case in CASES.values():
        for content in damaged_copies(case.content, rng, count):
            try:
                read_model(content)
            except (webnn.OperationError, webnn.NotSupportedError):
                refusals += 1
    assert refusals > len(CASES) * count / 4
