import io
import sys
import threading

import numpy as np
import pytest

import webnn
from webnn import progress
from webnn.compiler.dsl import objects


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_text = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.has_text.set()

    def visible(self):
        line = ""
        for text in self.getvalue().split("\r"):
            line = text + line[len(text) :]
        return line.strip()


def on_a_terminal(monkeypatch, silence=0):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "SECONDS_OF_SILENCE", silence)
    return terminal


def test_a_long_compile_is_shown_and_erased(monkeypatch):
    terminal = on_a_terminal(monkeypatch)
    monkeypatch.setenv("WEBNN_CACHE", "")
    monkeypatch.setattr(objects, "keep", lambda _: terminal.has_text.wait(30))
    context = webnn.create_context()
    builder = webnn.MLGraphBuilder(context)
    graph = builder.build({"y": builder.neg(builder.input("x", [1], "float32"))})
    assert context.compute(graph, {"x": np.ones(1, np.float32)})["y"] == -1
    assert "webnn: Compiling the graph" in terminal.getvalue()
    assert (terminal.visible(), terminal.getvalue()[-1]) == ("", "\r")


def test_only_the_outer_activity_is_shown_and_an_error_erases_it(monkeypatch):
    terminal = on_a_terminal(monkeypatch)
    with pytest.raises(KeyError), progress.shown("Outer " * 50), progress.shown("Inner"):
        terminal.has_text.wait(30)
        raise KeyError
    frames = terminal.getvalue().split("\r")
    assert frames[1].startswith("webnn: Outer") and max(map(len, frames)) == 79
    assert "Inner" not in terminal.getvalue() and terminal.visible() == ""


@pytest.mark.parametrize("reason", ["short", "turned off", "no terminal"])
def test_nothing_is_written(reason, monkeypatch):
    terminal = on_a_terminal(monkeypatch, silence=600 if reason == "short" else 0)
    monkeypatch.setenv("WEBNN_PROGRESS", "0" if reason == "turned off" else "")
    terminal.isatty = lambda: reason != "no terminal"
    with progress.shown("Waiting"):
        terminal.has_text.wait(0.05)
    assert terminal.getvalue() == ""


def test_standard_error_may_be_missing_or_closed(monkeypatch):
    with io.StringIO() as closed:
        pass
    for stream in None, closed:
        monkeypatch.setattr(sys, "stderr", stream)
        assert progress.shown("Adding")(sum)([1, 2]) == 3
