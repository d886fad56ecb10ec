"""Models and devices that are left to ONNX Runtime itself."""

import importlib
import json
import pickle
import queue
import subprocess
import sys
from collections import OrderedDict

import ml_dtypes
import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import webnn
import webnn.onnxruntime as ort
from webnn.onnxruntime import errors

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.float32([[1, 2], [3, 4]])


def serialized(text):
    header = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3], metadata_props: ["key": "value"]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


SCALING = "y = ai.onnx.ml.Scaler<offset = [0.0], scale = [2.0]>"
SCALER = serialized(f"g (float[N, 2] x) => (float[N, 2] y) {{ {SCALING}(x) }}")
PLAIN = serialized("g (float[2, 2] x) => (float[2, 2] y) <float[2] w = {1, 1}> { y = Add(x, w) }")


def handed_over(model, *arguments, because="Scaler", **keywords):
    with pytest.warns(webnn.FallbackWarning, match=f"(?s)to ONNX Runtime: .*{because}") as caught:
        session = ort.InferenceSession(model, *arguments, **keywords)
    assert [warning.filename for warning in caught] == [__file__] and session.model is None
    return session


def test_only_the_refused_model_is_handed_over():
    options = ort.SessionOptions()
    session = handed_over(SCALER, options)
    assert ort.InferenceSession(PLAIN, options).model is not None
    assert session.get_inputs() == [ort.NodeArg("x", "tensor(float)", ["N", 2])]
    assert session.get_modelmeta().custom_metadata_map == {"key": "value"}
    session.set_providers([CPU])
    for copy in session, pickle.loads(pickle.dumps(session)):
        assert_array_equal(copy.run(None, {"x": X}), [2 * X])
    session.run_async(None, {"x": X}, lambda results, answers, _: answers.put(results), answers := queue.Queue())
    assert_array_equal(answers.get(timeout=600), [2 * X])
    with pytest.raises(errors.InvalidArgument, match="Unexpected input data type"):
        session.run(None, {"x": X.astype(int)})


def test_feeds_may_be_any_mapping():
    assert_array_equal(handed_over(SCALER).run(None, OrderedDict(x=ort.OrtValue.ortvalue_from_numpy(X))), [2 * X])


def test_an_input_that_is_wrongly_declared_a_scalar():
    session = ort.InferenceSession(serialized("g (float x) => (float y) { y = Neg(x) }"))
    with pytest.warns(webnn.FallbackWarning, match='"x" is a scalar'):
        assert_array_equal(session.run(None, {"x": X}), [-X])


def test_packed_memory_is_never_taken_for_a_byte_an_element():
    text = '<ir_version: 10, opset_import: ["": 21]> g (int4[4] x) => (float[4] y, int4[4] z) { %s }'
    session = ort.InferenceSession(
        onnx.parser.parse_model(text % "y = Cast<to = 1>(x) z = Cast<to = 22>(y)").SerializeToString()
    )
    memory, binding = np.uint8([0x21, 0x43, 0, 0]), session.io_binding()
    for bind, name in (binding.bind_input, "x"), (binding.bind_output, "z"):
        with pytest.raises(errors.NotImplemented, match="packed int4"):
            bind(name, "cpu", 0, onnx.TensorProto.INT4, [4], memory.ctypes.data)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(memory, onnx.TensorProto.INT4)
    with pytest.warns(webnn.FallbackWarning, match="packed int4"):
        assert_array_equal(session.run(["y"], {"x": value}), [[1, 2, 3, 4]])


def test_strings_and_maps():
    session = handed_over(serialized("g (string[N] x) => (string[N] y) { y = Identity(x) }"), because="(?i:string)")
    assert session.run(None, {"x": np.array(["a", "b"])})[0].tolist() == ["a", "b"]
    text = "g (float[N, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [5, 7]>(x) }"
    session = handed_over(serialized(text), because="")
    assert session.run(None, {"x": X}) == [[{5: 1, 7: 2}, {5: 3, 7: 4}]]


def test_handing_over_can_be_forbidden():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for keywords in {"sess_options": options}, {"enable_fallback": False}:
        with pytest.raises(errors.NotImplemented, match=r"(?s)Scaler.*forbidden"):
            ort.InferenceSession(SCALER, **keywords)
        assert ort.InferenceSession(PLAIN, **keywords).model is not None


def test_a_model_that_both_refuse_gets_both_reasons_and_no_warning():
    with pytest.raises(errors.NotImplemented, match=r"(?s)Unheard.*cannot load the model either.*Unheard"):
        ort.InferenceSession(serialized("g (float[2] x) => (float[2] y) { y = Unheard(x) }"))


def test_a_library_of_operators_that_does_not_load_is_not_handed_over(tmp_path):
    (path := tmp_path / "operators.so").write_bytes(b"junk")
    options = ort.SessionOptions()
    with pytest.raises(errors.Fail, match=r"operators\.so"):
        options.register_custom_ops_library(str(path))
    assert_array_equal(handed_over(SCALER, options).run(None, {"x": X}), [2 * X])


def test_a_library_of_operators_carries_over(monkeypatch):
    registered, theirs = [], importlib.import_module("onnxruntime").SessionOptions
    monkeypatch.setattr(theirs, "register_custom_ops_library", lambda _, path: registered.append(path))
    options = ort.SessionOptions()
    options.register_custom_ops_library("operators.so")
    registered.clear()
    handed_over(SCALER, options)
    assert registered == ["operators.so"]


