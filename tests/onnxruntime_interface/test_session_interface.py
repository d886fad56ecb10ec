"""What takes the `ort` fixture also runs on ONNX Runtime itself, to show that this is how it behaves."""

import importlib
import pickle
import queue
import sys
import warnings

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import webnn
import webnn.onnxruntime as ours

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MODEL = """
<producer_name: "maker", domain: "tests", model_version: 3, doc_string: "about", metadata_props: ["key": "value"], %s>
scaling (float[N, 3] x, int64[?] rows, float gain, float[N] other, float[3] bias = {1, 2, 3})
    => (float[M, ?] y, float[?, ?] picked, float[N] negated) {
    scaled = Mul(x, gain)
    y = Add(scaled, bias)
    picked = Gather(x, rows)
    negated = Neg(other)
}
"""
X = np.float32([[1, 2, 3], [4, 5, 6]])
FEEDS = {"x": X, "rows": np.int64([-1]), "gain": np.array(2, np.float32), "other": np.float32([7, 8])}
EXPECTED = [X * 2 + X[0], X[1:], np.float32([-7, -8])]


def serialized(text=MODEL):
    return onnx.parser.parse_model(text % 'ir_version: 9, opset_import: ["": 18]').SerializeToString()


@pytest.fixture(scope="module", params=["webnn.onnxruntime", pytest.param("onnxruntime", marks=pytest.mark.full)])
def ort(request):
    return importlib.import_module(request.param)


@pytest.fixture(scope="module")
def errors(ort):
    return importlib.import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")


@pytest.fixture(scope="module")
def session(ort, tmp_path_factory):
    (path := tmp_path_factory.mktemp("session") / "model.onnx").write_bytes(serialized())
    return ort.InferenceSession(path, providers=[(CPU, {})])


@pytest.fixture
def without_onnx_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


