import io
import json
import sys

import numpy as np
import pytest
from support import language
from support.language import finished

import webnn
from webnn.cli import main

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return language.save_llama(tmp_path_factory.mktemp("llama"))


def chat(folder, *options):
    return main(["chat", str(folder), "-b", "reference", "--max-tokens", "3", *options])


def test_each_line_is_a_turn_of_one_conversation(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("one\n\ntwo\n/clear\none\n"))
    assert chat(folder, "--json", "--system", "Be brief.") == 0
    first, second, third = map(json.loads, capsys.readouterr().out.splitlines())
    turns = [("system", "Be brief."), ("user", "one"), ("assistant", first["text"]), ("user", "two")]
    expected = finished(language.load(folder).generate([{"role": r, "content": c} for r, c in turns], max_tokens=3))
    assert (second["text"], second["prompt_tokens"]) == (expected.text, len(expected.prompt_tokens))
    assert second["cached_tokens"] >= first["prompt_tokens"] == third["prompt_tokens"]


def test_ctrl_c_ends_the_answer_and_keeps_the_conversation(folder, monkeypatch, capsys):
    asked, runs, generate, run = [], iter(range(99)), webnn.LanguageModel.generate, webnn.Model.run

    def interrupted_once(*arguments, **options):
        if next(runs) == 2:
            raise KeyboardInterrupt
        return run(*arguments, **options)

    monkeypatch.setattr(webnn.Model, "run", interrupted_once)
    monkeypatch.setattr(
        webnn.LanguageModel, "generate", lambda *given, **o: asked.append(given[1]) or generate(*given, **o)
    )
    monkeypatch.setattr(sys, "stdin", io.StringIO("one\ntwo\n"))
    assert chat(folder, "--json") == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert (first["finish_reason"], first["tokens"], second["finish_reason"]) == ("interrupted", 2, "max_tokens")
    assert [message["content"] for message in asked[1]] == ["one", first["text"], "two"]


def test_a_prompt_that_is_too_long_ends_a_script_but_not_a_chat(folder, monkeypatch, capsys):
    assert chat(folder, "-p", "x" * 200) == 2
    assert "has 203 tokens, but the model's context holds 128" in capsys.readouterr().err
    monkeypatch.setattr(sys, "stdin", Terminal("x" * 200 + "\nx\n"))
    assert chat(folder, "--json") == 0
    assert json.loads(capsys.readouterr().out)["prompt_tokens"] == 4


def test_a_model_cannot_steer_the_terminal(folder, monkeypatch):
    monkeypatch.setattr("webnn.generation.streaming.Characters.add", lambda self, token: "\x1b[2J\té\n")
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    assert chat(folder, "-p", "x") == 0
    assert terminal.getvalue() == "\\x1b[2J\té\n" * 3 + "\n"


@pytest.mark.full
@pytest.mark.parametrize("kind", ["safetensors", "gguf"])
def test_the_other_commands_take_a_language_model(kind, folder, tmp_path, capsys):
    source = str(folder if kind == "safetensors" else language.save_gguf(tmp_path / "x.gguf", format="Q4_0"))
    for command in ["inspect"], ["explain"], ["run", "-o", "blk.0"], ["profile", "-d", "sequence_length=1"]:
        assert main([command[0], source, *command[1:]]) == 0
    assert "blk.1.ffn_down" in capsys.readouterr().out
    language.save_description(tmp_path / "exported", {})
    assert main(["export", source, str(tmp_path / "exported" / "model.onnx")]) == 0
    writers = [language.load(each, "cpu") for each in (source, tmp_path / "exported")]
    assert np.array_equal(*(language.written(writer, "hello", 6).tokens for writer in writers))
    assert writers[1].context_length == 128
