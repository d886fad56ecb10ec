import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def output_of(script, *arguments):
    return subprocess.run(
        [sys.executable, ROOT / script, *arguments], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@pytest.mark.full
def test_similar_sentences_ranks_by_meaning():
    lines = output_of("examples/similar_sentences.py", "A pet is asleep.", "Shares fell today.", "The cat naps.")
    assert lines.splitlines()[1].endswith("The cat naps.")


@pytest.mark.manual
def test_generate_text_knows_a_capital():
    model = Path(os.environ.get("WEBNN_MODELS", ROOT / "models"), "smollm-int4", "model.onnx")
    assert "Paris" in output_of("examples/generate_text.py", model, "What is the capital of France?", "--tokens", "20")


@pytest.mark.full
def test_the_race_compares_engines(tmp_path):
    table = output_of("benchmarks/race.py", tmp_path, "silero-vad", "ocr-orient", "--engines=ort,webnn", "--rounds=0")
    rows = [line.split("|") for line in table.splitlines()[2:4]]
    assert [row[1].strip() for row in rows] == ["silero-vad", "ocr-orient"]
    assert all(float(row[2]) < 1e-4 for row in rows)