def assert_all_equal(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_array_equal(one, other, strict=True)


def described(args):
    return [(arg.name, arg.type, arg.shape) for arg in args]


def test_the_model_is_described_in_its_own_words(ort, session):
    float, int64 = "tensor(float)", "tensor(int64)"
    inputs = [("x", float, ["N", 3]), ("rows", int64, [None]), ("gain", float, []), ("other", float, ["N"])]
    outputs = [("y", float, ["M", 3]), ("picked", float, [None, 3]), ("negated", float, ["N"])]
    assert (described(session.get_inputs()), described(session.get_outputs())) == (inputs, outputs)
    assert described(session.get_overridable_initializers()) == [("bias", float, [3])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.domain, meta.version) == ("maker", "scaling", "tests", 3)
    assert (meta.description, meta.custom_metadata_map) == ("about", {"key": "value"})
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    assert ort.get_device() in ("CPU", "CPU-DML")  # The second where DirectML's build is installed.


def test_a_description_survives_what_a_program_does_with_it(session):
    session.get_inputs()[0].shape[0] = 1
    session.get_modelmeta().custom_metadata_map.clear()
    assert str(session.get_inputs()[0]) == "NodeArg(name='x', type='tensor(float)', shape=['N', 3])"
    assert session.get_modelmeta().custom_metadata_map == {"key": "value"}
    assert len(set(session.get_inputs())) == 4


def test_the_private_names_that_libraries_read(ort, session):
    assert (session._providers, session._provider_options, session._model_bytes) == ([CPU], {CPU: {}}, None)
    assert session._model_path.endswith("model.onnx") and described(session._inputs_meta)[0][0] == "x"
    assert ort.InferenceSession(serialized())._model_path is None


def test_a_seed_makes_later_sessions_repeat_their_random_numbers(ort, monkeypatch):
    monkeypatch.setattr(ours.compiled, "_seed", None)
    noise = serialized("<%s> g (float[8] a) => (float[8] c) { c = RandomNormalLike(a) }")

    def two_runs(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(noise)
        return [session.run(None, {"a": np.zeros(8, np.float32)})[0].tolist() for _ in range(2)]

    first, second = two_runs(0)
    assert first != second and two_runs(0) == [first, second] and two_runs(2)[0] != first


def test_run_gives_a_list_in_the_order_asked_for(session):
    assert_all_equal(session.run(None, FEEDS), EXPECTED)
    assert_all_equal(session.run([], FEEDS), EXPECTED)
    assert_all_equal(session.run(("negated", "y"), FEEDS), EXPECTED[::-2])
    assert_all_equal(session.run(["y"], FEEDS | {"bias": np.zeros(3, np.float32)}), [X * 2])


def test_inputs_that_onnx_runtime_lets_pass(ort, session):
    for change in {"x": X.tolist()}, {"gain": np.float32([2])}, {"bias": None}, {"x": np.asfortranarray(X)}:
        assert_all_equal(session.run(None, FEEDS | change), EXPECTED)
    for change in {"gain": [2]}, {"rows": [1.5]}, {"other": ["7", "8"]}:
        assert_all_equal(session.run(None, FEEDS | change), EXPECTED)
    assert_array_equal(session.run(["negated"], FEEDS | {"other": [7, None]}), [[-7, np.nan]])
    assert_all_equal(session.run(None, FEEDS | {"x": ort.OrtValue.ortvalue_from_numpy(X)}), EXPECTED)
    assert_all_equal(session.run(None, FEEDS | {"other": np.float32([1])}), [*EXPECTED[:2], np.float32([-1])])


@pytest.mark.parametrize(
    "change", [{"x": X.astype(float)}, {"x": X[0]}, {"x": X[:, :2]}, {"extra": X}, {"rows": np.int64([2])}]
)
def test_bad_inputs(session, errors, change):
    with pytest.raises(errors.InvalidArgument, match=r"^\[ONNXRuntimeError\] : 2 : INVALID_ARGUMENT : "):
        session.run(None, FEEDS | change)


def test_bad_calls(ort, session, errors):
    with pytest.raises(ValueError, match=r"Required inputs \(\['rows', 'gain', 'other'\]\)"):
        session.run(None, {"x": X})
    with pytest.raises(errors.InvalidArgument, match="nothing"):
        session.run(["nothing"], FEEDS)
    with pytest.raises(TypeError):
        session.run("y", FEEDS)
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, FEEDS, options)
    adding = ort.InferenceSession(serialized("<%s> g (float[A] a, float[B] b) => (float[?] c) { c = Add(a, b) }"))
    with pytest.raises(errors.Fail):
        adding.run(None, {"a": X[0], "b": X[:, 0]})


def test_bad_models(ort, errors, tmp_path):
    lacks_an_operand = serialized("<%s> g (float[2] a) => (float[2] c) { c = Add(a) }")
    for source, error in [
        (tmp_path / "absent.onnx", errors.NoSuchFile),
        (b"junk", errors.InvalidProtobuf),
        (b"", errors.InvalidArgument),
        (lacks_an_operand, errors.InvalidGraph),
        (3, TypeError),
    ]:
        with pytest.raises(error):
            ort.InferenceSession(source)


@pytest.mark.parametrize(
    ("key", "refused", "harmless"),
    [
        ("session.set_denormal_as_zero", "1", "0"),
        ("session.strict_shape_type_inference", "1", "0"),
        ("session.load_model_format", "ORT", "ONNX"),
        ("session.model_external_initializers_file_folder_path", "weights", ""),
        ("session.function_expansion_node_limit", "10", ""),
    ],
)
def test_an_entry_that_matters_and_cannot_be_honoured_is_refused(key, refused, harmless, without_onnx_runtime):
    options = ours.SessionOptions()
    options.add_session_config_entry(key, refused)
    with pytest.raises(ours.errors.NotImplemented, match=key):
        ours.InferenceSession(serialized(), options)
    options.add_session_config_entry(key, harmless)
    assert_array_equal(ours.InferenceSession(serialized(), options).run(["y"], FEEDS)[0], EXPECTED[0])


def test_options_from_the_model_are_refused(without_onnx_runtime):
    with pytest.raises(ours.errors.NotImplemented, match="read_config_from_model"):
        ours.InferenceSession(serialized(), read_config_from_model=True)
    assert ours.InferenceSession(serialized(), read_config_from_model=False).get_providers() == [CPU]


def test_options(ort, errors):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="does not have configuration with key: absent"):
        options.get_session_config_entry("absent")
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    options.add_free_dimension_override_by_name("N", 2)
    options.add_free_dimension_override_by_name("in_another_model", 5)
    session = ort.InferenceSession(serialized(), options)
    assert session.get_inputs()[0].shape == [2, 3]
    assert session.get_session_options().intra_op_num_threads == 1
    with pytest.raises(errors.InvalidArgument):
        session.run(None, FEEDS | {"x": X[:1]})