def test_options_carry_over():
    options = ort.SessionOptions(intra_op_num_threads=1, execution_mode=ort.ExecutionMode.ORT_PARALLEL)
    options.add_free_dimension_override_by_name("N", 2)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = handed_over(SCALER, options)
    theirs = session._sess.session_options
    assert (theirs.intra_op_num_threads, theirs.execution_mode.name) == (1, "ORT_PARALLEL")
    assert theirs.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert session.get_inputs()[0].shape == [2, 2] and session.get_session_options() is options

    run_options = ort.RunOptions()
    assert_array_equal(session.run(None, {"x": X}, run_options), [2 * X])
    run_options.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, {"x": X}, run_options)


def test_what_only_onnx_runtime_can_honour(tmp_path):
    options = ort.SessionOptions()
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.float32([10, 20])))
    session = handed_over(PLAIN, options, because="weights")
    assert_array_equal(session.run(None, {"x": X}), [X + np.float32([10, 20])])

    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    session = handed_over(PLAIN, options, because="enable_profiling")
    session.run(None, {"x": X})
    with open(session.end_profiling()) as profile:
        assert "model_run" in [event["name"] for event in json.load(profile)]

    options = ort.SessionOptions(optimized_model_filepath=str(tmp_path / "optimized.onnx"))
    assert ort.InferenceSession(PLAIN, options).model is not None
    assert [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node] == ["Add"]


def test_values_and_bindings_carry_over():
    session, x, y = handed_over(SCALER), X.copy(), np.zeros_like(X)
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert_array_equal(session.run(None, {"x": value}), [2 * X])
    (result,) = session.run_with_ort_values(None, {"x": value})
    assert isinstance(result, ort.OrtValue)
    plain = ort.InferenceSession(PLAIN)
    assert_array_equal(plain.run_with_ort_values(None, {"x": result})[0].numpy(), 2 * X + 1)
    assert_array_equal(plain.run(None, {"x": result}), [2 * X + 1])

    binding = ort.IOBinding(session)
    assert isinstance(binding, ort.IOBinding)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    x *= 3
    session.run_with_iobinding(binding)
    assert_array_equal(y, 6 * X)
    with pytest.raises(ValueError, match="session that created it"):
        plain.run_with_iobinding(binding)

    binding = plain.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", result)
    plain.run_with_iobinding(binding)
    assert_array_equal(result.numpy(), X + 1)


def test_a_value_of_a_type_that_numpy_lacks_carries_over():
    text = f"g (bfloat16[N, 2] x) => (float[N, 2] y) {{ wide = Cast<to = 1>(x) {SCALING}(wide) }}"
    value = ort.OrtValue.ortvalue_from_numpy(X.astype(ml_dtypes.bfloat16))
    assert_array_equal(handed_over(serialized(text)).run(None, {"x": value}), [2 * X])


def test_a_refusal_that_comes_with_a_run(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise webnn.NotSupportedError("not for these inputs")

    (path := tmp_path / "model.onnx").write_bytes(PLAIN)
    session, forbidding, outdated = (ort.InferenceSession(path) for _ in range(3))
    for each in session, forbidding, outdated:
        monkeypatch.setattr(each.model, "run", refuse)
    with pytest.warns(webnn.FallbackWarning, match="not for these inputs"):
        assert_array_equal(session.run(None, {"x": X}), [X + 1])
    assert_array_equal(session.run(None, {"x": X}), [X + 1])
    forbidding.disable_fallback()
    with pytest.raises(errors.NotImplemented, match="forbidden"):
        forbidding.run(None, {"x": X})
    path.write_bytes(SCALER)
    with pytest.raises(errors.NotImplemented, match="not for these inputs"):
        outdated.run(None, {"x": X})


def test_a_provider_that_is_listed_but_does_not_start(monkeypatch):
    monkeypatch.setattr(importlib.import_module("onnxruntime"), "get_available_providers", lambda: [CUDA, CPU])
    with pytest.warns(UserWarning) as caught:
        session = ort.InferenceSession(PLAIN, providers=[CUDA, CPU])
    (warning,) = [warning for warning in caught if warning.category is webnn.FallbackWarning]
    assert CUDA in str(warning.message) and session.get_providers() == [CPU] and session.model is not None


ON_THE_NPU = """
import sys, warnings, numpy as np, onnxruntime as ort, onnxruntime_qnn as qnn, webnn
warnings.simplefilter("error", webnn.FallbackWarning)
x = np.float32([[1, 2], [3, 4]])

def check(session):
    assert session.get_providers()[0] == qnn.EP_NAME
    np.testing.assert_allclose(session.run(None, {"x": x})[0], x + 1, rtol=1e-2)
    return session

session = check(ort.InferenceSession(sys.argv[1], providers=[qnn.EP_NAME]))
assert session.model.context.backend == "qnn"
session.set_providers(["CPUExecutionProvider"])
assert session.model.context.backend == "cpu"

options, settings = ort.SessionOptions(), {"backend_path": qnn.get_qnn_htp_path()}
options.add_provider_for_devices([item for item in ort.get_ep_devices() if item.ep_name == qnn.EP_NAME][:1], settings)
assert check(ort.InferenceSession(sys.argv[1], options)).model is None
check(ort.InferenceSession(sys.argv[1], providers=[(qnn.EP_NAME, settings)]))
"""


def test_a_request_for_a_device_gets_it(tmp_path):
    """Where there is no NPU, Qualcomm's plug-in simulates one."""
    (path := tmp_path / "model.onnx").write_bytes(PLAIN)
    subprocess.run([sys.executable, "-m", "webnn.onnxruntime", "-c", ON_THE_NPU, path], check=True)
