"""The commands other than `chat`, on language models."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import language

import webnn
from webnn.cli import main

TOKENS = [5, 9, 2]
ON_REFERENCE = ["-b", "reference", "--json"]


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    language.save_llama(tmp_path / "llama")
    for kind in "genai", "optimum", "merged":
        language.save_description(tmp_path / kind)
        language.save_onnx(tmp_path / kind / "model.onnx", kind)


@pytest.mark.parametrize("source", ["llama", "genai", "optimum", "merged"])
def test_tokens_that_are_given_start_a_text(source):
    assert main(["run", source, "-i", f"input_ids={[TOKENS]}", "--save", "out.npz", *ON_REFERENCE]) == 0
    np.testing.assert_allclose(np.load("out.npz")["logits"][0, -1], language.load(source).logits(TOKENS)[-1], atol=1e-4)


@pytest.mark.parametrize(
    "source, option",
    [
        ("llama", "--dim=past_sequence_length=4"),
        ("llama", "--shape=past_key_values.0.key=1x2x4x16"),
        ("optimum", "--input=attention_mask=[[1,1,1,1,1,1,1]]"),
    ],
)
def test_tokens_still_follow_a_cache_whose_length_is_asked_for(source, option):
    assert main(["run", source, "-i", f"input_ids={[TOKENS]}", option, "--save", "out.npz", *ON_REFERENCE]) == 0
    assert {array.shape[2] for name, array in np.load("out.npz").items() if name != "logits"} == {7}


@pytest.mark.parametrize("inputs", [[], ["-i", f"input_ids={[TOKENS]}"]])
@pytest.mark.parametrize("pair", [("llama", "q.gguf"), ("q.gguf", "llama")])
def test_compare_takes_any_language_model_second(pair, inputs, capsys):
    """Their caches differ in type, and in the order of a key's features."""
    language.save_gguf("q.gguf", format="Q8_0")
    assert main(["compare", *pair, *inputs, "--tolerance", "0.1", *ON_REFERENCE]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"]["logits"]["error"] > 0


def test_compare_takes_decoders_with_other_inputs_and_only_the_last_logits():
    webnn.export(language.load("genai").model, "last.onnx")
    assert main(["compare", "optimum", "last.onnx", "--tolerance", "1e-4", *ON_REFERENCE]) == 0


def test_bench_says_that_onnx_runtime_needs_an_export(capsys):
    pytest.importorskip("onnxruntime")
    assert main(["bench", "llama", "--against", "onnxruntime", *ON_REFERENCE]) == 2
    assert "webnn export" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["llama/model.safetensors", "folder"])
def test_load_takes_the_paths_that_chat_does(source, tmp_path):
    (tmp_path / "folder").mkdir()
    language.save_gguf("folder/x.gguf")
    assert webnn.load(source, webnn.create_context("reference")).metadata["architecture"] == "llama"


def test_other_weights_beside_a_model_do_not_stand_for_it():
    language.save_safetensors(path := Path("llama/tuned.safetensors"), language.llama_weights())
    with pytest.raises(webnn.NotSupportedError, match=r"tuned\.safetensors would not be read"):
        language.load(path)


def test_a_folder_of_samples_with_settings_is_no_model(capsys):
    language.write_json(Path("samples/config.json"), {"source": "a book"})
    np.savez("samples/first.npz", input_ids=[TOKENS])
    assert main(["compare", "llama", "llama", "samples", *ON_REFERENCE]) == 0
    assert json.loads(capsys.readouterr().out)["samples"] == 1
