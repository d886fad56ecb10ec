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


def pipe(data):
    """In the encoding that Windows gives one."""
    return io.TextIOWrapper(io.BytesIO(data), "cp1252")


def chat(folder, *options):
    return main(["chat", str(folder), "-b", "reference", "--max-tokens", "3", *options])


def test_each_line_is_a_turn_of_one_conversation(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", pipe(b"one\n\ntwo\n/clear\none\n"))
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
    monkeypatch.setattr(sys, "stdin", pipe(b"one\ntwo\n"))
    assert chat(folder, "--json") == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert (first["finish_reason"], first["tokens"], second["finish_reason"]) == ("interrupted", 2, "max_tokens")
    assert [message["content"] for message in asked[1]] == ["one", first["text"], "two"]


def test_ctrl_c_before_an_answer_has_begun_drops_only_that_message(folder, monkeypatch, capsys):
    generate = webnn.LanguageModel.generate

    def interrupted_at_two(writer, messages, **options):
        if messages[-1]["content"] == "two":
            raise KeyboardInterrupt
        return generate(writer, messages, **options)

    monkeypatch.setattr(webnn.LanguageModel, "generate", interrupted_at_two)
    monkeypatch.setattr(sys, "stdin", Terminal("one\ntwo\nthree\n"))
    assert chat(folder, "--json") == 0
    first, third = map(json.loads, capsys.readouterr().out.splitlines())
    assert third["cached_tokens"] >= first["prompt_tokens"]


def test_ctrl_c_at_the_prompt_drops_only_that_line(folder, monkeypatch, capsys):
    typed = iter(["one", KeyboardInterrupt(), "two", EOFError()])

    def input():
        if isinstance(line := next(typed), str):
            return line
        raise line

    monkeypatch.setattr(sys, "stdin", Terminal())
    monkeypatch.setattr("builtins.input", input)
    assert chat(folder, "--json") == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert second["cached_tokens"] >= first["prompt_tokens"]


def test_a_pipe_is_read_as_utf_8(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", pipe("é\r\n".encode("utf-8-sig") + b"caf\xe9\n"))
    assert chat(folder, "--json") == 2
    output = capsys.readouterr()
    assert json.loads(output.out)["prompt_tokens"] == len("é".encode()) + 3
    assert "line 2 of standard input is not UTF-8" in output.err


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
    writers = [language.load(each) for each in (source, tmp_path / "exported")]
    np.testing.assert_allclose(*(writer.logits("hello") for writer in writers), atol=0.01)
    assert writers[1].context_length == 128
