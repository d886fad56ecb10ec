"""Small models, each of which an engine has answered wrongly."""

import json
import runpy
import sys
from functools import partial

import numpy as np
import onnx.parser
import pytest
from support import processes
from support.shared import SHARED, needs_traps

import webnn

TRAPS = SHARED / "traps"
CASES = sorted([*TRAPS.glob("*.json"), *TRAPS.glob("wrong/*.json"), *TRAPS.glob("refused/*.json")])
AS_ONNX_RUNTIME = {"slice-backward-to-int64-max": {"y": {"dtype": "float32", "shape": [3], "data": [3, 2, 1]}}}
"""The case expects the specification's empty slice, but ONNX Runtime and the files made for it reverse the axis."""


def tensors(specifications):
    return {
        name: np.array([float(x) if isinstance(x, str) else x for x in each["data"]], each["dtype"]).reshape(
            each["shape"]
        )
        for name, each in specifications.items()
    }


@needs_traps
@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("file", CASES, ids=lambda file: file.stem)
def test_trap(file, backend):
    case = json.loads(file.read_text("utf-8"))
    model = webnn.load(onnx.parser.parse_model("\n".join(case["model"])), webnn.create_context(backend=backend))
    for run in case["runs"]:
        if "error" in run:
            with pytest.raises(webnn.OperationError, match="index"):
                model.run(tensors(run["inputs"]))
            continue
        results = model.run(tensors(run["inputs"]))
        for name, expected in tensors(AS_ONNX_RUNTIME.get(file.stem, run["outputs"])).items():
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(results[name], expected, case["rtol"], case["atol"], strict=True)
            else:
                np.testing.assert_array_equal(results[name], expected, strict=True)


def run_script(path, backend):
    """A script loads its model with default settings, and exits with an error if the answer is wrong."""
    sys.path.insert(0, str(TRAPS))
    webnn.load = partial(webnn.load, context=webnn.create_context(backend=backend))
    runpy.run_path(path, run_name="__main__")


@needs_traps
@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    "file", sorted([*TRAPS.glob("wrong/*.py"), *TRAPS.glob("refused/*.py")]), ids=lambda file: file.stem
)
def test_scripted_trap(file, backend):
    if "tflite_file(" in file.read_text():
        pytest.importorskip("ai_edge_litert")
    processes.run(run_script, str(file), backend)
