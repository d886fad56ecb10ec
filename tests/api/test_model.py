import pickle

import numpy as np
import onnx
import pytest

import webnn

TEXT = """
<ir_version: 9, opset_import: ["": 17], metadata_props: ["task": "test"]>
pair (float[batch, 2] x) => (float[batch, 2] negated, float[batch, 2] doubled) {
    negated = Neg(x)
    doubled = Add(x, x)
}
"""
FEEDS = {"x": np.float32([[1, 2]])}


@pytest.fixture
def path(tmp_path):
    onnx.save(onnx.parser.parse_model(TEXT), tmp_path / "pair.onnx")
    return tmp_path / "pair.onnx"


def test_every_kind_of_source_loads_and_pickles(context, path, monkeypatch):
    for source in path, path.name, path.read_bytes(), bytearray(path.read_bytes()), onnx.load(path):
        monkeypatch.chdir(path.parent)
        pickled = pickle.dumps(webnn.load(source, context=context))
        monkeypatch.chdir(path.parent.parent)
        results = pickle.loads(pickled).run(FEEDS)
        assert [(name, array.tolist()) for name, array in results.items()] == [
            ("negated", [[-1, -2]]),
            ("doubled", [[2, 4]]),
        ]


def test_a_model_describes_itself(context, path):
    model = webnn.load(path, context=context)
    assert model.inputs == {"x": webnn.MLOperandDescriptor("float32", ("batch", 2))}
    assert model.metadata["task"] == "test"
    assert model.output_shapes({"x": (7, 2)}) == {"negated": (7, 2), "doubled": (7, 2)}
    assert repr(model).startswith("<Model (x: float32[batch, 2]) -> (negated: float32[batch, 2], ")


def test_choosing_outputs(path):
    model = webnn.load(path)
    assert list(model.run(FEEDS, ["doubled"])) == ["doubled"]
    for outputs in ["tripled"], "doubled":
        with pytest.raises(TypeError, match="doubled"):
            model.run(FEEDS, outputs)


def test_pinning_a_dimension(context, path):
    assert webnn.load(path, context=context, dimensions={"batch": 3}).outputs["doubled"].shape == (3, 2)
    for dimensions in {"batch": -1}, {"batch": 1.5}, {"length": 3}:
        with pytest.raises(TypeError, match=next(iter(dimensions))):
            webnn.load(path, context=context, dimensions=dimensions)


def test_a_model_goes_with_its_context(context, path):
    with context:
        model = webnn.load(path, context=context)
    for use in lambda: model.run(FEEDS), lambda: webnn.load(path, context=context):
        with pytest.raises(webnn.InvalidStateError):
            use()


def test_a_default_may_be_overridden(context):
    text = """<ir_version: 9, opset_import: ["": 17]>
    scale (float[2] x, float k) => (float[2] y) <float k = {2}> { y = Mul(x, k) }"""
    model = webnn.load(onnx.parser.parse_model(text), context=context)
    assert (list(model.inputs), list(model.defaults)) == (["x"], ["k"])
    assert [model.run({"x": [1, 2], **more})["y"].tolist() for more in ({}, {"k": 3}, {})] == [[2, 4], [3, 6], [2, 4]]


def test_an_input_may_decide_an_option(context):
    text = """<ir_version: 9, opset_import: ["": 17]>
    total (float[2, 2] x, int64[1] axes) => (float[2] y) { y = ReduceSum<keepdims = 0>(x, axes) }"""
    model = webnn.load(onnx.parser.parse_model(text), context=context)
    assert list(model.inputs) == ["x", "axes"]
    results = [model.run({"x": [[1, 2], [3, 4]], "axes": [axis]})["y"].tolist() for axis in (0, 1, 0)]
    assert results == [[4, 6], [3, 7], [4, 6]]
    with pytest.raises(webnn.NotSupportedError, match="axes"):
        model.output_shapes({})
