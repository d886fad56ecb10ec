"""ONNX Runtime, the QNN simulator, and the model for DirectML on ONNX Runtime's CPU provider."""

import os
import subprocess
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from support import networks, wpt
from support.processes import saved_model
from support.samples import floats
from support.shared import needs_wpt
from support.single_nodes import Fed, single_node
from support.vendors import in_float16, on_cpu_provider, tally

import webnn
from webnn.backends.onnx import DIRECTML, writer
from webnn.cli import main

pytestmark = pytest.mark.filterwarnings("error::webnn.FallbackWarning")


def context_for(name):
    return on_cpu_provider(DIRECTML) if name == "directml" else webnn.create_context(name, threads=1)


@needs_wpt
@pytest.mark.parametrize(
    "backend", [pytest.param("onnxruntime", marks=pytest.mark.full), pytest.param("directml", marks=pytest.mark.manual)]
)
def test_conformance(backend):
    tally(context_for(backend), wpt.all_cases()).assert_pinned(backend)


@needs_wpt
@pytest.mark.manual
def test_conformance_on_qnn():
    tally(context_for("qnn"), wpt.all_cases(), in_float16).assert_pinned("qnn")


@needs_wpt
@pytest.mark.full
def test_some_conformance_cases_on_qnn():
    files = "add", "conv2d", "gather", "gatherElements", "gatherND", "layer_normalization", "scatterND", "where"
    cases = [case for file in files for case in wpt.cases(file)[::3] if not case.is_large]
    counts = tally(context_for("qnn"), cases, in_float16)
    assert not counts.problems
    counts.assert_pinned("qnn-sample")


@pytest.mark.full
@pytest.mark.parametrize("name", networks.NETWORKS)
@pytest.mark.parametrize("backend", ["onnxruntime", "directml", "qnn"])
def test_networks(backend, name):
    make, feeds = networks.NETWORKS[name]
    compiled = make(context_for(backend), pinned=backend == "qnn")
    networks.assert_right(name, networks.run(compiled, feeds), 0.02 if backend == "qnn" else 1e-4)
    if name == "mobilenet":
        assert {placement.place for placement in compiled.explain().placements} == {backend}


