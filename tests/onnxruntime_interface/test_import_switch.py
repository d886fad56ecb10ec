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
    try:
        webnn.create_context("onnxruntime")
    except webnn.NotSupportedError as error:
        print(error)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)


def test_install_reaches_spawned_workers_but_not_the_back_end(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    here, worker, refusal = python(tmp_path / "program.py").stdout.splitlines()
    assert here == worker == "webnn.onnxruntime"
    assert "needs ONNX Runtime itself" in refusal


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
