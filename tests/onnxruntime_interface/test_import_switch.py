import os
import subprocess
import sys
import types

import onnx.parser
import pytest

import webnn
import webnn.onnxruntime

PROGRAM = """
import multiprocessing, subprocess, sys
import webnn.onnxruntime

def found():
    import onnxruntime
    from onnxruntime.capi._pybind_state import Fail
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
    assert InferenceSession is onnxruntime.InferenceSession and Fail is webnn.onnxruntime.errors.Fail
    print(onnxruntime.__name__, flush=True)

if __name__ == "__main__":
    webnn.onnxruntime.install()
    found()
    webnn.onnxruntime.install()
    worker = multiprocessing.get_context("spawn").Process(target=found)
    worker.start()
    worker.join()
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)


def test_install_reaches_spawned_workers(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    here, worker = python(tmp_path / "program.py").stdout.splitlines()
    assert here == worker == "webnn.onnxruntime"


WITHOUT_ONNX_RUNTIME = """
import importlib.metadata, importlib.util, pathlib, sys
import ml_dtypes, numpy, onnx, pytest
import webnn.backends.onnx, webnn.onnxruntime

sys.path[:] = [entry for entry in sys.path if not pathlib.Path(entry, "onnxruntime").exists()]
webnn.onnxruntime.install()
assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime_genai")
import onnxruntime
from onnxruntime.transformers.io_binding_helper import TypeHelper

assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert onnxruntime.get_available_providers() == ["CPUExecutionProvider"]
assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is numpy.float32
assert TypeHelper.ort_type_to_numpy_type("tensor(bfloat16)") is ml_dtypes.bfloat16
assert not importlib.util.find_spec("onnxruntime.training") and not hasattr(onnxruntime, "OrtDevice")
with pytest.raises(ValueError, match="SEQ"):
    TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")
with pytest.raises(ImportError):
    from onnxruntime import quantization
with pytest.raises(webnn.NotSupportedError, match="pip install onnxruntime"):
    webnn.create_context("onnxruntime")
"""

BESIDE_ONNX_RUNTIME = """
import importlib.metadata, importlib.util, os, sys, warnings
import numpy as np, onnx, onnx.parser, pytest
import onnxruntime as ort, webnn

warnings.simplefilter("error", webnn.FallbackWarning)
os.chdir(sys.argv[1])
weights, x = np.random.default_rng(0).uniform(-1, 1, (2, 32, 32)).astype(np.float32)
text = '<ir_version: 9, opset_import: ["": 18]> g (float[N, 32] x) => (float[N, 32] y) { y = MatMul(x, w) }'
proto = onnx.parser.parse_model(text)
proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
onnx.save(proto, "float.onnx")

def check(path, tolerance):
    np.testing.assert_allclose(ort.InferenceSession(path).run(None, {"x": x})[0], x @ weights, atol=tolerance)

ort.set_default_logger_severity(3)
check("float.onnx", 1e-5)
assert "_onnxruntime" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert importlib.metadata.metadata("onnxruntime")["Author"].startswith("Microsoft")
assert os.path.isfile(importlib.util.find_spec("onnxruntime").submodule_search_locations[0] + "/LICENSE")

from onnxruntime import quantization
from onnxruntime.capi import build_and_package_info
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from onnxruntime.quantization import QuantType, quant_pre_process, quantize_dynamic, quantize_static
from onnxruntime.tools.convert_onnx_models_to_ort import OptimizationStyle, convert_onnx_models_to_ort

assert quantization.QuantType is QuantType

class Samples(quantization.CalibrationDataReader):
    left = iter([{"x": x}])
    def get_next(self):
        return next(self.left, None)

quant_pre_process("float.onnx", "prepared.onnx", skip_symbolic_shape=True)
quantize_dynamic("prepared.onnx", "dynamic.onnx")
quantize_static("prepared.onnx", "static.onnx", Samples())
check("dynamic.onnx", 0.15)
check("static.onnx", 0.15)

import pathlib
convert_onnx_models_to_ort(pathlib.Path("float.onnx"), optimization_styles=[OptimizationStyle.Fixed])
with pytest.warns(webnn.FallbackWarning, match="hands float.ort to ONNX Runtime: webnn cannot read the .ort format"):
    check("float.ort", 1e-5)
on_the_back_end = webnn.load("float.onnx", webnn.create_context("onnxruntime"))
np.testing.assert_allclose(on_the_back_end.run({"x": x})["y"], x @ weights, atol=1e-5)
assert sys.modules["onnxruntime"] is webnn.onnxruntime
"""


def test_libraries_find_what_they_look_for_without_onnx_runtime():
    assert python("-c", WITHOUT_ONNX_RUNTIME).returncode == 0


@pytest.mark.full
def test_onnx_runtimes_own_tools_work_under_the_switch(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert python("-m", "webnn.onnxruntime", "-c", BESIDE_ONNX_RUNTIME, tmp_path).returncode == 0


def test_the_launcher_passes_on_arguments_and_the_exit_code():
    code = "import onnxruntime, sys; print(onnxruntime.__name__, sys.argv[1]); sys.exit(7)"
    finished = python("-m", "webnn.onnxruntime", "-c", code, "--flag")
    assert (finished.stdout.strip(), finished.returncode) == ("webnn.onnxruntime --flag", 7)


def test_a_session_from_the_cache_does_not_wait_for_onnx_to_be_imported(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[N] x) => (float[N] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    outputs = webnn.onnxruntime.InferenceSession(path).get_outputs()
    code = "import sys, webnn.onnxruntime as ort; print(ort.InferenceSession(sys.argv[1]).get_outputs())"
    code += "; print('onnx' in sys.modules)"
    assert python("-c", code, path).stdout.splitlines() == [str(outputs), "False"]


def test_install_refuses_when_it_comes_too_late(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", types.ModuleType("onnxruntime"))
    with pytest.raises(webnn.InvalidStateError, match="already imported"):
        webnn.onnxruntime.install()
    assert not any("redirect" in path for path in [*sys.path, os.environ.get("PYTHONPATH", "")])