def quantized_lookup(kind, indices, constant):
    rng = np.random.default_rng(0)
    scales, zero_points, attributes = rng.uniform(0.5, 1, (5, 3)).astype(np.float32), None, {}
    if kind == "int4":
        table, zero_points = (rng.integers(-8, 8, (5, width)).astype(ml_dtypes.int4) for width in (48, 3))
    else:
        attributes["bits"] = bits = int(kind)
        table = rng.integers(0, 256, (5, 48 * bits // 8), np.uint8)
    given = table, indices if constant else Fed(indices), scales, zero_points
    return single_node("com.microsoft.GatherBlockQuantized", *given, block_size=16, **attributes)


@pytest.mark.full
@pytest.mark.parametrize("constant", [True, False], ids=["constant", "fed"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("kind", ["int4", "2", "4", "8"])
@pytest.mark.parametrize("backend", ["onnxruntime", "qnn"])
def test_a_quantized_lookup_stays_on_the_device(backend, kind, dtype, constant):
    indices = np.array([[1, -1, -5], [5, -6, 2**32 + 2 if dtype is np.int64 else 2**31 - 1]], dtype)
    source, feeds = quantized_lookup(kind, indices, constant)
    model = webnn.load(source, context_for(backend))
    (result,), (expected,) = model.run(feeds).values(), webnn.load(source, context_for("reference")).run(feeds).values()
    assert expected[0].any(axis=-1).all() and not result[1].any()
    np.testing.assert_allclose(result, expected, rtol=2e-3 if backend == "qnn" else 1e-6)
    assert constant or backend in {p.place for p in model.explain().placements if p.operator == "gather"}


@pytest.mark.full
def test_a_node_that_qnn_moves_by_itself_is_reported():
    def build(**options):
        builder = webnn.MLGraphBuilder(webnn.create_context("qnn", **options))
        return builder.build({"y": builder.erf(builder.exp(builder.input("x", [4])), label="odd one")})

    with pytest.warns(webnn.FallbackWarning, match=r"erf \[odd one\]: QNNExecutionProvider declined its Erf"):
        assert [placement.moved for placement in build().explain().placements] == [False, True]
    with pytest.raises(webnn.NotSupportedError, match="declined its Erf"):
        build(fallback=False)


@pytest.mark.full
@pytest.mark.parametrize(
    "compute",
    [
        lambda b, x: x + x,
        lambda b, x: x * x,
        lambda b, x: x / 16,
        lambda b, x: b.clamp(x, max_value=2**29 + 1),
        lambda b, x: b.cast(x, "uint8"),
        lambda b, x: b.cumulative_sum(x, 0),
        lambda b, x: b.arg_max(x, 0),
        lambda b, x: b.reduce_sum(x),
        lambda b, x: b.reduce_sum(b.cast(x, "int64") * (2**30 + 1)),
        lambda b, x: b.reduce_product(x),
        lambda b, x: 1 / x * x,
        lambda b, x: b.reshape(b.cast(x, "int64"), [2, 1, 1, 2, 1]),
        lambda b, x: b.reverse(b.expand(b.reshape(x, [4, 1, 1, 1, 1]), [4, 2, 2, 3, 3])),
    ],
)
@pytest.mark.parametrize("backend", ["onnxruntime", "qnn"])
def test_integers_stay_exact(backend, compute):
    results = []
    for context in context_for(backend), context_for("reference"):
        builder = webnn.MLGraphBuilder(context)
        with warnings.catch_warnings(action="ignore", category=webnn.FallbackWarning):
            graph = builder.build({"y": compute(builder, builder.input("x", [4], "int32"))})
        results.append(context.compute(graph, {"x": np.int32([2**30 + 1, 2**30 + 3, -27, 300])}))
    np.testing.assert_equal(*results)


@pytest.mark.full
@pytest.mark.parametrize(
    ("op_type", "shape", "attributes"),
    [
        ("AveragePool", (1, 3, 32, 32), {"kernel_shape": [2, 2], "pads": [0, 0, 1, 1]}),
        ("AveragePool", (1, 3, 28, 28), {"kernel_shape": [3, 3], "pads": [2, 2, 2, 2]}),
        ("AveragePool", (1, 1, 5, 5), {"kernel_shape": [5, 5], "pads": [2, 2, 2, 2], "count_include_pad": 1}),
        ("LogSoftmax", (2, 1, 3), {"axis": 1}),
        ("Softmax", (2, 1, 3), {"axis": 1}),
        ("DFT", (1, 10, 10, 1), {}),
    ],
)
def test_qnn_avoids_the_forms_that_it_gets_wrong(op_type, shape, attributes):
    source, feeds = single_node(op_type, Fed(floats(*shape)), **attributes)
    with warnings.catch_warnings(action="ignore", category=webnn.FallbackWarning):
        result, expected = (webnn.load(source, context_for(name)).run(feeds)["y0"] for name in ("qnn", "reference"))
    np.testing.assert_allclose(result, expected, atol=0.02)


@needs_wpt
@pytest.mark.full
def test_qnn_averages_windows_that_overhang():
    cases = [case for case in wpt.cases("averagePool2d") if "float32" in case.name and "Rounding" in case.name]
    counts = tally(context_for("qnn"), cases, in_float16)
    assert cases and not counts.failed and not counts.moved, counts


@pytest.mark.full
def test_qnn_takes_the_right_nearest_samples():
    given = Fed(floats(1, 1, 2, 2)), None, np.float32([1, 1, 2, 3])
    source, feeds = single_node("Resize", *given, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    result = webnn.load(source, context_for("qnn")).run(feeds)["y0"]
    np.testing.assert_allclose(result, feeds["x0"].repeat(2, 2).repeat(3, 3), atol=0.01)


@pytest.mark.full
def test_a_large_model_runs_from_a_file_of_weights(monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_EMBEDDED", 1000)
    graph = networks.mobilenet(context_for("onnxruntime"))
    networks.assert_right("mobilenet", networks.run(graph, networks.MOBILENET_FEEDS))


@pytest.mark.full
def test_the_self_test_passes(capsys):
    assert main(["backends", "--check", "-b", "onnxruntime", "-b", "qnn"]) == 0
    report = capsys.readouterr().out
    assert report.count("9 of 9 checks pass") == 2 and "moved" not in report


_EMIT = """
import hashlib
from support.indexing import INDEX_CASES
from support.vendors import emitted_onnx
from webnn.backends.onnx import DIRECTML, QNN
models = [model for case in INDEX_CASES for table in (QNN, DIRECTML) for model in emitted_onnx(case.graph(), table)]
print(len(models), hashlib.sha256(b"".join(model.SerializeToString() for model in models)).hexdigest())
"""


@pytest.mark.full
def test_processes_with_different_hash_seeds_emit_the_same_bytes():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", _EMIT], env={**environment, "PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second and int(first.split()[0]) > 100


@pytest.mark.parametrize(
    ("backend", "device", "package"),
    [
        ("onnxruntime", None, "onnxruntime"),
        ("onnxruntime", "gpu", "onnxruntime-gpu"),
        ("directml", None, "onnxruntime-directml"),
        ("qnn", None, "onnxruntime-qnn"),
    ],
)
def test_a_missing_package_is_named(monkeypatch, backend, device, package):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(webnn.NotSupportedError, match=f"pip install {package}$"):
        webnn.create_context(backend, device=device)


def test_directml_gets_the_options_that_it_requires(monkeypatch):
    ort, providers = mock.MagicMock(__name__="onnxruntime"), ["DmlExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setitem(sys.modules, "onnxruntime", ort)
    with pytest.raises(webnn.NotSupportedError, match="needs DmlExecutionProvider"):
        webnn.create_context("directml")

    ort.get_available_providers.return_value = ort.InferenceSession().get_providers.return_value = providers
    on_cpu = SimpleNamespace(ep_name=providers[1], get_nodes=lambda: [SimpleNamespace(name="wave", op_type="Sin")])
    ort.InferenceSession().get_provider_graph_assignment_info.return_value = [on_cpu]
    builder = webnn.MLGraphBuilder(webnn.create_context("directml"))
    with pytest.warns(webnn.FallbackWarning, match="DmlExecutionProvider declined its Sin"):
        builder.build({"y": builder.sin(builder.input("x", [2]), label="wave")})
    given = ort.InferenceSession.call_args.kwargs
    assert given["providers"] == providers
    assert given["sess_options"].enable_mem_pattern is False
    assert given["sess_options"].execution_mode is ort.ExecutionMode.ORT_SEQUENTIAL


@pytest.mark.parametrize("sign", ["raises", "leaves the provider out"])
def test_directml_without_a_device_is_refused_but_explained(monkeypatch, tmp_path, capsys, sign):
    ort = mock.MagicMock(__name__="onnxruntime")
    monkeypatch.setitem(sys.modules, "onnxruntime", ort)
    ort.get_available_providers.return_value = ["DmlExecutionProvider", "CPUExecutionProvider"]
    for name in "Fail", "EPFail", "NotImplemented", "RuntimeException", "InvalidGraph":
        setattr(ort.capi.onnxruntime_pybind11_state, name, type(name, (Exception,), {}))
    if sign == "raises":
        ort.InferenceSession.side_effect = RuntimeError("Failed to load dxcore.dll")
    else:
        ort.InferenceSession().get_providers.return_value = ["CPUExecutionProvider"]
    with pytest.raises(webnn.NotSupportedError, match=r"finds no Direct3D 12 device.*could not start"):
        webnn.create_context("directml")
    path = saved_model(tmp_path / "m.onnx", "m (float[2] x) => (float[2] y) { y = Sin(x) }")
    assert main(["explain", str(path), "--backend", "directml"]) == 0
    assert "0 moved from directml" in capsys.readouterr().out


@pytest.mark.full
def test_support_limits_narrow_without_fallback():
    wide, narrow = (webnn.create_context("qnn", fallback=fallback).op_support_limits() for fallback in (True, False))
    assert (wide["add"]["a"]["rank_range"]["max"], narrow["add"]["a"]["rank_range"]["max"]) == (8, 5)
    assert "float32" in narrow["add"]["a"]["data_types"]
