"""Libraries that depend on ONNX Runtime give its results under the switch, unmodified. `.ci/clients` runs these."""

import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from numpy import ptp
from numpy.testing import assert_allclose

pytestmark = pytest.mark.clients

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
WORKLOADS = """
    fastembed-documents faster-whisper-vad insightface-faces optimum-encoder optimum-beams optimum-causal piper-speech
    rapidocr-page rembg-mask sentence-transformers-embed sentence-transformers-rerank silero-stream silero-sequence
    ultralytics-detect
""".split()  # noqa: SIM905

# Importing PyTorch and Transformers takes longer than most of the work, so one process does all of an engine's.
WORK = """
import pickle, sys, traceback
import clients
from webnn.backends.ort_package import ort_folder

outcomes = {"has ONNX Runtime": ort_folder() is not None}
for workload in sys.argv[3:]:
    try:
        outcomes[workload] = clients.start(workload, sys.argv[1])[1]
    except Exception:
        outcomes[workload] = traceback.format_exc()
with open(sys.argv[2], "wb") as file:
    pickle.dump(outcomes, file)
"""


def outcomes(folder, engine, has_onnx_runtime):
    path = os.environ["PYTHONPATH"].split(os.pathsep)
    if not has_onnx_runtime:
        path.remove(str(Path(find_spec("onnxruntime").origin).parents[1]))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(BENCHMARKS), *path])}
    command = [sys.executable, "-c", WORK, engine, folder / "outcomes", *WORKLOADS]
    subprocess.run(command, env=environment, cwd=folder, check=True)
    found = pickle.loads((folder / "outcomes").read_bytes())
    assert found["has ONNX Runtime"] == has_onnx_runtime
    return found


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return outcomes(tmp_path_factory.mktemp("theirs"), "onnxruntime", has_onnx_runtime=True)


@pytest.fixture(scope="module", params=[True, False], ids=["beside-onnx-runtime", "alone"])
def ours(request, tmp_path_factory):
    return outcomes(tmp_path_factory.mktemp("ours"), "webnn", has_onnx_runtime=request.param)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_library_gives_the_same_results_with_no_model_handed_over(workload, theirs, ours):
    for outcome in theirs[workload], ours[workload]:
        if isinstance(outcome, str):
            pytest.fail(outcome, pytrace=False)
    (exact, numbers), (expected_exact, expected_numbers) = ours[workload], theirs[workload]
    assert exact == expected_exact
    assert ptp(expected_numbers) > 0.01, "results that hardly vary would show nothing"
    assert_allclose(numbers, expected_numbers, rtol=0, atol=1e-3)


def under_the_switch(program, folder):
    subprocess.run([sys.executable, "-m", "webnn.onnxruntime", "-c", program], cwd=folder, check=True)


FOREST = """
import warnings, numpy as np, onnxruntime, skl2onnx, webnn
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

x, y = load_iris(return_X_y=True)
x = x.astype(np.float32)
forest = RandomForestClassifier(10, random_state=0).fit(x, y)
model = skl2onnx.to_onnx(forest, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}).SerializeToString()
with warnings.catch_warnings(record=True, action="always") as caught:
    session = onnxruntime.InferenceSession(model, providers=onnxruntime.get_available_providers())
    labels, chances = session.run(None, {"X": x})
    session.run(None, {"X": x[:1]})
assert [warning.category for warning in caught] == [webnn.FallbackWarning], list(map(str, caught))
print(caught[0].message)
assert labels.tolist() == forest.predict(x).tolist()
np.testing.assert_allclose([list(row.values()) for row in chances], forest.predict_proba(x), atol=1e-6)
"""

OWN_PACKAGES = """
import onnxruntime_genai as genai
import os, numpy as np, onnxruntime, webnn.onnxruntime
from onnxruntime.transformers.optimizer import optimize_model

assert onnxruntime is webnn.onnxruntime
assert genai.Tensor(np.float32([1, 2])).as_numpy().tolist() == [1, 2]

path = os.environ["WEBNN_CLIENT_MODELS"] + "/minilm/model.onnx"
fused = optimize_model(path, "bert", num_heads=12, hidden_size=384, opt_level=1)
assert fused.get_fused_operator_statistics()["SkipLayerNormalization"] > 0
words = np.int64([[101, 7592, 2088, 102]])
feeds = {"input_ids": words, "attention_mask": np.ones_like(words), "token_type_ids": np.zeros_like(words)}
before = onnxruntime.InferenceSession(path).run(None, feeds)
after = onnxruntime.InferenceSession(fused.model.SerializeToString()).run(None, feeds)
np.testing.assert_allclose(after, before, atol=1e-4)
"""


def test_a_forest_runs_with_one_warning(tmp_path):
    under_the_switch(FOREST, tmp_path)


def test_genai_and_the_transformers_optimizer_work(tmp_path):
    under_the_switch(OWN_PACKAGES, tmp_path)
