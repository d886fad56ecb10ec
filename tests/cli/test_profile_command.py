import json

import numpy as np
import pytest
from support.processes import saved_model

from webnn.cli import main
from webnn.tools import ceilings


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(ceilings, "_SECONDS", 0)
    text = "m (float[n, 64] x) => (float[n, 64] y) { [project] p = MatMul(x, w) [weigh] y = Softmax(p) }"
    return str(saved_model(tmp_path / "m.onnx", text, w=np.ones((64, 64), np.float32)))


def test_times_add_up_by_kernel_by_node_and_in_the_trace(model, tmp_path, capsys):
    trace = tmp_path / "trace.json"
    assert main(["profile", model, "--shape", "x=50x64", "--runs", "3", "--trace", str(trace), "--json"]) == 0
    report, events = json.loads(capsys.readouterr().out), json.loads(trace.read_text())["traceEvents"]
    for table in "kernels", "nodes":
        assert sum(row["seconds"] for row in report[table]) == pytest.approx(report["seconds"])
    assert [row["floor"] > 0 for row in report["nodes"] if "[project]" in row["name"]] == [True]
    assert sum(event["dur"] for event in events) == pytest.approx(report["seconds"] * 1e6)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_the_tables_name_source_nodes(model, capsys):
    assert main(["profile", model, "--runs", "1"]) == 0
    out = capsys.readouterr().out
    assert all(text in out for text in ("of limit", "[project]", "[weigh]"))


def test_other_back_ends_are_refused(model, capsys):
    assert main(["profile", model, "--backend", "reference"]) == 1
    assert 'only the "cpu" back end' in capsys.readouterr().err


@pytest.mark.parametrize("command", [["profile", "--runs", "1"], ["inspect", "--html"]], ids=lambda command: command[0])
@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("(float[4] x) => (float[4] y) { y = RandomNormalLike(x) }", []),
        ("(float[4, 4] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }", []),
        ("(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }", ["-i", "w=[3, 4]"]),
    ],
    ids=["random", "fed axes", "overridden"],
)
def test_whatever_runs_can_be_timed(command, text, inputs, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ceilings, "_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    assert main([command[0], str(saved_model(tmp_path / "m.onnx", f"m {text}")), *command[1:], *inputs]) == 0
    assert "no times" not in capsys.readouterr().err