def test_a_missing_library_of_operators_fails_at_once(ort, errors, tmp_path):
    options = ort.SessionOptions()
    for path in "absent-operators.so", str(tmp_path / "absent-operators.so"):
        with pytest.raises(errors.Fail, match=r"(?s)FAIL : .*absent-operators"):
            options.register_custom_ops_library(path)
    with pytest.raises(TypeError):
        options.register_custom_ops_library(tmp_path)
    assert_all_equal(ort.InferenceSession(serialized(), options).run(None, FEEDS), EXPECTED)


def test_without_onnx_runtime_a_library_of_operators_need_only_exist(without_onnx_runtime, tmp_path):
    options, path = ours.SessionOptions(), tmp_path / "operators.so"
    with pytest.raises(ours.errors.Fail, match=r"Failed to load library .*operators"):
        options.register_custom_ops_library(str(path))
    path.touch()
    options.register_custom_ops_library(str(path))
    assert_all_equal(ours.InferenceSession(serialized(), options).run(None, FEEDS), EXPECTED)


def test_ort_values_share_memory(ort, session):
    value = ort.OrtValue.ortvalue_from_numpy(array := X.copy())
    facts = value.shape(), value.data_type(), value.element_type(), value.device_name(), value.data_ptr()
    assert facts == ([2, 3], "tensor(float)", 1, "cpu", array.ctypes.data)
    value.update_inplace(-X)
    assert_all_equal([array, value.numpy(), np.asarray(value)], [-X] * 3)
    with pytest.raises(RuntimeError):
        value.update_inplace(X[0])
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEEDS.items()}
    assert_all_equal([result.numpy() for result in session.run_with_ort_values(None, values)], EXPECTED)


def test_io_binding(ort, session):
    binding, x, y = session.io_binding(), np.zeros_like(X), np.zeros_like(X)
    picked = ort.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32)
    for name in "rows", "gain":
        binding.bind_cpu_input(name, FEEDS[name])
    binding.bind_ortvalue_input("other", ort.OrtValue.ortvalue_from_numpy(FEEDS["other"]))
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_output("negated")
    binding.bind_ortvalue_output("picked", picked)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x[...] = X
    session.run_with_iobinding(binding)
    assert_all_equal([y, picked.numpy(), binding.get_outputs()[0].numpy()], EXPECTED)
    assert_all_equal(binding.copy_outputs_to_cpu(), EXPECTED[::-1])
    binding.bind_ortvalue_output("y", picked)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


@pytest.mark.filterwarnings("error::webnn.FallbackWarning")
def test_sequences_and_optionals(ort):
    text = """<%s> g (seq(float[?]) items, optional(float[2]) extra, float[2] x)
        => (seq(float[?]) longer, bool has, optional(float[2]) same) {
        longer = SequenceInsert(items, x)
        has = OptionalHasElement(extra)
        same = Identity(extra)
    }"""
    session, x = ort.InferenceSession(serialized(text)), np.float32([7, 8])
    sequence, optional = ("seq(tensor(float))", []), ("optional(tensor(float))", [2])
    assert described(session.get_inputs())[:2] == [("items", *sequence), ("extra", *optional)]
    assert described(session.get_outputs())[::2] == [("longer", *sequence), ("same", *optional)]
    longer, has, same = session.run(None, {"items": [X[0]], "extra": -x, "x": x})
    assert_all_equal([*longer, has, same], [X[0], x, np.array(True), -x])
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert session.run(["has", "same"], {"items": [x], "extra": None, "x": value}) == [False, None]

    making = ort.InferenceSession(serialized("<%s> g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }"))
    (items,) = making.run_with_ort_values(None, {"x": value})
    assert items.is_tensor_sequence() and not items.is_tensor()
    assert_all_equal(session.run(["longer"], {"items": items, "extra": None, "x": -x})[0], [x, -x])


