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


@pytest.mark.full
def test_generate_text_knows_a_capital_and_does_not_go_round_in_circles():
    text = output_of("examples/generate_text.py", "What is the capital of France, and what is it known for?")
    assert "Paris" in text
    assert len(set(text.split())) > len(text.split()) / 2


@pytest.mark.full
def test_the_race_compares_engines(tmp_path):
    table = output_of("benchmarks/race.py", tmp_path, "silero-vad", "ocr-orient", "--engines=ort,webnn", "--rounds=0")
    rows = [line.split("|") for line in table.splitlines()[2:4]]
    assert [row[1].strip() for row in rows] == ["silero-vad", "ocr-orient"]
    assert all(float(row[2]) < 1e-4 for row in rows)


@pytest.mark.full
def test_ray_embeds_each_text_as_one_process_does(tmp_path, monkeypatch):
    import pyarrow.parquet

    monkeypatch.syspath_prepend(ROOT / "examples")
    import similar_sentences as local

    texts = [f"{sentence} That is item {number}." for number in range(8) for sentence in local.SENTENCES]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    output_of("examples/embed_with_ray.py", "--texts", tmp_path / "texts.txt", "--output", tmp_path / "embedded")
    table = pyarrow.parquet.read_table(tmp_path / "embedded").to_pydict()
    assert sorted(table["text"]) == sorted(texts)
    tokenizer = local.load_tokenizer(local.hf_hub_download(local.REPOSITORY, "tokenizer.json"))
    model = local.webnn.load(f"hf://{local.REPOSITORY}/onnx/model.onnx")
    assert abs(local.embed(model, tokenizer, table["text"]) - table["embedding"]).max() < 1e-5
