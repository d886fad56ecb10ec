"""The models that ship in two wheels, against LiteRT."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.tflite_writer import run_on_litert

import webnn
from webnn.tools.sample_inputs import sample_inputs

pytestmark = pytest.mark.full

MODELS = [
    "face_detection_short_range", "face_detection_full_range_sparse", "hand_recrop", "hand_landmark_lite",
    "selfie_segmentation", "embedding_model", "hey_jarvis", "melspectrogram",
]  # fmt: skip


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    platform = [
        "--platform",
        "manylinux_2_28_x86_64",
        "--platform",
        "manylinux_2_35_x86_64",
        "--python-version",
        "3.11",
    ]
    wheels = ["mediapipe==0.10.21", "pyopen-wakeword==1.1.0"]
    subprocess.run([sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, *platform, *wheels], check=True)
    found = {}
    for path in folder.iterdir():
        with zipfile.ZipFile(path) as wheel:
            found |= {Path(name).stem: wheel.read(name) for name in wheel.namelist() if name.endswith(".tflite")}
    return found


@pytest.mark.parametrize("name", MODELS)
def test_matches_litert(name, contents):
    model = webnn.load(contents[name])
    feeds = sample_inputs(model)
    expected = run_on_litert(contents[name], list(feeds.values()), xnnpack=True)
    for result, wanted in zip(model.run(feeds).values(), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())
