import gc
import weakref

import numpy as np
import onnx
import pytest
from support.onnx_text import assert_gives, floats, load, parse

import webnn
from webnn.importers import read_model
from webnn.importers.model import KEPT_VARIANTS

SCALED = "g (float[2] x, float[2] k = {3, 4}) => (float[2] y) { squared = Mul(k, k)  y = Add(x, squared) }"


def test_an_initialiser_is_a_constant_until_a_run_overrides_it():
    model = load(SCALED)
    assert [node.operator.name for node in model.graph.nodes] == ["add"]
    assert_gives(model, {"x": [1, 1], "k": [1, 2]}, [2, 5])
    assert_gives(model, {"x": [1, 1]}, [10, 17])


def test_old_models_list_their_weights_as_inputs():
    model = load(SCALED, opset=8, ir_version=3)
    assert list(model.inputs) == ["x"]
    assert not model.defaults


def test_axes_that_are_fed_give_a_graph_for_each_value():
    model = load("g (float[N,3] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }")
    for rows, axis in (2, 0), (4, 1), (5, 0):
        assert_gives(model, {"x": (x := floats(rows, 3)), "axes": [axis]}, x.sum(axis))
    assert len({model.variants.choose({"x": floats(rows, 3), "axes": [0]}) for rows in (2, 7)}) == 1
    with pytest.raises(webnn.NotSupportedError, match="depends on axes"):
        _ = model.graph


def test_variants_that_go_unused_are_dropped():
    model = load("g (float[9] x, int64[1] s, int64[1] step) => (float[?] y) { y = Slice(x, s, s, s, step) }")
    feeds = [{"x": floats(9), "s": [0], "step": [step]} for step in range(1, KEPT_VARIANTS + 2)]
    first = weakref.ref(model.variants.choose(feeds[0]))
    for each in feeds:
        model.run(each)
    gc.collect()
    assert first() is None


def test_an_input_of_unknown_rank():
    model = load("g (float[] x) => (float[] y) { y = Transpose(x) }")
    for shape in (), (2, 3), (2, 3, 4):
        assert_gives(model, {"x": (x := floats(*shape))}, x.T)


def test_squeeze_without_axes_needs_only_to_know_which_sizes_are_one():
    model = load("g (float[N,M] x) => (float[] y) { y = Squeeze(x) }")
    for shape in (1, 3), (2, 3), (1, 1), (0, 1):
        assert_gives(model, {"x": (x := floats(*shape))}, x.squeeze())
    assert len({model.variants.choose({"x": floats(1, size)}) for size in (2, 3, 50)}) == 1


def test_a_rank_that_bulk_data_decides_is_refused():
    with pytest.raises(webnn.NotSupportedError, match=r"Unsqueeze.*depends on computed data"):
        load("g (float[1000] x) => (float[] y) { axes = ArgMax(x)  y = Unsqueeze(x, axes) }")


def test_unnamed_sizes_are_independent_and_output_shapes_are_hints():
    proto = parse("g (float[?,?] x, float[-1] z) => (float[7] y) { y = Neg(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "?"
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "?"
    model = webnn.load(proto, webnn.create_context(backend="reference"))
    assert_gives(model, {"x": (x := floats(2, 3)), "z": floats(5)}, -x)


def test_dimensions_are_pinned_by_name():
    proto = parse("g (float[N,?] x) => (int64[2] y) { y = Shape(x) }")
    assert read_model(proto, {"N": 2, "x.shape[1]": 5}).graph.outputs["y"].array.tolist() == [2, 5]
    with pytest.raises(TypeError, match="no dimension named n; it has N"):
        read_model(proto, {"n": 2})


def test_a_dimension_that_does_not_suit_the_model_is_named():
    proto = parse("g (float[1,1,h,8] x) => (y) { y = MaxPool <kernel_shape = [3, 3]> (x) }")
    with pytest.raises(webnn.OperationError, match="does not work with h=1"):
        read_model(proto, {"h": 1})


def test_strings_are_refused_only_where_a_node_reads_them():
    unused = 'g (float x, string[1] s) => (float y) <string[1] names = {"a"}> { y = Neg(x) }'
    assert_gives(load(unused), {"x": 1}, -1)
    assert_gives(load(unused), {"x": 1, "s": np.array(["as the file declares"])}, -1)
    with pytest.raises(webnn.NotSupportedError, match=r"Identity.*string"):
        load('g (float x) => (string[1] y) <string[1] names = {"a"}> { y = Identity(names) }')


def test_an_error_names_its_node_once():
    with pytest.raises(webnn.OperationError, match=r"^Add \[total\]: ") as caught:
        load("g (float[2] a, float[3] b) => (float[2] y) { [total] y = Add(a, b) }")
    assert str(caught.value).count("[total]") == 1


def test_the_onnx_backend_interface():
    prepared = webnn.onnx_backend.prepare(parse(SCALED), backend="reference")
    assert prepared.run([np.ones(2, np.float32)]).y.tolist() == [10, 17]
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert webnn.onnx_backend.run_node(node, [np.int32(5), np.int32(2)], backend="reference")[0] == 3
    assert not webnn.onnx_backend.supports_device("CUDA")
