import os
import subprocess
import sys
import types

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


def test_install_refuses_when_it_comes_too_late(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", types.ModuleType("onnxruntime"))
    with pytest.raises(webnn.InvalidStateError, match="already imported"):
        webnn.onnxruntime.install()
    assert not any("redirect" in path for path in [*sys.path, os.environ.get("PYTHONPATH", "")])
