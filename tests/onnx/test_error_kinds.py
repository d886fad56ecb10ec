"""Each cause of an error has its own class, and a bug in a converter is not blamed on the model."""

import numpy as np
import pytest
from support import tflite_cases
from support.onnx_text import load, parse

import webnn
import webnn.onnxruntime as ort
from webnn import errors, ops
from webnn.importers import read_model

GATHER = "g (float[3] x, int64[1] i) => (float[1] y) { y = Gather (x, i) }"


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_feeds_and_indices(backend):
    model = load(GATHER, backend)
    with pytest.raises(errors.BadIndexError):
        model.run({"x": [1, 2, 3], "i": [3]})
    for feeds in {"x": [1, 2], "i": [0]}, {"x": [1, 2, 3]}, {"x": [1, [2], 3], "i": [0]}, {"z": 0}:
        with pytest.raises(errors.BadFeedError):
            model.run(feeds)


@pytest.mark.parametrize("label", ["plain", "odd; name", "a]: b"])
def test_an_invalid_model_is_called_so_whatever_its_names(label):
    model = parse("g (float[3] x, float[2] z) => (float[3] y) { y = Add (x, z) }")
    model.graph.node[0].name = label
    with pytest.raises(errors.InvalidModelError, match="not valid ONNX"):
        webnn.load(model)


def test_a_name_does_not_decide_a_sessions_error():
    model = parse("g (int64[1] n) => (float[m] y) { y = ConstantOfShape (n) }")
    model.graph.node[0].name = "a: index b"
    with pytest.raises(Exception, match="a: index b") as raised:
        ort.InferenceSession(model.SerializeToString()).run(None, {"n": np.int64([-1])})
    assert raised.type.__name__ == "Fail"


@pytest.mark.parametrize("kind", [KeyError, IndexError, TypeError, ValueError, ZeroDivisionError])
@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_a_converters_bug_is_not_blamed_on_the_model(format, kind, monkeypatch):
    def broken(*arguments, **options):
        raise kind("slip")

    monkeypatch.setattr(ops, "transpose", broken)
    if format == "onnx":
        model = parse("g (float[2, 3] x) => (float[3, 2] y) { y = Transpose (x) }")
    else:
        model = next(case for name, case in tflite_cases.CASES.items() if name.split()[0] == "TRANSPOSE").content
    with pytest.raises(errors.InternalError, match="bug in webnn") as raised:
        read_model(model)
    assert type(raised.value.__cause__) is kind