def test_run_async(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(serialized(), options)
    session.run_async(None, FEEDS, lambda *answer: answers.put(answer), "mine")
    results, user_data, error = answers.get(timeout=600)
    assert_all_equal(results, EXPECTED)
    assert (user_data, error) == ("mine", "")


@pytest.mark.parametrize("arguments", [[CPU], [[3]], [[(CPU,)]], [{CPU}], [[CPU], []], [[CPU], [None]]])
def test_malformed_providers(arguments):
    with pytest.raises(ValueError, match="providers"):
        ours.InferenceSession(serialized(), None, *arguments, enable_fallback=False)
    with pytest.warns(webnn.FallbackWarning, match="providers.*runs on the CPU"):
        assert ours.InferenceSession(serialized(), None, *arguments).get_providers() == [CPU]


def test_providers_in_the_place_of_options():
    with pytest.raises(TypeError, match="sess_options"):
        ours.InferenceSession(serialized(), [CPU])


def test_another_provider_never_runs_on_the_cpu_in_silence(without_onnx_runtime):
    refused = ours.capi.onnxruntime_pybind11_state.EPFail
    for provider in CUDA, "DmlExecutionProvider", "QNNExecutionProvider", "MisspeltProvider":
        with pytest.raises(refused, match=provider):
            ours.InferenceSession(serialized(), providers=[(provider, {"device_id": 0})], enable_fallback=False)
    with pytest.warns(webnn.FallbackWarning, match=f"{CUDA} is not installed.*so the model runs on the CPU"):
        session = ours.InferenceSession(serialized(), providers=[CUDA, CPU])
    assert session.get_providers() == ours.get_available_providers() == [CPU]
    with pytest.warns(webnn.FallbackWarning, match=CUDA):
        session.set_providers([CUDA])
    with warnings.catch_warnings(action="error"):
        session.set_providers([CPU, CUDA])
        session.set_providers(["AzureExecutionProvider", CPU])
    session.get_session_options().add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(refused):
        session.set_providers([CUDA, CPU])


def test_what_cannot_be_done_is_said(without_onnx_runtime):
    not_implemented = ours.capi.onnxruntime_pybind11_state.NotImplemented
    with pytest.raises(not_implemented, match=r"(?s)Unheard.*pip install onnxruntime"):
        ours.InferenceSession(serialized("<%s> g (float[2] a) => (float[2] c) { c = Unheard(a) }"))
    options = ours.SessionOptions()
    options.add_initializer("bias", ours.OrtValue.ortvalue_from_numpy(X[0]))
    with pytest.raises(not_implemented, match="weights"):
        ours.InferenceSession(serialized(), options)
    with pytest.warns(UserWarning, match="enable_profiling"):
        ours.InferenceSession(serialized(), ours.SessionOptions(enable_profiling=True))
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        ours.InferenceSession(serialized(), ours.SessionOptions(optimized_model_filepath="optimized.onnx"))


def test_a_session_pickles_with_its_threads():
    session = pickle.loads(
        pickle.dumps(ours.InferenceSession(serialized(), ours.SessionOptions(intra_op_num_threads=1)))
    )
    assert session.model.context.options.threads == 1
    assert_all_equal(session.run(None, FEEDS), EXPECTED)


@pytest.mark.webgpu
@pytest.mark.filterwarnings("error::webnn.FallbackWarning")
def test_a_request_for_webgpu_gets_it():
    negating = serialized("<%s> g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }")
    session = ours.InferenceSession(negating, providers=["WebGpuExecutionProvider"])
    assert session.get_providers() == ["WebGpuExecutionProvider", CPU]
    assert_all_equal(session.run(None, {"x": X}), [-X])
